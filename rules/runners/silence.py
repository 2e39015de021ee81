"""`silent_for`, with `expect` and `during`.

Silence is counted in marks: a line's listening time when live, and otherwise a key's own stamps.
A mark is exact, so there is no grace: an alert is due once the marks are past the limit.
"""

from collections.abc import Callable
from typing import Any

from models.expressions import Names
from models.readings import Expect, Reading
from models.times import format_duration
from rules.alerts import end_incident, is_firing
from rules.plan import RulePlan
from rules.runners.base import Runner, RunnerContext
from rules.runners.takes import Inline
from rules.state import FOREVER, NEVER, KeyState, Line, Silence, in_context
from rules.tables import RuleState


class SilenceRunner(Runner):
    """Runs a `silent_for` rule, which fires when a key has sent nothing for too long."""

    minds_line = True

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        assert plan.rule.silent_for
        self.limit = plan.rule.silent_for
        self._during, self._schedule = plan.hours_name or None, plan.hours
        self._quotes_reading = bool(plan.wording.names - {"key"})
        self._live = self.outbox.live
        self._forget_after = 2 * FOREVER
        if self._live:
            self._wait = 0
        needs_more = self._during or plan.via or self.memory.needed
        self.remembers |= self._quotes_reading
        self.is_always_careful = bool(plan.where_looks_back or needs_more or not self._live)

    def receive(self, state: KeyState, reading: Reading, line: int, listened_ms: int) -> None:
        """When live, any reading is a sign of life, whatever its stamp."""
        if not self._live:
            super().receive(state, reading, line, listened_ms)
            return
        self.note_way(state, reading, line)
        if self.lines.superseded(state, reading):  # It has been heard since, through another edge.
            return
        if reading.has_true_time:
            if reading.time < state.watermark - self.plan.rule.wait and not self.is_merged(state):
                self.report_late(state, reading, state.watermark)
            state.watermark = max(state.watermark, reading.time)
        state.time, state.listened_ms = max(reading.time, state.watermark), listened_ms
        reading = self.memory.recall(state, reading)
        self.hear(state, reading, line, self._mark(reading, line, listened_ms))
        self.memory.remember(state, reading)

    def apply(self, state: KeyState, reading: Reading) -> None:
        self.hear(state, reading, state.line, reading.time)

    def apply_replaced(self, state: KeyState, reading: Reading, clock: int) -> None:
        self.hear(state, reading, state.line, clock)

    def quick_until(self, state: KeyState) -> int:
        heard_from = state.silence and state.silence.seen and not state.silence.retired
        return FOREVER if heard_from else NEVER

    def inline(self, names: Names) -> Inline:
        is_late = f"listened_ms - (silence := state.silence).mark > {self.limit}"
        lines = [
            "silence.since = silence.start = t",
            "silence.mark = state.listened_ms = listened_ms",
        ]
        return Inline(f"{is_late} or (state.alarm and state.alarm.open)", lines)

    def quick(self, state: KeyState, reading: Reading) -> None:
        listened_ms = self.lines.by_number[state.line].listened + reading.meta.listened
        self.receive(state, reading, state.line, listened_ms)

    def remember_later(self, state: KeyState, reading: Reading) -> None:
        assert state.silence
        state.silence.reading = self.memory.keep(reading)

    def hear(self, state: KeyState, reading: Reading, line: int, mark: int) -> None:
        if self.comparable(state.line, line) and self.is_overdue(state, mark):
            self.fire(state)
        if is_firing(state):
            values, default = self.wording(state, firing=False)
            self.alerts.resolve(state, in_context(reading, {}), values, default)
        since = state.time if self._live else mark
        kept = self.memory.keep(reading) if self._quotes_reading else None
        state.line, state.silence = line, Silence(since, since, mark, self._during, kept)

    def comparable(self, line: int, other: int) -> bool:
        """Whether marks on these two are counts of the same thing."""
        return line == other or not self._live

    def is_overdue(self, state: KeyState, mark: int) -> bool:
        self.restart_at_break(state, mark)
        return self.due(state) <= mark

    def restart_at_break(self, state: KeyState, mark: int) -> None:
        """A key that is due may have been heard in missing messages. It gets that doubt once."""
        silence, line = state.silence, self.lines.by_number[state.line]
        broke = line.break_marks.get(self._during or "", NEVER)
        is_in_doubt = silence and silence.mark < broke and silence.start == silence.since
        if silence and is_in_doubt and self.due(state) <= mark:
            silence.start, silence.mark = max(silence.start + 1, line.break_time), broke
            self.rule_state.table.touched[state.key] = None

    def due(self, state: KeyState) -> int:
        """The first mark past the deadline."""
        silence = state.silence
        if silence is None or silence.retired or is_firing(state):
            return FOREVER
        if not self._live:
            return self._fires_at(state, silence) + 1
        if not self.plan.rule.cooldown:
            return silence.mark + self.limit + 1
        start, end = silence.start, self._fires_at(state, silence)
        counted = self._schedule.between(start, end) if self._schedule else end - start
        return silence.mark + counted + 1

    def listened(self, line: Line, grace: int) -> int:
        return line.listened_during(self._during)

    def wake(self, state: KeyState, now: int) -> None:
        if self.is_overdue(state, now):
            self.fire(state)
        else:
            self.rule_state.unscheduled[state.key] = None

    def finish_key(self, state: KeyState, until: int) -> None:
        if not self._live and self.is_overdue(state, until + 1):
            self.fire(state)

    def fire(self, state: KeyState) -> None:
        assert state.silence
        time, (values, default) = self._fires_at(state, state.silence), self.wording(state, True)
        reading = state.silence.reading or self.memory.last(state, state.silence.since)
        self.alerts.fire(state, time, state.silence.since, reading, values, default)
        self.rule_state.table.touched[state.key] = None

    def wording(self, state: KeyState, firing: bool) -> tuple[dict[str, Any], str]:
        """The values and the default message."""
        if not firing:
            return {}, f"{state.key} is reporting"
        if state.silence and not state.silence.seen:
            return {}, f"{state.key} is expected, and has never reported"
        return {}, f"{state.key} has been silent for {format_duration(self.limit)}"

    def expect(self, expect: Expect, owns: Callable[[str], bool]) -> None:
        listed = set(expect.keys)
        for key, state in sorted(self.states.items()):
            if state.silence and not state.silence.seen and key not in listed:
                self._unexpect(state, expect.time)
        new = [k for k in sorted(listed - self.states.keys()) if owns(self.plan.partition_text(k))]
        if new:
            line, time = self.lines.anywhere(self.plan.id, expect.time), expect.time
            mark = line.listened_during(self._during) if self._live else time
            for key in new:
                state = self.rule_state.add(key, line.number)
                state.silence = Silence(time, time, mark, self._during, seen=False)

    def retire(self, key: str, time: int) -> None:
        state = self.states.get(key)
        super().retire(key, time)
        if state and self.plan.rule.expect:
            silence = Silence(time, time, 0, self._during, seen=False, retired=True)
            self.rule_state.add(key, state.line).silence = silence

    def restored(self, state: KeyState) -> None:
        if (silence := state.silence) is None:
            return
        if not silence.seen and not self.plan.rule.expect:
            self._unexpect(state, self.lines.clock(state))
        elif silence.during != self._during:
            line = self.lines.by_number[state.line]
            if self._live:
                silence.mark += line.listened_during(self._during)
                silence.mark -= line.listened_during(silence.during)
            silence.during = self._during
            self.rule_state.table.touched[state.key] = None

    def describe(self, state: KeyState) -> dict[str, Any]:
        if (silence := state.silence) is None or silence.retired:
            return super().describe(state)
        fires_at = None if is_firing(state) else self._fires_at(state, silence)
        return super().describe(state) | {"since": silence.since, "fires_at": fires_at}

    def reaches_limit_at(self, silence: Silence) -> int:
        if self._schedule:
            return self._schedule.after(silence.start, self.limit)
        return silence.start + self.limit

    def _fires_at(self, state: KeyState, silence: Silence) -> int:
        return self.alerts.earliest(state, self.reaches_limit_at(silence))

    def _mark(self, reading: Reading, line: int, listened_ms: int) -> int:
        if not self._schedule:
            return listened_ms
        beats, received = self.lines.by_number[line], reading.meta.received
        since_beat = self._schedule.between(received - (listened_ms - beats.listened), received)
        return beats.listened_during(self._during) + since_beat

    def _unexpect(self, state: KeyState, time: int) -> None:
        end_incident(state, time, "no longer expected", self.outbox)
        self.rule_state.remove(state.key)
