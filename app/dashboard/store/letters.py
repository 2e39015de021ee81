"""Dead letters, counted by cause, device and hour, with the newest few of each.

Each letter's id is kept too, until it is redriven and so leaves its count.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from app.dashboard.store.follower import StoreTable, ViewStore
from app.dashboard.store.incidents import AMONG, listed
from app.history.dead.letters import dead_in, redriven_in
from app.history.dead.printing import text_of
from app.history.dead.reasons import pattern_of
from models.kafka_record import KafkaRecord
from models.outputs import Dead, stable_id
from models.times import HOUR_MS, format_time

LETTERS_KEPT = 5
_MOST_BYTES = 2_048
_pattern_of = lru_cache(maxsize=4_096)(pattern_of)
_GROUP = "cause = ? AND device = ? AND edge = ? AND hour = ? AND part = ?"
_NEW_GROUP = """
INSERT OR IGNORE INTO dead (cause, device, edge, hour, part, topic, source, feed, pattern, first)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""


class LetterSample(Struct):
    """A dead letter, with the start of its payload."""

    id: str
    written: str
    received: str | None
    reason: str
    topic: str | None
    peer: str | None
    edge: str | None
    payload: bytes
    text: str | None  # The same, unless it is binary.
    size: int = msgspec.field(name="bytes")  # Of the whole payload.


decode_letters = msgspec.msgpack.Decoder(list[LetterSample]).decode


class DeadLetterTable(StoreTable):
    """The table of NAME.dead."""

    def __init__(self, store: ViewStore) -> None:
        super().__init__(store, store.topics.dead)
        self._identities, self.stamp = store.identities, store.identities.renamed
        self.redriven: set[str] = set()  # The ids that have been marked since this start.

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        groups: defaultdict[tuple[Any, ...], list[tuple[Dead, KafkaRecord]]] = defaultdict(list)
        for record in records:
            if dead := dead_in(record.value or b""):
                dead, hour = self._identities.output(dead), record.timestamp // HOUR_MS
                device = (dead.topic or dead.peer or "")[:_MOST_BYTES]
                cause = dead.source, dead.feed, _pattern_of(dead.reason)
                groups[cause, device, dead.edge or "", hour].append((dead, record))
        for (cause, *sender), its in groups.items():
            group, first, last = (stable_id(*cause), *sender, tp.partition), its[0][1], its[-1][1]
            self.db.run(_NEW_GROUP, *group, tp.topic, *cause, first.timestamp)
            [(row, stored)] = self.db.run(f"SELECT id, letters FROM dead WHERE {_GROUP}", *group)
            letters = decode_letters(stored) + [_letter(*each) for each in its[-LETTERS_KEPT:]]
            self.db.run(
                "UPDATE dead SET count = count + ?, at = ?, last = ?, letters = ? WHERE id = ?",
                *(len(its), last.offset, last.timestamp),
                *(msgspec.msgpack.encode(letters[-LETTERS_KEPT:]), row),
            )
            ids = ((*tp, record.offset, dead.id, row) for dead, record in its)
            self.db.run_each("INSERT INTO dead_ids VALUES (?, ?, ?, ?, ?)", ids)

    def mark_redriven(self, ids: Collection[str]) -> None:
        """Take these letters out of the counts. Doing so again changes nothing."""
        update = "UPDATE dead SET count = count - ?1, redriven = redriven + ?1 WHERE id = ?2"
        these = f"FROM dead_ids WHERE id {AMONG}"
        with self.db.transaction():
            counts = self.db.run(f"SELECT count(*), counted_in {these} GROUP BY 2", listed(ids))
            self.db.run_each(update, counts)
            self.db.run(f"DELETE {these}", listed(ids))
        self.redriven.update(ids)

    def expire(self, tp: TopicPartition, start: int) -> None:
        for table in ("dead", "dead_ids"):
            self.db.run(f"DELETE FROM {table} WHERE part = ? AND at < ?", tp.partition, start)


class RedriveTable(StoreTable):
    """The ids of the letters that the route stage and the sinks have taken back."""

    may_lack_topics = on_demand = True

    def __init__(self, store: ViewStore) -> None:
        sinks = (store.identities.id_of("sink", name) for name in store.config.worker_sinks)
        super().__init__(store, store.topics.route_state, *map(store.topics.sink_state, sinks))
        self.ids: set[str] = set()

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        self.ids.update(redriven_in(records))


def _letter(dead: Dead, record: KafkaRecord) -> LetterSample:
    payload, size = dead.payload[:_MOST_BYTES], len(dead.payload)
    text = (whole := text_of(dead.payload)) and whole[:_MOST_BYTES]
    received = None if dead.received is None else format_time(dead.received)
    sender = dead.topic, dead.peer, dead.edge
    reason = dead.reason[:_MOST_BYTES]
    return LetterSample(
        dead.id, format_time(record.timestamp), received, reason, *sender, payload, text, size
    )
