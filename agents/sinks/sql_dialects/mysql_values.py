"""A column of values as MySQL literals, refusing those that even a strict server would change."""

import re
from collections.abc import Callable
from datetime import datetime
from math import isfinite
from typing import Any

from agents.sinks.sql_dialects.base import DriverValues
from clients.sql import ValueRefused
from clients.sql.mysql import base_type
from models.columns import Column, mapped, values_of
from models.outputs import plain

INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext")

_WHOLE = re.compile(r"\s*[+-]?\d+\s*", re.ASCII)
_NEEDS_ESCAPING = re.compile(r"['\\]")


def literals(name: str, type_: str, cells: DriverValues, literal: Callable[[Any], str]) -> Column:
    (values, kinds), base = cells, base_type(type_)
    if base in (*INTEGERS, "bit") and kinds & {float, str}:
        values = mapped(lambda value: _whole(name, value), values)
    elif base in (*TEXTS, "enum", "set", "json") and kinds & {datetime, int, float, bool}:
        values = mapped(_as_text, values)  # In an ENUM, a number would pick a member by its place.
    elif kinds == {int} or (kinds == {float} and all(map(isfinite, values_of(values)))):
        return mapped(repr, values)
    elif kinds == {str} and not _NEEDS_ESCAPING.search("".join(values_of(values))):
        return mapped("'{}'".format, values)
    return mapped(literal, values)


def _whole(name: str, value: Any) -> Any:
    """The server would round any other."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and len(value) < 100 and _WHOLE.fullmatch(value):
        return int(value)
    if isinstance(value, float | str):
        raise ValueRefused(f"column {name}: {value!r:.100} is no whole number")
    return value


def _as_text(value: Any) -> Any:
    if isinstance(value, datetime):
        return plain(value)
    if isinstance(value, bool):
        return str(int(value))
    return repr(value) if isinstance(value, int | float) else value
