"""The settings of our topics that a promise rests on: checked, and mended or refused by name."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import TopicAuthorizationFailedError

from clients.kafka.configs import DISALLOWED, Refusal, Setting, change_setting, topic_settings
from clients.kafka.connections import KafkaUnavailable, client_options, connected
from clients.kafka.refusals import SEE_THE_LIST, forbidden
from models.config.system import Kafka
from models.faults import UserError
from models.topics import (
    COMPACTION_LAG,
    IN_SYNC,
    MAX_RECORD_BYTES,
    MIN_RECORD_BYTES,
    POLICY,
    RECORD_LIMIT,
    RETENTION,
    UNCLEAN,
    USUAL_COPIES,
    Topic,
    durability,
)

log = logging.getLogger("headwater")

# Each broker learns of a change in its own time, and some clusters accept one and ignore it.
_SETTLE_S, _BRIEFLY_S = 30, 2
_USUAL_CAPS = [mib * 2**20 for mib in (32, 20, 16, 10, 8, 4, 2, 1)]
_IGNORED = Refusal(DISALLOWED[0], "it accepts the change and does not make it")


def choices(name: str, wanted: str) -> list[str]:
    """The values to ask for, best first."""
    if (name, wanted) == (RECORD_LIMIT, str(MAX_RECORD_BYTES)):
        return [wanted, *map(str, _USUAL_CAPS)]
    if name == POLICY:  # Where a topic both compacts and deletes, keeping more is no harm.
        return list(dict.fromkeys([wanted, wanted.partition(",")[0]]))
    return [wanted]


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
        case "cleanup.policy":
            policies = {policy.strip() for policy in found.value.split(",")}
            return policies in [set(choice.split(",")) for choice in choices(name, wanted)]
        case "message.timestamp.type" | "unclean.leader.election.enable":
            return found.value == wanted
        case "max.message.bytes" | "min.compaction.lag.ms":
            return int(found.value) >= int(wanted)
        case "min.insync.replicas":
            return min(2, int(wanted)) <= int(found.value) <= copies
        case "retention.ms":  # One that was set on the topic is somebody's choice.
            return not (found.is_inherited and 0 <= int(found.value) < int(wanted))
    return True


def _can_stay(name: str, found: Setting, refusal: Refusal) -> bool:
    """Whether work may go on with a setting that cannot be mended."""
    if name == RECORD_LIMIT:
        return int(found.value) >= MIN_RECORD_BYTES
    # Where nobody may set these, the service answers for its copies in a way of its own.
    return name == COMPACTION_LAG or (name in (IN_SYNC, UNCLEAN) and refusal.kind in DISALLOWED)


async def mend_settings(
    admin: AIOKafkaAdminClient, kafka: Kafka, topics: Collection[Topic]
) -> None:
    """Topics whose settings we may not see are left to the workers: an edge may only write."""
    copies, mender = await _count_copies(admin, kafka, topics), _Mender(admin)
    while True:
        found, is_settled = await topic_settings(admin, [topic.name for topic in topics]), True
        for topic in (topic for topic in topics if topic.name in found):
            settings = found[topic.name]
            for name, value in corrections(topic, copies[topic.name], settings).items():
                is_settled &= await mender.mend(topic.name, name, settings[name], value)
        if is_settled:
            return
        await asyncio.sleep(0.1)


class _Mender:
    """Changes each wrong setting once, and waits for the change to show."""

    def __init__(self, admin: AIOKafkaAdminClient) -> None:
        self._admin = admin
        self._changed_at: dict[tuple[str, str], float] = {}
        self._left: set[tuple[str, str]] = set()
        self._capped: set[str] = set()  # The record limits that the cluster would not raise.

    async def mend(self, topic: str, name: str, found: Setting, wanted: str) -> bool:
        """Returns whether there is nothing more to wait for."""
        if (topic, name) in self._left or (name == RECORD_LIMIT and found.value in self._capped):
            return True
        if changed_at := self._changed_at.get((topic, name)):
            wait_s = _BRIEFLY_S if _can_stay(name, found, _IGNORED) else _SETTLE_S
            if time.monotonic() < changed_at + wait_s:
                return False
            refusal: Refusal | None = _IGNORED
        else:
            refusal = await self._change(topic, name, found, wanted)
        if refusal is None:
            self._changed_at[topic, name] = time.monotonic()
            return False
        self._leave(topic, name, found, wanted, refusal)
        return True

    async def _change(self, topic: str, name: str, found: Setting, wanted: str) -> Refusal | None:
        refusal = None
        for value in choices(name, wanted):
            if name == RECORD_LIMIT and int(value) <= int(found.value):
                break
            if not (refusal := await change_setting(self._admin, topic, name, value)):
                if name == POLICY and value != wanted:  # Confluent Cloud allows it by this step.
                    await change_setting(self._admin, topic, name, wanted)
                log.warning("the topic %s had %s=%s; set it to %s", topic, name, found.value, value)
            if not refusal or refusal.kind not in DISALLOWED:
                break
        return refusal

    def _leave(self, topic: str, name: str, found: Setting, wanted: str, refusal: Refusal) -> None:
        had, why = f"the topic {topic} has {name}={found.value}", refusal.message
        if not _can_stay(name, found, refusal):
            needed = MIN_RECORD_BYTES if name == RECORD_LIMIT else wanted
            raise (KafkaUnavailable if refusal is _IGNORED else UserError)(
                f"{had}, which could lose records or state, and Kafka refuses to change it "
                f"({why}); set {name}={needed} with kafka-configs; {SEE_THE_LIST}"
            )
        self._left.add((topic, name))
        if name == RECORD_LIMIT:
            self._capped.add(found.value)
        else:
            log.warning("%s, not %s, and Kafka refuses to change it (%s)", had, wanted, why)


async def own_retentions(kafka: Kafka, names: Collection[str]) -> dict[str, int]:
    """The retention.ms of those topics that exist and have one of their own."""
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        found = await topic_settings(admin, set(await admin.list_topics()).intersection(names))
    values = ((name, settings.get(RETENTION)) for name, settings in found.items())
    return {name: int(it.value) for name, it in values if it and not it.is_inherited}


async def set_retention(kafka: Kafka, names: Collection[str], retention_ms: int) -> None:
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        for name in names:
            if refusal := await change_setting(admin, name, RETENTION, str(retention_ms)):
                if refusal.kind is TopicAuthorizationFailedError:
                    raise UserError(str(forbidden(name, "AlterConfigs")))
                raise UserError(f"Kafka refuses to change {name} ({refusal.message})")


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
