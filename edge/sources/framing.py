"""Cuts a stream of bytes into frames, however it was split, in bounded memory."""

from typing import NamedTuple

_SAMPLE_BYTES = 1000


class Overlong(NamedTuple):
    """A frame over the limit. It is reported once, as soon as that is certain, and skipped."""

    start: bytes


class Framer:
    """Splits a stream of bytes at a delimiter.

    With no delimiter, the whole stream is one frame. Blank frames are left out.
    """

    __slots__ = ("_buffer", "_delimiter", "_limit", "_skipping")

    def __init__(self, delimiter: bytes | None, limit: int, skipping: bool = False) -> None:
        self._delimiter = delimiter
        self._limit = limit
        self._buffer = bytearray()
        self._skipping = skipping

    @property
    def held(self) -> int:
        return len(self._buffer)

    @property
    def unfinished(self) -> bytes:
        return bytes(self._buffer)

    @property
    def is_skipping(self) -> bool:
        return self._skipping

    def feed(self, data: bytes) -> list[bytes | Overlong]:
        buffer, delimiter = self._buffer, self._delimiter
        overlap = len(delimiter) - 1 if delimiter else 0  # A delimiter may be split too.
        searched = max(0, len(buffer) - overlap)
        buffer += data
        frames: list[bytes | Overlong] = []
        if delimiter and buffer.find(delimiter, searched) >= 0:
            *whole, rest = bytes(buffer).split(delimiter)
            buffer[:] = rest
            frames = self._frames(whole[1:] if self._skipping else whole)
            self._skipping = False
        if not self._skipping and len(buffer) > self._limit + overlap:
            frames.append(Overlong(bytes(buffer[: min(self._limit, _SAMPLE_BYTES)])))
            self._skipping = True
        if self._skipping:
            del buffer[: max(0, len(buffer) - overlap)]
        return frames

    def finish(self) -> list[bytes | Overlong]:
        """At the end of the stream, what is left is a frame."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        return [] if self._skipping else self._frames([rest])

    def abandon(self) -> bytes:
        """Give up the unfinished frame, and skip the rest of it. Returns its start, if any."""
        start = b"" if self._skipping else bytes(self._buffer[:_SAMPLE_BYTES])
        self._skipping = True
        self.feed(b"")
        return start

    def _frames(self, pieces: list[bytes]) -> list[bytes | Overlong]:
        limit, sample = self._limit, min(self._limit, _SAMPLE_BYTES)
        suffix = b"\r" if self._delimiter == b"\n" else b""
        return [
            Overlong(piece[:sample]) if len(piece) > limit else piece.removesuffix(suffix)
            for piece in pieces
            if len(piece) > limit or (piece and not piece.isspace())
        ]
