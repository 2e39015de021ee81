"""Writes a rule's `take`: one call for a reading that is in order and reaches no deadline.

Everything else goes to the runner's own methods, which would give the same result for any reading.
"""

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

from models.expressions import define
from models.readings import Reading
from rules.plan import Plan

# The reading, its line, and how long that had listened when it was received.
Take = Callable[[Reading, int, int], None]

_TAKE = """\
def take(r, line, heard):
    if not {where}:
        return
    key, t = r.key, r.time
    state = states.get(key)
    try:
        if state and state.time <= t < state.calm_until and state.line == line and r.stamp is None:
            if t != state.time:  # A clock that is stuck must not hold the deadlines still.
                state.time = state.passed = t
                state.heard = heard
            touched[key] = None
{quick}
        else:
            take_with_care(state, r, line, heard)
    except Exception as error:
        fail(key, error)
"""


class Inlined(NamedTuple):
    """Source that takes the reading `r`, of time `t` and `key`, into `state`."""

    source: str
    names: dict[str, Any]


def write_take(plan: Plan, quick: Inlined, **names: Any) -> Take:
    where = plan.where.source if plan.where and not plan.where_looks_back else "True"
    source = _TAKE.format(where=where, quick=textwrap.indent(quick.source, " " * 12))
    return define(source, "take", plan.scope.functions, **names, **quick.names)
