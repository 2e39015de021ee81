"""Runs a `notify` sink: a pager for each address, and each task's notices.

With `to`, the pagers send in the background, so that an address which fails or hangs holds up no
other. What they have sent joins their task's next commit.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from functools import partial

from agents.runtime.task import Batch
from agents.sinks.addresses import OWN_URL, AddressBook
from agents.sinks.causes import CauseReader
from agents.sinks.delivery import SinkDelivery, SinkParts
from agents.sinks.escalation import Escalations
from agents.sinks.interface import Event, Refused, Sink, Unavailable
from agents.sinks.notify import NotifyWriter
from agents.sinks.pager import Pager
from agents.sinks.plan import SinkPlan
from agents.sinks.progress import SinkProgress
from agents.sinks.resending import Resender
from agents.sinks.retrying import RetryingWriter
from agents.sinks.secrets import Redactor
from clients.cancelling import cancel
from models.config.sinks import NotifySink
from models.journal import Entry, Inhibited, Notified, journal_record
from models.outputs import Alert, Dead
from models.status import Owing
from models.times import now_ms

_Job = Callable[[], Coroutine[None, None, None]]

_ABANDON_MS = 600_000  # For which an address that has left the lookup may keep its resolutions.
_PROMPT_S = 0.1  # An answer within this time commits with the batch in hand.
_FINISH_S = 5


class Pagers:
    """All that a worker's tasks for one `notify` sink have in common."""

    def __init__(self, plan: SinkPlan, parts: SinkParts, causes: CauseReader, journal: str) -> None:
        assert isinstance(plan.sink, NotifySink)
        self.sink = plan.sink
        self.parts = parts
        self.causes = causes
        self.journal = journal
        self.addresses = AddressBook(plan.sink, plan.address_keys())
        self.tasks: list[PagerTask] = []
        self._plan = plan
        self.each = {OWN_URL: self._new(OWN_URL, parts.retrier)}

    def pager_for(self, event: Event) -> Pager:
        if (to := self.addresses.address_of(event)) not in self.each:
            own, row = self.parts.retrier, self.addresses.row_of(event)
            redact = Redactor(self.sink, self.addresses.url(to))
            retrier = RetryingWriter(
                own.name, redact, own.reporter, timeout_s=own.timeout_s, address=(to, row or "")
            )
            self.each[to] = self._new(to, retrier)
        return self.each[to]

    def route(self, event: Event) -> tuple[NotifyWriter, RetryingWriter]:
        pager = self.pager_for(event)
        return pager.writer, pager.retrier

    def _new(self, to: str, retrier: RetryingWriter) -> Pager:
        writer = self._plan.notifier(self.addresses.url(to), to)
        return Pager(to, writer, retrier, self.sink.digest, lambda: self.tasks)


class PagerTask:
    """One task's part of a `notify` sink: its escalations, which commit with its offset."""

    def __init__(self, pagers: Pagers, progress: SinkProgress, escalations: Escalations) -> None:
        self.progress = progress
        self.escalations = escalations
        own = pagers.each[OWN_URL]
        self._resender = Resender(own.writer, own.retrier, progress, pagers.route)
        self.owed = self._resender.owed
        self.owed.rename(pagers.parts.intake.renamed)
        self._pagers = pagers
        self._name = pagers.parts.retrier.name
        self._redrives = SinkDelivery(progress, pagers.parts, _Singly(pagers, self))
        self._caught_up = dict.fromkeys(pagers.parts.intake.topics, False)
        self._noted: dict[str, int] = {}  # By topic, the offset past the batch in hand.
        self._sending: dict[object, asyncio.Task[None]] = {}
        pagers.tasks.append(self)

    async def finish(self) -> None:
        """The worker is stopping cleanly, so what is on its way need not be repeated."""
        if self._sending:
            await asyncio.wait(self._sending.values(), timeout=_FINISH_S)
        self.progress.release()

    async def close(self) -> None:
        self._pagers.tasks.remove(self)
        await cancel(self._sending.values())
        self._resender.close()
        for pager in () if self._pagers.tasks else self._pagers.each.values():
            pager.forget(self)

    def due(self) -> list[Event]:
        return self.escalations.due(now_ms(), all(self._caught_up.values()))

    def in_hand(self) -> Owing:
        """What waits for `after`, for its hours or behind a mute is not owed yet."""
        missed = (it for queue in self.owed.targets.values() for it in queue.messages)
        events = [*self.due(), *(event for it in missed for event in it.events)]
        written = {event.id: event.written for event in events}
        return Owing(len(written), min(written.values(), default=None)) + self._redrives.in_hand()

    def unread_from(self, topic: str) -> int:
        return max(self._noted.get(topic, 0), self._redrives.unread_from(topic))

    async def take(self, batch: Batch) -> None:
        if batch.topic == self._pagers.parts.redrives_topic:
            await self._redrives.take(batch)
            return
        await self.note(batch)
        await self._inhibit()
        await self._send()
        self.progress.release()

    async def note(self, batch: Batch) -> None:
        """Enter what is owed for it, and send nothing."""
        intake, start, book = self._pagers.parts.intake, self.progress.start, self.escalations
        log = await self.progress.log(batch)
        untold = self._untold(log) if start.is_telling(batch.topic) else []
        events = [*untold, *start.admitted(intake.events(batch.topic, batch.records, log))]
        for event in events:
            told = book.as_told(event)
            book.take(event, bool(intake.wanted([event] if told is event else [event, told])))
        for pager in self._pagers.each.values() if events else ():
            pager.refusals.note_news()
        self._caught_up[batch.topic] = batch.caught_up
        self._noted[batch.topic] = batch.records[-1].offset + 1 if batch.records else 0

    def note_sent(self, events: Sequence[Event], dead: Dead | None) -> None:
        for event in events:
            if self.escalations.sent(event, now_ms(), alone=len(events) == 1):
                self.record_sent(event, len(events) > 1, dead)

    def record_sent(self, event: Event, in_digest: bool, dead: Dead | None) -> None:
        if not isinstance(alert := event.output, Alert) or alert.id.startswith("digest-"):
            return
        addresses = self._pagers.addresses
        entry = Notified(
            alert=alert.id,
            time=now_ms(),
            sink=self._name,
            about="reminder" if event.reminder else "rise" if alert.rose_from else alert.state,
            severity=alert.severity,
            to=addresses.row_of(event) if addresses.address_of(event) != OWN_URL else None,
            in_digest=in_digest,
            refused=dead.reason if dead else None,
        )
        self._record(entry)

    def _record(self, entry: Entry) -> None:
        self.progress.task.send(self._pagers.journal, *journal_record(entry), 0)

    async def _inhibit(self) -> None:
        if not (needed := self.escalations.causes_needed(now_ms())):
            return
        await self._pagers.causes.refresh(*needed)
        for alert, cause in self.escalations.inhibit(all(self._caught_up.values())):
            by = {"cause": cause.id, "rule": cause.rule, "key": cause.key}
            self._record(Inhibited(alert=alert.id, time=now_ms(), sink=self._name, **by))

    async def _send(self) -> None:
        pagers = self._pagers
        busy = {*map(pagers.pager_for, self.due())}
        # Once `to` is removed, resolutions may still be owed to its addresses.
        if not pagers.sink.to and len(pagers.each) == 1:
            await pagers.each[OWN_URL].send_due(self)
            await self._resender.resend()
            return
        for to, pager in pagers.each.items():
            if pager.problem and now_ms() - pager.well_at > _ABANDON_MS:
                pagers.addresses.abandon(to)
        busy.update(pager for pager in pagers.each.values() if pager.refusals.head)
        jobs: dict[object, _Job] = {self._resender: self._resender.resend}
        jobs.update((pager, partial(pager.send_due, self)) for pager in busy)
        for name in [name for name, job in self._sending.items() if job.done()]:
            self._sending.pop(name).result()
        new = {n: asyncio.create_task(job()) for n, job in jobs.items() if n not in self._sending}
        self._sending |= new
        if new:
            await asyncio.wait(new.values(), timeout=_PROMPT_S)

    def _untold(self, log: str) -> list[Event]:
        """A sink that was removed and is back has been told of some already."""
        start = self.progress.start

        def is_over(event: Event) -> bool:
            is_open = event.output and event.output.id in (start.open_ids or ())
            return start.is_told_of(event) and not is_open

        self.escalations.resume(is_over, now_ms())
        untold = [event for event in start.take_untold(log) if not self.escalations.knows(event)]
        start.note_told()
        return untold


class _Singly(Sink):
    """A sink wrapper that sends each redriven letter alone, whatever the hour and the mutes."""

    batch_size = 1

    def __init__(self, pagers: Pagers, task: PagerTask) -> None:
        self._pagers = pagers
        self._task = task

    async def write(self, events: Sequence[Event]) -> None:
        [event] = events
        pager = self._pagers.pager_for(event)
        try:
            await pager.writer.write(events, self._task.owed)
        except (Refused, Unavailable) as error:
            if self._pagers.sink.to:  # It is a dead letter again, as to wait would hold others up.
                raise Refused(pager.retrier.redact(str(error))) from None
            raise
        self._task.record_sent(event, in_digest=False, dead=None)
