"""What the feeds remember of each key at each edge, for `hold` and for consecutive repeats."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

from msgspec import Struct

from feeds.memory.held_before import HeldBefore
from feeds.memory.journal import Journal
from models.readings import Beat
from models.shares import Changes

MAX_KEYS = 250_000  # Of one feed, in one partition.
_PIECE_KEYS = 256  # A key may hold many values, and a piece must fit in a Kafka record.
HELD, PREVIOUS, LISTENED = "held", "previous", "listened"


class OlderRun(Struct, array_like=True, gc=False):
    """A run of older readings of one key: a backlog, or the first after its clock stepped back."""

    values: dict[str, Any]
    first_time: int
    first_received: int
    time: int
    received: int
    messages: int = 1


class HeldValues(Struct, array_like=True, omit_defaults=True, gc=False):
    """One key's last values, and when it was last heard."""

    values: dict[str, Any]  # By the tags of the fields.
    time: int  # Of its newest reading.
    received: int  # Of its last.
    source: str
    listened: int  # How long that source had listened by then.
    times: dict[str, int] = {}  # Of each value, in a feed that has several inputs.
    older: OlderRun | None = None


class PreviousReading(Struct, array_like=True, gc=False):
    """A key's last reading that was kept."""

    digest: int
    time: int
    received: int


class ListeningTime(Struct, array_like=True, gc=False):
    """How long one edge's source had listened at its last heartbeat, counted from the epoch."""

    listened: int
    received: int  # The heartbeat's time.


_ENTRIES = {HELD: HeldValues, PREVIOUS: PreviousReading, LISTENED: ListeningTime}


class KeyMemory:
    """A journal for each feed and kind of entry: a Share. An entry is replaced, never changed."""

    def __init__(
        self, in_use: Iterable[tuple[str, str]] = (), id_of: Callable[[str], str] = str
    ) -> None:
        """What is stored for other pairs of kind and feed than those `in_use` is deleted.

        Readings that passed while a feed did not hold would otherwise leave its memory wrong.
        `id_of` gives the name that a feed's entries are stored under, which outlives a rename.
        """
        self._in_use, self.id_of = list(in_use), id_of
        self._journals: dict[tuple[str, str], Journal[str, Any]] = {}
        self._unused: list[bytes] = []
        self._original: KeyMemory | None = None
        self.held_before: dict[str, HeldBefore] = {}  # By feed, in a replay of part of history.

    def draft(self) -> "KeyMemory":
        """A memory that reads this one, and whose changes are thrown away."""
        draft = KeyMemory()
        draft._original, draft.held_before = self, self.held_before
        return draft

    def get(self, kind: str, feed: str, key: str) -> Any:
        entry = self._journal(kind, feed).entries.get(key)
        return self._original.get(kind, feed, key) if entry is None and self._original else entry

    def put(self, kind: str, feed: str, key: str, entry: Any) -> None:
        self._journal(kind, feed).put(key, entry)

    def take_beat(self, feed: str, beat: Beat, sources: Mapping[str, str]) -> None:
        """`sources` has their ids by name."""
        for source in filter(beat.listened.__contains__, sources):
            last = self.get(LISTENED, feed, key := f"{beat.edge}/{sources[source]}")
            listened = last.listened + beat.listened[source] if last else beat.time
            self.put(LISTENED, feed, key, ListeningTime(listened, beat.time))

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for kind, feed in self._in_use:
            self._journal(kind, feed).restore(pieces)
        prefixes = tuple(self._prefix(*each) for each in self._in_use)
        self._unused = [name for name in pieces if not name.startswith(prefixes)]

    def changes(self) -> Changes:
        changes: Changes = [(name, None) for name in self._unused]
        self._unused = []
        return changes + [each for journal in self._journals.values() for each in journal.changes()]

    def _journal(self, kind: str, feed: str) -> Journal[str, Any]:
        if (journal := self._journals.get((kind, feed))) is None:
            journal = self._journals[kind, feed] = Journal(
                str, _ENTRIES[kind], MAX_KEYS, attrgetter("received"), self._prefix(kind, feed)
            )
            journal.largest_piece = _PIECE_KEYS
        return journal

    def _prefix(self, kind: str, feed: str) -> bytes:
        return f"{self.id_of(feed)}/{kind}/".encode()
