"""Files that bring their own types."""

import glob
from collections.abc import Sequence
from pathlib import Path

from app.history.query.database import QueryDatabase, literal
from models.extras import require
from models.faults import UserError


def read_parquet(files: Sequence[Path]) -> str:
    return f"FROM read_parquet({listed(files)}, union_by_name = true)"


def read_orc(database: QueryDatabase, files: Sequence[Path]) -> str:
    """DuckDB has no reader for it, so each file is copied to Parquet, a stripe at a time."""
    arrow, orc, parquet = (require(f"pyarrow{part}", "query") for part in ("", ".orc", ".parquet"))
    copies = []
    for file in files:
        copies.append(database.new_file(".parquet"))
        try:
            reader = orc.ORCFile(file)
            with parquet.ParquetWriter(copies[-1], reader.schema) as writer:
                for stripe in range(reader.nstripes):
                    writer.write_batch(reader.read_stripe(stripe))
        except (arrow.ArrowException, OSError) as error:
            raise UserError(f"cannot read {file} as ORC: {error}") from None
    return read_parquet(copies)


def listed(files: Sequence[Path]) -> str:
    """DuckDB takes each name for a pattern."""
    escaped = (literal(glob.escape(str(file.absolute()))) for file in files)
    return f"[{', '.join(escaped)}]"
