"""The topics that a replay writes to, which are never live ones."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaProducer

from app.history.raw import raw_topics
from clients.kafka import connected, ensure_topics, existing_topics, new_producer, record_limits
from clients.kafka.reader import open_reader
from models.config import Config
from models.faults import UserError
from models.outputs import Alert, Dead, Late, Output, WindowRow, to_json
from models.topics import MAX_RECORD_BYTES, Topic, Topics

_UNCONFIRMED = 10_000


class ReplayTarget:
    """Produces a replay's outputs as JSON, each kind to its topic, and counts them."""

    def __init__(self, producer: AIOKafkaProducer, topics: dict[type, Topic]) -> None:
        self._producer, self._topics = producer, topics
        self._sending: list[asyncio.Future[Any]] = []
        self.counts = {topic.name: 0 for topic in topics.values()}

    async def write(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            topic = self._topics[type(output)].name
            key = output.source if isinstance(output, Dead) else output.key
            self._sending.append(await self._producer.send(topic, to_json(output), key.encode()))
            self.counts[topic] += 1
            if len(self._sending) >= _UNCONFIRMED:
                await self.confirm()

    async def confirm(self) -> None:
        sending, self._sending = self._sending, []
        await asyncio.gather(*sending)


def topics_named(config: Config, name: str) -> Topics:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,199}", name, flags=re.ASCII):
        raise UserError(f"{name!r} cannot start a topic's name; use letters, digits, - _ and .")
    return Topics(config.model_copy(update={"name": name}))


def replay_topics(new: Topics) -> dict[type, Topic]:
    """An administrator may have made them, with any number of partitions."""
    topics = {Alert: new.alerts, WindowRow: new.windows, Late: new.late, Dead: new.dead}
    return {kind: topic.with_any_count() for kind, topic in topics.items()}


@asynccontextmanager
async def open_destination(config: Config, name: str) -> AsyncIterator[ReplayTarget]:
    new, kafka = topics_named(config, name), config.kafka
    topics = replay_topics(new)
    names = [topic.name for topic in topics.values()]
    await _check_unused(config, name, new, names)
    await ensure_topics(kafka, topics.values())
    if min((await record_limits(kafka, names)).values()) < MAX_RECORD_BYTES:
        await ensure_topics(kafka, [new.parts])
    async with connected(new_producer(kafka, public=names, linger_ms=20), kafka) as producer:
        yield (destination := ReplayTarget(producer, topics))
        await destination.confirm()


async def _check_unused(config: Config, name: str, new: Topics, written: list[str]) -> None:
    remedy = f"choose a new name, such as {config.name}-replay"
    if live := _live_topics(config).intersection(written):
        raise UserError(f"{min(live)} is a live topic, which a replay never writes to; {remedy}")
    if {new.raw.name, new.readings.name} & (await existing_topics(config.kafka)).keys():
        raise UserError(f"{name} is another installation's name; {remedy}")
    async with open_reader(config.kafka) as reader:
        partitions = await reader.partitions(*written)
        ends = await reader.ends(partitions) if partitions else {}
    if used := [tp.topic for tp, end in ends.items() if end]:
        raise UserError(f"{min(used)} holds records already; delete it, or choose another name")


def _live_topics(config: Config) -> set[str]:
    topics = Topics(config)
    return {
        *(topic.name for topic in topics.own()),
        *(topic.name for feed in config.feeds if (topic := topics.feed(feed))),
        *(rule.topic for rule in config.rules.values() if rule.topic),
        *raw_topics(config),
    }
