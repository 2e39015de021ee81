"""The type of a column that holds values from before an edit to its field, and after it.

It is the field's present type, and older values are read as a feed would read them. An `int`
becomes a `float` if there are fractions, so nothing is rounded. What still does not fit is null.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from feeds.fields.converters import Convert, each_member, restorer
from models.outputs import plain
from models.shapes import Type


def holding_type(type_: Type, values: Sequence[Any]) -> Type:
    if isinstance(type_, dict):
        nested = [value for value in values if isinstance(value, dict)]
        return {name: holding_type(t, [it.get(name) for it in nested]) for name, t in type_.items()}
    if type_ != "int":
        return type_
    as_int, as_float = restorer("int"), restorer("float")
    has_fractions = any(as_int(it) is None and as_float(it) is not None for it in values)
    return "float" if has_fractions else "int"


def widened(type_: Type, other: "Type | None") -> Type:
    """The type of a field's column that must also hold values of another type."""
    if isinstance(type_, dict) and isinstance(other, dict):
        return {name: widened(member, other.get(name)) for name, member in type_.items()}
    return "float" if (type_, other) == ("int", "float") else type_


def is_lost(value: Any, fitted: Any) -> bool:
    if isinstance(value, dict) and isinstance(fitted, dict):
        return any(is_lost(value.get(name), member) for name, member in fitted.items())
    return fitted is None and value is not None


def fitter(type_: Type) -> Convert:
    """As `restorer`, but any value can be text."""
    if type_ and isinstance(type_, dict):
        return each_member(type_, fitter)
    return _as_text if type_ == "str" else restorer(type_)


def lenient(type_: Type) -> Convert:
    """As `restorer`, but what is unfit stays as it is, for its column to be widened."""
    restore = each_member(type_, lenient) if type_ and isinstance(type_, dict) else restorer(type_)
    return lambda value: value if (restored := restore(value)) is None else restored


def _as_text(value: Any) -> str | None:
    shown = plain(value)
    return shown if shown is None or isinstance(shown, str) else msgspec.json.encode(shown).decode()
