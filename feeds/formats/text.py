"""Bytes as text and lines, and the format `text`: a reading for each line."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Format, FormatRequest, storable, typed
from models.config.formats import TextOptions
from models.readings import Meta

MAX_LINE = 2**20
LINE_TOO_LONG = f"the line is over {MAX_LINE:,} characters long"
_LINE = re.compile(r"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+")
_PADDING = " \t\r\n\0\x1a\ufeff\u00a0"


def to_text(
    payload: bytes,
    encoding: str | None = None,
    *,
    likely: Sequence[str] = ("utf-8", "windows-1252", "latin-1"),
) -> str:
    from bs4.dammit import UnicodeDammit

    if not payload:  # The library would log that it cannot be decoded.
        return ""
    known = [encoding] if encoding else []
    return UnicodeDammit(payload, known, user_encodings=likely).unicode_markup or ""


def split_lines(text: str, start: int = 0) -> Iterator[str]:
    """Lazily, with their endings, and only at CR or LF."""
    return map(re.Match.group, _LINE.finditer(text, start))


def trim(text: str) -> str:
    return text.strip(_PADDING)


def trimmed(texts: Iterable[str]) -> list[str]:
    return list(map(str.strip, texts, repeat(_PADDING)))


def filled_lines(payload: bytes, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number."""
    for number, line in enumerate(split_lines(to_text(payload, encoding)), 1):
        if trim(line):
            yield number, line.strip("\r\n\0")


def bad_line(number: int, problem: str, line: str) -> BadRow:
    return BadRow(storable(problem), line.encode(errors="replace"), number)


def build(request: FormatRequest) -> Format:
    options: TextOptions = request.options or TextOptions()

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        for number, line in filled_lines(payload, options.encoding):
            yield bad_line(number, LINE_TOO_LONG, line) if len(line) > MAX_LINE else {"line": line}

    return Format(read, typed("str", "line"), key="meta.source", names=["line"], alone=_alone)


def _alone(record: SenderRecord) -> bytes:
    return str(record["line"]).encode()
