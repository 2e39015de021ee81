"""Sends what a `notify` sink's escalations say is due, for all of a worker's partitions.

A notice leaves its table only after it was sent, so a crash can repeat one but never lose one.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from agents.runtime.task import Batch
from agents.sinks.courier import Courier
from agents.sinks.escalation import Escalations
from agents.sinks.intake import Intake
from agents.sinks.interface import Event, Sink
from agents.sinks.progress import Progress
from agents.sinks.storm import Storm
from models.config.sinks import Digest
from models.times import now_ms


class Pager:
    def __init__(self, intake: Intake, courier: Courier, sink: Sink, digest: Digest) -> None:
        self.intake = intake
        self.desks: list[Desk] = []
        self._courier = courier
        self._sink = sink
        # By rule, so that one rule's storm holds back no other's alert.
        self._storms: dict[str, Storm] = defaultdict(lambda: Storm(digest))

    async def send_due(self, desk: "Desk", batch: Batch) -> None:
        for event in desk.due():
            storm = self._storms[event.reading.feed]
            if storm.allows_single(now_ms()):
                await self._send({desk: [event]}, desk, batch)
            else:
                storm.gather(event.id, now_ms())
        for rule, storm in self._storms.items():
            if storm.digest_is_due(now_ms()):
                due = {d: [e for e in d.due() if e.reading.feed == rule] for d in self.desks}
                await self._send(due, desk, batch)
                storm.digested()

    async def _send(self, due: dict["Desk", list[Event]], sender: "Desk", batch: Batch) -> None:
        owners = {event.id: desk.escalations for desk, events in due.items() for event in events}
        events = sorted((e for events in due.values() for e in events), key=lambda e: e.written)
        sink = _Unless(self._sink, lambda event: sender.escalations.is_hushed(event, now_ms()))
        async for run, dead in self._courier.deliver(sink, events, batch.task):
            sender.progress.count(run, dead)
            for event in run:
                owners[event.id].sent(event, now_ms(), alone=sink.last_size == 1)


class Desk:
    """One task's part: its escalations, which commit with its offset."""

    def __init__(self, pager: Pager, progress: Progress, escalations: Escalations) -> None:
        self._pager = pager
        self.progress = progress
        self.escalations = escalations
        self._caught_up = dict.fromkeys(pager.intake.topics, False)
        pager.desks.append(self)

    def close(self) -> None:
        self._pager.desks.remove(self)

    def due(self) -> list[Event]:
        return self.escalations.due(now_ms(), all(self._caught_up.values()))

    async def take(self, batch: Batch) -> None:
        intake = self._pager.intake
        for event in intake.events(batch.topic, batch.records, await self.progress.log(batch)):
            self.escalations.take(event, bool(intake.wanted([event])))
        self._caught_up[batch.topic] = batch.caught_up
        await self._pager.send_due(self, batch)
        self.progress.release()


class _Unless(Sink):
    """Asks again before each attempt, as an alert may be acknowledged during an outage."""

    def __init__(self, sink: Sink, is_hushed: Callable[[Event], bool]) -> None:
        self._sink = sink
        self._is_hushed = is_hushed
        self.batch_size = sink.batch_size
        self.last_size = 0

    async def write(self, events: Sequence[Event]) -> None:
        remaining = [event for event in events if not self._is_hushed(event)]
        self.last_size = len(remaining)
        if remaining:
            await self._sink.write(remaining)
