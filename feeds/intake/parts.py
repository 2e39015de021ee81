"""Joins the parts of large messages."""

from collections.abc import Mapping

from feeds.intake.epochs import key_of
from models.raw import MESSAGE, Message, MessagePart
from models.shares import Changes, PendingChanges
from models.versioned import UnreadableRecord

_MOST_PARTS = 1_000  # Far more than the largest message has.
_MOST_SET_ASIDE = 4  # Messages of one epoch.


class PartialMessages:
    """The parts of large messages that are not yet whole: a Share.

    A message whose parts come in their turn goes by its edge and epoch. One that a hole runs
    through is *set aside*, and goes by the sequence number of its first part too.
    """

    def __init__(self) -> None:
        self._chunks: dict[bytes, dict[int, bytes]] = {}
        self._pending = PendingChanges[bytes, bytes](bytes, bytes)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for key, chunk in pieces.items():
            self._chunks.setdefault(key[:-4], {})[int.from_bytes(key[-4:])] = chunk

    def changes(self) -> Changes:
        return self._pending.take()

    def add(
        self,
        edge: str,
        epoch: int,
        sequence: int,
        part: MessagePart,
        *,
        in_turn: bool,
        has_holes: bool,
    ) -> Message | None:
        """Gives the message that it completes. It is `in_turn` unless it fills a hole."""
        if not 0 <= part.index < part.count <= _MOST_PARTS:
            raise UnreadableRecord("damaged raw record: a part's number is impossible")
        key = key_of(edge, epoch)
        if in_turn and part.index != len(self._chunks.get(key, ())):
            self._drop(key)
        if not in_turn or part.index != len(self._chunks.get(key, ())):
            if in_turn and not has_holes:
                return None  # Its start will never come.
            key = self._aside(edge, epoch, sequence - part.index)
        if len(self._chunks.get(key, ())) < part.count - 1:
            self._put(key, part.index, part.chunk)
            return None
        chunks = self._drop(key) | {part.index: part.chunk}
        message = MESSAGE.decode(b"".join(chunks[index] for index in sorted(chunks)))
        message.received += part.shift
        return message

    def interrupt(self, edge: str, epoch: int, next_sequence: int, *, may_resume: bool) -> None:
        """The entry of that number has not come in its turn."""
        if (chunks := self._drop(key_of(edge, epoch))) and may_resume:
            key = self._aside(edge, epoch, next_sequence - len(chunks))
            for index, chunk in chunks.items():
                self._put(key, index, chunk)

    def forget(self, edge: str, epoch: int) -> None:
        for key in (key_of(edge, epoch), *self._set_aside(edge, epoch)):
            self._drop(key)

    def _aside(self, edge: str, epoch: int, start: int) -> bytes:
        key = f"aside/{epoch}.{start:020}/{edge}".encode()
        if key not in self._chunks:
            for oldest in self._set_aside(edge, epoch)[: 1 - _MOST_SET_ASIDE]:
                self._drop(oldest)
        return key

    def _set_aside(self, edge: str, epoch: int) -> list[bytes]:
        start, name = b"aside/%d." % epoch, edge.encode()
        return sorted(
            k for k in self._chunks if k.startswith(start) and k.split(b"/", 2)[2] == name
        )

    def _put(self, key: bytes, index: int, chunk: bytes) -> None:
        self._chunks.setdefault(key, {})[index] = chunk
        self._pending.put(key + index.to_bytes(4), chunk, is_new=True)

    def _drop(self, key: bytes) -> dict[int, bytes]:
        chunks = self._chunks.pop(key, {})
        for index in chunks:
            self._pending.delete(key + index.to_bytes(4))
        return chunks
