"""One task's events into its sink. The order of durability for sinks is written here.

1. The sink stores a run of events.
2. The offset moves past them in Kafka, in one transaction with their dead letters and counts.

A crash between the two offers the run again. The `sql` sink then skips it, while `http`, `mqtt`
and a plugin's sink repeat it. The `files` sink puts step 2 in the middle: see `FileDelivery`.
"""

import time
from collections.abc import Sequence

from agents.runtime.task import Batch
from agents.sinks.courier import Courier
from agents.sinks.files.folder import Folder
from agents.sinks.intake import Intake
from agents.sinks.interface import Event, Sink
from agents.sinks.progress import Progress

_COMMIT_EVERY_S = 1.0  # Within one long batch, so that a crash repeats little.
_MOST_HELD_DEAD_BYTES = 4 * 2**20
_REMEMBERED_GENERATIONS = 100


class Delivery:
    def __init__(self, progress: Progress, intake: Intake, courier: Courier, sink: Sink) -> None:
        self._progress = progress
        self._intake = intake
        self._courier = courier
        self._sink = sink

    async def take(self, batch: Batch) -> None:
        events = await self._events(batch)
        commit_at = time.monotonic() + _COMMIT_EVERY_S
        async for run, dead in self._courier.deliver(self._sink, events, batch.task):
            self._progress.note(run, dead)
            # Once such a sink has stored a later event, it would never refuse this one again.
            if (dead and self._sink.skips_repeats) or time.monotonic() > commit_at:
                await self._progress.commit(batch)
                commit_at = time.monotonic() + _COMMIT_EVERY_S
        self._progress.release()

    async def _events(self, batch: Batch) -> Sequence[Event]:
        events = self._intake.events(batch.topic, batch.records, await self._progress.log(batch))
        return self._progress.undone(self._intake.wanted(events))


class FileDelivery(Delivery):
    """Offsets wait for the files, which are staged, then committed with them, then published."""

    def __init__(
        self, progress: Progress, intake: Intake, courier: Courier, folder: Folder
    ) -> None:
        super().__init__(progress, intake, courier, folder)
        self._folder = folder
        self._recovered = False
        self._rolls = 0
        self._opened_at: float | None = None
        self._oldest_written_s = 0.0

    async def take(self, batch: Batch) -> None:
        if not self._recovered:
            await self._recover()
        events = await self._events(batch)
        async for run, dead in self._courier.deliver(self._folder, events, batch.task):
            if self._opened_at is None:
                self._opened_at, self._oldest_written_s = time.monotonic(), run[0].written / 1000
            self._progress.hold(run[0])
            self._progress.note(run, dead)
            if self._folder.is_full or self._progress.dead_bytes > _MOST_HELD_DEAD_BYTES:
                await self._roll(batch)
        if self._is_old(batch.caught_up):
            await self._roll(batch)

    async def finish(self) -> None:
        """The worker is stopping cleanly."""
        if self._opened_at is not None:
            await self._roll(None)

    def close(self) -> None:
        self._folder.forget()

    def _is_old(self, caught_up: bool) -> bool:
        if self._opened_at is None:
            return False
        # Records that have waited in Kafka, as through a restart, wait no longer here.
        waited_s = time.time() - self._oldest_written_s if caught_up else 0
        return max(time.monotonic() - self._opened_at, waited_s) >= self._folder.max_age_s

    async def _recover(self) -> None:
        task, bookmark = self._progress.task, self._progress.bookmark
        bookmark.generation += 1
        await self._progress.commit_bookmark()
        for name in bookmark.staged.values():
            await self._courier.insist(task, self._folder.publish, name)
        await self._courier.insist(task, self._folder.discard, self._is_abandoned)
        self._recovered = True

    def _is_abandoned(self, name: str) -> bool:
        bookmark = self._progress.bookmark
        log, _, rest = name.partition("-")
        return log == bookmark.log and int(rest.partition("-")[0]) < bookmark.generation

    async def _roll(self, batch: Batch | None) -> None:
        task, bookmark = self._progress.task, self._progress.bookmark
        self._rolls += 1
        name = f"{bookmark.log}-{bookmark.generation:04}-{self._rolls:06}"
        await self._courier.insist(task, self._folder.stage, name)
        bookmark.staged[bookmark.generation], self._opened_at = name, None
        if len(bookmark.staged) > _REMEMBERED_GENERATIONS:
            del bookmark.staged[min(bookmark.staged)]
        await self._progress.commit(batch)
        await self._courier.insist(task, self._folder.publish, name)
