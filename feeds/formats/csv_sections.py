"""Cuts text that was joined from several files where another head begins, so each has its own."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile

from feeds.formats.csv_head import CsvHead, has_data
from feeds.formats.csv_layout import (
    DELIMITERS,
    CsvLayout,
    TextRow,
    is_comment,
    plain_name,
    split_rows,
)
from models.config.formats import FieldSpec

_LINE_END = re.compile(r"\r\n?|\n|\Z")
_LONGEST_LINE = 2**16
_MOST_TITLES = 100
_UNITS_SIZE = 2**12


def section_starts(
    text: str, start: int, layout: CsvLayout, head: CsvHead, wanted: Mapping[str, FieldSpec]
) -> Iterator[int]:
    """Of the heads after `start` that differ from the one before.

    It looks only at the rows that hold the name of the time's column, or the longest other name.
    """
    if len(layout.columns) < 2:  # Its name is then as likely to be a value.
        return
    names = [plain_name(cell) for cell in head.header.cells]
    columns = list(zip(layout.columns, head.header.cells, names, strict=False))
    stamps = {name for it, _, name in columns if it in wanted and wanted[it].type == "time"}
    read = [cell for it, cell, name in columns if name and (it in wanted or not wanted)]
    stamp_cells = [cell for cell in read if plain_name(cell) in stamps]
    others = [cell for cell in read if cell not in stamp_cells]
    clues = {*stamp_cells[:1], *sorted(others, key=len)[-1:]}
    lowered = text.replace("\u0130", "i").lower()  # That letter alone would become two.
    hits = sorted(at for clue in clues for at in _places(lowered, clue, start))
    previous = [row.cells for row in head.rows]
    for hit in hits:
        if hit < start:
            continue
        first, end = _line_start(text, hit, start), _line_end(text, hit)
        floor, start = start, end
        is_header = end - first <= _LONGEST_LINE and _is_header(text[first:end], set(names), stamps)
        if is_header and not _is_within_a_cell(text, first):
            first = _titles_start(text, first, floor, layout, head)
            rows = list(split_rows(text[first:end], layout.delimiter))
            below = split_rows(text[end : end + _UNITS_SIZE], layout.delimiter)
            rows += takewhile(lambda row: not has_data(row), islice(below, len(head.below)))
            if any(row.cells not in previous for row in rows):
                previous = [row.cells for row in rows]
                yield first


def _places(lowered: str, cell: str, start: int) -> Iterator[int]:
    """Where the first word of a column's name stands as a word."""
    if not (word := re.search(r"[^\W_]+", cell.replace("\u0130", "i").lower())):
        return
    pattern = re.compile(rf"{word[0]}(?<![^\W_]{word[0]})(?![^\W_]|-\d)")
    yield from (found.start() for found in pattern.finditer(lowered, start))


def _line_start(text: str, at: int, floor: int) -> int:
    after_newline = text.rfind("\n", floor, at) + 1 or floor
    return text.rfind("\r", after_newline, at) + 1 or after_newline


def _line_end(text: str, at: int) -> int:
    found = _LINE_END.search(text, at)
    assert found
    return found.end()


def _is_within_a_cell(text: str, line: int) -> bool:
    """Whether the nearest lines that have quotes, above and below, open one and close one."""
    earliest = max(line - _LONGEST_LINE, 0)
    quotes = text.rfind('"', earliest, line), text.find('"', line, line + _LONGEST_LINE)
    return all(
        at >= 0 and text.count('"', _line_start(text, at, earliest), _line_end(text, at)) % 2
        for at in quotes
    )


def _row(line: str, delimiter: str) -> TextRow | None:
    return next(split_rows(line, delimiter), None)


def _is_header(line: str, names: set[str], stamps: set[str]) -> bool:
    names = names - {""}
    for delimiter in (each for each in DELIMITERS if each in line or each == ","):
        if row := _row(line, delimiter):
            fitting = names.intersection(map(plain_name, row.cells))
            is_whole = fitting == names and len(row.cells) <= len(names) + 1
            names_time = fitting & stamps and len(row.cells) > 1
            if is_whole or ((len(fitting) > 1 or names_time) and not has_data(row)):
                return True
    return False


def _titles_start(text: str, header: int, floor: int, layout: CsvLayout, head: CsvHead) -> int:
    """Titles are the lines above a header that are not rows of the table before it."""
    openings = {row.cells[0] for row in head.above if row.cells}
    start, titles, count = header, header, 0
    while start > floor and count < _MOST_TITLES:
        end = start - 1 - (text[start - 2 : start] == "\r\n")
        line = text[(first := _line_start(text, end, floor)) : start]
        if row := _row(line, layout.delimiter):
            count += 1
            is_short = sum(map(bool, row.cells)) == 1 or len(row.cells) < len(layout.columns) - 1
            may_be_title = is_short and (count <= len(head.above) or not has_data(row))
            is_known = openings.intersection(row.cells[:1])
            if not (may_be_title or is_known or is_comment(row, len(layout.columns))):
                break
            titles = first
        start = first
    return titles
