"""The dead letters that a task has taken back, remembered for as long as Kafka has them. Pure."""

from collections.abc import Mapping

import msgspec

from models.notices import Redrive
from models.shares import Changes, PendingChanges

REDRIVEN_TABLE = "redriven"
_VERSION = b"\x01"

_Taken = tuple[int, int | None]  # When, and the offset of the request if that is kept.


def read_piece(key: bytes, value: bytes) -> tuple[str, int, int | None]:
    """A letter's id, when it was redriven and, if that is kept, the offset of the request."""
    time, _, offset = value[len(_VERSION) :].partition(b" ")
    return msgspec.json.decode(key), int(time), int(offset) if offset else None


class RedrivenIds:
    """The stored ids of redriven dead letters, by which a repeated request is ignored."""

    def __init__(self) -> None:
        self._taken: dict[str, _Taken] = {}
        self._pending = PendingChanges[str, _Taken](msgspec.json.encode, _piece)
        self._oldest = 0

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for id_, time, offset in map(read_piece, pieces, pieces.values()):
            self._taken[id_] = time, offset

    def changes(self) -> Changes:
        return self._pending.take()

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
        if taken := self._taken.get(letter_id):
            self._pending.put(letter_id, taken)

    def _forget_before(self, oldest: int) -> None:
        if oldest > self._oldest:
            self._oldest = oldest
            for id_ in [id_ for id_, (time, _) in self._taken.items() if time < oldest]:
                del self._taken[id_]
                self._pending.delete(id_)


def _piece(taken: _Taken) -> bytes:
    return _VERSION + b" ".join(b"%d" % part for part in taken if part is not None)
