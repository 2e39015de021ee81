"""The built-in alerts that the engine finds, as the health stage makes them."""

import json
import zlib

import pytest

from models.outputs import Alert
from models.problems import Inherited, Reporter
from models.readings import Meta, Retire
from rules import pieces
from rules.claims import Claims
from rules.health import Health
from tests.rules.harness import Edge, Worker, ms, reading

HOT = {"step": "hot", "when": "temp > 8"}
KINDS = {
    "when": {"when": "temp > 8"},
    "for": {"when": "temp > 0", "for": "1h"},
    "clear": {"when": "mode == 'on'", "clear": "temp < 0"},
    "wait": {"when": "temp > 8", "wait": "10s"},
    "prev": {"when": "temp > prev.temp"},
    "changed": {"changed": "temp"},
    "tumbling": {"window": {"tumbling": "1m"}, "compute": {"t": "max(temp)"}, "when": "t > 8"},
    "last": {"window": {"last": 1}, "compute": {"t": "max(temp)"}, "when": "t > 8"},
    "first step": {"pattern": [HOT | {"times": 2}], "within": "5m"},
    "later step": {"pattern": [{"step": "on", "when": "mode == 'on'"}, HOT], "within": "5m"},
    "where that passed": {"where": "temp < 8", "silent_for": "1d"},
    "where that hid": {"where": "temp > 8", "window": {"tumbling": "1m"}},
    "where that looks back": {"where": "prev.mode is None or temp > 0", "changed": "mode"},
    "by": {"by": "temp", "window": {"tumbling": "1m"}},
}


class Fleet:
    """Two partitions behind one edge, restarted at every step, with their health stage."""

    def __init__(self, rule):
        rules, self.edge, self.reporter = named(rule), Edge(), Reporter()
        self.health, self.claims = Health(60_000), Claims()
        self.workers = [
            Worker(rules, owns=lambda k, n=n: place(k) == n, reporter=self.reporter, scope=str(n))
            for n in range(2)
        ]

    def minutes(self, count, **devices):
        for _ in range(count):
            second = (self.edge.now - ms(0)) // 1000
            for key, data in devices.items():
                self.edge.send(second, key, **{"mode": "on"} | data)
            self.edge.run_to(second + 60)
            items, self.edge.items = self.edge.items, []
            self.take(items)
        return self.told()

    def take(self, items):
        for n, worker in enumerate(self.workers):
            worker.take([i for i in items if not hasattr(i, "data") or place(i.key) == n])
            worker.restart()
        for report in self.reporter.take():
            self.health.take(self.claims.weigh(report), self.edge.now)
        self.health.tick(self.edge.now, 30_000)

    def told(self):
        return [(alert.rule, alert.key, alert.state) for alert in self.health.alerts]


def named(rule):
    return json.dumps({"r": {"from": "fridge"} | rule})


def place(key):
    return zlib.crc32(key.encode()) % 2


FIRING, RESOLVED = (("rule_blind", "r", state) for state in ("firing", "resolved"))
GOOD = {"temp": 4.0}


@pytest.mark.parametrize("kind", KINDS)
def test_keys_that_could_be_judged_before_raise_one_alert_until_they_can_be_again(kind):
    fleet = Fleet(KINDS[kind])
    assert {place(key) for key in "abd"} == {0, 1}
    fleet.minutes(3, a=GOOD, b=GOOD, d=GOOD, ok=GOOD)
    assert fleet.minutes(10, a={}, b={}, d={}, ok=GOOD) == []
    assert fleet.minutes(2, a={}, b={}, d={}, ok=GOOD) == [FIRING]
    [alert] = fleet.health.open_alerts()
    assert (alert.values["count"], sorted(alert.values["examples"])) == (3, ["a", "b", "d"])
    assert (alert.severity, alert.labels) == ("warning", {"rule": "r"})
    assert fleet.minutes(3, a=GOOD, b=GOOD, d=GOOD) == [FIRING, RESOLVED]


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"clear", "where that looks back"}))
def test_every_key_is_a_problem_until_one_in_any_partition_can_be_judged(kind):
    fleet = Fleet(KINDS[kind])
    assert fleet.minutes(14, a={}) == [FIRING]
    assert place("a") != place("d")
    assert fleet.minutes(30, a={}, d=GOOD) == [FIRING, RESOLVED]


@pytest.mark.parametrize("kind", sorted(KINDS))
def test_a_value_that_is_missing_now_and_then_raises_nothing(kind):
    fleet = Fleet(KINDS[kind])
    for _ in range(3):
        fleet.minutes(3, a=GOOD)
        assert fleet.minutes(8, a={}) == []


def test_two_readings_are_too_few_however_far_apart():
    fleet = Fleet(KINDS["when"])
    fleet.minutes(1, a=GOOD)
    for expected in ([], [], [FIRING]):
        assert fleet.minutes(1, a={}) == expected
        fleet.minutes(15)


def test_steps_that_read_different_messages_raise_nothing():
    fleet = Fleet({"pattern": [{"step": "up", "when": "open"}, HOT], "within": "5m"})
    for _ in range(10):
        fleet.minutes(1, a={"open": True})
        assert fleet.minutes(1, a=GOOD) == []


@pytest.mark.parametrize("kind", ["when", "changed", "where that hid", "by"])
@pytest.mark.parametrize("how", ["retired", "forgotten", "removed"])
def test_it_resolves_when_the_keys_or_the_rule_are_gone(kind, how):
    fleet = Fleet(KINDS[kind] | {"forget_after": "20m"})
    fleet.minutes(1, a=GOOD)
    assert fleet.minutes(12, a={}) == [FIRING]
    if how == "retired":
        fleet.take([Retire("a", fleet.edge.now)])
    elif how == "removed":
        for worker in fleet.workers:
            worker.restart("{}")
    assert fleet.minutes(30 if how == "forgotten" else 1) == [FIRING, RESOLVED]
    assert [worker.key_pieces() for worker in fleet.workers] == [[], []]


def test_an_edit_to_a_field_that_some_keys_never_had_raises_nothing():
    fleet = Fleet(KINDS["when"])
    fleet.minutes(2, a=GOOD, d=GOOD)
    for worker in fleet.workers:
        worker.restart(named({"when": "n > 8"}))
    assert fleet.minutes(15, a=GOOD, d={"n": 1}) == []


def test_a_by_that_is_none_for_another_rules_alerts():
    rules = """
    warm: {from: fridge, changed: n, labels: {site: site}}
    r: {from: warm, by: labels.site, window: {tumbling: 1h}}
    """
    worker = Worker(rules, reporter=(reporter := Reporter()))
    worker.take([reading(60 * n, n=n, site="north" if n < 3 else None) for n in range(15)])
    assert [(problem.key, problem.examples) for problem in reporter.held()] == [("r", ("a",))]


def noted_late(arrivals):
    """Each arrival is a time of receipt and a stamp."""
    rules = "warm: {from: fridge, when: temp > 8}\nswitched: {from: fridge, changed: temp}"
    worker = Worker(rules, reporter=(reporter := Reporter()))
    for at, stamp in arrivals:
        meta = Meta("e", "fridges", ms(at), ms(at), tags={"site": "north"})
        worker.take([reading(stamp, meta=meta, temp=4)])
    return reporter.take_noted()


def test_two_clocks_under_one_key_are_a_wrong_clock():
    [problem] = noted_late((at, at - lag) for at in range(0, 100, 5) for lag in (0, 600))
    assert (problem.identity, problem.count) == (("wrong_clock", "fridge", "late e"), 20)
    assert problem.labels == {"site": "north", "edge": "e", "feed": "fridge"}


def test_a_clock_that_is_stuck_a_little_behind_is_a_wrong_clock():
    assert noted_late([(0, 0), *((at, -10) for at in range(1, 100))])


@pytest.mark.parametrize(
    "arrivals",
    [
        [(0, 0), *((n / 10, n - 9_000) for n in range(3_000))],
        [(0, 0), *((n / 10, -n) for n in range(3_000))],
        [(at, at - lag) for at in range(0, 900, 5) for lag in (0, 2)],
    ],
    ids=["a slow backlog", "newest first", "reordering"],
)
def test_a_backlog_and_mild_reordering_are_no_wrong_clock(arrivals):
    assert noted_late(arrivals) == []


def test_a_built_in_alert_that_format_version_1_kept_is_handed_over_once():
    worker = Worker(named(KINDS["when"]), reporter=(reporter := Reporter()))
    worker.take([reading(0, temp=4)])
    [key] = worker.key_pieces()
    [state] = pieces.KEY_STATES.decode(worker.pieces[key])
    state.trouble = alert = Alert(
        id="1",
        rule="rule_overflow",
        key="a",
        state="firing",
        time=0,
        since=0,
        severity="critical",
        message="",
        values={},
        labels={},
        delay_ms=0,
    )
    worker.pieces[key] = pieces.KEY_STATES.encode([state])
    worker.restart()
    worker.restart()
    assert [r for r in reporter.take() if isinstance(r, Inherited)] == [Inherited(alert, None)]


@pytest.mark.parametrize(
    "rule",
    [
        "when: len(mode) > 9 and temp > 8, for: 10s",
        "when: len(mode) > 9 and temp > 8, wait: 5s",
        "changed: mode",
        "pattern: [{step: hot, when: temp > 8, times: 2}], within: 1m",
        "window: {sliding: 1m}, compute: {m: last(mode)}, when: m < 'c'",
    ],
)
def test_state_that_is_too_large_costs_one_key_its_long_values_and_no_alert(rule):
    reporter = Reporter()
    worker = Worker(f"r: {{from: fridge, {rule}}}", reporter=reporter, max_piece_bytes=50_000)
    worker.take([reading(0, temp=9, mode="x" * 100_000), reading(0, "b", temp=0, mode="small")])
    assert max(map(len, worker.pieces.values())) < 50_000
    [problem] = reporter.take_noted()
    assert (problem.rule, problem.key, problem.examples) == ("rule_overflow", "r", ("a",))
    worker.restart()
    worker.take([reading(20, temp=9, mode="b" * 10)])
    assert [output.key for output in worker.outputs if isinstance(output, Alert)] == ["a"]
