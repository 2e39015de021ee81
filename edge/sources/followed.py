"""One file that `tail` follows, and the place in it that is stored. Every method blocks."""

import time
from zlib import crc32

from msgspec import Struct

from edge.sources.framing import Framer, Overlong
from edge.sources.rotation import PlainFile

_SAMPLE_BYTES = 512


class FilePosition(Struct, array_like=True):
    """How far a tailed file has been read, with a checksum by which to know it again."""

    name: bytes  # As the source's path found it. Its rotated copies keep that name here.
    inode: int
    position: int = 0
    check: int = 0
    skipping: bool = False  # The position is within a line that was refused.
    modified: int = 0  # The file's time when it was last read, if that is known.
    damaged: bool = False  # It is compressed, and its end cannot be read.
    head: str = ""  # The table's head that is in force, if another has followed its first.

    def is_in(self, file: PlainFile) -> bool:
        """Whether the file starts with what has been read."""
        return _check(file, self.position) == self.check


def _check(file: PlainFile, position: int) -> int:
    size = min(position, _SAMPLE_BYTES)
    return crc32(file.read(size, 0) + file.read(size, position - size))


class Followed:
    """An open file that is being tailed, which gives the lines after its position."""

    def __init__(self, key: str, place: FilePosition, file: PlainFile, limit: int) -> None:
        self.key = key
        self.place = place
        self.file = file
        self.grew_at = time.monotonic()
        self.caught_up_at: float | None = None  # None while it has bytes that we have not read.
        self._framer = Framer(b"\n", limit, place.skipping)

    @property
    def is_deleted(self) -> bool:
        return not self.file.status().st_nlink

    def switch_to(self, file: PlainFile) -> None:
        self.file.close()
        self.file, self.place.inode = file, file.status().st_ino

    def read(self, most: int, to_the_end: bool) -> list[bytes | Overlong] | None:
        """None when there is nothing new. `to_the_end` takes a last line with no newline."""
        place, framer = self.place, self._framer
        offset = place.position + framer.held
        data = self.file.read(most, offset)
        if not place.is_in(self.file):
            return None
        self.caught_up_at = None if data else time.monotonic()
        if not (data or (to_the_end and framer.held)):
            return None
        if data:
            self.grew_at = time.monotonic()
        frames = framer.feed(data) if data else framer.finish()
        place.position = offset + len(data) - framer.held
        place.check, place.skipping = _check(self.file, place.position), framer.is_skipping
        place.modified = self.file.status().st_mtime_ns
        return frames
