"""A rule's conditions, with the value of each part for the readings and rows that they judged."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from app.analysis.explain.explanation import Check, ExplainedPart
from app.analysis.explain.tracer import RuleTracer, Taken
from models.config.rules import Rule
from models.expressions import ExpressionError, Scope, check, trace
from models.outputs import WindowRow, plain
from models.readings import NO_META
from models.times import format_time, to_datetime
from rules.digits import numbers_in, rounded_among
from rules.inputs import joined_shape, with_context
from rules.plan import RulePlan
from rules.runners.memory import Memory
from rules.state import InContext, KeyState, in_context

Lasts = Mapping[str, tuple[int, dict[str, Any]]]  # By step, the time and data that it last took.


class SeenReading(NamedTuple):
    """A reading as the rule saw it, with `prev` and the other feeds' values."""

    taken: Taken
    reading: InContext
    hidden: bool  # By `where`, or from a window or pattern by the rule's hours.

    @property
    def counts(self) -> bool:
        return not (self.hidden or self.taken.late)


class JudgedReading(NamedTuple):
    """What `when` was given: a reading, or a window's row as one."""

    reading: InContext
    number: int
    row: WindowRow | None = None


def seen_by(tracer: RuleTracer) -> list[SeenReading]:
    plan, taken = tracer.plan, tracer.taken
    memory, state = Memory(plan), KeyState(plan.name, tracer.key, 0)
    where = plan.where.function if plan.where else lambda _: True
    seen = []
    for each in sorted(taken, key=lambda t: t.reading.time) if plan.rule.wait else taken:
        reading = in_context(memory.recall(state, each.reading), {})
        is_outside = plan.taking_hours and not plan.taking_hours.active(reading.time)
        seen.append(SeenReading(each, reading, bool(is_outside) or not where(reading)))
        if seen[-1].counts and reading.key == tracer.key:
            memory.remember(state, reading)
    return seen


def judged_by(tracer: RuleTracer, seen: Sequence[SeenReading]) -> list[JudgedReading]:
    counted = [each for each in seen if each.counts]
    if tracer.plan.kind != "window":
        return [JudgedReading(each.reading, each.taken.number) for each in counted]
    judged: list[JudgedReading] = []
    last, previous, index = InContext("", tracer.key, 0, {}, NO_META), None, 0
    for row, number in tracer.made:
        if not isinstance(row, WindowRow):
            continue
        # The reading that closes a window is not in it, unless the window is that reading's own.
        while index < len(counted) and counted[index].taken.number <= number:
            if counted[index].reading.time >= row.end + _ends_with_a_reading(tracer.plan):
                break
            last, index = counted[index].reading, index + 1
        if judged and (before := judged[-1].row) and before.id != row.id:
            previous = _fields(before)
        reading = in_context(last, {"prev": previous} | _fields(row))
        reading.time = row.end
        judged.append(JudgedReading(reading, number, row))
    return judged


def hours_text(rule: Rule) -> str:
    during = f" in the hours of {rule.during}" if rule.during else ""
    return during + (f" outside the hours of {' and '.join(rule.except_)}" if rule.except_ else "")


def check_setting(plan: RulePlan, setting: str, reading: InContext) -> Check:
    """`setting` is where, when, clear or changed."""
    text: str = getattr(plan.rule, setting)
    if setting == "changed":
        value = check(text, plan.scope).function(reading)
        return Check(setting, text, plain(value), format_time(reading.time), [])
    return _traced(setting, text, plan.scope if setting == "where" else plan.when_scope, reading)


def step_scope(plan: RulePlan) -> Scope:
    """That of a pattern's conditions, in which each step is its last reading."""
    shape = {"meta": {"time": "time"}} | joined_shape(plan.inputs)
    names = [step.step for step in plan.rule.pattern or () if step.step]
    return with_context(plan.scope, {n: shape for n in names if n not in plan.scope.names})  # type: ignore[misc]


def check_step(plan: RulePlan, label: str, text: str, reading: InContext, lasts: Lasts) -> Check:
    context = {n: {"meta": {"time": to_datetime(t)}} | data for n, (t, data) in lasts.items()}
    try:
        return _traced(label, text, step_scope(plan), in_context(reading, context))
    except ExpressionError:  # A step that shares a field's name is only the pattern's to read.
        return Check(label, text, None, format_time(reading.time), [])


def values_text(checks: Iterable[Check]) -> str:
    """Such as "temp is 9.0 and limit.max is 8.0": the parts that have no parts themselves."""
    leaves = {
        part.text: part.shown
        for each in checks
        for part, following in zip(each.parts, [*each.parts[1:], None], strict=False)
        if following is None or following.depth <= part.depth
    }
    return ", ".join(f"{text} was {shown}" for text, shown in leaves.items())


def failed_parts(failed: Check) -> list[str]:
    """Of an `and` or an `or`, the tests that were not true."""
    tests = (p for p in failed.parts if p.depth == 1 and p.value is False)
    return [part.text for part in tests]


def value_text(value: Any, among: Iterable[Any] = ()) -> str:
    """A number is rounded only so far that it still compares with those `among` as it does."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(rounded_among(value, among))
    return "unknown" if value is None else repr(value)[:100]


def _traced(setting: str, text: str, scope: Scope, reading: InContext) -> Check:
    whole, *parts = (
        ExplainedPart(depth, expression.text, plain(expression.function(reading)))
        for depth, expression in trace(text, scope)
    )
    among = [*numbers_in(text), *(part.value for part in parts)]
    for part in parts:
        part.shown = value_text(part.value, among)
    return Check(setting, text, whole.value, format_time(reading.time), parts)


def _ends_with_a_reading(plan: RulePlan) -> bool:
    return bool(plan.rule.window and (plan.rule.window.sliding or plan.rule.window.last))


def _fields(row: WindowRow) -> dict[str, Any]:
    return {"start": to_datetime(row.start), "end": to_datetime(row.end)} | row.values
