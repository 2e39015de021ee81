"""Writes a `take`: one call for all the rules that a reading goes to.

It deals with a reading that is in order and reaches no deadline. Everything else goes to the
runner's own methods, which would give the same result for any reading.
"""

import ast
import re
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from models.compact import TEXT, attribute
from models.expressions import define
from models.expressions.scope import Functions
from models.readings import UNSTAMPED, Reading
from rules.blindness import FilterBlindness
from rules.plan import RulePlan

# The reading, its line, and how long that had listened when it was received.
Take = Callable[[Reading, int, int], None]

STUCK_AFTER_MS = 1_000  # Equal stamps that come within this are merely coarse.

_TAKE = f"""\
def take(r, line, listened_ms):
    key, t, data = r.key, r.time, {{data}}
    stamped = not r.flags or (r.stamp is None and {UNSTAMPED!r} not in r.flags)
{{rules}}
"""
_WHERE = """\
if (verdict := {where}) is None or key not in clear:
    see(r, verdict is None)
"""
_BY = """\
if ((verdict := {by} in (None, '')) or key not in clear) and {where}:
    see(r, verdict)
"""
_RULE = f"""\
if {{where}}:
    try:
        state = states.get(key)
        if state is not None and t < state.quick_until and state.line == line and stamped and (
            t > state.time
            or (t == state.time and listened_ms - state.listened_ms < {STUCK_AFTER_MS})
        ):
            if t > state.time:
                state.time = state.watermark = t
                state.listened_ms = listened_ms
            touched[key] = None
{{quick}}
        else:
            take_with_care(state, r, line, listened_ms)
    except Exception as error:
        fail(key, error)
"""

_NAME = re.compile(rf"{TEXT}|(?<![\w.])\w+")
_USE = re.compile(rf"{TEXT}|(?<![\w.])r(?:\.data\.get\(({TEXT})\)|(?=\.(?:data|meta)\b)|(?![\w.]))")


class Inlined(NamedTuple):
    """Source that takes the reading `r`, of time `t` and `key`, into `state`."""

    source: str
    names: dict[str, Any]
    selective: bool = False  # Whether it mostly reads a few fields, and passes `r` to nothing.


def guarded(plan: RulePlan, quick: Inlined, where: FilterBlindness | None, **names: Any) -> Inlined:
    """A rule's whole part of a `take`."""
    source, test = "", "True"
    if where and plan.where and not plan.where_looks_back:
        source, test = _WHERE.format(where=plan.where.source), "verdict"
        names |= {"clear": where.clear, "see": where.see}
    source += _RULE.format(where=test, quick=textwrap.indent(quick.source, " " * 12))
    return Inlined(source, names | quick.names, quick.selective)


def watching_by(plan: RulePlan, by: FilterBlindness) -> Inlined:
    """For readings under their own keys. Those for which `by` is None reach no other part."""
    assert plan.by_expression
    where = plan.where.source if plan.where and not plan.where_looks_back else "True"
    source = _BY.format(by=plan.by_expression.source, where=where)
    return Inlined(source, {"clear": by.clear, "see": by.see}, selective=True)


def fields_read(rules: Sequence[Inlined]) -> set[str]:
    return {ast.literal_eval(text) for each in rules for text in _USE.findall(each.source) if text}


def write_take(
    rules: Sequence[Inlined], functions: Functions, glanced: Sequence[str] | None = None
) -> Take:
    """With `glanced`, it takes Glances at those fields. `data` is then the Glance itself."""
    body = ""
    names: dict[str, Any] = {}
    for number, rule in enumerate(rules):
        own = {name: f"{name}_{number}" for name in rule.names}
        body += _NAME.sub(partial(_renamed, own), rule.source)
        names |= {own[name]: value for name, value in rule.names.items()}
    if glanced is not None:
        body = _USE.sub(partial(_from_a_glance, glanced), body)
    data = "r.data" if glanced is None else "r"
    source = _TAKE.format(data=data, rules=textwrap.indent(body, " " * 4))
    return define(source, "take", functions, **names)


def _renamed(names: dict[str, str], found: re.Match[str]) -> str:
    return names.get(found[0], found[0])


def _from_a_glance(fields: Sequence[str], found: re.Match[str]) -> str:
    if found[1]:
        return f"r.data.{attribute(fields.index(ast.literal_eval(found[1])))}"
    return "r.whole()" if found[0] == "r" else found[0]
