"""Delivery to a receiver that ends an alert unless it is told of it again and again.

A task finds its open alerts in NAME.open-alerts when it starts, and so has no state of its own.
"""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from agents.runtime.task import Batch
from agents.sinks.delivery import SinkDelivery, SinkParts
from agents.sinks.events import Events
from agents.sinks.interface import Event, Refused, Sink
from agents.sinks.progress import SinkProgress
from agents.sinks.starting import open_alerts_of
from clients.kafka.reader import open_reader
from models.config import Config
from models.kafka_record import KafkaRecord
from models.outputs import Alert
from models.times import now_ms
from models.topics import Topics


class RefreshingDelivery(SinkDelivery):
    """A delivery that, once caught up, also repeats its open alerts every `every_ms`."""

    def __init__(
        self, progress: SinkProgress, parts: SinkParts, sink: Sink, config: Config, every_ms: int
    ) -> None:
        super().__init__(progress, parts, sink)
        self._config = config
        self._every_s = every_ms / 1000
        self._due_at = 0.0
        self._open: dict[str, Event] = {}
        self._is_loaded = False

    async def take(self, batch: Batch) -> None:
        if not self._is_loaded:
            await self._load()
        await super().take(batch)
        is_current = batch.caught_up and batch.topic != self._parts.redrives_topic
        if is_current and not self._backlogs[batch.topic] and time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._every_s
            await self._refresh()

    async def _load(self) -> None:
        """Whatever has changed since is in the part of NAME.alerts that is yet to be read."""
        intake = self._parts.intake
        async with open_reader(self._config.kafka) as reader:
            alerts = await open_alerts_of(self._progress.task, Topics(self._config), reader)
        events = [event for it in alerts if (event := intake.told(it, "", 0, 0, now_ms()))]
        self._open = {it.output.id: it for it in intake.wanted(events) if it.output}
        self._is_loaded = True

    async def _refresh(self) -> None:
        """One that is refused is left out, since its first sending has made a dead letter."""
        events, size = list(self._open.values()), self._sink.batch_size
        runs = [events[at : at + size] for at in range(0, len(events), size)]
        while runs:
            run = runs.pop()
            try:
                await self._retrier.insist(self._progress.task, self._sink.write, run)
            except Refused:
                runs += [run[: len(run) // 2], run[len(run) // 2 :]] if len(run) > 1 else []

    def _events(self, topic: str, records: Sequence[KafkaRecord], log: str) -> Events:
        if topic == self._parts.redrives_topic:
            return super()._events(topic, records, log)
        events = self._progress.start.admitted(self._parts.intake.events(topic, records, log))
        return Events.of([passed for event in events if (passed := self._note(event))])

    def _note(self, event: Event) -> Event | None:
        """What to send for it. An alert that `where` let through is ended whatever `where` says."""
        alert = event.output
        assert isinstance(alert, Alert)
        known = self._open.pop(alert.id, None)
        if self._wants(event):
            if alert.state == "firing":
                self._open[alert.id] = event
            return event
        severity = alert.rose_from or alert.severity
        if known or (
            (alert.rose_from or alert.state == "resolved")
            and self._wants(event, state="firing", severity=severity)
        ):
            severity = known.data["severity"] if known and not alert.rose_from else severity
            ended = replace(alert, state="resolved", severity=severity, rose_from=None)
            return replace(event, output=ended)
        return None

    def _wants(self, event: Event, **changed: str) -> bool:
        reading = replace(event.reading, data=event.data | changed)
        return bool(self._parts.intake.wanted([replace(event, reading=reading)]))
