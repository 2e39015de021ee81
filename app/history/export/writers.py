"""An export's formats."""

import gzip
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from app.history.export.flowfiles import flowfiles_of
from app.history.export.records import ExportRecord
from models.exports import MARK, VERSION
from models.outputs import plain, public
from models.readings import Reading
from models.shapes import Shape

Write = Callable[[Sequence[ExportRecord]], None]

# What a format may be called, in an option or at the end of a file's name.
FORMAT_NAMES = {
    **dict.fromkeys(("jsonl", "json", "ndjson"), "jsonl"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("flowfile", "pkg"), "flowfile"),
}


def format_of(file: Path) -> str | None:
    return FORMAT_NAMES.get(file.name.lower().removesuffix(".gz").rpartition(".")[2])


@contextmanager
def writer(file: IO[bytes], format_: str, shapes: Mapping[str, Shape]) -> Iterator[Write]:
    """`shapes` are those of the exported feeds: none for raw messages."""
    if format_ == "parquet":
        from app.history.export.parquet import parquet_writer

        with parquet_writer(file, shapes) as write:
            yield write
        return
    encode = flowfiles_of if format_ == "flowfile" else _json_line
    more = {"several_feeds": True} if len(shapes) > 1 else {}
    yield lambda records: file.writelines(encode(record, more) for record in records)


@contextmanager
def compressed(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file) as packed:
        yield cast(IO[bytes], packed)


def _json_line(record: ExportRecord, more: dict[str, Any]) -> bytes:
    content, envelope = record.content, plain(record.envelope)
    if isinstance(content, Reading):
        shown = {"type": "reading", MARK: VERSION, **public(content), **envelope, **more}
    else:
        shown = {"type": "message", MARK: VERSION, **envelope, "payload": content}
    return msgspec.json.encode(shown) + b"\n"
