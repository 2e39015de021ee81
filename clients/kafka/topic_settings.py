"""The settings of our topics that a promise rests on: checked, and mended or refused by name."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAuthorizationFailedError, for_code

from clients.kafka.connections import client_options, connected
from models.config.system import Kafka
from models.faults import UserError
from models.topics import Topic

log = logging.getLogger("headwater")

USUAL_COPIES = 3
_IN_SYNC, _UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"
_RETENTION = "retention.ms"
_SET_ON_THE_TOPIC = 1  # Kafka's code for where a value comes from.
_SETTLE_S = 30


class Setting(NamedTuple):
    """The value that Kafka has for one setting of a topic."""

    value: str
    is_inherited: bool  # From the broker's defaults.


def durability(copies: int) -> dict[str, str]:
    """With these, an acknowledged record outlasts the loss of a broker."""
    return {_IN_SYNC: str(max(1, copies - 1)), _UNCLEAN: "false"}


def corrections(topic: Topic, copies: int, found: Mapping[str, Setting]) -> dict[str, str]:
    """The settings to change, with their new values. Mere tuning is left as it is found."""
    wanted = topic.settings | durability(copies)
    return {
        name: value
        for name, value in wanted.items()
        if name in found and not _will_do(name, found[name], value, copies)
    }


def _will_do(name: str, found: Setting, wanted: str, copies: int) -> bool:
    match name:
        case "cleanup.policy":  # Where a topic both compacts and deletes, keeping more is no harm.
            policies = {policy.strip() for policy in found.value.split(",")}
            return policies in (set(wanted.split(",")), {wanted.partition(",")[0]})
        case "message.timestamp.type" | "unclean.leader.election.enable":
            return found.value == wanted
        case "max.message.bytes" | "min.compaction.lag.ms":
            return int(found.value) >= int(wanted)
        case "min.insync.replicas":
            return min(2, int(wanted)) <= int(found.value) <= copies
        case "retention.ms":  # One that was set on the topic is somebody's choice.
            return not (found.is_inherited and 0 <= int(found.value) < int(wanted))
    return True


async def mend_settings(
    admin: AIOKafkaAdminClient, kafka: Kafka, topics: Collection[Topic]
) -> None:
    copies = await _count_copies(admin, kafka, topics)
    changed: set[str] = set()
    async with asyncio.timeout(_SETTLE_S):  # Each broker learns of a change in its own time.
        while True:
            found = await _describe(admin, [topic.name for topic in topics])
            wrong = {
                t.name: changes
                for t in topics
                if (changes := corrections(t, copies[t.name], found.get(t.name, {})))
            }
            if not wrong:
                return
            for name in sorted(wrong.keys() - changed):
                await _change(admin, name, found[name], wrong[name])
                changed.add(name)
            await asyncio.sleep(0.1)


async def own_retentions(kafka: Kafka, names: Collection[str]) -> dict[str, int]:
    """The retention.ms of those topics that exist and have one of their own."""
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        found = await _describe(admin, set(await admin.list_topics()).intersection(names))
    values = ((name, settings.get(_RETENTION)) for name, settings in found.items())
    return {name: int(it.value) for name, it in values if it and not it.is_inherited}


async def set_retention(kafka: Kafka, names: Collection[str], retention_ms: int) -> None:
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        for name, settings in (await _describe(admin, names)).items():
            if refusal := await _alter(admin, name, settings, {_RETENTION: str(retention_ms)}):
                raise UserError(f"Kafka refuses to change {name} ({refusal}); grant AlterConfigs")


async def _count_copies(
    admin: AIOKafkaAdminClient, kafka: Kafka, topics: Collection[Topic]
) -> dict[str, int]:
    """Too few are refused, as adding one moves data about a cluster that may not be ours alone."""
    brokers = len((await admin.describe_cluster())["brokers"])
    needed = min(kafka.replication or USUAL_COPIES, brokers)
    layout = {it["topic"]: it["partitions"] for it in await admin.describe_topics()}
    if unknown := [topic.name for topic in topics if not layout.get(topic.name)]:
        raise ConnectionError(f"a broker has yet to learn of the topic {unknown[0]}")
    copies = {t.name: min(len(each["replicas"]) for each in layout[t.name]) for t in topics}
    if few := sorted(name for name, count in copies.items() if count < needed):
        fewest = min(copies.values())
        raise UserError(
            f"the replication factor of {', '.join(few)} is as low as {fewest}, not {needed}, so "
            "losing a broker could lose records; add replicas with kafka-reassign-partitions, "
            f"or accept that with kafka.replication: {fewest}"
        )
    return copies


async def _describe(
    admin: AIOKafkaAdminClient, names: Collection[str]
) -> dict[str, dict[str, Setting]]:
    """It leaves out what we may not see: an edge may only write, and the workers check too."""
    asked = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    found = {}
    for reply in await admin.describe_configs(asked) if asked else ():
        for code, message, _, name, entries in reply.resources:
            if code and for_code(code) is not TopicAuthorizationFailedError:
                raise for_code(code)(f"{name}: {message}")
            found[name] = {
                key: Setting(value, source != _SET_ON_THE_TOPIC)
                for key, value, _, source, *_ in entries
                if value is not None
            }
    return found


async def _change(
    admin: AIOKafkaAdminClient, topic: str, found: Mapping[str, Setting], changes: dict[str, str]
) -> None:
    had = ", ".join(f"{name}={found[name].value}" for name in changes)
    needs = ", ".join(f"{name}={value}" for name, value in changes.items())
    if refusal := await _alter(admin, topic, found, changes):
        raise UserError(
            f"the topic {topic} has {had}, which could lose records or state, and Kafka refuses "
            f"to change it ({refusal}); set {needs} with kafka-configs"
        )
    log.warning("the topic %s had %s; it now has %s", topic, had, needs)


async def _alter(
    admin: AIOKafkaAdminClient, topic: str, found: Mapping[str, Setting], changes: dict[str, str]
) -> str | None:
    """Returns why Kafka refused, if it did."""
    # The request replaces all of a topic's own settings, so it repeats those that stay.
    kept = {name: setting.value for name, setting in found.items() if not setting.is_inherited}
    [reply] = await admin.alter_configs(
        [ConfigResource(ConfigResourceType.TOPIC, topic, kept | changes)]
    )
    [(code, message, *_)] = reply.resources
    if code and for_code(code).retriable:
        raise for_code(code)(f"{topic}: {message}")
    return (message or for_code(code).__name__) if code else None
