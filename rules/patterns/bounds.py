"""Interval arithmetic that rules out many earlier readings at once for a condition.

A condition is cut into terms that read only this reading, and terms that read only earlier steps.
In `abs(x - a.x) > 5` the earlier term is `a.x`. If that lies between 18 and 21 and `x` is 20, the
left side lies between 0 and 2, so no reading in that range can make the condition true.

The bounds are exact in floating point too. Each operation is the language's own, compiled alone,
and is monotonic in each operand as long as the operand keeps one type, so its extremes are at the
corners. Whatever cannot be bounded like that may be true.
"""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from itertools import pairwise, product
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

from models.expressions import Binding, Expression, ExpressionError, Scope, check, define
from models.expressions.syntax import parse
from models.shapes import Type

Values: TypeAlias = tuple[Any, ...]  # One for each term.
# Both take the values of this reading's terms, then the lowest and highest of the earlier terms.
_Test: TypeAlias = Callable[[Values, Values, Values], bool]
_Range: TypeAlias = Callable[[Values, Values, Values], tuple[Any, Any]]

_MONOTONIC = ("abs", "float", "int", "round", "floor", "ceil", "trunc", "sqrt", "timestamp")
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
# For each comparison, the orderings that make it true, and those that make it false.
_ORDERINGS = {
    ast.Lt: ("<", ">="),
    ast.LtE: ("<=", ">"),
    ast.Gt: (">", "<="),
    ast.GtE: (">=", "<"),
    ast.Eq: ("<= and >=", "< or >"),
    ast.NotEq: ("< or >", "<= and >="),
}


class Unordered(IntEnum):
    """Stands in for a value that has no place in a range."""

    MISSING = 0  # None, which makes no comparison true.
    UNKNOWN = 1  # Such as NaN, a list or an overflow, of which nothing is assumed.


def orderable(value: Any) -> Any:
    kind = type(value)
    if isfinite(value) if kind is float else kind in (int, bool, str, datetime, bytes):
        return value
    return Unordered.MISSING if value is None else Unordered.UNKNOWN


@dataclass(frozen=True, slots=True)
class Bounds:
    """What a condition needs of the earlier readings, as a test of whole ranges of them."""

    current: Callable[..., Values]  # Takes the reading.
    earlier: Callable[..., Values] | None  # Takes the steps' entries. None if no term is of use.
    equal: tuple[tuple[int, int], ...]  # Each a current and an earlier term that must be equal.
    may_hold: _Test


def compile_bounds(text: str, scope: Scope, steps: Sequence[str]) -> Bounds:
    """`steps` are the variables that hold the earlier entries."""
    compiler = _Compiler(scope, steps)
    conjuncts = list(_conjuncts(parse(text)))
    may_hold = compiler.all_of(conjuncts, True)
    equal = tuple(filter(None, map(compiler.equality, conjuncts)))

    def function(parameters: str, terms: list[str]) -> Callable[..., Values]:
        values = "".join(f"orderable({source}), " for source in terms)
        lines = [f"return ({values})"]
        return define("terms", parameters, lines, scope.functions, orderable=orderable)

    earlier = function(", ".join(steps), compiler.earlier) if compiler.earlier else None
    return Bounds(function("r", compiler.current), earlier, equal, may_hold)


class _UnboundedError(Exception):
    """A part of a condition has no bounds."""


class _Operand(NamedTuple):
    """A value in a condition: its static type, and the range that it lies in."""

    type: Type
    range: _Range


class _Compiler:
    """Turns a condition's syntax tree into a test of ranges, and gathers its terms' sources."""

    def __init__(self, scope: Scope, steps: Sequence[str]) -> None:
        self.current: list[str] = []
        self.earlier: list[str] = []
        self._scope = scope
        self._steps = set(steps)

    def all_of(self, nodes: Sequence[ast.expr], truth: bool) -> _Test:
        """Leaves out those that have no bounds, since the others must still hold."""
        tests = []
        for node in nodes:
            current, earlier = len(self.current), len(self.earlier)
            try:
                tests.append(self._test(node, truth))
            except (_UnboundedError, ExpressionError):
                del self.current[current:], self.earlier[earlier:]
        return _joined(tests, deciding=False)

    def equality(self, node: ast.expr) -> tuple[int, int] | None:
        match node:
            case ast.Compare(left, [ast.Eq()], [right]):
                try:
                    sides = [self._checked(side).source for side in (left, right)]
                except (_UnboundedError, ExpressionError):
                    return None
                for current, earlier in (sides, sides[::-1]):
                    if current in self.current and earlier in self.earlier:
                        return self.current.index(current), self.earlier.index(earlier)
        return None

    def _test(self, node: ast.expr, truth: bool) -> _Test:
        """Whether the node may come out as `truth`."""
        if term := self._term(_negated(_negated(node) if truth else node)):
            return lambda *values: term.range(*values)[1] is True
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self._test(operand, not truth)
            case ast.BoolOp(operator, operands) if isinstance(operator, ast.And) == truth:
                return self.all_of(operands, truth)
            case ast.BoolOp(_, operands):
                return _joined([self._test(each, truth) for each in operands], deciding=True)
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _ORDERINGS:
                words = _ORDERINGS[type(comparison)][not truth].split()
                sides = self._operand(left), self._operand(right)
                return _joined([_ordering(w, *sides) for w in words[::2]], deciding="or" in words)
            case ast.Compare(_, [_, _, *_]):
                return self._test(ast.BoolOp(ast.And(), list(_conjuncts(node))), truth)
        raise _UnboundedError

    def _operand(self, node: ast.expr) -> _Operand:
        if term := self._term(node):
            return term
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _SYMBOLS:
                name, operands = _SYMBOLS[type(operator)], [left, right]
                return _operation(f"p0 {name} p1", [*map(self._operand, operands)], name == "/")
            case ast.UnaryOp(ast.USub(), operand):
                return _operation("-p0", [self._operand(operand)], False)
            case ast.Call(ast.Name(name), [_] | [_, ast.Constant()] as operands) if (
                name in _MONOTONIC
            ):
                pass
            case ast.Call(ast.Name("min" | "max" as name), [_, _] as operands):
                pass
            case _:
                raise _UnboundedError
        if name in self._scope.functions:
            raise _UnboundedError
        text = f"{name}({', '.join(f'p{n}' for n in range(len(operands)))})"
        return _operation(text, [*map(self._operand, operands)], name == "abs")

    def _term(self, node: ast.expr) -> _Operand | None:
        """None if it reads both readings, or calls a plugin, whose answer might not be constant."""
        for part in ast.walk(node):
            if isinstance(part, ast.Call) and getattr(part.func, "id", "") in self._scope.functions:
                return None
        expression = self._checked(node)
        variables = _variables(expression.source)
        if variables.isdisjoint(self._steps):
            n = _place_in(self.current, expression.source)
            return _Operand(expression.type, lambda now, low, high: (now[n], now[n]))
        if variables <= self._steps:
            n = _place_in(self.earlier, expression.source)
            return _Operand(expression.type, lambda now, low, high: (low[n], high[n]))
        return None

    def _checked(self, node: ast.expr) -> Expression:
        try:
            text = ast.unparse(node)
        except ValueError:  # Some f-strings cannot be written back.
            raise _UnboundedError from None
        return check(f"({text})", self._scope)  # Without brackets, `a.x` could be a field's name.


def _conjuncts(node: ast.expr) -> Iterator[ast.expr]:
    match node:
        case ast.BoolOp(ast.And(), operands):
            for operand in operands:
                yield from _conjuncts(operand)
        case ast.Compare(first, comparisons, others):
            for comparison, (left, right) in zip(
                comparisons, pairwise([first, *others]), strict=True
            ):
                yield ast.Compare(left, [comparison], [right])
        case _:
            yield node


def _negated(node: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), node)


def _variables(source: str) -> set[str]:
    """Those that compiled source reads, apart from its own temporaries and helpers."""
    names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    return {name for name in names if not re.fullmatch(r"_v\d+|_x_\w+", name)}


def _place_in(terms: list[str], source: str) -> int:
    if source not in terms:
        terms.append(source)
    return terms.index(source)


def _compiled(text: str, operands: Sequence[_Operand]) -> tuple[Type, Callable[..., Any]]:
    """One operation of the language, on operands named p0, p1 and so on."""
    names = {f"p{n}": Binding(operand.type, f"p{n}") for n, operand in enumerate(operands)}
    expression = check(text, Scope(names))
    lines = [f"return {expression.source}"]
    return expression.type, define("operation", ", ".join(names), lines, {})


def _operation(text: str, operands: Sequence[_Operand], turns_at_zero: bool) -> _Operand:
    type_, function = _compiled(text, operands)
    ranges = [operand.range for operand in operands]
    missing, unknown = (Unordered.MISSING,) * 2, (Unordered.UNKNOWN,) * 2

    def range_(now: Values, low: Values, high: Values) -> tuple[Any, Any]:
        corners: list[Values] = []
        for each in ranges:
            least, most = each(now, low, high)
            kind = type(most)
            if kind in (Unordered, str, bytes):  # Joining text does not keep its order.
                return missing if most is Unordered.MISSING else unknown
            if turns_at_zero and kind is not datetime and least < 0 < most:
                corners.append((least, kind(0), most))
            else:
                corners.append((least,) if least is most else (least, most))
        results = [function(*corner) for corner in product(*corners)]
        return unknown if None in results else (min(results), max(results))

    return _Operand(type_, range_)


def _ordering(symbol: str, left: _Operand, right: _Operand) -> _Test:
    smaller, larger = (left, right) if "<" in symbol else (right, left)
    _, is_below = _compiled(f"p0 {symbol.replace('>', '<')} p1", [smaller, larger])
    below, above = smaller.range, larger.range

    def may_hold(now: Values, low: Values, high: Values) -> bool:
        (least, top), (_, most) = below(now, low, high), above(now, low, high)
        if type(top) is Unordered or type(most) is Unordered:
            return top is not Unordered.MISSING and most is not Unordered.MISSING
        return is_below(least, most) is not False

    return may_hold


def _joined(tests: Sequence[_Test], deciding: bool) -> _Test:
    """Their `or`, which True decides, or their `and`, which False decides."""

    def may_hold(now: Values, low: Values, high: Values) -> bool:
        for test in tests:
            if test(now, low, high) is deciding:
                return deciding
        return not deciding

    return tests[0] if len(tests) == 1 else may_hold
