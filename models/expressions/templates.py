"""Text with {expressions} in it: a rule's `message`, and f-strings."""

import ast
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from models.expressions.code import Code, Signature, literal
from models.expressions.compiling import Compiling
from models.expressions.runtime import MAX_TEXT
from models.expressions.syntax import ExpressionError, quoted, require_short

_MAX_WIDTH = 200
_SAMPLES = {"int": 1, "float": 1.0, "bool": True, "str": "", "time": datetime.fromtimestamp(0, UTC)}
_QUOTED = r"""'[^']*'|"[^"]*\""""
_PIECE = re.compile(
    rf"\{{\{{|\}}\}}|[^{{}}]+|\{{(?P<field>(?:{_QUOTED}|[^{{}}'\"])*+)\}}|(?P<stray>.)"
)


def message(compiler: Compiling, template: str, escaped: bool) -> Code:
    """Always gives text: a value that is missing shows as None."""
    require_short(template)
    compiler.writer.mixes_types = True
    parts = []
    for text, expression, spec in _pieces(template):
        if expression is None:
            parts.append(literal(text).source)
        else:
            code = compiler.text(expression)
            shown = _formatter(code, spec).format(code.source, repr(spec))
            parts.append(f"_x_escape({shown})" if escaped else shown)
    return Code(f"''.join([{', '.join(parts)}])[:{MAX_TEXT}]", "str")


def f_string(compiler: Compiling, node: ast.JoinedStr) -> Code:
    """Like any other operation, gives None if a value in it is None."""
    parts = []
    for value in node.values:
        if not isinstance(value, ast.FormattedValue):
            parts.append(compiler.code(value))
            continue
        spec = compiler.code(value.format_spec).value if value.format_spec else ""
        if spec is None or value.conversion not in (-1, ord("s")):
            problem = f"{quoted(node)} has a format that is not allowed"
            raise ExpressionError(problem, "use a fixed one, such as {temp:.1f}")
        code = compiler.code(value.value)
        shown = Signature(("any", "str"), "str", _formatter(code, spec))
        parts.append(compiler.apply(node, [shown], [code, literal(spec)]))
    if all(part.value is not None for part in parts):
        return literal("".join(part.value for part in parts))
    slots = [f"{{{index}}}" for index in range(len(parts))]
    short = f"_x_sum(_x_map(_x_len, [{', '.join(slots)}])) <= {MAX_TEXT}"
    joined = Signature(("str",) * len(parts), "str", f"''.join([{', '.join(slots)}])", short)
    return compiler.apply(node, [joined], parts)


def _pieces(template: str) -> Iterator[tuple[str, str | None, str]]:
    """Each is plain text, or an expression and its format."""
    for piece in _PIECE.finditer(template):
        if piece["stray"]:
            raise ExpressionError(
                f"a {piece[0]!r} has no partner", "close it, or double it to show the brace itself"
            )
        if piece["field"] is None:
            yield piece[0][0] if piece[0] in ("{{", "}}") else piece[0], None, ""
        else:
            yield "", *_split_format(piece["field"])


def _split_format(field: str) -> tuple[str, str]:
    depth = 0
    for token in re.finditer(rf"{_QUOTED}|[(\[\]):]", field):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[0] == ":" and not depth:
            return field[: token.start()], field[token.end() :]
    return field, ""


def _formatter(code: Code, spec: str) -> str:
    """Source that turns {0} into text by the format {1}."""
    if not spec:
        return "_x_text({0})"
    if any(len(digits) > 9 or int(digits) > _MAX_WIDTH for digits in re.findall(r"\d+", spec)):
        raise ExpressionError(f"the format {quoted(spec)} is too wide", f"stay within {_MAX_WIDTH}")
    try:
        if spec.endswith("c") and code.kind != "time":  # It could make half a character.
            raise ValueError
        if code.kind in _SAMPLES:
            format(_SAMPLES[code.kind], spec)
    except ValueError:
        problem = f"the format {quoted(spec)} does not suit {code.description}"
        raise ExpressionError(problem, "write it like {temp:.1f} or {meta.time:%H:%M}") from None
    return "_x_show({0}, {1})"
