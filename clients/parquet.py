"""Columns of values as Arrow batches and Parquet files, for sinks, `export` and `query`."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, Self

from feeds.fields.widening import fitter, holding_type, is_lost, widened
from models.columns import Column, Constant, joined
from models.extras import require
from models.shapes import Shape, Type
from models.shown import types_in
from models.table_values import UnfitValue, is_untyped, to_cells

# By field name, and all of one length. A nested field may be given as Columns of its members, and
# a time as epoch milliseconds, if the schema's unit is that.
Columns = Mapping[str, Any]

GROUP_BYTES = 8 * 2**20
_BATCH_ROWS = 4_000
_BATCH_BYTES = 2**20  # Of the columns that may hold an image.


@dataclasses.dataclass(slots=True)
class Misfits:
    """The columns in which a value was made null, and wider types that would hold more."""

    columns: set[str] = dataclasses.field(default_factory=set)
    wider: Shape = dataclasses.field(default_factory=dict)


def transposed(rows: Sequence[Mapping[str, Any]], shape: Shape) -> Columns:
    return {name: [row.get(name) for row in rows] for name in shape}


class ArrowSchema:
    """The Arrow form of a shape, which makes record batches of its columns."""

    def __init__(self, shape: Shape, time_unit: str = "ms", zone: str | None = "UTC") -> None:
        """With no `zone`, times are in UTC but do not say so."""
        self._arrow = arrow = require("pyarrow", "files")
        self.shape = shape
        self._scalars = {
            "int": arrow.int64(),
            "float": arrow.float64(),
            "bool": arrow.bool_(),
            "time": arrow.timestamp(time_unit, zone),
            "bytes": arrow.binary(),
        }
        self.schema = arrow.schema([(name, self._type(type_)) for name, type_ in shape.items()])

    def batch(self, columns: Columns, misfits: Misfits | None = None) -> Any:
        """A value that does not fit its column raises UnfitValue.

        Given `misfits`, it is converted instead, or else is null and its column is named there.
        """
        return self._arrow.record_batch(
            self._arrays(columns, self.shape, misfits), schema=self.schema
        )

    def _arrays(self, columns: Columns, shape: Shape, misfits: Misfits | None) -> list[Any]:
        arrays = []
        for name, type_ in shape.items():
            values, field = columns[name], self._arrow.field(name, self._type(type_))
            if isinstance(values, dict) and isinstance(type_, dict):
                members = self._arrays(values, type_, misfits)
                arrays.append(self._arrow.StructArray.from_arrays(members, list(type_)))
                continue
            try:
                arrays.append(self._array(to_cells(values, type_), field))
            except UnfitValue:
                if misfits is None:
                    raise
                if (holding := holding_type(type_, values)) != type_:
                    misfits.wider[name] = widened(misfits.wider.get(name, type_), holding)
                fitting = list(map(fitter(type_), values))
                if any(map(is_lost, values, fitting)):
                    misfits.columns.add(name)
                arrays.append(self._array(to_cells(fitting, type_), field))
        return arrays

    def deserialize(self, serialized: bytes) -> Any:
        return self._arrow.ipc.read_record_batch(serialized, self.schema)

    def _type(self, type_: Type) -> Any:
        if type_ and isinstance(type_, dict):
            return self._arrow.struct([(name, self._type(each)) for name, each in type_.items()])
        return self._scalars.get(str(type_), self._arrow.string())

    def _array(self, column: Column, field: Any) -> Any:
        if isinstance(column, Constant):
            return self._arrow.repeat(self._array([column.value], field)[0], len(column))
        cells = column if isinstance(column, list) else list(column)
        try:
            # Arrow would cut 60.5 to 60, in a reading from before the field became an int.
            if field.type == self._scalars["int"] and float in set(map(type, cells)):
                return self._arrow.array(cells).cast(field.type)
            return self._arrow.array(cells, field.type)
        except (ValueError, TypeError, OverflowError) as error:
            raise UnfitValue(f"{field.name} does not fit its column: {error}") from None


class RowGroups:
    """Gathers record batches, and writes them as tables of about GROUP_BYTES."""

    def __init__(self, write: Callable[[Any], None]) -> None:
        self._write = write
        self._batches: list[Any] = []
        self._bytes = 0

    def add(self, batch: Any) -> None:
        self._batches.append(batch)
        self._bytes += batch.get_total_buffer_size()
        if self._bytes >= GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._batches:
            return
        table = require("pyarrow", "files").Table.from_batches(self._batches)
        # A reader holds a whole group, and one batch may have hundreds of images.
        rows = math.ceil(len(table) / max(1, self._bytes // GROUP_BYTES))
        self._batches, self._bytes = [], 0
        for start in range(0, len(table), rows or 1):
            self._write(table.slice(start, rows))


class ParquetWriter:
    """Writes a Parquet file, of columns or else of batches that are made already.

    A value that does not fit its column is null, and the column is named in `misfits`.
    """

    def __init__(
        self, file: IO[bytes] | str, shape: Shape, metadata: dict[str, bytes] | None = None
    ) -> None:
        self.shape, self._schema = shape, ArrowSchema(shape)
        self._writer = parquet_file_writer(file, self._schema.schema)
        self._groups = RowGroups(self._writer.write_table)
        self._metadata = metadata
        self._large = [n for n, type_ in shape.items() if type_ == "bytes" or is_untyped(type_)]
        self._pending: list[Columns] = []
        self._rows = self._bytes = 0
        self.misfits = Misfits()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._writer:
            if failure is None:
                self._end_batch()
                self._groups.flush()
                # Only now, so that a file that was broken off is not taken for a whole one.
                self._writer.add_key_value_metadata(self._metadata or {})

    def add(self, columns: Columns) -> None:
        """A field that they lack is null, and a column that the shape lacks is ignored."""
        count = max((len(it) for it in columns.values() if not isinstance(it, dict)), default=0)
        if not count:
            return
        absent = Constant(None, count)
        self._pending.append({name: columns.get(name) or absent for name in self._schema.shape})
        self._rows += count
        for name in self._large:
            self._bytes += _size(columns.get(name, ()))
        if self._rows >= _BATCH_ROWS or self._bytes >= _BATCH_BYTES:
            self._end_batch()

    def add_batch(self, batch: Any) -> None:
        self._end_batch()
        self._groups.add(batch)

    def _end_batch(self) -> None:
        if self._rows:
            columns, self._pending = _joined(self._pending), []
            self._rows = self._bytes = 0
            self._groups.add(self._schema.batch(columns, self.misfits))


def parquet_file_writer(file: IO[bytes] | str, schema: Any) -> Any:
    parquet = require("pyarrow.parquet", "files")
    return parquet.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True)


def _size(column: Column) -> int:
    """Of its bytes and texts."""
    kinds = types_in(column)
    if kinds.isdisjoint((bytes, str)):
        return 0
    return sum(
        map(len, column if len(kinds) == 1 else [v for v in column if type(v) in (bytes, str)])
    )


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    return joined(parts)
