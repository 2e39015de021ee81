"""Open and recent alerts, indexed as they arrive, since every page of the dashboard lists some."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct
from msgspec.structs import replace

from agents.runtime.placement import placement
from app.dashboard.store.copies import Copy, Tail
from app.dashboard.store.order import Index, Order, Place, key_order, place_of
from models.config import Config
from models.identities import Identities
from models.inhibition import Causes
from models.kafka_record import KafkaRecord
from models.topics import Topics

RECENT_RECORDS = 40_000
MINUTE = len("2026-01-01T00:00")
_SEVERITY_ORDER = {"info": 0, "warning": 1, "error": 2, "critical": 3}


class Head(Struct, gc=False):
    """The part of an alert that lists are filtered and sorted by."""

    id: str
    rule: str
    key: str
    state: str
    time: str
    severity: str
    message: str
    labels: dict[str, Any] | None = None
    rose_from: str | None = None
    stored: bytes = b""
    written: int = 0
    partition: int = 0

    def shown(self) -> dict[str, Any]:
        """The whole alert, under its rule's name of today."""
        return msgspec.json.decode(self.stored, type=dict[str, Any]) | {"rule": self.rule}

    def label(self, name: str) -> str:
        value = self.labels.get(name) if self.labels else None
        return "" if value is None else str(value)


_decode_head = msgspec.json.Decoder(Head).decode
_SORT_VALUES: dict[str, Callable[[Head], Any]] = {
    "time": attrgetter("time"),
    "severity": lambda head: f"{_SEVERITY_ORDER.get(head.severity, 1)}{head.time}",
    "rule": attrgetter("rule"),
    "key": lambda head: key_order(head.key),
}


class Shelf:
    """The firing alerts, or the past ones."""

    def __init__(self, *sorts: str) -> None:
        self.heads: dict[str, Head] = {}
        self.severities: Counter[str] = Counter()
        self._indexes = {sort: Index() for sort in sorts}

    def add(self, head: Head) -> None:
        self.heads[head.id] = head
        self.severities[head.severity] += 1
        for sort, index in self._indexes.items():
            index.add(_place(head, sort))

    def discard(self, alert_id: str) -> None:
        if head := self.heads.pop(alert_id, None):
            self.severities[head.severity] -= 1
            for index in self._indexes.values():
                index.discard(alert_id)

    def ordered(self, some: Collection[Head], sort: str) -> Order:
        if (index := self._indexes.get(sort)) is None:
            return Order([sorted(_place(head, sort) for head in some)])
        return index if len(some) == len(self.heads) else index.only({head.id for head in some})


class Incidents(Copy):
    """An index of the open alerts, and of the newest records of NAME.alerts."""

    def __init__(self, config: Config, identities: Identities) -> None:
        self._renamed = identities.renamed["rule"]
        topics = Topics(config)
        super().__init__(topics.alerts, topics.open_alerts)
        self.firing, self.past = Shelf("time", "severity"), Shelf("time")
        self.histories: dict[str, list[Head]] = {}  # The recent records of each.
        self.raised: Counter[tuple[str, str]] = Counter()  # The recent, by minute and severity.
        self.causes = Causes(config.inhibit)
        self._open: dict[str, Head] = {}
        self._recent_topic = topics.alerts.name
        self._partitions = 1
        self._recent = Tail(topics.alerts, RECENT_RECORDS, self._add, self._drop)

    def latest(self, alert_id: str) -> Head | None:
        """An open alert's counts are kept current in the table of open alerts alone."""
        history, current = self.histories.get(alert_id), self._open.get(alert_id)
        if not history:
            return current
        if (last := history[-1]).state != "firing":
            return last
        # After a repartition, its resolution may be in a partition whose tail no longer has it.
        has_moved = not current and placement(self._partitions)[last.key] != last.partition
        return None if has_moved else current or last

    def first_wanted(self, tp: TopicPartition, end: int) -> int:
        if tp.topic != self._recent_topic:
            return 0
        self._partitions = max(self._partitions, tp.partition + 1)
        return self._recent.trim(tp.partition, end)

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        if tp.topic == self._recent_topic:
            self._recent.take(tp.partition, records)
            return
        for record in records:
            with suppress(ValueError):
                alert_id = (record.key or b"").decode()
                if record.value:
                    self._open[alert_id] = _head(record, self._renamed)
                    self.causes.take(self._open[alert_id], 0)
                elif head := self._open.pop(alert_id, None):
                    self.causes.take(replace(head, state="resolved"), record.timestamp)
                self._shelve(alert_id)

    def _add(self, partition: int, record: KafkaRecord) -> Head:
        head = _head(record, self._renamed)
        history = self.histories.setdefault(head.id, [])
        head.partition = partition
        self.causes.take(head, head.written)
        if history:
            self._count(history[0], -1)
        # Partitions are read in any order, and a repartition may lie between its records.
        has_moved = bool(history) and history[0].partition != partition
        history.insert(0 if has_moved and head.written < history[0].written else len(history), head)
        self._count(history[0], 1)
        self._shelve(head.id)
        return head

    def _drop(self, head: Head) -> None:
        history = self.histories[alert_id := head.id]
        self._count(history[0], -1)
        history.remove(head)
        if head.rule in self.causes.rules:
            self.causes.forget(head.written)
        if history:
            self._count(history[0], 1)
        else:
            del self.histories[alert_id]
        self._shelve(alert_id)

    def _count(self, first: Head, change: int) -> None:
        if first.state != "resolved":
            self.raised[when := (first.time[:MINUTE], first.severity)] += change
            if not self.raised[when]:
                del self.raised[when]

    def _shelve(self, alert_id: str) -> None:
        self.firing.discard(alert_id)
        self.past.discard(alert_id)
        if head := self.latest(alert_id):
            (self.firing if head.state == "firing" else self.past).add(head)


def _head(record: KafkaRecord, renamed: Mapping[str, str]) -> Head:
    head = _decode_head(stored := record.value or b"")
    head.stored, head.written, head.labels = stored, record.timestamp, head.labels or None
    head.rule = renamed.get(head.rule, head.rule)
    return head


def _place(head: Head, sort: str) -> Place:
    return place_of(_SORT_VALUES[sort](head), head.id)
