"""A table's head: its titles, its row of names and the rows of units below, and what they tell."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta, timezone
from itertools import islice, takewhile
from typing import Any, NamedTuple

from feeds.fields.header_offsets import (
    OFFSET,
    OFFSET_OF,
    UNCLEAR_ZONE,
    offset_by_initials,
    offset_in,
)
from feeds.fields.stamps import stamp_reader
from feeds.formats.base import Undecodable
from feeds.formats.csv_layout import (
    LOGGER_HEADERS,
    CsvLayout,
    TextRow,
    is_comment,
    plain_name,
    split_rows,
)
from models.config.formats import CsvOptions, FieldSpec
from models.expressions.runtime import regex

MAX_ROWS_BELOW = 10  # That are taken for units with no `header_rows` to say so.
MAX_FACT = 1024
_NUMBER = re.compile(r"[+\u2212-]?\.?\d[\d.,]*([eE][+-]?\d+)?")
_STAMP = re.compile(r"\d[:/-]\d|\d\.\d\d?\.\d|(?<![\w.])(19|20)\d\d\b")
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_ABOUT_THE_ZONE = re.compile(r"zone|offset", re.IGNORECASE)
_BARE_OFFSET = re.compile(r"(?:zone|(?:UTC|GMT).offset)\W{1,4}?(?=[+-]\d)", re.IGNORECASE)


class CsvHead(NamedTuple):
    """The rows before a table's data."""

    above: list[TextRow]
    header: TextRow
    below: list[TextRow]

    @property
    def rows(self) -> list[TextRow]:
        return [*self.above, self.header, *self.below]


def find_head(
    text: str,
    layout: CsvLayout,
    wanted: Mapping[str, FieldSpec],
    options: CsvOptions,
    is_whole: bool = False,
) -> CsvHead | None:
    """With `is_whole`, the text is a head alone, as an edge sends it with a file's later rows."""
    if not (header := layout.header):
        return None
    above = list(split_rows(text[: header.end - len(header.text)], layout.delimiter))
    width = len(layout.columns)
    rows = split_rows(text, layout.delimiter, header, width)
    most = max(options.header_rows or 0, MAX_ROWS_BELOW + 1)
    following = list(islice((row for row in rows if not is_comment(row, width)), most))
    logger = above[-1].cells[0] if above and above[-1].cells else ""
    if height := options.header_rows or LOGGER_HEADERS.get(logger):
        below = following[: height - 1]
        # A logger's file may have been edited, so its rows of units are still looked at.
        return CsvHead(above, header, below if options.header_rows else _wordy(below))
    below = _wordy(following[:MAX_ROWS_BELOW])
    names = set(map(plain_name, header.cells)) if below else set()
    # The first of several joined files may have no rows.
    below = list(takewhile(lambda row: set(map(plain_name, row.cells)) != names, below))
    if below and not is_whole:
        data = following[len(below)].cells if following[len(below) :] else ()
        kinds = list(_column_kinds(layout, wanted, data))
        below = list(takewhile(lambda row: _describes(row, kinds), below))
    return CsvHead(above, header, below)


def head_facts(
    head: CsvHead, layout: CsvLayout, wanted: Mapping[str, FieldSpec], options: CsvOptions
) -> dict[str, Any]:
    """What every row takes from the head: the `header_fields`, and the offsets of its times."""
    facts: dict[str, Any] = {}
    lines = "\n".join(",".join(row.cells) for row in head.rows) if options.header_fields else ""
    for name, pattern in options.header_fields.items():
        if found := (compiled := regex(f"(?m){pattern}")).search(lines):
            facts[name] = found.group(min(compiled.groups, 1))
            if len(facts[name] or "") > MAX_FACT:
                raise Undecodable(f"{name} is over {MAX_FACT:,} characters; narrow its pattern")
    for place, name in enumerate(layout.columns):
        spec = wanted.get(name)
        if spec and spec.type == "time" and (offset := _offset(head, place, spec)) is not None:
            facts[OFFSET_OF + name] = offset
    return facts


def zone_doubts(
    columns: Mapping[str, Sequence[Any]], facts: Mapping[str, Any], wanted: Mapping[str, FieldSpec]
) -> Iterator[tuple[int, str]]:
    """The rows whose stamps would be taken for UTC, under a header that says they are not."""
    for name in (name for name in wanted if type(facts.get(OFFSET_OF + name)) is str):
        read = stamp_reader(wanted[name])
        read_elsewhere = stamp_reader(wanted[name], zone=timezone(timedelta(hours=1)))
        problem = f"{name} is in {facts[OFFSET_OF + name]!r}, which does not tell its offset"
        for row, cell in enumerate(columns.get(name, ())):
            if cell and ((time := read(cell)) is None or time != read_elsewhere(cell)):
                yield row, f"{problem}; give the time a `zone`, such as Europe/Berlin"


def has_data(row: TextRow) -> bool:
    """Whether it holds a number or a stamp."""
    return any(map(_NUMBER.fullmatch, row.cells)) or "time" in map(_kind, row.cells)


def _wordy(rows: list[TextRow]) -> list[TextRow]:
    return list(takewhile(lambda row: not row.problem and not has_data(row), rows))


def _kind(cell: str) -> str:
    if _STAMP.search(OFFSET.sub("", cell[:100])) and not _NUMBER.fullmatch(cell):
        return "time"
    return "number" if _NUMBER.fullmatch(cell) else "text"


def _column_kinds(
    layout: CsvLayout, wanted: Mapping[str, FieldSpec], data: Sequence[str]
) -> Iterator[str | None]:
    """By a column's declared type, or else by its first row of data."""
    declared = {"time": "time", "int": "number", "float": "number"}
    for place, name in enumerate(layout.columns):
        if name in wanted:
            yield declared.get(wanted[name].type, "text")
        else:
            yield _kind(data[place]) if place < len(data) and data[place] else None


def _describes(row: TextRow, kinds: list[str | None]) -> bool:
    """Whether a row of words gives units or the like, and is not a reading that has no values."""
    if len(row.cells) < len(kinds) - 1 or len(row.cells) == 1:
        return False
    if all(map(_BRACKETED.fullmatch, filter(None, row.cells))):
        return True
    filled = {kind for kind, cell in zip(kinds, row.cells, strict=False) if cell}
    if "text" in filled:
        return {"time", "number"} <= filled
    return "text" in kinds or "time" in kinds


def _offset(head: CsvHead, place: int, spec: FieldSpec) -> int | str | None:
    """A column's own offset is exact. Initials, or a title's, may be those of only one season.

    It gives text for a zone that is named, and whose offset cannot be told.
    """
    cells = [row.cells[place] for row in (head.header, *head.below) if place < len(row.cells)]
    if (own := offset_in(" ".join(cells))) is not None or spec.zone:
        return own
    if (by_initials := offset_by_initials(" ".join(cells))) is not None:
        return by_initials
    titles = (" ".join(row.cells) for row in head.above)
    about = (_BARE_OFFSET.sub(" UTC", each) for each in titles if _ABOUT_THE_ZONE.search(each))
    unclear = UNCLEAR_ZONE.search(" ".join(cells))
    return next((it for it in map(offset_in, about) if it is not None), unclear and unclear[0])
