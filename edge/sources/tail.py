"""Follows files as they grow. A file's position is stored with the lines before it.

A file is known by its inode and by the bytes at its start and just before our position. So we can
finish one that was renamed, copied away or compressed, even while the edge was stopped, and are not
misled by one that was emptied, or by an inode that was used again. The rotated copies that are
newer than the last file we know were never seen, so they are read whole, before the live file.
"""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack

from clients.threads import start_thread
from edge.line import Cursors, SourcePort
from edge.sources.folder import Version, WatchedFolder, watch
from edge.sources.followed import FilePosition, Followed
from edge.sources.framing import Overlong
from edge.sources.losses import Losses, SourceLoss
from edge.sources.rotation import (
    COMPRESSED,
    PlainFile,
    Rotated,
    open_file,
    rotations_of,
)
from edge.sources.table_heads import HEAD_BYTES, TableHeads
from feeds.formats.csv_lines import FILE_HEADER
from models.config.sources import FileSource
from models.raw import Message

_MAX_LINE_BYTES = 2**20
_LINGER_S = 30  # A writer may go on with a rotated file until it is told to open the new one.
_LATE_LOOK_S = 5
_PREFIX = "tail/"
_GONE = SourceLoss(
    "tail_gone",
    "lost whatever was added to a followed file after it last read it, as no copy of it is left",
    "keep more rotated files, in the same folder",
    "file",
)
_DAMAGED = SourceLoss(
    "tail_damaged",
    "lost the end of a rotated file, which is compressed and damaged",
    "check the disk, and the program that compresses them",
    "file",
)


class _Step(NamedTuple):
    """Lines of one file, and the cursors to store with them."""

    cursors: Cursors
    name: str = ""
    headers: Sequence[dict[str, str] | None] = ()  # Of each frame.
    frames: Sequence[bytes | Overlong] = ()
    loss: SourceLoss | None = None


async def run(source: FileSource, line: SourcePort) -> None:
    assert isinstance(source.path, Path)
    folder = WatchedFolder(source.path, line.spool_path)
    tails = _Tails(source, line, folder)
    try:
        with Losses(line) as losses:
            async for files in watch(folder, line, source.every):
                try:
                    await _catch_up(tails, files, line, losses)
                except OSError as error:
                    # A stale handle never mends, so the files are found again by what was stored.
                    line.down(folder.problem(error))
                    start_thread(tails.close)
                    tails = _Tails(source, line, folder)
    finally:
        start_thread(tails.close)


async def _catch_up(
    tails: "_Tails", files: dict[str, Version], line: SourcePort, losses: Losses
) -> None:
    def message(step: _Step, frame: bytes | Overlong, header: dict[str, str] | None) -> Message:
        if isinstance(frame, Overlong):
            reason = f"a line is over the limit of {tails.limit:,} bytes; send it without `tail`"
            return line.refusal(reason, frame.start, step.name)
        return line.message(frame, step.name, None, header)

    steps = tails.steps(files)
    while True:
        step = await line.fetch(tails.next_of, steps)
        if tails.problem:
            line.down(tails.problem)
        else:
            line.up()
        if step is None:
            return
        cursors = {**step.cursors, **(losses.add(step.loss) if step.loss else {})}
        messages = [message(step, *each) for each in zip(step.frames, step.headers, strict=True)]
        await line.put_in_turn(messages, cursors)


class _Tails:
    """The followed files. Every method blocks, and so none is called on the event loop."""

    def __init__(self, source: FileSource, line: SourcePort, folder: WatchedFolder) -> None:
        self.limit = min(_MAX_LINE_BYTES, line.max_bytes)
        self.problem: str | None = None
        self._settle_s = source.settle / 1000
        self._every_s = source.every / 1000
        self._batch_bytes = line.batch_bytes
        self._folder = folder
        self._heads = TableHeads(line.config, line.name)
        self._in_use = threading.Lock()  # A cancelled step runs on in its thread.
        self._followed: list[Followed] = []  # Oldest first, as their keys are.
        self._unopened = {
            key: msgpack.decode(value, type=FilePosition)
            for key, value in line.cursors.items()
            if key.startswith(_PREFIX)
        }
        self._number = max((int(key.removeprefix(_PREFIX)) for key in self._unopened), default=0)

    def close(self) -> None:
        with self._in_use:
            for each in self._followed:
                with suppress(OSError):
                    each.file.close()

    def next_of(self, steps: Iterator[_Step]) -> _Step | None:
        with self._in_use:
            return next(steps, None)

    def steps(self, files: dict[str, Version]) -> Iterator[_Step]:
        unwatched = {place.name for place in self._unopened.values()}
        gone = self._find_files(files)
        if unwatched or gone or self._unknown(files):
            # Only what has been read of a file tells it from its copies.
            for each in list(self._followed):
                yield from self._read(each, to_the_end=False)
            yield from self._open_successors(files, unwatched, gone)
        else:
            self.problem = None
        named = {version.inode for version in files.values()}
        for each in list(self._followed):
            yield from self._read(each, to_the_end=False)
            quiet_s = time.monotonic() - each.grew_at
            if each.place.inode not in named and quiet_s >= self._settle_s:
                yield from self._read(each, to_the_end=True)
                if quiet_s > _LINGER_S:
                    yield from self._finish(each, files)

    def _find_files(self, files: dict[str, Version]) -> list[Followed]:
        """Opens the files of stored places, and the copies of emptied ones. Returns those gone.

        A share that is not mounted looks like an empty folder, so there no place is given up.
        """
        places, self._unopened = self._unopened, {}
        for key, place in places.items():
            self._followed.append(Followed(key, place, PlainFile(os.devnull), self.limit))
        self._followed.sort(key=lambda each: each.key)
        gone = []
        for each in list(self._followed):
            is_open = each.key not in places and self._is_intact(each, files)
            # Any file continues a place at 0, so that one tells only since when to look.
            if not (is_open or (each.place.position and self._find_again(each))):
                self._close(each)
                if files or each.key not in places:
                    gone.append(each)
                else:
                    self._unopened[each.key] = each.place
        return gone

    def _is_intact(self, each: Followed, files: dict[str, Version]) -> bool:
        """A file that had no line may have been filled, copied and emptied since, unseen."""
        place = each.place
        if place.position:
            return place.is_in(each.file)
        live = files.get(os.fsdecode(place.name))
        return not (live and live.inode == place.inode and live.modified > place.modified + 1)

    def _find_again(self, lost: Followed) -> bool:
        taken = {it.file.status().st_ino for it in self._followed if it is not lost}
        for path in self._candidates(lost.place):
            with suppress(FileNotFoundError, PermissionError):
                file = open_file(path)
                if file.status().st_ino not in taken and lost.place.is_in(file):
                    lost.switch_to(file)
                    return True
                file.close()
        return False

    def _candidates(self, place: FilePosition) -> Iterator[Path]:
        """The same inode under any name, then rotated copies, then files of a like name."""
        path = self._path(place.name)
        with suppress(OSError), os.scandir(path.parent) as listing:
            entries = [entry for entry in listing if entry.is_file()]
            yield from (Path(it) for it in entries if it.stat().st_ino == place.inode)
            yield from (it.path for it in rotations_of(path) if it.modified >= place.modified > 0)
            alike = [it for it in entries if it.name.startswith(path.stem)]
            alike.sort(key=lambda it: (it.name.endswith(COMPRESSED), -it.stat().st_mtime))
            yield from map(Path, alike)

    def _unknown(self, files: dict[str, Version]) -> list[str]:
        inodes = {each.place.inode for each in self._followed}
        return [n for n, it in files.items() if not (it.inode in inodes or n.endswith(COMPRESSED))]

    def _open_successors(
        self, files: dict[str, Version], unwatched: set[bytes], gone: list[Followed]
    ) -> Iterator[_Step]:
        """Follow the rotated copies that we never saw, and then the new live files."""
        known = sorted([*self._followed, *gone], key=lambda each: each.key)
        renewed = set(map(os.fsencode, self._unknown(files)))
        newest = max((each.place.modified for each in known), default=0)
        by_name: dict[bytes, list[Followed]] = {}
        for each in known:
            by_name.setdefault(each.place.name, []).append(each)
        cursors: dict[str, bytes | None] = {each.key: None for each in gone}
        followed, lost = len(self._followed), []
        for name in sorted(by_name.keys() & (unwatched | renewed)):
            missed = self._missed(by_name[name], gone)
            for rotated in missed:
                self._follow(name, open_file(rotated.path))
            # A pattern's older files are deleted long after their last line.
            was_in_use = name in renewed or by_name[name][-1].place.modified == newest
            if was_in_use and self._has_gap(by_name[name], gone, bool(missed)):
                lost.append(os.fsdecode(name))
        self.problem = self._open_new(files)
        cursors |= {each.key: msgpack.encode(each.place) for each in self._followed[followed:]}
        if cursors:
            loss = _GONE._replace(amount=len(lost), example=lost[0]) if lost else None
            yield _Step(cursors, loss=loss)

    def _missed(self, known: list[Followed], gone: list[Followed]) -> list[Rotated]:
        """The rotated copies that came after these files of one name."""
        rotations = rotations_of(self._path(known[0].place.name))
        last = next((each for each in reversed(known) if each.place.position), known[0])
        index = None if last in gone else self._index_of(last, rotations)
        if index is not None:
            later = rotations[index + 1 :]
        else:
            later = [it for it in rotations if it.modified > last.place.modified > 0]
        taken = {each.place.inode for each in self._followed}
        return [rotated for rotated in later if rotated.inode not in taken]

    def _index_of(self, each: Followed, rotations: list[Rotated]) -> int | None:
        if not each.is_deleted:
            inodes = [rotated.inode for rotated in rotations]
            # If it is none of them it is live, or has moved away, and we have missed nothing here.
            return inodes.index(each.place.inode) if each.place.inode in inodes else len(inodes)
        for index in reversed(range(len(rotations) if each.place.position else 0)):
            with closing(open_file(rotations[index].path)) as file:
                if each.place.is_in(file):
                    return index
        return None

    def _has_gap(self, known: list[Followed], gone: list[Followed], has_missed: bool) -> bool:
        """Whether lines of one name may be in none of the files that are left."""
        last = next((each for each in reversed(known) if each.place.position), None)
        if last not in gone:
            return False
        if last is not known[-1] and not has_missed:  # It had been finished.
            return False
        assert last
        late = time.monotonic() - self._every_s - _LATE_LOOK_S
        return last.caught_up_at is None or last.caught_up_at < late

    def _open_new(self, files: dict[str, Version]) -> str | None:
        problem = None
        inodes = {each.place.inode for each in self._followed}
        for name in self._unknown(files):
            try:
                file = PlainFile(self._folder.root / name)
            except FileNotFoundError:
                continue
            except OSError as error:
                problem = f"cannot read {name!r}: {error.strerror}"
                continue
            if (inode := file.status().st_ino) in inodes:
                file.close()
            elif not self._continues_another(os.fsencode(name), file):
                self._follow(os.fsencode(name), file)
            inodes.add(inode)
        return problem

    def _continues_another(self, name: bytes, file: PlainFile) -> bool:
        """An editor or rsync replaces a file with a longer copy of itself."""
        for each in self._followed:
            is_replaced = each.place.name == name and each.is_deleted
            if is_replaced and each.place.position and each.place.is_in(file):
                each.switch_to(file)
                return True
        return False

    def _follow(self, name: bytes, file: PlainFile) -> None:
        self._number += 1
        status = file.status()
        # Just before its time, so that after a restart it counts as newer than its own place.
        place = FilePosition(name, status.st_ino, modified=status.st_mtime_ns - 1)
        self._followed.append(Followed(f"{_PREFIX}{self._number:012}", place, file, self.limit))

    def _finish(self, each: Followed, files: dict[str, Version]) -> Iterator[_Step]:
        name = os.fsdecode(each.place.name)
        later = self._followed[self._followed.index(each) + 1 :]
        is_last = not any(it.place.name == each.place.name and it.place.position for it in later)
        if is_last and name in files and each.place.position:
            return  # Until the live file has a line, this one shows which copies are new.
        for_good = bool(files) or each.is_deleted
        self._close(each)
        if for_good:
            yield _Step({each.key: None})
        else:
            self._unopened[each.key] = each.place

    def _close(self, each: Followed) -> None:
        self._followed.remove(each)
        each.file.close()

    def _path(self, name: bytes) -> Path:
        return self._folder.root / os.fsdecode(name)

    def _headers(
        self, each: Followed, frames: Sequence[bytes | Overlong]
    ) -> Iterator[dict[str, str] | None]:
        """It notes in the file's place where a logger has begun another head."""
        header = self._heads.attributes(each.file.read(HEAD_BYTES, 0))
        header = {FILE_HEADER: each.place.head} if each.place.head else header
        lines = b"\n".join(it if isinstance(it, bytes) else b"" for it in frames)
        later = self._heads.later_heads(header[FILE_HEADER], lines) if header else {}
        for number in range(len(frames)):
            if number in later:
                each.place.head, header = later[number], {FILE_HEADER: later[number]}
            yield header

    def _read(self, each: Followed, to_the_end: bool) -> Iterator[_Step]:
        name = os.fsdecode(each.place.name)
        # The last line of a damaged file is cut short, and `a,12` may have been `a,123`.
        while (
            frames := each.read(self._batch_bytes, to_the_end and not each.file.is_damaged)
        ) is not None:
            headers = list(self._headers(each, frames))
            yield _Step({each.key: msgpack.encode(each.place)}, name, headers, frames)
        if each.file.is_damaged and not each.place.damaged:
            each.place.damaged = True
            loss = _DAMAGED._replace(example=name)
            yield _Step({each.key: msgpack.encode(each.place)}, loss=loss)
