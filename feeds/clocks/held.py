"""The readings that a feed holds back until it knows whether their device's clock has stepped."""

from collections.abc import Iterator, Mapping
from itertools import count

from msgspec import Struct

from models.identities import Identities
from models.readings import Reading
from models.shares import Changes, PendingChanges
from models.versioned import Codec

MAX_HELD_READINGS = 10_000  # Of one key.
MAX_HELD_BYTES = 32 * 2**20  # Of one feed, in one partition.


class SuspectReading(Struct, array_like=True, gc=False):
    """A late reading that is held until it is known whether its device's clock stepped."""

    key: str  # In the feed that holds it, from which the reading's own may derive.
    listened: int
    reading: Reading


HELD: Codec[SuspectReading] = Codec("held reading", SuspectReading)


class SuspectReadings:
    """One feed's held readings: by key, encoded, and each in a piece of its own."""

    def __init__(self, prefix: bytes, identities: Identities) -> None:
        self._identities = identities
        self._prefix = prefix
        self._by_key: dict[str, dict[bytes, bytes]] = {}
        self._bytes = 0
        self._numbers = count()
        self._pending = PendingChanges[bytes, bytes](bytes, bytes)

    @property
    def keys(self) -> list[str]:
        return list(self._by_key)

    def has_room(self, key: str) -> bool:
        return self._bytes < MAX_HELD_BYTES and len(self._by_key.get(key, ())) < MAX_HELD_READINGS

    def add(self, held: SuspectReading) -> None:
        name = b"%b%016d" % (self._prefix, next(self._numbers))
        piece = HELD.encode(held)
        self._pending.put(name, piece, is_new=True)
        self._keep(held.key, name, piece)

    def release(self, key: str, listened: int | None) -> Iterator[Reading]:
        """Heartbeats have overtaken them, so their listening time is counted back from the last."""
        for name, piece in self._by_key.pop(key, {}).items():
            self._bytes -= len(piece)
            self._pending.delete(name)
            held = HELD.decode(piece)
            held.reading.meta.listened -= 0 if listened is None else listened - held.listened
            yield self._identities.reading(held.reading)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for name in sorted(name for name in pieces if name.startswith(self._prefix)):
            self._keep(HELD.decode(pieces[name]).key, name, pieces[name])
            self._numbers = count(int(name.removeprefix(self._prefix)) + 1)

    def changes(self) -> Changes:
        return self._pending.take()

    def _keep(self, key: str, name: bytes, piece: bytes) -> None:
        self._by_key.setdefault(key, {})[name] = piece
        self._bytes += len(piece)
