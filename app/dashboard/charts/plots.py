"""What to plot for a rule: each value that it compares, with the limits that it is compared to."""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from app.dashboard.store.index import Period
from app.dashboard.views.history import History
from app.dashboard.views.positions import position_fields
from app.dashboard.views.windows import WindowsView
from app.project import Project
from models.config.rules import Rule
from models.expressions import ExpressionError, Scope, check, data_binding, reading_scope
from models.expressions.syntax import parse
from models.readings import NO_META, Reading
from models.shapes import Shape
from models.times import format_time, parse_time

MOST_PANELS = 4
_PLOTTED = ("int", "float", "bool")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
# These give a value on the scale of their argument, so a limit on one suits the other.
_SAME_SCALE = ("mean", "min", "max", "first", "last", "percentile")


class Panel(Struct):
    """One chart of a rule: an expression to plot, and the limits to draw with it."""

    value: str
    limits: list[str]
    clear_limits: list[str]  # Those of them that only `clear` names.


class Sample(Struct):
    """The values of a rule's charts at one time."""

    time: str
    values: dict[str, Any]  # By the text of each value and limit.


class RuleChart:
    """Chooses a rule's charts, and computes their samples.

    It plots the rule's own rows where Kafka has them, and otherwise what the rule reads.
    """

    def __init__(self, project: Project, name: str) -> None:
        self._name, self._rules = name, project.rules
        rule = project.config.rules[name]
        self._rows_of = _rows_to_plot(project, name)
        if self._rows_of:
            shapes = {self._rows_of: project.rules.shapes[self._rows_of]}
        else:
            shapes = {f: project.feeds.shapes[f] for f in rule.from_ if f in project.feeds.shapes}
        self._scopes = {
            feed: _scope(feed, shape, project.extensions.functions)
            for feed, shape in shapes.items()
        }
        self.panels = self._choose_panels(rule, shapes, own_rows=self._rows_of == name)
        texts = [text for panel in self.panels for text in (panel.value, *panel.limits)]
        self._functions = {feed: _compile(texts, scope) for feed, scope in self._scopes.items()}
        where = [rule.where] if rule.where and self._rows_of != name else []
        self._filters = {feed: _compile(where, scope) for feed, scope in self._scopes.items()}

    async def samples(
        self, history: History, windows: WindowsView, key: str, period: Period
    ) -> list[Sample]:
        """One key's, oldest first."""
        if rule := self._rows_of:
            rows = await windows.rows(rule, key, period, "closed")
            readings = [
                Reading(rule, key, parse_time(r["end"]), r["values"], NO_META) for r in rows
            ]
        else:
            placement = self._rules.placement(self._name, key)
            blocks = await history.blocks(self._scopes, key, period, *placement)
            readings = [reading for block in blocks for reading in block.readings()]
        return [sample for reading in readings for sample in self._sample(reading)]

    def _sample(self, reading: Reading) -> list[Sample]:
        feed = reading.feed
        if not all(passes(reading) for passes in self._filters[feed].values()):
            return []
        values = {text: value(reading) for text, value in self._functions[feed].items()}
        return [Sample(format_time(reading.time), values)]

    def _choose_panels(
        self, rule: Rule, shapes: Mapping[str, Shape], own_rows: bool
    ) -> list[Panel]:
        if rule.unusual:
            return [Panel(rule.unusual, [], [])]
        limits: dict[str, dict[str, None]] = {}
        steps = (text for step in rule.pattern or () for text in (step.when, step.not_, step.until))
        conditions = [rule.when, rule.clear, rule.changed, *steps]
        for value, limit in _comparisons(rule, conditions, own_rows):
            if self._names_in(value):
                found = limits.setdefault(value, {})
                if limit and self._names_in(limit) is not None:
                    found[limit] = None
        values = (
            list(limits)
            or [
                name
                for shape in shapes.values()
                for name, type_ in shape.items()
                if (name in rule.compute if own_rows else type_ == "float")
                and name not in (position_fields(shape) or ())
            ][:2]
        )
        raising = {limit for _, limit in _comparisons(rule, [rule.when], own_rows)}
        return [
            Panel(value, its, [limit for limit in its if rule.clear and limit not in raising])
            for value in values[:MOST_PANELS]
            for its in [list(limits.get(value, ()))]
        ]

    def _names_in(self, text: str) -> frozenset[str] | None:
        """None unless it is a number that one reading or row is enough to work out."""
        for scope in self._scopes.values():
            with suppress(ExpressionError):
                if (expression := check(text, scope)).type in _PLOTTED:
                    return frozenset(expression.names)
        return None


def _rows_to_plot(project: Project, name: str) -> str | None:
    rule = project.config.rules[name]
    upstream = rule.from_ if len(rule.from_) == 1 and not rule.by else []
    published = (n for n in project.rules.windowed if project.rules.publishes_rows(n))
    return min(set(published) & {name, *upstream}, key=lambda n: n != name, default=None)


def _scope(feed: str, shape: Shape, functions: Any) -> Scope:
    """A rule over several feeds writes `door.open`."""
    scope = reading_scope(shape, functions)
    return scope if feed in shape else scope.with_names({feed: data_binding(shape)})


def _compile(texts: list[str], scope: Scope) -> dict[str, Callable[..., Any]]:
    functions = {}
    for text in texts:
        with suppress(ExpressionError):
            functions[text] = check(text, scope).function
    return functions


def _comparisons(
    rule: Rule, conditions: list[str | None], own_rows: bool
) -> Iterator[tuple[str, str | None]]:
    for value, limit in (pair for text in conditions if text for pair in _compared(parse(text))):
        if own_rows or value not in rule.compute:
            yield value, limit
        elif isinstance(call := parse(rule.compute[value]), ast.Call) and call.args:
            same_scale = ast.unparse(call.func) in _SAME_SCALE
            yield ast.unparse(call.args[0]), limit if same_scale else None


def _compared(node: ast.expr) -> Iterator[tuple[str, str | None]]:
    if isinstance(node, ast.BoolOp):
        for operand in node.values:
            yield from _compared(operand)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from _compared(node.operand)
    elif isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
        # The value is the middle of `2 < temp < 8`, and otherwise the first side that varies.
        varying = [s for s in sides if any(isinstance(n, ast.Name) for n in ast.walk(s))]
        value = sides[1] if len(sides) == 3 else next(iter(varying), sides[0])
        ordered = all(isinstance(operator, _ORDERINGS) for operator in node.ops)
        for side in (side for side in sides if side is not value):
            yield ast.unparse(value), ast.unparse(side) if ordered else None
    else:
        yield ast.unparse(node), None
