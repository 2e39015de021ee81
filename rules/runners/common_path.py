"""Writes a rule's `take`: one call for a reading that is in order and reaches no deadline.

Everything else goes to the runner's own methods, which would give the same result for any reading.
"""

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

from models.expressions import define
from models.readings import UNSTAMPED, Reading
from rules.plan import Plan

# The reading, its line, and how long that had listened when it was received.
Take = Callable[[Reading, int, int], None]

STUCK_AFTER_MS = 1_000  # Equal stamps that come within this are merely coarse.

_TAKE = """\
def take(r, line, heard):
    if not {where}:
        return
    key, t = r.key, r.time
    state = states.get(key)
    try:
        if state is None or t >= state.calm_until or state.line != line or (
            r.flags and (r.stamp is not None or {unstamped!r} in r.flags)
        ):
            return take_with_care(state, r, line, heard)
        if t > state.time:
            state.time = state.passed = t
            state.heard = heard
        elif t < state.time or heard - state.heard >= {stuck_after}:
            return take_with_care(state, r, line, heard)
        touched[key] = None
{quick}
    except Exception as error:
        fail(key, error)
"""


class Inlined(NamedTuple):
    """Source that takes the reading `r`, of time `t` and `key`, into `state`."""

    source: str
    names: dict[str, Any]


def write_take(plan: Plan, quick: Inlined, **names: Any) -> Take:
    where = plan.where.source if plan.where and not plan.where_looks_back else "True"
    body = textwrap.indent(quick.source, " " * 8)
    source = _TAKE.format(where=where, stuck_after=STUCK_AFTER_MS, unstamped=UNSTAMPED, quick=body)
    return define(source, "take", plan.scope.functions, **names, **quick.names)
