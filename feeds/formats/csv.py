"""The format `csv`, as spreadsheets and loggers really save it."""

from collections.abc import Iterator, Mapping
from typing import Any

from feeds.cells import SenderRecord
from feeds.formats.base import ORIGIN, BadRow, Format, FormatRequest, Undecodable
from feeds.formats.csv_habits import Ambiguous, Habits
from feeds.formats.csv_layout import MAX_HEADER, CsvLayout, TextRow, find_layout
from feeds.formats.csv_margins import data_rows
from feeds.formats.text import bad_line, to_text
from models.config.formats import CsvOptions, FieldSpec
from models.faults import ConfigError, Fault
from models.readings import Meta


def build(request: FormatRequest) -> Format:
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


def alone(record: SenderRecord) -> bytes:
    header, row = record[ORIGIN]
    return str((header.text if header else "") + row.text).encode()


def read_table(
    payload: bytes, meta: Meta, wanted: Mapping[str, FieldSpec], options: CsvOptions
) -> Iterator[SenderRecord | BadRow]:
    """Each row's cells as text, by column. A wanted column goes by the name in `wanted`."""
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


def _records(text: str, layout: CsvLayout) -> Iterator[dict[str, Any] | BadRow]:
    header, columns = layout.header, layout.columns
    width = len(columns)
    # A separator at the end of the header makes no column that rows must have.
    named = (place for place, name in enumerate(header.cells if header else columns, 1) if name)
    least = min(max(named, default=width), width)
    for row in data_rows(text, layout):
        if row.problem or len(row.cells) < least or any(row.cells[width:]):
            yield _bad(layout, row, row.problem or _wrong_width(layout, len(row.cells)))
        else:
            cells = zip(columns, row.cells, strict=False)
            yield {name: cell or None for name, cell in cells} | {ORIGIN: (header, row)}


def _wrong_width(layout: CsvLayout, count: int) -> str:
    width = len(layout.columns)
    problem = f"{count} cell{'s' * (count != 1)} in place of {width}"
    if count < width:
        return problem
    quote = f"quote any cell that holds {layout.delimiter!r}"
    return f"{problem}; {quote}" + ("" if layout.header else ", or list every one under `columns`")


def _bad(layout: CsvLayout, row: TextRow, problem: str) -> BadRow:
    return bad_line(row.number, problem, (layout.header.text if layout.header else "") + row.text)
