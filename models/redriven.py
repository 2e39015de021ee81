"""The dead letters that a task has taken back, remembered for as long as Kafka has them. Pure."""

from collections.abc import Mapping

import msgspec

from models.notices import Redrive
from models.shares import Changes

REDRIVEN_TABLE = "redriven"
_VERSION = b"\x01"


def read_piece(key: bytes, value: bytes) -> tuple[str, int, int | None]:
    """A letter's id, when it was redriven and, if that is kept, the offset of the request."""
    time, _, offset = value[len(_VERSION) :].partition(b" ")
    return msgspec.json.decode(key), int(time), int(offset) if offset else None


class RedrivenIds:
    """The stored ids of redriven dead letters, by which a repeated request is ignored."""

    def __init__(self) -> None:
        self._taken: dict[str, tuple[int, int | None]] = {}
        self._changed: set[str] = set()
        self._oldest = 0

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for id_, time, offset in map(read_piece, pieces, pieces.values()):
            self._taken[id_] = time, offset

    def changes(self) -> Changes:
        changed, self._changed = self._changed, set()
        return [(msgspec.json.encode(id_), self._piece(id_)) for id_ in changed]

    def take(self, request: Redrive, now: int, offset: int | None = None) -> bool:
        """True for a letter's first request. Given its offset, that one may be read again."""
        self._forget_before(request.oldest)
        if known := self._taken.get(request.letter.id):
            return offset is not None and known[1] == offset
        if 0 < request.written < self._oldest:
            return False  # It has left Kafka since it was listed, so it may be forgotten here.
        # Never before the letter's own time, whatever the clocks, or it would be forgotten early.
        self._taken[request.letter.id] = max(now, request.written), offset
        return True

    def finish(self, letter_id: str) -> None:
        """Store that it was taken, with the next commit."""
        self._changed.add(letter_id)

    def _forget_before(self, oldest: int) -> None:
        if oldest > self._oldest:
            self._oldest = oldest
            for id_ in [id_ for id_, (time, _) in self._taken.items() if time < oldest]:
                del self._taken[id_]
                self._changed.add(id_)

    def _piece(self, letter_id: str) -> bytes | None:
        if not (taken := self._taken.get(letter_id)):
            return None
        return _VERSION + b" ".join(b"%d" % part for part in taken if part is not None)
