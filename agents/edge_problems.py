"""The problems that a route task finds in what its edges send, or fail to send. Pure."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from feeds.intake import Loss
from models.config import Config
from models.outputs import Alert
from models.problems import (
    DATA_LOST,
    EDGE_SILENT,
    SOURCE_DOWN,
    Inherited,
    Problem,
    Reporter,
    edge_labels,
)
from models.raw import Heartbeat
from models.shares import Changes
from models.status import EdgeStatus
from models.times import format_time
from models.versioned import Codec

# After an outage of Kafka or of the worker, the edges get this long to show themselves.
_RECONNECT_MS = 60_000

_VERSION_1_ALERT: Codec[tuple[Alert, int]] = Codec("built-in alert", tuple[Alert, int])


class EdgeProblems:
    """One route task's judge of its edges. It stores nothing: the health stage remembers."""

    def __init__(self, config: Config, reporter: Reporter) -> None:
        self._silent_after = config.edge.silent_after
        self._after = config.problems.after
        self._reporter = reporter
        self._inherited: list[bytes] = []

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        """Hand over the open alerts that format version 1 kept in this table."""
        self._inherited = list(pieces)
        for alert, _ in map(_VERSION_1_ALERT.decode, pieces.values()):
            scope = None if alert.rule == DATA_LOST else _scope(alert.rule, alert.key)
            self._reporter.send(Inherited(alert, scope))

    def changes(self) -> Changes:
        inherited, self._inherited = self._inherited, []
        return [(key, None) for key in inherited]

    def heard_from(self, edge: str) -> None:
        self._reporter.hold(_scope(EDGE_SILENT, edge), [])

    def check_silence(self, edges: Mapping[str, EdgeStatus], now: int, watched_ms: int) -> None:
        """`watched_ms` is how long this task has known that nothing waits for it in Kafka."""
        if watched_ms < min(self._silent_after, _RECONNECT_MS):
            return
        for edge, status in edges.items():
            if now - status.last_seen > self._silent_after:
                self._reporter.hold(_scope(EDGE_SILENT, edge), [_silent(status)])

    def take_heartbeat(self, before: EdgeStatus, after: EdgeStatus, heartbeat: Heartbeat) -> None:
        for name in before.sources | after.sources:
            scope = _scope(SOURCE_DOWN, f"{after.edge}/{name}")
            if (source := after.sources.get(name)) is None:
                self._reporter.hold(scope, [], "source removed")
            elif source.down_since is None:
                self._reporter.hold(scope, [])
            elif heartbeat.time - source.down_since >= self._silent_after:
                self._reporter.hold(scope, [_down(after, name)])
        held = (_at_edge(problem, after, heartbeat.time) for problem in heartbeat.problems)
        self._reporter.hold(f"edge/{after.edge}", [self._if_lasted(p, heartbeat) for p in held])
        for event in heartbeat.events:
            self._reporter.note(_at_edge(event, after, heartbeat.time))

    def lost(self, loss: Loss, status: EdgeStatus, time: int) -> None:
        for problem in _losses(loss):
            self._reporter.note(_at_edge(problem, status, time))

    def _if_lasted(self, problem: Problem, heartbeat: Heartbeat) -> Problem:
        """Spooled heartbeats come all at once, so the health stage cannot time them itself."""
        lasted = heartbeat.time - problem.since >= self._after
        return replace(problem, at_once=True) if lasted else problem


def _scope(rule: str, key: str) -> str:
    return f"{rule}/{key}"


def _at_edge(problem: Problem, status: EdgeStatus, time: int) -> Problem:
    """With the edge's labels, and with times on Kafka's clock."""
    since, last = (
        at and min(at - status.clock_error_ms, time) for at in (problem.since, problem.last)
    )
    labels = edge_labels(status.edge, status.tags, **problem.labels)
    return replace(problem, labels=labels, since=since or time, last=last)


def _silent(status: EdgeStatus) -> Problem:
    return Problem(
        rule=EDGE_SILENT,
        key=status.edge,
        what=f"edge {status.edge} has sent nothing since {format_time(status.last_seen)}",
        remedy="check its power, its process and its uplink, or `headwater retire --edge` it",
        labels=edge_labels(status.edge, status.tags),
        values={"edge": status.edge},
        since=status.last_seen,
        at_once=True,
    )


def _down(status: EdgeStatus, name: str) -> Problem:
    source = status.sources[name]
    return Problem(
        rule=SOURCE_DOWN,
        key=f"{status.edge}/{name}",
        what=f"source {name} on edge {status.edge} is down: {source.problem}",
        remedy="the edge keeps trying, and its devices do not count as silent meanwhile",
        labels=edge_labels(status.edge, status.tags, source=name),
        values={"edge": status.edge, "source": name, "problem": source.problem},
        since=source.down_since or 0,
        at_once=True,
    )


def _losses(loss: Loss) -> Iterator[Problem]:
    causes = (
        ("evicted", loss.evicted, "message", "its spool dropped them", "raise edge.spool.max_size"),
        ("expired", loss.expired, "message", "they left Kafka unread", "raise kafka.retention"),
        ("damaged", loss.damaged, "time", "its spool was damaged", "check its disk"),
    )
    for cause, count, unit, why, remedy in causes:
        if count:
            yield Problem(
                rule=DATA_LOST,
                key=loss.edge,
                cause=cause,
                what=f"edge {loss.edge} lost messages: {why}",
                remedy=remedy,
                count=count,
                unit=unit,
                values={"edge": loss.edge, cause: count},
            )
