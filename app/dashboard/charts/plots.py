"""What to plot for a rule: each value that it compares, with the limits that it is compared to."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from app.analysis.explain.conditions import step_scope
from app.dashboard.views.positions import position_fields
from models.blocks import Block
from models.columns import Column, mapped
from models.expressions import Expression, ExpressionError, check, check_condition
from models.expressions.syntax import parse
from rules.inputs import joined_shape, with_context
from rules.plan import RulePlan

MOST_PANELS = 6
_PLOTTED = ("float", "int", "bool", "any")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)

# A value, its limit if it has one, and the tests that choose that limit among others.
_Comparison = tuple[ast.expr, ast.expr | None, tuple[ast.expr, ...]]


class Panel(Struct, omit_defaults=True):
    """One chart of a rule: an expression to plot, and the limits to draw with it."""

    value: str
    limits: list[str]
    clear_limits: list[str]  # Those of them that only end an alert, or a pattern's match.
    severities: dict[str, str] = {}  # For those that only choose a severity, that severity.


class Plot:
    """A rule's panels, and the expressions behind them. They are parts of its own conditions."""

    def __init__(self, plan: RulePlan) -> None:
        self.plan, rule = plan, plan.rule
        self._scope = scope = step_scope(plan) if rule.pattern else plan.when_scope
        if scope.names["feed"].source == "feed":  # One block holds the readings of all its feeds.
            self._scope = with_context(scope, {"feed": "str"})
        steps = rule.pattern or ()
        enriched = (name for each in plan.inputs for name in each.enriched)
        self._references = {"prev", *enriched, *(step.step for step in steps)}
        self._expressions: dict[str, Expression] = {}
        self._guards = defaultdict[str, list[str]](list)
        self._panels: dict[str, Panel] = {}
        severities = {} if isinstance(rule.severity, str) else rule.severity
        raising = [rule.when, *(step.when for step in steps)]
        ending = [rule.clear, *(text for step in steps for text in (step.not_, step.until))]
        graded = (([text], name) for name, text in severities.items())
        roles: list[tuple[Sequence[str | None], str | None]]
        roles = [(raising, None), *graded, (ending, None)]
        for texts, severity in roles:
            for text in filter(None, texts):
                for comparison in self._compared(parse(text), ()):
                    self._add(*comparison, is_ending=texts is ending, severity=severity)
        for text in filter(None, (rule.changed, rule.unusual)):
            self._add(parse(text))
        for name, text in {} if self._panels else self._in_place_of_numbers().items():
            with suppress(ExpressionError):
                if (expression := check(text, self._scope)).type in _PLOTTED:
                    self._expressions[name], self._panels[name] = expression, Panel(name, [], [])
        self.panels = list(self._panels.values())[:MOST_PANELS]

    def columns(self, judged: Block) -> dict[str, Column]:
        """By its text, each value and limit. A limit is null wherever it did not apply."""
        found: dict[str, Column] = {}
        hours = self.plan.hours if self.plan.kind == "when" else None
        active = mapped(hours.active, judged.times) if hours else None
        for panel in self.panels:
            for text in panel.limits:
                column, guards = self._expressions[text].column(judged), self._guards[text]
                if all(guards):
                    applies = check_condition(" or ".join(guards), self._scope).column(judged)
                    column = mapped(_only_if, column, applies)
                found[text] = mapped(_only_if, column, active) if active else column
        return found | {it.value: self._expressions[it.value].column(judged) for it in self.panels}

    def _add(
        self,
        value: ast.expr,
        limit: ast.expr | None = None,
        guards: tuple[ast.expr, ...] = (),
        is_ending: bool = False,
        severity: str | None = None,
    ) -> None:
        if not (_names(value) and (name := self._compiled(value))):
            return
        panel = self._panels.setdefault(name, Panel(name, [], []))
        if limit and (text := self._compiled(limit)):
            self._guards[text].append(" and ".join(f"({ast.unparse(it)})" for it in guards))
            if text not in panel.limits:
                panel.limits.append(text)
                panel.clear_limits += [text] * is_ending
                panel.severities |= {text: severity} if severity else {}

    def _compiled(self, node: ast.expr) -> str | None:
        """Its text, if it can be plotted."""
        with suppress(ExpressionError):
            if (expression := check(text := ast.unparse(node), self._scope)).type in _PLOTTED:
                self._expressions[text] = expression
                return text
        return None

    def _compared(
        self, node: ast.expr, guards: tuple[ast.expr, ...], is_a_choice: bool = False
    ) -> Iterator[_Comparison]:
        match node:
            case ast.BoolOp(ast.Or(), operands):
                for operand in operands:
                    yield from self._compared(operand, guards, is_a_choice=True)
            case ast.BoolOp(_, operands):
                choosing = [it for it in operands if is_a_choice and not _orders(it)]
                for operand in operands:
                    yield from self._compared(operand, (*guards, *choosing))
            case ast.IfExp(test, body, otherwise):
                yield from self._compared(body, (*guards, test))
                yield from self._compared(otherwise, (*guards, ast.UnaryOp(ast.Not(), test)))
            case ast.UnaryOp(ast.Not(), operand):
                yield from self._compared(operand, guards, is_a_choice)
            case ast.Compare(left, _, others):
                # The value is the middle of `2 < temp < 8`, or else what the device itself gave.
                sides = [left, *others]
                value = others[0] if others[1:] else max(sides, key=self._ownness)
                for side in (side for side in sides if side is not value):
                    yield value, side if _orders(node) else None, guards
            case _:
                yield node, None, guards

    def _ownness(self, node: ast.expr) -> tuple[bool, bool]:
        return bool((names := _names(node)) - self._references), bool(names)

    def _in_place_of_numbers(self) -> dict[str, str]:
        """By name: whether tests of text held, a window's columns, or what shows a silence."""
        rule, shape = self.plan.rule, joined_shape(self.plan.inputs)
        tests = {"when": rule.when} | {f"step {it.step}": it.when for it in rule.pattern or ()}
        if found := {name: text for name, text in tests.items() if text}:
            return found  # Not by their text, in which a variable may have put a secret.
        if rule.window:
            return {name: name for name in self.plan.summaries.calculation.shape}
        if not rule.silent_for:
            return {}
        unplotted = position_fields(shape) or ()
        numbers = (n for kind in _PLOTTED[:3] for n in shape if shape[n] == kind)
        name = next((n for n in numbers if n.isidentifier() and n not in unplotted), None)
        return {name: name} if name else {"heard": "True"}


def _names(node: ast.expr) -> set[str]:
    called = {it.func for it in ast.walk(node) if isinstance(it, ast.Call)}
    return {it.id for it in ast.walk(node) if isinstance(it, ast.Name) and it not in called}


def _orders(node: ast.expr) -> bool:
    return any(isinstance(part, _ORDERINGS) for part in ast.walk(node))


def _only_if(value: object, applies: object) -> object:
    return value if applies else None
