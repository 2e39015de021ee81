"""Tells a table's data from what people write around it: titles, units, comments and totals."""

import re
from collections.abc import Iterator
from itertools import chain, dropwhile, islice

from msgspec.structs import replace

from feeds.formats.csv_layout import CsvLayout, TextRow, split_rows

_NUMBER = re.compile(r"[+-]?\.?\d")
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|average|mean):?", re.IGNORECASE)


def data_rows(text: str, layout: CsvLayout) -> Iterator[TextRow]:
    width = len(layout.columns)
    names = layout.header.cells if layout.header else layout.columns
    rows: Iterator[TextRow] = (
        row
        for row in split_rows(text, layout.delimiter, layout.header, width)
        # The header comes again where files were joined, or a tailed one starts anew.
        if row.cells != names and not (row.text[0] == "#" and _is_comment(row, width))
    )
    if not layout.header:
        rows = dropwhile(lambda row: _is_title(row, width), rows)
    elif len(first := list(islice(rows, 2))) == 2 and _gives_units(*first):
        rows = chain(first[1:], rows)
    else:
        rows = chain(first, rows)
    previous = None
    for row in rows:
        if previous and row.cells and _TOTAL.fullmatch(row.cells[0]) and _has_gap(row, previous):
            yield replace(row, problem="this is a row of totals, not a reading; remove it")
        else:
            yield (previous := row)


def _is_comment(row: TextRow, width: int) -> bool:
    """An id may start with `#` too, but then the row is a whole one."""
    return len(row.cells) != width or (row.text.startswith("# ") and not any(row.cells[1:]))


def _is_title(row: TextRow, width: int) -> bool:
    """Words alone in the first cell of a spreadsheet's row, or its note of the separator."""
    padded = len(row.cells) == width > 2 and " " in row.cells[0] and not any(row.cells[1:])
    return padded or row.text.startswith("sep=")


def _gives_units(row: TextRow, below: TextRow) -> bool:
    """Words above every number of the next row, and nothing above its text."""
    if len(row.cells) != len(below.cells) or any(map(_NUMBER.match, row.cells)):
        return False
    units = [cell for cell in row.cells if cell]
    above_text = [a for a, b in zip(row.cells, below.cells, strict=True) if not _NUMBER.match(b)]
    bracketed = bool(units) and all(map(_BRACKETED.fullmatch, units))
    return bracketed or (bool(above_text) and not any(above_text))


def _has_gap(row: TextRow, above: TextRow) -> bool:
    """A meter may be called "total", but its rows have no gap where a time or a text belongs."""
    over_gaps = (over for cell, over in zip(row.cells, above.cells, strict=False) if not cell)
    return any(over.strip("+-.,0123456789") for over in over_gaps)
