"""The tables that a config gives, and those of files cut to a range."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from app.history.query.database import QueryDatabase, QueryTable, literal
from app.history.ranges import Offsets, Range
from app.project import Project
from models.faults import UserError
from models.times import format_time


def configured_tables(project: Project, span: Range, with_meta: bool) -> dict[str, QueryTable]:
    from app.history.query.archives import archives
    from app.history.query.history import HistoryTables

    tables = HistoryTables(project, span, with_meta).tables()
    stored = within(archives(project, span), span)
    for name, table in stored.items():
        tables[f"{name}_archive" if name in tables else name] = table
    if len(stored) == 1:
        tables.setdefault("archive", *stored.values())
    return tables


def within(tables: Mapping[str, QueryTable], span: Range) -> dict[str, QueryTable]:
    """Files do not say when a row reached Kafka, so the range is of its own time."""
    return {
        name: replace(t, load=partial(_load_within, name, t, span)) for name, t in tables.items()
    }


def _load_within(name: str, table: QueryTable, span: Range, database: QueryDatabase) -> str:
    if isinstance(span.start, Offsets) or isinstance(span.end, Offsets):
        raise UserError(f"{name!r} is files, which have no offsets; give the range as times")
    select = table.load(database)
    bounds = [
        (sign, at) for sign, at in ((">=", span.start), ("<", span.end)) if isinstance(at, int)
    ]
    if not bounds:
        return select
    columns = database.connection.sql(select).columns
    if not (time := next((each for each in ("_time", "time") if each in columns), None)):
        raise UserError(f"{name!r} has no `time` for the range; use WHERE in its place")
    tests = (f"{time} {sign} TIMESTAMPTZ {literal(format_time(at))}" for sign, at in bounds)
    return f"FROM ({select}) WHERE {' AND '.join(tests)}"
