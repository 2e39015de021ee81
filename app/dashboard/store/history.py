"""One key's past, found by reading its partition backwards, a bounded stretch for each page."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from itertools import takewhile
from typing import Annotated, TypeVar

from aiokafka import TopicPartition
from msgspec import Meta, Struct, field

from app.changes.partitioning import read_partitioning
from app.dashboard.store.paging import BadRequest, Cursor, Page, decode_cursor, encode_cursor
from app.dashboard.store.requests import NotReady
from clients.kafka import OUTAGE, partition_of
from clients.kafka.layout import offsets_at
from clients.kafka.reader import Expired, Reader
from models.blocks import Block
from models.config import Config
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.layout import Era, Partitioning
from models.packs import Pack
from models.readings import Reading
from models.stored_packs import PACK
from models.times import parse_time
from models.topics import Topic

T = TypeVar("T")
_Cursor = tuple[int, int | None]  # An era's number, and the offset before which to go on.

STRETCH_BYTES = 2**20  # As stored, and packs of readings are compressed.
STRETCH_OFFSETS = 4_000
MOST_ITEMS = 5_000
DEFAULT_SPAN_MS = 3_600_000
_FIRST_STEP = 64
_AT_ONCE = 3
_KEPT_S = 900
_PATIENCE_S = 20
_ELECTION_S = 5


class TimeRange(Struct, kw_only=True, forbid_unknown_fields=True):
    """The stretch of time that a request for history covers, and where its page starts."""

    from_: Annotated[
        str, Meta(description="When they reached Kafka, in ISO 8601. By default, an hour ago.")
    ] = field(default="", name="from")
    to: Annotated[str, Meta(description="By default, now.")] = ""
    cursor: Cursor = ""


class HistoryPages:
    """Reads pages of one key's history straight from Kafka, a few requests at a time."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._partitioning: Partitioning | None = None  # A repartition restarts the worker.
        self._reader = Reader(config.kafka, _ELECTION_S)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._steps: dict[TopicPartition, int] = {}  # The offsets that lately held a stretch.
        self._hanging_up: asyncio.Task[None] | None = None

    async def page(
        self,
        topic: Topic,
        place: str,
        span: TimeRange,
        now: int,
        pick: Callable[[bytes], Iterable[T]],
    ) -> Page[T]:
        """What `pick` finds in the partition of the key `place`, newest first.

        A page may be empty and still have a `next`.
        """
        to = _time(span.to) if span.to else None
        since = _time(span.from_) if span.from_ else (to or now) - DEFAULT_SPAN_MS
        era, before = decode_cursor(span.cursor, _Cursor) if span.cursor else (None, None)
        self._keep_connected()
        try:
            async with asyncio.timeout(_PATIENCE_S), self._turns:
                eras = await self._eras(topic, since, to, era)
                era, (count, began, ended) = eras.pop()
                tp = TopicPartition(topic.name, partition_of(place.encode(), count))
                first, end = await self._bounds(tp, since, to)
                if began:
                    first = max(first, (await offsets_at(self._reader, began, [tp]))[tp])
                if ended:
                    end = min(end, (await offsets_at(self._reader, ended, [tp]))[tp])
                end = end if before is None else min(end, before)
                reached, records = await self._last_stretch(tp, first, end)
        except (*OUTAGE, Expired) as error:
            await self._reader.close()
            why = str(error) or "no answer in time"
            raise NotReady(f"cannot read {topic.name}: {why}") from None
        items: list[T] = []
        size = 0
        for record in reversed(records):
            items += reversed(list(pick(record.value or b"")))
            size += len(record.value or b"")
            if len(items) >= MOST_ITEMS or size >= STRETCH_BYTES:
                reached = record.offset
                break
        following = (era, reached) if reached > first else (era - 1, None) if eras else None
        return Page(items, None, encode_cursor(following) if following else None)

    async def close(self) -> None:
        if self._hanging_up:
            self._hanging_up.cancel()
        await self._reader.close()

    def _keep_connected(self) -> None:
        async def hang_up() -> None:
            await asyncio.sleep(_KEPT_S)
            await self._reader.close()

        if self._hanging_up:
            self._hanging_up.cancel()
        self._hanging_up = asyncio.create_task(hang_up())

    async def _eras(
        self, topic: Topic, since: int, to: int | None, last: int | None
    ) -> list[tuple[int, Era]]:
        """Those that the span touches, up to the number `last`. There is always one."""
        self._partitioning = self._partitioning or await read_partitioning(self._config)
        eras = list(enumerate(self._partitioning.eras(topic.partitions)))
        begun = eras[:1] + [
            (number, era)
            for number, era in eras[: None if last is None else max(last, 0) + 1]
            if era.since and (to is None or era.since.time <= to)
        ]
        lasting = [(n, era) for n, era in begun if not era.until or era.until.time > since]
        return lasting or begun[-1:]

    async def _bounds(self, tp: TopicPartition, since: int, to: int | None) -> tuple[int, int]:
        times = [since] if to is None else [since, to]
        ends, firsts, *lasts = await asyncio.gather(
            self._reader.ends([tp]), *(self._reader.offsets([tp], time) for time in times)
        )
        end = min(found[tp] for found in (ends, *lasts) if found)
        return firsts.get(tp, end), end

    async def _last_stretch(
        self, tp: TopicPartition, first: int, end: int
    ) -> tuple[int, list[KafkaRecord]]:
        """At least a stretch's worth of the records before `end`, and where they start.

        Kafka reads only forwards, so this steps back, in one step where it can guess how far.
        """
        first, start, size = max(first, end - STRETCH_OFFSETS), end, 0
        records: list[KafkaRecord] = []
        step = self._steps.get(tp, _FIRST_STEP)
        while start > first and size < STRETCH_BYTES:
            start, before = max(first, end - step), start
            records[:0] = await self._read(tp, start, before)
            size = sum(len(record.value or b"") for record in records)
            ample = (end - start) * STRETCH_BYTES * 3 // (2 * size + 1) + 2
            step = self._steps[tp] = min(ample, 8 * step, STRETCH_OFFSETS)
        return start, records

    async def _read(self, tp: TopicPartition, start: int, end: int) -> list[KafkaRecord]:
        records: list[KafkaRecord] = []
        while start < end:
            fetched = (await self._reader.fetch({tp: start}, 3 * STRETCH_BYTES))[tp]
            records += takewhile(lambda record: record.offset < end, fetched.records())
            start = fetched.next_offset
        return records


def readings_of(
    feeds: Collection[str], key: str, group: str | None, identities: Identities
) -> Callable[[bytes], list[Reading]]:
    """A `pick` for NAME.readings. It decodes only the packs whose bytes spell out the key."""

    def pick(stored: bytes) -> list[Reading]:
        try:
            pack = identities.pack(PACK.decode(stored)) if PACK.spells(stored, key) else Pack()
        except ValueError:
            return []
        wanted = Pack(
            [block for block in pack.blocks if block.feed in feeds and block.group == group]
        )
        return list(wanted.of_key(key).in_order(Block.readings, ()))

    return pick


def _time(text: str) -> int:
    try:
        return max(0, parse_time(text))
    except ValueError:
        raise BadRequest(f"{text!r} is not a time; write it like 2026-01-01T12:00:00Z") from None
