"""Parquet and ORC. A chunk is an Arrow record batch; `join` gathers them into row groups."""

from collections.abc import Iterable
from typing import Any, BinaryIO

from agents.sinks.columns import ReadingColumns
from agents.sinks.events import Events
from agents.sinks.files.layout import ChunkFormat
from clients.parquet import GROUP_BYTES, ArrowSchema, ParquetWriter, RowGroups
from models.extras import require
from models.table_values import UnfitValue


class _Columnar(ChunkFormat):
    """The base of the formats that are written through Arrow."""

    _time_unit = "ms"
    _zone: str | None = "UTC"

    def __init__(self, columns: ReadingColumns) -> None:
        self._columns = columns
        self._arrow = ArrowSchema(columns.shape, self._time_unit, self._zone)

    def encode(self, events: Events) -> bytes:
        return bytes(self._batch(self._columns.of(events.blocks())).serialize())

    def _batch(self, columns: dict[str, Any]) -> Any:
        return self._arrow.batch(columns)


class Parquet(_Columnar):
    """Parquet files, compressed with Zstandard."""

    suffix = ".parquet"

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        with ParquetWriter(file, self._columns.shape) as writer:
            for chunk in chunks:
                writer.add_batch(self._arrow.deserialize(chunk))


class Orc(_Columnar):
    """ORC files, compressed with zlib."""

    suffix = ".orc"
    # Readers take ORC's times as nanoseconds, so one past the year 2262 would spoil its file.
    _time_unit = "ns"
    _zone = None  # Spark can read no file that has ORC's type for a time with a zone.

    def _batch(self, columns: dict[str, Any]) -> Any:
        time = self._columns.envelope["time"]
        batch = super()._batch(columns | {time: [ms * 1_000_000 for ms in columns[time]]})
        for name, array in zip(batch.column_names, batch.columns, strict=True):
            if _has_early_fraction(array):
                raise UnfitValue(
                    f"{name} does not fit its column: before 1970, ORC takes only whole seconds"
                )
        return batch

    def join(self, file: BinaryIO, chunks: Iterable[bytes]) -> None:
        with orc_writer(file) as writer:
            writer.write(self._arrow.schema.empty_table())
            groups = RowGroups(writer.write)
            for chunk in chunks:
                groups.add(self._arrow.deserialize(chunk))
            groups.flush()


def _has_early_fraction(array: Any) -> bool:
    """Arrow writes such a time with negative nanoseconds, and Java then refuses the whole file."""
    types = require("pyarrow.types", "files")
    if types.is_struct(array.type):
        return any(map(_has_early_fraction, array.flatten()))
    if not types.is_timestamp(array.type):
        return False
    compute, nanoseconds = require("pyarrow.compute", "files"), array.cast("int64")
    early = nanoseconds.filter(compute.less(nanoseconds, 0))
    return any(each % 10**9 for each in early.to_pylist())


def orc_writer(file: BinaryIO) -> Any:
    orc = require("pyarrow.orc", "files")
    return orc.ORCWriter(_KeptOpen(file), compression="zlib", stripe_size=GROUP_BYTES)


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
