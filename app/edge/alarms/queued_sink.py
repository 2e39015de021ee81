"""An edge's `mqtt` or `http` sink: an outbox, emptied by the worker's writer and retrier."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from agents.sinks.interface import Event, NothingSent, Sink
from agents.sinks.plan import SinkPlan
from agents.sinks.refusals import FIRST_PAUSE_S, Refusals
from app.edge.alarms.incidents import alert_of, incident_ended_by
from app.edge.alarms.outbox import EventQueue
from app.edge.alarms.sinks import Host, LocalSink
from models.config.sinks import HttpSink, MqttSink
from models.times import now_ms

_MQTT_EXPIRY_MS = 600_000
_OFFERED_AT_ONCE = 500


class QueuedSink(LocalSink):
    """An `mqtt` or `http` sink, which sends its events in order."""

    def __init__(self, host: Host, slot: str, plan: SinkPlan, written: dict[str, Any]) -> None:
        super().__init__(host, slot, plan, written)
        sink = plan.sink
        assert isinstance(sink, MqttSink | HttpSink)
        self.outbox = self.share("outbox", lambda _: EventQueue(host.most_bytes, self._incidents))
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
        others = [it for it in waiting if (id_ := incident_ended_by(it)) is None or id_ in unsent]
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
