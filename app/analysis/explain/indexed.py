"""Traces a rule over just the packs that have its key, which the dashboard's index finds.

Most heartbeats are in other packs. An alert proves that its source listened for long enough, and
for a rule that has not fired only those since the key's last reading can matter. A rule that rests
on other keys too, or an alert that this does not give again, is left to `gathering.py`.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from app.analysis.explain.gathering import Budget, gather, starts
from app.analysis.explain.incidents import Incident
from app.analysis.explain.tracer import AlertTracer, MomentTracer, RuleTracer
from app.dashboard.store.index import Period
from app.dashboard.views.alert_filters import AlertListing
from app.dashboard.views.alerts import AlertsView
from app.dashboard.views.history import History
from app.output.progress import Progress
from models.kafka_record import KafkaRecord
from models.times import format_time, now_ms

Tracer = TypeVar("Tracer", bound=RuleTracer)


@dataclass(frozen=True, slots=True)
class Index:
    """The views in which an inquiry looks a key up, where it would otherwise scan Kafka."""

    history: History
    alerts: AlertsView

    async def trace_alert(
        self, new: Callable[[], AlertTracer], lookback: int, budget: Budget
    ) -> AlertTracer | None:
        def assuming() -> AlertTracer:
            (tracer := new()).assumes_listening = True
            return tracer

        incident = (first := new()).incident
        if not first.key_alone:
            return None
        end = incident.last_time + first.plan.rule.wait + budget.margin
        tracer, _ = await self._trace(
            assuming, incident.time, lookback, end, lambda it: bool(it.raised), budget
        )
        return tracer if tracer.raised else None

    async def trace_moment(
        self,
        new: Callable[[], MomentTracer],
        lookback: int,
        needed: int,
        budget: Budget,
        progress: Progress,
    ) -> MomentTracer | None:
        if not (first := new()).key_alone:
            return None
        tracer, last = await self._trace(
            new, first.at, lookback, first.at + 1, lambda it: it.count >= needed, budget
        )
        if last is None:  # Whether it is expected all the same is told among the heartbeats.
            return None if tracer.plan.rule.expect else tracer
        if tracer.stop_when_due():
            tracer.read_to = last[1].offset if last[0] == tracer.partition else -1
            await gather(tracer, last[1].timestamp, None, budget, progress)
        return tracer

    async def incidents_around(
        self, rule: str, key: str, at: int
    ) -> tuple[Incident | None, Incident | None]:
        """A key's last that was raised by then, and its first after."""

        async def first(listing: AlertListing) -> Incident | None:
            for alert in (await self.alerts.page(listing, now_ms())).items:
                return Incident.of((await self.alerts.one(alert["id"], now_ms()))["history"])
            return None

        moment = format_time(at + 1)
        return (
            await first(AlertListing(rule=rule, key=key, fired=True, limit=1, to=moment)),
            await first(
                AlertListing(rule=rule, key=key, fired=True, limit=1, from_=moment, order="asc")
            ),
        )

    async def _trace(
        self,
        new: Callable[[], Tracer],
        anchor: int,
        lookback: int,
        end: int,
        is_enough: Callable[[Tracer], bool],
        budget: Budget,
    ) -> tuple[Tracer, tuple[int, KafkaRecord] | None]:
        """It goes further back until that is enough, and also gives the last pack and its place."""
        tracer, packs = new(), list[tuple[int, KafkaRecord]]()
        for start in starts(anchor, lookback):
            if len(more := await self.history.packs(tracer.key, Period(start, end))) > len(packs):
                tracer, packs = new(), more
                await asyncio.to_thread(_read, tracer, packs, budget)
            if is_enough(tracer) or budget.is_spent or not start:
                break
        return tracer, packs[-1] if packs else None


def _read(tracer: RuleTracer, packs: list[tuple[int, KafkaRecord]], budget: Budget) -> None:
    for _, record in packs:
        if tracer.done or budget.is_spent:
            return
        with suppress(ValueError):
            tracer.read(record.key, record.value or b"", record.offset, record.timestamp)
    tracer.flush()
