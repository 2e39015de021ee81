"""A drop folder. What was read is stored with its message, so that no file is read twice."""

import fcntl
import hashlib
import itertools
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

from msgspec import Struct, msgpack, structs

from clients.exports import Records, open_export
from clients.retries import Trouble
from clients.threads import start_thread
from edge.line import SourcePort
from edge.sources import restore
from edge.sources.folder import Version, WatchedFolder, watch
from edge.sources.table_heads import TableHeads
from feeds.formats.csv_lines import FILE_HEADER
from models.config.sources import FileSource
from models.faults import UserError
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
    folder = WatchedFolder(source.path, line.spool_path)
    await line.fetch(folder.create)
    if source.move_to is not None and await line.fetch(folder.is_root, source.move_to):
        raise UserError(
            f"sources.{line.name}.move_to is the watched folder, so each file would be read again "
            "and again; name another"
        )
    inbox = _Inbox(source, line, folder)
    async for files in watch(folder, line, source.every):
        line.up()
        await inbox.take_new(files)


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

    def __init__(self, source: FileSource, line: SourcePort, folder: WatchedFolder) -> None:
        self._source = source
        self._line = line
        self._folder = folder
        records = (value for key, value in line.cursors.items() if key.startswith("file/"))
        decoded = (msgpack.decode(value, type=_Known) for value in records)
        self._known = {os.fsdecode(each.name): each for each in decoded}
        self._unchanged_since: dict[tuple[str, Version], float] = {}
        self._tidying = Trouble(f"source {line.name}", "stored files are cleared away again")

    async def take_new(self, files: dict[str, Version]) -> None:
        root, now = self._folder.root, time.monotonic()
        done = (self._source.move_to or root / "done").absolute()
        if self._source.after == "move" and not root.is_relative_to(done):
            files = {name: it for name, it in files.items() if done not in (root / name).parents}
        self._follow_renames(files)
        self._unchanged_since = {it: self._unchanged_since.get(it, now) for it in files.items()}
        for (name, version), since in self._unchanged_since.items():
            is_settled = version.size and now - since >= self._source.settle / 1000
            if is_settled and not self._is_stored(name, version):
                await self._take(root / name, name, version)
            if self._source.after != "keep" and self._is_stored(name, version):
                await self._clear_away(root / name, name, done / name, version)
        self._forget_vanished(files)

    def _is_stored(self, name: str, version: Version) -> bool:
        known = self._known.get(name)
        return bool(known and known.digest and known.version == version)

    async def _take(self, path: Path, name: str, version: Version) -> None:
        line, known = self._line, self._known.get(name)
        try:
            with _readable():
                await self._take_open(await line.fetch(path.open, "rb"), name, version)
        except (_Unusable, UserError) as refusal:
            if not known or known.version != version:
                reason = f"the file was left where it is: {refusal}"
                stored = known.stored if known else None
                refused = _Known(os.fsencode(name), version, None, stored_before=stored)
                cursors = self._remember(name, refused)
                await line.store([line.refusal(reason, b"", name)], cursors)

    async def _take_open(self, file: IO[bytes], name: str, version: Version) -> None:
        try:
            if await self._line.fetch(_has_writer, file):
                return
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
        if await line.fetch(_is_unchanged, file, version):
            messages = _messages_in(line, name, content, self._read_before(known, content))
            record = _Known(os.fsencode(name), version, _digest(content))
            await line.store(messages, self._remember(name, record))

    async def _take_export(
        self, file: IO[bytes], records: Records, name: str, version: Version
    ) -> None:
        known, digest = self._known.get(name), await self._line.fetch(_digest_file, file)
        if not await self._line.fetch(_is_unchanged, file, version):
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

    async def _clear_away(self, path: Path, name: str, target: Path, version: Version) -> None:
        moves = self._source.after == "move"
        try:
            await self._line.fetch(_remove, path, version, target if moves else None)
        except OSError as error:
            self._tidying.set(f"cannot {self._source.after} stored files: {error.strerror}")
        else:
            self._tidying.clear()
            self._line.put([], self._remember(name, None))

    def _follow_renames(self, files: dict[str, Version]) -> None:
        vanished = {it.version: name for name, it in self._known.items() if name not in files}
        for name, version in files.items():
            if name not in self._known and (old := vanished.pop(version, None)):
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


def _is_unchanged(file: IO[bytes], version: Version) -> bool:
    return Version.of(os.fstat(file.fileno())) == version


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError as error:
        raise _Unusable(f"it cannot be read ({error.strerror})") from None


def _has_writer(file: IO[bytes]) -> bool:
    """Linux refuses a read lease on a file that is open for writing, if we may ask for one."""
    if sys.platform == "linux":
        try:
            # A writer that arrives during the lease signals us, and SIGIO would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            return _is_local(file)
        except OSError:
            pass
    return False


def _is_local(file: IO[bytes]) -> bool:
    """NFS and SMB refuse leases with the same error, when nobody is writing."""
    device = os.fstat(file.fileno()).st_dev
    with suppress(OSError):
        for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return not mount.partition(" - ")[2].startswith(("nfs", "cifs", "smb"))
    return True


def _remove(path: Path, version: Version, target: Path | None) -> None:
    """Leaves a file that has been replaced since it was read, and overwrites nothing."""
    if not path.exists() or Version.of(path.stat()) != version:
        return
    if target is None:
        path.unlink()
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    numbered = (target.with_stem(f"{target.stem}.{number}") for number in itertools.count(1))
    shutil.move(path, next(it for it in itertools.chain([target], numbered) if not it.exists()))
