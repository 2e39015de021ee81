"""Splits CSV text into rows, and finds its separator and its header below any title."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from feeds.fields.header_offsets import INITIALS, OFFSET, UNCLEAR_ZONE
from feeds.formats.base import Undecodable, excerpt
from feeds.formats.text import LINE_TOO_LONG, MAX_LINE, split_lines, trim, trimmed
from models.config.formats import CsvOptions

HEAD_ROWS = 100  # The header is looked for among these.
MAX_HEADER = 2**16  # Characters. Each bad row's dead letter has a copy.
MAX_LINES_IN_ROW = 200
# The first cell of a logger's title, and how many rows its header has from the names down.
LOGGER_HEADERS = {"TOA5": 3, "TOACI1": 1}
DELIMITERS = (",", ";", "\t", "|")
_NUMBER = re.compile(r"[+-]?\d[\d.,]*")
_LONGEST_NAME = 200  # Of a column that is found by less than its whole name.
_ZONES = f"(?i:{OFFSET.pattern})|{INITIALS.pattern}|{UNCLEAR_ZONE.pattern}|UTC|GMT"
_ZONE = re.compile(rf"(?<=\w)[ _,]+(?:{_ZONES})$")
_WHICH = "rename one, or give more of its name in `from`, where * stands for any text"
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")


class TextRow(Struct, gc=False):
    """One CSV row, split into cells, with its place in the text."""

    number: int  # Of its first line.
    end: int  # Where the next row starts.
    text: str
    cells: list[str]
    problem: str | None = None


class CsvLayout(NamedTuple):
    """The separator, column names and header row that were found for one CSV text."""

    delimiter: str
    columns: list[str]
    header: TextRow | None


def split_rows(
    text: str, delimiter: str, after: TextRow | None = None, width: int = 0
) -> Iterator[TextRow]:
    """The rows that are not empty. A stray quote spoils its own line, and no other."""
    position = after.end if after else 0
    number = after.number + max(after.text.count("\n"), 1) if after else 1
    lines, separator = split_lines(text, position), None if delimiter == " " else delimiter
    for line in lines:
        cells: list[str] = []
        problem, height = None, 1
        if len(line) > MAX_LINE:
            problem = LINE_TOO_LONG
        elif '"' not in line:
            cells = line.split(separator)
        elif quoted := _quoted_row(text, position, delimiter, width):
            height, cells = quoted
            line += "".join(islice(lines, height - 1))
        else:
            problem = "a quote is not closed, or a cell is over 128 kB"
        position += len(line)
        cells = trimmed(cells)
        if problem or any(cells):
            yield TextRow(number, position, line, cells, problem)
        number += height


def _quoted_row(text: str, start: int, delimiter: str, width: int) -> tuple[int, list[str]] | None:
    """How many lines it has, and its cells."""
    lines: list[str] = []

    def feed() -> Iterator[str]:
        for line in islice(split_lines(text, start), MAX_LINES_IN_ROW):
            if len(line) > MAX_LINE:
                return
            lines.append(line)
            yield line

    try:
        cells = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True))
        if len(lines) == 1 or not width or len(cells) == width:
            return len(lines), cells
    except csv.Error:
        pass
    if lines[0].count('"') % 2:
        return None
    try:  # Such as a space after the closing quote.
        return 1, next(csv.reader(lines[:1], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return None


def is_comment(row: TextRow, width: int) -> bool:
    """An id may start with `#` too, but then the row is a whole one."""
    is_note = row.text.startswith("# ") and not any(row.cells[1:])
    return row.text[0] == "#" and (len(row.cells) != width or is_note)


def find_layout(text: str, wanted: Collection[str], options: CsvOptions) -> CsvLayout:
    """`wanted` names the columns that the reader needs. With none, the file's shape decides."""
    head = text[: 4 * MAX_HEADER]
    delimiters = (options.delimiter,) if options.delimiter else DELIMITERS
    samples = {mark: list(islice(split_rows(head, mark), HEAD_ROWS)) for mark in delimiters}
    if not any(samples.values()):
        raise Undecodable("the message is empty")
    if wanted and options.header and not options.columns:
        return _by_names(samples, wanted)
    columns = options.columns or list(wanted)
    samples = {mark: _without_logger_title(rows) for mark, rows in samples.items()}
    delimiter, width = _by_shape(samples, len(columns))
    header = _likely_header(samples[delimiter], width) if options.header else None
    unnamed = [f"column{number}" for number in range(1, width + 1)]
    return CsvLayout(
        delimiter, columns or (name_columns(header.cells) if header else unnamed), header
    )


def _without_logger_title(rows: list[TextRow]) -> list[TextRow]:
    is_titled = len(rows) > 1 and rows[0].cells and rows[0].cells[0] in LOGGER_HEADERS
    return rows[1:] if is_titled else rows


def _by_names(samples: dict[str, list[TextRow]], wanted: Collection[str]) -> CsvLayout:
    folded = {_fold(name) for name in wanted}
    patterns = [name for name in wanted if "*" in name]

    def fit(row: TextRow) -> tuple[int, bool, int]:
        """A title such as "Temperature, cold room" fits as well as a name, but stands alone."""
        forms = {name for cell in row.cells for name in _short_forms(cell)}
        forms.update(name for name in patterns if any(_fits(cell, name) for cell in row.cells))
        return (
            len(folded.intersection(map(_fold, forms))),
            sum(map(bool, row.cells)) > 1,
            -row.number,
        )

    candidates = ((mark, row) for mark, rows in samples.items() for row in rows)
    delimiter, header = max(candidates, key=lambda candidate: fit(candidate[1]))
    if not fit(header)[0]:
        raise Undecodable(
            f"no row names the columns {', '.join(wanted)}: the first is "
            f"{excerpt(trim(header.text))}; if there is no header, set `header: false`"
        )
    return CsvLayout(delimiter, name_columns(header.cells, wanted), header)


def _by_shape(samples: dict[str, list[TextRow]], expected: int) -> tuple[str, int]:
    """The separator that cuts most rows alike. On a tie, commas may be decimal ones."""
    widths = Counter((mark, len(row.cells)) for mark, rows in samples.items() for row in rows)

    def fit(choice: tuple[str, int]) -> tuple[bool, bool, int, bool, int]:
        mark, width = choice
        return width == expected > 0, width > 1, widths[choice], (mark != ",") == (width > 1), width

    return max(widths, key=fit)


def _likely_header(rows: list[TextRow], width: int) -> TextRow | None:
    """The first well-filled row with no numbers in it, unless data comes before it."""
    rows = [row for row in rows if abs(len(row.cells) - width) <= 1]
    fullest = max(sum(map(bool, row.cells)) for row in rows)
    for row in rows:
        filled = sum(map(bool, row.cells))
        if not any(map(_NUMBER.fullmatch, row.cells)):
            if filled > fullest / 2 and (len(row.cells) >= width or filled >= fullest):
                return row
        elif filled == fullest:
            return None
    return None


def name_columns(header: list[str], wanted: Collection[str] = ()) -> list[str]:
    """Each column under the name that it is wanted by, or else its own. Repeats are numbered."""
    names = [cell or f"column{number}" for number, cell in enumerate(header, 1)]
    for name in wanted:
        places = _places_of(name, header, wanted)
        if len(places) > 1 and f"{name}_2" not in wanted:
            numbers = " and ".join(str(place + 1) for place in places[:2])
            raise Undecodable(f"columns {numbers} could both be {name!r}; {_WHICH}")
        for place in places:
            names[place] = name
    seen: Counter[str] = Counter()
    for place, name in enumerate(names):
        seen[name] += 1
        if seen[name] > 1:
            names[place] = f"{name}_{seen[name]}"
    return names


def _places_of(name: str, header: list[str], wanted: Collection[str]) -> list[int]:
    if name in header:
        return [place for place, cell in enumerate(header) if cell == name]
    free = [(place, cell) for place, cell in enumerate(header) if cell not in wanted]
    folded = _fold(name)
    for forms in zip(*(_short_forms(cell) for _, cell in free), strict=True):
        if found := [at for (at, _), it in zip(free, forms, strict=True) if _fold(it) == folded]:
            return found
    return [place for place, cell in free if "*" in name and _fits(cell, name)]


def _fits(cell: str, pattern: str) -> bool:
    """Only `*` is special, since names hold brackets and question marks."""
    escaped = re.sub(r"[\[?]", r"[\g<0>]", pattern)
    return len(cell) < _LONGEST_NAME and fnmatchcase(cell.casefold(), escaped.casefold())


def _fold(name: str) -> str:
    """`Sensor ID` is `sensor_id`."""
    return re.sub(r"[\s_#*:.-]+", "", name).casefold()


def plain_name(cell: str) -> str:
    """What stays of a column's name in another file from the same kind of logger."""
    return _fold(_short_forms(cell)[2])


def _short_forms(name: str) -> tuple[str, str, str]:
    """A column's name; without what is in brackets; and without its unit or its zone too."""
    if len(name) >= _LONGEST_NAME:
        return name, name, name
    plain = _UNIT.sub("", name) if name.endswith((")", "]")) else name
    bare = plain.partition(", ")[0]
    return name, plain, _ZONE.sub("", bare)
