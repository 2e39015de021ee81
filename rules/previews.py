"""Rows from panes, and a look at the windows that are still open."""

import bisect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from models.outputs import WindowRow, stable_id
from rules import pieces
from rules.aggregates.tallies import Chunks
from rules.grid import Grid
from rules.plan import RulePlan
from rules.state import KeyState, Pane, Windows

MOST_PANES_INLINE = 32
SPARE_PANES = 2  # Kept after their windows are final. An hour of them would cost every key dearly.

start_of = operator.attrgetter("start")


def panes_inline(grid: Grid) -> int:
    """How many of a key's newest panes are stored with its short state."""
    return min(grid.size // grid.pane + SPARE_PANES, MOST_PANES_INLINE)


def within(panes: Sequence[Pane], start: int, end: int) -> slice:
    first = bisect.bisect_left(panes, start, key=start_of)
    return slice(first, bisect.bisect_left(panes, end, first, key=start_of))


def fixed_row(
    plan: RulePlan,
    state: KeyState,
    panes: Sequence[Pane],
    span: tuple[int, int],
    revision: int,
    chunks: Chunks | None,
    until: int | None = None,
) -> WindowRow:
    """Of a tumbling or hopping window. A `duration` counts to `until`, or else to its end."""
    (start, end), key = span, state.key
    values = _fixed_values(plan, state, panes, span, chunks, end if until is None else until)
    id_ = stable_id(plan.id, key, start, end)
    return WindowRow(
        id=id_,
        rule=plan.name,
        key=key,
        start=start,
        end=end,
        revision=revision,
        values=values,
        partial=is_partial(state, start),
    )


def is_partial(state: KeyState, start: int) -> bool:
    return state.windows is not None and start < state.windows.whole_from


def _fixed_values(
    plan: RulePlan,
    state: KeyState,
    panes: Sequence[Pane],
    span: tuple[int, int],
    chunks: Chunks | None,
    until: int,
) -> dict[str, Any]:
    summaries, inside = plan.summaries, within(panes, *span)
    held = state.windows.held if state.windows else None
    if summaries.has_durations:
        for pane in panes[: inside.start]:
            held = summaries.held_after(pane.summary, held, chunks)
    parts = [pane.summary for pane in panes[inside]]
    return summaries.values(parts, state.key, span[0], until, held, chunks)


def session_row(
    plan: RulePlan, state: KeyState, session: Pane, chunks: Chunks | None, until: int
) -> WindowRow:
    gap = plan.rule.window.session or 0 if plan.rule.window else 0
    return WindowRow(
        id=stable_id(plan.id, state.key, session.origin),
        rule=plan.name,
        key=state.key,
        start=session.start,
        end=session.end,
        revision=session.sent,
        values=plan.summaries.values(
            [session.summary], state.key, session.start, until, None, chunks
        ),
        partial=is_partial(state, session.start - gap),
    )


def state_in(piece: bytes, state_name: str) -> KeyState | None:
    """A rule's part of a key's short state, as it is stored."""
    for state in pieces.KEY_STATES.decode(piece):
        if state.rule == state_name:
            return state
    return None


def open_rows(plan: RulePlan, state: KeyState) -> list[WindowRow]:
    """From the short state alone. A value that needs more is None; a window, left out."""
    window, windows = plan.rule.window, state.windows
    if not window or not windows or not windows.panes:
        return [windows.row] if windows and windows.row else []
    panes = windows.panes
    if window.session:
        unsent = [session for session in panes if session.unsent]
        return [session_row(plan, state, each, None, min(each.end, state.time)) for each in unsent]
    grid, owed = Grid(window), windows.owed or {}
    return [
        fixed_row(
            plan, state, panes, (end - grid.size, end), owed.get(end, 0), None, min(end, state.time)
        )
        for end in _open_ends(grid, windows)
    ]


def newest_open(plan: RulePlan) -> Callable[[KeyState], tuple[int, dict[str, Any]] | None]:
    """Gives the end and values of the newest of `open_rows`, for a fraction of their cost."""

    def of_any(state: KeyState) -> tuple[int, dict[str, Any]] | None:
        row = max(open_rows(plan, state), key=operator.attrgetter("end", "id"), default=None)
        return (row.end, row.values) if row else None

    window = plan.rule.window
    if not window or not (window.tumbling or window.hopping):
        return of_any
    grid, summaries = Grid(window), plan.summaries
    is_one_pane = grid.size == grid.every and not summaries.has_durations

    def of_fixed(state: KeyState) -> tuple[int, dict[str, Any]] | None:
        if not (windows := state.windows) or not (panes := windows.panes):
            return of_any(state)
        if is_one_pane and (end := (pane := panes[-1]).start + grid.size) > windows.closed:
            until = min(end, state.time)
            return end, summaries.values([pane.summary], state.key, pane.start, until, None, None)
        if not (ends := _open_ends(grid, windows)):
            return None
        end, until = ends[-1], min(ends[-1], state.time)
        return end, _fixed_values(plan, state, panes, (end - grid.size, end), None, until)

    return of_fixed


def _open_ends(grid: Grid, windows: Windows) -> list[int]:
    panes, owed = windows.panes, windows.owed or {}
    first = grid.first_end(panes[-1].start)
    if len(panes) == MOST_PANES_INLINE:
        first = max(first, grid.first_end(panes[0].start + grid.size - 1))
    ends = range(first, grid.last_end(panes[-1].start) + 1, grid.every)
    return [end for end in ends[:MOST_PANES_INLINE] if end > windows.closed or end in owed]
