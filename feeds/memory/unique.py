"""The memory behind `unique`: digests of the values that a task has lately seen.

It is a log, cut into pieces. New digests join the last piece and the first falls off, so a commit
stores little. A value that keeps coming, like an item of a polled RSS feed, is logged again before
it can fall off.
"""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from hashlib import blake2b
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec

from feeds.fields.local_time import LastRows
from feeds.memory.births import Births
from feeds.memory.key_memory import KeyMemory
from models.shares import Changes
from models.versioned import Codec

_PIECE_SIZE = 256
_TWINS_REMEMBERED = 10_000
_PIECE: Codec[list[int]] = Codec("memory of unique readings", list[int])

_encode = msgspec.json.Encoder().encode


def digest(values: Any) -> int:
    return int.from_bytes(blake2b(_encode(values), digest_size=8).digest(), signed=True)


class _Log:
    """A bounded log of digests and their times, with an index by digest."""

    def __init__(self) -> None:
        self.pieces: dict[int, array[int]] = {}  # Oldest first; each is digest, time, digest...
        self.places: dict[int, int] = {}  # Where each digest was last logged.
        self.end = 0
        self.changed: set[int] = set()

    def time_at(self, place: int) -> int:
        number, index = divmod(place, _PIECE_SIZE)
        return self.pieces[number][2 * index + 1]

    def append(self, digest: int, time: int) -> None:
        number = self.end // _PIECE_SIZE
        if number not in self.pieces:
            self.pieces[number] = array("q")
        self.pieces[number].extend((digest, time))
        self.places[digest] = self.end
        self.end += 1
        self.changed.add(number)

    def trim(self, length: int) -> None:
        while (len(self.pieces) - 2) * _PIECE_SIZE > length:
            number = next(iter(self.pieces))
            for digest in self.pieces.pop(number)[::2]:
                if self.places.get(digest, -1) // _PIECE_SIZE == number:
                    del self.places[digest]
            self.changed.add(number)


class Seen:
    """The values that one task has lately seen, by which all its feeds drop duplicates: a Share."""

    def __init__(
        self,
        last_rows: LastRows | None = None,
        births: Births | None = None,
        keys: KeyMemory | None = None,
    ) -> None:
        """These travel with it to the feeds, but are Shares of their own."""
        self.births = births or Births()
        self.keys = keys or KeyMemory()
        self.last_rows = last_rows or LastRows()
        self.logs: dict[str, _Log] = {}

    def draft(self) -> "Seen":
        """For a rehearsal, which must find the same fields as the real run, and change nothing."""
        return Seen(births=self.births.draft(), keys=self.keys.draft())

    def with_births(self, births: Births) -> "Seen":
        """The same memory of all else."""
        other = copy(self)
        other.births = births
        return other

    def repeats(self, feed: str, within: int | None, remember: int, digest: int, time: int) -> bool:
        """Whether these values came before. They are known until `remember` others follow."""
        log = self._log(self.keys.id_of(feed))
        place = log.places.get(digest)
        margin = remember // 4
        repeat = False
        if place is not None:
            first_time = log.time_at(place)
            if repeat := within is None or abs(time - first_time) <= within:
                if log.end - place <= margin:
                    return True
                time = first_time
        log.append(digest, time)
        log.trim(remember + margin)
        return repeat

    def is_twin(self, feed: str, values: Any, form: bool, time: int, within: int) -> bool:
        """For events that come in two forms: whether this one has just come in the other."""
        log = self._log(f"{self.keys.id_of(feed)}.twins")
        place = log.places.get(digest([values, not form]))
        if place is not None and abs(time - log.time_at(place)) <= within:
            return True
        log.append(digest([values, form]), time)
        log.trim(_TWINS_REMEMBERED)
        return False

    def _log(self, name: str) -> _Log:
        return self.logs.get(name) or self.logs.setdefault(name, _Log())

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for key in sorted(pieces):
            feed, _, number = key.decode().partition("/")
            log = self._log(feed)
            log.end = int(number) * _PIECE_SIZE
            stored = _PIECE.decode(pieces[key])
            for digest, time in zip(stored[::2], stored[1::2], strict=True):
                log.append(digest, time)
            log.changed.clear()

    def changes(self) -> Changes:
        changes: Changes = []
        for feed, log in self.logs.items():
            for number in sorted(log.changed):
                piece = log.pieces.get(number)
                key = f"{feed}/{number:012}".encode()
                changes.append((key, _PIECE.encode(piece.tolist()) if piece else None))
            log.changed.clear()
        return changes


def merged_memory(memories: Sequence[Mapping[bytes, bytes]]) -> dict[bytes, bytes]:
    """The pieces of one memory that knows what each of these does, and forgets the oldest first."""
    by_log: defaultdict[str, list[list[tuple[int, int]]]] = defaultdict(list)
    for pieces in memories:
        (one := Seen()).restore(pieces)
        for name, log in one.logs.items():
            entries = (zip(it[::2], it[1::2], strict=True) for it in log.pieces.values())
            by_log[name].append(list(chain.from_iterable(entries)))
    merged = Seen()
    for name, logs in by_log.items():
        log = merged.logs[name] = _Log()
        for entry in heapq.merge(*logs, key=itemgetter(1)):
            log.append(*entry)
    return {key: piece for key, piece in merged.changes() if piece}
