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
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agents.sinks.intake import EventReader
from agents.sinks.interface import Event
from agents.sinks.plan import SinkPlan
from agents.sinks.retrying import RetryingWriter
from agents.sinks.secrets import Redactor
from app.edge.alarms.incidents import Incidents, Verdict
from app.edge.alarms.judge import JudgedArrivals
from app.edge.alarms.problems import undelivered
from app.edge.alarms.tables import Tables
from edge.spool.ledger import SinkSnapshot
from models.config import Config
from models.outputs import Alert, Dead, WindowRow, from_json, to_json
from models.problems import Reporter
from models.shares import Share
from models.times import now_ms
from models.topics import Topics
from models.versioned import Codec

S = TypeVar("S", bound=Share)

SINKS = "sinks"  # The table of their records. Each has further tables, which begin with its slot.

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

    def take(self, judged: JudgedArrivals) -> None:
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
