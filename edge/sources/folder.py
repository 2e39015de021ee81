"""Finds the files that a `file` source's path names."""

import asyncio
import glob
import os
import re
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from edge import log
from edge.line import SourcePort
from models.faults import UserError

WILDCARD = re.compile(r"[*?[]")
_BESIDE_THE_SPOOL = r"(\.lock|\.new|\.damaged)?(-wal|-shm|-journal)?"
# What editors, browsers and uploaders call a file until it is whole.
_UNFINISHED = re.compile(r"(\.(tmp|temp|part|partial|filepart|crdownload|swp)|~)$|^~\$", re.I)
_HIDDEN_ON_WINDOWS = ("thumbs.db", "desktop.ini")  # Explorer leaves them in the folders it shows.


class Version(NamedTuple):
    """A file's inode, size and time, which differ once it has been replaced or written to."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Version":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class Listing(Protocol):
    """Where a `file` source finds its files."""

    def files(self) -> dict[str, Version]:
        """By name, oldest first. It blocks, and raises OSError or UserError if it cannot look."""

    def problem(self, error: Exception) -> str:
        """Words such an error."""


def oldest_first(files: dict[str, Version]) -> dict[str, Version]:
    return dict(sorted(files.items(), key=lambda item: (item[1].modified, item[0])))


def is_finished(name: str, pattern: str) -> bool:
    """A pattern may ask for the names that are otherwise passed over."""
    last = name.rpartition("/")[2]
    if last.lower() in _HIDDEN_ON_WINDOWS:
        return pattern.endswith(last)
    return bool(_UNFINISHED.search(pattern)) or not _UNFINISHED.search(last)


class WatchedFolder:
    """Lists the files that a `file` source's path matches.

    All methods but `problem` block, and on a network mount they may do so for ever.
    """

    def __init__(self, path: Path, spool: Path) -> None:
        self._path = path.absolute()
        self._spool = re.compile(re.escape(str(spool.absolute())) + _BESIDE_THE_SPOOL)
        self.root = self._path.parent  # The deepest folder that holds every match, as last seen.

    def create(self) -> None:
        with suppress(OSError):
            self._find_root().mkdir(parents=True, exist_ok=True)

    def is_root(self, other: Path) -> bool:
        return self._find_root().resolve() == other.resolve()

    def _find_root(self) -> Path:
        if self._path.is_dir():
            return self._path
        root = Path(self._path.anchor)
        for part in self._path.parent.parts[1:]:
            if WILDCARD.search(part) and not (root / part).is_dir():
                break
            root /= part
        return root

    def files(self) -> dict[str, Version]:
        """By name within `root`, oldest first. Raises OSError if the folder cannot be read."""
        root = self.root = self._find_root()
        found = {}
        os.scandir(root).close()
        for name in self._names(root):
            with suppress(OSError):
                status = (path := root / name).stat()
                if stat.S_ISREG(status.st_mode) and not self._spool.fullmatch(str(path)):
                    found[name] = Version.of(status)
        return oldest_first(found)

    def problem(self, error: Exception) -> str:
        reason = getattr(error, "strerror", error)
        return f"cannot read the folder {str(self.root)!r}: {reason}; check `path`"

    def _names(self, root: Path) -> Iterator[str]:
        pattern = "*" if root == self._path else str(self._path.relative_to(root))
        if self._path.is_file():
            yield pattern
            return
        for name in glob.iglob(pattern, root_dir=root, recursive=True):  # noqa: PTH207
            if is_finished(name, pattern):
                yield name


async def watch(
    folder: Listing, line: SourcePort, every_ms: int
) -> AsyncIterator[dict[str, Version]]:
    """The files at each look. While the folder cannot be read, the line is down."""
    is_first = True
    while True:
        try:
            files = await line.fetch(folder.files)
        except (OSError, UserError) as error:
            line.down(folder.problem(error))
        else:
            if is_first and not files:
                log.info("source %s: no file matches its `path` yet", line.name)
            is_first = False
            yield files
        await asyncio.sleep(every_ms / 1000)
