"""Values as a table's cells hold them: one of no fixed type is JSON text."""

from functools import partial
from typing import Any

import msgspec

from models.columns import Column, mapped
from models.outputs import plain
from models.shapes import Type


class UnfitValue(ValueError):
    """A value that its column, or its file's format, cannot hold."""


def is_untyped(type_: Type) -> bool:
    return not type_ or type_ == "any"


def to_cells(values: Column, type_: Type) -> Column:
    return mapped(partial(_to_cell, type_=type_), values) if has_untyped(type_) else values


def from_cell(cell: Any, type_: Type) -> Any:
    if cell is None:
        return None
    if type_ and isinstance(type_, dict):
        return {name: from_cell(cell.get(name), member) for name, member in type_.items()}
    return msgspec.json.decode(cell) if is_untyped(type_) else cell


def _to_cell(value: Any, type_: Type) -> Any:
    if value is not None and is_untyped(type_):
        return msgspec.json.encode(plain(value)).decode()
    if isinstance(value, dict) and isinstance(type_, dict):
        return {name: _to_cell(value.get(name), member) for name, member in type_.items()}
    return value


def has_untyped(type_: Type) -> bool:
    if type_ and isinstance(type_, dict):
        return any(map(has_untyped, type_.values()))
    return is_untyped(type_)
