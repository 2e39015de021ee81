"""Every alert that Kafka has: its records, and a row for each incident to filter and sort by."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec
from aiokafka import TopicPartition
from msgspec import Meta, Struct

from app.dashboard.store.follower import StoreTable, ViewStore
from models.expressions import key_text
from models.kafka_record import KafkaRecord
from models.problems import BUILT_IN_RULES
from models.times import format_time, now_ms, to_ms

AMONG = "IN (SELECT value FROM json_each(?))"  # Its parameter is `listed`.
_Time = Annotated[datetime, Meta(tz=True)]


class AlertRecord(Struct, gc=False):
    """One record of an incident, with the fields that it is filed by."""

    id: str
    rule: str
    key: str
    state: str
    time: _Time
    severity: str
    message: str
    since: _Time | None = None
    labels: dict[str, Any] | None = None
    rose_from: str | None = None
    json: bytes = b""
    written: int = 0

    def shown(self) -> dict[str, Any]:
        """The whole alert, under its rule's name of today."""
        return msgspec.json.decode(self.json, type=dict[str, Any]) | {"rule": self.rule}

    def as_written(self) -> dict[str, Any]:
        return self.shown() | {"written": format_time(self.written)}

    @property
    def began(self) -> int:
        """When its incident reached Kafka, or a time before that if this is not its first."""
        may_be_later = self.state == "resolved" or self.rose_from or self.rule in BUILT_IN_RULES
        return min(self.written, to_ms(self.since)) if may_be_later and self.since else self.written


_decode = msgspec.json.Decoder(AlertRecord).decode


def listed(values: Collection[str]) -> str:
    return msgspec.json.encode(list(values)).decode()


def searchable(text: str) -> str:
    """A page shows any run of spaces as one, and that is what gets copied."""
    return " ".join(text.casefold().split())


def spelt_label(name: str, text: str | None = None) -> str:
    """How a label is written in the column `spelt_labels`. With no text, how it begins."""
    return f"\x1e{name}\x1f" + ("" if text is None else f"{text}\x1d")


class IncidentTable(StoreTable):
    """The table of NAME.alerts, and of the open alerts, which outlast retention."""

    def __init__(
        self, store: ViewStore, since: int | None = None, wants: Callable[[bytes], object] = bool
    ) -> None:
        """A command reads only the records `since` some time, or only those that it `wants`."""
        super().__init__(store, store.topics.alerts, store.topics.open_alerts)
        self._renamed = self.stamp = store.identities.renamed["rule"]
        self.since, self._wants, self._log = since, wants, store.topics.alerts.name
        self._retention = store.config.kafka.retention
        self._open: dict[str, AlertRecord] = {}

    def histories(self, ids: Collection[str]) -> dict[str, list[AlertRecord]]:
        """Each one's records, oldest first. An open one whose records have expired has one."""
        by_partition: dict[str, dict[int, list[AlertRecord]]] = defaultdict(dict)
        select = f"SELECT part, written, json FROM alert_records WHERE id {AMONG} ORDER BY at"
        for partition, written, stored in self.db.run(select, listed(ids)):
            record = self._record(stored, written)
            by_partition[record.id].setdefault(partition, []).append(record)
        found = {id_: [self._open[id_]] for id_ in ids if id_ in self._open}
        for id_, runs in by_partition.items():  # A repartition may lie between its records.
            in_order = sorted(runs.values(), key=lambda run: run[0].written)
            found[id_] = [record for run in in_order for record in run]
        return found

    def latest(self, history: list[AlertRecord]) -> AlertRecord:
        """An open alert's counts are kept current in the table of open alerts alone."""
        last = history[-1]
        return self._open.get(last.id, last) if last.state == "firing" else last

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        ids, rows = set(), []
        for it in records:
            with suppress(ValueError, RecursionError):  # Anybody may write to these topics.
                if not it.value:
                    ids.add(id_ := (it.key or b"").decode())
                    self._open.pop(id_, None)
                elif self._wants(it.value):
                    record = self._record(it.value, it.timestamp)
                    ids.add(record.id)
                    if tp.topic == self._log:
                        rows.append((*tp, it.offset, record.id, it.timestamp, it.value))
                    else:
                        self._open[record.id] = record
        self.db.run_each("INSERT INTO alert_records VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._file(ids)

    def expire(self, tp: TopicPartition, start: int) -> None:
        """It also drops the open alerts that an earlier run knew from their table alone."""
        if tp.topic == self._log:
            gone = "FROM alert_records WHERE part = ? AND at < ?"
            ids = self.db.run(f"SELECT id {gone}", tp.partition, start)
            self.db.run(f"DELETE {gone}", tp.partition, start)
        else:
            unrecorded = "id NOT IN (SELECT id FROM alert_records)"
            ids = self.db.run(f"SELECT id FROM incidents WHERE state = 'firing' AND {unrecorded}")
        self._file({id_ for (id_,) in ids})

    def _record(self, stored: bytes, written: int) -> AlertRecord:
        record = _decode(stored)
        record.json, record.written = stored, written
        record.rule = self._renamed.get(record.rule, record.rule)
        return record

    def _file(self, ids: set[str]) -> None:
        histories = {id_: it for id_, it in self.histories(ids).items() if not self._lost_end(it)}
        self.db.run(f"DELETE FROM incidents WHERE id {AMONG}", listed(ids - histories.keys()))
        insert = "REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self.db.run_each(insert, map(self._row, histories.values()))

    def _lost_end(self, history: list[AlertRecord]) -> bool:
        """After a repartition, retention may delete an incident's end before its beginning."""
        last = history[-1]
        is_old = last.written < now_ms() - self._retention
        return is_old and last.state == "firing" and last.id not in self._open

    def _row(self, history: list[AlertRecord]) -> tuple[Any, ...]:
        first, it = history[0], self.latest(history)
        given = [(name, value) for name, value in (it.labels or {}).items() if value is not None]
        texts = {name: key_text(value) or "" for name, value in given}
        spellings = {*texts.items(), *((name, str(value)) for name, value in given)}
        messages = {record.message for record in (*history, it)}
        words = [it.key, it.rule, *messages, *map("=".join, spellings)]
        is_open = it.state == "firing"
        fired = first.since if first.state == "resolved" and first.since else first.time
        return (
            *(self._log, it.id, it.rule, it.key, it.state, it.severity),
            *(to_ms(it.time), to_ms(fired), first.began, None if is_open else it.written),
            it.written if is_open and it.rose_from else None,
            msgspec.json.encode(texts).decode(),
            "".join(spelt_label(*each) for each in spellings),
            "\n".join(map(searchable, words)),
        )
