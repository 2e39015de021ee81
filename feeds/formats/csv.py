"""The format `csv`, as spreadsheets and loggers really save it."""

from collections.abc import Iterator, Mapping
from typing import Any

from feeds.fields import Record
from feeds.formats.base import ORIGIN, BadRow, Format, Request, Undecodable
from feeds.formats.csv_habits import Ambiguous, Habits
from feeds.formats.csv_layout import Layout, TextRow, find_layout, split_rows
from feeds.formats.text import bad_line, to_text
from models.config.formats import CsvOptions, FieldSpec
from models.faults import ConfigError, Fault
from models.readings import Meta

MAX_COLUMNS = 10_000


def build(request: Request) -> Format:
    options: CsvOptions = request.options or CsvOptions()
    wanted = request.wanted
    if not options.header and request.fields:
        declared = [spec.from_ or name for name, spec in request.fields.items()]
        options = options.model_copy(update={"columns": options.columns or declared})
    if lacking := [name for name in wanted if options.columns and name not in options.columns]:
        problem = f"no column is called {lacking[0]!r}"
        remedy = "list every column, in order, under the format's `columns` or under `fields`"
        raise ConfigError(Fault((*request.path, "format"), problem, remedy))
    return Format(lambda payload, meta: read_table(payload, meta, wanted, options), alone=alone)


def alone(record: Record) -> bytes:
    header, row = record[ORIGIN]
    return str((header.text if header else "") + row.text).encode()


def read_table(
    payload: bytes, meta: Meta, wanted: Mapping[str, FieldSpec], options: CsvOptions
) -> Iterator[Record | BadRow]:
    """Each row's cells as text, by column. A wanted column goes by the name in `wanted`."""
    text = to_text(payload, options.encoding)
    if options.header and (tailed_header := (meta.attributes or {}).get("file.header")):
        text = tailed_header.rstrip("\r\n") + "\n" + text
    if "\0" in text[:100].rstrip("\0"):
        raise Undecodable("this is not text; if it is UTF-16, set `encoding: utf-16-le`")
    layout = find_layout(text, wanted, options)
    if len(layout.columns) > MAX_COLUMNS:
        raise Undecodable(f"the table has over {MAX_COLUMNS:,} columns")
    habits = Habits(
        wanted,
        options.decimal,
        lambda: (record for record in _records(text, layout) if isinstance(record, dict)),
        may_have_commas="," in text and (layout.delimiter != "," or '"' in text),
    )
    for record in _records(text, layout):
        if isinstance(record, dict):
            try:
                habits.settle(record)
            except Ambiguous as doubt:
                yield _bad(layout, record[ORIGIN][1], str(doubt))
                continue
        yield record


def _records(text: str, layout: Layout) -> Iterator[dict[str, Any] | BadRow]:
    header, columns = layout.header, layout.columns
    names = header.cells if header else columns
    width = len(columns)
    # A separator at the end of the header makes no column that rows must have.
    least = max((place for place, name in enumerate(names, 1) if name), default=width)
    for row in split_rows(text, layout.delimiter, header, width):
        cells = row.cells
        if cells == names:
            continue  # As where files were joined, or a tailed one starts again.
        if not row.problem and len(cells) >= min(least, width) and not any(cells[width:]):
            record: dict[str, Any] = {
                name: cell or None for name, cell in zip(columns, cells, strict=False)
            }
            record[ORIGIN] = header, row
            if not _is_comment(row, width):
                yield record
        elif not row.text.startswith("#"):
            yield _bad(layout, row, row.problem or _wrong_width(layout, len(cells)))


def _is_comment(row: TextRow, width: int) -> bool:
    return row.text.startswith("# ") and width > 1 and not any(row.cells[1:])


def _wrong_width(layout: Layout, count: int) -> str:
    width = len(layout.columns)
    problem = f"{count} cell{'s' * (count != 1)} where there are {width} columns"
    if count < width:
        return problem
    quote = f"quote any cell that holds {layout.delimiter!r}"
    return f"{problem}; {quote}" + ("" if layout.header else ", or list every one under `columns`")


def _bad(layout: Layout, row: TextRow, problem: str) -> BadRow:
    return bad_line(row.number, problem, (layout.header.text if layout.header else "") + row.text)
