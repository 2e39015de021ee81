"""A sink's `where` and templates, compiled."""

from collections.abc import Callable

from models.blocks import Block
from models.columns import Column
from models.expressions import (
    Binding,
    Scope,
    check_condition,
    check_template,
    reading_scope,
    time_binding,
)
from models.expressions.scope import Functions
from models.readings import Reading
from models.shapes import Shape

Template = Callable[[Reading], str]
OfBlock = Callable[[Block], Column]


def sink_scope(shape: Shape, functions: Functions) -> Scope:
    scope = reading_scope(shape, functions)
    envelope = {"feed": Binding("str", "feed"), "time": time_binding("t")}
    return scope.with_names({name: b for name, b in envelope.items() if name not in shape})


def condition(text: str, scope: Scope) -> OfBlock:
    return check_condition(text, scope).column


def texts(text: str, scope: Scope, escape: Callable[[str], str] = str) -> OfBlock:
    """As `template`, for a block's readings."""
    return check_template(text, scope, escape).column


def template(text: str, scope: Scope, escape: Callable[[str], str] = str) -> Template:
    """`escape` is applied to what each {expression} gives, and not to the text around it."""
    return check_template(text, scope, escape).function
