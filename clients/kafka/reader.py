"""Reads ranges of committed records, outside any consumer group."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Mapping
from contextlib import asynccontextmanager
from itertools import islice
from operator import attrgetter

from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException, TopicAuthorizationFailedError

from clients.kafka.connections import OUTAGE, KafkaUnavailable
from clients.kafka.leaders import ELECTION_S, Expired, Leaders
from clients.kafka.metadata import TopicState
from clients.kafka.records import Fetched, Offsets
from clients.retries import Backoff
from models.config.system import Kafka
from models.kafka_record import KafkaRecord

__all__ = ["Chunk", "Expired", "Offsets", "Reader", "open_reader"]

Chunk = tuple[TopicPartition, list[KafkaRecord]]

STALL_S = 150  # Longer than an abandoned transaction can hold a reader back.
PARTITION_BYTES = 2**20
_SETTLE_S = 0.02
_READ_UNCOMMITTED = 0
_START, _END = -2, -1  # Kafka's names for them, in place of a time.


class Reader:
    """Finds offsets, and reads the committed records between them.

    It connects when first used, and again after `close`. Several tasks may use it at once, but
    their requests to one broker are answered in turn.
    """

    def __init__(self, kafka: Kafka, patience_s: float = ELECTION_S) -> None:
        """A request waits `patience_s` for a partition that has no leader."""
        self._leaders = Leaders(kafka, patience_s)

    async def connect(self) -> None:
        await self._leaders.connect()

    async def close(self) -> None:
        await self._leaders.close()

    async def partitions(self, *topics: str) -> list[TopicPartition]:
        """None for a topic that does not exist."""
        found = await self._leaders.find(topics)
        return [tp for topic in topics for tp in found if tp.topic == topic]

    async def topics(self, names: Collection[str]) -> dict[str, TopicState]:
        """Those that exist."""
        return await self._leaders.describe(names) if names else {}

    async def starts(self, partitions: Collection[TopicPartition]) -> Offsets:
        return await self.offsets(partitions, _START)

    async def ends(self, partitions: Collection[TopicPartition]) -> Offsets:
        """Just past the last record that is committed, with no open transaction before it."""
        return await self.offsets(partitions, _END)

    async def log_ends(self, partitions: Collection[TopicPartition]) -> Offsets:
        """Just past the last record, committed or not."""
        found = await self._leaders.list_offsets(partitions, _END, _READ_UNCOMMITTED)
        return {tp: end.offset for tp, end in found.items()}

    async def settle(self, partitions: Collection[TopicPartition]) -> None:
        """Wait until all that was committed before this call can be read, which takes a moment."""
        written = await self.log_ends(partitions)
        async with asyncio.timeout(STALL_S):
            while any(end < written[tp] for tp, end in (await self.ends(partitions)).items()):
                await asyncio.sleep(_SETTLE_S)

    async def offsets(self, partitions: Collection[TopicPartition], time_ms: int) -> Offsets:
        """Of the first record written at that time or later. A partition with none is left out."""
        found = await self._leaders.list_offsets(partitions, time_ms)
        return {tp: found[tp].offset for tp in partitions if tp in found}

    async def at_time(self, partitions: Collection[TopicPartition], time_ms: int) -> Offsets:
        """The first record written at that time or later, or else the end."""
        ends, found = await self.ends(partitions), await self.offsets(partitions, max(0, time_ms))
        return {tp: min(end, found.get(tp, end)) for tp, end in ends.items()}

    async def first_times(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """When the first record that is kept was written. An empty partition is left out."""
        found = await self._leaders.list_offsets(partitions, 0)
        return {tp: first.timestamp for tp, first in found.items()}

    async def fetch(
        self, starts: Mapping[TopicPartition, int], most_bytes: int = PARTITION_BYTES
    ) -> dict[TopicPartition, Fetched]:
        """One round trip, which never waits for records. The first partitions are served first."""
        return await self._leaders.fetch(starts, most_bytes, 0)

    async def read(
        self,
        starts: Mapping[TopicPartition, int],
        ends: Mapping[TopicPartition, int] | None = None,
        *,
        most_records: int = 2_000,
        wait_ms: int = 250,
    ) -> AsyncGenerator[Chunk]:
        """Each partition's records in order, up to but not including `ends`, or for ever.

        It reads on after an outage, but with `ends` it gives up after `STALL_S` with no progress.
        A fetch that finds nothing takes `wait_ms`: raise it to follow one partition cheaply.
        """
        unread = {tp: at for tp, at in starts.items() if ends is None or at < ends[tp]}
        moved_at, is_behind, backoff = time.monotonic(), False, Backoff(0.1, 1)
        while unread:
            if ends is not None and time.monotonic() - moved_at > STALL_S:
                raise KafkaUnavailable(
                    f"Kafka has sent nothing of {min(unread).topic} for {STALL_S} s"
                )
            try:
                # A broker with nothing to send must not hold up another's backlog.
                found = await self._leaders.fetch(
                    unread, PARTITION_BYTES, 0 if is_behind else wait_ms
                )
            except (CorruptRecordException, TopicAuthorizationFailedError):
                raise
            except OUTAGE:
                await backoff.wait()
                continue
            backoff.reset()
            moved = {tp: it for tp, it in found.items() if it.next_offset > unread[tp]}
            is_behind = not all(fetched.at_end for fetched in moved.values())
            for tp, fetched in moved.items():
                end = fetched.next_offset if ends is None else ends[tp]
                for records in _chunks(fetched, end, most_records):
                    yield tp, records
                del unread[tp]  # It goes last, so that those which got nothing are served first.
                if ends is None or fetched.next_offset < end:
                    unread[tp] = fetched.next_offset
                moved_at = time.monotonic()

    async def table(self, topic: str) -> dict[bytes, bytes]:
        """The present content of a compacted topic, in order of last change."""
        return await self.table_in(await self.partitions(topic))

    async def table_in(
        self, partitions: Collection[TopicPartition], ends: Offsets | None = None
    ) -> dict[bytes, bytes]:
        table: dict[bytes, bytes] = {}
        starts = await self.starts(partitions)
        async for _, records in self.read(starts, ends or await self.ends(partitions)):
            for record in records:
                table.pop(key := record.key or b"", None)
                if record.value is not None:
                    table[key] = record.value
        return table


@asynccontextmanager
async def open_reader(kafka: Kafka) -> AsyncIterator[Reader]:
    """Raises KafkaUnavailable at once if Kafka cannot be reached."""
    reader = Reader(kafka)
    await reader.connect()
    try:
        yield reader
    finally:
        await reader.close()


def _chunks(fetched: Fetched, end: int, most: int) -> Iterator[list[KafkaRecord]]:
    records = fetched.records()
    while (chunk := list(islice(records, most))) and chunk[-1].offset < end:
        yield chunk
    if last := chunk[: bisect_left(chunk, end, key=attrgetter("offset"))]:
        yield last
