"""One task's share of a table, as the runtime stores and restores it."""

from collections.abc import Iterable, Mapping
from typing import Protocol

Changes = list[tuple[bytes, bytes | None]]  # None deletes the piece.


class Share(Protocol):
    """One task's part of a table: state that is stored as keyed pieces in a compacted topic."""

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        """Called once, before anything else."""

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        """The pieces that changed since the last call."""
