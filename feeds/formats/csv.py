"""The format `csv`, as spreadsheets and loggers really save it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice, repeat
from typing import Any

from feeds.cells import SenderRecord
from feeds.formats.base import MAX_RUN, ORIGIN, BadRow, Format, FormatRequest, Undecodable
from feeds.formats.csv_habits import Habits
from feeds.formats.csv_layout import MAX_HEADER, CsvLayout, TextRow, find_layout
from feeds.formats.csv_margins import data_rows
from feeds.formats.tables import CellTable
from feeds.formats.text import bad_line, to_text
from models.config.formats import CsvOptions, FieldSpec
from models.faults import ConfigError, Fault
from models.readings import Meta

_NO_COLUMNS = ("#index", "#list_index")


def build(request: FormatRequest) -> Format:
    options: CsvOptions = request.options or CsvOptions()
    wanted = {name: spec for name, spec in request.wanted.items() if name not in _NO_COLUMNS}
    if not options.header and request.fields:
        declared = [spec.from_ or name for name, spec in request.fields.items()]
        declared = [name for name in declared if name not in _NO_COLUMNS]
        options = options.model_copy(update={"columns": options.columns or declared})
    if lacking := [name for name in wanted if options.columns and name not in options.columns]:
        problem = f"no column is called {lacking[0]!r}"
        remedy = "list every column, in order, under the format's `columns` or under `fields`"
        raise ConfigError(Fault((*request.path, "format"), problem, remedy))
    return Format(lambda payload, meta: read_table(payload, meta, wanted, options), alone=alone)


def alone(record: SenderRecord) -> bytes:
    header, row = record[ORIGIN]
    return str((header.text if header else "") + row.text).encode()


def read_table(
    payload: bytes, meta: Meta, wanted: Mapping[str, FieldSpec], options: CsvOptions
) -> Iterator[CellTable | BadRow]:
    """The rows' cells as text, by column. A wanted column goes by the name in `wanted`."""
    text = to_text(payload, options.encoding)
    if options.header and (tailed_header := (meta.attributes or {}).get("file.header")):
        text = tailed_header.rstrip("\r\n") + "\n" + text
    if text[:40].strip("\0").count("\0") > 8:
        raise Undecodable("this is not text; if it is UTF-16, set `encoding: utf-16-le`")
    layout = find_layout(text, wanted, options)
    if layout.header and len(layout.header.text) > MAX_HEADER:
        raise Undecodable(f"the header is over {MAX_HEADER:,} characters long")
    habits = Habits(
        wanted,
        options.decimal,
        lambda: (
            record
            for run in _runs(text, layout)
            if isinstance(run, list)
            for record in CellTable(_columns(layout, run))
        ),
        may_have_commas="," in text and (layout.delimiter != "," or '"' in text),
    )
    for run in _runs(text, layout):
        if isinstance(run, BadRow):
            yield run
            continue
        columns = _columns(layout, run)
        doubts, start = habits.settle(columns), 0
        for row in (*sorted(doubts), len(run)):
            if start < row:
                yield CellTable(columns)[start:row]
            if row in doubts:
                yield _bad(layout, run[row], doubts[row])
            start = row + 1


def _runs(text: str, layout: CsvLayout) -> Iterator[list[TextRow] | BadRow]:
    """The rows of a run have the same number of cells."""
    header, columns = layout.header, layout.columns
    width = len(columns)
    # A separator at the end of the header makes no column that rows must have.
    named = (place for place, name in enumerate(header.cells if header else columns, 1) if name)
    least = min(max(named, default=width), width)

    def good_width(row: TextRow) -> int:
        count = len(row.cells)
        is_bad = row.problem or count < least or (count > width and any(row.cells[width:]))
        return 0 if is_bad else count

    for count, rows in groupby(data_rows(text, layout), good_width):
        while count and (run := list(islice(rows, MAX_RUN))):
            yield run
        for row in rows:
            yield _bad(layout, row, row.problem or _wrong_width(layout, len(row.cells)))


def _columns(layout: CsvLayout, run: list[TextRow]) -> dict[str, Sequence[Any]]:
    """An empty cell is None."""
    by_column = zip(*[row.cells for row in run], strict=True)
    columns: dict[str, Sequence[Any]] = {
        name: cells if all(cells) else [cell or None for cell in cells]
        for name, cells in zip(layout.columns, by_column, strict=False)
    }
    return columns | {ORIGIN: list(zip(repeat(layout.header), run))}


def _wrong_width(layout: CsvLayout, count: int) -> str:
    width = len(layout.columns)
    problem = f"{count} cell{'s' * (count != 1)} in place of {width}"
    if count < width:
        return problem
    quote = f"quote any cell that holds {layout.delimiter!r}"
    return f"{problem}; {quote}" + ("" if layout.header else ", or list every one under `columns`")


def _bad(layout: CsvLayout, row: TextRow, problem: str) -> BadRow:
    return bad_line(row.number, problem, (layout.header.text if layout.header else "") + row.text)
