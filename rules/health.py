"""Makes built-in alerts of the problems that are reported: one for each cause. It is told the time.

A cause has an incident while any scope holds it, or while its events are recent. The incident's
alert fires once, and resolves once. In between only its counts and words are brought up to date,
which pages nobody.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from models.identities import Identities, renamed_problem
from models.outputs import Alert, stable_id
from models.problems import (
    BUILT_IN_RULES,
    EDGE_SILENT,
    FEW_EVENTS,
    MANY_EVENTS,
    MISSED_GAPS,
    EdgeRetired,
    Held,
    Identity,
    Inherited,
    Noted,
    Problem,
    Report,
    combined,
)
from models.shares import Changes, PendingChanges
from models.times import HOUR_MS
from models.versioned import Codec
from rules.behind_relays import UNREACHED, conflict, crowds, is_excused, unreached

STRAY_MS = HOUR_MS  # A stray is forgotten when no other follows it in this time.
_LONGEST_DOUBT_MS = 120_000
_RELAYS = "relays"  # The scope of what is worked out here, from other problems.


class BuiltInIncident(Struct):
    """All that is known of one cause."""

    identity: Identity
    alert: Alert | None = None  # Once it has fired.
    held: dict[str, Problem] = {}  # By scope.
    held_ms: int = 0
    events: Problem | None = None  # All of them, as one.
    events_told: int = 0  # When the last was reported, which in a backlog is long after it was.
    longest_gap: int = 0  # Between two events.

    @property
    def problem(self) -> Problem:
        held = [self.held[scope] for scope in sorted(self.held)]
        return reduce(Problem.plus, [self.events, *held] if self.events else held)


INCIDENT: Codec[BuiltInIncident] = Codec("built-in alert", BuiltInIncident)


class Health:
    """The incidents of a whole installation. What fires or resolves gathers in `alerts`."""

    def __init__(
        self,
        after_ms: int,
        names: Mapping[str, Collection[str]] | None = None,
        identities: Identities | None = None,
    ) -> None:
        """`names` has those in the config, under `sink`, `lookup`, `rule` and `feed`."""
        self._identities = identities or Identities()
        self._names = names or {}
        self._unsettled_ms = 0
        self._unsettled_at: int | None = None
        self.alerts: list[Alert] = []
        self.updates: list[Alert] = []  # Open alerts whose counts or words have changed.
        self._after_ms = after_ms
        self._incidents: dict[Identity, BuiltInIncident] = {}
        self._by_scope: defaultdict[str, set[Identity]] = defaultdict(set)
        self._doubted: dict[tuple[str, Identity], int] = {}  # And since when.
        self._pending = PendingChanges[Identity, BuiltInIncident](
            lambda identity: stable_id(identity).encode(), INCIDENT.encode
        )

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for incident in map(INCIDENT.decode, pieces.values()):
            self._rename(incident)
            self._incidents[incident.identity] = incident
            for scope in incident.held:
                self._by_scope[scope].add(incident.identity)

    def _rename(self, incident: BuiltInIncident) -> None:
        """Its alert keeps its key and labels, so that whoever was paged hears the end."""
        incident.held = {scope: self._today(problem) for scope, problem in incident.held.items()}
        incident.events = incident.events and self._today(incident.events)
        if (identity := incident.problem.identity) != incident.identity:
            self._pending.delete(incident.identity)
            incident.identity = identity
            self._pending.put(identity, incident)

    def _today(self, problem: Problem) -> Problem:
        return renamed_problem(problem, self._identities.renamed)

    def changes(self) -> Changes:
        return self._pending.take()

    def open_alerts(self) -> list[Alert]:
        return [incident.alert for incident in self._incidents.values() if incident.alert]

    def take(self, report: Report, now: int) -> None:
        match report:
            case Held(scope, problems, reason):
                self.hold(scope, problems, now, reason)
            case Noted(problem):
                self._note(self._today(problem), now)
            case EdgeRetired(edge):
                self._retire(edge, now)
            case Inherited(alert, scope):
                self._inherit(alert, scope, now)

    def hold(
        self,
        scope: str,
        problems: Iterable[Problem],
        now: int,
        reason: str | None = None,
        *,
        complete: bool = True,
    ) -> None:
        """Unless the list is `complete`, what it lacks is in doubt: that neither ends nor lasts.

        The doubt is bounded, or one task that keeps restarting would keep every alert open.
        """
        listed = combined(map(self._today, problems))
        for identity in sorted(self._by_scope[scope] - listed.keys()):
            doubted_ms = now - self._doubted.setdefault((scope, identity), now)
            if complete or doubted_ms >= _LONGEST_DOUBT_MS:
                self._release(scope, self._incidents[identity], now, reason)
        for identity, problem in listed.items():
            incident = self._incident(identity)
            self._doubted.pop((scope, identity), None)
            self._by_scope[scope].add(identity)
            if incident.held.get(scope) != problem:
                incident.held[scope] = problem
                self._pending.put(identity, incident)

    def tick(self, now: int, watched_ms: int, *, settled: bool = True) -> None:
        """`watched_ms` is how long, since the last tick, no report was waiting to be taken.

        Until the workers are `settled`, a lack of events may only mean that none was working.
        """
        self._unsettled_ms = 0 if settled else self._unsettled_ms + watched_ms
        trusts_quiet = settled or self._unsettled_ms >= _LONGEST_DOUBT_MS
        if not trusts_quiet:
            self._unsettled_at = now
        quiet = self._look_behind_relays(now, watched_ms)
        for identity, incident in list(self._incidents.items()):
            if identity in quiet:
                continue
            if not incident.alert and self._is_due(incident):
                self._fire(incident, now)
            quiet_ms = now - self._quiet_since(incident) if trusts_quiet else 0
            if incident.events and quiet_ms >= self._events_last_ms(incident):
                self._end_events(incident, now)
            if incident.alert:
                self._update(incident)
            elif any((scope, identity) not in self._doubted for scope in incident.held):
                incident.held_ms += watched_ms
                self._pending.put(identity, incident)
                behind = incident.problem.behind
                if incident.held_ms >= (behind.grace_ms if behind else self._after_ms):
                    self._fire(incident, now)

    def _look_behind_relays(self, now: int, watched_ms: int) -> set[Identity]:
        """Returns the incidents that are not to fire, because another speaks for them."""
        held = {
            identity: next(iter(incident.held.values()))
            for identity, incident in self._incidents.items()
            if incident.held
        }
        evidence = [self._incidents[it].problem for it in held if held[it].is_evidence]
        silences = [
            it for (rule, _, cause), it in held.items() if (rule, cause) == (EDGE_SILENT, "")
        ]
        silent = {it.key: it.behind.relays if it.behind else () for it in silences}
        told = {it.key for it in silences if self._incidents[it.identity].alert}
        untold = {it.key: it for it in silences if it.key not in told}
        excused = [
            untold.pop(key) for key, it in list(untold.items()) if is_excused(it, silent, told)
        ]
        found = [problem for each in evidence for problem in conflict(each)]
        for relay, crowd in crowds(untold.values()).items():
            waited = max(self._incidents[it.identity].held_ms for it in crowd) + watched_ms
            is_due = waited >= min(it.behind.grace_ms for it in crowd if it.behind)
            if is_due or (EDGE_SILENT, relay, UNREACHED) in self._incidents:
                found.append(unreached(relay, crowd))
                excused += crowd
        for silence in excused:
            incident = self._incidents[silence.identity]
            if silence.behind and incident.held_ms != -silence.behind.return_ms:
                incident.held_ms = -silence.behind.return_ms
                self._pending.put(incident.identity, incident)
        self.hold(_RELAYS, found, now)
        return {it.identity for it in (*excused, *evidence)}

    def _incident(self, identity: Identity) -> BuiltInIncident:
        return self._incidents.setdefault(identity, BuiltInIncident(identity))

    def _note(self, problem: Problem, now: int) -> None:
        incident, since = self._incident(problem.identity), problem.since or now
        problem = replace(problem, since=since, last=max(since, problem.last))
        known = incident.events
        if known and (incident.alert or since - known.last <= STRAY_MS):
            gap = min(since - known.last, STRAY_MS)
            problem, incident.longest_gap = known.plus(problem), max(incident.longest_gap, gap)
        else:
            incident.longest_gap = 0
        incident.events, incident.events_told = problem, now
        self._pending.put(incident.identity, incident)

    def _is_due(self, incident: BuiltInIncident) -> bool:
        """Whether it is a problem with no more waiting."""
        if any(problem.at_once for problem in incident.held.values()):
            return True
        if not (events := incident.events):
            return False
        if events.at_once or BUILT_IN_RULES[events.rule].event_ms or events.count >= MANY_EVENTS:
            return True
        return events.count >= FEW_EVENTS and events.last - events.since >= self._after_ms

    def _quiet_since(self, incident: BuiltInIncident) -> int:
        warm_up_ms = incident.events.warm_up_ms if incident.events else 0
        if warm_up_ms and self._unsettled_at is not None:
            return max(incident.events_told, self._unsettled_at + warm_up_ms)
        return incident.events_told

    def _events_last_ms(self, incident: BuiltInIncident) -> int:
        if not incident.alert:
            return STRAY_MS
        by_pace = max(self._after_ms, MISSED_GAPS * incident.longest_gap)
        return BUILT_IN_RULES[incident.alert.rule].event_ms or by_pace

    def _end_events(self, incident: BuiltInIncident, now: int) -> None:
        if incident.held:
            incident.events = None
            self._pending.put(incident.identity, incident)
        else:
            self._end(incident, now)

    def _release(self, scope: str, incident: BuiltInIncident, now: int, reason: str | None) -> None:
        if len(incident.held) == 1 and not incident.events:
            if not incident.alert and self._is_due(incident):  # It came and went in a backlog.
                self._fire(incident, now)
            self._end(incident, now, reason)
            return
        del incident.held[scope]
        self._pending.put(incident.identity, incident)
        self._forget_scope(scope, incident.identity)

    def _retire(self, edge: str, now: int) -> None:
        for incident in list(self._incidents.values()):
            if incident.problem.labels.get("edge") == edge:
                self._end(incident, now, "retired", f"edge {edge} was retired")
                continue
            for scope, problem in list(incident.held.items()):  # Other edges have it too.
                if problem.labels.get("edge") == edge:
                    self._release(scope, incident, now, "retired")

    def _inherit(self, alert: Alert, scope: str | None, now: int) -> None:
        problem = Problem(
            rule=alert.rule,
            key=alert.key,
            what=alert.message,
            remedy="it was open before the upgrade",
            labels={"edge": alert.values["edge"]} if "edge" in alert.values else {},
            values=alert.values,
            since=alert.since,
        )
        incident = self._incident(problem.identity)
        if incident.alert:  # An older worker raised it again, during a rolling upgrade.
            self.alerts.append(replace(alert, state="resolved", time=now, reason="repeated"))
            return
        incident.alert = alert
        self.take(Held(scope, [problem]) if scope else Noted(problem), now)

    def _fire(self, incident: BuiltInIncident, now: int) -> None:
        problem = incident.problem
        since = min(problem.since or now - incident.held_ms, now)
        incident.alert = Alert(
            id=stable_id(*incident.identity, since, now),
            rule=problem.rule,
            key=problem.key,
            state="firing",
            time=now,
            since=since,
            severity=BUILT_IN_RULES[problem.rule].severity,
            message=problem.message,
            values=_values(problem),
            labels=dict(problem.labels),
            delay_ms=0,
        )
        self._pending.put(incident.identity, incident)
        self.alerts.append(incident.alert)

    def _update(self, incident: BuiltInIncident) -> None:
        """Its labels stay as they fired, so that whoever was paged hears the end."""
        assert incident.alert
        problem = incident.problem
        current = replace(incident.alert, message=problem.message, values=_values(problem))
        if current != incident.alert:
            incident.alert = current
            self._pending.put(incident.identity, incident)
            self.updates.append(current)

    def _end(
        self, incident: BuiltInIncident, now: int, reason: str | None = None, message: str = ""
    ) -> None:
        if alert := incident.alert:
            problem = incident.problem
            if not message and (kind := self._removed(alert)):
                reason, message = "removed", f"the config no longer has the {kind} {alert.key}"
            elif not message:
                mended = BUILT_IN_RULES[alert.rule].resolution.format(key=alert.key)
                message = f"{alert.key}: {reason}" if reason else mended
            if incident.events and problem.count:
                message += f" ({problem.amount} in all)"
            resolved = replace(alert, state="resolved", time=max(now, alert.time), reason=reason)
            self.alerts.append(replace(resolved, message=message, values=_values(problem)))
        del self._incidents[incident.identity]
        self._pending.delete(incident.identity)
        for scope in incident.held:
            self._forget_scope(scope, incident.identity)

    def _removed(self, alert: Alert) -> str | None:
        """The kind of thing that the alert is about, if an edit has taken that away."""
        former = {name for names in self._identities.renamed.values() for name in names}
        kinds = (kind for kind, names in self._names.items() if alert.key not in {*names, *former})
        return next((kind for kind in kinds if alert.labels.get(kind) == alert.key), None)

    def _forget_scope(self, scope: str, identity: Identity) -> None:
        self._by_scope[scope].discard(identity)
        self._doubted.pop((scope, identity), None)


def _values(problem: Problem) -> dict[str, object]:
    counted = {"count": problem.count} if problem.count else {}
    return (
        problem.values | counted | ({"examples": [*problem.examples]} if problem.examples else {})
    )
