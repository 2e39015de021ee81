"""A log's rotated copies: what they are called, their order, and how to read a compressed one."""

import bz2
import gzip
import lzma
import os
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from edge.sources.table_heads import HEAD_BYTES

_CHUNK_BYTES = 2**16
_LOOK_BACK_BYTES = 2**21  # More than the longest line, which a reader may hold unfinished.


def _open_zstd(file: IO[bytes]) -> Any:
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)


def _open_zip(file: IO[bytes]) -> Any:
    archive = zipfile.ZipFile(file)
    return archive.open(archive.infolist()[0])


_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zip": _open_zip,
}
COMPRESSED = tuple(_OPENERS)


class PlainFile:
    """An open file that is read by offset."""

    is_damaged = False

    def __init__(self, path: Path | str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)

    def read(self, size: int, offset: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def status(self) -> os.stat_result:
        return os.fstat(self.descriptor)

    def close(self) -> None:
        os.close(self.descriptor)


class CompressedFile(PlainFile):
    """A compressed file, whose content is read by offset.

    It can give the start, and otherwise only what is near or after the last place read.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = os.fdopen(self.descriptor, "rb", closefd=False)
        self._open = _OPENERS[path.suffix]
        self._stream: Any = None
        self._buffer, self._end = bytearray(), 0
        self._unpack_to(HEAD_BYTES)
        self._start = bytes(self._buffer[:HEAD_BYTES])

    def read(self, size: int, offset: int) -> bytes:
        if offset + size <= HEAD_BYTES:
            return self._start[offset : offset + size]
        self._unpack_to(offset + size)
        index = offset - (self._end - len(self._buffer))
        return bytes(self._buffer[index : index + size])

    def _unpack_to(self, end: int) -> None:
        while self._end < end and (chunk := self._next_chunk()):
            self._buffer += chunk
            self._end += len(chunk)
            del self._buffer[:-_LOOK_BACK_BYTES]

    def _next_chunk(self) -> bytes:
        try:
            self._stream = self._stream or self._open(self._file)
            return b"" if self.is_damaged else bytes(self._stream.read1(_CHUNK_BYTES))
        except Exception as error:  # Each library has errors of its own for bad data.
            if isinstance(error, OSError) and error.errno:
                raise
            self.is_damaged = True
            return b""


def open_file(path: Path) -> PlainFile:
    return CompressedFile(path) if path.suffix in _OPENERS else PlainFile(path)


class Rotated(NamedTuple):
    """One rotated copy of a log file."""

    path: Path
    inode: int
    modified: int


def rotations_of(live: Path) -> list[Rotated]:
    """Oldest first. Names give the order where they can, as compressing may change a time."""
    name, stem, suffix = map(re.escape, (live.name, live.stem, live.suffix))
    date = r"(?P<date>(?:20\d\d-?\d\d-?\d\d|\d{10})[\d._:T-]*)"
    ways = (
        rf"{name}[._-]{date}",
        rf"{stem}[._-]{date}{suffix}",
        rf"{name}\.(?P<age>\d{{1,4}})",
        rf"{name}(?:[._-]\d+|\.old|\.bak)?",
        rf"{stem}\.\d{{1,4}}{suffix}",
    )
    found: dict[str, tuple[Rotated, dict[str, str]]] = {}
    with suppress(FileNotFoundError), os.scandir(live.parent) as listing:
        for entry in sorted(listing, key=lambda entry: entry.name):
            path = Path(entry)
            plain = path.stem if path.suffix in _OPENERS else path.name
            fit = next(filter(None, (re.fullmatch(way, plain) for way in ways)), None)
            # A file that is being compressed is there twice, and the plain one comes first.
            if fit and path != live and plain not in found:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    found[plain] = Rotated(path, status.st_ino, status.st_mtime_ns), fit.groupdict()
    return _in_order(list(found.values()))


def _in_order(found: list[tuple[Rotated, dict[str, str]]]) -> list[Rotated]:
    """Each way of naming has its own order, and takes the places that its files' times give it."""
    found.sort(key=lambda each: each[0].modified)
    for part, order in (("age", lambda text: [-int(text)]), ("date", _numbers_in)):
        places = [index for index, (_, parts) in enumerate(found) if part in parts]
        named = sorted((order(found[index][1][part]), index) for index in places)
        for index, each in zip(places, [found[index] for _, index in named], strict=True):
            found[index] = each
    return [rotated for rotated, _ in found]


def _numbers_in(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
