"""`sliding` and `last` windows: a queue of each reading's arguments, and a row for each reading."""

from typing import Any

from msgspec.structs import replace

from models.config.rules import MAX_WINDOW_READINGS
from models.outputs import WindowRow, stable_id
from models.readings import Reading
from rules.aggregates.running import Entry, Queue
from rules.pages import Pages
from rules.pieces import stored_as
from rules.plan import RulePlan
from rules.problems import TOO_MANY_READINGS
from rules.runners.base import RunnerContext
from rules.runners.windows import WindowRunner, windows_of
from rules.state import KeyState, Windows
from rules.tables import RuleState

_PAGE = stored_as("window entries", dict[int, list[Any]])


class SlidingRunner(WindowRunner):
    """Runs a rule with a `sliding` or `last` window, which moves on with each reading."""

    def __init__(self, plan: RulePlan, column: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, column, shared)
        assert plan.rule.window
        self._size, self._count = plan.rule.window.sliding, plan.rule.window.last
        self._calculation = plan.summaries.calculation
        self._entries = column.pages("entries", _PAGE, 32)

    def apply(self, state: KeyState, reading: Reading) -> None:
        windows, pages, end = windows_of(state), self._entries.edit(state.key), reading.time
        entry = self._calculation.entry(reading)
        if self.plan.takes_rows:
            entry.append(reading.data["id"])
            if reading.data["revision"]:
                self._withdraw(pages, entry)
        queue = self._queue(pages, windows, end)
        queue.append(pages.add(entry), entry)
        self._evict(state, pages, queue, end)
        if self.summaries.has_durations:
            windows.held = queue.held()
        if self._size:
            self._send(state, windows, queue, end - self._size, end)
        elif len(queue.entries) == self._count:
            self._send(state, windows, queue, queue.entries[0][1][0], end)

    def apply_replaced(self, state: KeyState, reading: Reading, clock: int) -> None:
        self.apply(state, replace(reading, time=clock))

    def _queue(self, pages: Pages[Entry], windows: Windows, time: int) -> Queue:
        queue: Queue | None = pages.index
        # Only a replaced stamp can be ahead of a later reading. It is pulled back to that.
        if queue is None or (queue.entries and queue.entries[-1][1][0] > time):
            queue = pages.index = Queue(self._calculation, windows.held)
            for number, entry in pages.items():
                if entry[0] > time:
                    entry[0] = time
                    pages.put(number, entry)
                queue.append(number, entry)
        return queue

    def _withdraw(self, pages: Pages[Entry], revision: Entry) -> None:
        for number, entry in pages.items():
            if entry[-1] == revision[-1]:
                pages.remove(number)
                pages.index = None

    def _evict(self, state: KeyState, pages: Pages[Entry], queue: Queue, end: int) -> None:
        entries = queue.entries
        while self._size and entries[0][1][0] <= end - self._size:
            pages.remove(queue.pop_oldest())
        if len(entries) > (self._count or MAX_WINDOW_READINGS):
            pages.remove(queue.pop_oldest())
            if self._size:
                problem = f"covers only the last {MAX_WINDOW_READINGS:,} readings of its window"
                self.alerts.trouble(state, TOO_MANY_READINGS, problem)

    def _send(self, state: KeyState, windows: Windows, queue: Queue, start: int, end: int) -> None:
        windows.repeats = windows.repeats + 1 if windows.row and windows.row.end >= end else 0
        windows.row = WindowRow(
            id=stable_id(self.plan.name, state.key, end, windows.repeats),
            rule=self.plan.name,
            key=state.key,
            start=start,
            end=end,
            revision=0,
            values=self._calculation.values(queue.results(start, end), state.key),
        )
        self.send(state, windows.row)
