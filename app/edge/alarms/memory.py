"""The little history that an edge keeps: each key's last reading, and the last row of some rules.

It stands in for Kafka where a rule is edited, and where `latest` and `nearest` start again.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

from models.readings import READING, Reading
from models.shares import Changes, PendingChanges
from models.versioned import Codec

T = TypeVar("T")

_MOST_KEYS = 10_000
_LARGEST_BYTES = 4096


class Newest(Generic[T]):
    """The newest value of each key, in each of several groups: a Share."""

    def __init__(self, codec: Codec[T], time_of: Callable[[T], int]) -> None:
        self._codec, self._time_of = codec, time_of
        self._stored: dict[bytes, tuple[int, bytes]] = {}  # The last to be put comes last.
        self._pending = PendingChanges[bytes, bytes](bytes, bytes)

    def __iter__(self) -> Iterator[tuple[str, str, T]]:
        """Each group, key and value, oldest first."""
        for name, (_, piece) in sorted(self._stored.items(), key=lambda each: each[1][0]):
            group, _, key = name.decode().partition("/")
            yield group, key, self._codec.decode(piece)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        timed = ((self._time_of(self._codec.decode(it)), name, it) for name, it in pieces.items())
        self._stored = {name: (time, piece) for time, name, piece in sorted(timed)}

    def changes(self) -> Changes:
        return self._pending.take()

    def put(self, group: str, key: str, value: T) -> None:
        name, time = f"{group}/{key}".encode(), self._time_of(value)
        if name in self._stored and time < self._stored[name][0]:
            return
        self.forget(group, key)
        if len(piece := self._codec.encode(value)) <= _LARGEST_BYTES:
            self._stored[name] = time, piece
            self._pending.put(name, piece)
        if len(self._stored) > _MOST_KEYS:
            self.forget(*next(iter(self._stored)).decode().split("/", 1))

    def forget(self, group: str, key: str) -> None:
        if self._stored.pop(name := f"{group}/{key}".encode(), None):
            self._pending.delete(name)


def last_readings() -> Newest[Reading]:
    """Its groups are the feeds' ids."""
    return Newest(READING, lambda reading: reading.time)
