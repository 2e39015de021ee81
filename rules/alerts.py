"""The life of an alert: its id, its cooldown, and that it never resolves before it fired."""

from typing import Any

from msgspec.structs import replace

from models.outputs import PARTIAL_NOTE, Alert, stable_id
from models.readings import PARTIAL
from rules.outbox import RuleOutputs
from rules.plan import RulePlan
from rules.problems import TroubleKind
from rules.state import Alarm, InContext, KeyState


def alarm_of(state: KeyState) -> Alarm:
    if state.alarm is None:
        state.alarm = Alarm()
    return state.alarm


def is_firing(state: KeyState) -> bool:
    return state.alarm is not None and state.alarm.open is not None


class Alerts:
    """Fires and resolves one rule's alerts.

    Each `default` is the message for a rule that has none of its own.
    """

    def __init__(self, plan: RulePlan, outbox: RuleOutputs, *, for_gateways: bool = False) -> None:
        self._plan = plan
        self._outbox = outbox
        self._for_gateways = for_gateways
        self._hours = plan.hours if plan.kind in ("changed", "pattern") else None

    def earliest(self, state: KeyState, time: int) -> int:
        """When an alert that is due at `time` may fire."""
        cooldown = self._plan.rule.cooldown
        time = max(time, state.alarm.fired + cooldown) if cooldown and state.alarm else time
        return self._hours.next_active(time) if self._hours else time

    def fire(
        self,
        state: KeyState,
        time: int,
        since: int,
        reading: InContext,
        values: dict[str, Any],
        default: str,
    ) -> None:
        id_ = self._id(state, since, "gateway") if self._for_gateways else self._id(state, since)
        id_ = self._plan.aliases.get(id_, id_)
        alert = self._new(state, id_, "firing", time, since, reading, values, default)
        alarm_of(state).open = alert
        self._outbox.send(alert, state.line)

    def match(
        self,
        state: KeyState,
        since: int,
        reading: InContext,
        values: dict[str, Any],
        default: str,
        steps: dict[str, list[dict[str, Any]]] | None = None,
    ) -> None:
        id_ = self._id(state, reading.time, since)
        alert = self._new(state, id_, "matched", reading.time, since, reading, values, default)
        alert.steps = steps
        self._outbox.send(alert, state.line)

    def rise(
        self,
        state: KeyState,
        severity: str,
        reading: InContext,
        values: dict[str, Any],
        default: str,
    ) -> None:
        """Fire an open incident again, with a higher severity."""
        alarm = alarm_of(state)
        assert alarm.open
        time = max(reading.time, alarm.open.time)
        was, alarm.open = (
            alarm.open,
            replace(
                alarm.open,
                severity=severity,
                time=time,
                message=self._message(reading, default),
                values=values,
                delay_ms=self._outbox.delay(time),
            ),
        )
        self._outbox.send(replace(alarm.open, rose_from=was.severity), state.line)

    def resolve(
        self, state: KeyState, reading: InContext, values: dict[str, Any], default: str
    ) -> None:
        """Severity and labels stay as they last fired, so that whoever was paged hears the end."""
        alarm = alarm_of(state)
        assert alarm.open
        alarm.ended = time = max(reading.time, alarm.open.time)
        resolved = replace(
            alarm.open,
            state="resolved",
            time=time,
            message=self._message(reading, default),
            values=values,
            delay_ms=self._outbox.delay(time),
        )
        alarm.open = None
        self._outbox.send(resolved, state.line)

    def end(self, state: KeyState, time: int, reason: str) -> None:
        end_incident(state, time, reason, self._outbox)

    def trouble(self, state: KeyState, trouble: TroubleKind, what: str) -> None:
        """Report what has befallen this key in this rule."""
        time = max(state.time, 0)
        self._outbox.problems.trouble(self._plan.name, state.key, time, trouble, what)

    def _id(self, state: KeyState, moment: int, *parts: object) -> str:
        alarm = alarm_of(state)
        if moment > alarm.newest_since:
            alarm.newest_since, alarm.repeats = moment, 0
        else:
            alarm.repeats += 1
            parts += (alarm.newest_since, alarm.repeats)
        return stable_id(self._plan.id, state.key, moment, *parts)

    def _new(
        self,
        state: KeyState,
        id_: str,
        phase: str,
        time: int,
        since: int,
        reading: InContext,
        values: dict[str, Any],
        default: str,
    ) -> Alert:
        alarm_of(state).fired = time
        return Alert(
            id=id_,
            rule=self._plan.name,
            key=state.key,
            state=phase,
            time=time,
            since=since,
            severity=self._plan.wording.severity(reading),
            message=self._message(reading, default),
            values=values,
            labels=self._plan.wording.labels(reading),
            delay_ms=self._outbox.delay(time),
        )

    def _message(self, reading: InContext, default: str) -> str:
        """A rule's own message speaks of a device, and so would mislead about a gateway."""
        text = default if self._for_gateways else self._plan.wording.message(reading) or default
        return f"{text} ({PARTIAL_NOTE})" if PARTIAL in reading.flags else text


def end_incident(state: KeyState, time: int, reason: str, outbox: RuleOutputs) -> None:
    """Resolve what no reading can resolve any longer."""
    if state.alarm and state.alarm.open:
        outbox.send(ended(state.alarm.open, time, reason), state.line)
        state.alarm.open = None


def ended(alert: Alert, time: int, reason: str) -> Alert:
    return replace(alert, state="resolved", time=max(time, alert.time), delay_ms=0, reason=reason)
