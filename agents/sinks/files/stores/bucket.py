"""A sink's folder in a bucket, where a file appears whole but cannot be renamed or locked.

To publish is to have the server copy each staged file to its name, and then to delete the staged
one. Whoever does that, and however late, copies what the staged file holds at that moment, or
finds it gone. So a deposed worker can only repeat what its successor does, to the same name.

A copy takes time, and would undo a rewrite that it straddled. So a worker publishes under a shared
lease, for which `replay --replace` waits. Should a worker outstay that, the command still rewrites
a staged file first, and then any published twin.
"""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, BinaryIO

from agents.sinks.files.naming import LOCK, is_staged, published_name
from agents.sinks.files.stores.base import FileStore, T
from agents.sinks.files.stores.leases import Lease
from clients.remote import S3Files, Unreachable
from clients.threads import start_thread
from models.config.remote import S3, RemotePath

_AT_ONCE = 8


class BucketStore(FileStore):
    """A folder on S3, or on a server whose listings show every finished write, as Amazon's do."""

    tidy_every_s = 60.0  # Each request has a price.

    def __init__(self, location: RemotePath, access: S3 | None) -> None:
        self._location, self._remote = location, S3Files(location, access)
        self._leases: list[Lease] = []
        self._databases: dict[str, tuple[IO[bytes], str | None]] = {}  # Each copy, and its tag.

    def shown(self, name: str = "") -> str:
        return f"{self._location}/{name}".rstrip("/")

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        entries = sorted(self._remote.entries(self._path(folder)), key=lambda it: it.name)
        files = [it.name for it in entries if not it.is_folder]
        return files, [it.name for it in entries if it.is_folder]

    def files(self, folder: str = "") -> list[str]:
        found = self._remote.find(self._path(folder))
        names = (it.path.removeprefix(f"{self._remote.root}/") for it in found)
        # No file of ours has such a name, and a copy of it would land outside its folder.
        return sorted(name for name in names if {"", ".."}.isdisjoint(name.split("/")))

    def exists(self, name: str) -> bool:
        return self._remote.file(self._path(name)) is not None

    @contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        with self._remote.explained(), self._remote.open(self._path(name)) as file:
            yield file

    def fetch(self, names: Sequence[str], scratch: Path) -> list[Path]:
        def download(name: str) -> None:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            self._remote.download(self._path(name), scratch / name)

        self.each(download, names)
        return [scratch / name for name in names]

    @contextmanager
    def fetched(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="headwater-") as scratch:
            yield self.fetch([name], Path(scratch))[0]

    def spool(self) -> IO[bytes]:
        return tempfile.TemporaryFile(buffering=0)

    def writing(self, name: str) -> AbstractContextManager[BinaryIO]:
        return self._remote.writing(self._path(name))

    def sync(self, names: Collection[str]) -> None:
        """What the server has answered lasts."""

    def publish(self, staged: str) -> None:
        def move(name: str) -> None:
            self._check_leases()
            try:
                self._remote.move(self._path(name), self._path(published_name(name)))
            except FileNotFoundError:
                if self.exists(name):  # Or else another worker has published it.
                    raise Unreachable(f"{self.shown(name)} is listed, but not found") from None

        lease = self._lease(LOCK, shared_for=staged.rpartition("/")[2])
        if not (names := self.files(staged)):
            lease.release()  # Its worker may have died just after the last file.
            return
        with nullcontext() if self._leases else self._holding(lease):
            self.each(move, names)

    def put_in_place(self, copy: str, name: str) -> None:
        self._check_leases()
        remote, copied = self._remote, self._remote.file(self._path(copy))
        for target in [name, published_name(name)] if is_staged(name) else [name]:
            if copied and not copied.size:
                remote.remove(self._path(target))
            elif copied and self.exists(target):
                remote.copy(copied.path, self._path(target))
        remote.remove(self._path(copy))

    def remove_folder(self, folder: str) -> None:
        self.each(self._remote.remove, map(self._path, self.files(folder)))

    def locked(self, name: str, *, alone: bool) -> AbstractContextManager[None]:
        """To share it is only to see that nobody has it alone; `publish` makes its own claim."""
        lease = self._lease(name)
        return nullcontext() if not alone and lease.can_be_shared() else self._holding(lease)

    def database(self, name: str, *, newest: bool) -> Path:
        copy, tag = self._databases.get(name, (None, None))
        if copy is None or newest:
            stored = self._remote.file(self._path(name))
            if copy is None or not stored or stored.tag != tag:
                copy = tempfile.NamedTemporaryFile(prefix="headwater-")  # noqa: SIM115
                if stored:
                    self._remote.download(stored.path, Path(copy.name))
                self._databases[name] = copy, stored and stored.tag
        return Path(copy.name)

    def save_database(self, name: str) -> None:
        copy, _ = self._databases.pop(name)
        with copy, Path(copy.name).open("rb") as changed, self.writing(name) as stored:
            shutil.copyfileobj(changed, stored)
            self._check_leases()

    def each(self, action: Callable[[T], object], items: Iterable[T]) -> None:
        """Nothing is still running when it raises."""
        rest = list(items)

        def work_through() -> None:
            try:
                for item in waiting:
                    action(item)
            except BaseException:
                rest.clear()
                raise

        waiting = iter(rest)
        threads = [start_thread(work_through) for _ in rest[:_AT_ONCE]]
        for thread in wait(threads).done:
            thread.result()

    def _lease(self, name: str, shared_for: str = "") -> Lease:
        return Lease(self._remote, f"{self._path(name)}.leases", shared_for)

    @contextmanager
    def _holding(self, lease: Lease) -> Iterator[None]:
        with lease:
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def _check_leases(self) -> None:
        for lease in self._leases:
            lease.check()

    def _path(self, name: str) -> str:
        return f"{self._remote.root}/{name}".rstrip("/")
