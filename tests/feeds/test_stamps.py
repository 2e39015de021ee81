from datetime import date, datetime

import pytest
from pydantic import ValidationError

from feeds.fields.stamps import stamp_reader
from models.config.formats import StampStyle
from models.times import parse_time

NEW_YEAR = 1767225600000


def read(value, **style):
    return stamp_reader(StampStyle(**style))(value)


@pytest.mark.parametrize(
    "stamp",
    [
        *(1767225600 * 1000**power for power in range(4)),
        1767225600.0,
        "1767225600",
        "1.7672256e12",
        "2026-01-01T01:00:00+01:00",
        "2026-01-01t00:00:00z",
        "2026-01-01 00:00:00 UTC",
        "2026-01-01 01:00:00 +0100",
        "20260101T000000Z",
        "2026-01-01",
        "2026/1/1 0:00",
        "Thu, 01 Jan 2026 00:00:00 GMT",
        "Wed, 31 Dec 2025 18:00:00 -0600 CST",
        "Wed, 31 Dec 2025 19:00:00 EST",
        "Thu, 01 Jan 2026",
        "Thu Jan 01 2026 01:00:00 GMT+0100 (Central European Standard Time)",
        "31/12/2025 23:00 -01:00",
        "12/31/2025 11:00:00 PM -0100",
        "01.01.2026 00:00",
        "1-Jan-2026",
        datetime(2026, 1, 1),
        date(2026, 1, 1),
    ],
)
def test_every_way_to_write_one_instant(stamp):
    assert read(stamp) == NEW_YEAR


@pytest.mark.parametrize(
    "stamp",
    [
        *(None, True, "", "soon", [], float("nan"), float("inf"), 10**30, "9" * 500),
        *("12:30", "March 2026", "5 March", "01/02/2026", "26-01-02", "2026-02-30"),
        *("2026-01", "2026-13-01", "Thu, 01 Jan 2026 00:00:00 IST", "2026-01-01T00:00+99:00"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_nothing_is_guessed(stamp):
    assert read(stamp) is None


def test_stamps_are_cut_to_the_millisecond_exactly():
    assert read("1545275756.7") == read(1545275756.7) == 1545275756700
    assert read(1767225600999999999) == read("2026-01-01T00:00:00.9999999Z") == NEW_YEAR + 999


def test_the_size_of_a_number_gives_its_unit():
    assert [read(10**power) for power in (11, 14, 17)] == [10**11] * 3
    assert read(10**11 - 1) == (10**11 - 1) * 1000


def test_a_fixed_unit_is_obeyed():
    assert read(1500, unit="ms") == 1500
    assert read(NEW_YEAR, unit="s") is None


def test_a_zone_is_for_stamps_that_name_none():
    assert read("2026-07-01 12:00", zone="Europe/London") == parse_time("2026-07-01T11:00Z")
    assert read("2026-07-01T12:00Z", zone="Europe/London") == parse_time("2026-07-01T12:00Z")
    assert read(NEW_YEAR, zone="Asia/Tokyo") == NEW_YEAR


def test_a_format_settles_the_order_and_reads_digits():
    assert read("01/02/2026", format="%d/%m/%Y") == parse_time("2026-02-01")
    assert read(20260101000000, format="%Y%m%d%H%M%S") == NEW_YEAR


@pytest.mark.parametrize("style", [{"zone": "Mars/Olympus"}, {"format": "yyyy-MM-dd"}])
def test_a_wrong_style_says_how_to_write_it(style):
    with pytest.raises(ValidationError, match="write it like"):
        StampStyle(**style)
