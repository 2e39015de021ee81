"""The transport to NAME.raw. It has one batch in flight, so that each edge has one order."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from aiokafka import AIOKafkaProducer

from clients.kafka import (
    OUTAGE,
    KafkaUnavailable,
    client_options,
    connected,
    new_producer,
    partition_of,
    prepare_topics,
)
from edge.parcels import Parcel
from edge.uplink.pace import LONGEST_WAIT_S
from models.config import Config
from models.topics import MIN_RECORD_BYTES, Topics

_RECOUNT_MS = 60_000  # After a `repartition`, the edge is in its new partition within this.
# More than any offer, so an edge's records in one share Kafka's stamp. Zstandard may add a little.
_BATCH_BYTES = MIN_RECORD_BYTES - 2**10


class KafkaTransport:
    """Writes each shipment to the partition of its own edge."""

    kind = "Kafka"
    relay_address: str | None = None
    outages: tuple[type[Exception], ...] = OUTAGE
    window = 1
    most_bytes = _BATCH_BYTES
    _producer: AIOKafkaProducer

    def __init__(self, config: Config) -> None:
        client_options(config.kafka)  # Unreadable certificates are better refused now.
        self.name = f"Kafka at {config.kafka.servers}"
        self.relays: list[str] = []
        self._kafka = config.kafka
        # Any count of partitions will do here. It is for the workers to insist on theirs.
        topics = Topics(config)
        self._topic = replace(topics.raw, exact_partitions=False, like=topics.readings.name)
        self._answers: list[asyncio.Future[Any]] = []

    @asynccontextmanager
    async def connect(self, patience_s: float) -> AsyncIterator[None]:
        await prepare_topics(self._kafka, [self._topic])
        self._producer = new_producer(
            self._kafka,
            # Sequence numbers already make a repeat harmless, across restarts too.
            enable_idempotence=False,
            acks="all",
            compression_type="zstd",
            max_batch_size=_BATCH_BYTES,
            request_timeout_ms=LONGEST_WAIT_S * 1000,
            retry_backoff_ms=500,
            metadata_max_age_ms=_RECOUNT_MS,
        )
        async with connected(self._producer, self._kafka):
            async with asyncio.timeout(patience_s):
                await self._producer.client.add_topic(self._topic.name)
            try:
                yield
            finally:
                while self._answers:
                    if not (answer := self._answers.pop()).cancel() and not answer.cancelled():
                        answer.exception()  # One failure has been told, and that will do.

    async def send(self, parcels: list[Parcel]) -> None:
        partitions = self._count_partitions()
        for parcel in parcels:
            key = parcel.edge.encode()
            place = key, partition_of(key, partitions)
            self._answers.append(
                await self._producer.send(self._topic.name, parcel.record(), *place)
            )

    async def acknowledged(self) -> None:
        while (await asyncio.wait(self._answers, timeout=0.5))[1]:
            self._count_partitions()  # The producer retries in silence, whatever is wrong.
        for answer in self._answers:
            answer.result()
        self._answers.clear()

    def _count_partitions(self) -> int:
        """If the topic goes, it is made again with as many, which the config may not have."""
        cluster = self._producer.client.cluster
        if not (count := len(cluster.partitions_for_topic(self._topic.name) or ())):
            raise KafkaUnavailable(f"Kafka does not have the topic {self._topic.name} now")
        if count != self._topic.partitions:
            self._topic = replace(self._topic, partitions=count)
        return count
