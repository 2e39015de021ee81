import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from models.config.patterns import Step
from models.expressions import reading_scope
from models.faults import ConfigError
from models.times import parse_duration
from rules.patterns import PartialMatches, Pattern, groups, mover
from rules.patterns import pattern as pattern_module
from tests.support.expressions import as_reading
from tests.support.patterns import EVENT_FIELDS, brute_force, conformance_cases, multiset

FOREVER = 2**62
STRATEGIES = ["skip_past_last", "skip_to_next", "keep"]


def compiled(steps, within=10_000, after_match="skip_past_last"):
    steps = [Step.model_validate(step) for step in steps]
    scope = reading_scope(EVENT_FIELDS, {})
    return Pattern(steps, within, after_match, scope, EVENT_FIELDS, ("rules", "r"))


def kind(name, **more):
    return {"step": name, "when": f"kind == '{name}'", **more}


def events_of(kinds, every=1000):
    return [{"n": n, "t": n * every, "kind": k, "v": n} for n, k in enumerate(kinds)]


def feed(pattern, progress, events):
    return [m for e in events for m in pattern.step(progress, e["t"], e, (as_reading(e, e["t"]),))]


def numbers(match):
    return {name: [data["n"] for data in taken] for name, taken in match.steps.items()}


def save(progress, pieces):
    for number, piece in progress.changes():
        if piece is None:
            del pieces[number]
        else:
            assert number not in pieces
            pieces[number] = piece


def test_every_conformance_case():
    cases, wrong = conformance_cases(), []
    for case in cases:
        rule = case["rule"]
        within, after_match = parse_duration(rule["within"]), rule.get("after_match", STRATEGIES[0])
        pattern, found = compiled(rule["pattern"], within, after_match), []
        for key in {event["id"] for event in case["events"]}:
            progress, events = PartialMatches(), [e for e in case["events"] if e["id"] == key]
            matches = feed(pattern, progress, events) + pattern.advance(progress, FOREVER)
            found += [{"key": key, "steps": numbers(match)} for match in matches]
        if multiset(found) != multiset(case["matches"]):
            wrong.append(case["id"])
    assert (len(cases), wrong) == (731, [])


@st.composite
def patterns(draw):
    steps, readable = [], []

    def condition():
        plain = ["kind == 'a'", "kind == 'b'", "kind != 'a'", "kind != 'c'", "v > 0", "True"]
        referring = [f"v {op} {name}.v" for name in readable for op in (">=", "!=")]
        return draw(st.sampled_from(plain + referring))

    def sometimes(one_in):
        return draw(st.integers(1, one_in)) == one_in

    def negatives():
        while sometimes(4):
            forbidden = draw(st.sampled_from(["kind == 'c'", "v == 2", condition()]))
            steps.append({"not": forbidden, "follows": draw(st.sampled_from(["later", "next"]))})

    for index in range(draw(st.integers(1, 4))):
        step = {"step": f"s{index}", "when": condition(), "consecutive": sometimes(3)}
        step["times"] = draw(st.sampled_from([1, 1, 2, [1, 2], [1, 3], [1, None], [2, None]]))
        if index:
            step["follows"] = draw(st.sampled_from(["later", "next", "any"]))
        if sometimes(5):
            step["until"] = draw(st.sampled_from(["kind == 'c'", condition()]))
        step["optional"] = not (steps and "not" in steps[-1]) and sometimes(4)
        steps.append(step)
        if not step["optional"]:
            readable.append(step["step"])
            negatives()
    assume(readable)
    if "not" in steps[-1]:
        steps[-1]["follows"] = "later"
    return steps


readings = st.tuples(st.sampled_from("aabbc"), st.integers(0, 2), st.integers(0, 2), st.booleans())


@settings(max_examples=600, deadline=None, derandomize=True)
@given(patterns(), st.integers(2, 12), st.lists(readings, min_size=4, max_size=10))
def test_matches_equal_a_brute_force_search_wherever_state_is_restored(steps, within, drawn):
    events, time = [], 0
    for n, (letter, value, gap, _) in enumerate(drawn):
        events.append({"n": n, "t": (time := time + gap), "kind": letter, "v": value})
    for after_match in STRATEGIES:
        pattern = compiled(steps, within, after_match)
        progress, pieces, matches = PartialMatches(), {}, []
        for event, (*_, restarts) in zip(events, drawn, strict=True):
            if restarts:
                matches += pattern.advance(progress, event["t"])
                save(progress, pieces)
                progress = pattern.restore(pieces)
                assert progress.changes() == []
            if progress.log or pattern.may_start(as_reading(event)):
                matches += feed(pattern, progress, [event])
            assert pattern.timed or pattern.deadline(progress) is None
        matches += pattern.advance(progress, FOREVER)
        found = [(match.time, numbers(match)) for match in matches]
        assert multiset(found) == multiset(brute_force(steps, within, after_match, events))


@pytest.mark.parametrize(
    ("steps", "kinds", "expected"),
    [
        ([kind("a", times=[1, None]), {"not": "kind == 'x'"}], "aaa", {"a": [0, 1, 2]}),
        ([kind("a"), {"not": "kind == 'x'"}, {"not": "kind == 'y'"}], "ay", None),
        ([kind("a", times=2), {"not": "kind == 'x'"}, kind("b")], "axab", {"a": [0, 2], "b": [3]}),
        (
            [kind("a"), {"not": "v > 0"}, kind("b"), kind("c")],
            "abc",
            {"a": [0], "b": [1], "c": [2]},
        ),
        ([kind("a", times=2, until="kind == 'x'")], "axaa", {"a": [2, 3]}),
    ],
)
def test_combinations_that_no_case_has(steps, kinds, expected):
    pattern, progress = compiled(steps), PartialMatches()
    matches = feed(pattern, progress, events_of(kinds)) + pattern.advance(progress, FOREVER)
    assert [numbers(match) for match in matches] == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([], "no step must take"),
        ([kind("a", optional=True)], "no step must take"),
        ([{"not": "v > 0"}, kind("a")], "cannot start with `not`"),
        ([kind("a"), {"not": "v > 0", "follows": "next"}], "cannot end with"),
        ([kind("a"), {"not": "v > 0", "follows": "any"}], "cannot follow `any`"),
        ([kind("a"), {"not": "v > 0", "times": 2}], "cannot have `times`"),
        ([kind("a", follows="later")], "nothing to follow"),
        ([kind("a"), {"not": "v > 0"}, kind("b", optional=True)], "next to an optional"),
        ([kind("a"), kind("b", optional=True), {"not": "v > 0"}], "next to an optional"),
        ([kind("a"), kind("a")], "another step is named"),
        ([{"step": "a"}], "'when' is missing"),
        ([{"when": "v > 0"}], "'step' is missing"),
        ([{"step": "a", "when": "v > a.v"}], "is not before this one"),
        ([{"step": "a", "when": "v > b.v"}, kind("b")], "is not before this one"),
        ([kind("a", optional=True), {"step": "b", "when": "v > a.v"}], "may have taken nothing"),
        ([kind("a"), {"step": "b", "when": "v > a.vv"}], "did you mean 'v'"),
        ([kind(f"s{n}") for n in range(65)], "over 64 conditions"),
    ],
)
def test_refusals(steps, problem):
    with pytest.raises(ConfigError, match=problem):
        compiled(steps)


@pytest.mark.parametrize("times", [0, [0, 2], [3, 2], [None, 2], -1, 1.5, True, [1, 2, 3], "2+"])
def test_bad_counts_are_refused(times):
    with pytest.raises(ValidationError):
        Step(step="a", when="true", times=times)


def test_all_faults_come_at_once_with_their_paths():
    with pytest.raises(ConfigError) as raised:
        compiled([{"step": "a", "when": "vv > 1", "follows": "any"}, {"not": "kind > 1"}])
    paths = {fault.path[2:] for fault in raised.value.faults}
    assert paths == {("pattern", 0, "when"), ("pattern", 0, "follows"), ("pattern", 1, "not")}


def test_a_trailing_repeat_that_cannot_grow_gets_a_warning():
    repeat = kind("a", times=[2, None])
    (warning,) = compiled([repeat]).warnings
    assert warning.warning
    assert "never grow past 2" in warning.problem
    assert len(compiled([repeat, kind("b", optional=True)]).warnings) == 2
    assert not compiled([repeat], after_match="keep").warnings
    assert not compiled([repeat, {"not": "v > 0"}]).warnings
    assert not compiled([kind("a", times=2)]).warnings


def test_a_step_may_share_a_fields_name_and_gives_its_time():
    later = {"step": "up", "when": "v > v.v and meta.time - v.meta.time >= 2"}
    (match,) = feed(
        compiled([{"step": "v", "when": "v == 0"}, later]), PartialMatches(), events_of("aaa")
    )
    assert numbers(match) == {"v": [0], "up": [2]}
    assert (match.since, match.time, match.times) == (0, 2000, {"v": [0], "up": [2000]})


def test_idle_time_leaves_a_partial_match_for_a_backlog_to_complete():
    pattern, progress = compiled([kind("a"), kind("b")]), PartialMatches()
    first, second = events_of("ab")
    feed(pattern, progress, [first])
    assert pattern.deadline(progress) is None
    assert pattern.advance(progress, FOREVER) == []
    assert len(feed(pattern, progress, [second])) == 1


def test_an_absence_completes_exactly_at_its_deadline():
    pattern, progress = compiled([kind("a"), {"not": "kind == 'b'"}]), PartialMatches()
    feed(pattern, progress, events_of("a"))
    assert pattern.deadline(progress) == 10_000
    assert pattern.advance(progress, 9_999) == []
    assert [match.time for match in pattern.advance(progress, 10_000)] == [10_000]
    assert not progress.log


@pytest.mark.parametrize(("behind", "matched"), [(9_999, 1), (10_000, 0)])
def test_a_reading_out_of_order_joins_only_a_match_within_reach(behind, matched):
    events = [{"t": 50_000, "kind": "a"}, {"t": 50_000 - behind, "kind": "b"}]
    assert len(feed(compiled([kind("a"), kind("b")]), PartialMatches(), events)) == matched


@pytest.mark.parametrize("after_match", STRATEGIES[:2])
@pytest.mark.parametrize(
    "steps",
    [
        [kind("a"), kind("b")],
        [kind("a", times=[3, None]), kind("b")],
        [kind("a", times=[3, None], consecutive=True), kind("b", follows="next")],
        [kind("a", times=[1, None]), {"not": "kind == 'x'"}, kind("b")],
    ],
)
def test_work_and_writes_per_reading_do_not_grow_with_the_window(steps, after_match, monkeypatch):
    copied, extended = [], groups.extended
    for module in (groups, mover):
        monkeypatch.setattr(
            module, "extended", lambda m, s: copied.append(len(m)) or extended(m, s)
        )
    pattern, progress = compiled(steps, 1_000_000, after_match), PartialMatches()
    for event in events_of("a" * 2000):
        feed(pattern, progress, [event])
        assert len(progress.changes()) <= 2
    assert sum(copied) <= 2000
    assert len(progress.log) == 1000
    assert not progress.overflowed


def test_readings_that_move_nothing_are_not_stored():
    pattern, progress = compiled([kind("a"), kind("b")]), PartialMatches()
    feed(pattern, progress, events_of("axxxx"))
    assert len(progress.changes()) == 1


def test_the_cap_drops_the_oldest_candidates_and_says_so(monkeypatch):
    monkeypatch.setattr(pattern_module, "MAX_HELD", 500)
    steps = [kind("a", times=[1, None]), kind("b")]
    pattern, progress, pieces = compiled(steps, FOREVER, "keep"), PartialMatches(), {}
    *repeats, last = events_of("a" * 200 + "b")
    feed(pattern, progress, repeats)
    save(progress, pieces)
    assert progress.overflowed
    assert len(pieces) < 50
    matches = feed(pattern, pattern.restore(pieces), [last])
    assert {"a": [199], "b": [200]} in map(numbers, matches)
    assert matches == feed(pattern, progress, [last])


def test_clearing_deletes_what_was_stored():
    pattern, progress, pieces = compiled([kind("a", times=3)]), PartialMatches(), {}
    feed(pattern, progress, events_of("aa"))
    save(progress, pieces)
    progress.clear()
    save(progress, pieces)
    assert pieces == {}


def test_it_says_what_it_waits_for():
    pattern, progress = compiled([kind("a", times=2), kind("b")]), PartialMatches()
    feed(pattern, progress, events_of("axa"))
    waiting = pattern.waiting_for(progress)
    assert [each[:5] for each in waiting] == [
        (0, 10_000, "b", "kind == 'b'", {"a": 2}),
        (2000, 12_000, "a", "kind == 'a'", {"a": 1}),
    ]
    assert [each.lasts["a"][0] for each in waiting] == [2000, 2000]
