"""The start of a growing file, which goes with each later piece so that it can be read alone."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from feeds.formats.base import FormatRequest, Undecodable
from feeds.formats.csv import wanted_columns
from feeds.formats.csv_head import find_head
from feeds.formats.csv_layout import find_layout
from feeds.formats.csv_lines import FILE_HEADER
from feeds.formats.csv_sections import section_starts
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

    def later_heads(self, head: str, lines: bytes) -> dict[int, str]:
        """Other heads among lines that follow this one, by the number of lines before each."""
        for wanted, options in self._readers:
            with suppress(Undecodable):
                layout = find_layout(first := head + "\n", wanted, options)
                if not (table_head := find_head(first, layout, wanted, options, is_whole=True)):
                    continue
                text = to_text(lines, options.encoding).replace("\n\ufeff", "\n")
                found, number, counted = {}, 0, 0
                for start in section_starts(text, 0, layout, table_head, wanted):
                    number, counted = number + text.count("\n", counted, start), start
                    section = text[start : start + HEAD_BYTES]
                    found[number] = self._longest(lambda _, it=section: it) or head
                return found
        return {}

    def _find(self, lines: bytes) -> str:
        return self._longest(partial(to_text, lines)) or to_text(lines.partition(b"\n")[0]).rstrip(
            "\r\n"
        )

    def _longest(self, decode: Callable[..., str]) -> str:
        found = _heads(decode, self._readers) or _heads(decode, self._fallback)
        return max(found, key=len, default="").rstrip("\r\n")


def _heads(decode: Callable[..., str], readers: list[_Reader]) -> list[str]:
    found = []
    for wanted, options in readers:
        text = decode(options.encoding)
        with suppress(Undecodable):
            if head := find_head(text, find_layout(text, wanted, options), wanted, options):
                found.append(text[: head.rows[-1].end])
    return found
