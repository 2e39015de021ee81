"""Rows from panes, and a look at the windows that are still open."""

import bisect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from models.outputs import WindowRow, stable_id
from rules import pieces
from rules.aggregates.summaries import Held
from rules.aggregates.tallies import Chunks
from rules.grid import Grid
from rules.plan import RulePlan
from rules.state import NEVER, KeyState, Pane, Windows

MOST_PANES_INLINE = 32
SPARE_PANES = 2  # Kept after their windows are final. An hour of them would cost every key dearly.

start_of = operator.attrgetter("start")


def panes_inline(grid: Grid) -> int:
    """How many of a key's newest panes are stored with its short state."""
    return min(grid.panes + SPARE_PANES, MOST_PANES_INLINE)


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
    """Of a tumbling, hopping or calendar window. Values hold to `until`, or else to its end."""
    (start, end), key, inside = span, state.key, within(panes, *span)
    held = _held(plan, state, panes[: inside.start], chunks) if plan.summaries.carries else None
    parts = [pane.summary for pane in panes[inside]]
    return WindowRow(
        id=stable_id(plan.id, key, start, end),
        rule=plan.name,
        key=key,
        start=start,
        end=end,
        revision=revision,
        values=plan.summaries.values(
            parts, key, start, end if until is None else until, held, chunks
        ),
        partial=is_partial(
            plan, state, start, held, lambda: plan.summaries.held_after(parts, None, chunks)
        ),
    )


def session_row(
    plan: RulePlan,
    state: KeyState,
    sessions: Sequence[Pane],
    session: Pane,
    chunks: Chunks | None,
    until: int,
) -> WindowRow:
    summaries, parts = plan.summaries, [session.summary]
    gap = plan.rule.window.length if plan.rule.window else 0
    held = _held(plan, state, sessions[within(sessions, NEVER, session.start)], chunks)
    held = held and summaries.across_gap(held)

    def inside() -> Held:
        return summaries.across_gap(summaries.held_after(parts, None, chunks))

    return WindowRow(
        id=stable_id(plan.id, state.key, session.origin),
        rule=plan.name,
        key=state.key,
        start=session.start,
        end=session.end,
        revision=session.sent,
        values=summaries.values(parts, state.key, session.start, until, held, chunks),
        partial=is_partial(plan, state, session.start - gap, held, inside),
    )


def is_partial(
    plan: RulePlan,
    state: KeyState,
    start: int,
    held: Held | None,
    inside: Callable[[], Sequence[Any]],
) -> bool:
    """Whether a rebuild may have lacked one of a window's readings, or the value before them.

    `inside` says which of the aggregates have values in the window.
    """
    if state.windows is None or (whole_from := state.windows.whole_from) == NEVER:
        return False
    return start < whole_from or plan.summaries.lack_earlier(held, inside(), start - whole_from)


def _held(
    plan: RulePlan, state: KeyState, earlier: Sequence[Pane], chunks: Chunks | None
) -> Held | None:
    if not plan.summaries.carries or not state.windows:
        return None
    return plan.summaries.held_after([pane.summary for pane in earlier], state.windows.held, chunks)


def date_held(windows: Windows, newest: int) -> None:
    """Format version 1 held the value of a `duration` without its time. It gets its latest."""
    if windows.held and any(isinstance(each, bool) for each in windows.held):
        time = windows.panes[0].start if windows.panes else newest
        time = windows.row.start if windows.row else time
        windows.held = [(time, it) if isinstance(it, bool) else it for it in windows.held]


def state_in(piece: bytes, state_name: str) -> KeyState | None:
    """A rule's part of a key's short state, as it is stored."""
    for state in pieces.KEY_STATES.decode(piece):
        if state.rule == state_name:
            if state.windows:
                date_held(state.windows, state.time)
            return state
    return None


def open_rows(plan: RulePlan, state: KeyState) -> list[WindowRow]:
    """From the short state alone. A value that needs more is None; a window, left out."""
    window, windows = plan.rule.window, state.windows
    if not window or not windows or not windows.panes:
        return [windows.row] if windows and windows.row else []
    panes = windows.panes
    if window.session:
        return [
            session_row(plan, state, panes, each, None, min(each.end, state.time))
            for each in panes
            if each.unsent
        ]
    grid = plan.grids.of(windows)
    return [_open_row(plan, state, windows, grid, end) for end in _open_ends(grid, windows)]


def _open_row(plan: RulePlan, state: KeyState, windows: Windows, grid: Grid, end: int) -> WindowRow:
    span, revision = (grid.start_of(end), end), (windows.owed or {}).get(end, 0)
    return fixed_row(plan, state, windows.panes, span, revision, None, min(end, state.time))


def newest_open(plan: RulePlan) -> Callable[[KeyState], tuple[int, dict[str, Any]] | None]:
    """Gives the end and values of the newest of `open_rows`, for a fraction of their cost."""

    def of_any(state: KeyState) -> tuple[int, dict[str, Any]] | None:
        row = max(open_rows(plan, state), key=operator.attrgetter("end", "id"), default=None)
        return (row.end, row.values) if row else None

    window = plan.rule.window
    if not window or not window.is_fixed:
        return of_any
    summaries = plan.summaries
    is_one_pane = plan.grids.usual.panes == 1 and not summaries.carries

    def of_fixed(state: KeyState) -> tuple[int, dict[str, Any]] | None:
        if not (windows := state.windows) or not (panes := windows.panes):
            return of_any(state)
        grid = plan.grids.of(windows)
        if is_one_pane and (end := grid.last_end((pane := panes[-1]).start)) > windows.closed:
            until = min(end, state.time)
            return end, summaries.values([pane.summary], state.key, pane.start, until, None, None)
        if not (ends := _open_ends(grid, windows)):
            return None
        return ends[-1], _open_row(plan, state, windows, grid, ends[-1]).values

    return of_fixed


def _open_ends(grid: Grid, windows: Windows) -> list[int]:
    panes, owed = windows.panes, windows.owed or {}
    after = panes[-1].start
    if len(panes) == MOST_PANES_INLINE:  # Windows that begin before them may have stored panes.
        after = max(after, grid.last_end(panes[0].start - 1))
    ends = itertools.islice(grid.ends(after, grid.last_end(panes[-1].start)), MOST_PANES_INLINE)
    return [end for end in ends if end > windows.closed or end in owed]
