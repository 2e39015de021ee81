"""What a table gives back, and how the API lists it."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from app.dashboard.store.errors import NotFound
from app.dashboard.views.paging import ListQuery
from app.dashboard.views.tables import TablesView
from models.records import RecordType


async def test_a_feeds_record_comes_back_whole_from_a_table_of_its_type(plugin):
    shape = {"at": "time", "raw": "bytes", "door-state": "bool", "site": {"since": "time"}}
    fridges, at = RecordType("fridge", shape), datetime(2026, 1, 2, 3, 4, 5, 6000, UTC)
    codec = plugin("").app.Table("latest", value_type=fridges.record).codec
    data = {"at": at, "raw": b"\xff", "door-state": True, "site": {"since": at}}

    found, empty = (codec.load_value(codec.dump_value(fridges.build(it))) for it in (data, {}))

    assert (found.at, found.raw, found.door_state, found.site.since) == (at, b"\xff", True, at)
    assert (empty.at, empty.raw, empty.site) == (None, None, None)


async def test_rows_are_found_by_key_and_by_part_of_one(plugin):
    async def refresh():
        pass

    app = plugin("app.Table('t')").app
    shares = {0: {b'"Caf\\u00e9"': b"1", b"10": b"2", b'"\xff': b"3"}, 1: {b"9": b"4", b"10": b"5"}}
    app.committed = SimpleNamespace(refresh=refresh, shares=lambda _: shares)

    async def values(key=None, **listing):
        page = await TablesView(app).page("t", ListQuery(**listing), key)
        return [row.value for row in page.items]

    assert await values() == [4, 2, 5, 3, 1]
    assert (await values("10"), await values("Café"), await values(q="CAFÉ")) == ([2, 5], [1], [1])
    with pytest.raises(NotFound, match="no key '1'"):
        await values("1")
