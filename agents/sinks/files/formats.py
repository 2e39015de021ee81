"""The file formats that need no library, and the choice among all."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, BinaryIO

from agents.sinks.columns import ReadingColumns, SinkColumn, columns_of
from agents.sinks.events import Events
from agents.sinks.files.layout import ChunkFormat
from feeds.formats.flowfile import pack_each
from models.blocks import Block
from models.columns import Column, Constant, mapped
from models.config.sinks import FileFormat
from models.outputs import plain
from models.readings import Reading
from models.shapes import Shape
from models.shown import time_texts, types_in
from models.table_values import UnfitValue

# A spreadsheet runs a cell that starts like this, unless it is only a number.
FORMULA = r"\s*[=+\-@]|[\t\r]"
_IS_RUN = re.compile(rf"(?![+-]\d+(\.\d+)?\Z)({FORMULA})")


class JsonLines(ChunkFormat):
    """Files with one JSON object a line: a reading, a window row or an alert."""

    suffix = ".jsonl"

    def encode(self, events: Events) -> bytes:
        return b"\n".join([*events.jsons(), b""])


class Csv(ChunkFormat):
    """CSV files, each with a header row."""

    suffix = ".csv"

    def __init__(self, columns: Sequence[SinkColumn]) -> None:
        self._columns = columns

    def encode(self, events: Events) -> bytes:
        blocks = events.blocks()
        cells = (blocks.column(partial(_csv_cells, column)) for column in self._columns)
        return csv_lines(zip(*cells, strict=True))

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        file.write(csv_lines([[csv_cell(column.name) for column in self._columns]]))
        file.writelines(chunks)


class Raw(ChunkFormat):
    """Files that hold the content of one field, as it is. A file holds one record."""

    def __init__(self, field: str) -> None:
        self._field = field

    def encode(self, events: Events) -> bytes:
        return b"".join(_content(self._field, it.data.get(self._field)) for it in events)


class FlowFiles(ChunkFormat):
    """NiFi's FlowFile Stream v3: the envelope's attributes and the other fields go with it."""

    suffix = ".flowfile"

    def __init__(
        self, field: str | None, shape: Shape, name: Callable[[Reading], str] | None = None
    ) -> None:
        self._field = field
        self._name = name
        others = {name: type_ for name, type_ in shape.items() if name != field}
        self._attributes = columns_of(others, ("feed", "key", "time"), flat=True)

    def encode(self, events: Events) -> bytes:
        blocks, field = events.blocks(), self._field
        texts = [blocks.column(partial(_texts, column)) for column in self._attributes]
        names = [column.name for column in self._attributes]
        if self._name:
            names.append("filename")
            texts.append([self._name(event.reading) for event in events])
        if field:
            contents = mapped(partial(_content, field), blocks.column(lambda it: it.field(field)))
        else:
            names.append("mime.type")
            texts.append(Constant("application/json", len(events)))
            contents = events.jsons()
        own = blocks.column(lambda block: block.meta["attributes"])
        return b"".join(pack_each(own, list(zip(names, texts, strict=True)), contents))


def table_layout(format_: FileFormat, shape: Shape, envelope: Sequence[str]) -> ChunkFormat:
    """For the formats that need only a shape: parquet, orc, csv and jsonl."""
    if format_ == "jsonl":
        return JsonLines()
    if format_ == "csv":
        return Csv(columns_of(shape, envelope, flat=True))
    from agents.sinks.files.columnar import Orc, Parquet

    return (Orc if format_ == "orc" else Parquet)(ReadingColumns(shape, envelope))


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(plain(value))


def _texts(column: SinkColumn, block: Block) -> Column:
    cells = column.cells(block)
    if column.envelope == "time":
        return time_texts(cells)
    if types_in(cells) <= {int, float, str}:
        return mapped(str, cells)
    return mapped(lambda value: None if value is None else as_text(value), cells)


def _csv_cells(column: SinkColumn, block: Block) -> Column:
    cells = column.cells(block)
    if column.envelope == "time":
        return time_texts(cells)
    return mapped(str if types_in(cells) <= {int, float} else csv_cell, cells)


def _content(field: str, content: Any) -> bytes:
    if not isinstance(content, bytes | str):
        raise UnfitValue(f"{field} holds no content")
    return content.encode() if isinstance(content, str) else content


def csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _IS_RUN.match(value) else value
    return value if value is None or type(value) in (int, float) else as_text(value)


def csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
