"""The health of the whole pipeline, and its ledger."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import TopicPartition
from msgspec import Struct

from agents.runtime.task import OFFSETS, OFFSETS_KEY
from app.dashboard.store.copies import LatestPieces, LatestValues
from app.dashboard.store.ledger import (
    MessageLedger,
    ReadingLedger,
    message_ledgers,
    reading_ledgers,
)
from app.dashboard.store.mirror import Mirror
from app.dashboard.store.requests import NotReady
from app.dashboard.store.unread import Report, Unread
from app.dashboard.store.workers import TaskId, Workers
from clients.kafka.reader import Offsets
from models.config import Config
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.outputs import Alert, public
from models.problems import STAGE_STUCK, combined
from models.raw import EdgeHealth
from models.status import (
    CORE_STAGES,
    HEALTH_STAGE,
    HEALTH_TABLE,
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
from rules.health import INCIDENT


class SourceView(Struct):
    """One source of an edge: its problem, its message rate and its ledger."""

    problem: str | None
    down_since: str | None
    rate: float
    ledger: MessageLedger


class EdgeView(Struct):
    """One edge as the workers last heard from it, with its sources."""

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
    """One worker's last report, and whether it still counts as alive."""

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
    """One stage over all workers: how many tasks are ready, and their total lag."""

    ready: int = 0
    lag: int = 0
    problem: str | None = None


class Status(Struct, tag="status"):
    """The health of the whole installation: its problems, workers, edges and ledgers."""

    name: str
    ok: bool
    problems: list[str]  # The open built-in alerts, in words.
    alerts: list[dict[str, Any]]  # The same, whole.
    complete: bool
    missing: list[TaskId]
    workers: list[WorkerView]
    stages: dict[str, StageView]
    edges: list[EdgeView]
    feeds: dict[str, ReadingLedger]
    backlog_counted: bool  # False while `waiting` and what precedes it are still too low.
    rebuilding: dict[str, float]  # By edited rule, the share of its history that is read.
    counts: dict[str, int]  # Since each live worker started.
    rates: dict[str, float]


class _Routes(LatestPieces):
    """The route tasks' ledgers, and how far into their input those go."""

    def __init__(self, config: Config) -> None:
        super().__init__(Topics(config).route_state)
        self.routed: Offsets = {}

    def admit(self, key: bytes) -> bool:
        return key.startswith(STATUS_PREFIX)

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        super().take(tp, records)
        if stored := next((r.value for r in reversed(records) if r.key == OFFSETS_KEY), None):
            self.routed |= {TopicPartition(t, n): at for t, n, at in OFFSETS.decode(stored)}


class _Incidents(LatestValues):
    """The health stage's table."""

    def __init__(self, config: Config) -> None:
        super().__init__(Topics(config).health_state)

    def admit(self, key: bytes) -> bool:
        return key.startswith(f"{HEALTH_TABLE}/".encode())

    def open_alerts(self) -> list[Alert]:
        """The critical ones first."""
        alerts = (INCIDENT.decode(stored).alert for stored in self.values.values())
        return sorted(filter(None, alerts), key=lambda a: (a.severity, a.rule, a.key, a.id))


class StatusView:
    """Builds the `Status` from mirrors of the workers' reports and the stages' state."""

    def __init__(self, config: Config, identities: Identities) -> None:
        self._config, self.identities = config, identities
        self.workers = Mirror(config.kafka, partial(Workers, config))
        self._routes = routes = Mirror(config.kafka, partial(_Routes, config))
        self._unread = Mirror(config.kafka, lambda: Unread(config, lambda: routes.copy.routed))
        self._incidents = Mirror(config.kafka, partial(_Incidents, config))
        self.mirrors: list[Mirror[Any]] = [self.workers, routes, self._unread, self._incidents]

    async def status(self, now: int) -> Status:
        self.workers.ask()
        self._incidents.ask()
        routes, counted = await self._routes.read(), False
        reports = await self.workers.read()
        with suppress(NotReady):  # A long backlog is when the rest of the status matters most.
            await self._unread.read()
            counted = True
        stored = [ROUTE_STATUS.decode(value) for value in routes.values.values()]
        workers, stages = _worker_views(reports, now), _stage_views(reports, now)
        edges = self._edge_views(stored, self._unread.copy.reports(), now)
        missing = reports.missing(now)
        alerts = await self._open_alerts(missing)
        problems = [
            *_unheard(reports, missing, alerts, now),
            *_untold(workers, missing, alerts),
            *(f"{a.rule}: {a.message}" for a in alerts),
        ]
        return Status(
            name=self._config.name,
            ok=not problems,
            problems=problems,
            alerts=list(map(public, alerts)),
            complete=not missing,
            missing=missing,
            workers=workers,
            stages=stages,
            edges=edges,
            feeds=reading_ledgers(s for s in stored if isinstance(s, FeedLedger)),
            backlog_counted=counted,
            rebuilding=_rebuilding(reports, now),
            counts=reports.counts(now),
            rates=reports.rates(now),
        )

    async def _open_alerts(self, missing: list[TaskId]) -> list[Alert]:
        try:
            return (await self._incidents.read()).open_alerts()
        except NotReady:
            if TaskId(HEALTH_STAGE, 0) not in missing:
                raise
            return []  # No worker has made its topic yet, and the status says that none is ready.

    def _edge_views(
        self, stored: list[Any], unread: dict[tuple[str, int], Report], now: int
    ) -> list[EdgeView]:
        known = {s.edge: s for s in stored if isinstance(s, EdgeStatus)}
        epochs: dict[str, list[EpochLedger]] = defaultdict(list)
        for ledger in (s for s in stored if isinstance(s, EpochLedger)):
            epochs[ledger.edge].append(ledger)
        for (edge, _), report in unread.items():
            status = known.setdefault(edge, EdgeStatus(edge, 0))
            status.last_seen = max(status.last_seen, report.written)
        ledgers = message_ledgers(
            (ledger for of_edge in epochs.values() for ledger in of_edge),
            {epoch: report.counts for epoch, report in unread.items()},
            self.identities,
        )
        silent_before = now - self._config.edge.silent_after
        return [
            _edge_view(known[edge], epochs[edge], ledgers.get(edge, {}), silent_before)
            for edge in sorted(known)  # A retired edge keeps its epochs, to tell repeats by.
        ]


def _worker_views(workers: Workers, now: int) -> list[WorkerView]:
    return [
        WorkerView(
            worker=w.worker,
            live=workers.is_live(w, now),
            time=format_time(w.time),
            started=format_time(w.started),
            version=w.version,
            config=w.config,
            config_problem=w.config_problem,
            memory_bytes=w.memory_bytes,
            tasks=w.tasks,
        )
        for w in workers.recent(now)
    ]


def _stage_views(workers: Workers, now: int) -> dict[str, StageView]:
    stages = {name: StageView() for name in CORE_STAGES}
    for share, task in sorted(workers.tasks(now).items()):
        stage = stages.setdefault(share.stage, StageView())
        stage.ready += task.ready
        stage.lag += task.lag
        stage.problem = stage.problem or task.problem
    return stages


def _rebuilding(workers: Workers, now: int) -> dict[str, float]:
    tasks = [task for task in workers.tasks(now).values() if task.stage == "rules"]
    return {
        rule: round(sum(task.rebuilding.get(rule, task.ready) for task in tasks) / len(tasks), 2)
        for rule in sorted({rule for task in tasks for rule in task.rebuilding})
    }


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
        rate = 0.0 if silent else source.rate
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


def _unheard(
    workers: Workers, missing: list[TaskId], alerts: list[Alert], now: int
) -> Iterator[str]:
    """Why the workers cannot work, while the health stage cannot make alerts of that."""
    held = combined(problem for worker in workers.live(now) for problem in worker.problems)
    stuck = [problem for problem in held.values() if problem.rule == STAGE_STUCK]
    if TaskId(HEALTH_STAGE, 0) in missing or any(it.key == HEALTH_STAGE for it in stuck):
        told = {alert.key for alert in alerts if alert.rule == STAGE_STUCK}
        yield from (f"{STAGE_STUCK}: {it.message}" for it in stuck if it.key not in told)


def _untold(workers: list[WorkerView], missing: list[TaskId], alerts: list[Alert]) -> Iterator[str]:
    """The want of a worker, which there may be no worker to raise."""
    if not any(worker.live for worker in workers):
        yield f"{STAGE_STUCK}: no worker is running; start one"
        return
    told = {alert.key for alert in alerts if alert.rule == STAGE_STUCK}
    for stage in sorted({share.stage for share in missing} - told):
        numbers = ", ".join(str(share.partition) for share in missing if share.stage == stage)
        yield f"{STAGE_STUCK}: no worker is ready for {stage} partition {numbers}"
