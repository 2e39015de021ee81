"""Runs one sink on an edge, with the writers, retries and escalation that a worker uses.

1. An event joins what the sink owes, in the commit that stores the state of the rules.
2. The sink sends it.
3. A commit says so, before the next is sent.

A crash between the last two repeats that one delivery.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agents.sinks.addresses import OWN_URL
from agents.sinks.escalation import Escalations
from agents.sinks.intake import EventReader
from agents.sinks.interface import Event, NothingSent, Sink
from agents.sinks.pager import Pager, Sender
from agents.sinks.plan import SinkPlan
from agents.sinks.refusals import FIRST_PAUSE_S, Refusals
from agents.sinks.resending import Resender
from agents.sinks.retrying import RetryingWriter
from agents.sinks.secrets import Redactor
from app.alarms.incidents import Incidents, Verdict, alert_of
from app.alarms.judge import Judged
from app.alarms.outbox import Outbox
from app.alarms.problems import undelivered
from app.alarms.tables import Tables
from edge.spool.ledger import SinkSnapshot
from models.actions import Actions
from models.config import Config
from models.config.sinks import HttpSink, MqttSink, NotifySink
from models.outputs import Alert, Dead, WindowRow, from_json, to_json
from models.problems import Reporter
from models.shares import Share
from models.times import now_ms
from models.topics import Topics
from models.versioned import Codec
from rules.schedule import Timetable

S = TypeVar("S", bound=Share)

SINKS = "sinks"  # The table of their records. Each has further tables, which begin with its slot.

_MQTT_EXPIRY_MS = 600_000
_OFFERED_AT_ONCE = 500
_MOST_NOTICES = 2_000
_LOOK_S = 0.25


class SinkRecord(Struct):
    """What the spool keeps of a sink, which is enough to run it once more after it is removed."""

    id: str
    name: str
    written: dict[str, Any]  # Its settings, with no variable filled in.
    shape: dict[str, Any]
    log: str  # With an offset, it makes the id of a reading.
    next_offset: int = 0


SINK_RECORD: Codec[SinkRecord] = Codec("local sink", SinkRecord)


@dataclass(frozen=True, slots=True)
class Host:
    """What an edge gives its sinks."""

    config: Config
    tables: Tables
    reporter: Reporter
    commit: Callable[[], Awaitable[None]]  # Of what every sink has done so far.
    most_bytes: int  # That one sink may owe.


class LocalSink:
    """One sink's way from the rules' outputs to its receiver. A kind adds how they are sent."""

    def __init__(self, host: Host, slot: str, plan: SinkPlan, written: dict[str, Any]) -> None:
        """`slot` names its tables."""
        self.slot, self.name = slot, plan.name
        self.problem: str | None = None
        self.is_sending = False
        self._host, self._plan = host, plan
        self._intake = EventReader(plan.inputs, Topics(host.config), plan.where(), plan.identities)
        self._feeds = {one.name for one in plan.inputs.each if one.kind == "readings"}
        self._retrier = RetryingWriter(plan.name, Redactor(plan.sink), host.reporter)
        self._shares: dict[str, Share] = {}
        self._incidents = self.share("incidents", lambda _: Incidents(self._intake))
        id_ = plan.identities.id_of("sink", plan.name)
        self.record = SinkRecord(id_, plan.name, written, plan.inputs.shape, secrets.token_hex(6))
        if stored := host.tables[SINKS].get(slot.encode()):
            before = SINK_RECORD.decode(stored)
            self.record.log, self.record.next_offset = before.log, before.next_offset
        self._committed = self.record.next_offset  # The events before it may be sent.
        self._news = asyncio.Event()

    def share(self, name: str, new: Callable[[Any], S]) -> S:
        share = self._host.tables.restored(table := f"{self.slot}/{name}", new(self))
        self._shares[table] = share
        return share

    def snapshot(self) -> SinkSnapshot:
        return SinkSnapshot(self.problem, self.waiting, len(self._incidents))

    @property
    def waiting(self) -> int:
        """The events that are due, and not yet sent."""
        raise NotImplementedError

    def save(self) -> None:
        """What it has done joins the next commit."""
        for table, share in self._shares.items():
            self._host.tables.apply(table, share.changes())
        self._host.tables.apply(SINKS, [(self.slot.encode(), SINK_RECORD.encode(self.record))])

    def take(self, judged: Judged) -> None:
        now = now_ms()
        readings = (it for it in judged.readings if it.feed in self._feeds)
        wanted = self._intake.wanted([Event(it, None, "", "", 0, 0, now) for it in readings])
        self.give((event, True) for event in wanted)
        self.give(map(self._incidents.take, filter(None, map(self._event, judged.outputs))))

    def square(self, open_alerts: Iterable[Alert]) -> None:
        """At a start, with all that are open."""
        self.give(self._incidents.square(open_alerts, self._event, now_ms()))

    def give(self, verdicts: Iterable[Verdict]) -> None:
        record, now = self.record, now_ms()
        for event, wanted in verdicts:
            self._owe(
                replace(event, log=record.log, offset=record.next_offset, written=now), wanted
            )
            record.next_offset += 1

    def release(self) -> None:
        """All that it was given is committed."""
        if self._committed != self.record.next_offset:
            self._committed = self.record.next_offset
            self._news.set()

    async def run(self) -> None:
        while True:
            self._news.clear()
            self.is_sending = True
            try:
                await self.send()
            finally:
                self.is_sending = False
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_S):
                    await self._news.wait()

    async def send(self) -> None:
        """All that is due, unless some has to wait behind a refusal."""
        raise NotImplementedError

    async def close(self) -> None:
        """Release connections."""

    def count(self, run: Sequence[Event], dead: Dead | None) -> None:
        """An edge has nowhere to keep a dead letter, so a refusal is a loss."""
        if dead:
            remedy = "mend the receiver, or leave such records out with `where`"
            self._lose(run, "refused", f"that were refused: {dead.reason}", remedy)

    def _owe(self, event: Event, wanted: bool) -> None:
        raise NotImplementedError

    def _event(self, output: Alert | WindowRow) -> Event | None:
        """By way of its JSON, so that `where` and templates see what they would in a worker."""
        if not self._intake.takes_output(output):
            return None
        shown = from_json(to_json(output))
        assert isinstance(shown, Alert | WindowRow)
        return self._intake.told(shown, "", 0, 0, 0)

    def _lose(self, events: Sequence[Event], cause: str, why: str, remedy: str) -> None:
        if events:
            self._host.reporter.note(undelivered(self.name, events, cause, why, remedy))

    def _overflow(self, events: Sequence[Event]) -> None:
        remedy = "mend the receiver, or send it less"
        self._lose(events, "overflow", "for want of room to keep them waiting", remedy)


class QueuedSink(LocalSink):
    """An `mqtt` or `http` sink, which sends its events in order."""

    def __init__(self, host: Host, slot: str, plan: SinkPlan, written: dict[str, Any]) -> None:
        super().__init__(host, slot, plan, written)
        sink = plan.sink
        assert isinstance(sink, MqttSink | HttpSink)
        self.outbox = self.share("outbox", lambda _: Outbox(host.most_bytes, self._incidents))
        default = _MQTT_EXPIRY_MS if isinstance(sink, MqttSink) else None
        self._expiry = default if sink.expire_after is None else sink.expire_after
        self._writer = _StillOwed(plan.build(), self._still_owed)
        self._refusals = Refusals()

    @property
    def waiting(self) -> int:
        return len(self.outbox)

    def wind_up(self, *, is_handed_over: bool) -> list[Event]:
        """It is removed, and is left with only the ends of the incidents that it has sent.

        Returns what else it owed. If it `is_handed_over` to the workers, they end what is open.
        """
        waiting = self.outbox.first(len(self.outbox))
        alerts = [it for it in map(alert_of, waiting) if it and it.state == "firing"]
        unsent = {alert.id for alert in alerts if not alert.rose_from}
        others = [it for it in waiting if not (_ends(it) and _ends(it) not in unsent)]
        self.outbox.remove(others)
        still_open = {alert.id for alert in alerts if alert.id in self._incidents}
        for incident in unsent:
            self._incidents.forget(incident)
        ends = list(self._incidents.square((), self._event, now_ms()))
        self.give(() if is_handed_over else ends)
        return [it for it in others if not (it.output and it.output.id in still_open)]

    async def send(self) -> None:
        outbox, refusals = self.outbox, self._refusals
        while stored := outbox.first(_OFFERED_AT_ONCE, self._committed):
            events = list(map(self._intake.renamed, stored))
            waiting = partial(self._waiting, events)
            runs = self._retrier.offer(self._writer, events, self, refusals, waiting)
            async for run, dead in runs:
                outbox.remove(run)
                self.count(run, dead)
                await self._host.commit()
            if refusals.head:
                await asyncio.sleep(FIRST_PAUSE_S)
                return
        self._retrier.forget(refusals, self)

    async def close(self) -> None:
        await self._writer.close()

    def _owe(self, event: Event, wanted: bool) -> None:
        if wanted:
            self.outbox.add(event)
            self._overflow(self.outbox.trim())

    def _waiting(self, offered: list[Event]) -> list[Event]:
        return [event for event in offered if event in self.outbox] or offered

    def _still_owed(self, events: Sequence[Event]) -> list[Event]:
        if self._expiry:
            remedy = "mend the receiver, or raise the sink's `expire_after`"
            self._lose(self.outbox.expire(now_ms() - self._expiry), "expired", "as too old", remedy)
        return [event for event in events if event in self.outbox]


class _StillOwed(Sink):
    """A sink wrapper that asks before each attempt which events have not expired."""

    def __init__(self, writer: Sink, owed: Callable[[Sequence[Event]], list[Event]]) -> None:
        self._writer, self._owed = writer, owed
        self.batch_size = writer.batch_size

    async def write(self, events: Sequence[Event]) -> None:
        if not (remaining := self._owed(events)):
            raise NothingSent
        await self._writer.write(remaining)

    async def close(self) -> None:
        await self._writer.close()


class PagingSink(LocalSink):
    """A `notify` sink. To its pager it is a sender, with that sender's progress and task."""

    partition = 0

    def __init__(self, host: Host, slot: str, plan: SinkPlan, written: dict[str, Any]) -> None:
        super().__init__(host, slot, plan, written)
        sink = plan.sink
        assert isinstance(sink, NotifySink)
        hours = Timetable(host.config.schedules[sink.during]) if sink.during else None
        on_duty = hours.active if hours else lambda _: True
        self.escalations = self.share(
            "notices",
            lambda _: Escalations(sink, on_duty, Actions(), bool, renamed=self._intake.renamed),
        )
        self.progress = _Progress(self)
        writer = plan.notifier(sink.url)
        self._resender = Resender(writer, self._retrier, self.progress)
        self.owed = self._resender.owed
        self._pager = _CommittingPager(OWN_URL, writer, self._retrier, sink.digest, lambda: [self])
        self._pager.commit = host.commit

    @property
    def waiting(self) -> int:
        return len(self.due())

    def due(self) -> list[Event]:
        due = self.escalations.due(now_ms(), caught_up=True)
        return [event for event in due if event.offset < self._committed]

    def note_sent(self, events: Sequence[Event], dead: Dead | None) -> None:
        for event in events:
            self.escalations.sent(event, now_ms(), alone=len(events) == 1)

    async def send(self) -> None:
        await self._pager.send_due(self)
        await self._resender.resend()
        await self._host.commit()

    def _owe(self, event: Event, wanted: bool) -> None:
        if wanted and not _ends(event) and len(self.escalations) >= _MOST_NOTICES:
            self._overflow([event])
        else:
            self.escalations.take(event, wanted)
            self._pager.refusals.note_news()


class _Progress:
    """What a pager tells of its work. On an edge, it commits with the sink's tables."""

    def __init__(self, sink: PagingSink) -> None:
        self.task, self.count = sink, sink.count

    def release(self) -> None:
        """Nothing is held back from the next commit."""


class _CommittingPager(Pager):
    """A pager that commits each notification before it sends the next."""

    commit: Callable[[], Awaitable[None]]

    async def _send(self, events: Sequence[Event], sender: Sender) -> bool:
        is_sent = await super()._send(events, sender)
        await self.commit()
        return is_sent


def _ends(event: Event) -> str | None:
    """The incident that it resolves."""
    return alert.id if (alert := alert_of(event)) and alert.state == "resolved" else None
