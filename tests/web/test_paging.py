import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.dashboard.overview.ledger import MessageLedger, message_ledgers
from app.dashboard.store.errors import BadRequest
from app.dashboard.views.paging import (
    ListQuery,
    encode_cursor,
    key_order,
    page_of,
    period_of,
    place_of,
)
from app.dashboard.views.positions import MOST_POINTS, MapBounds, map_of
from models.raw import EdgeCounts
from models.status import EpochLedger

VALUES = st.none() | st.booleans() | st.integers(-5, 5) | st.floats(-5, 5) | st.text(max_size=2)


def page(values, **listing):
    asked = ListQuery(**listing)
    return page_of([place_of(value, key, asked.order) for key, value in values.items()], asked, str)


@given(st.dictionaries(st.text(), VALUES), st.sampled_from(["asc", "desc"]), st.integers(1, 4))
def test_pages_hold_each_item_once_with_the_valueless_last(values, order, limit):
    seen, cursor = [], ""
    while cursor is not None:
        found = page(values, order=order, limit=limit, cursor=cursor)
        seen, cursor = seen + found.items, found.next
    assert sorted(seen) == sorted(values)
    assert seen == page(values, order=order, limit=1000).items
    assert [values[key] is None for key in seen] == sorted(v is None for v in values.values())


def test_an_item_that_goes_between_two_pages_hides_no_other():
    values = {key: key_order(key) for key in ("10", "9", "a", "2")}
    first = page(values, limit=2)
    del values["2"]
    assert first.items + page(values, limit=2, cursor=first.next).items == ["2", "9", "10", "a"]


@pytest.mark.parametrize("cursor", ["!", "é", encode_cursor(7), encode_cursor([0, 0, "text", "a"])])
def test_a_foreign_cursor_is_refused(cursor):
    with pytest.raises(BadRequest, match="start again"):
        page({"a": 1}, cursor=cursor)


def test_a_crowded_map_counts_every_device_and_a_zoomed_one_names_them():
    positions = [(50 + n // 100 / 100, n % 100 / 100, str(n)) for n in range(2 * MOST_POINTS)]
    wrong = [(None, 1.0, "lost"), (95.0, 1.0, "wrong"), (float("nan"), 1.0, "odd")]
    whole = map_of(positions + wrong, MapBounds(), {"5": (3, "critical"), "6": (1, "warning")})
    assert [(it.severity, it.alerts) for it in whole.points if it.alerts] == [("critical", 2)]
    assert whole.unplaced == len(wrong)
    assert whole.extent == MapBounds(south=50, west=0, north=50.29, east=0.99)
    assert len(whole.points) < MOST_POINTS
    assert sum(point.count for point in whole.points) == len(positions)
    corner = map_of(positions, MapBounds(south=50, north=50.001, west=0, east=0.011), {})
    assert [point.key for point in corner.points] == ["0", "1"]


def test_a_map_may_cross_the_date_line():
    fixes = [(0, longitude, str(longitude)) for longitude in (-179, 0, 169, 179)]
    shown = map_of(fixes, MapBounds(west=170, east=-170), {})
    assert [point.key for point in shown.points] == ["-179", "179"]


def test_the_ledger_sums_epochs_and_counts_unread_shipments_as_waiting():
    read = [
        EpochLedger("e", 1, reported={"s": EdgeCounts(10, 1, 0, 6)}, taken={"s": 5}, dead={"s": 1}),
        EpochLedger("e", 2, reported={"s": EdgeCounts(4, 0, 0, 4)}, expired={"s": 4}),
    ]
    unread = {
        ("e", 1): {"s": EdgeCounts(10, 1, 1, 8)},
        ("e", 2): {"s": EdgeCounts(2, 0, 0, 2)},  # Sent again, and older than what was read.
        ("e", 3): {"s": EdgeCounts(7, 0, 0, 3)},
    }
    assert message_ledgers(read, unread)["e"]["s"] == MessageLedger(
        received=21, filtered=1, spooled=4, evicted=1, delivered=15,
        waiting=5, expired=4, taken=5, dead=1,
    )  # fmt: skip


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-01T13:00:00 01:00",
        "2026-01-01 17:30:00.000 0530",
        "2026-01-01T13:00 01",
        "2026-01-01 12:00",
    ],
)
def test_an_offset_whose_plus_was_not_escaped_is_still_read(text):
    assert period_of(text, "") == period_of("2026-01-01T12:00:00Z", "")
