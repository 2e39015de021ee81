import pytest
from pydantic import ValidationError

from models.config import rules as config
from models.times import format_time, parse_time
from rules.schedule import Timetable

HOUR = 3_600_000


def schedule(**settings):
    return Timetable(config.Schedule(**settings))


def hours_from(noon, **settings):
    start = parse_time(f"{noon}T12:00Z")
    return schedule(zone="Europe/London", **settings).between(start, start + 24 * HOUR) / HOUR


@pytest.mark.parametrize(
    ("day", "night", "from_half_past_one"),
    [("2026-01-10", 11, 1.5), ("2026-03-28", 10, 1), ("2026-10-24", 12, 2.5)],
)
def test_daylight_saving_shortens_and_lengthens_a_night(day, night, from_half_past_one):
    assert hours_from(day, hours="20:00-07:00") == night
    assert hours_from(day, hours="01:30-03:00") == from_half_past_one


def test_hours_follow_the_local_clock_and_leave_out_their_end():
    night = schedule(zone="Europe/London", hours="20:00-07:00")
    times = [
        "01-10T19:59",
        "01-10T20:00",
        "01-11T06:59",
        "01-11T07:00",
        "07-10T19:00",
        "07-11T06:00",
    ]
    assert [night.active(parse_time(f"2026-{time}Z")) for time in times] == [0, 1, 1, 0, 1, 0]


def test_days_are_those_on_which_a_stretch_starts_in_its_zone():
    nights = schedule(zone="Pacific/Auckland", hours="22:00-06:00", days="mon-fri")
    assert nights.active(parse_time("2026-01-10T05:00+13:00"))
    assert not nights.active(parse_time("2026-01-12T05:00+13:00"))
    assert nights.next_active(parse_time("2026-01-10T06:00+13:00")) == parse_time(
        "2026-01-12T22:00+13:00"
    )


def test_overlapping_stretches_count_once():
    assert hours_from("2026-01-10", hours=["20:00-07:00", "06:00-08:00", "21:00-22:00"]) == 12
    assert hours_from("2026-01-09", days=["Saturday", "sun"]) == 12
    assert hours_from("2026-01-10", days="fri-mon") == 24


def test_after_skips_what_lies_outside():
    office = schedule(hours="09:00-12:00, 13:00-17:00", days="mon-fri")
    friday = parse_time("2026-01-09T11:00Z")
    assert format_time(office.after(friday, 5 * HOUR)) == "2026-01-09T17:00:00.000Z"
    assert format_time(office.after(friday, 6 * HOUR)) == "2026-01-12T10:00:00.000Z"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"zone": "Europe/Londn"}, "did you mean 'Europe/London'"),
        ({"zone": "Europe"}, "is not a time zone"),
        ({"hours": "8pm-7am"}, "write it like '20:00-07:00'"),
        ({"hours": "20:00-25:00"}, "is not a stretch of hours"),
        ({"days": "weekdays"}, "write days like mon-fri"),
        ({"days": []}, "at least 1"),
    ],
)
def test_a_bad_schedule_is_refused(settings, said):
    with pytest.raises(ValidationError, match=said):
        config.Schedule(**settings)
