"""Follows a topic of one partition from its start, through outages."""

import asyncio
import logging
from collections.abc import Callable

from aiokafka import TopicPartition

from clients.kafka.connections import OUTAGE
from clients.kafka.reader import Expired, open_reader
from clients.kafka.topics import ensure_topics
from models.config.system import Kafka
from models.kafka_record import KafkaRecord
from models.topics import Topic

log = logging.getLogger(__name__)

_RETRY_S = 1
_WAIT_MS = 1_000


class Follower:
    """Reads a topic of one partition from its start, and then keeps up with it.

    `take` gets each record once, or all of them again if the topic is made anew.
    """

    def __init__(
        self, kafka: Kafka, topic: Topic, take: Callable[[list[KafkaRecord]], None]
    ) -> None:
        self._kafka = kafka
        self._topic = topic
        self._take = take
        self._offset: int | None = None

    async def catch_up(self) -> None:
        """One try, which raises in an outage."""
        await ensure_topics(self._kafka, [self._topic])
        await self._read(to_the_end=True)

    async def follow(self, caught_up: Callable[[], object] = lambda: None) -> None:
        while True:
            try:
                await self.catch_up()
                caught_up()
                await self._read(to_the_end=False)
            except (*OUTAGE, Expired) as error:
                log.debug("cannot read %s: %s", self._topic.name, error)
            await asyncio.sleep(_RETRY_S)

    async def _read(self, to_the_end: bool) -> None:
        partition = TopicPartition(self._topic.name, 0)
        async with open_reader(self._kafka) as reader:
            if self._offset is None:
                self._offset = (await reader.starts([partition]))[partition]
            ends = await reader.ends([partition]) if to_the_end else None
            try:
                async for _, records in reader.read(
                    {partition: self._offset}, ends, wait_ms=_WAIT_MS
                ):
                    self._take(records)
                    self._offset = records[-1].offset + 1
            except Expired:
                self._offset = None
                raise
