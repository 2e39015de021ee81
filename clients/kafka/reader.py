"""Reads committed records from chosen offsets, outside any consumer group."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from clients.kafka import KafkaUnavailable, client_options, connected, existing_topics
from models.config.system import Kafka
from models.faults import UserError

Offsets = dict[TopicPartition, int]
Chunk = tuple[TopicPartition, list[ConsumerRecord]]

STALL_S = 150  # Longer than an abandoned transaction can hold a reader back.


class Expired(UserError):
    """Kafka no longer has the records that were asked for."""


class Reader:
    """A consumer of committed records that is in no group. It does one read at a time."""

    def __init__(self, kafka: Kafka, consumer: AIOKafkaConsumer) -> None:
        self._kafka = kafka
        self.consumer = consumer

    async def partitions(self, *topics: str) -> list[TopicPartition]:
        """None for a topic that does not exist."""
        counts = await existing_topics(self._kafka)
        return [TopicPartition(t, number) for t in topics for number in range(counts.get(t, 0))]

    async def starts(self, partitions: Iterable[TopicPartition]) -> Offsets:
        return dict(await self.consumer.beginning_offsets(await self._assign(partitions)))

    async def ends(self, partitions: Iterable[TopicPartition]) -> Offsets:
        """Just past the last record that is committed, with no open transaction before it."""
        return dict(await self.consumer.end_offsets(await self._assign(partitions)))

    async def at_time(self, partitions: Iterable[TopicPartition], time_ms: int) -> Offsets:
        """The first record written at that time or later, or else the end."""
        ends = await self.ends(partitions)
        found = await self.consumer.offsets_for_times(dict.fromkeys(ends, time_ms))
        return {tp: min(end, found[tp].offset) if found[tp] else end for tp, end in ends.items()}

    async def read(
        self, starts: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int] | None = None
    ) -> AsyncIterator[Chunk]:
        """Each partition's records in order, up to but not including `ends`, or for ever."""
        unfinished = {tp: at for tp, at in starts.items() if ends is None or at < ends[tp]}
        if not unfinished:
            return
        await self._assign(unfinished)
        for tp, offset in unfinished.items():
            self.consumer.seek(tp, offset)
        self.consumer.resume(*unfinished)
        moved_at = time.monotonic()
        while unfinished:
            try:
                # Commit markers move the position but return nothing, so a bounded read polls.
                fetched = await self.consumer.getmany(timeout_ms=1000 if ends is None else 20)
            except OffsetOutOfRangeError as error:
                (topic, number), offset = next(iter(error.args[0].items()))
                raise Expired(
                    f"{topic} no longer has offset {offset} of partition {number}; start later"
                ) from None
            for tp, records in fetched.items():
                if ends is not None and records[-1].offset >= ends[tp]:
                    records = [record for record in records if record.offset < ends[tp]]
                if records:
                    yield tp, records
            if ends is None:
                continue
            for tp, before in list(unfinished.items()):
                unfinished[tp] = await self.consumer.position(tp)
                if unfinished[tp] > before:
                    moved_at = time.monotonic()
                if unfinished[tp] >= ends[tp]:
                    del unfinished[tp]
                    self.consumer.pause(tp)
            if time.monotonic() - moved_at > STALL_S:
                raise KafkaUnavailable(
                    f"Kafka has sent nothing of {min(unfinished).topic} for {STALL_S} s"
                )

    async def table(self, topic: str) -> dict[bytes, bytes]:
        """The present content of a compacted topic, in order of last change."""
        partitions = await self.partitions(topic)
        table: dict[bytes, bytes] = {}
        async for _, records in self.read(
            await self.starts(partitions), await self.ends(partitions)
        ):
            for record in records:
                table.pop(record.key, None)
                if record.value is not None:
                    table[record.key] = record.value
        return table

    async def _assign(self, partitions: Iterable[TopicPartition]) -> list[TopicPartition]:
        wanted = list(partitions)
        if wanted and set(wanted) != self.consumer.assignment():
            self.consumer.assign(wanted)
            self.consumer.pause(*wanted)
            await asyncio.shield(self.consumer._client.force_metadata_update())
        return wanted


@asynccontextmanager
async def open_reader(
    kafka: Kafka, fetch_wait_ms: int = 100, max_records: int | None = None
) -> AsyncIterator[Reader]:
    """A fetch at the end of a partition takes `fetch_wait_ms`: raise it to follow cheaply."""
    consumer = AIOKafkaConsumer(
        **client_options(kafka),
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="none",
        fetch_max_wait_ms=fetch_wait_ms,
        fetch_max_bytes=4 * 2**20,
        max_poll_records=max_records,
    )
    async with connected(consumer, kafka):
        yield Reader(kafka, consumer)
