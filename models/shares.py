"""One task's share of a table, as the runtime stores and restores it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Generic, Protocol, TypeVar

K = TypeVar("K")
V = TypeVar("V")

Changes = list[tuple[bytes, bytes | None]]  # None deletes the piece.


def applied(pieces: dict[bytes, bytes], changes: Changes) -> dict[bytes, bytes]:
    """They are changed in place, as a commit would change what is stored."""
    for key, piece in changes:
        if piece is None:
            pieces.pop(key, None)
        else:
            pieces[key] = piece
    return pieces


class Share(Protocol):
    """One task's part of a table: state that is stored as keyed pieces in a compacted topic."""

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        """Called once, before anything else."""

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        """The pieces that changed since the last call."""


class PendingChanges(Generic[K, V]):
    """What a share has put or deleted since its last commit.

    A value is encoded only when it is taken, so what is changed in it until then is stored too.
    """

    def __init__(self, encode_key: Callable[[K], bytes], encode: Callable[[V], bytes]) -> None:
        self._encode_key = encode_key
        self._encode = encode
        self._values: dict[K, V | None] = {}
        self._never_stored: set[K] = set()

    def __len__(self) -> int:
        return len(self._values)

    def put(self, key: K, value: V, *, is_new: bool = False) -> None:
        """A key that `is_new` to the share, and is deleted before the commit, is never written."""
        if is_new and key not in self._values:
            self._never_stored.add(key)
        self._values[key] = value

    def delete(self, key: K) -> None:
        if key in self._never_stored:
            self._never_stored.remove(key)
            del self._values[key]
        else:
            self._values[key] = None

    def take(self) -> Changes:
        if not self._values:
            return []
        values, self._values, self._never_stored = self._values, {}, set()
        return [
            (self._encode_key(key), None if value is None else self._encode(value))
            for key, value in values.items()
        ]
