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

from models.kafka_record import KafkaRecord

Offsets = dict[TopicPartition, int]


@dataclass(slots=True)
class Fetched:
    """Committed batches, as Kafka sent them. As records, they take several times the memory."""

    batches: deque[Iterable[KafkaRecord]]
    first_offset: int
    next_offset: int
    end: int  # Of what the partition had committed.
    size: int  # In bytes.
    arrived: float = field(default_factory=time.monotonic)  # The last of them.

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
        self.next_offset, self.end, self.arrived = later.next_offset, later.end, later.arrived


def committed_in(
    tp: TopicPartition,
    sent: MemoryRecords,
    aborted: Iterable[tuple[int, int]],
    start: int,
    end: int,
) -> Fetched:
    """Leaves out markers, and the transactions `aborted`: each is a producer and a first offset."""
    fetched = Fetched(deque(), start, start, end, sent.size_in_bytes())
    to_come = sorted(aborted, key=itemgetter(1), reverse=True)
    aborting: set[int] = set()
    while sent.has_next():
        batch = sent.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException(f"bad checksum in {tp}")
        while to_come and to_come[-1][1] <= batch.base_offset:
            aborting.add(to_come.pop()[0])
        if batch.is_control_batch:
            if batch.producer_id in aborting and _is_abort_marker(batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            fetched.batches.append(batch)
        fetched.next_offset = max(fetched.next_offset, batch.next_offset)
    return fetched


def _is_abort_marker(batch: Any) -> bool:
    """Compaction can leave a transaction's marker as an empty batch."""
    record = next(batch, None)
    return record is not None and ControlRecord.parse(record.key) == ABORT_MARKER
