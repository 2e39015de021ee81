"""Readings as the rows of a table: the columns of SQL, CSV, Parquet and ORC."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from models.blocks import Block
from models.columns import Column, Constant, mapped
from models.ordered import OrderedBlocks
from models.shapes import Shape, Type
from models.table_values import to_cells

_ENVELOPE: dict[str, tuple[Type, Callable[[Block], Column]]] = {
    "feed": ("str", lambda block: Constant(block.feed, len(block))),
    "key": ("str", lambda block: block.keys),
    "time": ("time", lambda block: block.times),
    "flags": ("str", lambda block: mapped(lambda flags: ",".join(flags) or None, block.flags)),
}


@dataclass(frozen=True, slots=True)
class SinkColumn:
    """One column of a sink's table or file, and where in a reading its value comes from."""

    name: str
    type: Type
    path: tuple[str, ...] = ()  # Into the data.
    envelope: str | None = None  # Or else the part of the reading that it holds.

    def cells(self, block: Block) -> Column:
        """A value of no fixed type is given as JSON text."""
        return to_cells(self.read(block), self.type)

    def read(self, block: Block) -> Column:
        """The envelope's time is given in epoch milliseconds."""
        if self.envelope:
            return _ENVELOPE[self.envelope][1](block)
        column = block.field(self.path[0])
        for name in self.path[1:]:
            column = mapped(partial(_member, name), column)
        return column


class ReadingColumns:
    """Readings as columns that keep their nesting, with one more for `meta` if it has a shape."""

    def __init__(self, fields: Shape, parts: Sequence[str], meta: Shape | None = None) -> None:
        self._columns = columns_of(fields, parts, flat=False)
        self.shape = {column.name: column.type for column in self._columns}
        self.envelope = {part: _column_name(part, fields) for part in parts}
        self._meta = meta or {}
        if meta:
            self.envelope["meta"] = _column_name("meta", fields)
            self.shape[self.envelope["meta"]] = meta

    def of(
        self, blocks: OrderedBlocks, meta_of: Callable[[Block], Mapping[str, Column]] | None = None
    ) -> dict[str, Any]:
        """`meta_of` gives the members of `meta`, and is called only if there is such a column."""
        columns: dict[str, Any] = {it.name: blocks.column(it.read) for it in self._columns}
        if meta_of and "meta" in self.envelope:
            metas = {block: meta_of(block) for block in blocks.blocks}
            columns[self.envelope["meta"]] = {
                name: blocks.column(partial(lambda name, block: metas[block][name], name))
                for name in self._meta
            }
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


def _member(name: str, value: Any) -> Any:
    return value.get(name) if isinstance(value, dict) else None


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
