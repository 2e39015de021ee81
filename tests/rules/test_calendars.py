"""Calendar windows: their bounds, and the zone of each key."""

import itertools
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from models.config.rules import Window
from models.faults import ConfigError
from models.problems import Reporter
from models.times import DAY_MS, parse_time
from rules.calendars import Calendar, Grids
from rules.engine import Engine
from rules.state import FOREVER, NEVER
from tests.rules import brute_force
from tests.rules.harness import Live, compiled, evaluate, final_rows, reading, rows, seconds

HOUR, DAY = 3_600, 86_400
BY_SITE = "r: {from: fridge, window: {calendar: day, zone: '{site}'}}"


def at(text):
    return seconds(parse_time(text))


def hours(outputs):
    return [(start / HOUR, end / HOUR, values["count"]) for start, end, values in rows(outputs)]


@pytest.mark.parametrize(
    ("zone", "year"),
    [
        ("Europe/London", 2026),
        ("America/St_Johns", 2026),  # Half an hour off, with daylight saving.
        ("Asia/Kathmandu", 2026),
        ("Australia/Lord_Howe", 2026),  # Its clocks move by half an hour.
        ("America/Santiago", 2026),  # They skip midnight.
        ("America/Havana", 2026),  # They also show it twice.
        ("Antarctica/Troll", 2026),  # They move by two hours.
        ("Pacific/Apia", 2011),  # They skipped 30 December.
    ],
)
@pytest.mark.parametrize(
    "unit",
    [("hour", "00:00"), ("day", "00:00"), ("day", "01:30"), ("week", "06:00"), ("month", "00:00")],
)
def test_a_year_of_bounds_is_what_the_clocks_show(zone, year, unit):
    window = {"calendar": unit[0], "starts": unit[1], "zone": zone}
    first = parse_time(f"{year}-01-10")
    bounds = brute_force.calendar_bounds(window, first, first + 365 * DAY_MS)
    grid = Grids(Window(**window)).usual
    assert len(bounds) >= 12
    for start, end in itertools.pairwise(bounds):
        assert grid.pane_of(start) == grid.pane_of(end - 1) == (start, end)


@pytest.mark.parametrize(
    "time", [NEVER, FOREVER, *map(parse_time, ("0001-01-02", "1969-12-31", "9999-12-30"))]
)
@pytest.mark.parametrize("unit", ["hour", "month"])
def test_any_time_has_a_window(unit, time):
    calendar = Calendar(unit, 0, ZoneInfo("America/New_York"))
    start, end = calendar.pane_of(time)
    assert start <= time < end == calendar.pane_of(end)[0]


@pytest.mark.parametrize(("day", "counts"), [("03-07", [24, 23, 24]), ("10-31", [24, 25, 24])])
def test_days_around_a_change_of_the_clocks(day, counts):
    first = at(f"2026-{day}T0{5 if counts[1] == 23 else 4}:00Z")
    readings = [reading(first + n * HOUR) for n in range(sum(counts))]
    made = evaluate("r: {from: fridge, window: {calendar: day, zone: America/New_York}}", readings)
    assert [(end - start, count) for start, end, count in hours(made)] == [(n, n) for n in counts]


def test_idle_time_closes_a_window_and_a_backlog_revises_it():
    live = Live("r: {from: fridge, window: {calendar: hour, zone: Asia/Kolkata}}")
    live.send(60)
    assert hours(live.run_to(1_820)) == [(-0.5, 0.5, 1)]
    live.restart()
    live.send(90, at=1_830)
    [revised] = live.send(1_835)
    assert (revised.revision, revised.values) == (1, {"count": 2})


def test_each_key_has_its_own_zone():
    readings = [reading(0, "a", site="Asia/Tokyo"), reading(0, "b", site=" America/Lima ")]
    assert sorted(hours(evaluate(BY_SITE, readings))) == [(-19, 5, 1), (-9, 15, 1)]


@pytest.mark.parametrize(
    ("old", "new", "ends"),
    [
        ("UTC", "Europe/Paris", [24, 48, 71, 95, 119]),
        ("Europe/Paris", "UTC", [23, 47, 72, 96]),
        ("UTC", "Asia/Kolkata", [24, 48, 66.5, 90.5, 114.5]),
    ],
)
def test_a_key_that_changes_zone_has_each_hour_in_one_window(old, new, ends):
    readings = [reading(n * HOUR, site=old if n < 30 else new) for n in range(96)]
    made = hours(evaluate(BY_SITE, readings))
    assert [end for _, end, _ in made] == ends
    assert [start for start, _, _ in made[1:]] == ends[:-1]
    assert sum(count for *_, count in made) == 96


def test_a_zone_that_changes_back_within_a_window_changes_nothing():
    zones = ["UTC", "Asia/Tokyo", "UTC", None]
    readings = [reading(n * 6 * HOUR, site=zones[n % 4]) for n in range(12)]
    assert hours(evaluate(BY_SITE, readings)) == [(0, 24, 4), (24, 48, 4), (48, 72, 4)]


def test_a_travelling_key_remembers_few_zones():
    engine = Engine(compiled(BY_SITE), listening="stamps")
    zones = ["UTC", "Asia/Tokyo", "America/Lima"]
    outputs = engine.take([reading(n * 7 * HOUR, site=zones[n // 4 % 3]) for n in range(400)])
    assert len(engine.states()[0].windows.zones) <= 8
    spans = [row[2:4] for row in final_rows(outputs).values()]
    assert all(one[1] == other[0] for one, other in itertools.pairwise(spans))


@pytest.mark.parametrize(
    ("sites", "counted", "told"),
    [
        ([None, None], 0, "leaves out a key's readings: `{site}` gives no zone"),
        (["Europe/Londn"], 0, "gives 'Europe/Londn', which is not a time zone"),
        (["../../etc/passwd", "Europe", "\0"], 0, "which is not a time zone"),
        (["UTC", "Mars"], 2, "keeps a key in its last zone"),
        (["UTC", None], 2, None),
    ],
)
def test_a_missing_or_unknown_zone_is_never_silently_utc(sites, counted, told):
    reporter = Reporter()
    engine = Engine(compiled(BY_SITE), listening="stamps", reporter=reporter)
    outputs = engine.take([reading(n, site=site) for n, site in enumerate(sites)])
    assert sum(count for *_, count in hours(outputs + engine.finish(0))) == counted
    noted = [(it.rule, it.examples, told in it.what) for it in reporter.take_noted()]
    assert noted == ([("rule_blind", ("a",), True)] if told else [])


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ({"calendar": "day", "zone": "Europe/Londn"}, "did you mean 'Europe/London'"),
        ({"calendar": "day", "starts": "25:00"}, "not a time of day"),
        ({"calendar": "hour", "starts": "06:00"}, "only be moved by minutes"),
        ({"tumbling": "1d", "zone": "UTC"}, "need calendar"),
        ({"tumbling": "1d", "calendar": "day"}, "exactly one"),
    ],
)
def test_a_wrong_calendar_is_refused(window, message):
    with pytest.raises(ValidationError, match=message):
        Window(**window)


def test_a_zone_template_is_checked():
    with pytest.raises(ConfigError, match="sight"):
        compiled("r: {from: fridge, window: {calendar: day, zone: '{sight}'}}")


@pytest.mark.parametrize(
    ("window", "day", "length"),
    [
        ("{calendar: day, zone: Europe/Paris}", "2026-03-29", 23),
        ("{sliding: 12h}", "2026-03-28", 12),
    ],
)
def test_a_value_can_name_its_windows_bounds(window, day, length):
    compute = """{day: "date(start, 'Europe/Paris')", hours: (end - start) / 3600}"""
    rule = f"r: {{from: fridge, window: {window}, compute: {compute}}}"
    outputs = evaluate(rule, [reading(at("2026-03-29T06:00Z"), temp=4)])
    assert [values for _, _, values in rows(outputs)] == [{"day": day, "hours": length}]
