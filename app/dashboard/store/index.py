"""Indexes of NAME.readings and NAME.windows by key and time. The records stay in Kafka.

A *segment* is a row that covers a stretch of one partition. It has an *entry* for each pack or run
of rows, with its offsets and times, and a hash of each key in that entry. So a reading costs a hash
and an append, and finding a key is a search for four bytes. A false match only costs a fetch.
"""

import sys
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from operator import attrgetter
from typing import Annotated, NamedTuple
from zlib import crc32

import msgspec
from aiokafka import TopicPartition
from msgspec import Meta, Struct

from app.dashboard.store.follower import StoreTable, ViewStore
from models.kafka_record import KafkaRecord
from models.readings import Retire
from models.stored_packs import PACK
from models.times import to_ms
from models.topics import Topic
from models.versioned import CompressedCodec

SEGMENT_HASHES, SEGMENT_ENTRIES = 8_192, 1_024
_ROWS_AN_ENTRY = 128
_SNAPSHOT_AFTER = 8  # Times as many rows as it holds.
_WIDTH = 5  # An entry's numbers: its first and next offset, its two times, and its hashes' end.


class Period(NamedTuple):
    """A span of time from `start` up to `end`, by the records' own times. By default, all time."""

    start: int = -sys.maxsize
    end: int = sys.maxsize


ALL_TIME = Period()


class Segment(NamedTuple):
    """A stretch of one partition, and the earliest and latest time in it."""

    partition: int
    first: int
    next: int
    low: int
    high: int


Entry = tuple[int, int, int, int]  # Its first and next offset, and its earliest and latest time.
_Hashed = tuple[Sequence[int], list[int]]  # An entry, and the hashes of its keys.


class KeyIndex(StoreTable):
    """The base of both indexes."""

    def __init__(self, store: ViewStore, topic: Topic) -> None:
        super().__init__(store, topic)
        self.topic = topic.name
        self.starts: dict[int, int] = {}  # By partition, the first offset that Kafka has.

    def segments(self, partitions: Iterable[int], period: Period) -> list[Segment]:
        select = (
            "SELECT part, first, next, low, high FROM segments INDEXED BY segments_by_time "
            "WHERE topic = ? AND part = ? AND high >= ? AND low < ?"
        )
        rows = (self.db.run(select, self.topic, partition, *period) for partition in partitions)
        return [Segment(*row) for row in chain.from_iterable(rows)]

    def entries(self, segment: Segment, text: str | None) -> list[Entry]:
        """Those of a segment that may have this key, or all."""
        select = "SELECT entries, hashes FROM segments WHERE topic = ? AND part = ? AND first = ?"
        stored, hashes = (self.db.run(select, self.topic, *segment[:2]) or [(b"", b"")])[0]
        numbers, start = memoryview(stored).cast("q"), self.starts.get(segment.partition, 0)
        ends = numbers[_WIDTH - 1 :: _WIDTH]
        found = range(len(ends)) if text is None else _holding(hashes, ends, text)
        entries = (tuple(numbers[n * _WIDTH : n * _WIDTH + 4]) for n in found)
        return [
            (max(first, start), end, low, high) for first, end, low, high in entries if end > start
        ]

    def expire(self, tp: TopicPartition, start: int) -> None:
        delete = "DELETE FROM segments WHERE topic = ? AND part = ? AND first < ? AND next <= ?"
        self.db.run(delete, *tp, start, start)
        self.starts[tp.partition] = start

    def _append(self, partition: int, entries: Iterable[_Hashed]) -> None:
        """Those that it has already are left out."""
        last = (
            "SELECT next, entries, hashes FROM segments WHERE topic = ? AND part = ? "
            "ORDER BY first DESC LIMIT 1"
        )
        reached, *blobs = (self.db.run(last, self.topic, partition) or [(0, b"", b"")])[0]
        numbers, hashes, is_changed = array("q", blobs[0]), array("I", blobs[1]), False
        for entry, its in entries:
            if entry[1] <= reached:
                continue
            if len(hashes) >= SEGMENT_HASHES or len(numbers) >= SEGMENT_ENTRIES * _WIDTH:
                if is_changed:
                    self._write(partition, numbers, hashes)
                numbers, hashes = array("q"), array("I")
            hashes.fromlist(its)
            numbers.extend((max(entry[0], reached), *entry[1:], len(hashes)))
            is_changed = True
        if is_changed:
            self._write(partition, numbers, hashes)

    def _write(self, partition: int, numbers: "array[int]", hashes: "array[int]") -> None:
        offsets = numbers[0], numbers[1 - _WIDTH]
        times = min(numbers[2::_WIDTH]), max(numbers[3::_WIDTH])
        row = self.topic, partition, *offsets, *times, numbers.tobytes(), hashes.tobytes()
        self.db.run("REPLACE INTO segments VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)


def _hashed(entry: Entry, keys: Iterable[str]) -> _Hashed:
    return array("q", entry), list(map(crc32, map(str.encode, keys)))


def _holding(hashes: bytes, ends: Sequence[int], text: str) -> Iterator[int]:
    wanted, at = array("I", [crc32(text.encode())]).tobytes(), 0
    while (at := hashes.find(wanted, at)) >= 0:
        if at % 4:
            at += 1
        else:
            yield (number := bisect_right(ends, at // 4))
            at = ends[number] * 4


class ReadingIndex(KeyIndex):
    """The index of NAME.readings, with the keys that were retired."""

    def __init__(self, store: ViewStore) -> None:
        super().__init__(store, store.topics.readings)

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        entries: list[_Hashed] = []
        for record in records:
            try:
                keys, times, notices = PACK.outline(record.value or b"")
                if keys:
                    entries.append(_hashed((record.offset, record.offset + 1, *times), keys))
            except (ValueError, TypeError, OverflowError):
                continue  # The rules stage makes a dead letter of it.
            for it in notices:
                if type(it) is Retire:
                    row = tp.topic, it.key, it.feed or "", tp.partition, record.offset
                    self.db.run("REPLACE INTO retired VALUES (?, ?, ?, ?, ?)", *row)
        self._append(tp.partition, entries)

    def retired(self) -> list[tuple[str, str]]:
        """Each key, with its feed or else nothing. It may have reported again since."""
        return self.db.run("SELECT DISTINCT key, feed FROM retired")

    def expire(self, tp: TopicPartition, start: int) -> None:
        super().expire(tp, start)
        self.db.run("DELETE FROM retired WHERE part = ? AND at < ?", tp.partition, start)


class RowLabel(Struct, gc=False):
    """The fields that identify a window row, decoded without its values."""

    id: str
    rule: str
    key: str
    start: Annotated[datetime, Meta(tz=True)]
    end: Annotated[datetime, Meta(tz=True)]
    revision: int
    values: msgspec.Raw


class NewestRow(Struct, array_like=True, order=True, gc=False):
    """A key's newest row in NAME.windows, and where it is."""

    end: datetime
    partition: int
    offset: int
    json: bytes


_decode_label = msgspec.json.Decoder(RowLabel).decode
_Snapshot = tuple[dict[int, int], dict[str, dict[str, NewestRow]]]  # With the offsets it covers.
_SNAPSHOT = CompressedCodec[_Snapshot]("snapshot", _Snapshot)


def labelled(records: Iterable[KafkaRecord]) -> list[tuple[RowLabel, KafkaRecord]]:
    """The records that are rows. Anybody may write to that topic."""
    rows = []
    for record in records:
        try:
            rows.append((_decode_label(record.value or b""), record))
        except (ValueError, RecursionError):
            continue
    return rows


class RowIndex(KeyIndex):
    """The index of NAME.windows by rule and key, with each key's newest row.

    Those are in memory. They are saved now and then, and later rows are read again at a start.
    """

    def __init__(self, store: ViewStore) -> None:
        super().__init__(store, store.topics.windows)
        self._renamed = self.stamp = store.identities.renamed["rule"]
        self.newest: defaultdict[str, dict[str, NewestRow]] = defaultdict(dict)  # By rule and key.
        self._reached: dict[int, int] | None = None
        self._unsaved = 0

    def resume_at(self, tp: TopicPartition, position: int) -> int:
        if self._reached is None:
            self._reached = {}
            for (stored,) in self.db.run("SELECT value FROM snapshots WHERE topic = ?", tp.topic):
                with suppress(ValueError):
                    self._reached, newest = _SNAPSHOT.decode(stored)
                    self.newest.update(newest)
        # A snapshot may be ahead of the index, if it was saved after a write that failed.
        return min(position, self._reached.get(tp.partition, 0))

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        rows, partition, renamed = labelled(records), tp.partition, self._renamed
        runs = (rows[n : n + _ROWS_AN_ENTRY] for n in range(0, len(rows), _ROWS_AN_ENTRY))
        self._append(partition, map(self._entry, runs))
        for label, record in rows:
            its = self.newest[renamed.get(label.rule, label.rule)]
            if (known := its.get(label.key)) is None or known.end <= label.end:
                its[label.key] = NewestRow(label.end, partition, record.offset, record.value or b"")
        if rows and self._reached is not None:
            self._reached[partition] = rows[-1][1].offset + 1
            self._unsaved += len(rows)
            if self._unsaved > _SNAPSHOT_AFTER * sum(map(len, self.newest.values())):
                snapshot = _SNAPSHOT.encode((self._reached, self.newest))
                self.db.run("REPLACE INTO snapshots VALUES (?, ?)", tp.topic, snapshot)
                self._unsaved = 0

    def expire(self, tp: TopicPartition, start: int) -> None:
        super().expire(tp, start)
        for its in self.newest.values():
            ours = (item for item in its.items() if item[1].partition == tp.partition)
            for key in [key for key, row in ours if row.offset < start]:
                del its[key]

    def _entry(self, rows: list[tuple[RowLabel, KafkaRecord]]) -> _Hashed:
        labels, renamed = [label for label, _ in rows], self._renamed
        low, high = min(map(attrgetter("start"), labels)), max(map(attrgetter("end"), labels))
        entry = rows[0][1].offset, rows[-1][1].offset + 1, to_ms(low), to_ms(high)
        return _hashed(entry, [f"{renamed.get(it.rule, it.rule)}/{it.key}" for it in labels])
