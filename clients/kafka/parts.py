"""Records that are larger than their topic takes. Each is stored as parts, and then a head.

    NAME.readings   part  part  other  part  head       the head lists its parts' offsets
    NAME.dead       head                                its value is the same JSON, cut short
    NAME.parts      part  part  part

The head has the record's key, and stands for it in order, offset and compaction. Readers pass over
parts, and fetch them when they meet the head, so they may start at any offset. A topic that others
read has its parts elsewhere. Each part and head is alone in its batch, so that a reader need not
unpack any other batch to find them. Each names its own topic, so a copy that somebody has made in
another, where the offsets mean nothing, is an ordinary record.

In a compacted topic a part's key comes from its record's key, its writer and its number. So it is
replaced along with its record, and never by the part of another writer whose head came earlier.
"""

import asyncio
import hashlib
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.producer.message_accumulator import BatchBuilder
from msgspec import Struct

from models.kafka_record import Headers, KafkaRecord
from models.oversize import stand_in
from models.times import now_ms
from models.topics import MAX_RECORD_BYTES, MIN_RECORD_BYTES, parts_topic_beside
from models.versioned import Codec, UnreadableRecord

PART_BYTES = MIN_RECORD_BYTES - 2**16
HEAD_HEADER, PART_HEADER = "headwater.parts", "headwater.part"
# The sequence number of a part's or head's batch, from a producer that has no use for one.
MARK = 0x48575054
_FRAMING_BYTES = 128
_NO_VALUE = b"\x08"  # A release that knows no parts takes this for a newer format, and stops.


class Pointer(Struct, array_like=True):
    """Where a record's parts are: the value of its head's header."""

    topic: str  # The head's.
    offsets: list[int]
    size: int
    checksum: int
    writer: str
    is_apart: bool  # They are in NAME.parts, and the head's value can stand in for the record.


POINTER: Codec[Pointer] = Codec("record in parts", Pointer)


@dataclass(slots=True)
class Joined:
    """A record that has been put together from its parts."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    part_keys: list[bytes]


class Head(NamedTuple):
    """A fetched head, whose parts have yet to be fetched."""

    record: KafkaRecord
    pointer: Pointer

    @classmethod
    def of(cls, record: KafkaRecord, topic: str) -> "Head | None":
        if record.headers and record.headers[-1][0] == HEAD_HEADER:
            with suppress(UnreadableRecord):
                pointer = POINTER.decode(record.headers[-1][1] or b"")
                if pointer.topic == topic and len(pointer.offsets) <= _count(MAX_RECORD_BYTES):
                    return cls(record, pointer)
        return None

    def joined(self, parts: list[bytes]) -> list[KafkaRecord]:
        """With parts missing, it has expired or been replaced, and at most a stand-in is left."""
        record, pointer, value = self.record, self.pointer, b"".join(parts)
        if (len(value), zlib.crc32(value)) != (pointer.size, pointer.checksum):
            return [record] if pointer.is_apart else []
        keys = part_keys(record.key, pointer.writer, len(value))
        headers = list(record.headers[:-1])
        return [Joined(record.offset, record.timestamp, record.key, value, headers, keys)]


class LargeRecord(NamedTuple):
    """A record that is to be sent in parts."""

    key: bytes | None
    value: bytes
    headers: Headers
    time_ms: int
    writer: str
    is_apart: bool

    @property
    def part_keys(self) -> list[bytes]:
        return part_keys(self.key, self.writer, len(self.value))

    async def send(self, producer: AIOKafkaProducer, tp: TopicPartition) -> "asyncio.Future[Any]":
        """Returns once the parts are written, with the head on its way."""
        value, sends, home = self.value, [], home_of_parts(tp, self.is_apart)
        for number, key in enumerate(self.part_keys):
            part = value[number * PART_BYTES : (number + 1) * PART_BYTES]
            batch = _alone(producer, key, part, _part_headers(home.topic), self.time_ms)
            sends.append(await send_batch(producer, batch, home))
        offsets = [(await sent).offset for sent in sends]
        if min(offsets) < 0:  # A broker may answer so to a repeat.
            raise OSError(f"Kafka did not say where it put a record of {home.topic}")
        checksum = zlib.crc32(value)
        pointer = Pointer(tp.topic, offsets, len(value), checksum, self.writer, self.is_apart)
        shown = stand_in(value, PART_BYTES - len(self.key or b"")) if self.is_apart else _NO_VALUE
        headers = [*self.headers, (HEAD_HEADER, POINTER.encode(pointer))]
        head = _alone(producer, self.key, shown, headers, self.time_ms)
        return await send_batch(producer, head, tp)


def record_bytes(key: bytes | None, value: bytes | None, headers: Headers) -> int:
    """The size of a batch that holds only this record, or a little more."""
    of_headers = sum(len(name.encode()) + len(it or b"") + 10 for name, it in headers)
    return len(key or b"") + len(value or b"") + of_headers + _FRAMING_BYTES


def home_of_parts(tp: TopicPartition, is_apart: bool) -> TopicPartition:
    """The partition that has the parts of a head in this one."""
    return TopicPartition(parts_topic_beside(tp.topic), 0) if is_apart else tp


def is_part(record: KafkaRecord, topic: str) -> bool:
    return bool(record.headers) and list(record.headers) == _part_headers(topic)


def part_keys(key: bytes | None, writer: str, size: int) -> list[bytes]:
    digest = hashlib.blake2b(key or b"", digest_size=16).hexdigest()
    return [f"headwater.part/{digest}/{writer}/{n}".encode() for n in range(_count(size))]


def deletions(producer: AIOKafkaProducer, topic: str, keys: Iterable[bytes]) -> list[Any]:
    """The batches that remove these parts from a compacted topic."""
    return [_alone(producer, key, None, _part_headers(topic), now_ms()) for key in sorted(keys)]


async def send_batch(
    producer: AIOKafkaProducer, batch: BatchBuilder, tp: TopicPartition
) -> "asyncio.Future[Any]":
    """Its failure need not be looked at, since after the first of several nobody will."""
    sent: asyncio.Future[Any] = await producer.send_batch(batch, tp.topic, partition=tp.partition)
    sent.add_done_callback(lambda done: done.cancelled() or done.exception())
    return sent


def _part_headers(topic: str) -> Headers:
    return [(PART_HEADER, topic.encode())]


def _count(size: int) -> int:
    return -(-size // PART_BYTES)


def _alone(
    producer: AIOKafkaProducer,
    key: bytes | None,
    value: bytes | None,
    headers: Headers,
    time_ms: int,
) -> BatchBuilder:
    in_transaction = bool(producer._txn_manager and producer._txn_manager.transactional_id)
    batch = BatchBuilder(MIN_RECORD_BYTES, 0, is_transactional=in_transaction)
    batch.append(timestamp=time_ms, key=key, value=value, headers=headers)
    batch._set_producer_state(-1, -1, MARK)  # An idempotent producer puts its own there.
    batch.close()
    return batch
