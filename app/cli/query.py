"""`headwater query`: SQL over history and files."""

import re
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from app.cli.common import (
    config_option,
    json_option,
    print_json,
    print_table,
    wants_json,
)
from app.files import read_file
from app.history.options import range_options
from app.history.progress import Progress
from app.history.ranges import Offsets, Range
from app.project import Project, load_project
from app.query.database import Database, Table, literal, open_database
from app.query.files import LooseFiles
from app.query.results import print_result
from feeds.formats.text import to_text
from models.config.loader import Role
from models.faults import UserError
from models.times import format_time

_OUTPUTS = {"table": "table", "csv": "csv", "json": "json", "jsonl": "json", "ndjson": "json"}
_IS_SQL = re.compile(
    r"\s*(--|/\*|\(|(select|from|with|describe|summarize|pivot|copy|show)\s)", re.I
)
_SHOW_TABLES = re.compile(r"\s*show\s+(all\s+)?tables\s*;?\s*", re.I)


@click.command()
@click.argument("arguments", metavar="SQL [[NAME=][FORMAT:]FILE...]", nargs=-1)
@click.option("--tables", "--list", "listing", is_flag=True, help="List the tables, and stop.")
@click.option(
    "--input-format",
    metavar="F",
    help="The files' format: noaa, or '{csv: {...}}'. By default, it is told from the first.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@click.option(
    *("--format", "--output", "-f", "-o", "formats"),
    multiple=True,
    metavar="F",
    help="Print a table, csv or json. Any other name is the files' format.",
)
@click.option("--file", "--input", "more_files", multiple=True, hidden=True)
@click.option("--sql", hidden=True)
@click.option("--memory", default="512MB", metavar="SIZE", help="DuckDB's limit; by default 512MB.")
@range_options
@config_option(required=False)
def command(
    config_file: Path | None,
    arguments: Sequence[str],
    listing: bool,
    input_format: str | None,
    as_csv: bool,
    as_json: bool,
    formats: Sequence[str],
    more_files: Sequence[str],
    sql: str | None,
    memory: str,
    span: Range,
) -> None:
    """Run DuckDB's SQL over feeds, rules, incidents, archives and files. `-` reads it from stdin.

    \b
      headwater query "SELECT key, max(temp) FROM fridge GROUP BY key" --from 24h
      headwater query "SELECT * FROM obs ORDER BY wind_mph DESC LIMIT 10" obs=all_xml.zip
    """
    sql, paths = (sql or "", arguments) if sql or listing else _split(arguments)
    asked = [_OUTPUTS[each.lower()] for each in formats if each.lower() in _OUTPUTS]
    output = "csv" if as_csv else "json" if as_json else asked[-1] if asked else None
    input_format = input_format or next((f for f in formats if f.lower() not in _OUTPUTS), None)
    project = load_project(config_file, Role.CLIENT) if config_file else None
    with_meta = bool(re.search(r"\b_?meta\b", sql, re.I))
    files = LooseFiles(project, input_format, with_meta)
    loose = _within(files.tables([*paths, *more_files]), span)
    if input_format and not loose and input_format in formats and "'" not in sql:
        raise UserError(f"cannot print {input_format!r}; choose table, csv or json, and add > FILE")
    tables = (_configured(project, span, with_meta) if project else {}) | loose
    if listing or _SHOW_TABLES.fullmatch(sql):
        return _print_tables(tables, wants_json(as_json) and output != "table")

    def more(name: str) -> Table | None:
        if table := files.named_in_sql(name):
            return _within({name: table}, span)[name]
        # With no config and no names given, there is only one thing that a name can mean.
        return (
            None if project else loose.get("files") if name in (input_format, "readings") else None
        )

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the temporary files are removed.
    with Progress("records") as progress, open_database(memory, progress) as database:
        columns = database.run(sql, tables, more)
        progress.clear()
        print_result(columns, database.rows(), output or ("json" if wants_json(False) else "table"))
    if files.dead:
        click.echo(f"dead letters, left out of the tables: {files.dead:,}", err=True)
        sys.exit(1)
    return None


def _split(arguments: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The SQL, which may also come after the files or be in a file, and the files."""
    if not arguments:
        raise click.UsageError('give the SQL, as in "FROM incidents"; --tables lists the tables')
    at = next((at for at, text in enumerate(arguments) if _IS_SQL.match(text)), 0)
    sql = arguments[at]
    if sql == "-" or (sql.endswith(".sql") and not _IS_SQL.match(sql)):
        sql = to_text(read_file(sql, "", 0)[0])
    return sql, [*arguments[:at], *arguments[at + 1 :]]


def _configured(project: Project, span: Range, with_meta: bool) -> dict[str, Table]:
    from app.query.archives import archives
    from app.query.history import History

    tables = History(project, span, with_meta).tables()
    stored = _within(archives(project), span)
    for name, table in stored.items():
        tables[f"{name}_archive" if name in tables else name] = table
    if len(stored) == 1:
        tables.setdefault("archive", *stored.values())
    return tables


def _within(tables: Mapping[str, Table], span: Range) -> dict[str, Table]:
    """Files do not say when a row reached Kafka, so the range is of its own time."""
    return {
        name: replace(t, load=partial(_load_within, name, t, span)) for name, t in tables.items()
    }


def _load_within(name: str, table: Table, span: Range, database: Database) -> str:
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


def _print_tables(tables: Mapping[str, Table], as_json: bool) -> None:
    if as_json:
        print_json(
            {"type": "table", "name": name, "about": table.about, "columns": table.shape}
            for name, table in tables.items()
        )
    else:
        rows = ((name, t.about, list(t.shape) if t.shape else None) for name, t in tables.items())
        print_table(("table", "holds", "columns"), rows)
