"""The committed records in one partition's part of a fetch response."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

from aiokafka.errors import CorruptRecordException

Headers = list[tuple[str, bytes]]


class KafkaRecord(Protocol):
    """The fields of a consumed record that the runtime and the agents read."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass(slots=True)
class Fetched:
    """Committed batches, as Kafka sent them. As records, they take several times the memory."""

    batches: list[Any]
    first_offset: int
    next_offset: int
    size: int
    at_end: bool = False

    def unpack(self) -> list[KafkaRecord]:
        """Only once. These are the parser's own records: aiokafka's wrapping of each costs 2 µs."""
        records: list[KafkaRecord] = list(chain.from_iterable(self.batches))
        self.batches.clear()
        if records and records[0].offset < self.first_offset:
            return [record for record in records if record.offset >= self.first_offset]
        return records

    def extend(self, later: "Fetched") -> None:
        self.batches += later.batches
        self.size += later.size
        self.next_offset, self.at_end = later.next_offset, later.at_end


def committed_in(response: Any) -> Fetched:
    """Leaves out markers and aborted batches, as aiokafka does."""
    first, aborted = response.next_fetch_offset, response._aborted_producers
    fetched = Fetched([], first, first, response._records.size_in_bytes())
    while response._records.has_next():
        batch = response._records.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException(f"bad checksum in {response._tp}")
        if batch.producer_id is not None:
            response._consume_aborted_up_to(batch.base_offset)
        if batch.is_control_batch:
            if batch.producer_id in aborted and response._contains_abort_marker(batch):
                aborted.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborted):
            fetched.batches.append(batch)
        fetched.next_offset = max(fetched.next_offset, batch.next_offset)
    return fetched
