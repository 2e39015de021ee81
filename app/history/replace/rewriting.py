"""Reads the files of a sink, and copies them without some of their records."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import compress, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from agents.sinks.files.columnar import orc_writer
from agents.sinks.files.formats import csv_cell
from clients.parquet import parquet_file_writer
from feeds.formats import Undecodable, flowfile
from models.extras import require
from models.raw import MAX_PAYLOAD_BYTES
from models.times import parse_time, to_ms

NAMING_ID = 20  # A `raw` file is known only by so much of the id that begins its name.
_ROWS_AT_ONCE = 10_000
_LARGEST_CELL = 4 * MAX_PAYLOAD_BYTES
_ENVELOPE = re.compile(r"_*(feed|key|time)")
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode

# What a damaged file, or another program's, may raise. Arrow's errors are among these.
UNREADABLE = (ValueError, TypeError, LookupError, RecursionError, csv.Error, Undecodable, OSError)


class FileRecord(NamedTuple):
    """A record in a file: the parts that say whose it is, where it has them."""

    feed: str | None
    key: str | None
    time: int | None
    id: Any
    revision: Any
    is_foreign: bool = False  # It has a value that only another sink writes.


class FileEditor:
    """An editor of the files of one format.

    `foreign` names the columns that only other sinks fill.
    """

    def __init__(self, foreign: Sequence[str]) -> None:
        self._foreign = foreign

    def records(self, file: Path) -> Iterator[FileRecord]:
        raise NotImplementedError

    def copy(self, file: Path, copy: BinaryIO, kept: Iterator[int]) -> None:
        """`kept` has a truth for each record."""
        raise NotImplementedError

    def _parts(self, names: Sequence[str]) -> dict[str, str]:
        """The columns to read, by their part. The envelope comes first, and ends with the time."""
        parts = {name: name for name in ("id", "revision", *self._foreign) if name in names}
        for name in names[:3]:
            if "time" not in parts and (found := _ENVELOPE.fullmatch(name)):
                parts[found[1]] = name
        return parts

    def _found(self, parts: dict[str, Any]) -> FileRecord:
        feed, key, time, id_, revision = map(parts.get, FileRecord._fields[:5])
        is_foreign = any(parts.get(name) not in (None, "") for name in self._foreign)
        return FileRecord(feed or None, key, _milliseconds(time), id_, revision, is_foreign)


class _JsonLines(FileEditor):
    """Edits files that have a JSON object on each line."""

    def records(self, file: Path) -> Iterator[FileRecord]:
        with file.open("rb") as lines:
            for line in lines:
                shown = _decode_object(line) if line.strip() else {}
                time = _milliseconds(shown.get("time") or shown.get("end"))
                feed = shown.get("feed") or shown.get("rule")
                yield FileRecord(
                    feed, shown.get("key"), time, shown.get("id"), shown.get("revision")
                )

    def copy(self, file: Path, copy: BinaryIO, kept: Iterator[int]) -> None:
        with file.open("rb") as lines:
            copy.writelines(compress(lines, kept))


class _Csv(FileEditor):
    """Edits CSV files that have a header."""

    def records(self, file: Path) -> Iterator[FileRecord]:
        rows = self._rows(file)
        names: list[str] = next(rows, [])
        places = {part: names.index(name) for part, name in self._parts(names).items()}
        for row in rows:
            cells = {part: row[at] for part, at in places.items() if at < len(row)}
            if csv_cell((key := cells.get("key", ""))[1:]) == key:
                cells["key"] = key[1:]
            yield self._found(cells)

    def copy(self, file: Path, copy: BinaryIO, kept: Iterator[int]) -> None:
        rows, text = self._rows(file), io.TextIOWrapper(copy, "utf-8", newline="")
        csv.writer(text).writerow(next(rows))
        csv.writer(text).writerows(compress(rows, kept))
        text.detach()

    @staticmethod
    def _rows(file: Path) -> Iterator[list[str]]:
        csv.field_size_limit(_LARGEST_CELL)
        with file.open(encoding="utf-8-sig", newline="") as text:
            yield from csv.reader(text)


class _FlowFiles(FileEditor):
    """Edits files of NiFi FlowFiles, which are known by their attributes."""

    def records(self, file: Path) -> Iterator[FileRecord]:
        for attributes, _ in self._read(file):
            parts = {part: attributes.get(f"_{part}") for part in ("feed", "key", "time")}
            yield self._found(attributes | {part: it for part, it in parts.items() if it})

    def copy(self, file: Path, copy: BinaryIO, kept: Iterator[int]) -> None:
        copy.writelines(flowfile.pack(*each) for each in compress(self._read(file), kept))

    @staticmethod
    def _read(file: Path) -> Iterator[tuple[dict[str, str], bytes]]:
        with file.open("rb") as stream:
            yield from flowfile.read(stream, _LARGEST_CELL)


class _Raw(FileEditor):
    """Edits files that hold one record each, which is known by the file's name."""

    def records(self, file: Path) -> Iterator[FileRecord]:
        yield FileRecord(None, None, None, file.name[:NAMING_ID], 0)


class _Columnar(FileEditor):
    """The base of the formats that are read through Arrow. A copy keeps its file's own types."""

    def records(self, file: Path) -> Iterator[FileRecord]:
        parts = self._parts(self._schema(file).names)
        for group in self._groups(file, list(parts.values())) if parts else ():
            for start in range(0, len(group), _ROWS_AT_ONCE):
                some = group.slice(start, _ROWS_AT_ONCE)
                for row in zip(*(some[name].to_pylist() for name in parts.values()), strict=True):
                    yield self._found(dict(zip(parts, row, strict=True)))

    def copy(self, file: Path, copy: BinaryIO, kept: Iterator[int]) -> None:
        with self._writer(copy, self._schema(file)) as writer:
            for group in self._groups(file, None):
                if len(rest := group.filter(list(map(bool, islice(kept, len(group)))))):
                    writer.write(rest)

    def _schema(self, file: Path) -> Any:
        raise NotImplementedError

    def _groups(self, file: Path, names: list[str] | None) -> Iterator[Any]:
        raise NotImplementedError

    def _writer(self, copy: BinaryIO, schema: Any) -> Any:
        raise NotImplementedError


class _Parquet(_Columnar):
    """Edits Parquet files."""

    def _schema(self, file: Path) -> Any:
        return require("pyarrow.parquet", "files").read_schema(file)

    def _groups(self, file: Path, names: list[str] | None) -> Iterator[Any]:
        with require("pyarrow.parquet", "files").ParquetFile(file) as reader:
            for number in range(reader.num_row_groups):
                if len(group := reader.read_row_group(number, names)):
                    yield group

    def _writer(self, copy: BinaryIO, schema: Any) -> Any:
        return parquet_file_writer(copy, schema)


class _Orc(_Columnar):
    """Edits ORC files."""

    def _schema(self, file: Path) -> Any:
        return require("pyarrow.orc", "files").ORCFile(file).schema

    def _groups(self, file: Path, names: list[str] | None) -> Iterator[Any]:
        reader = require("pyarrow.orc", "files").ORCFile(file)
        for number in range(reader.nstripes):
            yield require("pyarrow", "files").table(reader.read_stripe(number, names))

    def _writer(self, copy: BinaryIO, schema: Any) -> Any:
        return orc_writer(copy)


EDITORS: dict[str, type[FileEditor]] = {
    "jsonl": _JsonLines,
    "csv": _Csv,
    "raw": _Raw,
    "flowfile": _FlowFiles,
    "parquet": _Parquet,
    "orc": _Orc,
}


def _milliseconds(time: Any) -> int | None:
    if isinstance(time, datetime):
        return to_ms(time) if time.tzinfo else parse_time(time.isoformat())
    return parse_time(time) if time and isinstance(time, str) else None
