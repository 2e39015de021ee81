"""Reads an expression's text into a tree, within limits."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

from models.faults import Fault, FaultKind, KeyPath

MAX_LENGTH = 50_000
MAX_DEPTH = 40

_LIKELY_SLIPS = {
    r"&&|\|\||!(?!=)|\b(AND|OR|NOT|IS|IN)\b": "write and, or, not, is and in, in lower case",
    r"<>": "write != for 'not equal'",
    r"=[<>]": "write <= or >=",
    r"(?<![=!<>])=(?!=)|===": "write == to compare",
    r"[\u2018\u2019\u201c\u201d]": "use straight quotes",
    r"\b\d+(ms|s|m|h|d|km)\b": "write a plain number: seconds for time, metres for distance",
    r"\b(from|class|global|pass|return|import)\b|`": "name such a field as field('from')",
}


class ExpressionError(Exception):
    """An expression is invalid. `at` makes it a fault at a place in the config."""

    def __init__(
        self,
        problem: str,
        remedy: str = "",
        *,
        kind: FaultKind | None = None,
        names: tuple[str, ...] = (),
    ) -> None:
        super().__init__(f"{problem}; {remedy}" if remedy else problem)
        self.problem = problem
        self.remedy = remedy
        self.kind = kind
        self.names = names

    def at(self, path: KeyPath) -> Fault:
        return Fault(path, self.problem, self.remedy, kind=self.kind, names=self.names)


def too_deep() -> ExpressionError:
    return ExpressionError(
        f"the expression nests too deeply (the limit is {MAX_DEPTH} operations)",
        "work out parts of it in the feed's `set`",
    )


def require_short(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(
            f"this is over {MAX_LENGTH:,} characters long", "move long lists into a lookup"
        )


def parse(text: str) -> ast.expr:
    require_short(text)
    line = re.sub(r"\r?\n", " ", text).strip()
    if not line:
        raise ExpressionError("the expression is empty", "write one, such as temp > 8")
    try:
        with warnings.catch_warnings(action="ignore"):  # Of '\d' in a regular expression.
            tree = ast.parse(line, mode="eval").body
    except (RecursionError, MemoryError):
        raise too_deep() from None
    except (SyntaxError, ValueError) as error:
        raise _unreadable(line, error) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 2):  # A name and its context lie below the last operation.
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep()
    return tree


def quoted(node: ast.AST | str) -> str:
    text = node if isinstance(node, str) else ast.unparse(node)
    return f"`{text}`" if len(text) <= 80 else f"`{text[:77]}...`"


def _unreadable(line: str, error: Exception) -> ExpressionError:
    bare = re.sub(r"'[^']*'|\"[^\"]*\"", "''", line)
    remedy = next(
        (remedy for slip, remedy in _LIKELY_SLIPS.items() if re.search(slip, bare)),
        "write it as in Python, such as temp > 8 and door == 'open'",
    )
    return ExpressionError(f"cannot read {quoted(line)}: {error.args[0]}", remedy)


def paths_in(text: str) -> set[tuple[str, ...]]:
    """The names that a text reads, each with its members, before any scope is known."""
    try:
        return set(_paths(parse(_without_star(text))))
    except ExpressionError:  # A field's whole name, or a fault for `check` to report.
        return {(text.strip(),)}


def _paths(node: ast.AST) -> Iterator[tuple[str, ...]]:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("field"), [ast.Constant(str(name))]):
            yield (name,)
        case ast.Attribute(owner, name) | ast.Subscript(owner, ast.Constant(str(name))):
            yield from ((*path, name) for path in _paths(owner))
        case ast.Call(function, arguments):
            owners = [function.value] if isinstance(function, ast.Attribute) else []
            yield from (path for each in (*owners, *arguments) for path in _paths(each))
        case _:
            yield from (path for child in ast.iter_child_nodes(node) for path in _paths(child))


def _without_star(text: str) -> str:
    """SQL's count(*) is count(), except within quotes."""
    pieces = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\b(count)\(\s*\*\s*\)"""
    return re.sub(pieces, lambda found: "count()" if found[1] else found[0], text)


class AggregateCall(NamedTuple):
    """A call such as `mean(temp)`, lifted out of an expression and replaced by a name."""

    placeholder: str
    function: str
    argument_texts: list[str]


def split_aggregates(text: str, names: Collection[str]) -> tuple[str, list[AggregateCall]]:
    """Turn `max(a) - min(a)` into `_a0 - _a1`, and the two calls."""
    splitter = _AggregateSplitter(names)
    outer = splitter.visit(parse(_without_star(text)))
    return ast.unparse(outer), splitter.calls


class _AggregateSplitter(ast.NodeTransformer):
    """Replaces each aggregate call in a tree with a placeholder, and lists the calls."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self.calls: list[AggregateCall] = []

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._lift("count", []) if node.id == "count" and "count" in self._names else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        plain_function = name in ("min", "max") and len(node.args) > 1
        if name in self._names and not plain_function and not node.keywords:
            return self._lift(name, node.args)
        return self.generic_visit(node)

    def _lift(self, function: str, arguments: list[ast.expr]) -> ast.Name:
        placeholder = f"_a{len(self.calls)}"
        self.calls.append(AggregateCall(placeholder, function, list(map(ast.unparse, arguments))))
        return ast.Name(placeholder)
