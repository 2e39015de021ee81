"""The committed records in one partition's part of a fetch response."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, dropwhile
from operator import itemgetter
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from clients.kafka.parts import MARK, Head, is_part
from models.kafka_record import KafkaRecord

Offsets = dict[TopicPartition, int]


@dataclass(slots=True)
class Fetched:
    """Committed batches, as Kafka sent them. As records, they take several times the memory."""

    batches: deque[Any]  # Each is an iterable of records, or a Head until `Leaders.join`.
    first_offset: int
    next_offset: int
    end: int  # Of what the partition had committed.
    size: int  # In bytes.
    arrived: float = field(default_factory=time.monotonic)  # The last of them.
    has_heads: bool = False

    @property
    def at_end(self) -> bool:
        return self.next_offset >= self.end

    def records(self) -> Iterator[KafkaRecord]:
        """Only once. Each batch is decompressed when it is reached, and freed when it is passed."""
        batches, first = self.batches, self.first_offset
        records = chain.from_iterable(batches.popleft() for _ in range(len(batches)))
        return dropwhile(lambda record: record.offset < first, records)

    def unpack(self) -> list[KafkaRecord]:
        return list(self.records())

    def extend(self, later: "Fetched") -> None:
        self.batches += later.batches
        self.size += later.size
        self.has_heads |= later.has_heads
        self.next_offset, self.end, self.arrived = later.next_offset, later.end, later.arrived


def committed_in(
    tp: TopicPartition,
    sent: MemoryRecords,
    aborted: Iterable[tuple[int, int]],
    start: int,
    end: int,
) -> Fetched:
    """Leaves out markers, parts, and the transactions `aborted`: a producer and a first offset."""
    fetched = Fetched(deque(), start, start, end, sent.size_in_bytes())
    to_come = sorted(aborted, key=itemgetter(1), reverse=True)
    aborting: set[int] = set()
    for batch in batches_in(tp, sent):
        while to_come and to_come[-1][1] <= batch.base_offset:
            aborting.add(to_come.pop()[0])
        if batch.is_control_batch:
            if batch.producer_id in aborting and _is_abort_marker(batch):
                aborting.discard(batch.producer_id)
        elif batch.is_transactional and batch.producer_id in aborting:
            pass
        elif not may_be_part(batch):
            fetched.batches.append(batch)
        elif (record := first_in(batch)) and not is_part(record, tp.topic):
            fetched.batches.append((head := Head.of(record, tp.topic)) or [record])
            fetched.has_heads |= head is not None
        fetched.next_offset = max(fetched.next_offset, batch.next_offset)
    return fetched


def batches_in(tp: TopicPartition, sent: MemoryRecords) -> Iterator[Any]:
    while sent.has_next():
        batch = sent.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException(f"bad checksum in {tp}")
        yield batch


def may_be_part(batch: Any) -> bool:
    """A part or a head is alone in its batch. An edge's shipments are left packed for later.

    We compress no part, but a broker does if the topic's compression.type says so.
    """
    if batch.producer_id is None or batch.next_offset - batch.base_offset != 1:
        return False
    return bool(batch.producer_id >= 0 or not batch.compression_type or batch.base_sequence == MARK)


def first_in(batch: Any) -> Any:
    """Its first record, if it has any. It is `iter` that decompresses a batch."""
    return next(iter(batch), None)


def _is_abort_marker(batch: Any) -> bool:
    """Compaction can leave a transaction's marker as an empty batch."""
    record = first_in(batch)
    return record is not None and ControlRecord.parse(record.key) == ABORT_MARKER
