"""Tells a table's data from what people write around it: titles, comments and totals."""

import re
from collections.abc import Iterator
from itertools import dropwhile

from msgspec.structs import replace

from feeds.formats.csv_head import CsvHead
from feeds.formats.csv_layout import CsvLayout, TextRow, is_comment, split_rows

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|average|mean):?", re.IGNORECASE)


def data_rows(
    text: str, layout: CsvLayout, head: CsvHead | None, after: TextRow | None
) -> Iterator[TextRow]:
    width = len(layout.columns)
    # The head comes again where files were joined, and a tailed file sends its own rows.
    repeats = [row.cells for row in head.rows if row.cells] if head else [layout.columns]
    rows: Iterator[TextRow] = (
        row
        for row in split_rows(text, layout.delimiter, after, width)
        if row.cells not in repeats and not (row.text[0] == "#" and is_comment(row, width))
    )
    if not head:
        rows = dropwhile(lambda row: is_title(row, width), rows)
    previous = None
    for row in rows:
        if previous and row.cells and _TOTAL.fullmatch(row.cells[0]) and _has_gap(row, previous):
            yield replace(row, problem="this is a row of totals, not a reading; remove it")
        else:
            yield (previous := row)


def is_title(row: TextRow, width: int) -> bool:
    """Words alone in the first cell of a spreadsheet's row, or its note of the separator."""
    padded = len(row.cells) == width > 2 and " " in row.cells[0] and not any(row.cells[1:])
    return padded or row.text.startswith("sep=")


def _has_gap(row: TextRow, above: TextRow) -> bool:
    """A meter may be called "total", but its rows have no gap where a time or a text belongs."""
    over_gaps = (over for cell, over in zip(row.cells, above.cells, strict=False) if not cell)
    return any(over.strip("+-.,0123456789") for over in over_gaps)
