"""The health of the whole pipeline, and its ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from app.dashboard.overview import conditions
from app.dashboard.overview.conditions import SinkSummary, SourceSummary, StatusWarning, edge_state
from app.dashboard.overview.ledger import (
    MessageLedger,
    ReadingLedger,
    message_ledgers,
    reading_ledgers,
)
from app.dashboard.overview.rollout import EdgeGroup, edge_groups
from app.dashboard.overview.workers import TaskId, Workers
from app.dashboard.store.unread import UnreadCounts
from models.config import Config
from models.identities import Identities
from models.outputs import Alert, public
from models.problems import STAGE_STUCK, combined
from models.raw import EdgeHealth
from models.status import (
    CORE_STAGES,
    HEALTH_STAGE,
    EdgeStatus,
    EpochLedger,
    FeedLedger,
    RouteStatus,
    SourceStatus,
    TaskStatus,
)
from models.system_feed import SYSTEM
from models.times import format_time


class SourceView(Struct):
    """One source of an edge: its problem, its message rate and its ledger."""

    problem: str | None
    down_since: str | None
    rate: float
    ledger: MessageLedger
    removed: bool  # The workers' config no longer has it.


class EdgeView(Struct):
    """One edge as the workers last heard from it, with its sources."""

    edge: str
    last_seen: str
    state: Literal["live", "overdue", "silent"]
    silent: bool
    via: list[str]  # Its relays, the nearest first.
    version: str
    config: str | None  # Its fingerprint.
    config_refused: str | None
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
    time: str
    light: Literal["ok", "warning", "critical"]
    ok: bool  # There is no problem, though there may be warnings.
    problems: list[str]  # The open built-in alerts, in words.
    alerts: list[dict[str, Any]]  # The same, whole.
    warnings: list[StatusWarning]
    complete: bool
    missing: list[TaskId]
    workers: list[WorkerView]
    stages: dict[str, StageView]
    edges: list[EdgeView]
    sources: dict[str, SourceSummary]
    sinks: dict[str, SinkSummary]
    rollout: list[EdgeGroup]
    feeds: dict[str, ReadingLedger]
    backlog_counted: bool  # False while `waiting` and what precedes it are still too low.
    rebuilding: dict[str, float]  # By edited rule, the share of its history that is read.
    counts: dict[str, int]  # Since each live worker started.
    rates: dict[str, float]


class StatusInputs(NamedTuple):
    """What Kafka holds of the installation's health."""

    workers: Workers
    routes: Sequence[RouteStatus]
    unread: Mapping[tuple[str, int], UnreadCounts]  # By edge and epoch.
    alerts: Sequence[Alert]  # The open built-in ones.
    backlog_counted: bool = True  # Whether `unread` is whole.


def status_of(config: Config, identities: Identities, stored: StatusInputs, now: int) -> Status:
    reports, missing = stored.workers, stored.workers.missing()
    alerts = sorted(stored.alerts, key=lambda a: (a.severity, a.rule, a.key, a.id))
    told = {alert.key for alert in alerts if alert.rule == STAGE_STUCK}
    stuck = [*_stuck_stages(reports, missing, told), *_unowned_stages(reports, missing, told)]
    problems = stuck + [f"{a.rule}: {a.message}" for a in alerts]
    known, now = _known_edges(stored), min(now, reports.as_of)
    edges = _edge_views(config, identities, stored, known, now)
    live, dead = {edge.edge for edge in edges if edge.state == "live"}, Counter[str]()
    for edge in edges:
        dead.update({name: source.ledger.dead for name, source in edge.sources.items()})
    counts = reports.counts()  # These also have readings with no key, and `kafka` sources'.
    for name in identities.parts.source:
        dead[name] = max(dead[name], counts.get(f"dead/{name}", 0))
    sources = conditions.source_summaries(identities, known, live, dead)
    sinks = conditions.sink_summaries(reports, now)
    found = chain(
        conditions.of_workers(reports, sinks, config.problems.after, now),
        conditions.of_edges(known, live, sources),
    )
    warnings = conditions.untold(found, alerts)
    is_critical = stuck or any(alert.severity == "critical" for alert in alerts)
    return Status(
        name=config.name,
        time=format_time(now),
        light="critical" if is_critical else "warning" if problems or warnings else "ok",
        ok=not problems,
        problems=problems,
        alerts=list(map(public, alerts)),
        warnings=warnings,
        complete=not missing,
        missing=missing,
        workers=_worker_views(reports),
        stages=_stage_views(reports),
        edges=edges,
        sources=sources,
        sinks=sinks,
        rollout=edge_groups(it for it in stored.routes if isinstance(it, EdgeStatus)),
        feeds=reading_ledgers(s for s in stored.routes if isinstance(s, FeedLedger)),
        backlog_counted=stored.backlog_counted,
        rebuilding=rebuilding(reports),
        counts=counts,
        rates=reports.rates(),
    )


def _known_edges(stored: StatusInputs) -> list[EdgeStatus]:
    known = {s.edge: s for s in stored.routes if isinstance(s, EdgeStatus)}
    for (edge, _), report in stored.unread.items():
        status = known.get(edge) or EdgeStatus(edge, 0)
        known[edge] = replace(status, last_seen=max(status.last_seen, report.written))
    return [known[edge] for edge in sorted(known)]


def _edge_views(
    config: Config, identities: Identities, stored: StatusInputs, known: list[EdgeStatus], now: int
) -> list[EdgeView]:
    epochs: dict[str, list[EpochLedger]] = defaultdict(list)
    for ledger in (s for s in stored.routes if isinstance(s, EpochLedger)):
        epochs[ledger.edge].append(ledger)
    unread = {epoch: report.counts for epoch, report in stored.unread.items()}
    ledgers = message_ledgers(chain.from_iterable(epochs.values()), unread, identities)
    running = {*identities.parts.source, SYSTEM} if identities.parts.source else None
    return [  # A retired edge is not known, but keeps its epochs, to tell repeats by.
        _edge_view(
            it, epochs[it.edge], ledgers.get(it.edge, {}), edge_state(it, config, now), running
        )
        for it in known
    ]


def _worker_views(workers: Workers) -> list[WorkerView]:
    return [
        WorkerView(
            worker=w.worker,
            live=workers.is_live(w),
            time=format_time(w.time),
            started=format_time(w.started),
            version=w.version,
            config=w.config,
            config_problem=w.config_problem,
            memory_bytes=w.memory_bytes,
            tasks=w.tasks,
        )
        for w in workers.recent
    ]


def _stage_views(workers: Workers) -> dict[str, StageView]:
    stages = {name: StageView() for name in CORE_STAGES}
    for share, task in sorted(workers.tasks.items()):
        stage = stages.setdefault(share.stage, StageView())
        stage.ready += task.ready
        stage.lag += task.lag
        stage.problem = stage.problem or task.problem
    return stages


def rebuilding(workers: Workers) -> dict[str, float]:
    tasks = [task for task in workers.tasks.values() if task.stage == "rules"]
    return {
        rule: round(sum(task.rebuilding.get(rule, task.ready) for task in tasks) / len(tasks), 2)
        for rule in sorted({rule for task in tasks for rule in task.rebuilding})
    }


def _edge_view(
    status: EdgeStatus,
    epochs: list[EpochLedger],
    ledgers: dict[str, MessageLedger],
    state: Literal["live", "overdue", "silent"],
    running: set[str] | None,
) -> EdgeView:
    sources = {}
    for name in sorted(status.sources.keys() | ledgers.keys()):
        source = status.sources.get(name) or SourceStatus()
        down_since = None if source.down_since is None else format_time(source.down_since)
        rate = source.rate if state == "live" else 0.0
        ledger = ledgers.get(name) or MessageLedger()
        is_removed = running is not None and name not in running
        sources[name] = SourceView(source.problem, down_since, rate, ledger, is_removed)
    return EdgeView(
        edge=status.edge,
        last_seen=format_time(status.last_seen),
        state=state,
        silent=state == "silent",
        via=status.via,
        version=status.health.version,
        config=status.health.config,
        config_refused=status.config_refused,
        clock_error_ms=status.clock_error_ms,
        tags=status.tags,
        health=status.health,
        repeats=sum(epoch.repeats for epoch in epochs),
        gaps=sum(epoch.gaps for epoch in epochs),
        damaged=sum(epoch.damaged for epoch in epochs),
        sources=sources,
    )


def _stuck_stages(workers: Workers, missing: list[TaskId], told: set[str]) -> Iterator[str]:
    """Why the workers cannot work, while the health stage cannot make alerts of that."""
    held = combined(problem for worker in workers.live for problem in worker.problems)
    stuck = [problem for problem in held.values() if problem.rule == STAGE_STUCK]
    if TaskId(HEALTH_STAGE, 0) in missing or any(it.key == HEALTH_STAGE for it in stuck):
        yield from (f"{STAGE_STUCK}: {it.message}" for it in stuck if it.key not in told)


def _unowned_stages(workers: Workers, missing: list[TaskId], told: set[str]) -> Iterator[str]:
    """The want of a worker, which there may be no worker to raise."""
    if not workers.live:
        yield f"{STAGE_STUCK}: no worker is running; start one"
        return
    for stage in sorted({share.stage for share in missing} - told):
        numbers = ", ".join(str(share.partition) for share in missing if share.stage == stage)
        yield f"{STAGE_STUCK}: no worker is ready for {stage} partition {numbers}"
