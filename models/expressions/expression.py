"""Checked expressions, and the functions made from them."""

import ast
import itertools
import linecache
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from models.expressions import plugins, templates
from models.expressions.code import Code
from models.expressions.compiler import Compiler
from models.expressions.runtime import HELPERS
from models.expressions.scope import Functions, Scope
from models.expressions.syntax import parse, quoted, too_deep
from models.shapes import Type

_ROOM_TO_PASTE = 15  # Brackets that generated code may put around a source.
_definitions = itertools.count(1)


@dataclass(frozen=True, slots=True)
class Expression:
    """A type-checked expression: the user's text, and the Python source compiled from it."""

    text: str
    type: Type
    names: frozenset[str]
    paths: tuple[str, ...]
    source: str  # In brackets. It never raises, and assigns only to names that start with `_v`.
    functions: Functions = field(default_factory=dict, compare=False, repr=False)
    escape: Callable[[str], str] | None = None

    def function(self, parameters: str) -> Callable[..., Any]:
        source = f"def expression({parameters}):\n    return {self.source}"
        return define(source, "expression", self.functions, _x_escape=self.escape)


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
    """`escape` is applied to the text of each value. Such a template runs only by `.function`."""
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


def define(
    source: str, name: str, functions: Functions, /, **more_globals: Any
) -> Callable[..., Any]:
    """Run generated source that has expressions pasted in, and return its function `name`."""
    own = {plugins.helper_name(n): plugins.guarded(n, f) for n, f in functions.items()}
    namespace = HELPERS | own | more_globals
    file = f"<generated {name} {next(_definitions)}>"
    exec(compile(source, file, "exec"), namespace)
    function: Callable[..., Any] = namespace[name]
    # So that a traceback shows its lines, for as long as the code lives.
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    weakref.finalize(function.__code__, linecache.cache.pop, file, None)
    return function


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
