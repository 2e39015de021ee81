"""One task's events into its sink. The order of durability for sinks is written here.

1. The sink stores a run of events.
2. The offset moves past them in Kafka, in one transaction with their dead letters and counts.

A crash between the two offers the run again. The `sql` sink then skips it, while `http`, `mqtt`
and a plugin's sink repeat it. The `files` sink puts step 2 in the middle: see `FileDelivery`.

In a run of refusals the task reads on, so that it has later events to probe with, but the offset
that it commits stays at the first event that waits.
"""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeVar

from aiokafka import TopicPartition

from agents.runtime.task import Batch
from agents.sinks.backlog import Backlog
from agents.sinks.events import Events
from agents.sinks.files.folder import Folder
from agents.sinks.history import SideReader
from agents.sinks.intake import EventReader
from agents.sinks.interface import Event, Sink
from agents.sinks.letters import dead_again, letter_id
from agents.sinks.progress import SinkProgress
from agents.sinks.retrying import RetryingWriter
from models.faults import UserError
from models.kafka_record import KafkaRecord
from models.notices import Redrive, Skipped, decode_notice
from models.problems import Problem
from models.status import Owing

T = TypeVar("T")

_COMMIT_EVERY_S = 1.0  # Within one long batch, so that a crash repeats little.
_REREAD_S = 2.0  # After this, the other partitions have their turn.
_MOST_HELD_DEAD_BYTES = 4 * 2**20
_REMEMBERED_GENERATIONS = 100


@dataclass(frozen=True, slots=True)
class SinkParts:
    """What all of a worker's tasks for one sink have in common."""

    intake: EventReader
    retrier: RetryingWriter
    history: SideReader
    redrives_topic: str

    @property
    def names(self) -> list[str]:
        """The sink's, and its former ones, under which it may have dead letters."""
        return self.intake.identities.names_of("sink", self.retrier.name)


class SinkDelivery:
    """Writes one task's events to its sink, and moves the offset only past what is done."""

    def __init__(self, progress: SinkProgress, parts: SinkParts, sink: Sink) -> None:
        self._progress = progress
        self._parts = parts
        self._retrier = parts.retrier
        self._sink = sink
        self._backlogs: defaultdict[str, Backlog] = defaultdict(Backlog)

    async def take(self, batch: Batch) -> None:
        log, backlog = await self._progress.log(batch), self._backlogs[batch.topic]
        backlog.add(self._untold(batch, log), 0)
        if batch.records:
            events = self._progress.undone(self._events(batch.topic, batch.records, log))
            backlog.add(events, _size(batch.records))
            backlog.end = batch.records[-1].offset + 1
        else:
            backlog.end = batch.task.positions[TopicPartition(batch.topic, batch.partition)]
        await self._drain(batch, backlog, log)
        if not backlog and self._progress.start.is_telling(batch.topic):
            self._progress.start.note_told()
        self._progress.wait_at(batch.topic, backlog.resume_offset if backlog else None)
        self._progress.release()

    def close(self) -> None:
        for backlog in self._backlogs.values():
            self._retrier.forget(backlog.refusals, self._progress.task)

    def in_hand(self) -> Owing:
        held = (backlog.events for backlog in self._backlogs.values())
        return sum((Owing(len(events), events[0].written) for events in held if events), Owing())

    def unread_from(self, topic: str) -> int:
        backlog = self._backlogs.get(topic, Backlog())
        if backlog.unread_after:
            return backlog.unread_after[0]
        task = self._progress.task
        return max(backlog.end, task.positions[TopicPartition(topic, task.partition)])

    def _untold(self, batch: Batch, log: str) -> Events:
        progress = self._progress
        if not progress.start.is_telling(batch.topic):
            return Events()
        return progress.undone(self._parts.intake.wanted(progress.start.take_untold(log)))

    async def _drain(self, batch: Batch, backlog: Backlog, log: str) -> None:
        """Deliver until the backlog is empty or has to wait."""
        ends = time.monotonic() + _REREAD_S
        await self._offer(batch, backlog)
        while backlog and not backlog.events and time.monotonic() < ends:
            await self._reread(batch, backlog, log)
            await self._offer(batch, backlog)
        if not backlog:
            self._retrier.forget(backlog.refusals, batch.task)

    async def _offer(self, batch: Batch, backlog: Backlog) -> None:
        commit_at = time.monotonic() + _COMMIT_EVERY_S
        events, refusals = backlog.events, backlog.refusals
        runs = self._retrier.offer(self._sink, events, batch.task, refusals, backlog.waiting)
        async for run, dead in runs:
            self._progress.note(run, dead)
            backlog.remove(len(run))
            # Once such a sink has stored a later event, it would never refuse this one again.
            if (dead and self._sink.skips_repeats) or time.monotonic() > commit_at:
                await self._commit(batch, backlog)
                commit_at = time.monotonic() + _COMMIT_EVERY_S

    async def _commit(self, batch: Batch, backlog: Backlog) -> None:
        self._progress.wait_at(batch.topic, backlog.resume_offset)
        await self._progress.commit(None)

    async def _reread(self, batch: Batch, backlog: Backlog, log: str) -> None:
        """Fill the empty backlog from the part of it that is only in Kafka."""
        assert backlog.unread_after is not None
        history, names = self._parts.history, self._parts.names
        tp, (offset, index) = TopicPartition(batch.topic, batch.partition), backlog.unread_after
        first_needed = max(0, offset + (index >= 0))
        if (gone := min((await history.bounds(tp))[0], backlog.end) - first_needed) > 0:
            batch.task.reporter.note(self._loss(batch, backlog, gone))
        async with aclosing(history.records(tp, offset, backlog.end)) as chunks:
            async for records in chunks:
                events = self._events(batch.topic, records, log)
                if dead_ids := backlog.dead_ids:
                    events = Events.of(
                        [
                            it
                            for it in events
                            if dead_ids.isdisjoint(letter_id(n, it) for n in names)
                        ]
                    )
                backlog.add_reread(events, _size(records), records[-1].offset + 1)
                if backlog.is_full or backlog.unread_after is None:
                    return
        backlog.add_reread(Events(), 0, backlog.end)

    def _loss(self, batch: Batch, backlog: Backlog, records: int) -> Problem:
        return Skipped(
            f"sink-{self._retrier.name}", batch.topic, batch.partition, records
        ).problem()

    def _events(self, topic: str, records: Sequence[KafkaRecord], log: str) -> Events:
        intake = self._parts.intake
        if topic != self._parts.redrives_topic:
            return intake.wanted(self._progress.start.admitted(intake.events(topic, records, log)))
        return Events.of([it for record in records if (it := self._redriven(topic, record, log))])

    def _redriven(self, topic: str, record: KafkaRecord, log: str) -> Event | None:
        request, taken = decode_notice(record.value or b""), self._progress.redriven
        if not isinstance(request, Redrive):
            return None
        event = self._parts.intake.redriven(request.letter, topic, record, log)
        if taken.take(request, record.timestamp, record.offset if event else None):
            if event:
                return event
            reason = "the sink no longer takes the feed or rule that this came from"
            self._progress.add_letter(dead_again(self._retrier.name, request.letter, reason))
            taken.finish(request.letter.id)
        return None


def _size(records: Sequence[KafkaRecord]) -> int:
    return sum(len(record.value or b"") for record in records)


class FileDelivery(SinkDelivery):
    """Delivery to a `files` sink.

    Offsets wait for the files, which are staged, then committed with them, then published.
    """

    def __init__(self, progress: SinkProgress, parts: SinkParts, folder: Folder) -> None:
        super().__init__(progress, parts, folder)
        self._folder = folder
        folder.partition = progress.task.partition
        self._tidy_at = 0.0
        self._recovered = False
        self._rolls = 0
        self._opened_at: float | None = None
        self._oldest_written_s = 0.0
        self._unpublished = 0  # Events in its open files.

    async def take(self, batch: Batch) -> None:
        if not self._recovered:
            await self._recover()
        if time.monotonic() > self._tidy_at:
            await self._insist(self._folder.tidy)
            self._tidy_at = time.monotonic() + self._folder.tidy_every_s
        log = await self._progress.log(batch)
        events = self._untold(batch, log)
        events += self._progress.undone(self._events(batch.topic, batch.records, log))
        backlog = self._backlogs[batch.topic]
        backlog.events = events
        backlog.end = batch.records[-1].offset + 1 if batch.records else 0
        async for run, dead in self._retrier.deliver(self._folder, events, batch.task):
            backlog.remove(len(run))
            self._unpublished += 0 if dead else len(run)
            if self._opened_at is None:
                self._opened_at, self._oldest_written_s = time.monotonic(), run[0].written / 1000
            self._progress.hold(run[0])
            self._progress.note(run, dead)
            if self._folder.is_full or self._progress.dead_bytes > _MOST_HELD_DEAD_BYTES:
                await self._roll(batch)
        if self._is_old(batch.caught_up):
            await self._roll(batch)
        elif self._opened_at is None:
            if self._progress.start.is_telling(batch.topic):
                self._progress.start.note_told()
            self._progress.release()

    async def finish(self) -> None:
        """The worker is stopping cleanly."""
        if self._opened_at is not None:
            await self._roll(None)

    def close(self) -> None:
        self._folder.forget()

    def in_hand(self) -> Owing:
        """An open file is meant to wait, so its events are owed only when it cannot be written."""
        if not (self._unpublished and self._progress.task.problem):
            return super().in_hand()
        return super().in_hand() + Owing(self._unpublished, round(self._oldest_written_s * 1000))

    def _is_old(self, caught_up: bool) -> bool:
        if self._opened_at is None:
            return False
        # Records that have waited in Kafka, as through a restart, wait no longer here.
        waited_s = time.time() - self._oldest_written_s if caught_up else 0
        return max(time.monotonic() - self._opened_at, waited_s) >= self._folder.max_age_s

    async def _recover(self) -> None:
        bookmark = self._progress.bookmark
        bookmark.generation += 1
        await self._progress.commit_bookmark()
        for name in bookmark.staged.values():
            await self._insist(self._folder.publish, name)
        await self._insist(self._folder.discard, self._is_abandoned)
        self._recovered = True

    def _is_abandoned(self, name: str) -> bool:
        bookmark = self._progress.bookmark
        log, _, rest = name.partition("-")
        return log == bookmark.log and int(rest.partition("-")[0]) < bookmark.generation

    async def _roll(self, batch: Batch | None) -> None:
        bookmark = self._progress.bookmark
        self._rolls += 1
        name = f"{bookmark.log}-{bookmark.generation:04}-{self._rolls:06}"
        await self._insist(self._folder.stage, name)
        if await self._insist(self._folder.is_outdated):
            raise UserError("`replay --replace` has rewritten a stretch that its open files touch")
        bookmark.staged[bookmark.generation], self._opened_at = name, None
        if len(bookmark.staged) > _REMEMBERED_GENERATIONS:
            del bookmark.staged[min(bookmark.staged)]
        await self._progress.commit(batch)
        await self._insist(self._folder.publish, name)
        self._unpublished = 0

    async def _insist(self, action: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """A call that hangs runs on in its thread, so only a new generation may try again."""
        task = self._progress.task
        return await self._retrier.insist(task, action, *arguments, restart_on_timeout=True)
