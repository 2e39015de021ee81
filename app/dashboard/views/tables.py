"""The plugins' tables, as they are committed."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from app.dashboard.store.errors import NotFound
from app.dashboard.views.paging import ListQuery, Page, key_order, page_of, place_of
from models.faults import suggest
from models.times import format_time

_LONGEST_LISTED = 2**16
_TEXT = msgspec.json.Decoder(str)


class TableWindows(Struct):
    """The windows of a windowed table."""

    size_ms: int
    step_ms: int
    expires_ms: int | None


class TableSummary(Struct):
    """One table of the plugins."""

    name: str
    help: str
    rows: int
    windows: TableWindows | None


class TableRow(Struct, omit_defaults=True):
    """One row of a plugin's table.

    A key has one in each partition that wrote it, and in each open window.
    """

    key: str  # Its JSON, if it is not text.
    value: Any
    partition: int
    start: str | None = None
    end: str | None = None
    bytes: int | None = None  # Set in a list, in place of a value that is too large for it.


class _EncodedRow(Struct, gc=False):
    """A row whose value is yet to be decoded."""

    key: str
    value: bytes
    partition: int
    span: tuple[int, int] | None


class TablesView:
    """Lists the plugins' tables and their rows. It reads Kafka only when it is asked."""

    def __init__(self, app: Any) -> None:
        """`app` is the plugins' Faust app, or None if none of them uses it."""
        self._app = app
        self._tables: dict[str, Any] = dict(sorted(app.tables.items())) if app else {}

    async def summaries(self) -> list[TableSummary]:
        if self._tables:
            await self._app.committed.refresh()
        return [
            TableSummary(name, it.help, sum(map(len, self._shares(it).values())), _windows(it))
            for name, it in self._tables.items()
        ]

    async def page(self, name: str, listing: ListQuery, key: str | None = None) -> Page[TableRow]:
        """In order of key, then window. With a `key` it has only that one's, at any size."""
        if (table := self._tables.get(name)) is None:
            raise NotFound(f"the plugins have no table {name!r}; {suggest(name, self._tables)}")
        await self._app.committed.refresh()
        # A large table would hold up every other view. The next refresh changes the originals.
        shares = {number: dict(share) for number, share in self._shares(table).items()}
        return await asyncio.to_thread(_page, table, shares, listing, key)

    async def close(self) -> None:
        if self._tables:
            await self._app.committed.close()

    def _shares(self, table: Any) -> dict[int, dict[bytes, bytes]]:
        shares: dict[int, dict[bytes, bytes]] = self._app.committed.shares(table.codec.share)
        return shares


def _page(
    table: Any, shares: Mapping[int, Mapping[bytes, bytes]], listing: ListQuery, key: str | None
) -> Page[TableRow]:
    sought, rows = listing.q.strip().casefold(), {}
    for partition, share in shares.items():
        for stored_key, value in share.items():
            own_key, span = table.codec.split(stored_key)
            text = _text(own_key)
            if sought in text.casefold() if key is None else text == key:
                row = _EncodedRow(text, value, partition, span)
                rows[_id_of(row)] = row
    if key is not None and not rows:
        raise NotFound(f"the table {table.name} has no key {key!r}")
    places = [place_of(key_order(row.key), id_, listing.order) for id_, row in rows.items()]
    return page_of(places, listing, lambda id_: _shown(rows[id_], is_whole=key is not None))


def _windows(table: Any) -> TableWindows | None:
    if not (it := table.window):
        return None
    return TableWindows(it.size * 1000, it.step * 1000, it.expires and round(it.expires * 1000))


def _id_of(row: _EncodedRow) -> str:
    start, end = row.span or (0, 0)
    return f"{start:012} {end:012} {row.partition:05} {row.key}"


def _text(stored: bytes) -> str:
    if stored.startswith(b'"'):
        try:
            return _TEXT.decode(stored)
        except ValueError:  # It was given as bytes.
            pass
    return stored.decode(errors="backslashreplace")


def _shown(row: _EncodedRow, *, is_whole: bool) -> TableRow:
    start, end = [format_time(it * 1000) for it in row.span] if row.span else (None, None)
    if len(row.value) > _LONGEST_LISTED and not is_whole:
        return TableRow(row.key, None, row.partition, start, end, len(row.value))
    try:
        value = _untagged(msgspec.json.decode(row.value))
    except (ValueError, RecursionError):
        value = row.value.decode(errors="backslashreplace")
    return TableRow(row.key, value, row.partition, start, end)


def _untagged(value: Any) -> Any:
    """Without the names of the Records' classes, which Faust stores among their fields."""
    if isinstance(value, dict):
        return {name: _untagged(item) for name, item in value.items() if name != "__faust"}
    return list(map(_untagged, value)) if isinstance(value, list) else value
