"""`headwater export`: save readings or raw messages to a file."""

import signal
import sys
from collections.abc import Collection, Sequence
from contextlib import aclosing, nullcontext
from pathlib import Path

import click

from app.cli.common import config_option, json_option, print_json, wants_json
from app.export import records
from app.export.destination import whole_file
from app.export.records import Selection
from app.export.writers import FORMAT_NAMES, compressed, format_of, writer
from app.history.extents import locate
from app.history.options import range_options
from app.history.progress import Progress
from app.history.ranges import Range
from app.history.raw import raw_topics
from app.history.running import run
from app.project import load_project
from models.config import Config
from models.config.loader import Role, load_config
from models.faults import UserError, suggest
from models.system_feed import SYSTEM
from models.topics import Topics

_RAW_WORDS = ("raw", "messages")
_WORDS = (*_RAW_WORDS, "readings")


@click.command()
@click.argument("names", metavar="[FEED...] [FILE]", nargs=-1)
@click.option("-o", "--output", "--out", "--file", metavar="FILE", help="By default, print it.")
@click.option(
    *("-f", "--format", "--as", "format_"),
    metavar="F",
    help="jsonl, parquet or flowfile. By default, as the file's name ends.",
)
@click.option("--raw", "--messages", is_flag=True, help="The messages as they came, not readings.")
@click.option("--readings", is_flag=True, hidden=True, expose_value=False)
@click.option("--feed", "feeds", multiple=True, metavar="FEED", help="By default, every feed.")
@click.option("--source", "sources", multiple=True, metavar="NAME", help="Only from this source.")
@click.option("--edge", "edges", multiple=True, metavar="EDGE", help="Only through this edge.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Only this device's readings.")
@range_options
@json_option
@config_option()
def command(
    config_file: Path,
    names: Sequence[str],
    output: str | None,
    format_: str | None,
    raw: bool,
    feeds: Sequence[str],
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
    config = load_config(config_file, Role.CLIENT).config
    known = {*config.feeds, *config.sources, SYSTEM, *_WORDS}
    if not output and names and names[-1] not in known and set(names[-1]) & set("./"):
        *names, output = names
    path = Path(output) if output and output != "-" else None
    selection = _selection(config, names, raw, Selection(feeds, sources, edges, keys))
    format_ = _format(format_, path)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the unfinished file is removed.
    count = run(_export(config_file, config, selection, span, path, format_))
    unit = "readings" if selection.feeds else "messages"
    if path and path.is_file() and wants_json(as_json):
        print_json([{"type": "export", "file": str(path), "format": format_, unit: count}])
    click.echo(f"exported {count:,} {unit}" + (f" to {path}" if path else ""), err=True)


def _selection(config: Config, names: Sequence[str], raw: bool, given: Selection) -> Selection:
    """A name is a feed's, or else a source's, which asks for its raw messages."""
    all_feeds, feeds, sources = [*config.feeds, SYSTEM], list(given.feeds), list(given.sources)
    words = [name for name in names if name in _WORDS and name not in (*all_feeds, *config.sources)]
    raw = raw or any(word in _RAW_WORDS for word in words)
    for name in (name for name in names if name not in words):
        is_source = name in config.sources and (raw or name not in all_feeds)
        (sources if is_source else feeds).append(name)
    raw = raw or (len(sources) > len(given.sources) and not feeds and not words)
    _check(feeds, all_feeds if not raw else [*config.sources, *config.feeds], config)
    if not raw:
        if not (feeds := list(dict.fromkeys(feeds or config.feeds))):
            raise UserError("the config has no feeds; export its messages with --raw")
        return Selection(feeds, sources, given.edges, set(given.keys))
    if given.keys:
        raise click.UsageError("a raw message has no key yet; leave out --key or --raw")
    for feed in feeds:
        sources += _sources_of(feed, config)
    return Selection((), sources, given.edges)


def _check(names: Sequence[str], known: Collection[str], config: Config) -> None:
    for name in names:
        if name in known:
            continue
        if name in config.rules or name in ("alerts", "windows", "dead"):
            remedy = f'save it with `headwater query "FROM {name}"`'
            raise UserError(f"{name!r} is neither readings nor messages; {remedy}")
        raise UserError(f"there is no feed or source {name!r}; {suggest(name, known)}")


def _sources_of(feed: str, config: Config) -> set[str]:
    found, waiting = {feed}, [feed]
    while waiting:
        inputs = set(config.feeds[name].from_ if (name := waiting.pop()) in config.feeds else ())
        waiting += inputs - found
        found |= inputs
    return found & config.sources.keys()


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


async def _export(
    config_file: Path,
    config: Config,
    selection: Selection,
    span: Range,
    path: Path | None,
    format_: str,
) -> int:
    # Raw messages need no feed to work, so they can be saved from under a broken config.
    shapes = load_project(config_file, Role.CLIENT).feeds.shapes if selection.feeds else {}
    topics = [Topics(config).readings.name] if selection.feeds else raw_topics(config)
    read = records.readings if selection.feeds else records.messages
    packing = compressed if path and path.suffix.lower() == ".gz" else nullcontext
    count = 0
    with Progress("records") as progress:
        extent = await locate(config, topics, span, progress)
        with (
            whole_file(path) as file,
            packing(file) as packed,
            writer(packed, format_, {feed: shapes[feed] for feed in selection.feeds}) as write,
        ):
            async with aclosing(read(config, extent, selection, progress)) as batches:
                async for batch in batches:
                    if path is None:
                        progress.clear()
                    write(batch)
                    count += len(batch)
            if not count:  # Only now is it sure that no removed source had such a name.
                _check(sorted(selection.sources), config.sources, config)
    return count
