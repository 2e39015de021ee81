"""Tumbling and hopping windows.

Windows are sent in order of their end, and `closed` marks how far that has come. A reading that
joins a window behind the mark puts it among the `owed`, to be sent when it closes once more.
"""

import bisect

from models.expressions import Names, indented
from models.readings import Reading
from rules.grid import Grid
from rules.plan import RulePlan
from rules.previews import fixed_row, panes_inline, start_of, within
from rules.runners.base import REVISABLE_MS, RunnerContext
from rules.runners.panes import PaneRunner
from rules.runners.takes import Inline
from rules.state import FOREVER, NEVER, KeyState, Pane, Windows
from rules.tables import RuleState


class FixedRunner(PaneRunner):
    """Runs a rule with a tumbling or hopping window, and revises rows that were sent early."""

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        assert plan.rule.window
        self._grid = Grid(plan.rule.window)
        self.inline_panes = panes_inline(self._grid)
        self._takes_older_inline = plan.merged and not (plan.takes_rows or self.remembers)
        # By key: the times of a pane that older readings can join with no further effect, and it.
        self._joined: dict[str, tuple[int, int, Pane]] = {}

    def quick(self, state: KeyState, reading: Reading) -> None:
        assert state.windows
        self.add(state, state.windows.panes[-1], reading)

    def inline(self, names: Names) -> Inline:
        if self.plan.takes_rows:
            return Inline()
        return Inline("False", self.folding("state.windows.panes[-1]", names))

    def inline_older(self, names: Names) -> list[str]:
        if not self._takes_older_inline:
            return []
        return [
            f"elif (joined := {names.of(self._joined, 'joined')}.get(key)) and stamped and (",
            "    joined[0] <= t < joined[1] and t <= state.time and t < state.quick_until",
            "):",
            indented(["in_step = False", *self.folding("joined[2]", names)]),
        ]

    def catch_up(self, key: str) -> None:
        super().catch_up(key)
        self._joined.pop(key, None)

    def before_saving(self) -> None:
        super().before_saving()
        self._joined.clear()

    def quick_until(self, state: KeyState) -> int:
        """While readings go to the newest pane, whose windows are all yet to be sent."""
        windows = state.windows
        if not windows or not windows.panes or (start := windows.panes[-1].start) > state.time:
            return NEVER
        if windows.closed > start and not all(
            end in (windows.owed or ()) for end in self._closed_ends(windows, start, start)
        ):
            return NEVER
        return min(start + self._grid.pane, super().deadline(state))

    def join(self, state: KeyState, windows: Windows, reading: Reading, final: int) -> bool:
        grid, time = self._grid, reading.time
        first, last = grid.first_end(max(time, final)), grid.last_end(time)
        if first > last:
            return False
        if grid.first_end(time) < first:  # Its earlier windows are over, even if they were empty.
            windows.floor, windows.closed = final, max(windows.closed, final)
        panes = self.panes(state, windows)
        for end in (
            self._closed_ends(windows, max(time, final), time) if windows.closed > time else ()
        ):
            owed = windows.owed = windows.owed or {}
            if end not in owed:
                was_sent = bool(panes[within(panes, end - grid.size, end)])
                owed[end] = (windows.revised or {}).get(end, int(was_sent))
        # A merged key's revisions wait for the next close or Beat, so that many make one row.
        unpassed = max(first, grid.first_end(min(state.watermark, windows.closed)))
        if unpassed <= last:
            windows.next_end = min(windows.next_end, unpassed)

        start = time - time % grid.pane
        at = bisect.bisect_left(panes, start, key=start_of)
        if at < len(panes) and panes[at].start == start:
            pane = panes[at]
        else:
            self.insert(state, windows, pane := Pane(start, self.summaries.new()))
        self.add(state, pane, reading)
        # A merged key has many older readings. Its newer ones move on by a pane at most meanwhile.
        if (
            self._takes_older_inline
            and start >= final
            and grid.first_end(start) > state.time + grid.pane - REVISABLE_MS
        ):
            self._joined[state.key] = start, start + grid.pane, pane
        return True

    def close(self, state: KeyState, windows: Windows, clock: int) -> None:
        self._joined.pop(state.key, None)
        panes, owed = self.panes(state, windows), windows.owed or {}
        for end in sorted(end for end in owed if end <= clock) if owed else ():
            if revision := owed.pop(end):
                windows.revised = (windows.revised or {}) | {end: revision + 1}
            self._send(state, panes, end, revision)
        while (end := self._next_unsent(panes, windows.closed)) <= clock:
            windows.closed = end
            self._send(state, panes, end, 0)
        windows.owed = owed or None
        windows.next_end = min([end, *owed])

    def deadline(self, state: KeyState) -> int:
        owed = state.windows and state.windows.owed
        return min(super().deadline(state), *owed) if owed else super().deadline(state)

    def idle(self, state: KeyState, clock: int) -> None:
        if state.windows and state.windows.owed:
            self.close(state, state.windows, clock)
        self.advance(state, clock)

    def follow(self, state: KeyState, old: KeyState) -> None:
        """A window that the old rule has sent, and this one has not, is sent as a revision."""
        if not (windows := state.windows) or not (sent := old.windows):
            return
        panes, revised = self.panes(state, windows), sent.revised or {}
        for end in (end for end in revised if end <= windows.closed):
            revision = max(revised[end], (windows.revised or {}).get(end, 0))
            windows.revised = (windows.revised or {}) | {end: revision}
            if end in (windows.owed or ()):
                windows.owed = (windows.owed or {}) | {end: revision}
        while (end := self._next_unsent(panes, windows.closed)) <= sent.closed:
            windows.closed, windows.owed = end, (windows.owed or {}) | {end: revised.get(end, 1)}

    def number(self, pane: Pane) -> int:
        return pane.start // self._grid.pane

    def last_end(self, pane: Pane) -> int:
        return self._grid.last_end(pane.start)

    def _closed_ends(self, windows: Windows, after: int, time: int) -> range:
        """Of the closed windows that hold this time, and end after the other."""
        grid = self._grid
        return range(
            grid.first_end(after), min(grid.last_end(time), windows.closed) + 1, grid.every
        )

    def _next_unsent(self, panes: list[Pane], closed: int) -> int:
        earliest = self._grid.first_end(closed) - self._grid.size
        at = bisect.bisect_left(panes, earliest, key=start_of)
        return self._grid.first_end(max(panes[at].start, closed)) if at < len(panes) else FOREVER

    def _send(self, state: KeyState, panes: list[Pane], end: int, revision: int) -> None:
        span = end - self._grid.size, end
        self.send(state, fixed_row(self.plan, state, panes, span, revision, self.chunks.of(state)))
