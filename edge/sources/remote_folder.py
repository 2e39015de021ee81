"""A drop folder on an SFTP server or in a bucket."""

import hashlib
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import PurePosixPath
from typing import IO

from clients.exports import open_export
from clients.remote import (
    Entry,
    FileRefused,
    LeftBehind,
    RemoteFiles,
    S3Files,
    SftpFiles,
    require_library,
)
from edge.line import SourcePort
from edge.sources.drop_folders import numbered
from edge.sources.folder import WILDCARD, Version, is_finished, oldest_first
from models.config.remote import RemotePath
from models.config.sources import FileSource
from models.faults import UserError

_BYTES_AT_ONCE = 2**20  # The source counts as down while one read takes long.


class RemoteFolder:
    """Copies each file here before it is read, so a lost connection cannot look like its end."""

    def __init__(self, source: FileSource, location: RemotePath, line: SourcePort) -> None:
        require_library(location)
        self._location, self._line = location, line
        self._remote = _files_at(location, source)
        self._moves = source.after == "move"
        self._move_to = None
        if isinstance(source.move_to, RemotePath):
            self._move_to = _files_at(source.move_to, source).root
        parts = self._remote.root.split("/")
        self._fixed = "/".join(takewhile(lambda part: not set(part) & set("*?"), parts))
        self._root = self._fixed  # The deepest folder that holds every match, as last seen.
        self._copied: set[Version] = set()  # Or each look would leave one more copy of them.

    def prepare(self) -> bool:
        return self._move_to != self._fixed

    def files(self) -> dict[str, Version]:
        self._root, pattern = self._find_root()
        matches = self._matches(self._remote.entries(self._root), pattern)
        found = {it.path.removeprefix(f"{self._root}/"): _version(it) for it in matches}
        return oldest_first(
            {name: it for name, it in found.items() if is_finished(name, pattern[-1])}
        )

    def problem(self, error: Exception) -> str:
        reason = "there is no such folder" if isinstance(error, FileNotFoundError) else error
        return f"cannot read {self._location}: {reason}"

    def likeness(self, version: Version) -> Hashable:
        """Many files may share it, so one that seems renamed is read, and its content compared."""
        return version.size, version.modified

    async def open(self, name: str, version: Version) -> IO[bytes]:
        line, path = self._line, f"{self._root}/{name}"
        if version.size > line.max_bytes and not await line.fetch(self._is_export, path):
            raise UserError(line.too_large(version.size))
        copy = tempfile.TemporaryFile(dir=line.spool_path.parent)  # noqa: SIM115
        try:
            file = await line.fetch(lambda: self._remote.open(path, whole=True))
            try:
                while copy.tell() < version.size and await line.fetch(self._copy_some, file, copy):
                    pass
            except (UserError, OSError):
                await line.fetch(self.close)  # With whatever of the file is still on its way.
                raise
            await line.fetch(file.close)
            await line.fetch(copy.seek, 0)
        except BaseException:
            copy.close()
            raise
        return copy

    def is_unchanged(self, file: IO[bytes], name: str, version: Version) -> bool:
        return file.seek(0, 2) == version.size and self._is_still(name, version)

    def clear_away(self, name: str, version: Version) -> None:
        if not self._is_still(name, version):
            return
        if not self._moves or version in self._copied:
            self._remote.remove(f"{self._root}/{name}")
            self._copied.discard(version)
            return
        folder, _, last = f"{self._done}/{name}".rpartition("/")
        targets = (f"{folder}/{it}" for it in numbered(PurePosixPath(last)))
        free = next(target for target in targets if not self._remote.file(target))
        try:
            self._remote.move(f"{self._root}/{name}", free)
        except LeftBehind:
            self._copied.add(version)
            raise

    def close(self) -> None:
        self._remote.close()

    @property
    def _done(self) -> str:
        return f"{self._root}/done" if self._move_to is None else self._move_to

    def _find_root(self) -> tuple[str, list[str]]:
        """With the pattern below it. A name like `in [box]` that is there is no pattern."""
        parts = self._remote.root.split("/")
        for at, part in enumerate(parts[1:], 1):
            is_wild, path = bool(WILDCARD.search(part)), "/".join(parts[: at + 1])
            if not is_wild and at < len(parts) - 1:
                continue
            if not set(part) & set("*?") and self._remote.is_folder(path):
                continue
            # One file may be awaited, but a folder that is missing is a mistake.
            if is_wild or ("." in part and not self._location.is_folder) or self._is_file(path):
                return "/".join(parts[:at]), parts[at:]
        return self._remote.root, ["*"]

    def _is_file(self, path: str) -> bool:
        with suppress(FileRefused):  # A bucket's keys may be good only below that name.
            return self._remote.file(path) is not None
        return False

    def _matches(self, entries: list[Entry], pattern: Sequence[str]) -> Iterator[Entry]:
        """As a shell would find them, but a folder that cannot be read is an error."""
        first, *rest = pattern
        if first == "**":
            yield from self._matches(entries, rest or ["*"])
        for entry in entries:
            is_hidden = entry.name.startswith(".") and not first.startswith(".")
            if is_hidden or not (entry.name == first or fnmatchcase(entry.name, first)):
                continue
            if not (entry.is_folder or rest):
                yield entry
            elif entry.is_folder and (rest or first == "**") and not self._is_done(entry):
                with suppress(FileNotFoundError):
                    within = self._remote.entries(entry.path)
                    yield from self._matches(within, pattern if first == "**" else rest)

    def _is_done(self, folder: Entry) -> bool:
        return self._moves and folder.path == self._done

    def _is_still(self, name: str, version: Version) -> bool:
        entry = self._remote.file(f"{self._root}/{name}")
        return entry is not None and _version(entry) == version

    def _is_export(self, path: str) -> bool:
        with self._remote.open(path) as file, self._remote.explained():
            return open_export(file) is not None

    def _copy_some(self, file: IO[bytes], copy: IO[bytes]) -> bool:
        with self._remote.explained():
            some = file.read(_BYTES_AT_ONCE)
        return bool(copy.write(some))


def _files_at(location: RemotePath, source: FileSource) -> RemoteFiles:
    return SftpFiles(location, source.sftp) if source.sftp else S3Files(location, source.s3)


def _version(entry: Entry) -> Version:
    """A digest of its path and its tag stands for an inode."""
    digest = hashlib.blake2b(f"{entry.path} {entry.tag}".encode(), digest_size=7).digest()
    seconds = int(entry.modified.timestamp()) if entry.modified else 0
    return Version(int.from_bytes(digest), entry.size, seconds * 10**9)
