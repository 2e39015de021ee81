"""What a `file` source does with the files of a drop folder, and how it does that on a disk."""

import fcntl
import itertools
import os
import shutil
import signal
import sys
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import IO, Protocol, TypeVar

from clients.threads import start_thread
from edge.line import SourcePort
from edge.sources.folder import Listing, Version, WatchedFolder

P = TypeVar("P", bound=PurePath)


class DropFolder(Listing, Protocol):
    """A folder whose files are read whole. All that is not a coroutine blocks, but `likeness`."""

    def prepare(self) -> bool:
        """False if files would be moved to the very folder that they are in."""

    def likeness(self, version: Version) -> Hashable:
        """What a file keeps when it is renamed."""

    async def open(self, name: str, version: Version) -> IO[bytes] | None:
        """None while it is being written. Raises OSError or UserError if it cannot be read."""

    def is_unchanged(self, file: IO[bytes], name: str, version: Version) -> bool:
        """Whether what was read of it is that version."""

    def clear_away(self, name: str, version: Version) -> None:
        """Leaves a file that has been replaced since it was read, and overwrites nothing."""

    def close(self) -> None:
        """Release any connection."""


def numbered(target: P) -> Iterator[P]:
    """The names to try for a file that is moved."""
    yield target
    for number in itertools.count(1):
        yield target.with_stem(f"{target.stem}.{number}")


class DiskFolder(WatchedFolder):
    """A drop folder on a disk, or on a mount."""

    def __init__(self, path: Path, line: SourcePort, moves: bool, move_to: Path | None) -> None:
        super().__init__(path, line.spool_path)
        self._line, self._moves, self._move_to = line, moves, move_to

    def prepare(self) -> bool:
        self.create()
        return self._move_to is None or not self.is_root(self._move_to)

    def files(self) -> dict[str, Version]:
        files, done = super().files(), self._done
        if not self._moves or self.root.is_relative_to(done):
            return files
        return {name: it for name, it in files.items() if done not in (self.root / name).parents}

    def likeness(self, version: Version) -> Hashable:
        return version

    async def open(self, name: str, version: Version) -> IO[bytes] | None:
        file: IO[bytes] = await self._line.fetch(lambda: (self.root / name).open("rb"))
        if not await self._line.fetch(_has_writer, file):
            return file
        start_thread(file.close)
        return None

    def is_unchanged(self, file: IO[bytes], name: str, version: Version) -> bool:
        return Version.of(os.fstat(file.fileno())) == version

    def clear_away(self, name: str, version: Version) -> None:
        path, target = self.root / name, self._done / name
        if not path.exists() or Version.of(path.stat()) != version:
            return
        if not self._moves:
            path.unlink()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, next(it for it in numbered(target) if not it.exists()))

    def close(self) -> None:
        pass

    @property
    def _done(self) -> Path:
        return (self._move_to or self.root / "done").absolute()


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
