"""The file formats that need no library, and the choice among all."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO

from agents.sinks.columns import ReadingColumns, SinkColumn, columns_of
from agents.sinks.files.layout import FileRecord, Layout
from feeds.formats.flowfile import pack
from models.cells import UnfitValue
from models.config.sinks import FileFormat
from models.outputs import plain, to_json
from models.readings import Reading
from models.shapes import Shape

# A spreadsheet runs a cell that starts like this, unless it is only a number.
FORMULA = r"\s*[=+\-@]|[\t\r]"
_IS_RUN = re.compile(rf"(?![+-]\d+(\.\d+)?\Z)({FORMULA})")


class JsonLines(Layout):
    """Files with one JSON object a line: a reading, a window row or an alert."""

    suffix = ".jsonl"

    def encode(self, records: Sequence[FileRecord]) -> bytes:
        return b"".join(to_json(record.output or record.reading) + b"\n" for record in records)


class Csv(Layout):
    """CSV files, each with a header row."""

    suffix = ".csv"

    def __init__(self, columns: Sequence[SinkColumn]) -> None:
        self._columns = columns

    def encode(self, records: Sequence[FileRecord]) -> bytes:
        readings = [record.reading for record in records]
        cells = (map(csv_cell, column.values(readings)) for column in self._columns)
        return _csv(zip(*cells, strict=True))

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        file.write(_csv([[csv_cell(column.name) for column in self._columns]]))
        file.writelines(chunks)


class Raw(Layout):
    """Files that hold the content of one field, as it is. A file holds one record."""

    def __init__(self, field: str) -> None:
        self._field = field

    def encode(self, records: Sequence[FileRecord]) -> bytes:
        return b"".join(_content(record, self._field) for record in records)


class FlowFiles(Layout):
    """NiFi's FlowFile Stream v3: the envelope's attributes and the other fields go with it."""

    suffix = ".flowfile"

    def __init__(
        self, field: str | None, shape: Shape, name: Callable[[Reading], str] | None = None
    ) -> None:
        self._field = field
        self._name = name
        others = {name: type_ for name, type_ in shape.items() if name != field}
        self._attributes = columns_of(others, ("feed", "key", "time"), flat=True)

    def encode(self, records: Sequence[FileRecord]) -> bytes:
        return b"".join(map(self._pack, records))

    def _pack(self, record: FileRecord) -> bytes:
        reading = record.reading
        attributes = dict(reading.meta.attributes or {})
        for column in self._attributes:
            if (value := column.values([reading])[0]) is not None:
                attributes[column.name] = as_text(value)
        if self._name:
            attributes["filename"] = self._name(reading)
        if self._field:
            return pack(attributes, _content(record, self._field))
        attributes["mime.type"] = "application/json"
        return pack(attributes, to_json(record.output or reading))


def table_layout(format_: FileFormat, shape: Shape, envelope: Sequence[str]) -> Layout:
    """For the formats that need only a shape: parquet, orc, csv and jsonl."""
    if format_ == "jsonl":
        return JsonLines()
    if format_ == "csv":
        return Csv(columns_of(shape, envelope, flat=True))
    from agents.sinks.files.columnar import Orc, Parquet

    return (Orc if format_ == "orc" else Parquet)(ReadingColumns(shape, envelope))


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(plain(value))


def _content(record: FileRecord, field: str) -> bytes:
    content = record.reading.data.get(field)
    if not isinstance(content, bytes | str):
        raise UnfitValue(f"{field} holds no content")
    return content.encode() if isinstance(content, str) else content


def csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _IS_RUN.match(value) else value
    return value if value is None or type(value) in (int, float) else as_text(value)


def _csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
