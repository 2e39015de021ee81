"""Checked expressions, and the functions made from them."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from models.blocks import Block
from models.columns import Column, Constant, coded, mapped
from models.expressions import plugins, templates
from models.expressions.code import Code
from models.expressions.compiler import Compiler
from models.expressions.generated import define
from models.expressions.scope import Functions, Scope
from models.expressions.syntax import parse, quoted, too_deep
from models.expressions.variables import column_in_block, variables_in
from models.readings import Reading
from models.shapes import Type

_ROOM_TO_PASTE = 15  # Brackets that generated code may put around a source.


@dataclass(frozen=True)
class Expression:
    """A type-checked expression: the user's text, and the Python source compiled from it."""

    text: str
    type: Type
    names: frozenset[str]
    paths: tuple[str, ...]
    source: str  # In brackets. It never raises, and assigns only to names that start with `_v`.
    functions: Functions = field(default_factory=dict, compare=False, repr=False)
    escape: Callable[[str], str] | None = None

    @cached_property
    def function(self) -> Callable[[Reading], Any]:
        """Gives its value for one reading."""
        return self._define("r")

    @cached_property
    def calls_plugins(self) -> bool:
        """Such a call may be slow, and must be made once for each reading."""
        return any(f"{plugins.helper_name(name)}(" in self.source for name in self.functions)

    def column(self, block: Block) -> Column:
        """Its value for each reading of a block."""
        if self.calls_plugins:
            return list(self.each(block))
        columns = self._columns(block)
        is_a_variable = self._variables == [self.source.strip("()")]
        return columns[0] if is_a_variable else mapped(self._of_variables, *columns)

    def shortened(self, column: Column) -> Column:
        """Its column, dictionary-encoded if its type allows that and the values repeat."""
        return coded(column) if self.type in ("int", "str", "bool") else column

    def each(self, block: Block) -> Iterator[Any]:
        """The same values, each computed when it is asked for."""
        return map(self._of_variables, *self._columns(block))

    @cached_property
    def _variables(self) -> list[str]:
        return variables_in(self.source)

    @cached_property
    def _of_variables(self) -> Callable[..., Any]:
        return self._define(", ".join(self._variables) or "_")

    def _columns(self, block: Block) -> list[Column]:
        columns = [column_in_block(variable, block) for variable in self._variables]
        return columns or [Constant(None, len(block))]

    def _define(self, parameters: str) -> Callable[..., Any]:
        lines = [f"return {self.source}"]
        return define("expression", parameters, lines, self.functions, _x_escape=self.escape)


class Subexpression(NamedTuple):
    """One part of a condition, compiled alone so that its value can be shown."""

    depth: int  # 0 for the whole condition.
    expression: Expression


def check(text: str, scope: Scope) -> Expression:
    compiler = Compiler(scope)
    return _finish(text, compiler, compiler.text(text))


def check_condition(text: str, scope: Scope) -> Expression:
    """Its source gives True, False or None."""
    compiler = Compiler(scope)
    return _finish(text, compiler, compiler.truth(compiler.text(text), quoted(text)))


def check_template(
    text: str, scope: Scope, escape: Callable[[str], str] | None = None
) -> Expression:
    """`escape` is applied to the text of each value. Such a template cannot be pasted."""
    compiler = Compiler(scope)
    code = templates.message(compiler, text, escaped=escape is not None)
    return replace(_finish(text, compiler, code), escape=escape)


def trace(text: str, scope: Scope) -> list[Subexpression]:
    """A condition, then the tests within it and the values that they compare, as an outline."""
    whole = Subexpression(0, check_condition(text, scope))
    if text.strip() in scope.names:
        return [whole]
    parts = _outline(parse(text), 1)
    return [
        whole,
        *(Subexpression(depth, check(ast.unparse(node), scope)) for depth, node in parts),
    ]


def _finish(text: str, compiler: Compiler, code: Code) -> Expression:
    source = f"({code.source})"
    try:
        compile("(" * _ROOM_TO_PASTE + source + ")" * _ROOM_TO_PASTE, "<expression>", "eval")
    except (SyntaxError, RecursionError, MemoryError):
        raise too_deep() from None
    type_: Type = "any" if code.type == "none" or code.type == "list" else code.type
    names, paths = frozenset(compiler.names), tuple(compiler.paths)
    return Expression(text, type_, names, paths, source, compiler.scope.functions)


def _outline(node: ast.expr, depth: int) -> Iterator[tuple[int, ast.expr]]:
    match node:
        case ast.BoolOp(_, operands):
            pass
        case ast.Compare(left, _, others):
            operands = [left, *others]
        case ast.BinOp(left, _, right):
            operands = [left, right]
        case ast.UnaryOp(_, operand):
            operands = [operand]
        case ast.IfExp(test, body, otherwise):
            operands = [test, body, otherwise]
        case ast.Call(ast.Attribute(owner), arguments) if ast.unparse(owner) != "math":
            operands = [owner, *arguments]
        case ast.Call(_, operands):
            pass
        case _:
            return
    for operand in operands:
        is_list = isinstance(operand, ast.List | ast.Tuple | ast.Set | ast.Dict)
        if not is_list and any(isinstance(part, ast.Name) for part in ast.walk(operand)):
            yield depth, operand
            yield from _outline(operand, depth + 1)
