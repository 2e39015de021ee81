"""The present state of each edge, source and sink, and warnings of what is wrong with them.

A built-in alert waits, so that a brief outage pages nobody. A warning does not.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from agents.sinks.letters import source_of
from app.dashboard.overview.workers import Workers
from models.config import Config
from models.identities import Identities
from models.outputs import Alert
from models.problems import DEAD_LETTERS, EDGE_SILENT, SINK_FAILING, SOURCE_DOWN
from models.status import EdgeStatus, Owing
from models.system_feed import SYSTEM
from models.times import HOUR_MS, format_duration, format_time

_MISSED_HEARTBEATS = 3
_SLACK_MS = 2_000  # For a heartbeat to be stored and read.
_SINK_STAGE = "sink-"


class StatusWarning(Struct):
    """A warning of something that is wrong now, and that no built-in alert tells of."""

    kind: str
    name: str
    text: str


class SourceSummary(Struct):
    """One source, over all edges."""

    state: Literal["ok", "down", "overdue", "not_run", "removed"] = "ok"
    edges: list[str] = []  # Those that run it.
    rate: float = 0.0
    dead: int = 0


class SinkSummary(Struct):
    """What one sink owes, over all partitions."""

    owed: int
    exact: bool
    oldest_ms: int | None  # Since the oldest of those records reached Kafka.
    dead: int  # Since each live worker started.
    problem: str | None


def edge_state(edge: EdgeStatus, config: Config, now: int) -> Literal["live", "overdue", "silent"]:
    quiet_ms, interval = now - edge.last_seen, edge.heartbeat_interval or config.edge.heartbeat
    if quiet_ms > config.edge.silent_after:
        return "silent"
    return "overdue" if quiet_ms > _MISSED_HEARTBEATS * interval + _SLACK_MS else "live"


def source_summaries(
    identities: Identities,
    edges: Sequence[EdgeStatus],
    live: Collection[str],
    dead: Mapping[str, int],
) -> dict[str, SourceSummary]:
    """`dead` has the dead letters of every source that is in the ledger."""
    running = identities.parts.source
    found = defaultdict(SourceSummary, {name: SourceSummary() for name in running})
    for edge in edges:
        for name, source in edge.sources.items():
            summary = found[identities.current("source", name)]
            summary.edges.append(edge.edge)
            if edge.edge in live:
                summary.rate = round(summary.rate + source.rate, 3)
                summary.state = "down" if source.down_since is not None else summary.state
    for name, count in dead.items():
        found[name].dead = count
    found.pop(SYSTEM, None)
    for name, summary in found.items():
        if name not in running:  # The workers of 0.1.0 do not say which sources they have.
            summary.state = "removed" if running else summary.state
        elif not summary.edges:
            summary.state = "ok" if running[name].type == "kafka" else "not_run"
        elif not any(edge in live for edge in summary.edges):
            summary.state = "overdue"
    return dict(sorted(found.items()))


def sink_summaries(workers: Workers, now: int) -> dict[str, SinkSummary]:
    counts, found = workers.counts(), {}
    for stage in sorted({it.stage for it in workers.tasks if it.stage.startswith(_SINK_STAGE)}):
        name = stage.removeprefix(_SINK_STAGE)
        tasks = [task for share, task in sorted(workers.tasks.items()) if share.stage == stage]
        counted = [task.owing for task in tasks if task.owing]
        owing = sum(counted, Owing(exact=len(counted) >= workers.partitions))
        found[name] = SinkSummary(
            owed=owing.records,
            exact=owing.exact,
            oldest_ms=None if owing.since is None else max(0, now - owing.since),
            dead=counts.get(f"dead/{source_of(name)}", 0),
            problem=next(filter(None, (task.problem for task in tasks)), None),
        )
    return found


def untold(warnings: Iterator[StatusWarning], alerts: Sequence[Alert]) -> list[StatusWarning]:
    """Without those that have become built-in alerts."""
    kinds = {EDGE_SILENT: "edge_overdue", SINK_FAILING: "sink_behind"}
    told = {(kinds.get(alert.rule, alert.rule), alert.key) for alert in alerts}
    told |= {(rule, source_of(key)) for rule, key in told if rule == DEAD_LETTERS}
    return [it for it in warnings if (it.kind, it.name) not in told]


def of_edges(
    edges: Sequence[EdgeStatus], live: Collection[str], sources: Mapping[str, SourceSummary]
) -> Iterator[StatusWarning]:
    hops = {edge.edge: len(edge.via) for edge in edges if edge.edge not in live}
    for edge in edges:
        if edge.edge not in live:
            if any(hops.get(relay, len(edge.via)) < len(edge.via) for relay in edge.via):
                continue  # Its relay's silence says it all.
            text = f"edge {edge.edge} has sent nothing since {format_time(edge.last_seen)}"
            if behind := sum(source.edges for source in edge.sources.values()):
                text += f", nor have the edges that it relays for ({behind:,})"
            yield StatusWarning("edge_overdue", edge.edge, text)
            continue
        for name, source in edge.sources.items():
            if source.down_since is not None:
                text = f"source {name} on edge {edge.edge} is down: {source.problem}"
                yield StatusWarning(SOURCE_DOWN, f"{edge.edge}/{name}", text)
    for name, summary in sources.items():
        if summary.state == "not_run":
            text = f"no edge runs the source {name}; start one, or look at the source's `edges`"
            yield StatusWarning("source_not_run", name, text)
        elif summary.state == "removed" and (edge_id := min(summary.edges, default=None)):
            text = f"edge {edge_id} still runs the source {name}, which the workers no longer have"
            yield StatusWarning("source_removed", name, text)


def of_workers(
    workers: Workers, sinks: Mapping[str, SinkSummary], after_ms: int, now: int
) -> Iterator[StatusWarning]:
    """Dead letters are told of for `after_ms`, and a sink is behind when it is that late."""
    for worker in workers.lost():
        text = f"worker {worker.worker} has not reported since {format_time(worker.time)}"
        yield StatusWarning("worker_lost", worker.worker, text)
    for name, sink in sinks.items():
        if sink.problem or (sink.oldest_ms or 0) > after_ms:
            text = f"sink {name} owes {owed_text(sink)}"
            yield StatusWarning(
                "sink_behind", name, f"{text}: {sink.problem}" if sink.problem else text
            )
    last_dead = Counter[str]()
    for worker in workers.live:
        last_dead |= Counter(worker.last_dead)
    for source, time in sorted(last_dead.items()):
        if now - time <= after_ms:
            text = f"{source} had a dead letter at {format_time(time)}; see `headwater dead`"
            yield StatusWarning(DEAD_LETTERS, source, text)


def owed_text(sink: SinkSummary) -> str:
    text = f"{'' if sink.exact else 'about '}{sink.owed:,} record{'s' * (sink.owed != 1)}"
    if (age := sink.oldest_ms or 0) < 1000:
        return text
    unit = next(size for size in (HOUR_MS, 60_000, 1000) if age >= 3 * size or size == 1000)
    return f"{text}, the oldest from {format_duration(age // unit * unit)} ago"
