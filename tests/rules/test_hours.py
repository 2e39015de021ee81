"""`during` and `except` on rules that judge readings, and severities that rise."""

import random
from itertools import pairwise

import pytest

from models.config.rules import Schedule
from models.faults import ConfigError
from models.outputs import Alert
from rules.schedule import Timetable
from tests.rules import harness
from tests.rules.harness import T0, Live, alerts, compiled, evaluate, reading, rows, seconds

MINUTE, HOUR = 60, 3600
PAUSE = 2 * HOUR  # For half an hour.
RESUMED = PAUSE + 30 * MINUTE
WARM = "r: {from: fridge, when: temp > 8, for: 10m, except: defrost}"
RISING = """r: {from: fridge, when: temp > 8, for: 1m,
    severity: {low: true, mid: temp > 10, top: temp > 12}}"""


def temps(*pairs):
    return [reading(at, temp=float(temp)) for at, temp in pairs]


def told(outputs):
    return [
        (a.state, a.severity, a.rose_from, seconds(a.time)) for a in outputs if type(a) is Alert
    ]


def test_a_defrost_raises_nothing():
    spell = temps((PAUSE - 5 * MINUTE, 9), (PAUSE + MINUTE, 15), (RESUMED - MINUTE, 4))
    assert evaluate(WARM, spell, until=9 * HOUR) == []


def test_for_that_would_end_as_the_pause_begins_is_cancelled():
    found = evaluate(WARM, temps((PAUSE - 10 * MINUTE, 9)), until=9 * HOUR)
    assert alerts(found) == [("a", "firing", RESUMED + 10 * MINUTE)]


def test_a_reading_at_the_moment_of_resuming_replaces_the_deferred_one():
    rule = "r: {from: fridge, when: temp > 8, except: defrost}"
    assert evaluate(rule, temps((PAUSE, 15), (RESUMED, 4)), until=9 * HOUR) == []


def test_an_open_incident_stays_open_and_is_resolved_when_the_hours_resume():
    found = evaluate(WARM, temps((HOUR, 9), (PAUSE + MINUTE, 4)), until=9 * HOUR)
    assert alerts(found) == [("a", "firing", HOUR + 10 * MINUTE), ("a", "resolved", RESUMED)]


def test_idle_time_resumes_the_hours_through_a_restart():
    live = Live(WARM, now=PAUSE)
    live.send(PAUSE + MINUTE, temp=15.0)
    live.restart()
    assert live.run_to(RESUMED + 9 * MINUTE) == []
    assert alerts(live.run_to(RESUMED + 11 * MINUTE)) == [("a", "firing", RESUMED + 10 * MINUTE)]


def test_a_window_takes_no_readings_outside_the_hours_and_is_judged_whenever_it_ends():
    rule = """r: {from: fridge, window: {tumbling: 1d}, compute: {top: max(temp)},
        when: top > 8, during: office}"""
    found = evaluate(rule, temps((8 * HOUR, 30), (9 * HOUR, 9), (17 * HOUR, 30)))
    assert rows(found) == [(0, 24 * HOUR, {"top": 9})]
    assert alerts(found) == [("a", "firing", 24 * HOUR)]


@pytest.mark.parametrize("stale_after", ["false", "15m"])
@pytest.mark.parametrize("window", ["tumbling: 1d", "calendar: day", "sliding: 1d"])
def test_a_value_from_before_a_pause_does_not_hold_through_it(window, stale_after):
    rule = f"""r: {{from: fridge, window: {{{window}}}, except: defrost, topic: rows,
        stale_after: {stale_after}, compute: {{warm: duration(temp > 8), sum: integral(temp)}}}}"""
    spell = temps((PAUSE - 5 * MINUTE, 9), (PAUSE + MINUTE, 4), (RESUMED + MINUTE, 0))
    assert rows(evaluate(rule, spell))[-1][2] == {"warm": 300, "sum": 2700}


def test_a_value_is_not_carried_into_a_window_that_begins_in_a_pause():
    rule = """r: {from: fridge, window: {tumbling: 1h}, except: defrost, stale_after: 1d,
        compute: {mean: time_mean(temp), seen: coverage()}}"""
    found = rows(evaluate(rule, temps((HOUR, 9), (RESUMED, 3))))
    assert [row[2] for row in found] == [{"mean": 9, "seen": 1}, {"mean": 3, "seen": 0.5}]


@pytest.mark.parametrize("order", [list, reversed])
def test_rules_that_differ_only_in_their_hours_each_go_by_their_own(order):
    same = "from: fridge, window: {tumbling: 1d}, compute: {sum: integral(temp)}"
    rules = "\n".join(order([f"always: {{{same}}}", f"paused: {{{same}, except: defrost}}"]))
    spell = temps((PAUSE - 3, 1), (PAUSE - 2, 1), (PAUSE - 1, 1), (RESUMED, 0), (RESUMED + 1, 0))
    found = {row.rule: row.values["sum"] for row in evaluate(rules, spell)}
    assert found == {"always": 3 + 30 * MINUTE, "paused": 3}


def test_an_incident_tracks_no_time_in_a_pause():
    rule = "r: {from: fridge, when: temp > 8, except: defrost, track: {warm: duration(temp > 8)}}"
    spell = temps((PAUSE - 5 * MINUTE, 9), (RESUMED - MINUTE, 15), (RESUMED + MINUTE, 4))
    assert evaluate(rule, spell)[-1].values["warm"] == 6 * MINUTE


def test_a_change_outside_the_hours_is_told_when_they_resume_unless_undone():
    rule = "r: {from: fridge, changed: temp, except: defrost}"
    assert evaluate(rule, temps((0, 1), (PAUSE, 2), (PAUSE + 9, 1)), until=9 * HOUR) == []
    found = evaluate(rule, temps((0, 1), (PAUSE, 2), (PAUSE + 9, 3)), until=9 * HOUR)
    assert [(seconds(a.time), a.values) for a in found] == [(RESUMED, {"old": 1, "new": 3})]


def test_a_pattern_sees_nothing_outside_the_hours():
    rule = """r: {from: fridge, pattern: [{step: s, when: temp > 8, times: 2}],
        within: 1h, except: defrost}"""
    found = evaluate(rule, temps((PAUSE - 1, 9), (PAUSE, 9), (PAUSE + 1, 1), (RESUMED, 9)))
    assert alerts(found) == [("a", "matched", RESUMED)]


def test_silence_does_not_count_in_the_excepted_hours():
    live = Live("r: {from: fridge, silent_for: 20m, except: defrost}", now=PAUSE - 10 * MINUTE)
    live.send(PAUSE - 10 * MINUTE, temp=1.0)
    assert live.run_to(RESUMED + 9 * MINUTE) == []
    assert alerts(live.run_to(RESUMED + 11 * MINUTE)) == [("a", "firing", RESUMED + 10 * MINUTE)]


def minute_by_minute(series, lasting, is_active, end):
    """The contract's words, applied to each minute in turn."""
    events, since, is_open, last = [], None, False, None
    for minute in range(end):
        was_paused = not is_active(minute - 1)
        last = series.get(minute, last)
        if not is_active(minute):
            since = None
        elif last is not None and (minute in series or was_paused):
            if last <= 8 and is_open:
                events.append(("a", "resolved", minute * MINUTE))
            is_open &= last > 8
            since = (minute if since is None else since) if last > 8 else None
        if since is not None and not is_open and minute - since == lasting:
            events.append(("a", "firing", minute * MINUTE))
            is_open = True
    return events


@pytest.mark.parametrize("seed", range(30))
def test_any_series_is_judged_as_it_would_be_minute_by_minute(seed):
    rng = random.Random(seed)
    lasting, hours = (
        rng.choice([0, 7, 45]),
        rng.choice(["except: defrost", "during: office, except: [lunch]"]),
    )
    paused = (
        [range(120, 150)]
        if "defrost" in hours
        else [range(540), range(720, 780), range(1020, 1440)]
    )
    end = 2 * 1440
    series = {
        m: rng.choice([4, 9, 9]) for m in sorted(rng.sample(range(end - 1), rng.choice([9, 200])))
    }
    expected = minute_by_minute(
        series, lasting, lambda m: not any(m % 1440 in p for p in paused), end
    )

    rule = f"r: {{from: fridge, when: temp > 8, for: {lasting}m, {hours}}}"
    readings = temps(*((minute * MINUTE, temp) for minute, temp in series.items()))
    assert alerts(evaluate(rule, readings, until=end * MINUTE - 1)) == expected

    worker = harness.Worker(rule, listening="stamps")
    for start, stop in pairwise([0, *sorted(rng.sample(range(len(readings)), 5)), len(readings)]):
        worker.take(readings[start:stop])
        worker.restart()
    assert alerts(worker.outputs + worker.engine.finish(harness.ms(end * MINUTE - 1))) == expected


@pytest.mark.parametrize("seed", range(5))
def test_hours_less_others_are_those_of_the_clocks_in_any_order_of_asking(seed):
    rng = random.Random(seed)
    shop = Schedule(zone="Australia/Lord_Howe", hours=["20:00-07:00"], days="mon-fri")
    less = Schedule(zone="Europe/London", hours=["10:00-12:30", "23:00-01:30"])
    both, in_shop, in_less = Timetable(shop, [less]), Timetable(shop), Timetable(less)
    time = T0 + 85 * 86_400_000
    for _ in range(2000):
        time += rng.choice([-2, 1, 1, 3]) * rng.choice([60_000, 1_800_000])
        is_in = in_shop.next_active(time) == time and in_less.next_active(time) != time
        assert both.active(time) == is_in


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("when: temp > 8, except: defrsot", "did you mean 'defrost'"),
        ("when: temp > 8, during: lunch, except: office", "no hours"),
        ("when: temp > 8, during: lunch, for: 1h", "could not fire"),
        ("when: temp > 8, severity: {critical: temp > 12, warning: true}", "lowest first"),
        ("when: temp > 8, severity: {warning: true, critical: tmp > 12}", "tmp"),
        ("window: {tumbling: 1h}, severity: {a: true, b: count > 1}", "add `when`"),
    ],
)
def test_what_could_not_work_is_refused(settings, words):
    with pytest.raises(ConfigError, match=words):
        compiled(f"r: {{from: fridge, {settings}}}")


def test_severity_rises_at_once_never_falls_and_ends_at_its_highest():
    found = evaluate(
        RISING, temps((0, 9), (70, 9), (80, 11), (90, 9), (95, 11), (100, 13), (110, 4))
    )
    assert told(found) == [
        ("firing", "low", None, 60),
        ("firing", "mid", "low", 80),
        ("firing", "top", "mid", 100),
        ("resolved", "top", None, 110),
    ]
    assert len({(alert.id, alert.since) for alert in found}) == 1
    assert found[1].values == {"temp": 11}


def test_an_incident_may_begin_at_any_severity_and_the_next_starts_afresh():
    found = evaluate(RISING, temps((0, 13), (70, 14), (80, 1), (90, 9)), until=200)
    assert [each[:2] for each in told(found)] == [
        ("firing", "top"),
        ("resolved", "top"),
        ("firing", "low"),
    ]


@pytest.mark.parametrize(
    "settings",
    [
        "window: {sliding: 15s}, compute: {top: max(temp)}, when: top > 8",
        "window: {tumbling: 10s}, compute: {top: max(temp)}, when: top > 8",
        "when: temp > 8, track: {top: max(temp)}",
    ],
)
def test_rows_and_tracked_values_raise_severity_through_a_restart(settings):
    live = Live(f"r: {{from: fridge, {settings}, severity: {{low: true, high: top > 12}}}}")
    for at, temp in enumerate([9, 9, 9, 9, 13, 13, 9, 9]):
        live.send(at * 10, temp=float(temp))
        if at == 5:
            live.restart()
    assert [each[:3] for each in told(live.outputs)] == [
        ("firing", "low", None),
        ("firing", "high", "low"),
    ]


def test_a_match_and_a_silence_take_the_severity_that_holds():
    rules = """
        moved: {from: fridge, changed: temp, severity: {low: true, high: new - old > 5}}
        quiet: {from: fridge, silent_for: 1m, severity: {low: true, high: temp > 8}}
    """
    found = evaluate(rules, temps((0, 1), (1, 2), (2, 9)), until=100)
    assert [(a.rule, a.severity) for a in found] == [
        ("moved", "low"),
        ("moved", "high"),
        ("quiet", "high"),
    ]
