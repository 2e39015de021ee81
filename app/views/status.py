"""The health of the whole pipeline, and its ledger."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from app.views.ledger import MessageLedger, ReadingLedger, message_ledgers, reading_ledgers
from app.views.mirror import Mirror, NotReady, Table
from app.views.unread import Unread
from app.views.workers import CORE_STAGES, Share, Workers
from models.config import Config
from models.raw import EdgeHealth
from models.status import (
    ROUTE_STATUS,
    STATUS_PREFIX,
    EdgeStatus,
    EpochLedger,
    FeedLedger,
    SourceStatus,
    TaskStatus,
)
from models.times import format_time
from models.topics import Topics


class SourceView(Struct):
    problem: str | None
    down_since: str | None
    rate: float
    ledger: MessageLedger


class EdgeView(Struct):
    edge: str
    last_seen: str
    silent: bool
    clock_error_ms: int
    tags: dict[str, str]
    health: EdgeHealth
    repeats: int
    gaps: int
    damaged: int
    sources: dict[str, SourceView]


class WorkerView(Struct):
    worker: str
    live: bool
    time: str
    started: str
    version: str
    config: str
    config_problem: str | None
    memory_bytes: int
    tasks: list[TaskStatus]


class StageView(Struct):
    ready: int = 0
    lag: int = 0
    problem: str | None = None


class Status(Struct, tag="status"):
    name: str
    ok: bool
    problems: list[str]
    complete: bool
    missing: list[Share]
    workers: list[WorkerView]
    stages: dict[str, StageView]
    edges: list[EdgeView]
    feeds: dict[str, ReadingLedger]
    backlog_counted: bool  # False while `waiting` and what precedes it are still too low.
    counts: dict[str, int]  # Since each live worker started.
    rates: dict[str, float]


class Health:
    def __init__(self, config: Config, patience_s: float) -> None:
        self._config = config
        self._patience_s = patience_s
        self.workers = Workers(config)
        self._routes = Table(config.kafka, Topics(config).route_state, STATUS_PREFIX)
        self._unread = Unread(config)
        self.mirrors: list[Mirror] = [self.workers, self._routes, self._unread]

    async def missing(self, now: int) -> list[Share]:
        await self.workers.refresh(self._patience_s)
        return self.workers.missing(now)

    async def status(self, now: int) -> Status:
        missing, counted = await asyncio.gather(self.missing(now), self._refresh_ledger())
        stored = [ROUTE_STATUS.decode(value) for value in self._routes.values.values()]
        workers, stages = self._worker_views(now), self._stage_views(now)
        edges = self._edge_views(stored, now)
        problems = [*_worker_problems(workers, stages, missing), *_edge_problems(edges)]
        return Status(
            name=self._config.name,
            ok=not problems,
            problems=problems,
            complete=not missing,
            missing=missing,
            workers=workers,
            stages=stages,
            edges=edges,
            feeds=reading_ledgers(s for s in stored if isinstance(s, FeedLedger)),
            backlog_counted=counted,
            counts=self.workers.counts(now),
            rates=self.workers.rates(now),
        )

    async def _refresh_ledger(self) -> bool:
        """In this order, a shipment that a worker reads meanwhile is seen in one or the other."""
        counted = False
        with suppress(NotReady):  # A long backlog is when the rest of the status matters most.
            await self._unread.refresh(self._patience_s / 2)
            counted = True
        await self._routes.refresh(self._patience_s)
        return counted

    def _worker_views(self, now: int) -> list[WorkerView]:
        return [
            WorkerView(
                worker=w.worker,
                live=self.workers.is_live(w, now),
                time=format_time(w.time),
                started=format_time(w.started),
                version=w.version,
                config=w.config,
                config_problem=w.config_problem,
                memory_bytes=w.memory_bytes,
                tasks=w.tasks,
            )
            for w in self.workers.recent(now)
        ]

    def _stage_views(self, now: int) -> dict[str, StageView]:
        stages = {name: StageView() for name in CORE_STAGES}
        for share, task in sorted(self.workers.tasks(now).items()):
            stage = stages.setdefault(share.stage, StageView())
            stage.ready += task.ready
            stage.lag += task.lag
            stage.problem = stage.problem or task.problem
        return stages

    def _edge_views(self, stored: list[Any], now: int) -> list[EdgeView]:
        known = {s.edge: s for s in stored if isinstance(s, EdgeStatus)}
        epochs: dict[str, list[EpochLedger]] = defaultdict(list)
        for ledger in (s for s in stored if isinstance(s, EpochLedger)):
            epochs[ledger.edge].append(ledger)
        unread = self._unread.reports
        for (edge, _), report in unread.items():
            status = known.setdefault(edge, EdgeStatus(edge, 0))
            status.last_seen = max(status.last_seen, report.written)
        ledgers = message_ledgers(
            (ledger for of_edge in epochs.values() for ledger in of_edge),
            {epoch: report.counts for epoch, report in unread.items()},
        )
        silent_before = now - self._config.edge.silent_after
        return [
            _edge_view(known[edge], epochs[edge], ledgers.get(edge, {}), silent_before)
            for edge in sorted(known)  # A retired edge keeps its epochs, to tell repeats by.
        ]


def _edge_view(
    status: EdgeStatus,
    epochs: list[EpochLedger],
    ledgers: dict[str, MessageLedger],
    silent_before: int,
) -> EdgeView:
    silent = status.last_seen < silent_before
    sources = {}
    for name in sorted(status.sources.keys() | ledgers.keys()):
        source = status.sources.get(name) or SourceStatus()
        down_since = None if source.down_since is None else format_time(source.down_since)
        rate = 0.0 if silent else round(source.rate, 2)
        ledger = ledgers.get(name) or MessageLedger()
        sources[name] = SourceView(source.problem, down_since, rate, ledger)
    return EdgeView(
        edge=status.edge,
        last_seen=format_time(status.last_seen),
        silent=silent,
        clock_error_ms=status.clock_error_ms,
        tags=status.tags,
        health=status.health,
        repeats=sum(epoch.repeats for epoch in epochs),
        gaps=sum(epoch.gaps for epoch in epochs),
        damaged=sum(epoch.damaged for epoch in epochs),
        sources=sources,
    )


def _worker_problems(
    workers: list[WorkerView], stages: dict[str, StageView], missing: list[Share]
) -> Iterator[str]:
    if not (live := [worker for worker in workers if worker.live]):
        yield "no worker is running"
        return
    for stage in CORE_STAGES:
        if numbers := [str(share.partition) for share in missing if share.stage == stage]:
            yield f"no worker is ready for {stage} partition {', '.join(numbers)}"
    if len({worker.config for worker in live}) > 1:
        yield "the workers have different configs"
    for worker in live:
        if worker.config_problem:
            yield f"worker {worker.worker} refused an edit to the config: {worker.config_problem}"
    yield from (f"{name}: {stage.problem}" for name, stage in stages.items() if stage.problem)


def _edge_problems(edges: list[EdgeView]) -> Iterator[str]:
    for edge in edges:
        if edge.silent:
            yield f"edge {edge.edge} has been silent since {edge.last_seen}"
            continue
        for name, source in edge.sources.items():
            if source.problem:
                yield f"source {name} on edge {edge.edge} is not listening: {source.problem}"
