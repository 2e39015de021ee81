"""The expression language: a subset of Python, typed at load and compiled to inline source."""

from models.expressions.expression import (
    Expression,
    Subexpression,
    check,
    check_condition,
    check_template,
    define,
    trace,
)
from models.expressions.runtime import key_text
from models.expressions.scope import Binding, Scope, field_bindings, reading_scope, time_binding
from models.expressions.syntax import AggregateCall, ExpressionError, paths_in, split_aggregates

__all__ = [
    "AggregateCall",
    "Binding",
    "Expression",
    "ExpressionError",
    "Scope",
    "Subexpression",
    "check",
    "check_condition",
    "check_template",
    "define",
    "field_bindings",
    "key_text",
    "paths_in",
    "reading_scope",
    "split_aggregates",
    "time_binding",
    "trace",
]
