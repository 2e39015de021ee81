"""An edge's `notify` sink: the worker's notices and pager, with nobody to acknowledge or mute."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agents.sinks.addresses import OWN_URL
from agents.sinks.escalation import Escalations
from agents.sinks.interface import Event
from agents.sinks.pager import Pager, Sender
from agents.sinks.plan import SinkPlan
from agents.sinks.resending import Resender
from app.edge.alarms.incidents import incident_ended_by
from app.edge.alarms.sinks import Host, LocalSink
from models.actions import Actions
from models.config.sinks import NotifySink
from models.outputs import Dead
from models.times import now_ms
from rules.schedule import Timetable

_MOST_NOTICES = 2_000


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
        if wanted and not incident_ended_by(event) and len(self.escalations) >= _MOST_NOTICES:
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
