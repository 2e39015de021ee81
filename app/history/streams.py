"""What an extent holds, in the order of writing and in bounded memory."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition

from app.history.extents import Extent
from app.output.progress import Progress
from clients.kafka.merged import Stretch, in_order_of_writing
from clients.kafka.reader import Chunk, open_reader
from models.config.system import Kafka
from models.faults import UserError
from models.packs import Pack
from models.stored_packs import PACK
from models.versioned import NewerFormat, UnreadableRecord

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class PackRecord(NamedTuple):
    """A record of NAME.readings."""

    partition: int
    offset: int
    written: int
    items: Pack
    key: bytes | None = None
    stored: bytes = b""


class Stored(NamedTuple):
    """A record of NAME.alerts, NAME.windows, NAME.late or NAME.dead."""

    partition: int
    offset: int
    written: int
    shown: dict[str, Any]


async def stretches(
    kafka: Kafka, extent: Extent, progress: Progress
) -> AsyncGenerator[list[Stretch]]:
    """Where partitions were written together they are short, so decode a whole chunk at once."""
    reached = dict(extent.starts)
    async with open_reader(kafka) as reader:
        async for merged in in_order_of_writing(reader, extent.starts, extent.ends):
            yield merged
            tp, chunk, _, _ = merged[-1]
            progress.advance(chunk[-1].offset + 1 - reached[tp])
            reached[tp] = chunk[-1].offset + 1
        progress.advance(Extent(reached, extent.ends).size)
        progress.clear()


async def records(
    kafka: Kafka, extent: Extent, progress: Progress, follow: bool = False
) -> AsyncGenerator[Chunk]:
    """With `follow`, it goes on past the extent's end for ever."""
    async with aclosing(stretches(kafka, extent, progress)) as stored:
        async for merged in stored:
            for tp, chunk, start, end in merged:
                yield tp, chunk[start:end]
    if follow:
        async with open_reader(kafka) as reader:
            async for found in reader.read(extent.ends):
                yield found


async def packs(
    kafka: Kafka, extent: Extent, progress: Progress, follow: bool = False
) -> AsyncGenerator[PackRecord]:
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
                yield PackRecord(
                    tp.partition,
                    record.offset,
                    record.timestamp,
                    items,
                    record.key,
                    record.value or b"",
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


async def first_written(kafka: Kafka, extent: Extent) -> int | None:
    async with open_reader(kafka) as reader:
        async for [(_, chunk, _, _), *_] in in_order_of_writing(reader, extent.starts, extent.ends):
            return chunk[0].timestamp
    return None
