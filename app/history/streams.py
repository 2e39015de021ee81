"""What an extent holds, in the order of writing and in bounded memory."""

import asyncio
import heapq
from collections.abc import AsyncGenerator, Container
from contextlib import AsyncExitStack, aclosing
from typing import Any, NamedTuple

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from app.history.extents import Extent
from app.output.progress import Progress
from clients.kafka.reader import Chunk, open_reader
from models.config.system import Kafka
from models.faults import UserError
from models.readings import PACK, Item, Reading
from models.versioned import NewerFormat, UnreadableRecord

_FOLLOW_WAIT_MS = 500
_RECORDS_AT_ONCE = 2_000
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Pack(NamedTuple):
    """A record of NAME.readings."""

    partition: int
    offset: int
    written: int
    items: list[Item]
    key: bytes | None = None
    stored: bytes = b""

    def readings(self, feeds: Container[str]) -> list[Reading]:
        """Without the copies that were made for rules."""
        return [i for i in self.items if type(i) is Reading and i.group is None and i.feed in feeds]


class Stored(NamedTuple):
    """A record of NAME.alerts, NAME.windows, NAME.late or NAME.dead."""

    partition: int
    offset: int
    written: int
    shown: dict[str, Any]


async def records(
    kafka: Kafka, extent: Extent, progress: Progress, follow: bool = False
) -> AsyncGenerator[Chunk]:
    """With `follow`, it goes on past the extent's end for ever."""
    reached = dict(extent.starts)
    async with aclosing(_merged(kafka, extent)) as chunks:
        async for tp, chunk in chunks:
            yield tp, chunk
            progress.advance(chunk[-1].offset + 1 - reached[tp])
            reached[tp] = chunk[-1].offset + 1
    progress.advance(Extent(reached, extent.ends).size)
    progress.clear()
    if follow:
        async with open_reader(kafka, _FOLLOW_WAIT_MS) as reader:
            async for found in reader.read(extent.ends):
                yield found


async def packs(
    kafka: Kafka, extent: Extent, progress: Progress, follow: bool = False
) -> AsyncGenerator[Pack]:
    async with aclosing(records(kafka, extent, progress, follow)) as chunks:
        async for tp, chunk in chunks:
            for record in chunk:
                try:
                    items = PACK.decode(record.value or b"")
                except UnreadableRecord:
                    note_foreign(tp, progress)
                    continue
                except NewerFormat as error:
                    raise UserError(str(error)) from None
                yield Pack(
                    tp.partition, record.offset, record.timestamp, items, record.key, record.value
                )


async def outputs(
    kafka: Kafka, extent: Extent, progress: Progress, follow: bool = False, holding: bytes = b""
) -> AsyncGenerator[list[Stored]]:
    """Only records whose bytes are `holding` that text are decoded."""
    async with aclosing(records(kafka, extent, progress, follow)) as chunks:
        async for tp, chunk in chunks:
            progress.count += len(chunk)
            found = []
            for record in chunk:
                if record.value and holding in record.value:
                    if shown := _output(record.value):
                        found.append(Stored(tp.partition, record.offset, record.timestamp, shown))
                    else:
                        note_foreign(tp, progress)
            yield found


def note_foreign(tp: TopicPartition, progress: Progress) -> None:
    progress.note(f"{tp.topic} holds records that Headwater did not write; they are left out")


def _output(stored: bytes) -> dict[str, Any] | None:
    try:
        shown = _decode_object(stored)
    except (ValueError, RecursionError):
        return None
    return shown if shown.get("type") in ("alert", "window", "late", "dead") else None


async def _merged(kafka: Kafka, extent: Extent) -> AsyncGenerator[Chunk]:
    """Each partition has a reader of its own, so that none is fetched far ahead of the others."""
    unread = [tp for tp, start in extent.starts.items() if start < extent.ends[tp]]
    async with AsyncExitStack() as stack:
        streams = {
            tp: await stack.enter_async_context(aclosing(_partition(kafka, extent, tp)))
            for tp in unread
        }
        firsts = await asyncio.gather(
            *(anext(stream, []) for stream in streams.values()), return_exceptions=True
        )
        heap = []
        for tp, first in zip(streams, firsts, strict=True):
            if isinstance(first, BaseException):
                raise first
            heap += [(first[0].timestamp, tp, 0, first)] if first else []
        heapq.heapify(heap)
        while heap:
            _, tp, start, chunk = heapq.heappop(heap)
            end = start + 1 if heap else len(chunk)
            while end < len(chunk) and chunk[end].timestamp <= heap[0][0]:
                end += 1
            yield tp, chunk[start:end]
            if end == len(chunk):
                end, chunk = 0, await anext(streams[tp], [])
            if chunk:
                heapq.heappush(heap, (chunk[end].timestamp, tp, end, chunk))


async def _partition(
    kafka: Kafka, extent: Extent, tp: TopicPartition
) -> AsyncGenerator[list[ConsumerRecord]]:
    async with open_reader(kafka, max_records=_RECORDS_AT_ONCE) as reader:
        async for _, chunk in reader.read({tp: extent.starts[tp]}, extent.ends):
            yield chunk


async def first_written(kafka: Kafka, extent: Extent) -> int | None:
    async with aclosing(_merged(kafka, extent)) as chunks:
        async for _, chunk in chunks:
            return int(chunk[0].timestamp)
    return None
