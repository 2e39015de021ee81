"""`headwater query`: SQL over history and files."""

import re
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from app.analysis.files import InputFile
from app.cli.options import config_option, json_option, range_options
from app.history.query.database import QueryTable, open_database
from app.history.query.files import LooseFiles
from app.history.query.results import print_result
from app.history.query.tables import configured_tables, within
from app.history.ranges import Range
from app.output.progress import Progress
from app.output.terminal import print_json, print_table, wants_json
from app.project import load_project
from feeds.formats.text import to_text
from models.config.loader import Role

_IS_SQL = re.compile(
    r"\s*(--|/\*|\(|(select|from|with|describe|summarize|pivot|copy|show)\s)", re.I
)
_SHOW_TABLES = re.compile(r"\s*show\s+(all\s+)?tables\s*;?\s*", re.I)


@click.command()
@click.argument("arguments", metavar="SQL [[NAME=][FORMAT:]FILE...]", nargs=-1)
@click.option("--tables", "listing", is_flag=True, help="List the tables, and stop.")
@click.option(
    "--input-format",
    metavar="F",
    help="The files' format: noaa, or '{csv: {...}}'. By default, it is told from the first.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@click.option(
    *("--format", "output"),
    type=click.Choice(["table", "csv", "json"]),
    help="What to print. By default, a table on a terminal.",
)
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
    output: str | None,
    memory: str,
    span: Range,
) -> None:
    """Run DuckDB's SQL over feeds, rules, incidents, archives and files. `-` reads it from stdin.

    \b
      headwater query "SELECT key, max(temp) FROM fridge GROUP BY key" --from 24h
      headwater query "SELECT * FROM obs ORDER BY wind_mph DESC LIMIT 10" obs=all_xml.zip
    """
    sql, paths = ("", arguments) if listing else _split(arguments)
    output = "csv" if as_csv else output or ("json" if wants_json(as_json) else "table")
    project = load_project(config_file, Role.CLIENT) if config_file else None
    with_meta = bool(re.search(r"\b_?meta\b", sql, re.I))
    files = LooseFiles(project, input_format, with_meta)
    tables = configured_tables(project, span, with_meta) if project else {}
    tables |= within(files.tables(paths), span)
    if listing or _SHOW_TABLES.fullmatch(sql):
        return _print_tables(tables, output != "table")

    def more(name: str) -> QueryTable | None:
        table = files.named_in_sql(name)
        return within({name: table}, span)[name] if table else None

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the temporary files are removed.
    with Progress("records") as progress, open_database(memory, progress) as database:
        columns = database.run(sql, tables, more)
        progress.clear()
        print_result(columns, database.rows(), output)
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
        sql = to_text(InputFile(sql).read())
    return sql, [*arguments[:at], *arguments[at + 1 :]]


def _print_tables(tables: Mapping[str, QueryTable], as_json: bool) -> None:
    if as_json:
        print_json(
            {"type": "table", "name": name, "about": table.about, "columns": table.shape}
            for name, table in tables.items()
        )
    else:
        rows = ((name, t.about, list(t.shape) if t.shape else None) for name, t in tables.items())
        print_table(("table", "holds", "columns"), rows)
