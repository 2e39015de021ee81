"""Records as Parquet: a column for each part of a message, or for each field of a reading."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Any, cast

import msgspec

from agents.sinks.columns import ReadingColumns
from app.history.export.records import ENVELOPE_SHAPE, ExportRecord
from clients.exports.parquet import Contents
from clients.parquet import Columns, ParquetWriter, transposed
from models.cells import is_untyped
from models.exports import MARK
from models.readings import Reading
from models.shapes import Shape, Type, merged_shape
from models.times import to_datetime

# `data` is set only for a reading from before a config edit, which its columns cannot hold.
_META: Shape = ENVELOPE_SHAPE | {"stamp": "time", "data": "any"}
_NATIVE = {"int": int, "float": float, "str": str, "bool": bool, "time": datetime, "bytes": bytes}


@contextmanager
def parquet_writer(
    file: IO[bytes], shapes: Mapping[str, Shape]
) -> Iterator[Callable[[Sequence[ExportRecord]], None]]:
    layout = ReadingColumns(merged_shape(shapes.values()), ("feed", "key", "time", "flags"), _META)

    def meta(record: ExportRecord, reading: Reading) -> dict[str, Any]:
        stamp = None if reading.stamp is None else to_datetime(reading.stamp)
        data = None if _fits(reading.data, shapes[reading.feed]) else reading.data
        return record.envelope | {"stamp": stamp, "data": data}

    def columns(records: Sequence[ExportRecord]) -> Columns:
        contents = [record.content for record in records]
        if shapes:
            readings = cast(list[Reading], contents)
            return layout.of(readings, map(meta, records, readings))
        envelopes = [record.envelope for record in records]
        return {**transposed(envelopes, ENVELOPE_SHAPE), "payload": contents}

    if shapes:
        feeds = {feed: list(shape) for feed, shape in shapes.items()}
        contents = Contents(columns=layout.shape, feeds=feeds, envelope=layout.envelope)
    else:
        contents = Contents(columns=ENVELOPE_SHAPE | {"payload": "bytes"})
    with ParquetWriter(file, contents.columns, {MARK: msgspec.json.encode(contents)}) as writer:
        yield lambda records: writer.add(columns(records))


def _fits(value: Any, type_: Type) -> bool:
    if value is None or is_untyped(type_):
        return True
    if not isinstance(type_, dict):
        is_huge = isinstance(value, int) and abs(value) >= 2**63
        return type(value) is _NATIVE[type_] and not is_huge
    return (
        isinstance(value, dict)
        and value.keys() == type_.keys()
        and all(_fits(value[name], member) for name, member in type_.items())
    )
