"""One key's past by the records' own times: found through an index, and read from Kafka."""

import asyncio
import time
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Any

from aiokafka import TopicPartition

from app.changes.partitioning import read_partitioning
from app.dashboard.store.errors import BadRequest, Loading, NotReady
from app.dashboard.store.follower import PATIENCE_S, TableFollower, ViewStore, current_request
from app.dashboard.store.index import (
    Entry,
    KeyIndex,
    NewestRow,
    Period,
    ReadingIndex,
    RowIndex,
    Segment,
    labelled,
)
from clients.kafka import OUTAGE, partition_of
from clients.kafka.reader import PARTITION_BYTES, Expired, Reader
from models.columns import mapped, rows_where
from models.kafka_record import KafkaRecord
from models.packs import Pack
from models.stored_packs import PACK
from models.times import to_ms
from models.versioned import CompressedCodec

# A time, and then a block and one of its rows, or a window row's JSON and its start.
Hit = tuple[int, Any, int]
Hits = AsyncGenerator[list[Hit]]

CACHE_BYTES = 64 * 2**20
MOST_ROWS_SCANNED = 3_000_000
SLOW_S = 8.0  # A page that has waited so long for fetches is told how far they have got.
_MOST_AT_ONCE = 16
_NEAR = 16  # Entries this many offsets apart are fetched together.
_ROWS = CompressedCodec[list[Hit]]("rows", list[tuple[int, bytes, int]])
_time = itemgetter(0)

# Adds a key's part of some records to what it had before. Both are kept compressed.
_Extract = Callable[[bytes | None, list[KafkaRecord]], bytes]


class History:
    """Reads a key's readings or rows. It keeps what it has lately found in each segment."""

    def __init__(self, store: ViewStore) -> None:
        self._store = store
        self.reading_index = store.follow(ReadingIndex)
        self.row_index = store.follow(RowIndex)
        self._reader = Reader(store.config.kafka, PATIENCE_S)
        self._counts: set[int] = set()  # Of partitions, ever. A repartition restarts the worker.
        self._cache: OrderedDict[object, tuple[int, bytes]] = OrderedDict()
        self._cached_bytes = 0
        self._offset_bytes: dict[str, int] = {}  # By topic, what to ask for each offset.
        self._scanned: tuple[object, dict[str, NewestRow]] = None, {}

    def readings(
        self,
        feeds: Collection[str],
        key: str,
        period: Period,
        group: str | None = None,
        place: str | None = None,
        descending: bool = False,
    ) -> Hits:
        """`group` and `place` are a rule's `placement`, for the copies that it takes."""

        def hits(stored: bytes) -> Iterator[Hit]:
            for block in self._store.identities.pack(PACK.decode(stored)).blocks:
                if block.feed in feeds and block.group == group:
                    rows = range(*(bisect_left(block.times, at) for at in period))
                    times = map(block.times.__getitem__, rows)
                    yield from zip(times, repeat(block), rows, strict=False)

        extract = partial(_readings_of, key)
        return self._walk(self.reading_index, key, place or key, period, descending, extract, hits)

    async def packs(self, key: str, period: Period) -> list[tuple[int, KafkaRecord]]:
        """The whole packs that may have its readings, with their partitions, in order."""
        index, found = await self.reading_index.read(), list[tuple[int, KafkaRecord]]()
        partitions = {partition_of(key.encode(), n) for n in await self._partition_counts()}
        for segment in sorted(index.segments(partitions, period)):
            if entries := [it for it in index.entries(segment, key) if _touches(period, it)]:
                found += zip(repeat(segment.partition), await self._fetch(index, segment, entries))
        return sorted(found, key=lambda it: it[1].timestamp) if len(partitions) > 1 else found

    def rows(self, rule: str, key: str, period: Period, descending: bool = False) -> Hits:
        """Every revision of the rows that overlap the period, by their ends."""
        names = self._store.identities.names_of("rule", rule)

        def extract(earlier: bytes | None, records: list[KafkaRecord]) -> bytes:
            ours = labelled(record for record in records if record.key == key.encode())
            rows = [(to_ms(it.end), r.value, to_ms(it.start)) for it, r in ours if it.rule in names]
            return _ROWS.encode((_ROWS.decode(earlier) if earlier else []) + rows)

        def hits(stored: bytes) -> Iterator[Hit]:
            return (row for row in _ROWS.decode(stored) if overlaps(period, row[2], row[0]))

        return self._walk(self.row_index, f"{rule}/{key}", key, period, descending, extract, hits)

    async def newest_rows(self, rule: str, period: Period) -> dict[str, NewestRow]:
        """Each key's newest row in a period. It reads back from the end until it has them all."""
        index, names = await self.row_index.read(), self._store.identities.names_of("rule", rule)
        found: dict[str, NewestRow] = {}
        keys = sum(to_ms(row.end) >= period.start for row in index.newest[rule].values())
        segments = index.segments(range(max(await self._partition_counts())), period)
        if self._scanned[0] == (scan := (index, rule, period, sorted(segments))):
            return dict(self._scanned[1])
        scanned = 0
        for segment in sorted(segments, key=lambda it: -it.high):
            if len(found) >= keys and all(to_ms(it.end) > segment.high for it in found.values()):
                break
            entries = [it for it in index.entries(segment, None) if _touches(period, it)]
            if (scanned := scanned + sum(it[1] - it[0] for it in entries)) > MOST_ROWS_SCANNED:
                raise BadRequest("that period has too many rows to go through; start it later")
            for row, record in labelled(await self._fetch(index, segment, entries)):
                if row.rule in names and overlaps(period, to_ms(row.start), to_ms(row.end)):
                    it = NewestRow(row.end, segment.partition, record.offset, record.value or b"")
                    found[row.key] = max(it, found.get(row.key, it))
        self._scanned = scan, found
        return dict(found)

    async def close(self) -> None:
        await self._reader.close()

    async def _partition_counts(self) -> set[int]:
        if not self._counts:
            config = self._store.config
            self._counts = {config.kafka.partitions, *(await read_partitioning(config)).counts}
        return self._counts

    async def _walk(
        self,
        follower: TableFollower[Any],
        text: str,
        place: str,
        period: Period,
        descending: bool,
        extract: _Extract,
        hits: Callable[[bytes], Iterable[Hit]],
    ) -> Hits:
        """In order of time. It holds a hit back until no unread segment can have one before it."""
        index: KeyIndex = await follower.read()
        partitions = {partition_of(place.encode(), n) for n in await self._partition_counts()}
        unread = index.segments(partitions, period)
        unread.sort(key=attrgetter("high") if descending else lambda it: -it.low)
        held, count = list[tuple[Segment, list[Hit]]](), 1
        whole, found_bytes = len(unread), 0
        while unread:
            # The next request goes on from the cache, provided that all of this is still there.
            if _has_waited_long() and found_bytes < CACHE_BYTES // 2:
                raise Loading(f"the past of {place}", 1 - len(unread) / whole)
            some, count = unread[-count:], min(2 * count, _MOST_AT_ONCE)
            del unread[-len(some) :]
            loads = (self._extracted(index, it, text, period, extract) for it in some)
            found = zip(some, await asyncio.gather(*loads), strict=True)
            stored = {segment: it for segment, it in found if it}
            found_bytes += sum(map(len, stored.values()))
            held += await asyncio.to_thread(_in_order, stored, hits) if stored else []
            held.sort(key=_time)  # Of equal times, the later to arrive is the newer.
            ready: list[Hit] = []
            for _, its in held:
                if not unread:
                    due = slice(None)
                elif descending:
                    due = slice(bisect_right(its, unread[-1].high, key=_time), None)
                else:
                    due = slice(bisect_left(its, unread[-1].low, key=_time))
                ready += its[due]
                del its[due]
            held = [each for each in held if each[1]]
            if ready:
                yield sorted(ready, key=_time)[:: -1 if descending else 1]

    async def _extracted(
        self, index: KeyIndex, segment: Segment, text: str, period: Period, extract: _Extract
    ) -> bytes | None:
        """A key's part of a segment. Of one that has grown, only the new part is fetched."""
        name = index, segment.partition, max(segment.first, index.starts[segment.partition]), text
        reached, stored = self._cache.get(name, (0, None))
        if reached < segment.next:
            entries = [it for it in index.entries(segment, text) if it[0] >= reached]
            if not any(_touches(period, entry) for entry in entries):
                return stored
            if request := current_request.get():
                request.fetching_since = request.fetching_since or time.monotonic()
            records = await self._fetch(index, segment, entries)
            stored = await asyncio.to_thread(extract, stored, records)
            reached = max(segment.next, entries[-1][1])
        assert stored is not None
        self._cached_bytes += len(stored) - len(self._cache.pop(name, (0, b""))[1])
        self._cache[name] = reached, stored
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1][1])
        return stored

    async def _fetch(
        self, index: KeyIndex, segment: Segment, entries: Sequence[Entry]
    ) -> list[KafkaRecord]:
        tp, records = TopicPartition(index.topic, segment.partition), list[KafkaRecord]()
        wanted = set(chain.from_iterable(range(first, end) for first, end, _, _ in entries))
        at = 0
        try:
            for first, end in _stretches(entries):
                while (at := max(at, first)) < end:
                    # Kafka sends the first batch whole, however little is asked for.
                    size = 1 + (end - at - 1) * self._offset_bytes.get(tp.topic, 1_024)
                    fetched = (await self._reader.fetch({tp: at}, min(size, PARTITION_BYTES)))[tp]
                    records += [it for it in fetched.records() if it.offset in wanted]
                    if fetched.next_offset <= at:
                        raise NotReady(f"{index.topic} no longer has what was indexed; try again")
                    # Only a long fetch tells, since it may begin in the middle of a batch.
                    if (passed := fetched.next_offset - at) > _NEAR:
                        self._offset_bytes[tp.topic] = fetched.size * 5 // (4 * passed)
                    at = fetched.next_offset
        except (*OUTAGE, Expired) as error:
            raise NotReady(f"cannot read {index.topic}: {error or 'no answer'}") from None
        return records


def overlaps(period: Period, start: int, end: int) -> bool:
    """Whether a window does. One of a single reading has no length."""
    return start < period.end and (end > period.start or start >= period.start)


def _has_waited_long() -> bool:
    request = current_request.get()
    since = request.fetching_since if request and request.wants_progress else None
    return since is not None and time.monotonic() - since > SLOW_S


def _in_order(
    stored: dict[Segment, bytes], hits: Callable[[bytes], Iterable[Hit]]
) -> list[tuple[Segment, list[Hit]]]:
    return [(segment, sorted(hits(it), key=_time)) for segment, it in stored.items()]


def _touches(period: Period, entry: Entry) -> bool:
    return entry[2] < period.end and entry[3] >= period.start


def _stretches(entries: Sequence[Entry]) -> list[list[int]]:
    found: list[list[int]] = []
    for first, end, _, _ in entries:
        if found and first - found[-1][1] < _NEAR:
            found[-1][1] = end
        else:
            found.append([first, end])
    return found


def _readings_of(key: str, earlier: bytes | None, records: list[KafkaRecord]) -> bytes:
    """As one pack, in order of time."""
    readings = list(PACK.decode(earlier)) if earlier else []
    for record in records:
        with suppress(ValueError):
            for block in PACK.decode(record.value or b"").blocks:
                readings += block.readings_at(rows_where(mapped(key.__eq__, block.keys)))
    return PACK.encode(Pack.of(sorted(readings, key=attrgetter("time"))))
