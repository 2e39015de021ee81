"""Makes topics, with as many of their settings as the cluster allows.

A rented cluster caps some settings and forbids others, each in its own words. So after a refusal
each setting is tried by itself, in requests that only validate.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    InvalidReplicationFactorError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from clients.kafka.configs import DISALLOWED, Refusal, broker_setting
from clients.kafka.connections import START_S, KafkaUnavailable
from clients.kafka.refusals import SEE_THE_LIST
from clients.kafka.topic_settings import choices
from models.config.system import Kafka
from models.faults import UserError
from models.topics import IN_SYNC, USUAL_COPIES, Topic, durability

_NAMED = 5


class _Refused(NamedTuple):
    """A topic that Kafka would not make."""

    topic: Topic
    refusal: Refusal


async def create_topics(admin: AIOKafkaAdminClient, kafka: Kafka, topics: Sequence[Topic]) -> None:
    """Kafka lists only the brokers that are up, but gives copies to those that are down too."""
    most = kafka.replication or USUAL_COPIES
    fewest = kafka.replication or min(most, await _brokers_expected(admin))
    failures = []
    for copies in range(most, fewest - 1, -1):
        if not (refused := await _Maker(admin, copies).make(topics)):
            return
        failures.append(refused)
        topics = [it.topic for it in refused]
    telling = (it for it in failures if it[0].refusal.kind is not InvalidReplicationFactorError)
    raise _error(next(telling, failures[-1]), kafka)


class _Maker:
    """Makes topics with one number of copies, and remembers what the cluster allows."""

    def __init__(self, admin: AIOKafkaAdminClient, copies: int) -> None:
        self._admin, self._copies = admin, copies
        self._verdicts: dict[frozenset[tuple[str, str]], Refusal | None] = {}

    async def make(self, topics: Sequence[Topic]) -> list[_Refused]:
        refused, lesser = [], []
        for topic, refusal in await self._ask([(it, self._wanted(it)) for it in topics]):
            allowed = await self._allowed(topic) if refusal.kind in DISALLOWED else refusal
            if isinstance(allowed, Refusal):
                refused.append(_Refused(topic, allowed))
            else:
                lesser.append((topic, allowed))
        return refused + (await self._ask(lesser) if lesser else [])

    def _wanted(self, topic: Topic) -> dict[str, str]:
        return topic.settings | durability(self._copies)

    async def _allowed(self, topic: Topic) -> dict[str, str] | Refusal:
        """First those that it cannot do without, and one that a cluster may insist on."""
        wanted = self._wanted(topic)
        first = {name: choices(name, wanted[name]) for name in topic.essential_settings}
        first[IN_SYNC] = [wanted[IN_SYNC], ""]
        for values in product(*first.values()):
            allowed = {name: value for name, value in zip(first, values, strict=True) if value}
            if not (refusal := await self._verdict(topic, allowed)):
                break
        else:
            assert refusal
            return refusal
        for name in (name for name in wanted if name not in first):
            for value in choices(name, wanted[name]):
                if not await self._verdict(topic, allowed | {name: value}):
                    allowed[name] = value
                    break
        return allowed

    async def _verdict(self, topic: Topic, settings: dict[str, str]) -> Refusal | None:
        if (asked := frozenset(settings.items())) not in self._verdicts:
            refused = await self._ask([(topic, settings)], validate_only=True)
            self._verdicts[asked] = refused[0].refusal if refused else None
        return self._verdicts[asked]

    async def _ask(
        self, wanted: Sequence[tuple[Topic, dict[str, str]]], validate_only: bool = False
    ) -> list[_Refused]:
        topics = {topic.name: topic for topic, _ in wanted}
        new = [NewTopic(t.name, t.partitions, self._copies, topic_configs=it) for t, it in wanted]
        reply = await self._admin.create_topics(new, START_S * 1000, validate_only)
        return [
            _Refused(topics[name], Refusal.of(code, message))
            for name, code, message in reply.topic_errors
            if code and for_code(code) is not TopicAlreadyExistsError
        ]


def _error(refused: Sequence[_Refused], kafka: Kafka) -> UserError:
    topic, (kind, message) = refused[0]
    if kind is TopicAuthorizationFailedError:
        names = sorted(it.topic.name for it in refused if it.refusal.kind is kind)
        listed = ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (
            len(names) > _NAMED
        )
        return KafkaUnavailable(
            f"missing, or hidden from this Kafka user, who may not create topics: {listed}; "
            f"{SEE_THE_LIST}"
        )
    problem = f"Kafka refused to create the topic {topic.name}: {message}"
    if kind is InvalidReplicationFactorError and not kafka.replication:
        return KafkaUnavailable(f"{problem} Start the other brokers, or set kafka.replication")
    if kind in DISALLOWED and topic.is_own:
        problem += (
            "; suit kafka.retention, kafka.replication and kafka.partitions to the cluster, "
            f"or have it made: {SEE_THE_LIST}"
        )
    return KafkaUnavailable(problem) if kind.retriable else UserError(problem)


async def _brokers_expected(admin: AIOKafkaAdminClient) -> int:
    """A cluster that is still forming shows its size in the copies that it wants for itself."""
    brokers = (await admin.describe_cluster())["brokers"]
    return max(len(brokers), await broker_setting(admin, "offsets.topic.replication.factor") or 0)
