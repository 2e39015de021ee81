"""A task's uncommitted output, written straight into Kafka's batch format."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import MessageSizeTooLargeError
from aiokafka.producer.message_accumulator import BatchBuilder

from clients.kafka.parts import LargeRecord, deletions, part_keys, record_bytes, send_batch
from clients.kafka.producer import Producer
from clients.kafka.topics import prepare_topics, record_limits
from models.config.system import Kafka
from models.kafka_record import Headers
from models.times import now_ms
from models.topics import MAX_RECORD_BYTES, MIN_RECORD_BYTES, Large, Topic

Pair = tuple[bytes | None, bytes | None]
# By partition of a compacted topic and key, the keys of the parts that its value is stored in.
StoredParts = dict[TopicPartition, dict[bytes | None, list[bytes]]]

_BATCH_BYTES = 2**20
_NO_HEADERS: Headers = []


class RecordTooLarge(ValueError):
    """A record is over the size limit of the topic that it is for."""


class Destination(NamedTuple):
    """A topic's partition count, the largest batch that it takes, and what is done about that."""

    partitions: int
    batch_limit: int
    large: Large = Large.REFUSED
    is_compacted: bool = False

    @property
    def limit(self) -> int:
        """The size of the largest record that can be written, whole or in parts."""
        can_split = self.large is not Large.REFUSED and self.batch_limit >= MIN_RECORD_BYTES
        return max(self.batch_limit, MAX_RECORD_BYTES) if can_split else self.batch_limit


class Destinations(dict[str, Destination]):
    """The topics that this worker uses, as Kafka has them."""

    async def add(self, kafka: Kafka, topics: Iterable[Topic]) -> None:
        if new := [topic for topic in topics if topic.name not in self]:
            counts = await prepare_topics(kafka, new)
            counts |= {it.name: 1 for it in new if it.is_own and it.partitions == 1}
            limits = await record_limits(kafka, counts)
            for it in new:
                known = counts[it.name], limits[it.name], it.large, it.is_compacted
                self[it.name] = Destination(*known)

    def check_size(
        self, topic: str, key: bytes | None, value: bytes | None, headers: Headers = _NO_HEADERS
    ) -> None:
        if (size := record_bytes(key, value, headers)) > (limit := self[topic].limit):
            remedy = "make it smaller, or raise the topic's max.message.bytes if the cluster allows"
            raise RecordTooLarge(
                f"a record of {size:,} bytes is too large for the topic {topic}, which takes "
                f"{limit:,}; {remedy}"
            )

    async def note_refusal(self, kafka: Kafka, topic: str, size: int) -> None:
        """Its limit has been lowered since we asked, or the cluster has a lower one of its own."""
        limit = (await record_limits(kafka, [topic]))[topic]
        limit = limit if limit < size else min(limit, MIN_RECORD_BYTES)
        self[topic] = self[topic]._replace(batch_limit=limit)


class Outbox:
    """The record batches that a task has yet to send, by partition."""

    def __init__(
        self, destinations: Destinations, task: int | None = None, stored: StoredParts | None = None
    ) -> None:
        """With no `task`, it writes to each partition as the task of that number would."""
        self._destinations = destinations
        self._task = task
        self._stored = {} if stored is None else stored
        self._replaced: defaultdict[TopicPartition, set[bytes]] = defaultdict(set)  # Parts' keys.
        self.batches: dict[TopicPartition, list[BatchBuilder | LargeRecord]] = {}
        self.full_batches = 0

    def successor(self) -> "Outbox":
        """An empty one, for the next transaction."""
        return Outbox(self._destinations, self._task, self._stored)

    def note_stored(self, tp: TopicPartition, pairs: Iterable[Pair]) -> None:
        """Tell it what a compacted partition holds, so that it deletes the parts it replaces."""
        for key, value in pairs:
            if value and len(value) > MIN_RECORD_BYTES // 2 and not self._fits(tp, key, value):
                keys = part_keys(key, self._writer_in(tp), len(value))
                self._stored.setdefault(tp, {})[key] = keys

    def add(
        self,
        topic: str,
        partition: int,
        pairs: Iterable[Pair],
        headers: Headers = _NO_HEADERS,
        time_ms: int | None = None,
    ) -> None:
        """Raises RecordTooLarge having added the pairs before that one, and none after it."""
        batches = self.batches.setdefault(tp := TopicPartition(topic, partition), [])
        now = now_ms() if time_ms is None else time_ms
        # BatchBuilder.append costs three times what the compiled builder inside it does.
        batch: Any = batches[-1] if batches and isinstance(batches[-1], BatchBuilder) else None
        append, offset = (batch._builder.append, batch._relative_offset) if batch else (None, 0)
        try:
            for key, value in self._replacing(tp, pairs) if self._stored.get(tp) else pairs:
                if append is None or append(offset, now, key, value, headers) is None:
                    self._destinations.check_size(topic, key, value, headers)
                    if batch:
                        batch._relative_offset = offset
                        self.full_batches += 1
                    if value and not self._fits(tp, key, value, headers):
                        batches.append(self._split(tp, key, value, headers, now))
                        batch = append = None
                        continue
                    size = min(_BATCH_BYTES, self._destinations[topic].batch_limit)
                    batch = BatchBuilder(size, 0, is_transactional=True)
                    batches.append(batch)
                    append, offset = batch._builder.append, 0
                    append(offset, now, key, value, headers)
                offset += 1
        finally:
            if batch:
                batch._relative_offset = offset

    async def send(self, producer: Producer) -> dict[TopicPartition, range]:
        """Returns the offsets of each partition's last batch, having checked every write."""
        while self._replaced:
            tp, keys = self._replaced.popitem()
            self.batches[tp] += deletions(producer, tp.topic, keys)
        # What is on its way may go in one request, and a broker takes one as large as a record.
        most = max(self._destinations[tp.topic].batch_limit for tp in self.batches)
        sends: list[_Send] = []
        written, on_its_way = dict[TopicPartition, range](), 0
        # In rounds, so that one request adds every partition to the transaction.
        for batches in zip_longest(*self.batches.values()):
            for tp, batch in zip(self.batches, batches, strict=True):
                if batch is None:
                    continue
                size = most if isinstance(batch, LargeRecord) else batch.size()
                if on_its_way + size > most:
                    written |= await self._confirm(producer.kafka, sends)
                    sends, on_its_way = [], 0
                if isinstance(batch, LargeRecord):
                    sends.append(_Send(tp, await batch.send(producer, tp), 1, 0))
                else:
                    sent = await send_batch(producer, batch, tp)
                    sends.append(_Send(tp, sent, batch.record_count(), size))
                on_its_way += size
        return written | await self._confirm(producer.kafka, sends)

    async def _confirm(self, kafka: Kafka, sends: Iterable["_Send"]) -> dict[TopicPartition, range]:
        written = {}
        for tp, sent, records, size in sends:
            try:
                offset = (await sent).offset
            except MessageSizeTooLargeError:
                await self._destinations.note_refusal(kafka, tp.topic, size)
                raise MessageSizeTooLargeError(f"{tp.topic} refused {size:,} bytes") from None
            written[tp] = range(offset, offset + records)
        return written

    def _fits(
        self, tp: TopicPartition, key: bytes | None, value: bytes, headers: Headers = _NO_HEADERS
    ) -> bool:
        return record_bytes(key, value, headers) <= self._destinations[tp.topic].batch_limit

    def _writer_in(self, tp: TopicPartition) -> str:
        return str(tp.partition if self._task is None else self._task)

    def _split(
        self, tp: TopicPartition, key: bytes | None, value: bytes, headers: Headers, time_ms: int
    ) -> LargeRecord:
        destination = self._destinations[tp.topic]
        is_apart = destination.large is Large.APART
        large = LargeRecord(key, value, headers, time_ms, self._writer_in(tp), is_apart)
        self.full_batches += len(keys := large.part_keys)
        if destination.is_compacted and not is_apart:
            self._stored.setdefault(tp, {})[key] = keys
            self._replaced[tp].difference_update(keys)
        return large

    def _replacing(self, tp: TopicPartition, pairs: Iterable[Pair]) -> Iterator[Pair]:
        stored = self._stored[tp]
        for key, value in pairs:
            if key in stored:
                self._destinations.check_size(tp.topic, key, value)
                self._replaced[tp].update(stored.pop(key))
            yield key, value


class _Send(NamedTuple):
    """A batch that is on its way to Kafka."""

    tp: TopicPartition
    answer: "asyncio.Future[Any]"
    records: int
    size: int
