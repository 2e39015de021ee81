"""How workers and `replay --replace` share a folder. Every call blocks.

    prepare   the command stages its new files as .headwater/replaceID-N/
    lock      it takes .headwater/lock, which workers share while they publish
    rewrite   each file that has old records gets a copy without them, in .headwater/replaceID.kept/
    commit    the replacement is stored in .headwater/replacements.db
    finish    the copies take their files' places, and only then are the new files published

So a reader may miss records of the stretch for a moment, but never sees one twice. Whoever next
takes the lock finishes for a command that was killed after its commit.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import SecretStr

from agents.sinks.events import Events
from agents.sinks.files.naming import LOCK, STAGING, UNFINISHED, published_name
from agents.sinks.files.stores import FileStore, FolderBusy
from agents.sinks.replaced import Owner, Replacement, still_owed
from agents.sinks.replacement_log import ReplacementLog
from clients.sql import Database
from models.config.base import SQLITE_PREFIX

PREFIX = "replace"
_LOG = f"{STAGING}/replacements.db"
_KEPT = ".kept"
_TARGET = "files"  # In the log, in place of a table.


class SharedFolder:
    """The lock and the replacements of a sink's folder. Until a first one, it has neither."""

    def __init__(self, store: FileStore, owner: Owner) -> None:
        self.store = store
        self._owner = owner

    @contextmanager
    def changing_log(self) -> Iterator[ReplacementLog]:
        """The changes are stored in one step, if this ends with no error."""
        with self._log() as (database, log), database.transaction():
            log.create()
            yield log
        self.store.save_database(_LOG)

    def replacements(self, *, of_any_sink: bool = False) -> list[Replacement]:
        if not self.store.exists(_LOG):
            return []
        with self._log() as (_, log):
            return log.read(of_any_sink=of_any_sink)

    def still_owed(self, events: Events, partition: int, known: list[Replacement]) -> Events:
        if not known:
            return events
        with self._log(newest=False) as (_, log):
            return still_owed(events, partition, self._owner, known, log.is_awaited)

    @contextmanager
    def held(self, *, alone: bool = False) -> Iterator[None]:
        """With no replacement half done. Raises FolderBusy, and does not wait."""
        if not self.store.exists(LOCK):
            yield
            return
        with self.store.locked(LOCK, alone=alone):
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

    def kept(self, id_: str) -> str:
        """Where the copies wait. An empty one stands for a file of which nothing is kept."""
        return f"{STAGING}/{PREFIX}{id_}{_KEPT}"

    def staged_by(self, id_: str = "") -> list[str]:
        """The folders of one command, or of all."""
        names = self.store.children(STAGING)[1]
        return [f"{STAGING}/{name}" for name in names if name.startswith(f"{PREFIX}{id_}")]

    def finish(self, id_: str) -> None:
        store, kept = self.store, self.kept(id_)
        copies = {it: published_name(it) for it in store.files(kept) if it.endswith(UNFINISHED)}
        # Every copy is gone before a new file appears, which may have the name of an old one.
        store.each(lambda copy: store.put_in_place(copy, copies[copy]), copies)
        store.sync([*copies, *copies.values()])
        for staged in self.staged_by(f"{id_}-"):
            store.publish(staged)
        store.remove_folder(kept)

    @contextmanager
    def _log(self, *, newest: bool = True) -> Iterator[tuple[Database, ReplacementLog]]:
        file = self.store.database(_LOG, newest=newest)
        with Database(SecretStr(f"{SQLITE_PREFIX}{file}"), create=True) as database:
            yield database, ReplacementLog(database, _TARGET, self._owner)

    def _unfinished(self) -> list[str]:
        if not (begun := [it for it in self.staged_by() if it.endswith(_KEPT)]):
            return []
        return [it.id for it in self.replacements(of_any_sink=True) if self.kept(it.id) in begun]
