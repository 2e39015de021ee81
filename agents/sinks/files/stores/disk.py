"""A sink's folder in a file system, which has atomic renames, syncs and locks."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from agents.sinks.files.naming import STAGING, published_name
from agents.sinks.files.stores.base import FileStore, FolderBusy


class DiskStore(FileStore):
    """A folder on a disk, or on a mount."""

    tidy_every_s = 5.0

    def __init__(self, root: Path) -> None:
        self._root = root

    def shown(self, name: str = "") -> str:
        return str(self._root / name)

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        for _, folders, files in os.walk(self._root / folder, onerror=_unless_gone):
            return sorted(files), sorted(folders)
        return [], []

    def files(self, folder: str = "") -> list[str]:
        found = os.walk(self._root / folder, onerror=_unless_gone)
        paths = sorted(Path(parent, name) for parent, _, names in found for name in names)
        return [str(path.relative_to(self._root)) for path in paths]

    def exists(self, name: str) -> bool:
        return (self._root / name).exists()

    def reading(self, name: str) -> IO[bytes]:
        return (self._root / name).open("rb")

    def fetch(self, names: Sequence[str], scratch: Path) -> list[Path]:
        return [self._root / name for name in names]

    @contextmanager
    def fetched(self, name: str) -> Iterator[Path]:
        yield self._root / name

    def spool(self) -> IO[bytes]:
        (self._root / STAGING).mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(buffering=0, dir=self._root / STAGING)

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        (path := self._root / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def sync(self, names: Collection[str]) -> None:
        parents = {Path(name).parent for name in names}
        for folder in parents.union(*(parent.parents for parent in parents)):
            with suppress(FileNotFoundError):
                descriptor = os.open(self._root / folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def publish(self, staged: str) -> None:
        targets = {name: published_name(name) for name in self.files(staged)}
        for name, target in targets.items():
            (self._root / target).parent.mkdir(parents=True, exist_ok=True)
            (self._root / name).replace(self._root / target)
        self.sync(targets.values())
        self.remove_folder(staged)

    def put_in_place(self, copy: str, name: str) -> None:
        copied, file = self._root / copy, self._root / name
        with suppress(FileNotFoundError):
            if copied.stat().st_size and file.exists():
                copied.replace(file)
            else:
                file.unlink()
        copied.unlink(missing_ok=True)

    def remove_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / folder)

    @contextmanager
    def locked(self, name: str, *, alone: bool) -> Iterator[None]:
        with (self._root / name).open("a+b" if alone else "rb") as file:
            try:
                fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FolderBusy from None
            yield

    def database(self, name: str, *, newest: bool) -> Path:
        return self._root / name

    def save_database(self, name: str) -> None:
        """SQLite's commit was that step."""


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
