"""Sends what is due at one address of a `notify` sink, for all of a worker's partitions.

A notice leaves its table only after it was sent, so a crash can repeat one but never lose one.
In a run of refusals all that are due wait there, and are what the retrier probes with.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol

from agents.sinks.addresses import OWN_URL
from agents.sinks.escalation import Escalations
from agents.sinks.failing import Troubled
from agents.sinks.hosting import DeliveryTally
from agents.sinks.interface import Event, NothingSent, Sink
from agents.sinks.notify import NotifyWriter
from agents.sinks.owed import OwedMessages
from agents.sinks.refusals import Refusals
from agents.sinks.retrying import RetryingWriter
from agents.sinks.storm import Storm
from models.config.sinks import Digest
from models.outputs import Alert, Dead
from models.times import now_ms


class Sender(Protocol):
    """One task's part of the sink, as a pager sees it."""

    escalations: Escalations
    owed: OwedMessages

    @property
    def progress(self) -> DeliveryTally: ...
    def due(self) -> list[Event]: ...
    def note_sent(self, events: Sequence[Event], dead: Dead | None) -> None: ...


class Pager:
    """Sends one address its due notifications, singly or, in a storm, as digests."""

    def __init__(
        self,
        to: str,
        writer: NotifyWriter,
        retrier: RetryingWriter,
        digest: Digest,
        senders: Callable[[], Sequence[Sender]],
    ) -> None:
        self.writer = writer
        self.retrier = retrier
        self.senders = senders
        self.refusals = Refusals()
        self.problem: str | None = None  # One row's trouble is not that of the sink's tasks.
        self.well_at = 0  # When it last began to send with no problem, or got something through.
        self._to = to
        self._turn = asyncio.Lock()
        # By rule, so that one rule's storm holds back no other's alert.
        self._storms: dict[str, Storm] = defaultdict(lambda: Storm(digest))

    async def send_due(self, sender: Sender) -> None:
        async with self._turn:
            self.well_at = self.well_at if self.problem else now_ms()
            await self._send_due(sender)
            if not self._due():
                self.forget(sender)

    def forget(self, sender: Sender) -> None:
        self.retrier.forget(self.refusals, self._troubled(sender))

    def note_sent(self, events: Sequence[Event], dead: Dead | None = None) -> None:
        self.well_at = now_ms()
        for sender in self.senders():
            sender.note_sent(events, dead)

    async def _send_due(self, sender: Sender) -> None:
        if not await self._passes_refusals(sender):
            return
        for event in self._due_in(sender):
            storm = self._storms[event.reading.feed]
            if not (event.closing or storm.allows_single(now_ms())):
                storm.gather(event.id, now_ms())
            elif not await self._send([event], sender):
                return
        for rule, storm in self._storms.items():
            if storm.digest_is_due(now_ms()):
                for events in self._digests(rule):
                    if not await self._send(events, sender):
                        return
                storm.digested()

    async def _passes_refusals(self, sender: Sender) -> bool:
        if not (head := self.refusals.head):
            return True
        if any(event.id == head.id for event in self._due()):
            return await self._send([head], sender)
        self.refusals.end_wait()  # It was acknowledged, or its partition has moved.
        return True

    def _due_in(self, sender: Sender) -> list[Event]:
        return [event for event in sender.due() if event.to == self._to]

    def _due(self) -> list[Event]:
        events = (event for sender in self.senders() for event in self._due_in(sender))
        return sorted(events, key=lambda event: event.written)

    def _digests(self, rule: str) -> list[list[Event]]:
        digests = defaultdict(list)
        for event in self._due():
            if event.reading.feed == rule and not event.closing:
                digests["" if self.writer.digests_span_partitions else event.log].append(event)
        return list(digests.values())

    def _waiting(self) -> list[Event]:
        """The refused event, then those that may go before it. None passes its own incident's."""
        head = self.refusals.head
        assert head is not None
        firsts = {_incident(head): head}
        for event in self._due():
            firsts.setdefault(_incident(event), event)
        return list(firsts.values())

    def _troubled(self, sender: Sender) -> Troubled:
        return sender.progress.task if self._to == OWN_URL else self

    async def _send(self, events: Sequence[Event], sender: Sender) -> bool:
        """False if they have to wait."""
        sink, troubled = _Notifying(self, sender), self._troubled(sender)
        runs = self.retrier.offer(sink, events, troubled, self.refusals, self._waiting)
        async for run, dead in runs:
            if dead:
                sender.progress.count(run, dead)
                sender.progress.release()
                self.note_sent(run, dead)
        return self.refusals.head is None


class _Notifying(Sink):
    """A sink wrapper that asks before each attempt what is still due.

    During an outage an alert may be acknowledged, or its address corrected.
    """

    def __init__(self, pager: Pager, sender: Sender) -> None:
        self._pager = pager
        self._sender = sender
        self.batch_size = pager.writer.batch_size

    async def write(self, events: Sequence[Event]) -> None:
        book = self._sender.escalations
        remaining = [
            event
            for event in events
            if not book.is_hushed(event, now_ms())
            and any(sender.escalations.begin_attempt(event) for sender in self._pager.senders())
        ]
        if not remaining:
            raise NothingSent
        try:
            await self._pager.writer.write(remaining, self._sender.owed)
        except NothingSent:
            self._pager.note_sent(remaining)
            raise
        self._pager.note_sent(remaining)
        self._sender.progress.count(remaining, None)

    async def write_ahead(self, event: Event) -> bool:
        await self.write([event])
        return False  # Its notice says that it was sent.


def _incident(event: Event) -> str:
    return event.output.id if isinstance(event.output, Alert) else event.id
