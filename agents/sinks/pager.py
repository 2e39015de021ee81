"""Sends what a `notify` sink's escalations say is due, for all of a worker's partitions.

A notice leaves its table only after it was sent, so a crash can repeat one but never lose one.
In a run of refusals all that are due wait there, and are what the retrier probes with.
"""

from collections import defaultdict
from collections.abc import Sequence

from agents.runtime.task import Batch
from agents.sinks.delivery import SinkDelivery, SinkParts
from agents.sinks.escalation import Escalations
from agents.sinks.interface import Event, NothingSent, Sink
from agents.sinks.notify import NotifyWriter
from agents.sinks.owed import OwedMessages
from agents.sinks.progress import SinkProgress
from agents.sinks.refusals import Refusals
from agents.sinks.resending import Resender
from agents.sinks.storm import Storm
from models.config.sinks import Digest
from models.outputs import Alert
from models.times import now_ms


class Pager:
    """Sends a `notify` sink's due notifications, singly or, in a storm, as digests."""

    def __init__(self, parts: SinkParts, writer: NotifyWriter, digest: Digest) -> None:
        self.parts = parts
        self.writer = writer
        self.pager_tasks: list[PagerTask] = []
        self.refusals = Refusals()
        # By rule, so that one rule's storm holds back no other's alert.
        self._storms: dict[str, Storm] = defaultdict(lambda: Storm(digest))

    async def send_due(self, pager_task: "PagerTask") -> None:
        if not await self._passes_refusals(pager_task):
            return
        for event in pager_task.due():
            storm = self._storms[event.reading.feed]
            if not (event.closing or storm.allows_single(now_ms())):
                storm.gather(event.id, now_ms())
            elif not await self._send([event], pager_task):
                return
        for rule, storm in self._storms.items():
            if storm.digest_is_due(now_ms()):
                for events in self._digests(rule):
                    if not await self._send(events, pager_task):
                        return
                storm.digested()
        if not any(each.due() for each in self.pager_tasks):
            self.parts.retrier.forget(self.refusals, pager_task.progress.task)

    async def _passes_refusals(self, pager_task: "PagerTask") -> bool:
        if not (head := self.refusals.head):
            return True
        if any(event.id == head.id for event in self._due()):
            return await self._send([head], pager_task)
        self.refusals.end_wait()  # It was acknowledged, or its partition has moved.
        return True

    def _due(self) -> list[Event]:
        return sorted(
            (e for pager_task in self.pager_tasks for e in pager_task.due()),
            key=lambda e: e.written,
        )

    def _digests(self, rule: str) -> list[list[Event]]:
        digests = defaultdict(list)
        for event in self._due():
            if event.reading.feed == rule and not event.closing:
                digests["" if self.writer.digests_span_partitions else event.log].append(event)
        return list(digests.values())

    def _waiting(self) -> list[Event]:
        """The refused event, then those that may go before it. No resolution passes its firing."""
        head, due = self.refusals.head, self._due()
        assert head is not None
        ids = {event.id for event in due}
        return [head] + [e for e in due if e.id != head.id and _firing_of(e) not in ids]

    async def _send(self, events: Sequence[Event], sender: "PagerTask") -> bool:
        """False if they have to wait."""
        sink, task = _Notifying(self, sender), sender.progress.task
        runs = self.parts.retrier.offer(sink, events, task, self.refusals, self._waiting)
        async for run, dead in runs:
            if dead:
                sender.progress.count(run, dead)
                self.note_sent(run)
        return self.refusals.head is None

    def note_sent(self, events: Sequence[Event]) -> None:
        for pager_task in self.pager_tasks:
            for event in events:
                pager_task.escalations.sent(event, now_ms(), alone=len(events) == 1)


class PagerTask:
    """One task's part of a `notify` sink: its escalations, which commit with its offset."""

    def __init__(self, pager: Pager, progress: SinkProgress, escalations: Escalations) -> None:
        self._pager = pager
        self.progress = progress
        self.escalations = escalations
        self.resender = Resender(pager.writer, pager.parts.retrier, progress)
        self.resender.owed.rename(pager.parts.intake.renamed)
        self._redrives = SinkDelivery(
            progress, pager.parts, _Singly(pager.writer, self.resender.owed)
        )
        self._caught_up = dict.fromkeys(pager.parts.intake.topics, False)
        pager.pager_tasks.append(self)

    def close(self) -> None:
        self._pager.pager_tasks.remove(self)
        self.resender.close()
        if not self._pager.pager_tasks:
            self._pager.parts.retrier.forget(self._pager.refusals, self.progress.task)

    def due(self) -> list[Event]:
        return self.escalations.due(now_ms(), all(self._caught_up.values()))

    async def take(self, batch: Batch) -> None:
        if batch.topic == self._pager.parts.redrives_topic:
            await self._redrives.take(batch)
            return
        await self.note(batch)
        await self._pager.send_due(self)
        await self.resender.resend()
        self.progress.release()

    async def note(self, batch: Batch) -> None:
        """Enter what is owed for it, and send nothing."""
        intake, start = self._pager.parts.intake, self.progress.start
        log = await self.progress.log(batch)
        events = self._untold(log) if start.is_telling(batch.topic) else []
        for event in (*events, *start.admitted(intake.events(batch.topic, batch.records, log))):
            self.escalations.take(event, bool(intake.wanted([event])))
            self._pager.refusals.note_news()
        self._caught_up[batch.topic] = batch.caught_up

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


class _Notifying(Sink):
    """A sink wrapper that asks before each attempt what is still due.

    An alert may be acknowledged during an outage.
    """

    def __init__(self, pager: Pager, sender: PagerTask) -> None:
        self._pager = pager
        self._sender = sender
        self.batch_size = pager.writer.batch_size

    async def write(self, events: Sequence[Event]) -> None:
        book = self._sender.escalations
        remaining = [
            event
            for event in events
            if not book.is_hushed(event, now_ms())
            and any(
                pager_task.escalations.is_unsent(event) for pager_task in self._pager.pager_tasks
            )
        ]
        if not remaining:
            raise NothingSent
        try:
            await self._pager.writer.write(remaining, self._sender.resender.owed)
        except NothingSent:
            self._pager.note_sent(remaining)
            raise
        self._pager.note_sent(remaining)
        self._sender.progress.count(remaining, None)

    async def write_ahead(self, event: Event) -> bool:
        await self.write([event])
        return False  # Its notice says that it was sent.


class _Singly(Sink):
    """A sink wrapper that sends each redriven letter alone, whatever the hour and the mutes."""

    batch_size = 1

    def __init__(self, writer: NotifyWriter, owed: OwedMessages) -> None:
        self._writer = writer
        self._owed = owed

    async def write(self, events: Sequence[Event]) -> None:
        await self._writer.write(events, self._owed)


def _firing_of(event: Event) -> str | None:
    alert = event.output
    return f"{alert.id}-firing" if isinstance(alert, Alert) and alert.state == "resolved" else None
