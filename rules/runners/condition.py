"""`when`, `for`, `clear` and `track`, over a key's readings or its window rows.

    false  true      None     true             false
    --|-----|---------|--------|--------|--------|-->
          since                    since + for
            |------- pending -----------| firing |

A deadline passes only when the clock is beyond it, so every reading at it is seen first.

Where the rule's hours pause, what is pending is cancelled. The key's last reading is then deferred,
and is judged when they resume, unless it is stale by then.

An alert that falls due when its last true reading is stale *waits*, and the next true one fires it.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from models.expressions import Names
from models.readings import Reading
from models.times import format_duration
from rules.aggregates.summaries import Summaries, Summary
from rules.alerts import Alerts, alarm_of
from rules.blindness import Blindness
from rules.lines import Lines
from rules.plan import RulePlan
from rules.runners.chunks import ChunkStore
from rules.state import FOREVER, Alarm, InContext, KeyState, in_context

_WHEN, _CLEAR = 1, 2  # Their bits for `Blindness`.


class Condition:
    """The state machine that takes a key's alert through pending, firing and resolved."""

    def __init__(
        self,
        plan: RulePlan,
        alerts: Alerts,
        chunks: ChunkStore,
        keep: Callable[[Reading], InContext],
        blindness: Blindness,
        lines: Lines,
    ) -> None:
        assert plan.when
        self.blindness = blindness
        self.when = plan.when.function
        self._clear = plan.clear.function if plan.clear else None
        self._plan = plan
        self._alerts = alerts
        self._chunks = chunks
        self._keep = keep
        self._lines = lines
        self._hours = plan.hours
        self._defers = plan.kind == "when"  # A window's rows hold only readings from the hours.
        self._rises = len(plan.rule.severities) > 1

    def judge(self, state: KeyState, reading: Reading, heard: int | None = None) -> None:
        """`heard` is given for a reading that was deferred, and is the time that it had."""
        holds, alarm = self.when(reading), state.alarm
        if self._hours and self._defers:
            if not self._hours.active(reading.time):
                is_open = alarm is not None and alarm.open is not None
                self._defer(state, reading if holds or is_open else None, reading.time)
                return
            if alarm:
                alarm.deferred = None
        if alarm and alarm.open and self._clear:
            ends = self._clear(reading)
            self.blindness.observe(state, reading, _CLEAR if ends is None else 0)
        else:
            ends = holds is False
            self.blindness.observe(state, reading, _WHEN if holds is None else 0)

        if alarm is None or alarm.since is None:
            if not holds:
                return
            alarm = alarm_of(state)
            alarm.since = reading.time
        elif alarm.open is None:
            if ends:
                self._reset(state, alarm)
                return
        elif ends:
            self._resolve(state, alarm, reading)
            return

        if self._plan.track:
            self._track(state, alarm, reading, self._plan.track)
        if holds and alarm.open is None:
            alarm.since = min(alarm.since, reading.time)
            alarm.reading = self._keep(reading)
            heard = self._heard(state, reading) if heard is None else heard
            alarm.heard = None if heard == reading.time else heard
            waited, alarm.waits = alarm.waits, False
            if waited and heard > (due := self._fires_at(state, alarm)):
                self._fire(state, alarm, max(due, reading.time))
            elif not self._plan.rule.for_ and self._fires_at(state, alarm) == alarm.since:
                self._fire(state, alarm, alarm.since)
        elif self._rises and alarm.open:
            self._rise(state, alarm, reading)

    def matters(self, names: Names) -> str:
        """Source that is false where `judge` would change nothing."""
        plan = self._plan
        assert plan.when
        goes_on = f"{plan.clear.source} is False" if plan.clear else plan.when.source
        if self._rises:
            goes_on += f" and not ({plan.wording.may_rise('alarm.open.severity')})"
        is_same = "False" if plan.track else f"(alarm.open and not alarm.by_backlog and {goes_on})"
        deferring = " or (state.alarm and state.alarm.deferred)" if self._hours else ""
        return (
            f"{self.blindness.unclear(names)}{deferring} or ({plan.when.source} is not False"
            f" if (alarm := state.alarm) is None or alarm.since is None else not {is_same})"
        )

    def pending_since(self, state: KeyState) -> int | None:
        return state.alarm.since if state.alarm and not state.alarm.open else None

    def resume(self, state: KeyState, since: int, reading: Reading) -> None:
        """Take up a pending `for` again, if the reading that cancelled it was revised."""
        alarm = alarm_of(state)
        if not alarm.open and since >= alarm.ended and self.when(reading) is not False:
            alarm.since, alarm.reading, alarm.waits = since, self._keep(reading), False

    def overrule(self, state: KeyState) -> None:
        """End what a backlog has left pending or open, as of the key's newest reading."""
        alarm = alarm_of(state)
        self._alerts.end(state, state.watermark, "a newer reading shows that it is over")
        self._reset(state, alarm)
        alarm.deferred = None

    def describe(self, state: KeyState) -> dict[str, Any]:
        alarm, since = state.alarm, self.pending_since(state)
        fires_at = self._fires_at(state, alarm) if alarm and since is not None else None
        stale_at = None
        if (
            alarm
            and fires_at is not None
            and (until := self._stands_until(state, alarm)) < fires_at
        ):
            stale_at = until
        return {"since": alarm.since if alarm else None, "fires_at": fires_at, "stale_at": stale_at}

    def deadline(self, state: KeyState) -> int:
        alarm = state.alarm
        if alarm and alarm.deferred:
            return alarm.deferred[1] + 1
        if alarm is None or alarm.since is None or alarm.open:
            return FOREVER
        pause = self._hours.until(alarm.since) if self._hours else FOREVER
        return pause if alarm.waits else min(self._fires_at(state, alarm) + 1, pause)

    def advance(self, state: KeyState, clock: int) -> None:
        while (alarm := state.alarm) and (deadline := self.deadline(state)) <= min(
            clock, FOREVER - 1
        ):
            if alarm.deferred:
                (reading, time), alarm.deferred = alarm.deferred, None
                self.judge(state, replace(reading, time=time), reading.time)
            elif not alarm.waits and deadline > self._fires_at(state, alarm):
                if self._stands_until(state, alarm) < deadline - 1:
                    alarm.waits = True
                else:
                    self._fire(state, alarm, deadline - 1)
            else:
                last = alarm.reading
                if last and alarm.heard is not None:
                    last = replace(last, time=alarm.heard)
                self._reset(state, alarm)
                self._defer(state, last if self._defers else None, deadline)

    def _defer(self, state: KeyState, reading: Reading | None, time: int) -> None:
        assert self._hours
        resumed = self._hours.next_active(time)
        if reading and resumed <= reading.time + self._stale_after(reading):
            alarm_of(state).deferred = self._keep(reading), resumed
        elif state.alarm:
            state.alarm.deferred = None

    def _heard(self, state: KeyState, reading: Reading) -> int:
        """A device whose clock is stuck is as alive as any, so its key's clock counts."""
        is_newest = reading.time == state.time and self._defers and not self._plan.rule.wait
        return self._lines.clock(state) if is_newest else reading.time

    def _stale_after(self, reading: Reading) -> int:
        limits = self._plan.stale_after
        return limits.get(reading.feed, FOREVER) if self._defers else max(limits.values())

    def _stands_until(self, state: KeyState, alarm: Alarm) -> int:
        """The last time at which a pending alert's evidence is not stale."""
        assert alarm.reading
        heard = alarm.reading.time if alarm.heard is None else alarm.heard
        if not self._defers:  # A row stands for as long as its key goes on reporting.
            heard = max(heard, state.watermark if state.adrift is None else state.time)
        return max(heard + self._stale_after(alarm.reading), self._plan.grace.until)

    def _rise(self, state: KeyState, alarm: Alarm, reading: Reading) -> None:
        assert alarm.open
        wording = self._plan.wording
        reading = in_context(reading, self._tracked(state, alarm, reading.time))
        if (severity := wording.severity(reading, alarm.open.severity)) != alarm.open.severity:
            values = wording.values(reading)
            default = f"{state.key}: {self._plan.name} is now {severity}{wording.listed(values)}"
            self._alerts.rise(state, severity, reading, values, default)

    def _fires_at(self, state: KeyState, alarm: Alarm) -> int:
        assert alarm.since is not None
        return self._alerts.earliest(state, alarm.since + self._plan.rule.for_)

    def _fire(self, state: KeyState, alarm: Alarm, time: int) -> None:
        assert alarm.since is not None and alarm.reading
        reading = in_context(alarm.reading, self._tracked(state, alarm, time))
        values, rule = self._plan.wording.values(reading), self._plan.rule
        lasting = f" for {format_duration(rule.for_)}" if rule.for_ else ""
        default = f"{state.key}: {rule.when}{lasting}{self._plan.wording.listed(values)}"
        self._alerts.fire(state, time, alarm.since, reading, values, default)
        alarm.reading = alarm.heard = None

    def _resolve(self, state: KeyState, alarm: Alarm, reading: Reading) -> None:
        reading = in_context(reading, self._tracked(state, alarm, reading.time))
        values = self._plan.wording.values(reading)
        default = f"{state.key}: {self._plan.name} has cleared{self._plan.wording.listed(values)}"
        self._alerts.resolve(state, reading, values, default)
        self._reset(state, alarm)

    def _reset(self, state: KeyState, alarm: Alarm) -> None:
        self._chunks.store.discard(state.key)
        alarm.since = alarm.reading = alarm.tracked = alarm.heard = None
        alarm.waits = False

    def _track(self, state: KeyState, alarm: Alarm, reading: Reading, track: Summaries) -> None:
        if (summary := self._summary(alarm, track)) is None:
            self._chunks.store.discard(state.key)
            summary = alarm.tracked = track.new()
            alarm.tracked_as = track.calculation.fingerprint
        if track.add(summary, reading):
            self._chunks.spill(state, track, summary)

    def _tracked(self, state: KeyState, alarm: Alarm, until: int) -> dict[str, Any]:
        if (track := self._plan.track) is None or alarm.since is None:
            return {}
        parts = [self._summary(alarm, track) or track.new()]
        return track.values(parts, state.key, alarm.since, until, None, self._chunks.of(state))

    @staticmethod
    def _summary(alarm: Alarm, track: Summaries) -> Summary | None:
        """None after an edit of `track`, which starts it afresh and leaves the incident open."""
        return alarm.tracked if alarm.tracked_as == track.calculation.fingerprint else None
