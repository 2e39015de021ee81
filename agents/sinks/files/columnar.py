"""Parquet and ORC. A chunk is an Arrow record batch; `join` gathers them into row groups."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from agents.sinks.columns import SinkColumn
from agents.sinks.files.layout import FileRecord, Layout, UnfitValue
from clients.extras import require
from models.shapes import Type

_GROUP_BYTES = 8 * 2**20


def arrow_type(type_: Type, time_unit: str = "ms") -> Any:
    arrow = require("pyarrow", "files")
    if isinstance(type_, dict) and type_:
        return arrow.struct([(name, arrow_type(each, time_unit)) for name, each in type_.items()])
    scalars = {
        "int": arrow.int64(),
        "float": arrow.float64(),
        "bool": arrow.bool_(),
        "time": arrow.timestamp(time_unit, "UTC"),
        "bytes": arrow.binary(),
    }
    return scalars.get(str(type_), arrow.string())


def arrow_array(values: list[Any], field: Any) -> Any:
    arrow = require("pyarrow", "files")
    try:
        # Arrow would cut 60.5 to 60, in a reading from before the field became an int.
        if field.type == arrow.int64() and float in set(map(type, values)):
            return arrow.array(values).cast(field.type)
        return arrow.array(values, field.type)
    except (ValueError, TypeError, OverflowError) as error:
        raise UnfitValue(f"{field.name} does not fit its column: {error}") from None


class _Columnar(Layout):
    """The base of the formats that are written through Arrow."""

    _time_unit = "ms"

    def __init__(self, columns: Sequence[SinkColumn]) -> None:
        self._arrow = require("pyarrow", "files")
        self._columns = columns
        self._schema = self._arrow.schema(
            [(c.name, arrow_type(c.type, self._time_unit)) for c in columns]
        )

    def encode(self, records: Sequence[FileRecord]) -> bytes:
        readings = [record.reading for record in records]
        arrays = [
            arrow_array(column.values(readings), field)
            for column, field in zip(self._columns, self._schema, strict=True)
        ]
        return bytes(self._arrow.record_batch(arrays, schema=self._schema).serialize())

    def _groups(self, chunks: Iterable[bytes]) -> Iterator[Any]:
        batches, size = [], 0
        for chunk in chunks:
            batches.append(self._arrow.ipc.read_record_batch(chunk, self._schema))
            size += len(chunk)
            if size >= _GROUP_BYTES:
                yield self._arrow.Table.from_batches(batches)
                batches, size = [], 0
        if batches:
            yield self._arrow.Table.from_batches(batches)


class Parquet(_Columnar):
    """Parquet files, compressed with Zstandard."""

    suffix = ".parquet"

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        parquet = require("pyarrow.parquet", "files")
        with parquet.ParquetWriter(file, self._schema, compression="zstd") as writer:
            for group in self._groups(chunks):
                writer.write_table(group)


class Orc(_Columnar):
    """ORC files, compressed with zlib."""

    suffix = ".orc"
    # Readers take ORC's times as nanoseconds, so one past the year 2262 would spoil its file.
    _time_unit = "ns"

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        orc = require("pyarrow.orc", "files")
        with orc.ORCWriter(_KeptOpen(file), compression="zlib", stripe_size=_GROUP_BYTES) as writer:
            writer.write(self._schema.empty_table())
            for group in self._groups(chunks):
                writer.write(group)


class _KeptOpen:
    """A file wrapper that ignores `close`.

    The ORC writer closes its file, which the caller has yet to sync.
    """

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.write = file.write
        self.flush = file.flush

    def close(self) -> None:
        pass
