"""Records as Parquet: a column for each part of a message, or for each field of a reading."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from types import NoneType
from typing import IO

import msgspec

from agents.sinks.columns import ReadingColumns
from app.history.export.records import ENVELOPE_SHAPE, ExportBatch, envelopes_of
from clients.exports.parquet import Contents
from clients.parquet import Columns, ParquetWriter
from feeds.messages import Messages
from models.blocks import Block
from models.columns import Column, Constant, values_of
from models.config import Config
from models.exports import MARK
from models.ordered import OrderedBlocks
from models.shapes import Shape, Type, merged_shape
from models.shown import types_in
from models.table_values import is_untyped

# `data` is set only for a reading from before a config edit, which its columns cannot hold.
_META: Shape = ENVELOPE_SHAPE | {"stamp": "time", "data": "any"}
_NATIVE: dict[str, set[type]] = {
    "int": {int},
    "float": {float, int},
    "str": {str},
    "bool": {bool},
    "time": {datetime},
    "bytes": {bytes},
}


@contextmanager
def parquet_writer(
    file: IO[bytes], shapes: Mapping[str, Shape], config: Config, wider: Shape
) -> Iterator[Callable[[ExportBatch], None]]:
    """`wider` has the types of columns that need more than their fields'. It gains those found."""
    fields = merged_shape(shapes.values(), widen=True) | wider
    layout = ReadingColumns(fields, ("feed", "key", "time", "flags"), _META)

    def meta(block: Block) -> dict[str, Column]:
        unfit = _unfit_data(block, {name: fields[name] for name in shapes[block.feed]})
        return envelopes_of(block.meta, config) | {"stamp": block.stamps, "data": unfit}

    def columns(batch: ExportBatch) -> Columns:
        if isinstance(batch, Messages):
            return envelopes_of(batch.meta, config) | {"payload": batch.payloads}
        return layout.of(OrderedBlocks([batch]), meta)

    if shapes:
        feeds = {feed: list(shape) for feed, shape in shapes.items()}
        contents = Contents(columns=layout.shape, feeds=feeds, envelope=layout.envelope)
    else:
        contents = Contents(columns=ENVELOPE_SHAPE | {"payload": "bytes"})
    with ParquetWriter(file, contents.columns, {MARK: msgspec.json.encode(contents)}) as writer:
        yield lambda batch: writer.add(columns(batch))
    wider |= writer.misfits.wider


def _unfit_data(block: Block, shape: Shape) -> Column:
    """The data of each reading that its columns cannot hold, and None for the others."""
    if block.data.keys() == shape.keys() and all(_fit(block.data[n], t) for n, t in shape.items()):
        return Constant(None, len(block))
    return [None if _fit([data], shape) else data for data in block.records()]


def _fit(column: Column, type_: Type) -> bool:
    if is_untyped(type_):
        return True
    kinds, values = types_in(column), values_of(column)
    natives = {dict} if isinstance(type_, dict) else _NATIVE[type_]
    if not kinds <= {NoneType, *natives}:
        return False
    if isinstance(type_, dict):
        values = [value for value in values if value is not None]
        return all(value.keys() == type_.keys() for value in values) and all(
            _fit([value[name] for value in values], member) for name, member in type_.items()
        )
    whole = (abs(value) for value in values if type(value) is int) if int in kinds else ()
    return max(whole, default=0) < (2**53 if type_ == "float" else 2**63)
