"""`sliding` and `last` windows: a queue of each reading's arguments, and a row for each reading.

Most such rows are neither sent nor alarming. Of those only the values are worked out, and the row
itself is made when the key's state is next needed.
"""

from typing import Any

from msgspec.structs import replace

from models.config.rules import MAX_WINDOW_READINGS
from models.expressions import Names, indented
from models.expressions.variables import CONTEXT, variable
from models.outputs import WindowRow, stable_id
from models.readings import Reading
from rules.aggregates.queue import Queue
from rules.aggregates.running import Entry
from rules.plan import RulePlan
from rules.previews import is_partial
from rules.problems import TOO_MANY_READINGS
from rules.runners.base import RunnerContext
from rules.runners.takes import WHOLE_READING, Inline
from rules.runners.windows import WindowRunner, windows_of
from rules.state import KeyState
from rules.tables import RuleState

Values = dict[str, Any]


class SlidingRunner(WindowRunner):
    """Runs a rule with a `sliding` or `last` window, which moves on with each reading."""

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        assert plan.rule.window
        self._size, self._count = plan.rule.window.sliding, plan.rule.window.last
        self._most = self._count or MAX_WINDOW_READINGS
        self._calculation = plan.summaries.calculation
        self._queues = rule_state.store("entries", Queue, len)
        self._unmade: dict[str, Values] = {}  # By key, the values of a newest row that is not made.

    def apply(self, state: KeyState, reading: Reading) -> None:
        entry = self._calculation.entry(reading)
        if self.plan.takes_rows:
            entry += (reading.data["id"],)
            if reading.data["revision"]:
                queue = self._queues.edit(state.key)
                queue.replace(each for each in queue.entries if each[-1] != entry[-1])
        if (values := self._slide(state, entry)) is not None:
            self._send(state, values)

    def apply_replaced(self, state: KeyState, reading: Reading, clock: int) -> None:
        self.apply(state, replace(reading, time=clock))

    def inline(self, names: Names) -> Inline:
        if self.plan.takes_rows:
            return Inline()
        names |= self._calculation.helpers
        lines = [f"values = {names.of(self._slide)}(state, {self._calculation.entry_source})"]
        send = f"{names.of(self._send_quickly)}(state, values, {WHOLE_READING})"
        if self.plan.name in self.outbox.feeding_rules or self.plan.reads_beyond_its_row:
            return Inline("False", [*lines, f"if values is not None: {send}"])
        take = [f"{names.of(self._unmade, 'unmade')}[key] = values"]
        if self.outbox.wants_rows_of(self.plan.name):
            take = [f"{names.of(self._send_unjudged)}(state, values)"]
        if self._condition:
            read = [f"{variable(CONTEXT, n)} = values[{n!r}]" for n in self._calculation.shape]
            take = [*read, f"if {self._condition.matters(names)}: {send}", f"else: {take[0]}"]
        return Inline("False", [*lines, "if values is not None:", indented(take)])

    def catch_up(self, key: str) -> None:
        super().catch_up(key)
        if (values := self._unmade.pop(key, None)) is not None and (state := self.states.get(key)):
            self._make_row(state, values)

    def before_saving(self) -> None:
        super().before_saving()
        for key in list(self._unmade):
            self.catch_up(key)

    def _slide(self, state: KeyState, entry: Entry) -> Values | None:
        """Gives the new row's values, unless a `last` window is not yet full."""
        queue, end = self._queues.edit(state.key), entry[0]
        windows, entries = state.windows or windows_of(state), queue.entries
        if not queue.running or (entries and entries[-1][0] > end):
            self._start(state, queue, end)
            entries = queue.entries
        queue.append(entry)
        start = end - (self._size or 0)
        while self._size and entries[0][0] <= start:
            queue.drop_oldest()
        if len(entries) > self._most:
            queue.drop_oldest()
            if self._size:
                problem = f"covers only the last {MAX_WINDOW_READINGS:,} readings of its window"
                self.fronts.close(state.key)
                self.alerts.trouble(state, TOO_MANY_READINGS, problem)
        if self.summaries.carries:
            windows.held = [running.held for running in queue.running]
        if self._count:
            if len(entries) < self._count:
                return None
            start = entries[0][0]
        windows.repeats = windows.repeats + 1 if queue.end is not None and queue.end >= end else 0
        queue.end = end
        return self._calculation.running_values(queue.running, start, end, state.key)

    def _start(self, state: KeyState, queue: Queue, time: int) -> None:
        windows = windows_of(state)
        # Only a replaced stamp can be ahead of a later reading. It is pulled back to that.
        if queue.entries and queue.entries[-1][0] > time:
            queue.replace((min(entry[0], time), *entry[1:]) for entry in queue.entries)
        if queue.end is None and windows.row:
            queue.end = windows.row.end
        queue.start(self._calculation, windows.held)

    def _row(self, state: KeyState, values: Values) -> WindowRow:
        queue, windows = self._queues.by_key[state.key], windows_of(state)
        end = queue.entries[-1][0]
        start = end - self._size if self._size else queue.entries[0][0]
        # A full `last` window lacks none of its own readings.
        first = start + 1 if self._size else max(start, windows.whole_from)
        return WindowRow(
            id=stable_id(self.plan.id, state.key, end, windows.repeats),
            rule=self.plan.name,
            key=state.key,
            start=start,
            end=end,
            revision=0,
            values=values,
            partial=is_partial(
                self.plan,
                state,
                first,
                windows.held,
                lambda: [it.has_values() for it in queue.running],
            ),
        )

    def _make_row(self, state: KeyState, values: Values) -> WindowRow:
        """Of which `when` has nothing to say."""
        windows = windows_of(state)
        row = windows.row = self._row(state, values)
        if windows.judged:
            windows.judged.row = row
        return row

    def _send(self, state: KeyState, values: Values) -> None:
        row = windows_of(state).row = self._row(state, values)
        self.send(state, row)

    def _send_unjudged(self, state: KeyState, values: Values) -> None:
        self.outbox.send(self._make_row(state, values), state.line)

    def _send_quickly(self, state: KeyState, values: Values, in_hand: Reading) -> None:
        """The reading is not used here, but the outbox must have it."""
        self._unmade.pop(state.key, None)
        self.catch_up(state.key)
        self._send(state, values)
        state.quick_until = min(state.quick_until, self.deadline(state))
