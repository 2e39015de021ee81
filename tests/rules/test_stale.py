"""`stale_after`: for how long a reading stands as evidence."""

import pytest

from models.config import Config
from models.faults import ConfigError
from models.history import Parts
from models.identities import Identities
from rules.engine import Engine
from rules.ruleset import RuleSet
from tests.rules.harness import SHAPES, Live, alerts, compiled, evaluate, ms, reading, rows, seconds

WARM = {"from": "fridge", "when": "temp > 8", "for": "60s"}
QUIET = {"from": "fridge", "silent_for": "20s"}
TIMED = {"from": "fridge", "window": {"tumbling": "100s"}, "compute": {"s": "duration(temp > 8)"}}
STALE = "r: {from: fridge, when: temp > 8, for: 60s, stale_after: 20s}"


def ruleset(rules, **limits):
    feeds = {name: {"from": "fridges", "stale_after": limits.get(name)} for name in SHAPES}
    return RuleSet(Config.model_validate({"feeds": feeds, "rules": rules}), SHAPES, {})


def run(rules, readings, until=1_000):
    engine = Engine(rules, listening="stamps")
    return [it for it in engine.take(readings) + engine.finish(ms(until)) if it.rule == "r"]


@pytest.mark.parametrize(
    ("temps", "fired"),
    [
        ({0: 9}, None),
        ({0: 9, 40: 9}, 60),  # Exactly at the limit, it still stands.
        ({0: 9, 39.999: 9}, None),
        ({0: 9, 50: 9}, 60),  # It was stale for a while, and kept its `since`.
        ({0: 9, 60: 9}, 60),
        ({0: 9, 300: 9}, 300),
        ({0: 9, 50: None, 200: None, 300: 9}, 300),
        ({0: 9, 300: 4}, None),
    ],
)
def test_a_pending_alert_waits_for_a_true_reading(temps, fired):
    live = Live(STALE)
    for time, temp in temps.items():
        live.send(time, temp=temp)
        live.restart()
    live.run_to(1_000)
    offline = evaluate(STALE, [reading(time, temp=temp) for time, temp in temps.items()], 1_000)
    for outputs in (live.outputs, offline):
        told = [(it.state, seconds(it.since), seconds(it.time)) for it in outputs]
        assert told == ([("firing", 0, fired)] if fired else [])


def test_a_backlog_that_shows_it_was_never_stale_fires_on_time():
    live = Live(STALE)
    live.send(0, temp=9.0)
    for time in range(10, 100, 10):
        live.send(time, at=500, temp=9.0)
    assert alerts(live.outputs) == [("a", "firing", 60)]


def test_a_device_whose_clock_is_stuck_is_not_stale():
    live = Live(STALE)
    for time in range(0, 200, 10):
        live.send(0, at=time, temp=9.0)
    assert alerts(live.outputs) == [("a", "firing", 60)]


@pytest.mark.parametrize(
    ("own", "feed", "others", "counted"),
    [
        (None, None, [], 100),
        (None, None, [QUIET, QUIET | {"silent_for": "30s"}], 20),
        (None, None, [QUIET | {"where": "open"}, QUIET | {"by": "site"}], 100),
        (None, None, [QUIET | {"from": "door"}], 100),
        (None, "45s", [QUIET], 45),
        (None, False, [QUIET], 100),
        ("5s", "45s", [QUIET], 5),
        (False, "45s", [QUIET], 100),
    ],
)
def test_the_limit_is_the_rules_or_the_feeds_or_a_silences(own, feed, others, counted):
    rules = {f"q{n}": rule for n, rule in enumerate(others)} | {"r": TIMED | {"stale_after": own}}
    assert rows(run(ruleset(rules, fridge=feed), [reading(0, temp=9.0)]))[0][2] == {"s": counted}


@pytest.mark.parametrize("window", [{"tumbling": "100s"}, {"sliding": "100s"}])
def test_each_input_feed_has_its_own_limit(window):
    rule = {"from": list(SHAPES), "window": window, "compute": {"s": "duration(open)"}}
    readings = [reading(1, open=True), reading(50, feed="door", open=True), reading(99, open=False)]
    made = run(ruleset({"r": rule}, fridge="10s", door="25s"), readings)
    assert rows(made)[-1][2] == {"s": 35}


@pytest.mark.parametrize(("reports_until", "fired"), [(300, [150]), (90, [])])
def test_a_row_stands_while_its_key_reports(reports_until, fired):
    rules = ruleset({"r": TIMED | {"when": "s > 0", "for": "50s"}, "quiet": QUIET})
    made = run(rules, [reading(time, temp=9.0) for time in range(0, reports_until, 10)])
    assert [time for *_, time in alerts(made)] == fired


@pytest.mark.parametrize(("before", "fired"), [(10, 0), (40, None), (15, 0)])
def test_a_stale_reading_is_not_judged_when_the_hours_resume(before, fired):
    rule, nine = "r: {from: fridge, when: temp > 8, during: office, stale_after: 15s}", 9 * 3_600
    made = evaluate(rule, [reading(nine - before, temp=9.0)], nine + 600)
    assert alerts(made) == ([] if fired is None else [("a", "firing", nine)])


def test_being_judged_afresh_does_not_make_a_reading_younger():
    rule = "r: {from: fridge, when: temp > 8, for: 10s, during: office, stale_after: 15s}"
    assert evaluate(rule, [reading(9 * 3_600 - 10, temp=9.0)], 10 * 3_600) == []


@pytest.mark.parametrize(("upgraded", "fired", "counted"), [(500, [60], 100), (50, [], 50)])
def test_the_default_limits_nothing_before_the_upgrade(upgraded, fired, counted):
    def made(rule, **limits):
        rules = ruleset({"r": rule, "quiet": QUIET}, **limits)
        rules.identify(Identities(Parts(upgraded=ms(upgraded))))
        return run(rules, [reading(0, temp=9.0)])

    assert [time for *_, time in alerts(made(WARM))] == fired
    assert rows(made(TIMED))[0][2] == {"s": counted}
    assert made(WARM, fridge="20s") == made(WARM | {"stale_after": "20s"}) == []


def test_a_limit_that_would_do_nothing_is_told():
    with pytest.raises(ConfigError, match="nothing in this rule rests on an old reading"):
        compiled("r: {from: fridge, when: temp > 8, stale_after: 1m}")
    [warning] = ruleset({"r": WARM}, fridge="1m", door="1m").warnings
    assert warning.path == ("feeds", "door", "stale_after")
    [warning] = ruleset({"r": TIMED | {"compute": {"seen": "coverage()"}}}).warnings
    assert "counts a silent device as covered" in warning.problem
