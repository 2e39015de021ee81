"""Follows files as they grow. A file's position is stored with the lines before it.

A file is known by its inode and by the bytes at its start and just before our position. So we can
finish one that was renamed or copied away, even while the edge was stopped, and are not misled by
one that was emptied, or by an inode that was used again.
"""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct, msgpack

from clients.threads import start_thread
from edge.line import Cursors, Line
from edge.sources.folder import HEADER_BYTES, Folder, Version, first_line, watch
from edge.sources.framing import Framer, Overlong
from models.config.sources import FileSource
from models.raw import Message

_MAX_LINE_BYTES = 2**20
_SAMPLE_BYTES = 512
_LINGER_S = 30  # A writer may go on with a rotated file until it is told to open the new one.
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_PREFIX = "tail/"


class _Place(Struct, array_like=True):
    name: bytes
    inode: int
    position: int = 0
    check: int = 0
    skipping: bool = False  # The position is within a line that was refused.


def _check(file: int, position: int) -> int:
    size = min(position, _SAMPLE_BYTES)
    return crc32(os.pread(file, size, 0) + os.pread(file, size, position - size))


class _Followed:
    def __init__(self, key: str, place: _Place, file: int, limit: int) -> None:
        self.key = key
        self.place = place
        self.file = file
        self.grew_at = time.monotonic()
        self._framer = Framer(b"\n", limit, place.skipping)

    def is_continued_by(self, file: int) -> bool:
        place = self.place
        return (
            os.fstat(file).st_size >= place.position and _check(file, place.position) == place.check
        )

    def switch_to(self, file: int) -> None:
        os.close(self.file)
        self.file, self.place.inode = file, os.fstat(file).st_ino

    def read(self, most: int, to_the_end: bool) -> list[bytes | Overlong] | None:
        """None when there is nothing new. `to_the_end` takes a last line with no newline."""
        place, framer = self.place, self._framer
        offset = place.position + framer.held
        data = os.pread(self.file, most, offset)
        if not self.is_continued_by(self.file) or not (data or (to_the_end and framer.held)):
            return None
        if data:
            self.grew_at = time.monotonic()
        frames = framer.feed(data) if data else framer.finish()
        place.position = offset + len(data) - framer.held
        place.check, place.skipping = _check(self.file, place.position), framer.is_skipping
        return frames


class _Step(NamedTuple):
    """Lines of one file, and the cursors to store with them."""

    cursors: Cursors
    name: str = ""
    header: dict[str, str] | None = None
    frames: Sequence[bytes | Overlong] = ()


async def run(source: FileSource, line: Line) -> None:
    folder = Folder(source.path, line.spool_path)
    tails = _Tails(source, line, folder)
    try:
        async for files in watch(folder, line, source.every):
            try:
                await _catch_up(tails, files, line)
            except OSError as error:
                # A stale handle never mends, so the files are found again by what was stored.
                line.down(folder.problem(error))
                start_thread(tails.close)
                tails = _Tails(source, line, folder)
    finally:
        start_thread(tails.close)


async def _catch_up(tails: "_Tails", files: dict[str, Version], line: Line) -> None:
    def message(frame: bytes | Overlong, step: _Step) -> Message:
        if isinstance(frame, Overlong):
            reason = f"a line is over the limit of {tails.limit:,} bytes; send it without `tail`"
            return line.refusal(reason, frame.start, step.name)
        return line.message(frame, step.name, None, step.header)

    steps = tails.steps(files)
    while True:
        step = await line.fetch(tails.next_of, steps)
        if tails.problem:
            line.down(tails.problem)
        else:
            line.up()
        if step is None:
            return
        await line.put_in_turn([message(frame, step) for frame in step.frames], step.cursors)


class _Tails:
    """The followed files. Every method blocks, and so none is called on the event loop."""

    def __init__(self, source: FileSource, line: Line, folder: Folder) -> None:
        self.limit = min(_MAX_LINE_BYTES, line.max_bytes)
        self.problem: str | None = None
        self._settle_s = source.settle / 1000
        self._batch_bytes = line.batch_bytes
        self._folder = folder
        self._in_use = threading.Lock()  # A cancelled step runs on in its thread.
        self._followed: list[_Followed] = []  # Oldest first.
        self._unopened = {
            key: msgpack.decode(value, type=_Place)
            for key, value in sorted(line.cursors.items())
            if key.startswith(_PREFIX)
        }

    def close(self) -> None:
        with self._in_use:
            for each in self._followed:
                with suppress(OSError):
                    os.close(each.file)

    def next_of(self, steps: Iterator[_Step]) -> _Step | None:
        with self._in_use:
            return next(steps, None)

    def steps(self, files: dict[str, Version]) -> Iterator[_Step]:
        # A share that is not mounted looks like an empty folder, so there no place is given up.
        yield from self._reopen(give_up=bool(files))
        for each in list(self._followed):
            if not each.is_continued_by(each.file) and not self._find_again(each):
                yield from self._drop(each, for_good=True)
        self.problem = self._open_new(files)
        named = {version.inode for version in files.values()}
        for each in list(self._followed):
            yield from self._read(each, to_the_end=False)
            quiet_s = time.monotonic() - each.grew_at
            if each.place.inode not in named and quiet_s >= self._settle_s:
                yield from self._read(each, to_the_end=True)
                if quiet_s > _LINGER_S:
                    is_deleted = not os.fstat(each.file).st_nlink
                    yield from self._drop(each, for_good=bool(files) or is_deleted)

    def _reopen(self, give_up: bool) -> Iterator[_Step]:
        places, self._unopened = self._unopened, {}
        for key, place in places.items():
            each = _Followed(key, place, os.open(os.devnull, os.O_RDONLY), self.limit)
            self._followed.append(each)
            if not self._find_again(each):
                yield from self._drop(each, for_good=give_up)

    def _find_again(self, lost: _Followed) -> bool:
        taken = {each.place.inode for each in self._followed if each is not lost}
        for path in self._candidates(lost.place):
            with suppress(OSError):
                file = os.open(path, os.O_RDONLY)
                if os.fstat(file).st_ino not in taken and lost.is_continued_by(file):
                    lost.switch_to(file)
                    return True
                os.close(file)
        return False

    def _candidates(self, place: _Place) -> Iterator[Path]:
        """The same inode under any name, then files named as rotation names them."""
        path = self._folder.root / os.fsdecode(place.name)
        with suppress(OSError), os.scandir(path.parent) as listing:
            entries = [entry for entry in listing if entry.is_file()]
            yield from (Path(it) for it in entries if it.stat().st_ino == place.inode)
            if place.position:
                rotated = [it for it in entries if it.name.startswith(path.stem)]
                yield from map(Path, sorted(rotated, key=lambda it: -it.stat().st_mtime))

    def _open_new(self, files: dict[str, Version]) -> str | None:
        root, problem = self._folder.root, None
        inodes = {each.place.inode for each in self._followed}
        for name, version in files.items():
            if version.inode in inodes or name.endswith(_COMPRESSED):
                continue
            try:
                file = os.open(root / name, os.O_RDONLY)
            except FileNotFoundError:
                continue
            except OSError as error:
                problem = f"cannot read {name!r}: {error.strerror}"
                continue
            if (inode := os.fstat(file).st_ino) in inodes:
                os.close(file)
            else:
                inodes.add(inode)
                self._follow(os.fsencode(name), inode, file)
        return problem

    def _follow(self, name: bytes, inode: int, file: int) -> None:
        for each in self._followed:
            # An editor or rsync replaces a file with a longer copy of itself.
            is_replaced = each.place.name == name and not os.fstat(each.file).st_nlink
            if is_replaced and each.place.position and each.is_continued_by(file):
                each.switch_to(file)
                return
        number = 1 + max(
            (int(each.key.removeprefix(_PREFIX)) for each in self._followed), default=0
        )
        key = f"{_PREFIX}{number:012}"
        self._followed.append(_Followed(key, _Place(name, inode), file, self.limit))

    def _drop(self, each: _Followed, for_good: bool) -> Iterator[_Step]:
        self._followed.remove(each)
        os.close(each.file)
        if for_good:
            yield _Step({each.key: None})
        else:
            self._unopened[each.key] = each.place

    def _read(self, each: _Followed, to_the_end: bool) -> Iterator[_Step]:
        while (frames := each.read(self._batch_bytes, to_the_end)) is not None:
            header = first_line(os.pread(each.file, HEADER_BYTES, 0))
            cursors = {each.key: msgpack.encode(each.place)}
            yield _Step(cursors, os.fsdecode(each.place.name), header, frames)
