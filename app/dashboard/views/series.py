"""A key's readings or rows over a period: as pages, thinned for drawing, or as CSV."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from agents.sinks.columns import columns_of
from agents.sinks.files.formats import csv_cell, csv_lines
from app.dashboard.charts.thinning import gaps, thin
from app.dashboard.store.errors import BadRequest
from app.dashboard.store.index import Period
from app.dashboard.views.history import Hit, Hits
from app.dashboard.views.paging import (
    Cursor,
    From,
    Order,
    Page,
    Shown,
    To,
    decode_cursor,
    encode_cursor,
    period_of,
)
from models.columns import Column
from models.shapes import Shape
from models.times import format_time

T = TypeVar("T")

_ROWS_AT_ONCE = 2_000  # Of a download.
_DRAWN = ("int", "float", "bool", "any")
COUNTED = 500  # A first page has a `total` if the period has no more than this.
Format = Annotated[Literal["json", "csv"], Meta(description="csv downloads all, with no pages.")]
# A time, and how many hits of that time have been shown.
SeriesCursor = tuple[Annotated[int, Meta(ge=-(2**62), le=2**62)], Annotated[int, Meta(ge=0)]]
_POINTS = "The whole period, thinned to the extremes of so many stretches, with its gaps."


class SeriesQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    """A request for one key's past."""

    from_: From = field(default="", name="from")
    to: To = ""
    order: Annotated[Order, Meta(description="By default, desc; and asc for csv.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=5_000)] = 5_000
    cursor: Cursor = ""
    points: Annotated[int, Meta(ge=1, le=5_000, description=_POINTS)] | None = None
    format: Format = "json"


class Gap(Struct):
    """The times of the two records around a pause."""

    from_: str = field(name="from")
    to: str


class SeriesPage(Page[T], Generic[T], kw_only=True):
    """A page of one key's past. The last two are worked out only for `points`."""

    thinned: bool = False
    gaps: list[Gap] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Download:
    """A CSV file, to be sent as it is made."""

    name: str
    chunks: AsyncIterator[bytes]


@dataclass(frozen=True, slots=True)
class KeySeries:
    """What differs between readings and rows."""

    name: str
    hits: Callable[[Period, bool], Hits]  # Of a period, in descending order or not.
    show: Callable[[Hit], Shown]
    envelope: Sequence[str]  # The members of a shown item that are columns of its CSV.
    member: str  # The one that has its fields.
    shape: Shape
    column: Callable[[Sequence[Hit], str], Iterable[Any]]  # A field, of hits in rising order.
    longest_step: int | None = None  # A longer one is always a gap.

    async def answer(self, query: SeriesQuery) -> SeriesPage[Shown] | Download:
        period, is_csv = period_of(query.from_, query.to), query.format == "csv"
        descending = (query.order or ("asc" if is_csv else "desc")) == "desc"
        if sum(map(bool, (query.cursor, query.points, is_csv))) > 1:
            raise BadRequest("give only one of `cursor`, `points` and `format=csv`")
        if is_csv:
            chunks = (map(self.show, hits) async for hits in self.hits(period, descending))
            return download(self.name, chunks, self.envelope, self.member, self.shape)
        if query.points:
            hits = [hit async for some in self.hits(period, False) for hit in some]
            return await asyncio.to_thread(self._thinned, hits, query.points, descending)
        after = decode_cursor(query.cursor, SeriesCursor) if query.cursor else None
        hits, last, total = await self.after(period, after, query.limit, descending, COUNTED)
        return SeriesPage(list(map(self.show, hits)), total, last and encode_cursor(last))

    async def after(
        self, period: Period, after: SeriesCursor | None, limit: int, descending: bool, most: int
    ) -> tuple[list[Hit], SeriesCursor | None, int | None]:
        """A page, its last hit's mark if more follow, and the total if that is at `most`."""
        found: list[Hit] = []
        time, shown = after or (None, 0)
        if time is not None and descending:
            period = Period(period.start, min(period.end, time + 1))
        elif time is not None:  # A row that ends at some time overlaps the moment before.
            period = Period(max(period.start, time - 1), period.end)
        total, enough = None, max(limit, 0 if after else most) + shown
        async with aclosing(self.hits(period, descending)) as chunks:
            async for hits in chunks:
                if time is not None:
                    hits = [it for it in hits if (it[0] <= time if descending else it[0] >= time)]
                if len(found := found + hits) > enough:
                    break
            else:
                total = None if after else len(found)
        end = shown + limit
        last = found[end - 1][0] if len(found) > end else None
        place = None if last is None else (last, sum(hit[0] == last for hit in found[:end]))
        return found[shown:end], place, total

    def _thinned(self, hits: list[Hit], points: int, descending: bool) -> SeriesPage[Shown]:
        times = list(map(itemgetter(0), hits))
        drawn = [it.path for it in columns_of(self.shape, (), flat=True) if it.type in _DRAWN]
        columns = (_at(path[1:], self.column(hits, path[0])) for path in drawn)
        rows = thin(times, columns, points, self.longest_step)
        items = [self.show(hits[row]) for row in rows[:: -1 if descending else 1]]
        pauses = [Gap(*map(format_time, gap)) for gap in gaps(times, self.longest_step)]
        return SeriesPage(items, len(hits), None, thinned=len(rows) < len(hits), gaps=pauses)


def field_of_readings(hits: Sequence[Hit], name: str) -> Iterable[Any]:
    for block, run in groupby(hits, itemgetter(1)):
        yield from map(block.field(name).__getitem__, map(itemgetter(2), run))


def download(
    name: str,
    chunks: AsyncIterable[Iterable[Shown]],
    envelope: Sequence[str],
    member: str,
    shape: Shape,
) -> Download:
    """With a column for each of `envelope`, and then for each field of each item's `member`."""
    fields = columns_of(shape, (), flat=True)
    taken = {field.name.lower() for field in fields}
    header = [f"_{it}" if it in taken else it for it in envelope] + [it.name for it in fields]
    paths = [(it,) for it in envelope] + [(member, *it.path) for it in fields]

    def lines(items: Iterator[Shown]) -> bytes:
        some = list(islice(items, _ROWS_AT_ONCE))
        return _csv(zip(*(_at(path, some) for path in paths), strict=True))

    async def written() -> AsyncIterator[bytes]:
        start = "\ufeff".encode() + _csv([header])  # A spreadsheet then knows that it is UTF-8.
        async for chunk in chunks:
            items = iter(chunk)
            while text := await asyncio.to_thread(lines, items):
                yield start + text
                start = b""
        yield start

    return Download(f"{name}.csv", written())


def _at(path: Sequence[str], values: Iterable[Any]) -> Column:
    for name in path:
        values = [it.get(name) if isinstance(it, dict) else None for it in values]
    return list(values)


def _csv(rows: Iterable[Iterable[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        if isinstance(value, dict | list):
            return msgspec.json.encode(value).decode() if value else None
        return csv_cell(value)

    return csv_lines(map(cell, row) for row in rows)
