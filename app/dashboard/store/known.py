"""The keys that the workers remember, to tell a device from a slip of the keyboard."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from aiokafka import TopicPartition

from app.dashboard.store.copies import Copy
from app.dashboard.store.mirror import Mirror
from models.config import Config
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.topics import Topic, Topics, device_key
from rules.pieces import owner

RULES_TABLE = b"rules/"


class _Keys(Copy):
    """The keys of a compacted topic that have a value."""

    def __init__(self, topic: Topic) -> None:
        super().__init__(topic)
        self._by_partition: defaultdict[int, set[bytes]] = defaultdict(set)

    @property
    def present(self) -> set[bytes]:
        return set().union(*self._by_partition.values())

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        own = self._by_partition[tp.partition]
        for record in records:
            (own.add if record.value else own.discard)(record.key or b"")


class KnownKeys:
    """Lists the keys that have a last reading, or state in some rule."""

    def __init__(self, config: Config, identities: Identities) -> None:
        self._identities = identities
        topics = Topics(config).devices, Topics(config).rule_state
        self.mirrors: list[Mirror[Any]] = [Mirror(config.kafka, partial(_Keys, t)) for t in topics]

    async def of(self, feed: str | None) -> set[str]:
        """Its devices, and the keys that only rules hold: those of `by` and `expect`."""
        readings, pieces = [(await mirror.read()).present for mirror in self.mirrors]
        prefix = device_key(self._identities.id_of("feed", feed), "") if feed else b""
        devices = {stored: stored.partition(b"/")[2].decode() for stored in readings}
        in_rules = {owner(stored.removeprefix(RULES_TABLE)) for stored in pieces}
        in_feed = {key for stored, key in devices.items() if stored.startswith(prefix)}
        return in_feed | {key for key in in_rules - set(devices.values()) if key}
