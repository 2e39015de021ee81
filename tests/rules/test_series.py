"""The aggregates that rest on the order and the times of values, and rows for empty windows."""

import pytest

from models.faults import ConfigError
from models.outputs import WindowRow
from models.problems import Reporter
from rules import pieces
from rules.aggregates import tallies
from rules.engine import Engine
from tests.rules.harness import Live, alerts, compiled, evaluate, ms, reading, rows


def computed(formula, values, window="{tumbling: 1m}", field="temp", more=""):
    rule = f"r: {{from: fridge, window: {window}, compute: {{v: '{formula}'}}, {more}}}"
    made = evaluate(rule, [reading(time, **{field: value}) for time, value in values])
    return [each["v"] for *_, each in rows(made)]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("increase(n)", [5, 6, 4]),
        ("increase(n, 65536)", [5, 8, 4]),
        ("increase(n, 2**16)", [5, 8, 4]),
        ("changes(n)", [1, 2, 1]),
        ("median(n)", [65_527.5, 2, 6]),
    ],
)
def test_a_counter_that_drops(formula, expected):
    values = [(0, 65_525), (30, 65_530), (60, 65_534), (70, 2), (80, 2), (600, 6)]
    assert computed(formula, values, field="n") == expected


def test_a_line_is_exact_at_times_of_the_epochs_size():
    values = [(n / 1000, 1e9 + n / 4) for n in range(4)]
    assert computed("slope(temp)", values) == [250]
    assert computed("forecast(temp, 30 * 60)", values) == [1e9 + 250 * 1860]
    assert computed("slope(temp)", [(1, 4.0), (1, 5.0)]) == [None]


def test_a_value_holds_into_the_next_window_until_it_is_stale():
    values, limit = [(30, 10.0), (100, 40.0)], "stale_after: 40s"
    assert computed("integral(temp)", values) == [300, 1_200]
    assert computed("integral(temp)", values, more=limit) == [300, 900]
    assert computed("time_mean(temp)", values, more=limit) == [10, 30]
    assert computed("coverage()", values, more=limit) == [0.5, 0.5]


def test_an_incident_tracks_them_from_its_since():
    rule = """r: {from: fridge, when: temp > 8, stale_after: 20s,
        track: {dose: integral(temp), seen: coverage(), used: increase(n), up: slope(temp)}}"""
    values = [(0, 4.0, 1), (10, 10.0, 5), (20, 20.0, 7), (70, 4.0, 9)]
    resolved = evaluate(rule, [reading(t, temp=temp, n=n) for t, temp, n in values])[-1]
    assert resolved.values == {"temp": 4, "dose": 500, "seen": 0.5, "used": 2, "up": 1}


COVERED = """r: {from: fridge, window: {tumbling: 1m}, stale_after: 30s, forget_after: 3m,
    compute: {seen: coverage(), peak: max(temp)}, when: %s}"""


def test_empty_rows_come_until_forget_after_and_a_backlog_revises_them():
    live = Live(COVERED % "seen < 0.1")
    live.send(45, temp=4.0)
    made = live.run_to(600)
    assert [(end, *values.values()) for _, end, values in rows(made)] == [
        (60, 0.25, 4),
        (120, 0.25, None),
        (180, 0, None),
    ]
    assert alerts(made) == [("a", "firing", 180)]
    live.send(130, at=600, temp=5.0)
    made = [each for each in live.send(605, temp=4.0) if isinstance(each, WindowRow)]
    assert [(row.end, row.revision, row.values["seen"]) for row in made] == [
        (ms(180), 1, 0.5),
        (ms(240), 0, 0),
        (ms(300), 0, 0),
    ]


def test_eval_gives_empty_rows_only_as_far_as_its_time_runs():
    assert [end for _, end, _ in rows(evaluate(COVERED % "seen > 1", [reading(0)], 150))] == [
        60,
        120,
    ]


def test_an_empty_row_does_not_make_a_rule_blind():
    rules = (COVERED % "peak > 8").replace("1m", "10m").replace("3m", "1d")
    engine = Engine(compiled(rules), listening="stamps")
    engine.take([reading(0, temp=4.0)])
    assert len(engine.finish(ms(7_200))) == 12
    assert engine.blind("r", "a") == []


def test_a_month_with_no_readings_has_a_row_by_default():
    rule = "r: {from: fridge, window: {calendar: month}, compute: {v: coverage()}, stale_after: 1h}"
    assert len(rows(evaluate(rule, [reading(0)], 86_400 * 365))) == 2


def test_a_long_open_window_shows_its_totals():
    rule = "r: {from: fridge, window: {calendar: day}, compute: {v: increase(n)}}"
    engine = Engine(compiled(rule), listening="stamps")
    engine.take([reading(n, n=n) for n in range(1_000)])
    assert [row.values for row in engine.describe("r", "a").rows] == [{"v": 999}]


@pytest.mark.parametrize(("older", "value", "told"), [([], 2_999, 0), ([(0.5, 0)], None, 1)])
def test_past_the_cap_only_readings_out_of_order_cost_the_result(monkeypatch, older, value, told):
    monkeypatch.setattr(tallies, "MAX_ENTRIES", 500)
    rule, reporter = (
        "r: {from: fridge, window: {tumbling: 1h}, compute: {v: increase(n)}}",
        Reporter(),
    )
    engine = Engine(compiled(rule), listening="stamps", reporter=reporter)
    values = [(n, n) for n in range(3_000)]
    engine.take([reading(t, n=n) for t, n in values[:9] + older + values[9:]])
    assert [values for *_, values in rows(engine.finish(0))] == [{"v": value}]
    assert len(reporter.take_noted()) == told


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("increase(n, n)", "not a fixed positive number"),
        ("increase(n, 0)", "the number at which the counter wraps"),
        ("forecast(temp)", r"forecast\(temp, 1800\)"),
        ("forecast(temp, -5)", "seconds ahead"),
        ("integral(mode)", "give it a number"),
        ("median(mode)", "give it a number"),
        ("changes(limit)", "name one of its fields"),
    ],
)
def test_a_wrong_call_is_refused(formula, message):
    with pytest.raises(ConfigError, match=message):
        computed(formula, [])


@pytest.mark.parametrize("window", ["{tumbling: 1m}", "{sliding: 1m}"])
def test_a_duration_that_was_held_without_its_time_goes_on(window):
    """As in format version 1."""
    rule = f"r: {{from: fridge, window: {window}, compute: {{v: duration(open)}}}}"
    old, steady = Live(rule), Live(rule)
    for live in (old, steady):
        live.send(0, open=True)
        for time in range(30, 400, 30):
            live.send(time)
    [(name, piece)] = [it for it in old.pieces.items() if it[0].startswith(pieces.KEY_PREFIX)]
    [state] = pieces.KEY_STATES.decode(piece)
    assert state.windows.held == [[ms(0), True]]
    state.windows.held = [True]
    old.pieces[name] = pieces.KEY_STATES.encode([state])
    old.restart()
    for live in (old, steady):
        live.send(400, open=False)
        live.run_to(500)
    assert old.outputs == steady.outputs and rows(old.outputs)[-1][2]["v"] >= 40


def test_the_state_of_earlier_windows_keeps_its_name():
    rules = compiled("r: {from: fridge, window: {tumbling: 1h}, compute: {v: duration(open)}}")
    assert rules.plans["r"].state_name == "r 7720430b"


def test_an_empty_row_from_outside_the_hours_is_not_judged():
    rules = (COVERED % "seen < 0.1, during: office").replace("1m", "1h").replace("3m", "1d")
    readings = [reading(time) for time in range(16 * 3_600, 17 * 3_600, 30)]
    assert alerts(evaluate(rules, readings, 40 * 3_600)) == [("a", "firing", 34 * 3_600)]


def test_when_can_compare_an_empty_row_with_the_one_before():
    made = evaluate(COVERED % "seen < prev.seen", [reading(0)], 150)
    assert alerts(made) == [("a", "firing", 120)]


def test_tiny_windows_give_a_bounded_number_of_empty_rows():
    rules = compiled("r: {from: fridge, window: {tumbling: 1s}, compute: {v: coverage()}}")
    assert rules.plans["r"].empty_rows_for == 50_000_000
