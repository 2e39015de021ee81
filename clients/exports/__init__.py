"""Reads the files that `headwater export` writes, a record at a time."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from typing import IO, cast

from clients.exports import flowfiles, jsonl, parquet
from models.exports import DamagedExport, Exported
from models.extras import require_installed

Records = Iterator[Exported | DamagedExport]

_GZIP = b"\x1f\x8b"
_DAMAGE = (ValueError, EOFError, RecursionError, gzip.BadGzipFile, zlib.error)


def open_export(file: IO[bytes]) -> Records | None:
    """None if it is no export. Raises UserError if it needs a library that is not installed."""
    if parquet.is_export(file):
        require_installed("pyarrow", "files")
        return _read(parquet.read, file)
    file.seek(0)
    if file.read(len(_GZIP)) == _GZIP:
        file = cast(IO[bytes], gzip.GzipFile(fileobj=_rewound(file), mode="rb"))
    for format_ in (flowfiles, jsonl):
        try:
            if format_.is_export(_rewound(file)):
                return _read(format_.read, file)
        except _DAMAGE:
            return None
    return None


def _rewound(file: IO[bytes]) -> IO[bytes]:
    file.seek(0)
    return file


def _read(read: Callable[[IO[bytes]], Records], file: IO[bytes]) -> Records:
    number = 0
    try:
        for record in read(_rewound(file)):
            number += 1
            if isinstance(record, DamagedExport):
                record = record._replace(reason=f"record {number:,} of the export: {record.reason}")
            yield record
    except _DAMAGE as error:
        yield DamagedExport(f"the export cannot be read past its first {number:,} records: {error}")
