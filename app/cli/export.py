"""`headwater export`: save readings or raw messages to a file."""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from app.changes.deployments import read_identities
from app.changes.edit import Edit
from app.cli.options import config_option, json_option, range_options
from app.cli.outline import Outline
from app.cli.running import run
from app.history.export.records import ExportFilter
from app.history.export.saving import save
from app.history.export.writers import FORMAT_NAMES, format_of
from app.history.ranges import Range
from app.output.terminal import print_json, wants_json
from app.project import Project, load_project
from models.config.loader import Role
from models.faults import UserError, suggest
from models.shapes import Shape


@click.command()
@click.argument("feeds", metavar="[FEED]...", nargs=-1)
@click.option("-o", "--output", metavar="FILE", help="By default, print it.")
@click.option(
    *("-f", "--format", "format_"),
    metavar="F",
    help="jsonl, parquet or flowfile. By default, as the file's name ends.",
)
@click.option("--raw", is_flag=True, help="The messages as they came, not readings.")
@click.option("--source", "sources", multiple=True, metavar="NAME", help="Only from this source.")
@click.option("--edge", "edges", multiple=True, metavar="EDGE", help="Only this edge's own.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Only this device's readings.")
@range_options
@json_option
@config_option()
def command(
    config_file: Path,
    feeds: Sequence[str],
    output: str | None,
    format_: str | None,
    raw: bool,
    sources: Sequence[str],
    edges: Sequence[str],
    keys: Sequence[str],
    span: Range,
    as_json: bool,
) -> None:
    """Save readings or raw messages, with their envelopes. A `file` source loads them back.

    \b
      headwater export fridge --from 7d -o week.parquet
      headwater export --raw --source probes -o probes.jsonl.gz
    """
    if raw and (feeds or keys):
        raise click.UsageError("a raw message has no feed or key yet; choose them with --source")
    path = Path(output) if output and output != "-" else None
    format_ = _format(format_, path)
    if raw:
        config, shapes = Outline(config_file, "sources").config, {}
        identities = run(read_identities(config))
    else:
        project = load_project(config_file, Role.CLIENT)
        config, shapes = project.config, _shapes(project, feeds)
        identities = run(Edit.of(project)).identities
    selection = ExportFilter(shapes, sources, edges, set(keys), identities)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the unfinished file is removed.
    count = run(save(config, selection, span, path, format_))
    unit = "messages" if raw else "readings"
    if path and path.is_file() and wants_json(as_json):
        print_json([{"type": "export", "file": str(path), "format": format_, unit: count}])
    click.echo(f"exported {count:,} {unit}" + (f" to {path}" if path else ""), err=True)


def _shapes(project: Project, feeds: Sequence[str]) -> dict[str, Shape]:
    config, shapes = project.config, project.feeds.shapes
    for name in (name for name in feeds if name not in shapes):
        remedy = suggest(name, shapes)
        if name in config.sources:
            remedy = f"save that source's messages with `--raw --source {name}`"
        elif name in (*config.rules, "alerts", "windows", "dead"):
            remedy = f'save that output with `headwater query "FROM {name}"`'
        elif set(name) & set("./"):
            remedy = "a file's name goes after -o"
        raise UserError(f"there is no feed {name!r}; {remedy}")
    if not (feeds or config.feeds):
        raise UserError("the config has no feeds; export its messages with --raw")
    return {name: shapes[name] for name in feeds or config.feeds}


def _format(asked: str | None, path: Path | None) -> str:
    if asked and asked.lower() not in FORMAT_NAMES:
        raise UserError(f"there is no export format {asked!r}; choose jsonl, parquet or flowfile")
    format_ = FORMAT_NAMES[asked.lower()] if asked else (path and format_of(path)) or "jsonl"
    if path is None:
        if format_ != "jsonl" and sys.stdout.isatty():
            raise UserError(f"{format_} is not text; give a file with -o FILE")
    elif path.is_dir():
        raise UserError(f"{path} is a folder; name a file, such as {path / f'export.{format_}'}")
    elif not asked and path.suffix.lower() in (".csv", ".tsv", ".avro", ".orc", ".zip", ".xlsx"):
        remedy = "end it in .jsonl, .parquet or .flowfile; `headwater query --csv` writes CSV"
        raise UserError(f"an export cannot be {path.suffix}; {remedy}")
    elif format_ == "parquet" and path.suffix.lower() == ".gz":
        raise UserError("Parquet is compressed already; leave out .gz")
    return format_
