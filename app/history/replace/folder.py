"""Replaces a stretch of a `files` sink's folder, in the steps of agents/sinks/files/replacing."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from agents.sinks.events import Events
from agents.sinks.files.naming import LOCK, STAGING, UNFINISHED, is_staged, joined, lies_outside
from agents.sinks.files.replacing import PREFIX, SharedFolder
from agents.sinks.files.stores import FolderBusy, store_of
from agents.sinks.interface import Unsendable
from agents.sinks.replaced import Replacement, label_of
from app.history.replace.rewriting import EDITORS, UNREADABLE, FileRecord
from app.history.replace.target import LOCK_WAIT_S, Job, Tally
from app.output.progress import Progress
from models.config.sinks import FilesSink
from models.faults import UserError

_LOCK_EVERY_S = 0.05


@contextmanager
def open_folder_target(job: Job, sink: FilesSink, progress: Progress) -> Iterator["FolderTarget"]:
    shared = SharedFolder(store := store_of(sink), job.plan.owner)
    try:
        store.touch(LOCK)
        with store.locked(f"{STAGING}/replacing", alone=True):
            target = FolderTarget(job, sink, shared, progress)
            try:
                yield target
            finally:
                target.discard()
    except FolderBusy:
        raise UserError(f"another `replay --replace` is at work on {sink.path}; wait") from None
    except OSError as error:
        if isinstance(error, ConnectionError | TimeoutError):
            raise
        raise UserError(
            f"cannot change {sink.path}: {error}; mend that, and run this again"
        ) from None


class FolderTarget:
    """Stages the new records as files, and later takes the old ones out of theirs."""

    def __init__(self, job: Job, sink: FilesSink, shared: SharedFolder, progress: Progress) -> None:
        self._job, self._shared, self._progress = job, shared, progress
        self._store = shared.store
        self._folder = job.plan.folder(sink)
        self._editor = EDITORS[sink.format](job.foreign_columns)
        self._suffix = "" if sink.format == "raw" else f".{sink.format}"
        self._inputs, self._counted = job.plan.owner.inputs, job.counted
        self._rolls = 0
        self._is_committed = False

    async def add(self, events: Events) -> None:
        for start in range(0, len(events), self._folder.batch_size):
            try:
                await self._folder.write(events[start : start + self._folder.batch_size])
            except Unsendable as error:
                raise UserError(
                    f"a record does not fit the sink's files, so nothing was changed: {error}; "
                    "if a field's type was edited, add --from-raw"
                ) from None
            if self._folder.is_full:
                await self._roll()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        await self._roll()
        gives_up = time.monotonic() + LOCK_WAIT_S
        with ExitStack() as lock:
            while True:
                try:
                    lock.enter_context(self._shared.held(alone=True))
                    break
                except FolderBusy:
                    if time.monotonic() > gives_up:
                        raise UserError(
                            f"a worker has held {self._store.shown(LOCK)} for {LOCK_WAIT_S} s, "
                            "so nothing was changed; resume or stop that worker"
                        ) from None
                    await asyncio.sleep(_LOCK_EVERY_S)
            for staged in {*self._shared.staged_by()} - {*self._shared.staged_by(self._job.id)}:
                self._store.remove_folder(staged)  # Its command was killed before any change.
            yield
            self._shared.finish(self._job.id)

    async def swap(self, replacement: Replacement, tally: Tally) -> None:
        job, kept = self._job, self._shared.kept(self._job.id)
        await self._roll()
        with self._shared.changing_log() as log:
            for marks in log.take_marks(job.stretch):
                job.marks.add("earlier", marks)
            self._store.touch(begun := f"{kept}/begun")
            copies = [copy for name in self._files() if (copy := self._rewrite(name, kept, tally))]
            self._store.sync([begun, *copies])
            job.check(tally)
            log.add(replacement, job.marks.unstored())
            self._is_committed = True  # If that fails after all, the next command tidies up.

    def discard(self) -> None:
        self._folder.forget()
        if not self._is_committed:
            for staged in self._shared.staged_by(self._job.id):
                self._store.remove_folder(staged)

    async def _roll(self) -> None:
        self._rolls += 1
        await self._folder.stage(f"{PREFIX}{self._job.id}-{self._rolls:06}")

    def _files(self) -> Iterator[str]:
        """Those that may hold the stretch, with the ones that a worker has yet to publish."""
        stretch = self._job.stretch
        span = self._job.marks.span() or (stretch.start, stretch.end)
        first, last = min(span[0], stretch.start), max(span[1], stretch.end)

        def may_hold(name: str) -> bool:
            return not (name.startswith((".", PREFIX)) or lies_outside(name, first, last))

        def walk(folder: str, suffix: str) -> Iterator[str]:
            names, subfolders = self._store.children(folder)
            yield from (joined(folder, it) for it in names if it.endswith(suffix) and it[0] != ".")
            for subfolder in filter(may_hold, subfolders):
                yield from walk(joined(folder, subfolder), suffix)

        # In this order, a file that is published meanwhile is met at least once.
        yield from (it for it in walk(STAGING, self._suffix + UNFINISHED) if it.count("/") > 1)
        yield from walk("", self._suffix)

    def _rewrite(self, name: str, kept: str, tally: Tally) -> str | None:
        """Gives the copy, if the file needs one."""
        with ExitStack() as copies:
            try:
                file = copies.enter_context(self._store.fetched(name))
            except FileNotFoundError:
                return None
            if all(others := self._others_in(file, name, tally)):
                return None
            with self._store.writing(copy := f"{kept}/{name}{UNFINISHED}") as stream:
                if any(others):
                    self._editor.copy(file, stream, iter(others))
            return copy

    def _others_in(self, file: Path, name: str, tally: Tally) -> bytearray:
        """For each record, whether it stays."""
        left, others = 0, bytearray()
        try:
            for found in self._editor.records(file):
                others.append(is_other := not self._is_own(found))
                left += is_other and found.time is not None and found.time in self._counted
        except UNREADABLE as error:
            # One that a worker is still writing, or died over, will never be published.
            if not is_staged(name) and not isinstance(error, FileNotFoundError):
                self._pass_over(name, error)
            return bytearray()
        if not is_staged(name):
            tally.removed, tally.left = tally.removed + others.count(0), tally.left + left
        return others

    def _pass_over(self, name: str, error: Exception) -> None:
        file = self._store.shown(name)
        if Path(name).name.startswith("part-"):
            raise UserError(
                f"cannot read {file}, so nothing was changed: {error}; mend it, or move it away"
            )
        self._progress.note(f"{file} is not a file of this sink, and is left alone")

    def _is_own(self, found: FileRecord) -> bool:
        input_ = self._inputs.get(str(found.feed))
        if found.is_foreign or (found.feed and not input_):
            return False
        marks = self._job.marks
        if found.time is not None and marks.has(input_, label_of(str(found.key)), found.time):
            return True
        # Where a sink also takes a feed with an `id` of another type, a row's is JSON text.
        id_, revision = str(found.id).strip('"'), str(found.revision)
        return revision.isdecimal() and len(revision) < 10 and marks.has(input_, id_, int(revision))
