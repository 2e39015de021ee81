import json
import zlib

import pytest

from models.outputs import Alert, WindowRow
from models.problems import Reporter
from models.readings import NO_META, Beat, Expect, Reading, Retire
from models.stored_packs import PACK
from models.versioned import NewerFormat
from rules import pieces
from rules.aggregates import tallies
from rules.engine import Forward
from rules.inputs import output_as_reading
from rules.previews import open_rows, state_in
from rules.runners import base, sliding
from rules.runners.simple import ChangedRunner
from tests.rules.harness import (
    SHAPES,
    Edge,
    Live,
    Worker,
    alerts,
    compiled,
    ms,
    reading,
    regrouped,
    rows,
)
from tests.support.packs import packed

WARM = {"from": "fridge", "when": "temp > 8", "for": "10s", "track": {"peak": "max(temp)"}}
MINUTE = {
    "from": "fridge",
    "window": {"tumbling": "1m"},
    "compute": {"avg": "mean(temp)", "n": "count()"},
    "when": "avg > 8",
}
PAIR = {
    "from": "fridge",
    "pattern": [{"step": "hot", "when": "temp > 8", "times": 2}],
    "within": "1m",
}


def named(rule, **edits):
    return json.dumps({"r": {name: value for name, value in (rule | edits).items() if value}})


def firing(rule):
    live = Live(named(rule))
    live.send(0, temp=9, site="a")
    live.send(70, temp=9, site="a")
    return live, next(output for output in live.outputs if isinstance(output, Alert))


@pytest.mark.parametrize(
    "edit",
    [
        {"message": "new words", "severity": "critical", "labels": {"site": "site"}},
        {"when": "temp > 7", "for": "1h", "clear": "temp < 5"},
        {"where": "temp > -50", "wait": "5s", "cooldown": "1h", "forget_after": "1d", "topic": "t"},
        {"track": {"low": "min(temp)", "p": "percentile(temp, 50)"}},
        {"track": None},
    ],
)
def test_an_incident_survives_an_edit(edit):
    live, fired = firing(WARM)
    assert live.restart(named(WARM, **edit)) == []
    live.send(80, temp=4)
    live.run_to(100)
    [resolved] = live.outputs[1:]
    assert (resolved.id, resolved.time, resolved.severity) == (fired.id, ms(80), "warning")


def test_a_window_survives_an_edit_of_when_and_a_new_order_of_compute():
    live, _ = firing(MINUTE)
    live.restart(named(MINUTE, when="n > 5", compute={"n": "count()", "avg": "mean(temp)"}))
    live.send(80, temp=3)
    row, resolved = live.run_to(200)
    assert (row.values, resolved.state) == ({"n": 2, "avg": 6}, "resolved")


def test_a_window_survives_its_field_turning_from_int_to_float(monkeypatch):
    rule = MINUTE | {"compute": {"avg": "mean(n)", "top": "max(n)"}}
    live = Live(named(rule))
    live.send(0, n=1)
    monkeypatch.setitem(SHAPES["fridge"], "n", "float")
    live.restart(named(rule, message="compiled anew"))
    live.send(1, n=2.5)
    assert rows(live.run_to(75)) == [(0, 60, {"avg": 1.75, "top": 2.5})]


def test_an_edit_of_for_or_wait_moves_what_is_pending():
    live = Live(named(WARM, wait="1h", **{"for": "1h"}))
    live.send(0, temp=9)
    live.restart(named(WARM))
    assert alerts(live.run_to(20)) == [("a", "firing", 10)]


def test_a_partial_match_survives_an_edit_of_within_but_not_of_pattern():
    other = [{"step": "hot", "when": "temp > 7", "times": 2}]
    for edit, expected in (({"within": "2m"}, 1), ({"pattern": other}, 0)):
        live = Live(named(PAIR))
        live.send(0, temp=9)
        live.restart(named(PAIR, **edit))
        assert len(live.send(10, temp=9)) == expected


@pytest.mark.parametrize(
    ("rule", "edited", "reason"),
    [
        (WARM, named(WARM, by="site"), "rule edited"),
        (WARM, named(WARM, **{"from": ["fridge", "door"]}), "rule edited"),
        (WARM, named({"from": "fridge", "silent_for": "1m"}), "rule edited"),
        (MINUTE, named(MINUTE, window={"tumbling": "2m"}), "rule edited"),
        (MINUTE, named(MINUTE, compute={"avg": "max(temp)"}), "rule edited"),
        (MINUTE, named(MINUTE, when=None), "rule edited"),
        (MINUTE, json.dumps({"other": WARM}), "rule removed"),
        (WARM, "{}", "rule removed"),
    ],
)
def test_other_edits_resolve_an_incident_once_with_a_reason(rule, edited, reason):
    live, fired = firing(rule)
    live.run_to(90)
    [resolved] = live.restart(edited)
    assert (resolved.id, resolved.state, resolved.reason) == (fired.id, "resolved", reason)
    assert resolved.time == ms(90)
    assert live.restart() == []
    assert live.restart(named(rule)) == []


def test_removing_the_rules_deletes_all_their_pieces():
    long = {"from": "fridge", "window": {"sliding": "1h"}, "wait": "5s"}
    live = Live(json.dumps({"long": long, "pair": PAIR}))
    for time in range(100):
        live.send(time, "a/b", temp=9 if time == 99 else 0)
    assert len(live.key_pieces()) > 4
    live.restart("{}")
    assert live.key_pieces() == []


def test_retire_forgets_a_key_in_the_rules_of_its_feed_and_in_those_that_they_feed():
    rules = {"warm": WARM, "then": {"from": "warm", "when": "state == 'firing'"}, "pair": PAIR}
    live = Live(json.dumps(rules | {"ajar": {"from": "door", "when": "open"}}))
    live.send(0, temp=9)
    live.send(20, feed="door", open=True)
    outputs = live.take([Retire("a", ms(30), "fridge")])
    assert [(a.rule, a.state, a.reason) for a in outputs] == [
        ("warm", "resolved", "retired"),
        ("then", "resolved", None),
    ]
    assert [alert.rule for alert in live.take([Retire("a", ms(40))])] == ["ajar"]
    assert live.key_pieces() == []


def test_a_commit_writes_one_piece_for_a_touched_key_and_a_beat_touches_no_idle_one():
    live = Live(json.dumps({"warm": WARM, "minute": MINUTE, "pair": PAIR}))
    for key in range(100):
        live.send(0, str(key), temp=1)
    live.send(1, "7", temp=1)
    assert [pieces.owner(key) for key, _ in live.written] == ["7"]
    live.run_to(30)
    assert [key for key, _ in live.written] == [b"line/0"]


@pytest.mark.parametrize(
    "settings",
    [
        {"window": {"sliding": "1h"}},
        {"window": {"last": 2_000}},
        {"window": {"tumbling": "1d"}, "compute": {"n": "distinct(n)", "s": "duration(n > 5)"}},
        {"window": {"hopping": "1h", "every": "30s"}, "compute": {"n": "max(n)"}},
        {"window": {"tumbling": "2s"}, "by": "1"},
        {"window": {"tumbling": "1m"}, "wait": "1h"},
    ],
)
def test_long_state_is_written_in_small_pieces(settings):
    worker = Worker(named({"from": "fridge"} | settings))
    worker.take([reading(time, n=time) for time in range(3_700)])
    worker.take([reading(3_700, n=0)])
    assert len(worker.written) <= 3
    assert max(map(len, worker.pieces.values())) < 5_000


def test_an_image_that_no_expression_reads_is_not_stored():
    rule = {"from": ["fridge", "door"], "when": "prev.temp > 0", "for": "1h", "wait": "1s"}
    worker = Worker(named(rule))
    worker.take([reading(time, temp=9, photo=bytes(99_999)) for time in range(4)])
    assert sum(map(len, worker.pieces.values())) < 2_000


def test_state_from_a_later_release_is_refused():
    live, _ = firing(WARM)
    live.pieces = {key: b"\x02" + piece[1:] for key, piece in live.pieces.items()}
    with pytest.raises(NewerFormat):
        live.restart()


@pytest.mark.parametrize(
    "settings",
    [
        {"window": {"sliding": "1h"}},
        {"window": {"tumbling": "1m"}, "wait": "1m"},
        {"window": {"tumbling": "1m"}, "compute": {"count": "distinct(n)"}},
    ],
)
def test_reaching_a_cap_raises_rule_overflow_and_harms_no_other_key(monkeypatch, settings):
    monkeypatch.setattr(sliding, "MAX_WINDOW_READINGS", 100)
    monkeypatch.setattr(base, "MAX_HELD", 100)
    monkeypatch.setattr(tallies, "MAX_ENTRIES", 300)
    live = Live(named({"from": "fridge"} | settings), reporter=(reporter := Reporter()))
    for n in range(2_000):
        live.edge.send(n / 100, "flood", n=n)
    for n in range(3):
        live.send(21, "calm", n=n)
    live.restart()
    live.run_to(4_000)
    [problem] = reporter.take_noted()
    assert (problem.rule, problem.key, problem.examples) == ("rule_overflow", "r", ("flood",))
    assert (problem.count, problem.values, problem.labels) == (1, {"rule": "r"}, {"rule": "r"})
    assert rows(o for o in live.outputs if o.key == "calm")[-1][2] == {"count": 3}


def test_a_fault_in_one_rule_stops_no_other_rule_or_key(monkeypatch):
    apply = ChangedRunner.apply
    monkeypatch.setattr(
        ChangedRunner, "apply", lambda s, state, r: apply(s, state, r.data["n"] and r)
    )
    rules = json.dumps({"c": {"from": "fridge", "changed": "n"}, "p": PAIR})
    worker = Worker(rules, reporter=(reporter := Reporter()))
    arrivals = [("a", 0), ("b", 1), ("a", 0), ("b", 2)]
    outputs = worker.take([reading(0, key, n=n, temp=9 * (key == "a")) for key, n in arrivals])
    assert [(o.rule, o.key) for o in outputs] == [("p", "a"), ("c", "b")]
    [problem] = reporter.take_noted()
    assert (problem.rule, problem.key, problem.examples) == ("rule_failed", "c", ("a",))


def test_partitions_together_give_what_one_engine_gives():
    rules = """
    warm: {from: fridge, when: temp > 8}
    site: {from: fridge, by: site, window: {tumbling: 1m}}
    quiet: {from: fridge, silent_for: 1m, via: site, expect: register}
    lost: {from: fridge, silent_for: 1m, expect: register}
    fleet: {from: warm, by: "'fleet'", window: {tumbling: 1m}}
    both: {from: [quiet, fridge], when: quiet.state == 'firing'}
    """
    edge = Edge()
    edge.items.append(Expect("register", ms(0), list("wxyz")))
    for time in range(100):
        edge.send(time, f"k{time % 7}", temp=time % 11, site=f"s{time % 7 % 2}")
    edge.run_to(300)

    def place(text):
        return zlib.crc32(text.encode()) % 3

    def deliver(partition, item):
        stored.append(item)
        for output in workers[partition].take(PACK.decode(packed([item]))):
            if isinstance(output, Forward):
                deliver(place(output.partition_text), output.reading)

    workers = [Worker(rules, owns=lambda text, n=n: place(text) == n) for n in range(3)]
    stored = []
    for item in edge.items:
        if isinstance(item, Reading):
            for text, each in [(item.key, item), *regrouped(rules, [item])]:
                deliver(place(text), each)
        else:
            for partition in range(3):
                deliver(partition, item)

    def told(outputs):
        return sorted((o.id, o.rule, str(o.values)) for o in outputs if not isinstance(o, Forward))

    whole = told(Worker(rules).take(edge.items))
    assert {rule for _, rule, _ in whole} == set(compiled(rules).plans)
    assert told(output for worker in workers for output in worker.outputs) == whole
    copies = [item for item in stored if getattr(item, "group", None) is not None]
    assert told(Worker(rules).take(copies + edge.items)) == whole


def stored_open_rows(worker, key):
    plan = compiled(worker.rules).plans["r"]
    piece_key = pieces.key_prefix(plan.table) + key.encode()
    assert pieces.owner(piece_key) == key
    return open_rows(plan, state_in(worker.pieces[piece_key], plan.state_name))


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"tumbling": "1m"}, [(60, 120, 2)]),
        ({"hopping": "2m", "every": "1m"}, [(0, 120, 3), (60, 180, 2)]),
        ({"session": "30s"}, [(70, 110, 2)]),
        ({"sliding": "1m"}, [(20, 80, 2)]),
    ],
)
def test_one_piece_shows_a_keys_open_rows(window, expected):
    live = Live(named({"from": "fridge", "window": window, "compute": {"n": "distinct(n)"}}))
    for time in (5, 70, 80):
        live.send(time, "a/b", n=time)
    shown = stored_open_rows(live, "a/b")
    assert [(start, end, values["n"]) for start, end, values in rows(shown)] == expected
    live.run_to(300)
    assert all(row in live.outputs for row in shown)
    assert stored_open_rows(live, "a/b") == (shown if "sliding" in window else [])


def test_open_rows_of_a_long_hopping_window_are_whole():
    rules = named({"from": "fridge", "window": {"hopping": "100s", "every": "1s"}})
    worker = Worker(rules)
    worker.take([reading(time) for time in range(200)])
    shown = stored_open_rows(worker, "a")
    assert rows(shown) == [(t, t + 100, {"count": 200 - t}) for t in range(168, 200)]


def test_describe_tells_what_a_key_is_waiting_for_and_changes_nothing():
    quiet = {"from": "fridge", "silent_for": "1m"}
    live = Live(json.dumps({"warm": WARM, "minute": MINUTE, "pair": PAIR, "quiet": quiet}))
    live.send(2, temp=9)
    warm, minute, pair, silence = (live.engine.describe(r, "a") for r in compiled(live.rules).plans)
    assert (warm.newest, warm.since, warm.fires_at, warm.open) == (ms(2), ms(2), ms(12), None)
    assert rows(minute.rows) == [(0, 60, {"avg": 9, "n": 1})]
    assert [(each.step, each.taken) for each in pair.waiting] == [("hot", {"hot": 1})]
    assert silence.fires_at == ms(62)
    assert live.engine.describe("warm", "b") is None
    assert live.engine.changes() == []


def test_outputs_become_readings_of_the_rules_shape():
    ruleset = compiled(named(MINUTE, labels={"site": "site"}))
    worker = Worker(named(MINUTE, labels={"site": "site"}))
    outputs = worker.take([reading(0, temp=9), Beat("e", ms(99), 5_000, {"fridges": 99_000})])
    for output in outputs:
        shapes = ruleset.shapes if isinstance(output, WindowRow) else ruleset.alert_shapes
        made = output_as_reading(output, NO_META)
        assert (made.feed, made.time, made.data.keys()) == ("r", ms(60), shapes["r"].keys())
    assert len(outputs) == 2
    assert (ruleset.shapes["r"]["avg"], ruleset.shapes["r"]["n"]) == ("float", "int")


def test_rows_per_reading_are_published_only_with_a_topic():
    sliding = {"from": "fridge", "window": {"sliding": "1m"}}
    ruleset = compiled(json.dumps({"a": MINUTE, "b": sliding, "c": sliding | {"topic": "rows"}}))
    assert [ruleset.publishes_rows(rule) for rule in "abc"] == [True, False, True]
