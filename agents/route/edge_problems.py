"""The problems that a route task finds in what its edges send, or fail to send. Pure."""

from collections.abc import Mapping

from msgspec.structs import replace

from agents.route.twin_edges import EpochTurns
from models.config import Config
from models.identities import Identities
from models.losses import Loss
from models.outputs import Alert
from models.problems import (
    BUILT_IN_RULES,
    DATA_LOST,
    DEAD_LETTERS,
    EDGE_CONFLICT,
    EDGE_SILENT,
    SOURCE_DOWN,
    Behind,
    Inherited,
    Problem,
    Reporter,
    edge_labels,
)
from models.raw import Heartbeat, Shipment
from models.shares import Changes
from models.status import EdgeStatus
from models.times import format_time
from models.versioned import Codec

# After an outage of Kafka or of the worker, the edges get this long to show themselves.
_RECONNECT_MS = 60_000
_RETRY_MS = 5_000  # The longest that an uplink waits between two tries.
_SHARING, _AHEAD = "sharing", "ahead"  # Kinds of scope.

_VERSION_1_ALERT: Codec[tuple[Alert, int]] = Codec("built-in alert", tuple[Alert, int])


class EdgeProblems:
    """Finds the problems of one route task's edges, such as silence or lost messages.

    It stores nothing: the health stage remembers.
    """

    def __init__(
        self, config: Config, reporter: Reporter, identities: Identities | None = None
    ) -> None:
        self._identities = identities or Identities()
        self._silent_after = config.edge.silent_after
        self._after = config.problems.after
        self._reporter = reporter
        self._inherited: list[bytes] = []
        self._heartbeat = config.edge.heartbeat
        self._has_relays = any(source.type == "relay" for source in config.sources.values())
        self._intervals: dict[str, int] = {}
        self._turns: dict[str, EpochTurns] = {}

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

    def take_shipment(self, shipment: Shipment, status: EdgeStatus) -> None:
        """Call it after its heartbeats."""
        edge, time, hold = status.edge, status.last_seen, self._reporter.hold
        self.heard_from(edge)
        ahead = [_at_edge(problem, status, 0) for problem in shipment.problems]
        self._hold(edge, _scope(_AHEAD, edge), ahead)
        if shipment.same_clock:
            turns = self._turns.get(edge) or self._turns.setdefault(edge, EpochTurns(time))
            are_two = turns.take(shipment.epoch, time, self._intervals.get(edge, self._heartbeat))
            if turns.count:
                turns.came_from(shipment.epoch, _origin(shipment))
            if are_two is not None:
                # Timed here, for the last turn is long past before we know it was the last.
                has_lasted = are_two and turns.changed_at - turns.since >= self._after
                if has_lasted or not are_two:
                    twins = [_twins(status, turns)] if are_two else []
                    hold(_scope(EDGE_CONFLICT, edge), twins)

    def check_silence(self, edges: Mapping[str, EdgeStatus], now: int, watched_ms: int) -> None:
        """`watched_ms` is how long this task has known that nothing waits for it in Kafka."""
        if watched_ms < min(self._silent_after, _RECONNECT_MS):
            return
        for edge, status in edges.items():
            if now - status.last_seen > self._silent_after:
                self._reporter.hold(_scope(EDGE_SILENT, edge), [self._silence(status)])
                for kind in (EDGE_CONFLICT, _SHARING):
                    self._reporter.hold(_scope(kind, edge), [], "the edge is silent")

    def _silence(self, status: EdgeStatus) -> Problem:
        """An edge behind a relay is given time for that relay to turn out to be silent too."""
        if not status.via:
            return _silent(status)
        heartbeat = max(self._heartbeat, self._intervals.get(status.edge, 0))
        grace = 2 * heartbeat + _RETRY_MS
        behind = Behind(tuple(status.via), grace, min(self._silent_after, _RECONNECT_MS))
        return replace(_silent(status), behind=behind, at_once=False)

    def take_heartbeat(self, before: EdgeStatus, after: EdgeStatus, heartbeat: Heartbeat) -> None:
        for name in before.sources | after.sources:
            scope = _scope(SOURCE_DOWN, f"{after.edge}/{self._identities.id_of('source', name)}")
            if (source := after.sources.get(name)) is None:
                self._hold(after.edge, scope, [], "source removed")
            elif source.down_since is None:
                self._hold(after.edge, scope, [])
            elif heartbeat.time - source.down_since >= self._silent_after:
                self._reporter.hold(scope, [_down(after, name)])
        held = [
            self._if_lasted(_at_edge(problem, after, heartbeat.time), heartbeat.time)
            for problem in heartbeat.problems
        ]
        conflicts = [problem for problem in held if problem.rule == EDGE_CONFLICT]
        self._hold(after.edge, f"edge/{after.edge}", [it for it in held if it not in conflicts])
        if after.via or self._has_relays:
            places = ((name, it.place) for name, it in heartbeat.sources.items())
            conflicts += [_reader(after, name, place) for name, place in places if place]
        self._hold(after.edge, _scope(_SHARING, after.edge), conflicts)
        self._intervals[after.edge] = heartbeat.interval
        self.take_events(after, heartbeat)

    def take_events(self, status: EdgeStatus, heartbeat: Heartbeat) -> None:
        for event in heartbeat.events:
            self._reporter.note(_at_edge(event, status, heartbeat.time))

    def lost(self, loss: Loss, status: EdgeStatus, time: int) -> None:
        for problem in loss.problems():
            is_own = problem.key == status.edge  # Or it is a relay's, and not one site's affair.
            dated = _at_edge(problem, status, time) if is_own else replace(problem, since=time)
            self._reporter.note(dated)

    def _hold(self, edge: str, scope: str, found: list[Problem], reason: str | None = None) -> None:
        """While two edges take turns under one id, neither ends the other's problems."""
        if edge in self._turns and self._turns[edge].count:
            own = {problem.identity for problem in found}
            found = found + [it for it in self._reporter.held(scope) if it.identity not in own]
        self._reporter.hold(scope, sorted(found, key=lambda problem: problem.identity), reason)

    def _if_lasted(self, problem: Problem, time: int) -> Problem:
        """Spooled heartbeats come all at once, so the health stage cannot time them itself."""
        lasted = time - problem.since >= self._after
        return replace(problem, at_once=True) if lasted else problem


def _scope(rule: str, key: str) -> str:
    return f"{rule}/{key}"


def _at_edge(problem: Problem, status: EdgeStatus, time: int) -> Problem:
    """With the edge's labels, and no later than `time`."""
    if problem.rule not in BUILT_IN_RULES:  # It would stop the health stage, for every edge.
        remedy = f"{problem.remedy}, and upgrade the workers, which do not know {problem.rule}"
        problem = replace(problem, rule=DEAD_LETTERS, cause=problem.rule, remedy=remedy)
    labels = edge_labels(status.edge, status.tags) | problem.labels
    since, last = min(problem.since, time), min(problem.last, time)
    return replace(problem, labels=labels, since=since or time, last=last, behind=None)


def _silent(status: EdgeStatus) -> Problem:
    relaying = [source for source in status.sources.values() if source.edges]
    behind = ", nor have the edges that it relays for" if relaying else ""
    return Problem(
        rule=EDGE_SILENT,
        key=status.edge,
        what=f"edge {status.edge} has sent nothing since {format_time(status.last_seen)}{behind}",
        remedy="check its power, its process and its uplink, or `headwater retire --edge` it",
        labels=edge_labels(status.edge, status.tags),
        count=sum(source.edges for source in relaying),
        unit="edge" if relaying else "message",
        examples=tuple(name for source in relaying for name in source.examples),
        values={"edge": status.edge},
        since=status.last_seen,
        at_once=True,
    )


def _reader(status: EdgeStatus, name: str, place: str) -> Problem:
    """An edge behind a relay cannot ask Kafka who else reads its source, so the workers count."""
    return Problem(
        rule=EDGE_CONFLICT,
        key=name,
        cause=f"reads {place}",
        what=f"several edges read the source {name} at one address, so everything may count twice",
        remedy="if that is one server, name one edge in the source's `edges`; "
        "if each edge has its own, give the source `shared: false`",
        labels={"source": name},
        count=1,
        unit="edge",
        examples=(status.edge,),
        values={"source": name, "relayed": int(bool(status.via))},
        is_evidence=True,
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


def _origin(shipment: Shipment) -> str:
    """Where to look for its edge. Nothing is known of one that ships to Kafka."""
    hop = shipment.via[0] if shipment.via else None
    return f"one at {hop.peer} behind the relay {hop.relay}" if hop and hop.peer else ""


def _twins(status: EdgeStatus, turns: EpochTurns) -> Problem:
    return Problem(
        rule=EDGE_CONFLICT,
        key=status.edge,
        cause="id",
        what=f"two edges are running with the id {status.edge}",
        remedy="stop one, or give each its own edge.id",
        labels=edge_labels(status.edge, status.tags),
        examples=tuple(sorted(filter(None, turns.origins.values()))),
        values={"edge": status.edge},
        since=turns.since,
        at_once=True,
    )
