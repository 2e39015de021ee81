"""One key's past, found by reading its partition backwards, a bounded stretch for each page."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, TypeVar

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from msgspec import Meta, Struct, field

from app.views.mirror import FETCH_WAIT_MS, NotReady
from app.views.paging import BadRequest, Cursor, Page, decode_cursor, encode_cursor
from clients.kafka import OUTAGE, partition_of
from clients.reader import Expired, Reader, open_reader
from models.config.system import Kafka
from models.readings import PACK, Item, Reading
from models.times import parse_time
from models.topics import Topic

T = TypeVar("T")

STRETCH_BYTES = 2 * 2**20  # As stored, and packs of readings are compressed.
STRETCH_OFFSETS = 4_000
MOST_ITEMS = 5_000
DEFAULT_SPAN_MS = 3_600_000
_AT_ONCE = 3
_RECORDS_AT_ONCE = 200
_PATIENCE_S = 20

_split_pack = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode_item = msgspec.msgpack.Decoder(Item).decode


class Span(Struct, kw_only=True, forbid_unknown_fields=True):
    from_: Annotated[
        str, Meta(description="When they reached Kafka, in ISO 8601. By default, an hour ago.")
    ] = field(default="", name="from")
    to: Annotated[str, Meta(description="By default, now.")] = ""
    cursor: Cursor = ""


class History:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def page(
        self, topic: Topic, place: str, span: Span, now: int, pick: Callable[[bytes], Iterable[T]]
    ) -> Page[T]:
        """What `pick` finds in the partition of the key `place`, newest first.

        A page may be empty and still have a `next`.
        """
        tp = TopicPartition(topic.name, partition_of(place.encode(), topic.partitions))
        to = _time(span.to) if span.to else None
        since = _time(span.from_) if span.from_ else (to or now) - DEFAULT_SPAN_MS
        before: int | None = decode_cursor(span.cursor, int) if span.cursor else None
        try:
            async with (
                asyncio.timeout(_PATIENCE_S),
                self._turns,
                open_reader(self._kafka, FETCH_WAIT_MS, _RECORDS_AT_ONCE) as reader,
            ):
                first = (await reader.at_time([tp], since))[tp]
                end = (await (reader.ends([tp]) if to is None else reader.at_time([tp], to)))[tp]
                end = end if before is None else min(end, before)
                reached, records = await _last_stretch(reader, tp, first, end)
        except (*OUTAGE, Expired) as error:
            why = str(error) or "no answer in time"
            raise NotReady(f"cannot read {topic.name}: {why}") from None
        items: list[T] = []
        for record in reversed(records):
            items += reversed(list(pick(record.value or b"")))
            if len(items) >= MOST_ITEMS:
                reached = record.offset
                break
        return Page(items, None, encode_cursor(reached) if reached > first else None)


def readings_of(
    feeds: Collection[str], key: str, group: str | None
) -> Callable[[bytes], list[Reading]]:
    """A `pick` for NAME.readings. It decodes only the readings whose bytes spell out the key."""
    spelt = msgspec.msgpack.encode(key)

    def pick(pack: bytes) -> list[Reading]:
        try:
            items = _split_pack(body) if spelt in (body := PACK.body(pack)) else []
        except ValueError:
            return []
        found = (_decode_item(item) for item in items if spelt in bytes(item))
        readings = (item for item in found if isinstance(item, Reading))
        return [r for r in readings if r.key == key and r.feed in feeds and r.group == group]

    return pick


async def _last_stretch(
    reader: Reader, tp: TopicPartition, first: int, end: int
) -> tuple[int, list[ConsumerRecord]]:
    """The records just before `end`, and where they start.

    Kafka reads only forwards, so a stretch that proves too large is begun again, shorter.
    """
    start = max(first, end - STRETCH_OFFSETS)
    while True:
        stretch: list[ConsumerRecord] = []
        size = 0
        async for _, records in reader.read({tp: start}, {tp: end}):
            stretch += records
            size += sum(record.serialized_value_size for record in records)
            if size > STRETCH_BYTES and stretch[-1].offset < end - 2:
                break
        else:
            return start, stretch
        fitting = (stretch[-1].offset - start) * STRETCH_BYTES * 3 // (4 * size)
        start = max(start + 1, end - max(2, fitting))


def _time(text: str) -> int:
    try:
        return max(0, parse_time(text))
    except ValueError:
        raise BadRequest(f"{text!r} is not a time; write it like 2026-01-01T12:00:00Z") from None
