"""Rows on their way into a Parquet file, for `export` and `query`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Self

from agents.sinks.columns import in_fixed_types
from agents.sinks.files.columnar import arrow_array, arrow_type
from agents.sinks.files.layout import UnfitValue
from clients.extras import require
from feeds.fields import restorer
from models.readings import Reading
from models.shapes import Shape, Type, merged_shape
from models.times import to_datetime

Row = Mapping[str, Any]

_BATCH_ROWS = 4_000
_BATCH_BYTES = 2**20  # Of the columns that may hold an image.
_GROUP_BYTES = 8 * 2**20
_ENVELOPE: Shape = {"feed": "str", "key": "str", "time": "time", "flags": "str"}


class ReadingRows:
    """Lays readings out as the rows of a table.

    As in a files sink, a part of the reading gets a `_` where a field has its name.
    """

    def __init__(
        self, shapes: Iterable[Shape], parts: Sequence[str], meta: Shape | None = None
    ) -> None:
        fields = merged_shape(shapes)
        taken = {name.lower() for name in fields}
        self.envelope = {
            part: f"_{part}" if part in taken else part
            for part in (*parts, *(["meta"] if meta else []))
        }
        self.shape = {self.envelope[part]: _ENVELOPE[part] for part in parts} | fields
        if meta:
            self.shape[self.envelope["meta"]] = meta
        # A part that is not wanted goes to a column that is not written.
        self._columns = [self.envelope.get(part, "") for part in (*_ENVELOPE, "meta")]

    def row(self, reading: Reading, meta: Row | None = None) -> dict[str, Any]:
        flags = ",".join(reading.flags) or None
        parts = reading.feed, reading.key, to_datetime(reading.time), flags, meta
        return reading.data | dict(zip(self._columns, parts, strict=True))


class ParquetRows:
    """Writes rows to a Parquet file.

    A value that does not fit its column is null, and the column is named in `misfits`.
    """

    def __init__(
        self, file: IO[bytes] | str, shape: Shape, metadata: dict[str, bytes] | None = None
    ) -> None:
        self._arrow = require("pyarrow", "files")
        self._shape = shape
        self._schema = self._arrow.schema([(n, arrow_type(type_)) for n, type_ in shape.items()])
        self._writer = require("pyarrow.parquet", "files").ParquetWriter(
            file, self._schema, compression="zstd", write_page_checksum=True
        )
        self._metadata = metadata
        self._large = [name for name, type_ in shape.items() if type_ in ("bytes", "any")]
        self._rows: list[Row] = []
        self._row_bytes = 0
        self._batches: list[Any] = []
        self.misfits: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._writer:
            if failure is None:
                self._end_batch()
                self._end_group()
                # Only now, so that a file that was broken off is not taken for a whole one.
                self._writer.add_key_value_metadata(self._metadata or {})

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._rows.append(row)
            for name in self._large:
                if type(value := row.get(name)) in (bytes, str):
                    self._row_bytes += len(value or "")
            if len(self._rows) >= _BATCH_ROWS or self._row_bytes >= _BATCH_BYTES:
                self._end_batch()

    def _end_batch(self) -> None:
        rows, self._rows, self._row_bytes = self._rows, [], 0
        if rows:
            arrays = [
                self._array([row.get(field.name) for row in rows], type_, field)
                for field, type_ in zip(self._schema, self._shape.values(), strict=True)
            ]
            self._batches.append(self._arrow.record_batch(arrays, schema=self._schema))
        if sum(batch.nbytes for batch in self._batches) >= _GROUP_BYTES:
            self._end_group()

    def _end_group(self) -> None:
        if self._batches:
            self._writer.write_table(self._arrow.Table.from_batches(self._batches))
            self._batches = []

    def _array(self, values: list[Any], type_: Type, field: Any) -> Any:
        try:
            return arrow_array(in_fixed_types(values, type_), field)
        except UnfitValue:
            restore = restorer(type_)
            fitting = list(map(restore, values))
            if fitting.count(None) > values.count(None):
                self.misfits.add(field.name)
            return arrow_array(in_fixed_types(fitting, type_), field)
