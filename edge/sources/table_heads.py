"""The start of a growing file, which goes with each later piece so that it can be read alone."""

from contextlib import suppress
from functools import lru_cache

from feeds.formats.base import FormatRequest, Undecodable
from feeds.formats.csv import wanted_columns
from feeds.formats.csv_head import find_head
from feeds.formats.csv_layout import find_layout
from feeds.formats.csv_lines import FILE_HEADER
from feeds.formats.text import to_text
from models.config import Config
from models.config.formats import CsvOptions, FieldSpec

HEAD_BYTES = 16 * 2**10

_Reader = tuple[dict[str, FieldSpec], CsvOptions]  # The wanted columns, and how they are read.


class TableHeads:
    """Finds where the data begins in one source's files, as its `csv` feeds would."""

    def __init__(self, config: Config | None, source: str) -> None:
        feeds = [feed for feed in config.feeds.values() if source in feed.from_] if config else []
        self._readers: list[_Reader] = []
        for feed in (each for each in feeds if each.format_name == "csv"):
            options = feed.format_options or CsvOptions()
            if options.header:
                request = FormatRequest(options, feed.fields, feed.time)
                self._readers.append((wanted_columns(request), options))
        # An edge may not have been told of the feed, or a mended one may name other columns.
        self._fallback: list[_Reader] = [({}, CsvOptions())] if self._readers or not feeds else []
        self._head = lru_cache(maxsize=64)(self._find)

    def attributes(self, content: bytes) -> dict[str, str] | None:
        """The rows before the data, or else the first line."""
        lines, _, _ = content[:HEAD_BYTES].lstrip(b"\r\n").rpartition(b"\n")
        return {FILE_HEADER: head} if (head := self._head(lines)) else None

    def _find(self, lines: bytes) -> str:
        found = _heads(lines, self._readers) or _heads(lines, self._fallback)
        return max(found, key=len, default=to_text(lines.partition(b"\n")[0])).rstrip("\r\n")


def _heads(lines: bytes, readers: list[_Reader]) -> list[str]:
    found = []
    for wanted, options in readers:
        text = to_text(lines, options.encoding)
        with suppress(Undecodable):
            if head := find_head(text, find_layout(text, wanted, options), wanted, options):
                found.append(text[: head.rows[-1].end])
    return found
