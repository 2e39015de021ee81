"""What all kinds of window share: sending a row, and judging it with `when`."""

from typing import Any

from models.outputs import WindowRow
from models.readings import PARTIAL, Reading
from models.times import to_datetime
from rules.alerts import alarm_of, end_incident
from rules.plan import RulePlan
from rules.previews import date_held, open_rows
from rules.runners.base import Runner, RunnerContext
from rules.runners.chunks import ChunkStore
from rules.runners.condition import Condition
from rules.state import FOREVER, NEVER, InContext, Judged, KeyState, Windows
from rules.tables import RuleState


def windows_of(state: KeyState) -> Windows:
    if state.windows is None:
        state.windows = Windows([])
    return state.windows


class WindowRunner(Runner):
    """The base of the window runners, which sends their rows and tests `when` on them."""

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        self.summaries = plan.summaries
        self._tracked = ChunkStore(rule_state, "tracked", self.alerts)
        self._condition = None
        if plan.when:
            watch = self.watch(plan.when, plan.clear)
            self._condition = Condition(
                plan, self.alerts, self._tracked, self.memory.keep, watch, self.lines
            )

    def close(self, state: KeyState, windows: Windows, clock: int) -> None:
        """Send the rows of the windows that have ended by then."""

    def close_all(self, state: KeyState, windows: Windows, until: int) -> None:
        """No more readings will come, and the key's clock stops at `until`."""
        self.close(state, windows, FOREVER - 1)

    def begin(self, state: KeyState, reading: Reading) -> None:
        if self.whole_from > NEVER:
            # A device's later readings are all here, but another rule's later rows may be partial.
            first = FOREVER if self.plan.upstream else reading.time
            state.windows = Windows([], whole_from=min(first, self.whole_from))

    def deadline(self, state: KeyState) -> int:
        end = state.windows.next_end if state.windows else FOREVER
        return min(end, self._condition.deadline(state)) if self._condition else end

    def advance(self, state: KeyState, clock: int) -> None:
        if state.windows and state.windows.next_end <= clock:
            self.close(state, state.windows, clock)
        if self._condition:
            self._condition.advance(state, clock)

    def finish_key(self, state: KeyState, until: int) -> None:
        windows = windows_of(state)
        self.close_all(state, windows, until)
        if self._condition and windows.judged:
            self._condition.advance(state, max(until, windows.judged.row.end) + 1)

    def restored(self, state: KeyState) -> None:
        if state.windows:
            date_held(state.windows, state.time)
        if state.alarm and state.alarm.since is not None and not self._condition:
            end_incident(state, self.lines.clock(state), "rule edited", self.outbox)
            state.alarm = None
            self._tracked.store.discard(state.key)
            self.rule_state.table.touched[state.key] = None

    def describe(self, state: KeyState) -> dict[str, Any]:
        pending = self._condition.describe(state) if self._condition else {}
        return super().describe(state) | pending | {"rows": open_rows(self.plan, state)}

    def send(self, state: KeyState, row: WindowRow, *, is_empty: bool = False) -> None:
        if self._condition:
            self._condition.advance(state, row.end)
        self.outbox.send(row, state.line)
        if not (condition := self._condition):
            return
        if not is_empty or self._judges_empty(state, row, condition):
            self._judge(state, windows_of(state), row, condition)

    def _judges_empty(self, state: KeyState, row: WindowRow, condition: Condition) -> bool:
        """Not outside its hours. Nor does a silent key's lack of values make the rule blind."""
        if self.plan.hours and not self.plan.hours.between(row.start, row.end):
            return False
        previous = state.windows and state.windows.judged and _fields(state.windows.judged.row)
        return condition.when(self._as_reading(state, row, previous or None)) is not None

    def _judge(self, state: KeyState, windows: Windows, row: WindowRow, when: Condition) -> None:
        """A revision is judged in place of its forerunner, as far as what was sent allows."""
        judged = windows.judged = windows.judged or Judged(row)
        if row.revision and judged.lapsed and row.start == judged.lapsed[1]:
            when.resume(state, judged.lapsed[0], self._as_reading(state, row, judged.previous))
        if row.id != judged.row.id:
            if row.end < judged.row.end:
                if not self._reopens(state, row, when):
                    return
                if self.is_merged(state):  # The later rows will not come again.
                    when.judge(state, self._as_reading(state, row, None))
                    when.judge(state, self._as_reading(state, judged.row, judged.previous))
                    return
            judged.previous = _fields(judged.row) if judged.row.end <= row.end else None
        judged.row = row
        pending = when.pending_since(state)
        when.judge(state, self._as_reading(state, row, judged.previous))
        if pending is not None and alarm_of(state).since is None:
            judged.lapsed = pending, row.start

    def _reopens(self, state: KeyState, row: WindowRow, when: Condition) -> bool:
        """An older window may show an incident that was missed. It may not end a newer one."""
        alarm = alarm_of(state)
        if alarm.open or row.end < alarm.ended:
            return False
        return bool(when.when(self._as_reading(state, row, None)))

    def _as_reading(
        self, state: KeyState, row: WindowRow, previous: dict[str, Any] | None
    ) -> InContext:
        reading = self.memory.last(state, row.end)
        reading.context |= {"prev": previous} | _fields(row)
        reading.flags += (PARTIAL,) * row.partial
        return reading


def _fields(row: WindowRow) -> dict[str, Any]:
    return {"start": to_datetime(row.start), "end": to_datetime(row.end)} | row.values
