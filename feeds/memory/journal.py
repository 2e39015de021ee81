"""A bounded mapping that is stored as a log, so that a commit writes one piece for many keys.

Each piece holds the entries that changed in a few commits, and a later piece overrides an earlier
one. When the log has grown to twice the mapping, it is written afresh.
"""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, Generic, TypeVar

from msgspec import Raw

from models.shares import Changes
from models.versioned import Codec

K = TypeVar("K")
V = TypeVar("V")

_PIECE_ENTRIES = 256
_REMOVED = b"\xc0"  # None, in MessagePack.


class Journal(Generic[K, V]):
    """A bounded mapping that a task stores as a log of its changes: a Share.

    Whoever changes a value in place must also put it in `changed`.
    """

    largest_piece = 4096  # Entries.

    def __init__(
        self, key: Any, value: Any, limit: int, last_used: Callable[[V], int], prefix: bytes = b""
    ) -> None:
        """Past `limit` entries, the tenth that were used longest ago are forgotten."""
        self.entries: dict[K, V] = {}
        self.changed: dict[K, V | None] = {}
        stored = Raw if value is Raw else value | None
        self._codec: Codec[dict[K, V | None]] = Codec("journal", dict[key, stored])  # type: ignore[valid-type]
        self._limit, self._last_used, self._prefix = limit, last_used, prefix
        self._open: dict[K, V | None] = {}  # The last piece, while it has room.
        self._closed = 0  # How many pieces are before that one,
        self._logged = 0  # and how many entries they hold.

    def put(self, key: K, value: V) -> None:
        entries = self.entries
        if len(entries) >= self._limit and key not in entries:
            by_age = sorted(entries, key=lambda each: (self._last_used(entries[each]), each))
            for stale in by_age[: self._limit // 10 + 1]:
                self.remove(stale)
        entries[key] = self.changed[key] = value

    def remove(self, key: K) -> None:
        if self.entries.pop(key, None) is not None:
            self.changed[key] = None

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for name in sorted(name for name in pieces if name.startswith(self._prefix)):
            piece = self._codec.decode(pieces[name])
            self._closed, self._logged = self._closed + 1, self._logged + len(piece)
            for key, value in piece.items():
                if value is None:
                    self.entries.pop(key, None)
                else:
                    self.entries[key] = value

    def changes(self) -> Changes:
        if not self.changed:
            return []
        stored = self._closed + bool(self._open)
        if self._logged > 2 * len(self.entries) + _PIECE_ENTRIES:
            self._open, self._closed, self._logged = dict(self.entries), 0, 0
        else:
            self._open |= self.changed
        self.changed.clear()
        changes: Changes = []
        entries, self._open = iter(self._open.items()), {}
        while piece := dict(islice(entries, self.largest_piece)):
            changes.append((self._name(self._closed), self._codec.encode(piece)))
            if len(piece) < _PIECE_ENTRIES:
                self._open = piece
            else:
                self._closed, self._logged = self._closed + 1, self._logged + len(piece)
        unused = range(self._closed + bool(self._open), stored)
        return changes + [(self._name(number), None) for number in unused]

    def _name(self, number: int) -> bytes:
        return b"%b%08d" % (self._prefix, number)


def stored_entries(pieces: Mapping[bytes, bytes], prefix: bytes) -> dict[Any, Raw]:
    """Those of any journal, with their values left as they are stored."""
    journal = _untyped(prefix)
    journal.restore(pieces)
    return {key: value for key, value in journal.entries.items() if bytes(value) != _REMOVED}


def stored_afresh(entries: Mapping[Any, Raw], prefix: bytes) -> dict[bytes, bytes]:
    journal = _untyped(prefix)
    journal.changed.update(entries)
    return {name: piece for name, piece in journal.changes() if piece}


def _untyped(prefix: bytes) -> Journal[Any, Raw]:
    journal: Journal[Any, Raw] = Journal(Any, Raw, 0, len, prefix)
    journal.largest_piece = _PIECE_ENTRIES  # Its values may be large.
    return journal
