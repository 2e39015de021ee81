"""Readings as the rows of a table: the columns of SQL, CSV, Parquet and ORC."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from models.outputs import plain
from models.readings import Reading
from models.shapes import Shape, Type
from models.times import to_datetime

_ENVELOPE: dict[str, tuple[Type, Callable[[Reading], Any]]] = {
    "feed": ("str", lambda reading: reading.feed),
    "key": ("str", lambda reading: reading.key),
    "time": ("time", lambda reading: to_datetime(reading.time)),
    "flags": ("str", lambda reading: ",".join(reading.flags) or None),
}


@dataclass(frozen=True, slots=True)
class SinkColumn:
    """One column of a sink's table or file, and where in a reading its value comes from."""

    name: str
    type: Type
    path: tuple[str, ...] = ()  # Into the data.
    envelope: str | None = None  # Or else the part of the reading that it holds.

    def values(self, readings: Sequence[Reading]) -> list[Any]:
        """A value of no fixed type is given as JSON text."""
        if self.envelope:
            return list(map(_ENVELOPE[self.envelope][1], readings))
        first, *deeper = self.path
        values = [reading.data.get(first) for reading in readings]
        for name in deeper:
            values = [value.get(name) if isinstance(value, dict) else None for value in values]
        return in_fixed_types(values, self.type)


def in_fixed_types(values: list[Any], type_: Type) -> list[Any]:
    return [_fixed(value, type_) for value in values] if _holds_any(type_) else values


def columns_of(shape: Shape, envelope: Sequence[str], *, flat: bool) -> list[SinkColumn]:
    """The envelope's parts, then the fields. Where a field has a part's name, the part gets a `_`.

    With `flat`, a nested value gives a column for each member: `sky.foggy` is `sky_foggy`.
    """
    fields = list(_fields(shape, (), flat))
    taken = {column.name.lower() for column in fields}
    parts = [
        SinkColumn(f"_{part}" if part in taken else part, _ENVELOPE[part][0], envelope=part)
        for part in envelope
    ]
    return parts + fields


def _fields(shape: Shape, parent: tuple[str, ...], flat: bool) -> Iterator[SinkColumn]:
    for name, type_ in shape.items():
        path = (*parent, name)
        if isinstance(type_, dict) and flat:
            yield from _fields(type_, path, flat)
        else:
            yield SinkColumn("_".join(path), type_, path)


def _holds_any(type_: Type) -> bool:
    if isinstance(type_, dict) and type_:
        return any(map(_holds_any, type_.values()))
    return not type_ or type_ == "any"


def _fixed(value: Any, type_: Type) -> Any:
    if value is None or not _holds_any(type_):
        return value
    if type_ and isinstance(type_, dict):
        if not isinstance(value, dict):
            return value
        return {name: _fixed(value.get(name), member) for name, member in type_.items()}
    return msgspec.json.encode(plain(value)).decode()
