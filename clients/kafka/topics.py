"""Making our topics, and asking what Kafka has."""

import asyncio
import math
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from aiokafka.admin import AIOKafkaAdminClient, NewPartitions
from aiokafka.errors import InvalidPartitionsError, TopicAuthorizationFailedError

from clients.kafka.configs import broker_setting, topic_settings
from clients.kafka.connections import START_S, KafkaUnavailable, client_options, connected
from clients.kafka.creation import create_topics
from clients.kafka.refusals import forbidden
from clients.kafka.topic_settings import mend_settings
from models.config.system import Kafka
from models.faults import UserError
from models.topics import MIN_RECORD_BYTES, RECORD_LIMIT, Topic

_REQUEST_FRAMING_BYTES = 2**15


async def ensure_topics(kafka: Kafka, topics: Iterable[Topic]) -> dict[str, int]:
    """Create those that are missing, and return each one's number of partitions."""
    wanted = {topic.name: topic for topic in topics}
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        deadline = time.monotonic() + START_S
        counts = await _partition_counts(admin)
        if missing := [topic for topic in wanted.values() if topic.name not in counts]:
            sized = [replace(t, partitions=counts.get(t.like, t.partitions)) for t in missing]
            await create_topics(admin, kafka, sized)
        while not counts.keys() >= wanted.keys():
            if time.monotonic() > deadline:
                raise KafkaUnavailable(f"Kafka has not made {min(wanted.keys() - counts.keys())}")
            await asyncio.sleep(0.05)
            counts = await _partition_counts(admin)
    for name, topic in wanted.items():
        if topic.exact_partitions and counts[name] != topic.partitions:
            raise UserError(
                f"the topic {name} has {counts[name]} partitions, not {topic.partitions}, and keys "
                f"would lose their state; set kafka.partitions to {counts[name]} if no worker has "
                f"run yet, or run `headwater repartition {max(counts[name], topic.partitions)}`"
            )
    return {name: counts[name] for name in wanted}


async def prepare_topics(kafka: Kafka, topics: Collection[Topic]) -> dict[str, int]:
    """`ensure_topics` for a process that starts. It also mends or refuses their settings."""
    counts = await ensure_topics(kafka, topics)
    if own := [topic for topic in topics if topic.is_own]:
        async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
            await mend_settings(admin, kafka, own)
    return counts


async def grow_topics(kafka: Kafka, names: Collection[str], partitions: int) -> None:
    """Give that many partitions to those that have fewer."""
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:

        async def too_small() -> list[str]:
            counts = await _partition_counts(admin)
            return [name for name in names if counts.get(name, partitions) < partitions]

        for name in await too_small():
            try:
                with suppress(InvalidPartitionsError):  # Another process has just done it.
                    await admin.create_partitions({name: NewPartitions(partitions)})
            except TopicAuthorizationFailedError:
                raise UserError(str(forbidden(name, "Alter"))) from None
        async with asyncio.timeout(START_S):
            while await too_small():
                await asyncio.sleep(0.05)


async def existing_topics(kafka: Kafka) -> dict[str, int]:
    """Each topic's number of partitions."""
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        return await _partition_counts(admin)


async def record_limits(kafka: Kafka, topics: Collection[str]) -> dict[str, int]:
    """The size of the largest batch that each topic takes, and that fits in a request."""
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        found = await topic_settings(admin, topics, [RECORD_LIMIT])
        request_bytes = await broker_setting(admin, "socket.request.max.bytes")
    if hidden := set(topics) - found.keys():
        raise forbidden(min(hidden), "DescribeConfigs")
    most = request_bytes - _REQUEST_FRAMING_BYTES if request_bytes else math.inf
    told = {name: it.get(RECORD_LIMIT) for name, it in found.items()}
    return {
        name: int(min(most, int(it.value) if it else MIN_RECORD_BYTES)) for name, it in told.items()
    }


async def _partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    return {
        t["topic"]: len(t["partitions"]) for t in await admin.describe_topics() if t["partitions"]
    }
