"""A file as the messages that an edge would have made of it, for the commands with no servers."""

import os
import re
import sys
import weakref
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from msgspec.structs import replace

from app.analysis.captures import captured, is_capture, of_topics
from clients.exports import Records, open_export
from feeds.formats.base import BadRow, storable
from feeds.formats.containers import is_container
from models.config.formats import Decoding
from models.exports import DamagedExport
from models.faults import UserError, suggest
from models.readings import Meta
from models.times import to_ms

Message = tuple[bytes, Meta]

EDGE_NAME = "local"
PIECE_BYTES = 2**18
MAX_WHOLE_BYTES = 2**30
_HEAD_BYTES = 2**20
# Where a file can be cut, so that its pieces hold the same records as the whole.
_AFTER_A_LINE = re.compile(rb"\n")
_BETWEEN_OBJECTS = re.compile(rb"\}[ \r]{0,8}\n(?=\{)")


class InputFile:
    """A file named on the command line, read as messages.

    `-` is standard input. That or any other pipe is copied, so that it can be read again.
    """

    def __init__(self, name: str | Path) -> None:
        self.path, piped = Path(name), str(name) == "-"
        self.name = "standard input" if piped else str(name)
        self.topic = None if piped else storable(self.path.name)
        with self._explaining(), nullcontext(sys.stdin.buffer) if piped else self._open() as stream:
            if piped or not self.path.is_file():
                self.path = self._copy(stream)

    def messages(
        self,
        feed: Decoding,
        source: str,
        now: int,
        *,
        wants: Callable[[str], object] = lambda topic: True,
        on_damage: Callable[[BadRow], None] = lambda line: None,
    ) -> Iterator[Message]:
        """A capture's lines, an export's records, or else the file itself.

        Of that, JSON lines and text come in pieces, whose `index` is the number of lines before.
        Of a capture, it gives the topics that the caller `wants`.
        """
        meta = Meta(EDGE_NAME, source, now, now, topic=self.topic)
        with self._explaining(), self._open() as stream:
            if records := open_export(stream):
                yield from self._exported(records, meta)
                return
            stream.seek(0)
            head = stream.read(_HEAD_BYTES).removeprefix(BOM_UTF8).lstrip()
            has_envelopes = is_capture(head, stream, feed)
            cut = _cut_for(feed, head)
            del head  # Any number of files may be open at once.
            stream.seek(0)
            if has_envelopes:
                pieces = self._pieces(stream, _AFTER_A_LINE)
                yield from of_topics(captured(pieces, meta, on_damage), meta, wants, on_damage)
                return
            lines = 0
            for piece in self._pieces(stream, cut) if cut else [self._whole(stream)]:
                yield piece, replace(meta, index=lines)
                lines += piece.count(b"\n")

    def read(self) -> bytes:
        with self._explaining(), self._open() as stream:
            return self._whole(stream)

    def _open(self) -> IO[bytes]:
        return self.path.open("rb")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"cannot read {self.name}: {error.strerror or error}") from None

    def _copy(self, pipe: IO[bytes]) -> Path:
        copy = NamedTemporaryFile(prefix="headwater-")  # noqa: SIM115
        weakref.finalize(self, copy.close)
        while block := pipe.read(PIECE_BYTES):
            copy.write(block)
            self._check_size(copy.tell())
        copy.flush()
        return Path(copy.name)

    def _whole(self, stream: IO[bytes]) -> bytes:
        self._check_size(os.fstat(stream.fileno()).st_size)
        return stream.read()

    def _pieces(self, stream: IO[bytes], cut: re.Pattern[bytes]) -> Iterator[bytes]:
        held = bytearray(stream.read(PIECE_BYTES))
        while block := stream.read(PIECE_BYTES):
            start = max(len(held), PIECE_BYTES)
            held += block
            if found := cut.search(held, start):
                yield bytes(held[: found.end()])
                held = held[found.end() :]
            self._check_size(len(held))
        yield bytes(held)

    def _check_size(self, size: int) -> None:
        if size > MAX_WHOLE_BYTES:
            raise UserError(
                f"{self.name} is over {MAX_WHOLE_BYTES >> 20:,} MiB, the most that can be held "
                "whole; split it into several files, or save it as a file of JSON lines"
            )

    def _exported(self, records: Records, meta: Meta) -> Iterator[Message]:
        for offset, record in enumerate(records):
            if isinstance(record, DamagedExport):
                raise UserError(f"{self.name}: {record.reason}")
            at = to_ms(record.origin.received)
            sent = {"topic": record.topic, "peer": record.peer, "attributes": record.attributes}
            yield record.payload, replace(meta, received=at, ingested=at, offset=offset, **sent)


def expanded(name: str) -> Path:
    """A shell leaves the ~ in NAME=~/file alone. Path.expanduser would raise for `~$book.csv`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def feed_files(inputs: Sequence[str], feeds: Collection[str]) -> Iterator[tuple[str, InputFile]]:
    """From arguments such as `fridge=monday.csv tuesday.csv`."""
    feed = None
    for text in inputs:
        name, equals, file = text.partition("=")
        if equals and name in feeds:
            feed = name
        elif feed and (not equals or Path(text).exists()):
            file = text
        elif equals:
            raise UserError(f"there is no feed {name!r}; {suggest(name, feeds)}")
        else:
            raise UserError(
                f"say which feed reads {text}, as in {next(iter(feeds), 'FEED')}={text}"
            )
        yield feed, InputFile(expanded(file))


def _cut_for(feed: Decoding, head: bytes) -> re.Pattern[bytes] | None:
    """None for CSV, whose rows settle each other's doubts, and for containers and UTF-16."""
    if feed.format_name == "json" and head.startswith(b"{"):
        return _BETWEEN_OBJECTS
    is_text = feed.format_name == "text" and b"\0" not in head and not is_container(head)
    return _AFTER_A_LINE if is_text else None
