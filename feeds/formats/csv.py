"""The format `csv`, as spreadsheets and loggers really save it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby, islice, pairwise, repeat
from typing import Any, NamedTuple, NoReturn

from msgspec.structs import replace

from feeds.fields.cells import Cells, SenderRecord
from feeds.formats.base import (
    MAX_RUN,
    ORIGIN,
    BadRow,
    Format,
    FormatRequest,
    ReadSmall,
    Undecodable,
)
from feeds.formats.csv_habits import Ambiguous, Habits
from feeds.formats.csv_head import CsvHead, find_head, has_data, head_facts, zone_doubts
from feeds.formats.csv_layout import (
    LOGGER_HEADERS,
    MAX_HEADER,
    CsvLayout,
    TextRow,
    find_layout,
    split_rows,
)
from feeds.formats.csv_lines import FILE_HEADER, lines_by_head, whole_rows
from feeds.formats.csv_margins import data_rows, is_title
from feeds.formats.csv_sections import section_starts
from feeds.formats.tables import CellTable, cells_of
from feeds.formats.text import bad_line, to_text, trim
from models.columns import Column, Rows, picked
from models.config.formats import CsvOptions, FieldSpec
from models.expressions.runtime import regex
from models.faults import ConfigError, Fault
from models.readings import Meta

SHORT_ROWS = "if the sender leaves out its last cells, set `short_rows: true`"
_NO_COLUMNS = ("#index", "#list_index")
_HEAD_IN_LETTER = 2**12  # Characters. Of a longer head, a row's dead letter has only the names.


class _Table(NamedTuple):
    """All that is known of a table before its rows are read."""

    layout: CsvLayout
    head: CsvHead | None
    facts: dict[str, Any]  # The cells that every row takes from the head.
    preface: str  # What a row needs before it, to be read alone.


def build(request: FormatRequest) -> Format:
    options: CsvOptions = request.options or CsvOptions()
    wanted, path = wanted_columns(request), (*request.path, "format")
    if not options.header and request.fields:
        declared = [spec.from_ or name for name, spec in request.fields.items()]
        declared = [name for name in declared if name in wanted]
        options = options.model_copy(update={"columns": options.columns or declared})
    if lacking := [name for name in wanted if options.columns and name not in options.columns]:
        problem = f"no column is called {lacking[0]!r}"
        remedy = "list every column, in order, under the format's `columns` or under `fields`"
        raise ConfigError(Fault(path, problem, remedy))
    if not options.header and (options.header_rows or options.header_fields):
        problem = "`header_rows` and `header_fields` need a header"
        raise ConfigError(Fault(path, problem, "remove them, or `header: false`"))
    for name, pattern in options.header_fields.items():
        try:
            regex(pattern)
        except ValueError as error:
            remedy = "use RE2's syntax, which has no backreferences or lookaround"
            raise ConfigError(Fault(path, f"{name}: {error}", remedy)) from None
    fields = dict.fromkeys(options.header_fields, FieldSpec(type="str"))
    return Format(
        table_reader(wanted, options),
        fields,
        read_small=_line_reader(wanted, options),
        added_fields=dict if fields else None,
        has_nulls=False,
        alone=alone,
    )


def wanted_columns(request: FormatRequest) -> dict[str, FieldSpec]:
    others = {*_NO_COLUMNS, *(request.options.header_fields if request.options else ())}
    return {name: spec for name, spec in request.wanted.items() if name not in others}


def alone(record: SenderRecord) -> bytes:
    preface, row = record[ORIGIN]
    return str(preface + row.text).encode()


def table_reader(
    wanted: Mapping[str, FieldSpec], options: CsvOptions
) -> Callable[[bytes, Meta], Iterator[CellTable | BadRow]]:
    """The function gives cells as text, by column. A wanted column goes by its name in `wanted`."""

    @lru_cache(maxsize=256)
    def tailed(head: str) -> _Table | None:
        """A tailed file's every line is a message, so its head is examined once."""
        with suppress(Undecodable):
            table = _find_table(head + "\n", wanted, options, is_whole=True)
            return table if table.head else None
        return None

    def read(payload: bytes, meta: Meta) -> Iterator[CellTable | BadRow]:
        text = to_text(payload, options.encoding).replace("\n\ufeff", "\n")  # As of joined files.
        if text[:40].strip("\0").count("\0") > 8:
            raise Undecodable("this is not text; if it is UTF-16, set `encoding: utf-16-le`")
        head = (meta.attributes or {}).get(FILE_HEADER, "").rstrip("\r\n") if options.header else ""
        if head and (table := tailed(head)):
            yield from _sections(text, table, None, wanted, options)
        elif not (head and trim(text) == trim(head) and _is_title(text)):  # The names may follow.
            table = _find_table(text := f"{head}\n{text}" if head else text, wanted, options)
            yield from _sections(text, table, table.head and table.head.rows[-1], wanted, options)

    return read


def _line_reader(wanted: Mapping[str, FieldSpec], options: CsvOptions) -> ReadSmall | None:
    """None where a message's own shape decides how it is read."""
    if (
        options.encoding
        or options.header_rows
        or not wanted
        or (options.header and options.columns)
    ):
        return None

    @lru_cache(maxsize=256)
    def table_of(head: str) -> _Table | None:
        if not options.header:
            return _Table(CsvLayout(head, options.columns or list(wanted), None), None, {}, "")
        with suppress(Undecodable):
            return _find_table(head.rstrip("\r\n") + "\n", wanted, options, is_whole=True)
        return None

    def no_other_rows() -> NoReturn:
        raise Ambiguous  # The message is then read alone, as no other may settle its doubts.

    def read(payloads: Sequence[bytes], attributes: Column) -> tuple[Rows, Cells]:
        places, tables = list[int](), list[CellTable]()
        for head, lines in lines_by_head(payloads, attributes, options).items():
            if not (table := table_of(head)):
                continue
            found = dict(whole_rows(lines, table.layout.delimiter, partial(_is_data, table)))
            if not (run := list(found.values())):
                continue
            columns, text = _columns(table, run), "".join(lines.values())
            habits = Habits(wanted, options.decimal, no_other_rows, _may_have_commas(text, table))
            doubts = habits.settle(columns)
            doubts |= zone_doubts(columns, table.facts, wanted) if table.facts else ()
            if sure := [at for at in range(len(run)) if at not in doubts]:
                places += picked(list(found), sure)
                tables.append(CellTable({name: picked(it, sure) for name, it in columns.items()}))
        order = sorted(range(len(places)), key=places.__getitem__)
        return picked(places, order), cells_of(tables).only(order)

    return read


def _is_data(table: _Table, row: TextRow) -> bool:
    if len(row.cells) != (width := len(table.layout.columns)) or not has_data(row):
        return False
    if table.head:
        return all(row.cells != each.cells for each in table.head.rows)
    return not is_title(row, width) and row.cells != table.layout.columns


def _may_have_commas(text: str, table: _Table) -> bool:
    return "," in text and (table.layout.delimiter != "," or '"' in text)


def _is_title(line: str) -> bool:
    rows = list(islice(split_rows(line, ","), 2))
    return len(rows) == 1 and (not has_data(rows[0]) or rows[0].cells[0] in LOGGER_HEADERS)


def _find_table(
    text: str, wanted: Mapping[str, FieldSpec], options: CsvOptions, is_whole: bool = False
) -> _Table:
    layout = find_layout(text, wanted, options)
    if not (head := find_head(text, layout, wanted, options, is_whole)):
        return _Table(layout, None, {}, "")
    facts, preface = head_facts(head, layout, wanted, options), text[: head.rows[-1].end]
    if len(preface) > _HEAD_IN_LETTER and not (facts or options.header_rows):
        preface = head.header.text
    if len(preface) > MAX_HEADER:
        raise Undecodable(f"the header is over {MAX_HEADER:,} characters long")
    return _Table(layout, head, facts, preface)


def _sections(
    text: str,
    table: _Table,
    after: TextRow | None,
    wanted: Mapping[str, FieldSpec],
    options: CsvOptions,
) -> Iterator[CellTable | BadRow]:
    """Each of several files that were joined is read under its own head."""
    start = after.end if after else 0
    starts = [*section_starts(text, start, table.layout, table.head, wanted)] if table.head else []
    yield from _rows(text[: starts[0]] if starts else text, table, after, wanted, options)
    lines, counted = 0, 0
    for start, end in pairwise([*starts, len(text)]):
        lines, counted = lines + text.count("\n", counted, start), start
        section = text[start:end]
        try:
            own = _find_table(section, wanted, options)
            rows = _rows(section, own, own.head and own.head.rows[-1], wanted, options)
        except Undecodable as error:
            rows = iter([bad_line(1, error.reason, section)])
        for row in rows:
            yield replace(row, line=row.line and row.line + lines) if type(row) is BadRow else row


def _rows(
    text: str,
    table: _Table,
    after: TextRow | None,
    wanted: Mapping[str, FieldSpec],
    options: CsvOptions,
) -> Iterator[CellTable | BadRow]:
    habits = Habits(
        wanted,
        options.decimal,
        lambda: (
            record
            for run in _runs(text, table, after, options.short_rows)
            if isinstance(run, list)
            for record in CellTable(_columns(table, run))
        ),
        _may_have_commas(text, table),
    )
    for run in _runs(text, table, after, options.short_rows):
        if isinstance(run, BadRow):
            yield run
            continue
        columns = _columns(table, run)
        doubts, start = habits.settle(columns), 0
        doubts |= zone_doubts(columns, table.facts, wanted) if table.facts else ()
        for row in (*sorted(doubts), len(run)):
            if start < row:
                yield CellTable(columns)[start:row]
            if row in doubts:
                yield _bad(table, run[row], doubts[row])
            start = row + 1


def _runs(
    text: str, table: _Table, after: TextRow | None, short_rows: bool
) -> Iterator[list[TextRow] | BadRow]:
    """The rows of a run have the same number of cells."""
    layout = table.layout
    header, columns = layout.header, layout.columns
    width = len(columns)
    # A separator at the end of the header makes no column that rows must have.
    named = (place for place, name in enumerate(header.cells if header else columns, 1) if name)
    least = min(2 if short_rows else max(named, default=width), width)

    def good_width(row: TextRow) -> int:
        count = len(row.cells)
        is_bad = row.problem or count < least or (count > width and any(row.cells[width:]))
        return 0 if is_bad else count

    for count, rows in groupby(data_rows(text, layout, table.head, after), good_width):
        while count and (run := list(islice(rows, MAX_RUN))):
            yield run
        for row in rows:
            yield _bad(table, row, row.problem or _wrong_width(layout, len(row.cells)))


def _columns(table: _Table, run: list[TextRow]) -> dict[str, Sequence[Any]]:
    """An empty cell is None."""
    by_column = zip(*[row.cells for row in run], strict=True)
    columns: dict[str, Sequence[Any]] = {
        name: cells if all(cells) else [cell or None for cell in cells]
        for name, cells in zip(table.layout.columns, by_column, strict=False)
    }
    columns |= {name: [fact] * len(run) for name, fact in table.facts.items()}
    return columns | {ORIGIN: list(zip(repeat(table.preface), run))}


def _wrong_width(layout: CsvLayout, count: int) -> str:
    width = len(layout.columns)
    problem = f"{count} cell{'s' * (count != 1)} in place of {width}"
    if count < width:
        return f"{problem}; {SHORT_ROWS}" if count > 1 and layout.header else problem
    quote = f"quote any cell that holds {layout.delimiter!r}"
    return f"{problem}; {quote}" + ("" if layout.header else ", or list every one under `columns`")


def _bad(table: _Table, row: TextRow, problem: str) -> BadRow:
    return bad_line(row.number, problem, table.preface + row.text)
