"""Tumbling, hopping and calendar windows.

Windows are sent in order of their end, and `closed` marks how far that has come. A reading that
joins a window behind the mark puts it among the `owed`, to be sent when it closes once more. Where
a row rests on the values before its window, sending one that was owed makes the next one owed.
"""

import bisect

from models.expressions import Names, indented
from models.readings import Reading
from rules.calendars import is_zone
from rules.grid import Grid
from rules.plan import RulePlan
from rules.previews import fixed_row, panes_inline, start_of, within
from rules.problems import NO_ZONE
from rules.runners.base import REVISABLE_MS, RunnerContext
from rules.runners.panes import PaneRunner
from rules.runners.takes import Inline
from rules.runners.windows import windows_of
from rules.state import FOREVER, NEVER, KeyState, Pane, Windows
from rules.tables import RuleState


class FixedRunner(PaneRunner):
    """Runs a rule whose windows lie on a grid, and revises the rows that were sent early."""

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        self._grids = plan.grids
        self.inline_panes = panes_inline(plan.grids.usual)
        self._empty_rows_for = plan.empty_rows_for
        self._takes_older_inline = plan.merged and not (plan.takes_rows or self.remembers)
        # By key: the times of a pane that older readings can join with no further effect, and it.
        self._joined: dict[str, tuple[int, int, Pane]] = {}

    def quick(self, state: KeyState, reading: Reading) -> None:
        assert state.windows
        if self.plan.zone:
            self._follow_zone(state, state.windows, reading)
        self.add(state, state.windows.panes[-1], reading)

    def inline(self, names: Names) -> Inline:
        if self.plan.takes_rows:
            return Inline()
        zone = self.plan.zone
        moves = f"{zone.source}.strip() != state.windows.zones[-1][1]" if zone else "False"
        return Inline(moves, self.folding("state.windows.panes[-1]", names))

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

    def add(self, state: KeyState, pane: Pane, reading: Reading) -> None:
        if self._empty_rows_for:
            pane.end = max(pane.end, reading.time)
        super().add(state, pane, reading)

    def folding(self, pane: str, names: Names) -> list[str]:
        newest = [f"if t > {pane}.end: {pane}.end = t"] if self._empty_rows_for else []
        return newest + super().folding(pane, names)

    def quick_until(self, state: KeyState) -> int:
        """While readings go to the newest pane, whose windows are all yet to be sent."""
        windows = state.windows
        if not windows or not windows.panes or (start := windows.panes[-1].start) > state.time:
            return NEVER
        grid = self._grids.of(windows)
        if windows.closed > start:
            closed = grid.ends(start, min(grid.last_end(start), windows.closed))
            if not all(end in (windows.owed or ()) for end in closed):
                return NEVER
        return min(grid.pane_of(start)[1], super().deadline(state))

    def apply_older(self, state: KeyState, reading: Reading) -> bool:
        if self.plan.zone and not self._follow_zone(state, windows_of(state), reading):
            return True
        return super().apply_older(state, reading)

    def join(self, state: KeyState, windows: Windows, reading: Reading, final: int) -> bool:
        grid, time = self._grids.of(windows), reading.time
        first, last = grid.first_end(max(time, final)), grid.last_end(time)
        if first > last:
            return False
        # Its earlier windows are over, even if they were empty.
        if final > time and grid.first_end(time) < first:
            windows.floor, windows.closed = final, max(windows.closed, final)
        panes = self.panes(state, windows)
        for end in (
            grid.ends(first - 1, min(last, windows.closed)) if windows.closed >= first else ()
        ):
            self._owe(grid, windows, panes, end)
        # A merged key's revisions wait for the next close or Beat, so that many make one row.
        passed = min(state.watermark, windows.closed)
        if (unpassed := first if passed < first else grid.first_end(passed)) <= last:
            windows.next_end = min(windows.next_end, unpassed)

        start, end = grid.pane_of(time)
        at = bisect.bisect_left(panes, start, key=start_of)
        if at < len(panes) and panes[at].start == start:
            pane = panes[at]
        else:
            pane = Pane(start, self.summaries.new(), time if self._empty_rows_for else 0)
            self.insert(state, windows, pane)
        self.add(state, pane, reading)
        # A merged key has many older readings. Its newer ones move on by a pane at most meanwhile.
        if (
            self._takes_older_inline
            and start >= final
            and grid.first_end(start) > state.time + end - start - REVISABLE_MS
        ):
            self._joined[state.key] = start, end, pane
        return True

    def close(self, state: KeyState, windows: Windows, clock: int) -> None:
        self._close(state, windows, clock, FOREVER)

    def close_all(self, state: KeyState, windows: Windows, until: int) -> None:
        self._close(state, windows, FOREVER - 1, until)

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
        grid, panes = self._grids.of(windows), self.panes(state, windows)
        revised = sent.revised or {}
        for end in (end for end in revised if end <= windows.closed):
            revision = max(revised[end], (windows.revised or {}).get(end, 0))
            windows.revised = (windows.revised or {}) | {end: revision}
            if end in (windows.owed or ()):
                windows.owed = (windows.owed or {}) | {end: revision}
        while (end := self._next_row(grid, panes, windows.closed)) <= sent.closed:
            windows.closed, windows.owed = end, (windows.owed or {}) | {end: revised.get(end, 1)}

    def number(self, pane: Pane) -> int:
        return pane.start // self._grids.usual.pane_ms

    def last_end(self, windows: Windows, pane: Pane) -> int:
        return self._grids.of(windows).last_end(pane.start)

    def _follow_zone(self, state: KeyState, windows: Windows, reading: Reading) -> bool:
        """Note the zone that a reading gives. False if its key has none, and so no window."""
        assert self.plan.zone
        zone = self.plan.zone.function(reading).strip()
        present = windows.zones[-1][1] if windows.zones else None
        if zone == present:
            return True
        if is_zone(zone):
            if not present or reading.time >= state.watermark:
                self._grids.move(windows, zone, reading.time)
            return True
        is_missing = not zone or "None" in zone
        if not (present and is_missing):
            effect = "keeps a key in its last zone" if present else "leaves out a key's readings"
            found = "no zone" if is_missing else f"{zone[:60]!r}, which is not a time zone"
            self.alerts.trouble(state, NO_ZONE, f"{effect}: `{self.plan.zone.text}` gives {found}")
        return bool(present)

    def _close(self, state: KeyState, windows: Windows, clock: int, empty_until: int) -> None:
        self._joined.pop(state.key, None)
        grid, panes = self._grids.of(windows), self.panes(state, windows)
        owed = windows.owed or {}
        for end in sorted(owed) if owed else ():
            while end <= clock and end in owed:
                if (revision := owed.pop(end)) or self._empty_rows_for:
                    windows.revised = windows.revised or {}
                    windows.revised[end] = revision + 1
                self._send(state, grid, panes, end, revision)
                end = self._next_row(grid, panes, end)
                if end <= windows.closed and self._is_affected(grid, panes, end):
                    self._owe(grid, windows, panes, end)
                    owed = windows.owed or {}
        while (end := self._next_row(grid, panes, windows.closed, empty_until)) <= clock:
            if self._empty_rows_for:
                is_next = end == grid.first_end(windows.closed)
                windows.unbroken_from = min(windows.unbroken_from, end) if is_next else end
            windows.closed = end
            self._send(state, grid, panes, end, 0)
        windows.owed = owed or None
        windows.next_end = min([end, *owed])

    def _owe(self, grid: Grid, windows: Windows, panes: list[Pane], end: int) -> None:
        owed = windows.owed = windows.owed or {}
        if end not in owed:
            inside = within(panes, grid.start_of(end), end)
            was_sent = inside.start < inside.stop or end >= windows.unbroken_from
            owed[end] = (windows.revised or {}).get(end, int(was_sent))

    def _is_affected(self, grid: Grid, panes: list[Pane], end: int) -> bool:
        """Whether a reading in an earlier window could change this one's row, or a later one's."""
        if not self.summaries.carries:
            return False
        start, newest = grid.start_of(end), panes[-1]
        return start <= newest.start or start < newest.end + self.summaries.holds_for

    def _next_row(
        self, grid: Grid, panes: list[Pane], after: int, empty_until: int = FOREVER
    ) -> int:
        """The end of the first window after this time that gives a row."""
        end = grid.first_end(after)
        at = bisect.bisect_left(panes, grid.start_of(end), key=start_of)
        lasts = self._empty_rows_for
        if lasts and at and end <= min(panes[at - 1].end + lasts, empty_until):
            return end
        return grid.first_end(max(panes[at].start, after)) if at < len(panes) else FOREVER

    def _send(
        self, state: KeyState, grid: Grid, panes: list[Pane], end: int, revision: int
    ) -> None:
        span = grid.start_of(end), end
        row = fixed_row(self.plan, state, panes, span, revision, self.chunks.of(state))
        self.send(
            state, row, is_empty=bool(self._empty_rows_for) and not panes[within(panes, *span)]
        )
