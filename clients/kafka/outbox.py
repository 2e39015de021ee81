"""A task's uncommitted output, written straight into Kafka's batch format."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.producer.message_accumulator import BatchBuilder

from clients.kafka.topics import prepare_topics, record_limits
from models.config.system import Kafka
from models.kafka_record import Headers
from models.times import now_ms
from models.topics import Topic

Pair = tuple[bytes | None, bytes | None]

_BATCH_BYTES = 2**20
_FRAMING_BYTES = 128
_NO_HEADERS: Headers = []


class RecordTooLarge(ValueError):
    """A record is over the size limit of the topic that it is for."""


class Destination(NamedTuple):
    """A topic's partition count, and its size limit in bytes."""

    partitions: int
    limit: int


class Destinations(dict[str, Destination]):
    """The topics that this worker uses, as Kafka has them."""

    async def add(self, kafka: Kafka, topics: Iterable[Topic]) -> None:
        if new := [topic for topic in topics if topic.name not in self]:
            counts = await prepare_topics(kafka, new)
            counts |= {it.name: 1 for it in new if it.is_own and it.partitions == 1}
            limits = await record_limits(kafka, counts)
            self.update({name: Destination(counts[name], limits[name]) for name in counts})

    def check_size(
        self, topic: str, key: bytes | None, value: bytes | None, headers: Headers = _NO_HEADERS
    ) -> None:
        size = len(key or b"") + len(value or b"") + sum(len(k) + len(v or b"") for k, v in headers)
        if size + _FRAMING_BYTES > self[topic].limit:
            raise RecordTooLarge(
                f"a record of {size:,} bytes is too large for the topic {topic}; "
                f"raise its max.message.bytes from {self[topic].limit:,}"
            )


class Outbox:
    """The record batches that a task has yet to send, by partition."""

    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        self.batches: dict[TopicPartition, list[BatchBuilder]] = {}
        self.full_batches = 0

    def add(
        self,
        topic: str,
        partition: int,
        pairs: Iterable[Pair],
        headers: Headers = _NO_HEADERS,
        time_ms: int | None = None,
    ) -> None:
        """Raises RecordTooLarge having added the pairs before that one, and none after it."""
        batches = self.batches.setdefault(TopicPartition(topic, partition), [])
        now = now_ms() if time_ms is None else time_ms
        # BatchBuilder.append costs three times what the compiled builder inside it does.
        batch: Any = batches[-1] if batches else None
        append, offset = (batch._builder.append, batch._relative_offset) if batch else (None, 0)
        try:
            for key, value in pairs:
                if append is None or append(offset, now, key, value, headers) is None:
                    self._destinations.check_size(topic, key, value, headers)
                    if batch:
                        batch._relative_offset = offset
                        self.full_batches += 1
                    size = min(_BATCH_BYTES, self._destinations[topic].limit)
                    batch = BatchBuilder(size, 0, is_transactional=True)
                    batches.append(batch)
                    append, offset = batch._builder.append, 0
                    append(offset, now, key, value, headers)
                offset += 1
        finally:
            if batch:
                batch._relative_offset = offset

    async def send(self, producer: AIOKafkaProducer) -> list[Any]:
        """Returns where each batch was written, having checked that it was."""
        # In rounds, so that one request adds every partition to the transaction.
        sends = []
        for batches in zip_longest(*self.batches.values()):
            for (topic, partition), batch in zip(self.batches, batches, strict=True):
                if batch is not None:
                    sends.append(await producer.send_batch(batch, topic, partition=partition))
                    sends[-1].add_done_callback(lambda sent: sent.cancelled() or sent.exception())
        return [await sent for sent in sends]
