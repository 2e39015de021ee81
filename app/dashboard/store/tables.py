"""The tables of compacted topics. They are in memory: many change as often as readings come."""

from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter

from aiokafka import TopicPartition

from agents.rules.tables import KEY_STATES_PREFIX
from agents.runtime.task import OFFSETS, OFFSETS_KEY
from app.dashboard.overview.workers import REPORTS_KEPT
from app.dashboard.store.follower import StoreTable, ViewStore
from clients.kafka.reader import Offsets
from models.kafka_record import KafkaRecord
from models.readings import READING
from models.status import HEALTH_TABLE, STATUS_PREFIX
from models.times import now_ms
from models.topics import Topic


class CompactedTable(StoreTable):
    """The last value of each key that has some prefix, undecoded.

    Partitions are kept apart, since a repartition moves keys, and the deletion of a key in one
    may be read after its arrival in another.
    """

    def __init__(self, store: ViewStore, topic: Topic, prefix: bytes = b"") -> None:
        super().__init__(store, topic)
        self._prefix = prefix
        self._parts: defaultdict[int, dict[bytes, bytes]] = defaultdict(dict)
        self._names: dict[tuple[int, bytes], tuple[list[str], list[bytes]]] = {}

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        values, prefix = self._parts[tp.partition], self._prefix
        changed = {key: it.value for it in records if (key := it.key) and key.startswith(prefix)}
        size = len(values)
        values.update(changed)  # type: ignore[arg-type]
        deleted = [] if all(changed.values()) else [k for k, v in changed.items() if not v]
        if deleted or len(values) > size:
            self._delete(tp.partition, deleted)

    def get(self, key: bytes) -> bytes | None:
        return next((part[key] for part in self._parts.values() if key in part), None)

    def items(self) -> dict[bytes, bytes]:
        return {key: value for part in self._parts.values() for key, value in part.items()}

    def under(self, prefix: bytes) -> dict[str, bytes]:
        """The values of the keys that begin so, by the rest of the key."""
        found: dict[str, bytes] = {}
        for number, part in self._parts.items():
            if (number, prefix) not in self._names:
                keys = [key for key in part if key.startswith(prefix)]
                names = [key[len(prefix) :].decode(errors="replace") for key in keys]
                self._names[number, prefix] = names, keys
            names, keys = self._names[number, prefix]
            found.update(zip(names, map(part.__getitem__, keys), strict=True))
        return found

    def _delete(self, partition: int, keys: list[bytes]) -> None:
        for key in keys:
            del self._parts[partition][key]
        self._names = {name: it for name, it in self._names.items() if name[0] != partition}


class DeviceTable(CompactedTable):
    """The table of NAME.devices."""

    def __init__(self, store: ViewStore) -> None:
        super().__init__(store, store.topics.devices)
        self._retention = store.config.kafka.retention

    def expire(self, tp: TopicPartition, start: int) -> None:
        """Retention leaves no deletion to read."""
        gone, oldest = [], now_ms() - self._retention
        for key, stored in self._parts[tp.partition].items():
            with suppress(ValueError):
                gone += [key] * (READING.decode(stored).meta.ingested < oldest)
        self._delete(tp.partition, gone)


def key_states(store: ViewStore) -> CompactedTable:
    """Each key's short state in the rules, which holds its open windows."""
    return CompactedTable(store, store.topics.rule_state, KEY_STATES_PREFIX)


def built_in_alerts(store: ViewStore) -> CompactedTable:
    return CompactedTable(store, store.topics.health_state, f"{HEALTH_TABLE}/".encode())


class RouteTable(CompactedTable):
    """The route tasks' ledgers, and how far into their input those go."""

    def __init__(self, store: ViewStore) -> None:
        super().__init__(store, store.topics.route_state, STATUS_PREFIX)
        self.routed: Offsets = {}

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        super().take(tp, records)
        if stored := next((r.value for r in reversed(records) if r.key == OFFSETS_KEY), None):
            self.routed |= {TopicPartition(t, n): at for t, n, at in OFFSETS.decode(stored)}


class WorkerReports(StoreTable):
    """Each worker's last few reports, oldest first."""

    def __init__(self, store: ViewStore) -> None:
        super().__init__(store, store.topics.workers)
        self.reports: dict[bytes | None, deque[bytes]] = {}

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        for key, value in map(attrgetter("key", "value"), records):
            if value is None:
                self.reports.pop(key, None)
            else:
                self.reports.setdefault(key, deque(maxlen=REPORTS_KEPT)).append(value)
