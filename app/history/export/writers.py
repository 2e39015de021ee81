"""An export's formats."""

import gzip
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from app.history.export.flowfiles import flowfiles_of
from app.history.export.records import ExportBatch, plain_envelopes
from feeds.messages import Messages
from models.blocks import Block
from models.columns import Column, Constant
from models.config import Config
from models.exports import MARK, VERSION
from models.ordered import OrderedBlocks
from models.shapes import Shape
from models.shown import json_texts, public_members

Write = Callable[[ExportBatch], None]  # The batch must not be empty.

# What a format may be called, in an option or at the end of a file's name.
FORMAT_NAMES = {
    **dict.fromkeys(("jsonl", "json", "ndjson"), "jsonl"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("flowfile", "pkg"), "flowfile"),
}


def format_of(file: Path) -> str | None:
    return FORMAT_NAMES.get(file.name.lower().removesuffix(".gz").rpartition(".")[2])


@contextmanager
def writer(
    file: IO[bytes],
    format_: str,
    shapes: Mapping[str, Shape],
    config: Config,
    wider: Shape | None = None,
) -> Iterator[Write]:
    """`shapes` are those of the exported feeds: none for raw messages.

    `wider` is as for `parquet_writer`.
    """
    if format_ == "parquet":
        from app.history.export.parquet import parquet_writer

        with parquet_writer(file, shapes, config, {} if wider is None else wider) as write:
            yield write
        return
    more = {"several_feeds": True} if len(shapes) > 1 else {}
    encode = partial(flowfiles_of if format_ == "flowfile" else _json_lines, config, more)
    ending = b"" if format_ == "flowfile" else b"\n"

    def write_records(batch: ExportBatch) -> None:
        each = (
            encode(batch) if isinstance(batch, Messages) else OrderedBlocks([batch]).column(encode)
        )
        file.write(ending.join([*each, b""]))

    yield write_records


@contextmanager
def compressed(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file) as packed:
        yield cast(IO[bytes], packed)


def _json_lines(config: Config, more: dict[str, Any], records: Block | Messages) -> Column:
    size, envelopes = len(records), plain_envelopes(records.meta, config)
    members: dict[str, Column] = {"type": Constant("message", size), MARK: Constant(VERSION, size)}
    if isinstance(records, Block):
        members |= public_members(records) | envelopes
        members |= {name: Constant(value, size) for name, value in more.items()}
    else:
        members |= envelopes | {"payload": records.payloads}
    return json_texts(members, size)
