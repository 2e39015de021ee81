"""A drop folder. What was read is stored with its message, so that no file is read twice."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase
from typing import IO, cast

from msgspec import Struct, msgpack, structs

from clients.exports import Records, open_export
from clients.remote import Unreachable
from clients.retries import Trouble
from clients.threads import start_thread
from edge.line import SourcePort
from edge.sources import restore
from edge.sources.drop_folders import DiskFolder, DropFolder
from edge.sources.folder import Version, watch
from edge.sources.remote_folder import RemoteFolder
from edge.sources.table_heads import TableHeads
from feeds.formats.csv_lines import FILE_HEADER
from models.config.remote import RemotePath
from models.config.sources import FileSource
from models.faults import UserError
from models.problems import SOURCE_DOWN, Problem
from models.raw import EARLIEST_TIME, Message

_REMEMBER_S = 7 * 86_400  # A share that is unmounted looks like a folder that was emptied.
_new_hash = partial(hashlib.blake2b, digest_size=16)


class _Known(Struct, array_like=True):
    """The stored note of a file that has been read or refused."""

    name: bytes
    version: Version
    digest: bytes | None  # None for a file that was refused, and must stay where it is.
    gone_since: int | None = None
    stored_before: tuple[int, bytes] | None = None  # What a refused file had already given.

    @property
    def stored(self) -> tuple[int, bytes] | None:
        """The size and digest of the content that we last took."""
        return (self.version.size, self.digest) if self.digest else self.stored_before


class _Unusable(Exception):
    """A dropped file cannot be taken, for the reason given."""


async def run(source: FileSource, line: SourcePort) -> None:
    folder = _folder_of(source, line)
    if not await line.fetch(folder.prepare):
        raise UserError(
            f"sources.{line.name}.move_to is the watched folder, so each file would be read again "
            "and again; name another"
        )
    inbox = _Inbox(source, line, folder)
    try:
        async for files in watch(folder, line, source.every):
            try:
                await inbox.take_new(files)
            except Unreachable as error:
                line.down(folder.problem(error))
    finally:
        start_thread(folder.close)


def _folder_of(source: FileSource, line: SourcePort) -> DropFolder:
    if isinstance(source.path, RemotePath):
        return RemoteFolder(source, source.path, line)
    assert not isinstance(source.move_to, RemotePath)
    return DiskFolder(source.path, line, source.after == "move", source.move_to)


def _messages_in(line: SourcePort, name: str, content: bytes, read_before: int) -> list[Message]:
    """A file is one message, which the worker opens. Of one that has grown, only the new part."""
    if not read_before:
        return [line.message(content, name)]
    added = content[read_before:]
    heads, lines_before = TableHeads(line.config, line.name), content.count(b"\n", 0, read_before)
    if header := heads.attributes(content):
        for number, head in heads.later_heads(header[FILE_HEADER], content).items():
            header = {FILE_HEADER: head} if number <= lines_before else header
    return [line.message(added, name, None, header)] if added.strip() else []


class _Inbox:
    """Takes each finished file of a drop folder into the spool, once."""

    def __init__(self, source: FileSource, line: SourcePort, folder: DropFolder) -> None:
        self._source = source
        self._line = line
        self._folder = folder
        records = (value for key, value in line.cursors.items() if key.startswith("file/"))
        decoded = (msgpack.decode(value, type=_Known) for value in records)
        self._known = {os.fsdecode(each.name): each for each in decoded}
        # For how long each has been seen unchanged. What cut us off may have stalled an upload.
        self._unchanged_s: dict[tuple[str, Version], float] = {}
        self._looked_at = time.monotonic()
        # A server that lists its files, but fails to send one, must not look well at each look.
        self._was_cut_off = False
        self._tidying = Trouble(f"source {line.name}", "stored files are cleared away again")

    async def take_new(self, files: dict[str, Version]) -> None:
        self._watch(files)
        if not self._was_cut_off:
            self._line.up()
        self._was_cut_off = True
        self._follow_renames(files)
        obstacle = None
        for (name, version), unchanged_s in self._unchanged_s.items():
            is_settled = version.size and unchanged_s >= self._source.settle / 1000
            if is_settled and not self._is_stored(name, version):
                await self._take(name, version)
            if self._source.after != "keep" and self._is_stored(name, version):
                obstacle = await self._clear_away(name, version) or obstacle
        self._report_tidying(obstacle)
        self._forget_vanished(files)
        self._was_cut_off = False
        self._line.up()

    def _watch(self, files: dict[str, Version]) -> None:
        now, before = time.monotonic(), self._unchanged_s
        watched_s = 0 if self._line.is_down else now - self._looked_at
        self._unchanged_s = {
            it: before[it] + watched_s if it in before else 0 for it in files.items()
        }
        self._looked_at = now

    def _is_stored(self, name: str, version: Version) -> bool:
        known = self._known.get(name)
        return bool(known and known.digest and known.version == version)

    async def _take(self, name: str, version: Version) -> None:
        line, known = self._line, self._known.get(name)
        try:
            with _readable():
                if file := await self._folder.open(name, version):
                    await self._take_open(file, name, version)
        except Unreachable:
            raise
        except (_Unusable, UserError) as refusal:
            if not known or known.version != version:
                reason = f"the file was left where it is: {refusal}"
                stored = known.stored if known else None
                refused = _Known(os.fsencode(name), version, None, stored_before=stored)
                cursors = self._remember(name, refused)
                await line.store([line.refusal(reason, b"", name)], cursors)

    async def _take_open(self, file: IO[bytes], name: str, version: Version) -> None:
        try:
            if records := await self._line.fetch(open_export, file):
                await self._take_export(file, records, name, version)
            else:
                await self._take_whole(file, name, version)
        finally:
            start_thread(file.close)

    async def _take_whole(self, file: IO[bytes], name: str, version: Version) -> None:
        line, known = self._line, self._known.get(name)
        if version.size > line.max_bytes:
            raise _Unusable(line.too_large(version.size))
        await line.room(version.size)  # Now, so that the file does not wait in memory.
        await line.fetch(file.seek, 0)
        content = await line.fetch(file.read, version.size)
        if await line.fetch(self._folder.is_unchanged, file, name, version):
            messages = _messages_in(line, name, content, self._read_before(known, content))
            record = _Known(os.fsencode(name), version, _digest(content))
            await line.store(messages, self._remember(name, record))
            line.up()

    async def _take_export(
        self, file: IO[bytes], records: Records, name: str, version: Version
    ) -> None:
        known, digest = self._known.get(name), await self._line.fetch(_digest_file, file)
        if not await self._line.fetch(self._folder.is_unchanged, file, name, version):
            return
        place = f"export/{digest.hex()}"  # By content, so a rename does not start it again.
        if not (known and known.digest == digest and self._source.after == "keep"):
            await restore.load(self._line, name, place, records)
        record = _Known(os.fsencode(name), version, digest)
        await self._line.store([], self._remember(name, record) | {place: None})

    def _read_before(self, known: _Known | None, content: bytes) -> int:
        """How much of a kept file we have had already: all if it was only touched."""
        if not known or not known.stored or self._source.after != "keep":
            return 0
        size, digest = known.stored
        breaks_at_a_line = size == len(content) or b"\n" in content[size - 1 : size + 2]
        is_same = breaks_at_a_line and _digest(memoryview(content)[:size]) == digest
        return size if is_same else 0

    async def _clear_away(self, name: str, version: Version) -> str | None:
        """Gives the reason, if that is refused."""
        try:
            await self._line.fetch(self._folder.clear_away, name, version)
        except Unreachable:
            raise
        except (OSError, UserError) as error:
            return f"cannot {self._source.after} stored files: {getattr(error, 'strerror', error)}"
        self._line.put([], self._remember(name, None))
        return None

    def _report_tidying(self, reason: str | None) -> None:
        line = self._line
        if reason:
            self._tidying.set(reason)
        else:
            self._tidying.clear()
        problem = Problem(
            rule=SOURCE_DOWN,
            key=f"{line.edge}/{line.name}",
            cause="tidying",
            what=f"source {line.name} on edge {line.edge} reads its files, but {reason}",
            remedy="let it, or write `after: keep`; another edge would read those files again",
            labels={"source": line.name},
            values={"edge": line.edge, "source": line.name},
        )
        line.reporter.hold(f"tidying/{line.name}", [problem] if reason else [])

    def _follow_renames(self, files: dict[str, Version]) -> None:
        likeness = self._folder.likeness
        vanished = {
            likeness(it.version): name for name, it in self._known.items() if name not in files
        }
        for name, version in files.items():
            if name not in self._known and (old := vanished.pop(likeness(version), None)):
                moved = structs.replace(self._known[old], name=os.fsencode(name))
                self._line.put([], self._remember(old, None) | self._remember(name, moved))

    def _forget_vanished(self, files: dict[str, Version]) -> None:
        if (now := int(time.time())) < EARLIEST_TIME // 1000:
            return  # Once the clock is set, they would seem to have been gone for decades.
        changes: dict[str, bytes | None] = {}
        for name, known in list(self._known.items()):
            gone_since = None if name in files else known.gone_since or now
            if gone_since and now - gone_since > _REMEMBER_S:
                changes |= self._remember(name, None)
            elif gone_since != known.gone_since:
                changes |= self._remember(name, structs.replace(known, gone_since=gone_since))
        if changes:
            self._line.put([], changes)

    def _remember(self, name: str, known: _Known | None) -> dict[str, bytes | None]:
        """Returns the cursor to store."""
        if known:
            self._known[name] = known
        else:
            self._known.pop(name, None)
        return {f"file/{name!a}": msgpack.encode(known) if known else None}


def _digest(content: bytes | memoryview) -> bytes:
    return _new_hash(content).digest()


def _digest_file(file: IO[bytes]) -> bytes:
    file.seek(0)
    return hashlib.file_digest(cast(BufferedIOBase, file), _new_hash).digest()


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError as error:
        raise _Unusable(f"it cannot be read ({error.strerror})") from None
