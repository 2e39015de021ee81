"""Files that bring their own types."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from app.history.query.database import QueryDatabase, literal
from models.extras import require
from models.faults import UserError
from models.shapes import Shape
from models.table_values import from_cell, has_untyped

_ROWS_AT_ONCE = 500


def read_parquet(files: Sequence[Path]) -> str:
    return f"FROM read_parquet({listed(files)}, union_by_name = true)"


def read_orc(database: QueryDatabase, files: Sequence[Path]) -> str:
    return read_parquet(parquet_copies(database, files))


def rows_in(files: Sequence[Path], shape: Shape) -> Iterator[list[dict[str, Any]]]:
    """Of Parquet files, in which the shape's fields of no fixed type are JSON text."""
    loose = [name for name, type_ in shape.items() if has_untyped(type_)]
    for file in files:
        with require("pyarrow.parquet", "query").ParquetFile(file) as reader:
            for batch in reader.iter_batches(_ROWS_AT_ONCE):
                rows = batch.to_pylist()
                for row, name in product(rows, loose):
                    with suppress(ValueError, TypeError, AttributeError):  # It had a type then.
                        row[name] = from_cell(row.get(name), shape[name])
                yield rows


def parquet_copies(database: QueryDatabase, files: Sequence[Path]) -> list[Path]:
    """DuckDB has no reader for ORC, so each file is copied, a stripe at a time."""
    arrow, orc, parquet = (require(f"pyarrow{part}", "query") for part in ("", ".orc", ".parquet"))
    copies = []
    for file in files:
        copies.append(database.new_file(".parquet"))
        try:
            reader = orc.ORCFile(file)
            schema = arrow.schema([_in_utc(field, arrow) for field in reader.schema])
            with parquet.ParquetWriter(copies[-1], schema) as writer:
                for stripe in range(reader.nstripes):
                    writer.write_batch(reader.read_stripe(stripe).cast(schema))
        except (arrow.ArrowException, OSError) as error:
            raise UserError(f"cannot read {file} as ORC: {error}") from None
    return copies


def _in_utc(field: Any, arrow: Any) -> Any:
    """An ORC time that names no zone is in UTC."""
    if arrow.types.is_struct(field.type):
        return field.with_type(arrow.struct([_in_utc(member, arrow) for member in field.type]))
    if arrow.types.is_timestamp(field.type):
        return field.with_type(arrow.timestamp(field.type.unit, "UTC"))
    return field


def listed(files: Sequence[Path]) -> str:
    """DuckDB takes each name for a pattern."""
    escaped = (literal(glob.escape(str(file.absolute()))) for file in files)
    return f"[{', '.join(escaped)}]"
