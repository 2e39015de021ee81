"""Records as Parquet: a column for each part of a message, or for each field of a reading."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Any

import msgspec

from app.history.export.records import ENVELOPE_SHAPE, ExportRecord
from app.history.tabular import ParquetRows, ReadingRows
from clients.exports.parquet import Contents
from models.exports import MARK
from models.readings import Reading
from models.shapes import Shape, Type
from models.times import to_datetime

# `data` is set only for a reading from before a config edit, which its columns cannot hold.
_META: Shape = ENVELOPE_SHAPE | {"stamp": "time", "data": "any"}
_NATIVE = {"int": int, "float": float, "str": str, "bool": bool, "time": datetime, "bytes": bytes}


@contextmanager
def parquet_writer(
    file: IO[bytes], shapes: Mapping[str, Shape]
) -> Iterator[Callable[[Sequence[ExportRecord]], None]]:
    layout = ReadingRows(shapes.values(), ("feed", "key", "time", "flags"), _META)

    def row(record: ExportRecord) -> dict[str, Any]:
        if not isinstance(reading := record.content, Reading):
            return record.envelope | {"payload": reading}
        stamp = None if reading.stamp is None else to_datetime(reading.stamp)
        data = None if _fits(reading.data, shapes[reading.feed]) else reading.data
        return layout.row(reading, record.envelope | {"stamp": stamp, "data": data})

    if shapes:
        feeds = {feed: list(shape) for feed, shape in shapes.items()}
        contents = Contents(columns=layout.shape, feeds=feeds, envelope=layout.envelope)
    else:
        contents = Contents(columns=ENVELOPE_SHAPE | {"payload": "bytes"})
    with ParquetRows(file, contents.columns, {MARK: msgspec.json.encode(contents)}) as rows:
        yield lambda records: rows.add(map(row, records))


def _fits(value: Any, type_: Type) -> bool:
    if value is None or not type_ or type_ == "any":
        return True
    if not isinstance(type_, dict):
        is_huge = isinstance(value, int) and abs(value) >= 2**63
        return type(value) is _NATIVE[type_] and not is_huge
    return (
        isinstance(value, dict)
        and value.keys() == type_.keys()
        and all(_fits(value[name], member) for name, member in type_.items())
    )
