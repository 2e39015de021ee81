"""Readings as the rows of a table: the columns of SQL, CSV, Parquet and ORC."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from models.cells import to_cells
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

    def values(self, readings: Sequence[Reading]) -> Sequence[Any]:
        """A value of no fixed type is given as JSON text."""
        return to_cells(self.read(readings), self.type)

    def read(self, readings: Sequence[Reading]) -> list[Any]:
        if self.envelope:
            return list(map(_ENVELOPE[self.envelope][1], readings))
        first, *deeper = self.path
        values = [reading.data.get(first) for reading in readings]
        for name in deeper:
            values = [value.get(name) if isinstance(value, dict) else None for value in values]
        return values


class ReadingColumns:
    """Readings as columns that keep their nesting, with one more for `meta` if it has a shape."""

    def __init__(self, fields: Shape, parts: Sequence[str], meta: Shape | None = None) -> None:
        self._columns = columns_of(fields, parts, flat=False)
        self.shape = {column.name: column.type for column in self._columns}
        self.envelope = {part: _column_name(part, fields) for part in parts}
        if meta:
            self.envelope["meta"] = _column_name("meta", fields)
            self.shape[self.envelope["meta"]] = meta

    def of(self, readings: Sequence[Reading], metas: Iterable[Any] = ()) -> dict[str, list[Any]]:
        """`metas` is read only if there is a column for it."""
        columns = {column.name: column.read(readings) for column in self._columns}
        if "meta" in self.envelope:
            columns[self.envelope["meta"]] = list(metas)
        return columns


def columns_of(shape: Shape, envelope: Sequence[str], *, flat: bool) -> list[SinkColumn]:
    """The envelope's parts, then the fields. Where a field has a part's name, the part gets a `_`.

    With `flat`, a nested value gives a column for each member: `sky.foggy` is `sky_foggy`.
    """
    fields = list(_fields(shape, (), flat))
    names = [column.name for column in fields]
    parts = [
        SinkColumn(_column_name(part, names), _ENVELOPE[part][0], envelope=part)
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


def _column_name(part: str, fields: Iterable[str]) -> str:
    taken = {name.lower() for name in fields}
    while part in taken:
        part = f"_{part}"
    return part
