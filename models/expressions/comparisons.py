"""Comparisons: chains of them, `is`, and `in` a list."""

import ast

from models.expressions.code import Code, Signature, after
from models.expressions.compiling import Compiling
from models.expressions.signatures import OPERATORS
from models.expressions.syntax import ExpressionError, quoted
from models.times import parse_time


def compare(compiler: Compiling, node: ast.Compare) -> Code:
    left = compiler.code(node.left)
    match node.ops, node.comparators:
        case [ast.In() | ast.NotIn() as test], [
            ast.List(items) | ast.Tuple(items) | ast.Set(items)
        ]:
            found = _among(compiler, node, left, [compiler.code(item) for item in items])
            negated = isinstance(test, ast.NotIn)
            return compiler.apply(node, OPERATORS[ast.Not], [found]) if negated else found
    bindings: list[str] = []
    links = []
    for operator, operand in zip(node.ops, node.comparators, strict=True):
        right = compiler.code(operand)
        if operand is not node.comparators[-1]:
            right = compiler.writer.share(right, bindings)
        links.append(_link(compiler, node, operator, left, right))
        left = right
    return Code(after(bindings, compiler.writer.join(links, deciding=False).source), "bool")


def _link(compiler: Compiling, node: ast.expr, test: ast.cmpop, left: Code, right: Code) -> Code:
    if isinstance(test, ast.Is | ast.IsNot):
        if right.type != "none" and not isinstance(right.value, bool):
            raise ExpressionError(f"{quoted(node)}: `is` takes None, true or false", "use ==")
        word = "is" if isinstance(test, ast.Is) else "is not"
        # Python warns of `is` straight after a literal.
        return Code(
            f"(({compiler.writer.temporary()} := {left.source}) {word} {right.source})", "bool"
        )
    if "none" in (left.type, right.type):
        raise ExpressionError(
            f"{quoted(node)} compares with None, which gives neither true nor false",
            "write `is None` or `is not None`",
        )
    operands = [_as_time(left, beside=right), _as_time(right, beside=left)]
    if code := compiler.writer.apply(OPERATORS[type(test)], operands):
        return code
    remedy = "change the field's type, or convert one side with float(), str() or time()"
    if isinstance(test, ast.In | ast.NotIn):
        remedy = "write a list, such as [1, 2]"
    elif left.type != "str" and isinstance(right.value, str):
        remedy = f"remove the quotes, or {remedy}"
    problem = f"{quoted(node)} compares {left.description} with {right.description}"
    raise ExpressionError(problem, remedy)


def _as_time(code: Code, beside: Code) -> Code:
    if beside.type != "time" or not isinstance(code.value, str):
        return code
    try:
        return Code(f"_x_moment({parse_time(code.value)})", "time")
    except ValueError:
        problem = f"{code.value!r} is not a time"
        raise ExpressionError(problem, "write it like '2026-01-31T08:00Z', or use hour()") from None


def _among(compiler: Compiling, node: ast.expr, needle: Code, items: list[Code]) -> Code:
    if not items:
        return compiler.apply(node, [Signature(("any",), "bool", "False")], [needle])
    bindings: list[str] = []
    shared = compiler.writer.share(needle, bindings)
    tests = [_link(compiler, node, ast.Eq(), shared, item) for item in items]
    kinds = {"float" if item.kind in ("int", "bool") else item.kind for item in items}
    if len(kinds) == 1 and needle.type != "time" and all(i.value is not None for i in items):
        members = ", ".join(item.source for item in items).replace("{", "{{").replace("}", "}}")
        in_set = Signature((kinds.pop(),), "bool", f"{{0}} in {{{{{members}}}}}")
        return compiler.apply(node, [in_set], [needle])
    return Code(after(bindings, compiler.writer.join(tests, deciding=True).source), "bool")
