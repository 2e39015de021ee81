"""Reads a tracer the stretch of NAME.readings that it needs, going further back as it must."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import takewhile

from app.analysis.explain.tracer import RuleTracer
from app.changes.partitioning import read_partitioning
from app.history.extents import Extent, locate, preceding, within
from app.history.ranges import Range
from app.history.streams import records
from app.output.progress import Progress
from app.project import Project
from models.topics import Topics
from rules.plan import RulePlan
from rules.rebuilding.reach import lead_in
from rules.unusual.baseline import REACH_MS

_WIDENING = 8
_CLOCK_SKEW_MS = 60_000  # Between the workers that wrote a reading and its alert.


@dataclass(frozen=True, slots=True)
class Budget:
    """Limits on the history that one explanation reads, and on the time that it takes."""

    margin: int = 600_000  # How much further back than the rule reaches the first reading starts.
    readings: int = 50_000
    deadline: float = float("inf")  # By the monotonic clock.

    @property
    def is_spent(self) -> bool:
        return time.monotonic() > self.deadline


def reach(project: Project) -> int:
    """How long before an alert's `since` lie the readings that count towards it."""
    return sum(map(_reach, project.rules.plans.values()))


def _reach(plan: RulePlan) -> int:
    rule = plan.rule
    size = rule.window.reach + lead_in(plan) if rule.window else REACH_MS if rule.unusual else 0
    return size + rule.wait + rule.cooldown + rule.for_ + (rule.within or 0)


def starts(anchor: int, lookback: int) -> Iterator[int]:
    while True:
        yield max(0, anchor - lookback)
        lookback *= _WIDENING


async def gather(
    tracer: RuleTracer, start: int, end: int | None, budget: Budget, progress: Progress
) -> bool:
    """Says whether an earlier start would find more. Times are those of writing."""
    config = tracer.project.config
    span = Range(None, end and end + _CLOCK_SKEW_MS)
    kept = await locate(config, [Topics(config).readings.name], span, Progress(quiet=True))
    wanted = await preceding(config, kept.at_end, start)
    is_all = is_from_the_first = True
    for era in (await read_partitioning(config)).eras(config.kafka.partitions):
        own = tracer.partition_among(era.partitions)
        whole = await within(config, kept.only(own), era)
        extent = await within(config, wanted.only(own), era)
        is_all &= extent.size == whole.size
        is_from_the_first &= kept.only(own).is_from_the_first
        if extent.size and not (tracer.done or budget.is_spent):
            tracer.repartition(era.partitions)
            await _read(tracer, extent, budget, progress)
    if is_all and not is_from_the_first:
        progress.note("Kafka's retention has removed earlier readings, which may have counted")
    return not is_all and not budget.is_spent


async def _read(tracer: RuleTracer, extent: Extent, budget: Budget, progress: Progress) -> None:
    progress.expect(extent.size)
    async with aclosing(records(tracer.project.config.kafka, extent, progress)) as chunks:
        async for _, chunk in chunks:
            progress.count += len(chunk)
            for record in takewhile(lambda _: not (tracer.done or budget.is_spent), chunk):
                with suppress(ValueError):  # Anybody may write to the topic.
                    tracer.read(record.key, record.value or b"", record.offset, record.timestamp)
                await asyncio.sleep(0)  # In a worker, all else waits for this.
            if tracer.done or budget.is_spent:
                break
