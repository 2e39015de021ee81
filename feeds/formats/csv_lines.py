"""Reads many messages of one CSV row each as one table, as from a device or a growing file."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat

from feeds.formats.csv_layout import DELIMITERS, TextRow, split_rows
from models.columns import Column
from models.config.formats import CsvOptions

FILE_HEADER = "file.header"  # The attribute with the head of the file that a piece is from.
_LONGEST = 2**13

Lines = dict[int, str]  # By the message's row.


def lines_by_head(
    payloads: Sequence[bytes], attributes: Column, options: CsvOptions
) -> dict[str, Lines]:
    """The messages that are one line of UTF-8, after any header. With none, by their separator."""
    found: defaultdict[str, Lines] = defaultdict(dict)
    marks = [options.delimiter] if options.delimiter else [*DELIMITERS[1:], DELIMITERS[0]]
    for row, (payload, sent) in enumerate(zip(payloads, attributes, strict=True)):
        if len(payload) > _LONGEST or b"\0" in payload:
            continue
        try:
            lines = payload.decode().removeprefix("\ufeff").rstrip("\r\n").split("\n")
        except UnicodeDecodeError:
            continue
        if not options.header:
            head = next(filter(lines[0].__contains__, marks), marks[-1])
        elif not (head := sent and sent.get(FILE_HEADER)):
            head = lines.pop(0)
        if len(lines) == 1 and "\r" not in lines[0]:
            found[head][row] = lines[0]
    return found


def whole_rows(
    lines: Lines, delimiter: str, is_data: Callable[[TextRow], bool]
) -> Iterator[tuple[int, TextRow]]:
    """Those that are plainly a row of data, each with its message's row."""
    for place, split in zip(lines, map(split_rows, lines.values(), repeat(delimiter)), strict=True):
        for row in split:
            if not row.problem and row.text[0] != "#" and is_data(row):
                yield place, row
