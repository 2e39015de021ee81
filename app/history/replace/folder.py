"""Replaces a stretch of a `files` sink's folder, in the steps of agents/sinks/files/replacing."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from agents.sinks.events import Events
from agents.sinks.files.naming import STAGING
from agents.sinks.files.replacing import PREFIX, FolderBusy, SharedFolder, locked
from agents.sinks.files.staging import UNFINISHED, remove_staged, sync_up_from, unless_gone
from agents.sinks.interface import Unsendable
from agents.sinks.replaced import Replacement, label_of
from app.history.replace.rewriting import EDITORS, UNREADABLE, Found
from app.history.replace.target import LOCK_WAIT_S, Job, Tally
from app.output.progress import Progress
from models.config.sinks import FilesSink
from models.faults import UserError
from models.times import format_time

_DATED = re.compile(r"(?:event_)?(?:dt|month)=(\d{4}-\d\d(?:-\d\d)?)")
_LOCK_EVERY_S = 0.05


@contextmanager
def open_folder_target(job: Job, sink: FilesSink, progress: Progress) -> Iterator["FolderTarget"]:
    shared = SharedFolder(sink.path, job.plan.owner)
    try:
        shared.staging.mkdir(parents=True, exist_ok=True)
        shared.lock_file.touch()
        with locked(shared.staging / "replacing", alone=True):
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
                            f"a worker has held {self._shared.lock_file} for {LOCK_WAIT_S} s, so "
                            "nothing was changed; resume or stop that worker"
                        ) from None
                    await asyncio.sleep(_LOCK_EVERY_S)
            for staged in self._shared.staging.glob(f"{PREFIX}*/"):
                if not staged.name.startswith(f"{PREFIX}{self._job.id}"):
                    remove_staged(staged)  # Its command was killed before it changed anything.
            yield
            self._shared.finish(self._job.id)

    async def swap(self, replacement: Replacement, tally: Tally) -> None:
        job, kept = self._job, self._shared.kept(self._job.id)
        await self._roll()
        with self._shared.log() as (database, log), database.transaction():
            log.create()
            for marks in log.take_marks(job.stretch):
                job.marks.add("earlier", marks)
            kept.mkdir()
            folders = {kept}
            for file in self._files():
                if copy := self._rewrite(file, kept, tally):
                    folders.add(copy.parent)
            sync_up_from(self._shared.root, folders)
            job.check(tally)
            log.add(replacement, job.marks.unstored())
            self._is_committed = True  # If that fails after all, the next command tidies up.

    def discard(self) -> None:
        self._folder.forget()
        if not self._is_committed:
            for staged in self._shared.staging.glob(f"{PREFIX}{self._job.id}*/"):
                remove_staged(staged)

    async def _roll(self) -> None:
        self._rolls += 1
        await self._folder.stage(f"{PREFIX}{self._job.id}-{self._rolls:06}")

    def _files(self) -> Iterator[Path]:
        """Those that may hold the stretch, with the ones that a worker has yet to publish."""
        stretch, root = self._job.stretch, self._shared.root
        span = self._job.marks.span() or (stretch.start, stretch.end)
        first, last = map(format_time, (min(span[0], stretch.start), max(span[1], stretch.end)))

        def may_hold(name: str) -> bool:
            if dated := _DATED.fullmatch(name):
                return first[: len(dated[1])] <= dated[1] <= last[: len(dated[1])]
            return name == STAGING or not name.startswith((".", PREFIX))

        for folder, subfolders, names in os.walk(root, onerror=unless_gone):
            subfolders[:] = sorted(filter(may_hold, subfolders))
            is_staged = Path(folder).is_relative_to(self._shared.staging)
            suffix = self._suffix + UNFINISHED * is_staged
            visible = (name for name in names if name.endswith(suffix) and name[0] != ".")
            yield from (Path(folder, name) for name in sorted(visible))

    def _rewrite(self, file: Path, kept: Path, tally: Tally) -> Path | None:
        """Gives the copy, if the file needs one."""
        is_staged, left, others = file.is_relative_to(self._shared.staging), 0, bytearray()
        try:
            for found in self._editor.records(file):
                others.append(is_other := not self._is_own(found))
                left += is_other and found.time is not None and found.time in self._counted
        except UNREADABLE as error:
            # One that a worker is still writing, or died over, will never be published.
            if not is_staged and not isinstance(error, FileNotFoundError):
                self._pass_over(file, error)
            return None
        if not is_staged:
            tally.removed, tally.left = tally.removed + others.count(0), tally.left + left
        if all(others):
            return None
        copy = kept / f"{file.relative_to(self._shared.root)}{UNFINISHED}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as stream:
            if any(others):
                self._editor.copy(file, stream, iter(others))
            stream.flush()
            os.fsync(stream.fileno())
        return copy

    def _pass_over(self, file: Path, error: Exception) -> None:
        if file.name.startswith("part-"):
            raise UserError(
                f"cannot read {file}, so nothing was changed: {error}; mend it, or move it away"
            )
        self._progress.note(f"{file} is not a file of this sink, and is left alone")

    def _is_own(self, found: Found) -> bool:
        input_ = self._inputs.get(str(found.feed))
        if found.is_foreign or (found.feed and not input_):
            return False
        marks = self._job.marks
        if found.time is not None and marks.has(input_, label_of(str(found.key)), found.time):
            return True
        # Where a sink also takes a feed with an `id` of another type, a row's is JSON text.
        id_, revision = str(found.id).strip('"'), str(found.revision)
        return revision.isdecimal() and len(revision) < 10 and marks.has(input_, id_, int(revision))
