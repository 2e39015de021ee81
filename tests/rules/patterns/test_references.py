"""Conditions that refer to an earlier step: the index changes no result, and spares the tests."""

import random
from dataclasses import replace
from functools import cache
from math import inf, nan

import pytest

from models.config.patterns import Step
from models.expressions import (
    Binding,
    check_condition,
    define,
    field_bindings,
    reading_scope,
    time_binding,
)
from rules.patterns import PartialMatches, Pattern, index, mover, stages
from rules.patterns.candidates import Candidates
from rules.patterns.progress import LoggedReading
from tests.rules.patterns.test_patterns import FOREVER, STRATEGIES, feed, numbers, save
from tests.support.expressions import as_reading
from tests.support.patterns import brute_force, multiset

FIELDS = {"n": "int", "x": "float", "y": "int", "id": "str", "raw": "any"}
SCOPE = reading_scope(FIELDS, {"half": lambda value: value / 2 if type(value) is int else None})
ODD_NUMBERS = [0.1, 0.2, 0.1 + 0.2, -0.0, 5e-324, 1e308, -1e308, 2.0**53, 2**53 + 1, 2**63 - 1]
ODD_VALUES = [*ODD_NUMBERS, None, None, True, "3", "", b"3", [1], {"a": 1}]
CONDITIONS = [
    "x > @.x + 2",
    "x - @.x >= 2",
    "@.x * 1.2 < x",
    "x * y <= @.x",
    "abs(x - @.x) > 3",
    "abs(x - @.x) < 0.5",
    "(x - @.x) / @.x > 0.5",
    "y / (x - @.x) > 1",
    "x - @.x == 1",
    "@.x - 1 < x <= @.x + 1",
    "not x <= @.x + 2",
    "id == @.id",
    "id > @.id",
    "@.y == x",
    "raw == @.raw",
    "raw > @.raw",
    "raw - @.raw > 1",
    "id == @.id and x > @.x",
    "id != @.id and y < @.y and x > 0",
    "x > @.x + 3 or y < @.y - 3",
    "meta.time - @.meta.time > 4",
    "meta.time < @.meta.time + y and x > @.x",
    "@.y > 0 and y == 2",
    "x > coalesce(@.x, 0) + 2",
    "hypot(x, @.x) > 5",
    "half(y) > @.x and x < @.y",
]


def compiled(steps, within=FOREVER, after_match="skip_past_last"):
    steps = [Step.model_validate(step) for step in steps]
    return Pattern(steps, within, after_match, SCOPE, FIELDS, ("rules", "r"))


def drawn_events(draw, count, odd_values):
    oddness = draw.choice([0, 0.1, 0.5])

    def value(usual):
        return draw.choice(odd_values) if draw.random() < oddness else usual

    events, time = [], 0
    for n in range(count):
        x, y = draw.randint(-8, 8) / 2, draw.randint(-4, 4)
        fields = {"x": x, "y": y, "id": draw.choice("pqrs"), "raw": draw.choice([x, y])}
        time += draw.choice([0, 500, 1000])
        events.append({"n": n, "t": time} | {name: value(v) for name, v in fields.items()})
    return events


@cache
def alone(condition, steps):
    """A condition as the language compiles it, with no pattern around it."""
    names = {
        step: Binding.of(
            {"meta": Binding.of({"time": time_binding(f"earlier[{step!r}]['t']")})}
            | field_bindings(FIELDS, f"earlier[{step!r}]")
        )
        for step in steps
    }
    source = check_condition(condition, SCOPE.with_names(names)).source
    return define("test", "r, earlier", [f"return {source}"], SCOPE.functions)


def judge(condition, event, earlier):
    return alone(condition, tuple(earlier))(as_reading(event, event["t"]), earlier) is True


def drawn_steps(draw):
    def about(*steps):
        return " and ".join(f"({draw.choice(CONDITIONS).replace('@', step)})" for step in steps)

    a = {"step": "a", "when": draw.choice(["true", "y != 0"]), "times": draw.choice([1, 1, [1, 2]])}
    b = {"step": "b", "when": about("a"), "follows": draw.choice(["later", "later", "any", "next"])}
    repeat = {"step": "b", "when": draw.choice(["y > 1", about("a")]), "times": [2, None]}
    return draw.choice(
        [
            [a, b],
            [a, {"not": about("a")}],
            [a, b, {"not": about(draw.choice("ab"))}],
            [a, {"not": about("a"), "follows": draw.choice(["later", "next"])}, b],
            [a, repeat | {"until": about("a")}, {"step": "c", "when": "y == -4"}],
            [a, repeat, {"step": "c", "when": about(draw.choice("ab"))}],
            [a, {"step": "b", "when": "y > 1"}, {"step": "c", "when": about("a", "b")}],
        ]
    )


@pytest.mark.parametrize("seed", range(150))
def test_matches_equal_a_brute_force_search(seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(index, "LEAF_SIZE", draw.choice([1, 2, index.LEAF_SIZE]))
    steps, events = drawn_steps(draw), drawn_events(draw, 40, ODD_VALUES)
    within, after_match = draw.choice([6_000, 15_000, 60_000]), STRATEGIES[seed % 3]
    pattern, progress, pieces, matches = compiled(steps, within, after_match), None, {}, []
    for event in events:
        if progress is None or draw.random() < 0.05:
            progress = pattern.restore(pieces)
        matches += pattern.advance(progress, event["t"]) + feed(pattern, progress, [event])
        save(progress, pieces)
        groups = [g for at in progress.candidates.by_place.values() for g in at.values()]
        assert progress.candidates.group_count == len(groups)
        assert progress.candidates.held == sum(len(h) for g in groups for h in g.members.values())
    matches += pattern.advance(progress, FOREVER)
    found = [(match.time, numbers(match)) for match in matches]
    assert multiset(found) == multiset(brute_force(steps, within, after_match, events, judge))


def drawn_condition(draw):
    def value(depth):
        if not depth or draw.random() < 0.2:
            return draw.choice(["x", "y", "raw", "a.x", "a.y", "a.raw", "0.1", "-2", "0"])
        forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "min({}, {})", "max({}, {})"]
        forms += ["abs({})", "-({})", "round({})", "round({}, 1)", "int({})", "sqrt({})"]
        return draw.choice(forms).format(value(depth - 1), value(depth - 1))

    def comparison():
        return f"{value(2)} {draw.choice(['<', '<=', '>', '>=', '==', '!='])} {value(1)}"

    form = draw.choice(["{}", "{}", "not {}", "{} and {}", "{} or {}", "not ({} and {})"])
    return f"({form.format(comparison(), comparison())}) and a.n >= 0"


@pytest.mark.parametrize("seed", range(200))
def test_the_index_finds_what_testing_each_reading_finds(seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(index, "LEAF_SIZE", 1)
    text = CONDITIONS[seed].replace("@", "a") if seed < len(CONDITIONS) else drawn_condition(draw)
    pattern = compiled([{"step": "a", "when": "true"}, {"step": "b", "when": text}])
    asked, log = index.ConditionIndex(pattern.conditions[1]), {}
    for event in drawn_events(draw, 80, [*ODD_VALUES, nan, inf, -inf]):
        expected = [(n,) for (n,) in asked.askers if judge(text, event, {"a": log[n].data})]
        assert sorted(asked.true_for(log, (as_reading(event, event["t"]),))) == expected, text
        for gone in [each for each in asked.askers if draw.random() < 0.03]:
            asked.remove(gone, "asker")
        log[event["n"]] = LoggedReading(event["t"], event["t"], 0, frozenset(), event)
        asked.add((event["n"],), "asker")


@pytest.fixture
def calls(monkeypatch):
    """Counts each call of a condition, of its bounds, and of what looks at a group or a start."""
    counts = {"test": 0, "bounds": 0, "groups": 0}

    def counted(name, function):
        def call(*arguments):
            counts[name] += 1
            return function(*arguments)

        return call

    def condition(*fields, make=stages.StepCondition):
        made = make(*fields)
        if not made.bounds:
            return made
        bounds = replace(made.bounds, may_hold=counted("bounds", made.bounds.may_hold))
        return replace(made, test=counted("test", made.test), bounds=bounds)

    monkeypatch.setattr(stages, "StepCondition", condition)
    monkeypatch.setattr(mover, "_judge", counted("groups", mover._judge))
    monkeypatch.setattr(Candidates, "holding", counted("groups", Candidates.holding))
    return counts


def noisy_events(count):
    """Now and then `x` moves a few candidates, an `id` comes again, or a value is missing."""
    draw = random.Random(count)
    return [
        {
            "n": n,
            "t": n * 1000,
            "x": draw.uniform(20, 25.1) if n % 10 else None,
            "y": n % 2,
            "id": str(draw.randrange(count * 5)),
        }
        for n in range(count)
    ]


def then(when):
    return [{"step": "b", "when": when}]


@pytest.mark.parametrize(
    "later_steps",
    [
        then("x > a.x + 5"),
        then("x - a.x > 5"),
        then("x >= a.x * 1.25"),
        then("abs(x - a.x) > 5"),
        then("abs(x - a.x) < 0.0001"),
        then("(x - a.x) / a.x > 0.25"),
        then("id == a.id"),
        then("y == a.y and x + 10 * y > a.x + 10 * a.y + 5"),
        then("meta.time - a.meta.time > 3600"),
        then("meta.time - a.meta.time < 60 and x > a.x + 4"),
        then("x > a.x + 5 or x < a.x - 5"),
        then("x > a.x + 5 and hypot(x, a.x) > 1"),
        then("y == 2 and hypot(x, a.x) > 1"),
        [{"not": "x > a.x + 5"}],
        [{"not": "x > a.x + 5"}, *then("y == 2")],
        [*then("x > a.x + 5"), {"not": "x < b.x - 5"}],
        [{"step": "b", "when": "y == 2", "times": 2, "until": "x > a.x - 5"}],
        [{"step": "b", "when": "n == a.n + 1", "times": 2, "until": "x > a.x + 5"}],
        [*then("y == 1"), {"step": "c", "when": "x > a.x + 5 and x > b.x"}],
    ],
    ids=lambda steps: ", ".join(s.get("until") or s.get("not") or s["when"] for s in steps),
)
def test_calls_for_a_reading_hardly_grow_with_the_number_waiting(later_steps, calls):
    pattern, per_reading = compiled([{"step": "a", "when": "true"}, *later_steps]), []
    for count in (250, 2000):
        progress, pieces = PartialMatches(), {}
        for event in noisy_events(count):
            feed(pattern, progress, [event])
            pattern.deadline(progress)
        assert progress.candidates.group_count > count / 2
        per_reading.append(sum(calls.values()) / count)
        assert calls["test"] <= 25 * count

        calls.update(dict.fromkeys(calls, 0))
        save(progress, pieces)
        assert pattern.restore(pieces).candidates.held == progress.candidates.held
        assert (calls["test"], calls["bounds"]) == (0, 0)
        assert calls["groups"] <= 5 * count
        calls["groups"] = 0
    # Testing every group would make this 8 times as many.
    assert per_reading[1] <= 2.5 * per_reading[0]


def test_a_condition_with_no_bounds_is_called_once_for_each_earlier_reading(calls):
    pattern = compiled([{"step": "a", "when": "true"}, *then("hypot(x, a.x) > 100")])
    assert feed(pattern, PartialMatches(), noisy_events(100)) == []
    assert calls["test"] == sum(range(100))
