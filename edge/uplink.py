"""Sends the spool to Kafka, one shipment at a time, so that an edge has one order."""

import asyncio
import sys
import time
from dataclasses import replace

from aiokafka import AIOKafkaProducer

from clients.kafka import (
    OUTAGE,
    KafkaUnavailable,
    connected,
    new_producer,
    partition_of,
    prepare_topics,
)
from clients.retries import Backoff, Trouble
from edge import log
from edge.problems import OwnProblems
from edge.spool.queue import Offer
from edge.store import Store
from models.config import Config
from models.faults import UserError
from models.raw import SHIPMENT, Heartbeat, Message, Shipment
from models.topics import Topics

_SMALLEST_BYTES, _LARGEST_BYTES = 8 * 2**10, 256 * 2**10
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 20, 640
_USUAL_S = 5.0
_RECOUNT_MS = 60_000  # After a `repartition`, the edge is in its new partition within this.
_GATHER_S = 0.01  # Between shipments, unless there is a backlog.


class Pace:
    """Fits shipments to the link: each should take a second or two, and none time out."""

    def __init__(self) -> None:
        self.shipment_bytes = 4 * _SMALLEST_BYTES
        self.patience_s = _SHORTEST_WAIT_S
        self.usual_s = _USUAL_S  # Longer than this is worth a word.

    def crossed(self, size: int, seconds: float) -> None:
        self.usual_s = max(_USUAL_S, 3 * seconds)
        if seconds > 4:
            self.shipment_bytes = max(_SMALLEST_BYTES, self.shipment_bytes // 2)
        elif seconds < 2 and size > self.shipment_bytes // 3:
            self.shipment_bytes = min(_LARGEST_BYTES, self.shipment_bytes * 2)
        if seconds < self.patience_s / 8:
            self.patience_s = max(_SHORTEST_WAIT_S, self.patience_s // 2)

    def timed_out(self) -> None:
        """A part cannot be made smaller, so it must be given longer."""
        self.shipment_bytes = _SMALLEST_BYTES
        self.patience_s = min(_LONGEST_WAIT_S, self.patience_s * 2)


class Uplink:
    """The edge's Kafka producer, which sends the spool's oldest entries to NAME.raw."""

    def __init__(
        self,
        config: Config,
        store: Store,
        problems: OwnProblems,
        other_names: dict[str, list[str]],
    ) -> None:
        self.trouble = Trouble("uplink", "delivering to Kafka again", "connecting")
        self._kafka = config.kafka
        # Any count of partitions will do here. It is for the workers to insist on theirs.
        topics = Topics(config)
        self._topic = replace(topics.raw, exact_partitions=False, like=topics.readings.name)
        self._store = store
        self._edge = config.edge.name
        self._problems = problems
        self._other_names = other_names
        self._pace = Pace()
        self._backoff = Backoff(0.2)

    @property
    def has_failed(self) -> bool:
        return self._backoff.failures > 0

    async def run(self) -> None:
        while True:
            try:
                await self._connect_and_send()
            except UserError as error:
                self.trouble.set(str(error))
            except OUTAGE as error:
                cause = str(error) or "no answer"
                self.trouble.set(f"lost Kafka at {self._kafka.servers}: {cause}")
            except (Exception, asyncio.CancelledError):
                # No fault in the Kafka client may stop the edge from taking messages.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                log.debug("the Kafka client failed", exc_info=True)
                self.trouble.set(f"the Kafka client failed with {sys.exception()!r}")
            self._store.not_delivered()
            await self._backoff.wait()

    async def _connect_and_send(self) -> None:
        await prepare_topics(self._kafka, [self._topic])
        producer = new_producer(
            self._kafka,
            # Sequence numbers already make a repeat harmless, across restarts too.
            enable_idempotence=False,
            acks="all",
            compression_type="zstd",
            request_timeout_ms=_LONGEST_WAIT_S * 1000,
            retry_backoff_ms=500,
            metadata_max_age_ms=_RECOUNT_MS,
        )
        async with connected(producer, self._kafka):
            async with asyncio.timeout(self._pace.patience_s):
                await producer.client.add_topic(self._topic.name)
            while True:
                offer = await self._store.next_offer(self._pace.shipment_bytes)
                await self._send(producer, offer)
                self._store.delivered(offer)
                self._backoff.reset()
                self.trouble.clear()
                if not offer.more:
                    await asyncio.sleep(_GATHER_S)

    async def _send(self, producer: AIOKafkaProducer, offer: Offer) -> None:
        partitions = self._count_partitions(producer)
        shipment, correction = offer.shipment, self._store.clock.correction()
        restate(shipment, correction if shipment.same_clock else offer.correction)
        shipment.sent = self._store.clock.now() + correction
        shipment.other_names = self._other_names
        if shipment.edge == self._edge:
            shipment.problems = self._problems.ahead_of_backlog(offer.more)
        key, value = shipment.edge.encode(), SHIPMENT.encode(shipment)
        started = time.monotonic()
        answer = await producer.send(self._topic.name, value, key, partition_of(key, partitions))
        try:
            while not answer.done():
                self._watch(producer, time.monotonic() - started)
                await asyncio.wait([answer], timeout=0.5)
            answer.result()
        finally:
            answer.cancel()
        self._pace.crossed(offer.size, time.monotonic() - started)

    def _watch(self, producer: AIOKafkaProducer, waited_s: float) -> None:
        """The producer retries in silence, whatever is wrong."""
        self._count_partitions(producer)
        if waited_s > self._pace.patience_s:
            self._pace.timed_out()
            raise TimeoutError
        if waited_s > self._pace.usual_s:
            self.trouble.set(f"Kafka at {self._kafka.servers} is not answering")

    def _count_partitions(self, producer: AIOKafkaProducer) -> int:
        """If the topic goes, it is made again with as many, which the config may not have."""
        if not (count := len(producer.client.cluster.partitions_for_topic(self._topic.name) or ())):
            raise KafkaUnavailable(f"Kafka does not have the topic {self._topic.name} now")
        if count != self._topic.partitions:
            self._topic = replace(self._topic, partitions=count)
        return count


def restate(shipment: Shipment, correction: int) -> None:
    if not correction:
        return
    for index, entry in enumerate(shipment.entries):
        if isinstance(entry, Message):
            entry.received += correction
        elif isinstance(entry, Heartbeat):
            shipment.entries[index] = entry.shifted(correction)
        else:
            entry.shift = correction
