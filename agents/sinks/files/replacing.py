"""How workers and `replay --replace` share a folder. Every call blocks.

    prepare   the command stages its new files as .headwater/replaceID-N/
    lock      it takes .headwater/lock, which workers share while they publish
    rewrite   each file that has old records gets a copy without them, in .headwater/replaceID.kept/
    commit    the replacement is stored in .headwater/replacements.db
    finish    the copies take their files' places, and only then are the new files published

So a reader may miss records of the stretch for a moment, but never sees one twice. Whoever next
takes the lock finishes for a command that was killed after its commit.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import SecretStr

from agents.sinks.events import Events
from agents.sinks.files.naming import STAGING
from agents.sinks.files.staging import UNFINISHED, publish, remove_staged, sync_up_from
from agents.sinks.interface import Unavailable
from agents.sinks.replaced import Owner, Replacement, still_owed
from agents.sinks.replacement_log import ReplacementLog
from clients.sql import Database
from models.config.base import SQLITE_PREFIX

PREFIX = "replace"
_KEPT = ".kept"
_TARGET = "files"  # In the log, in place of a table.


class FolderBusy(Unavailable):
    """Somebody else has the folder's lock."""


class SharedFolder:
    """The lock and the replacements of a sink's folder. Until a first one, it has neither."""

    def __init__(self, root: Path, owner: Owner) -> None:
        self.root, self.staging = root, root / STAGING
        self.lock_file = self.staging / "lock"
        self._owner = owner
        self._log_file = self.staging / "replacements.db"

    @contextmanager
    def log(self) -> Iterator[tuple[Database, ReplacementLog]]:
        with Database(SecretStr(f"{SQLITE_PREFIX}{self._log_file}"), create=True) as database:
            yield database, ReplacementLog(database, _TARGET, self._owner)

    def replacements(self) -> list[Replacement]:
        if not self._log_file.exists():
            return []
        with self.log() as (_, log):
            return log.read()

    def still_owed(self, events: Events, partition: int, known: list[Replacement]) -> Events:
        if not known:
            return events
        with self.log() as (_, log):
            return still_owed(events, partition, self._owner, known, log.is_awaited)

    @contextmanager
    def held(self, *, alone: bool = False) -> Iterator[None]:
        """With no replacement half done. Raises FolderBusy, and does not wait."""
        if not self.lock_file.exists():
            yield
            return
        with locked(self.lock_file, alone=alone):
            if not (unfinished := self._unfinished()) or alone:
                for id_ in unfinished:
                    self.finish(id_)
                yield
                return
        with self.held(alone=True):
            yield

    def tidy(self) -> None:
        """Finish for a command that was killed."""
        if self._unfinished():
            with suppress(FolderBusy), self.held(alone=True):
                pass

    def kept(self, id_: str) -> Path:
        """Where the copies wait. An empty one stands for a file of which nothing is kept."""
        return self.staging / f"{PREFIX}{id_}{_KEPT}"

    def finish(self, id_: str) -> None:
        kept, folders = self.kept(id_), set()
        for copy in sorted(kept.rglob(f"*{UNFINISHED}")):
            file = self.root / str(copy.relative_to(kept)).removesuffix(UNFINISHED)
            # Its owner may have moved it away, or a worker discarded it as abandoned.
            with suppress(FileNotFoundError):
                if copy.stat().st_size and file.exists():
                    copy.replace(file)
                else:
                    file.unlink()
            copy.unlink(missing_ok=True)  # A new file may have the name of an old one.
            folders |= {file.parent, copy.parent}
        sync_up_from(self.root, set(filter(Path.exists, folders)))
        for staged in sorted(self.staging.glob(f"{PREFIX}{id_}-*/")):
            publish(self.root, staged)
        remove_staged(kept)

    def _unfinished(self) -> list[str]:
        begun = self.staging.glob(f"{PREFIX}*{_KEPT}/")
        ids = [folder.name.removeprefix(PREFIX).removesuffix(_KEPT) for folder in begun]
        if not ids or not self._log_file.exists():
            return []
        with self.log() as (_, log):
            return [each.id for each in log.read(of_any_sink=True) if each.id in ids]


@contextmanager
def locked(path: Path, *, alone: bool) -> Iterator[None]:
    """A lock that ends with its process."""
    with path.open("a+b" if alone else "rb") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderBusy("`replay --replace` is at work on the folder") from None
        yield
