"""An export in Parquet. Only reading one imports pyarrow; telling one from other files does not."""

import os
from collections.abc import Iterator
from typing import IO, Any

import msgspec
from msgspec import Struct

from models.exports import MARK, VERSION, DamagedExport, Exported, check_version, exported
from models.extras import require
from models.table_values import from_cell

_MAGIC = b"PAR1"
_TAIL_BYTES = 2**20  # The file's own metadata lies at the end of its footer.
_ROWS_AT_ONCE = 500


class Contents(Struct, kw_only=True):
    """What the columns of a Parquet export mean.

    It is stored in the file's metadata, under the mark.
    """

    version: int = VERSION
    columns: dict[str, Any]  # A Shape.
    # For readings: each feed's fields, and the columns of `feed`, `key`, `time`, `flags`, `meta`.
    feeds: dict[str, list[str]] | None = None
    envelope: dict[str, str] = {}


def is_export(file: IO[bytes]) -> bool:
    file.seek(0)
    if file.read(len(_MAGIC)) != _MAGIC:
        return False
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    tail = file.read()
    footer = int.from_bytes(tail[-8:-4], "little")
    return tail.endswith(_MAGIC) and MARK.encode() in tail[-8 - footer :]


def read(file: IO[bytes]) -> Iterator[Exported | DamagedExport]:
    arrow = require("pyarrow", "files")
    try:
        parquet = require("pyarrow.parquet", "files").ParquetFile(
            file, page_checksum_verification=True
        )
        stored = (parquet.metadata.metadata or {}).get(MARK.encode(), b"")
        contents = msgspec.json.decode(stored, type=Contents)
        check_version(contents.version)
        # A batch that spanned row groups could hold hundreds of images.
        for group in range(parquet.num_row_groups):
            for batch in parquet.iter_batches(_ROWS_AT_ONCE, [group], use_threads=False):
                yield from (_exported(row, contents) for row in batch.to_pylist())
    except (arrow.ArrowException, OverflowError, OSError) as error:
        if getattr(error, "errno", None):
            raise  # The disk's failure, and not the file's.
        raise ValueError(str(error).strip()) from None


def _exported(row: dict[str, Any], contents: Contents) -> Exported | DamagedExport:
    try:
        row = from_cell(row, contents.columns)
        if contents.feeds is None:
            return exported(row)
        parts = {part: row[column] for part, column in contents.envelope.items()}
        record = parts.pop("meta") | parts
        record["flags"] = parts["flags"].split(",") if parts["flags"] else []
        record["several_feeds"] = len(contents.feeds) > 1
        if record["data"] is None:
            record["data"] = {name: row[name] for name in contents.feeds[parts["feed"]]}
        return exported(record)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return DamagedExport(f"its columns are not as they were written: {error}")
