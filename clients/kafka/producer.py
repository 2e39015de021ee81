"""The producer that everything is written with."""

import asyncio
import secrets
from collections.abc import Collection, Iterable
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition

from clients.kafka.connections import client_options
from clients.kafka.parts import LargeRecord, deletions, record_bytes, send_batch
from clients.kafka.topics import record_limits
from models.config.system import Kafka
from models.kafka_record import Headers
from models.times import now_ms
from models.topics import MAX_RECORD_BYTES, MIN_RECORD_BYTES


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    """A producer that sends a record in parts, if its topic does not take it whole.

    Whoever writes to a user's topic checks the size first, with `Destinations`.
    """

    def __init__(self, kafka: Kafka, public: Collection[str], **options: Any) -> None:
        super().__init__(**options)
        self.kafka, self._public = kafka, public
        self._writer = secrets.token_hex(4)
        self._limits: dict[str, int] = {}
        self._splitting = asyncio.Lock()

    async def send(
        self,
        topic: str,
        value: bytes | None = None,
        key: bytes | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        headers: Headers | None = None,
    ) -> Any:
        size = record_bytes(key, value, headers or [])
        if value and MIN_RECORD_BYTES < size <= MAX_RECORD_BYTES:
            if topic not in self._limits:
                self._limits |= await record_limits(self.kafka, [topic])
            if size > self._limits[topic]:
                await self.partitions_for(topic)
                number = self._partition(topic, partition, key, value, key, value)
                time_ms, is_apart = timestamp_ms or now_ms(), topic in self._public
                large = LargeRecord(key, value, headers or [], time_ms, self._writer, is_apart)
                async with self._splitting:
                    return await large.send(self, TopicPartition(topic, number))
        return await super().send(topic, value, key, partition, timestamp_ms, headers)

    async def delete_parts(self, topic: str, partition: int, keys: Iterable[bytes]) -> None:
        """Those of records that have been replaced, in a compacted topic."""
        for batch in deletions(self, topic, keys):
            await (await send_batch(self, batch, TopicPartition(topic, partition)))


def new_producer(kafka: Kafka, public: Collection[str] = (), **options: Any) -> Producer:
    """After any failed send, stop it and make another: its sequence numbers are spoilt.

    `public` has the topics that others read, whose records' parts go to NAME.parts.
    """
    defaults = {"enable_idempotence": True, "max_request_size": MAX_RECORD_BYTES}
    return Producer(kafka, public, **client_options(kafka) | defaults | options)
