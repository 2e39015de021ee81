from datetime import UTC, datetime

import pytest

from models.outputs import WindowRow
from tests.rules.harness import Live, alerts, evaluate, final_rows, lates, reading, rows


def counting(window, more=""):
    return f"w: {{from: fridge, window: {window}, {more}}}"


def counts(outputs):
    return [(start, end, values["count"]) for start, end, values in rows(outputs)]


def at(*times):
    return [reading(time) for time in times]


def computed(formula, field, values):
    rule = counting("{tumbling: 1h}", f'compute: {{x: "{formula}"}}')
    [row] = evaluate(rule, [reading(t, **{field: value}) for t, value in enumerate(values)])
    return row.values["x"]


@pytest.mark.parametrize(
    ("window", "times", "expected"),
    [
        ("{tumbling: 1m}", (5, 59.999, 60, 200), [(0, 60, 2), (60, 120, 1), (180, 240, 1)]),
        ("{hopping: 2m, every: 1m}", (5, 60), [(-60, 60, 1), (0, 120, 2), (60, 180, 1)]),
        ("{sliding: 1m}", (0, 59, 60, 60), [(-60, 0, 1), (-1, 59, 2), (0, 60, 2), (0, 60, 3)]),
        ("{session: 30s}", (0, 29, 59, 70), [(0, 59, 2), (59, 100, 2)]),
        ("{last: 2}", (0, 7, 500), [(0, 7, 2), (7, 500, 2)]),
    ],
)
def test_where_windows_begin_and_end(window, times, expected):
    outputs = evaluate(counting(window), at(*times))
    assert counts(outputs) == expected
    assert len({row.id for row in outputs}) == len(expected)


@pytest.mark.parametrize(
    ("formula", "field", "values", "expected"),
    [
        ("count(n)", "n", [0, None, 2], 2),
        ("count(open)", "open", [True, False, None], 1),
        ("mean(open)", "open", [True, False, None], 0.5),
        ("sum(temp)", "temp", [1e16, 1.0, -1e16], 1.0),
        ("sum(temp)", "temp", [1e308, 1e308], None),
        ("mean(temp)", "temp", [1e308, 1e308], 1e308),
        ("sum(n)", "n", [2**62, 2**62, -(2**62)], 2**62),
        ("sum(n)", "n", [2**62, 2**62], None),
        ("stddev(temp)", "temp", [1e9 + 1, 1e9 + 2, 1e9 + 3], 1.0),
        ("stddev(temp)", "temp", [-1e200, 0.0, 1e200], pytest.approx(1e200)),
        ("stddev(temp)", "temp", [5.0], None),
        ("percentile(n, 95)", "n", range(1, 21), 19),
        ("percentile(n, 99.9)", "n", range(1, 1001), 999),
        ("percentile(n, 7)", "n", range(1, 101), 7),
        ("percentile(n, 0)", "n", [3, 1, 2], 1),
        ("rate(n)", "n", [None, 10, 0, 16, None], 3.0),
        ("rate(n)", "n", [10], None),
        ("top(mode)", "mode", ["b", "a", "b"], "b"),
        ("max(mode)", "mode", ["b", "c", "a"], "c"),
        ("max(temp) - min(temp)", "temp", [3.0, 9.0, 1.0], 8.0),
        ("100 * count(n > 1) / count(*)", "n", [1, 2, 3, 4], 75.0),
        ("sum(loose)", "loose", [1, "x", 2.5, {"a": 1}], 3.5),
        ("distinct(loose)", "loose", [1, "x", {"a": 1}, {"a": 1}, [2]], 4),
        ("mean(n)", "n", [2, "from before an edit", 4], 3.0),
        ("last(zone).name", "zone", [{"name": "x"}, None], "x"),
    ],
)
def test_aggregates(formula, field, values, expected):
    assert computed(formula, field, values) == expected


def test_with_no_values_count_and_distinct_are_zero_and_the_rest_none():
    assert [computed(f"{name}(temp)", "temp", [None]) for name in ("count", "distinct")] == [0, 0]
    rest = ["sum", "mean", "min", "max", "stddev", "first", "last", "rate", "top"]
    for formula in [*(f"{name}(temp)" for name in rest), "percentile(temp, 5)", "duration(open)"]:
        assert computed(formula, "temp", [None]) is None


def test_a_value_may_use_the_ones_before_it():
    rule = counting("{tumbling: 1m}", "compute: {temp: max(temp), over: temp - min(temp)}")
    [row] = evaluate(rule, [reading(0, temp=2.0), reading(1, temp=9.0)])
    assert row.values == {"temp": 9, "over": 7}


def test_durations_of_back_to_back_windows_add_up():
    rule = counting("{tumbling: 1m}", "compute: {s: duration(open)}")
    readings = [reading(t, open=is_open) for t, is_open in ((10, False), (50, True), (75, False))]
    assert [values["s"] for *_, values in rows(evaluate(rule, readings))] == [10, 15]


def test_a_sliding_sum_does_not_drift():
    rule = counting("{sliding: 2s}", "compute: {total: sum(temp)}")
    readings = [reading(t, temp=temp) for t, temp in enumerate([0.1, 1e17, 0.3, -1e-9, 0.0, 0.0])]
    assert evaluate(rule, readings)[-1].values == {"total": 0.0}


def test_times_and_long_tallies_survive_restarts():
    compute = (
        "compute: {n: distinct(at), first: min(at), p: 'percentile(n, 50)', top: 'top(n, 0.1)'}"
    )
    live = Live(counting("{tumbling: 1h}", compute))
    for n in range(3_000):
        live.edge.send(n / 100, n=n % 1_100)
        live.edge.items[-1].data["at"] = datetime.fromtimestamp(n % 700, UTC)
        if n % 450 == 0:
            live.run_to(n / 100)
            live.restart()
    [row] = live.run_to(3_610)
    assert row.values == {"n": 700, "first": datetime.fromtimestamp(0, UTC), "p": 499, "top": 0}
    live.send(3_610)
    assert len(live.key_pieces()) == 1


def test_for_when_a_row_is_a_reading_at_its_end():
    more = "compute: {avg: mean(temp)}, when: avg > 8, for: 1m, message: '{avg} until {end:%H:%M}'"
    readings = [
        reading(t, temp=temp) for t, temp in ((0, 9), (60, 4), (120, 9), (180, 10), (240, 1))
    ]
    outputs = evaluate(counting("{tumbling: 1m}", more), readings)
    assert alerts(outputs) == [("a", "firing", 240), ("a", "resolved", 300)]
    assert next(o.message for o in outputs if type(o) is not WindowRow) == "10.0 until 00:04"


def test_when_sees_the_row_before_and_the_windows_last_reading():
    more = "compute: {avg: mean(temp)}, when: avg - prev.avg > limit.max, labels: {site: site}"
    readings = [
        reading(0, temp=1.0, limit={"max": 99}),
        reading(60, temp=9.0, limit={"max": 5}, site="north"),
        reading(120, temp=9.0, limit={"max": 99}, site="south"),
    ]
    outputs = evaluate(counting("{tumbling: 1m}", more), readings)
    assert alerts(outputs) == [("a", "firing", 120), ("a", "resolved", 180)]
    assert outputs[2].labels == {"site": "north"}


def test_an_older_reading_joins_a_window_that_no_stamp_has_passed():
    rule = counting(
        "{tumbling: 1m}", "compute: {first: first(n), last: last(n), s: duration(n > 1)}"
    )
    outputs = evaluate(
        rule, [reading(t, n=n) for t, n in ((70, 1), (90, 1), (80, 2), (61, 0), (59, 9))]
    )
    assert rows(outputs) == [(60, 120, {"first": 0, "last": 1, "s": 10})]
    assert lates(outputs) == [("a", 59, 31_000)]


def test_an_older_reading_joins_those_of_its_hopping_windows_that_are_open():
    outputs = evaluate(counting("{hopping: 2m, every: 1m}"), at(70, 50, -10))
    assert counts(outputs) == [(0, 120, 2), (60, 180, 1)]
    assert lates(outputs) == [("a", -10, 80_000)]


def test_an_older_reading_joins_the_open_session_and_no_closed_one():
    outputs = evaluate(counting("{session: 30s}"), at(0, 100, 80, 45, 10))
    assert counts(outputs) == [(0, 30, 1), (80, 130, 2)]
    assert [time for _, time, _ in lates(outputs)] == [45, 10]


@pytest.mark.parametrize("window", ["{sliding: 1m}", "{last: 1}"])
def test_an_older_reading_is_late_for_a_row_per_reading(window):
    assert lates(evaluate(counting(window), at(10, 9))) == [("a", 9, 1_000)]


@pytest.mark.parametrize(("window", "end"), [("{tumbling: 1m}", 60), ("{session: 30s}", 50)])
def test_a_window_closed_for_idleness_is_sent_again_with_the_next_revision(window, end):
    live = Live(counting(window))
    live.send(5)
    [first] = live.run_to(3_600)
    live.send(10, at=3_600)
    live.send(20, at=3_600)
    [second] = live.send(3_600)
    assert (first.id, first.revision, second.revision) == (second.id, 0, 1)
    assert counts([second])[0][1:] == (end, 3)


def test_a_revision_may_raise_an_alert_or_resolve_it_no_sooner_than_it_fired():
    live = Live(counting("{tumbling: 1m}", "when: count == 2"))
    for stamp, now in ((5, 5), (6, 100), (7, 200)):
        live.send(stamp, at=now)
    live.run_to(300)
    assert alerts(live.outputs) == [("a", "firing", 60), ("a", "resolved", 60)]


def test_a_part_window_does_not_cost_a_pending_for_its_start():
    live = Live(counting("{tumbling: 1m}", "when: count >= 2, for: 2m"))
    for stamp, now in ((0, 0), (1, 1), (60, 60), (61, 130), (120, 130), (121, 130), (181, 181)):
        live.send(stamp, at=now)
    assert alerts(live.outputs) == [("a", "firing", 180)]


def test_revised_hopping_windows_tell_of_no_incident_twice():
    live = Live(counting("{hopping: 3m, every: 1m}", "compute: {t: min(temp)}, when: t < 0"))
    live.send(10, temp=-1)
    live.send(130, temp=5)
    live.send(135, temp=5, at=900)
    live.run_to(1_800)
    assert alerts(live.outputs) == [("a", "firing", 60), ("a", "resolved", 240)]


def test_a_merged_keys_windows_accept_revisions_for_an_hour():
    live = Live(counting("{tumbling: 1m}", "by: site"))
    for key, stamp, now in [("a", 10, 10), ("a", 3_601, 3_601), ("b", 20, 3_602), ("c", 30, 3_602)]:
        live.send(stamp, key, at=now, site="north")
    assert [(row.revision, row.values) for row in live.run_to(3_615)] == [(1, {"count": 3})]
    live.send(3_661, site="north")
    assert lates(live.send(40, "b", at=3_662, site="north")) == [("north", 40, 3_621_000)]


def test_a_merged_keys_old_revision_neither_ends_an_incident_nor_leaves_one_open():
    rule = counting("{tumbling: 1m}", "by: '1', compute: {t: max(temp)}, when: t > 8 and t < 20")
    firing = [reading(0, temp=9), reading(60, temp=9), reading(120, temp=9), reading(1, temp=30)]
    assert alerts(evaluate(rule, firing)) == [("1", "firing", 60)]
    missed = [reading(0, temp=1), reading(60, temp=1), reading(120, temp=1), reading(1, temp=9)]
    assert alerts(evaluate(rule, missed)) == [("1", "firing", 60), ("1", "resolved", 120)]


@pytest.mark.parametrize("window", ["{tumbling: 1h}", "{session: 1h}", "{sliding: 1h}"])
def test_a_revised_row_replaces_its_forerunner_in_a_window_that_it_feeds(window):
    live = Live(
        f"""
        minute: {{from: fridge, window: {{tumbling: 1m}}}}
        hour: {{from: minute, window: {window},
               compute: {{total: sum(values.count), rows: count()}}}}
        """
    )
    for stamp, now in ((5, 5), (6, 100), (70, 100)):
        live.send(stamp, at=now)
    live.restart()
    live.run_to(4_000)
    hours = [row for row in final_rows(live.outputs).values() if row[0] == "hour"]
    assert hours[-1][-1] == {"total": 3, "rows": 2}
