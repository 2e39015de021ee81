"""The expression language: a subset of Python, typed at load and compiled to inline source."""

from models.expressions.expression import (
    Expression,
    Subexpression,
    check,
    check_condition,
    check_template,
    trace,
)
from models.expressions.generated import Names, define, indented
from models.expressions.runtime import key_text
from models.expressions.scope import (
    Binding,
    Scope,
    data_binding,
    field_bindings,
    reading_scope,
    time_binding,
)
from models.expressions.syntax import AggregateCall, ExpressionError, paths_in, split_aggregates

__all__ = [
    "AggregateCall",
    "Binding",
    "Expression",
    "ExpressionError",
    "Names",
    "Scope",
    "Subexpression",
    "check",
    "check_condition",
    "check_template",
    "data_binding",
    "define",
    "field_bindings",
    "indented",
    "key_text",
    "paths_in",
    "reading_scope",
    "split_aggregates",
    "time_binding",
    "trace",
]
