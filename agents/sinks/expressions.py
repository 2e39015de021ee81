"""A sink's `where` and templates, as functions of a reading."""

import re
from collections.abc import Callable
from typing import Any

from models.expressions import (
    Binding,
    Scope,
    check_condition,
    check_template,
    define,
    reading_scope,
    time_binding,
)
from models.expressions.scope import Functions
from models.readings import Reading
from models.shapes import Shape

Template = Callable[[Reading], str]

_BRACES = re.compile(r"""(\{\{|\}\}|\{(?:'[^']*'|"[^"]*"|[^{}'"])*+\})""")


def sink_scope(shape: Shape, functions: Functions) -> Scope:
    scope = reading_scope(
        shape, functions, data="r.data", meta="r.meta", time="r.time", key="r.key"
    )
    envelope = {"feed": Binding("str", "r.feed"), "time": time_binding("r.time")}
    return scope.with_names({name: b for name, b in envelope.items() if name not in shape})


def condition(text: str, scope: Scope) -> Callable[[Reading], Any]:
    return check_condition(text, scope).function("r")


def template(text: str, scope: Scope, escape: Callable[[str], str] = str) -> Template:
    """`escape` is applied to what each {expression} gives, and not to the text around it."""
    check_template(text, scope)
    parts = [
        ("escape" if is_expression else "") + check_template(piece, scope).source
        for piece, is_expression in _pieces(text)
    ]
    source = f"def template(r):\n    return ''.join([{', '.join(parts)}])"
    return define(source, "template", scope.functions, escape=escape)


def literal_text(text: str) -> str:
    """A template with each expression replaced by one letter."""
    return "".join("x" if is_expression else piece for piece, is_expression in _pieces(text))


def _pieces(text: str) -> list[tuple[str, bool]]:
    pieces = filter(None, _BRACES.split(text))
    return [(piece, piece.startswith("{") and piece != "{{") for piece in pieces]
