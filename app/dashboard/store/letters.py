"""Dead letters, counted by cause, device and hour, with the newest few of each."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from app.dashboard.store.follower import Store, Table
from app.history.dead.reasons import pattern_of
from models.kafka_record import KafkaRecord
from models.outputs import Dead, from_json, stable_id
from models.times import HOUR_MS, format_time

LETTERS_KEPT = 5
_MOST_BYTES = 2_048
_pattern_of = lru_cache(maxsize=4_096)(pattern_of)


class Letter(Struct):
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


decode_letters = msgspec.msgpack.Decoder(list[Letter]).decode


class DeadLetters(Table):
    """NAME.dead."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, store.topics.dead)
        self._identities, self.stamp = store.identities, store.identities.renamed

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        groups: defaultdict[tuple[Any, ...], list[tuple[Dead, KafkaRecord]]] = defaultdict(list)
        for record in records:
            with suppress(ValueError, TypeError, RecursionError):  # Anybody may write there.
                if isinstance(dead := from_json(record.value or b""), Dead):
                    dead, hour = self._identities.output(dead), record.timestamp // HOUR_MS
                    device = dead.topic or dead.peer or ""
                    cause = dead.source, dead.feed, _pattern_of(dead.reason)
                    groups[cause, device[:_MOST_BYTES], dead.edge or "", hour].append(
                        (dead, record)
                    )
        select = (
            "SELECT count, first, letters FROM dead "
            "WHERE cause = ? AND device = ? AND edge = ? AND hour = ? AND part = ?"
        )
        for (cause, *sender), its in groups.items():
            group, last = (stable_id(*cause), *sender), its[-1][1]
            known = self.db.run(select, *group, tp.partition)
            count, first, stored = known[0] if known else (0, its[0][1].timestamp, b"\x90")
            letters = decode_letters(stored) + [_letter(*each) for each in its[-LETTERS_KEPT:]]
            self.db.run(
                "REPLACE INTO dead VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(*tp, last.offset, *group, *cause, count + len(its), first, last.timestamp),
                msgspec.msgpack.encode(letters[-LETTERS_KEPT:]),
            )

    def expire(self, tp: TopicPartition, start: int) -> None:
        self.db.run("DELETE FROM dead WHERE part = ? AND at < ?", tp.partition, start)


def _letter(dead: Dead, record: KafkaRecord) -> Letter:
    payload, size = dead.payload[:_MOST_BYTES], len(dead.payload)
    text = None
    with suppress(UnicodeDecodeError):
        text = dead.payload.decode()[:_MOST_BYTES]
    received = None if dead.received is None else format_time(dead.received)
    sender = dead.topic, dead.peer, dead.edge
    reason = dead.reason[:_MOST_BYTES]
    return Letter(
        dead.id, format_time(record.timestamp), received, reason, *sender, payload, text, size
    )
