"""Asks Kafka how an installation lies in it."""

import re
from collections.abc import Collection, Iterable
from contextlib import AsyncExitStack

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from clients.kafka.connections import client_options, connected
from clients.kafka.reader import Offsets, Reader, open_reader
from models.config import Config
from models.layout import Boundary, Layout
from models.topics import Topics

_CLOCK_SKEW_MS = 600_000
_SINK_STAGE = r"sink-[^.]+(?:\.\d+)?"  # By its id.
_STAGES = rf"route|rules|plugins|{_SINK_STAGE}"


async def read_layout(config: Config) -> Layout:
    async with open_reader(config.kafka) as reader:
        return Layout.of(await reader.table(Topics(config).layout.name))


async def offsets_at(
    reader: Reader, boundary: Boundary, partitions: Collection[TopicPartition]
) -> Offsets:
    """Where a boundary lies in NAME.readings. If that was made again since, it is at its start."""
    stored = dict(enumerate(boundary.offsets))
    latest = await reader.at_time(partitions, boundary.time + _CLOCK_SKEW_MS)
    return {tp: min(stored.get(tp.partition, 0), offset) for tp, offset in latest.items()}


def stage_topics(config: Config, existing: Iterable[str]) -> list[str]:
    """The state topics of the plugins and the sinks, with those of any that were removed."""
    pattern = re.compile(rf"{re.escape(config.name)}\.(plugins|{_SINK_STAGE})-state")
    return sorted(filter(pattern.fullmatch, existing))


class GroupProgress:
    """Asks, as often as is needed, how far the stages' groups have got."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._opened = AsyncExitStack()
        self._admin: AIOKafkaAdminClient | None = None

    async def of(self, stage: str) -> Offsets:
        if self._admin is None:
            kafka = self._config.kafka
            admin = connected(AIOKafkaAdminClient(**client_options(kafka)), kafka)
            self._admin = await self._opened.enter_async_context(admin)
        found = await self._admin.list_consumer_group_offsets(f"{self._config.name}-{stage}")
        return {tp: stored.offset for tp, stored in found.items()}

    async def close(self) -> None:
        self._admin = None
        await self._opened.aclose()


async def group_offsets(config: Config) -> dict[str, Offsets]:
    """By stage, the copy of its offsets that its group has. A removed stage's group is empty."""
    pattern = re.compile(rf"{re.escape(config.name)}-({_STAGES})")
    async with connected(
        AIOKafkaAdminClient(**client_options(config.kafka)), config.kafka
    ) as admin:
        listed = [
            name for name, *_ in await admin.list_consumer_groups() if pattern.fullmatch(name)
        ]
        found = {}
        for name in listed:
            [reply] = await admin.describe_consumer_groups([name])
            if reply.groups[0][5]:  # Its members.
                offsets = await admin.list_consumer_group_offsets(name)
                stage = name.removeprefix(f"{config.name}-")
                found[stage] = {tp: stored.offset for tp, stored in offsets.items()}
    return found
