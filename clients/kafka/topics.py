"""Making our topics, and asking what Kafka has."""

import asyncio
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidPartitionsError,
    InvalidReplicationFactorError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from clients.kafka.connections import START_S, KafkaUnavailable, client_options, connected
from clients.kafka.topic_settings import USUAL_COPIES, durability, mend_settings
from models.config.system import Kafka
from models.faults import UserError
from models.topics import Topic


async def ensure_topics(kafka: Kafka, topics: Iterable[Topic]) -> dict[str, int]:
    """Create those that are missing, and return each one's number of partitions."""
    wanted = {topic.name: topic for topic in topics}
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        deadline = time.monotonic() + START_S
        counts = await _partition_counts(admin)
        if missing := [topic for topic in wanted.values() if topic.name not in counts]:
            sized = [replace(t, partitions=counts.get(t.like, t.partitions)) for t in missing]
            await _create(admin, kafka, sized)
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
                raise UserError(f"Kafka forbids adding partitions to {name}; grant Alter") from None
        async with asyncio.timeout(START_S):
            while await too_small():
                await asyncio.sleep(0.05)


async def existing_topics(kafka: Kafka) -> dict[str, int]:
    """Each topic's number of partitions."""
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        return await _partition_counts(admin)


async def record_limits(kafka: Kafka, topics: Iterable[str]) -> dict[str, int]:
    """The size of the largest batch that each topic takes."""
    asked = [ConfigResource(ConfigResourceType.TOPIC, t, {"max.message.bytes": ""}) for t in topics]
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        replies = await admin.describe_configs(asked)
    limits = {}
    for code, message, _, name, entries in (found for r in replies for found in r.resources):
        if code:
            raise for_code(code)(f"{name}: {message}")
        limits[name] = int(entries[0][1])
    return limits


async def _partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    return {
        t["topic"]: len(t["partitions"]) for t in await admin.describe_topics() if t["partitions"]
    }


async def _create(admin: AIOKafkaAdminClient, kafka: Kafka, topics: list[Topic]) -> None:
    """Kafka lists only the brokers that are up, but gives copies to those that are down too."""
    most = kafka.replication or USUAL_COPIES
    fewest = kafka.replication or min(most, await _brokers_expected(admin))
    for copies in range(most, fewest - 1, -1):
        new = [
            NewTopic(t.name, t.partitions, copies, topic_configs=t.settings | durability(copies))
            for t in topics
        ]
        reply = await admin.create_topics(new, timeout_ms=START_S * 1000)
        refusals = [
            (name, for_code(code), message)
            for name, code, message in reply.topic_errors
            if code and for_code(code) is not TopicAlreadyExistsError
        ]
        if not refusals:
            return
    name, refusal, message = refusals[0]
    problem = f"Kafka refused to create the topic {name}: {message or refusal.__name__}"
    if refusal is InvalidReplicationFactorError and not kafka.replication:
        raise KafkaUnavailable(f"{problem} Start the other brokers, or set kafka.replication")
    raise KafkaUnavailable(problem) if refusal.retriable else UserError(problem)


async def _brokers_expected(admin: AIOKafkaAdminClient) -> int:
    """A cluster that is still forming shows its size in the copies that it wants for itself."""
    brokers = (await admin.describe_cluster())["brokers"]
    setting = {"offsets.topic.replication.factor": ""}
    asked = ConfigResource(ConfigResourceType.BROKER, str(brokers[0]["node_id"]), setting)
    [reply] = await admin.describe_configs([asked])
    told = (int(entry[1]) for *_, entries in reply.resources for entry in entries if entry[1])
    return max([len(brokers), *told])
