"""`headwater decode`: the readings that a feed, or a bare format, makes of files."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from app.analysis.decoding import (
    FileRouter,
    infer_fields,
    parse_format,
    sample_messages,
    stand_in_feed,
    told_format,
)
from app.analysis.evaluate import scout_files
from app.analysis.files import InputFile
from app.cli.options import as_time, config_option, json_option
from app.compiling import compile_config
from app.output.terminal import print_outputs
from app.plugin_loading.loader import load_plugins
from app.project import Project
from app.starter.text import flow, note_comments
from feeds.feedset import FeedSet
from feeds.formats import Undecodable
from feeds.infer.description import FeedDescription, key_expression, short_form
from feeds.infer.drafting import open_nested
from feeds.router import Routed
from models.config import Config
from models.config.formats import Decoding
from models.config.loader import Role, load_config
from models.extensions import Extensions
from models.faults import UserError, suggest
from models.outputs import public
from models.readings import Reading


@click.command("decode")
@click.argument("arguments", metavar="[FEED] FILE...", nargs=-1, required=True)
@click.option(
    "--format", "format_", metavar="F", help="In place of a feed: csv, or '{csv: {...}}'."
)
@click.option("--infer", "inferring", is_flag=True, help="Print a `fields:` block for the files.")
@click.option(
    "--now",
    metavar="TIME",
    callback=as_time,
    help="The time of receipt. Also turns on the clock checks.",
)
@json_option
@config_option(required=False)
def command(
    config_file: Path | None,
    arguments: Sequence[str],
    format_: str | None,
    inferring: bool,
    now: int | None,
    as_json: bool,
) -> None:
    """Print the readings in files; `-` is standard input. Exits with 1 on any dead letter."""
    names_feed = not format_ and not (inferring and _is_file(arguments[0]))
    if names_feed and (not config_file or len(arguments) < 2):
        raise UserError("give a feed and files, with -c CONFIG; or give --format F and files")
    loaded = load_config(config_file, Role.OFFLINE) if config_file else None
    with loaded.document.locating() if loaded else nullcontext():
        extensions = load_plugins(loaded) if loaded else Extensions()
    if loaded and names_feed:
        name, decoding = arguments[0], _decoding_of(loaded.config, arguments[0])
        files = list(map(InputFile, arguments[1:]))
    else:
        files = list(map(InputFile, arguments))
        decoding = parse_format(format_ or told_format(files))
    if inferring:
        if not names_feed and not format_:
            decoding = _with_nesting(decoding, files)
        try:
            return _print_proposal(infer_fields(decoding, files, extensions))
        except Undecodable as error:
            raise click.ClickException(f"no fields to infer: {error.reason}") from None
    project = None
    if loaded and names_feed and loaded.config.reference_rules:
        with loaded.document.locating():
            project = Project(loaded, extensions, *compile_config(loaded.config, extensions))
        feeds = project.feeds
    elif loaded and names_feed:
        with loaded.document.locating():
            feeds = FeedSet(loaded.config, extensions)
    else:
        name, feeds = stand_in_feed(decoding, files, extensions)
    declared = [field for field in decoding.fields or () if field in feeds.shapes[name]]
    with FileRouter(feeds, only=name, now=now) as router:
        if project:
            scout_files(project, router, [(name, file) for file in files])
            router.begin([name])
        batches = (routed for file in files for routed in router.route(name, file, decoding))
        sys.exit(_print_readings(batches, declared, as_json))


def _is_file(argument: str) -> bool:
    return argument == "-" or (Path(argument).exists() and not Path(argument).is_dir())


def _decoding_of(config: Config, name: str) -> Decoding:
    """Of the feed that decodes for this one. With --infer, it may have no fields to plan yet."""
    if name not in config.feeds:
        raise UserError(f"there is no feed {name!r}; {suggest(name, config.feeds)}")
    feed = config.feeds[name]
    for _ in config.feeds:  # They may form a cycle.
        if feed.format or feed.fields or feed.from_[0] not in config.feeds:
            break
        feed = config.feeds[feed.from_[0]]
    return feed


def _with_nesting(decoding: Decoding, files: Sequence[InputFile]) -> Decoding:
    setting, _ = open_nested(decoding.format_name, sample_messages(decoding, files))
    if setting != decoding.format:
        click.echo(f"format: {flow(setting)}")
    return Decoding.model_validate({"format": setting})


def _print_proposal(found: FeedDescription) -> None:
    lines = [f"  {flow(name)}: {flow(short_form(spec))}" for name, spec in found.fields.items()]
    for option, guess in ("key", key_expression(found.key_fields)), ("time", found.time):
        lines += [f"# {option}: {flow(guess)}"] * bool(guess)
    click.echo("\n".join(["fields:", *lines, *note_comments(found.notes)]))


def _print_readings(batches: Iterable[Routed], expected: Sequence[str], as_json: bool) -> int:
    kept = dropped = dead = 0
    empty = list(expected)

    def outputs() -> Iterator[dict[str, Any]]:
        nonlocal kept, dropped, dead, empty
        for routed in batches:
            kept += len(routed.readings)
            dropped += sum(counts.dropped for counts in routed.counts.values())
            dead += len(routed.dead)
            empty = [field for field in empty if _is_absent(field, routed.readings)]
            yield from map(public, routed.readings)
            yield from map(public, routed.dead)

    print_outputs(outputs(), as_json)
    if kept and empty:
        names = ", ".join(empty)
        remedy = "`decode --infer` shows the sender's own names"
        click.echo(f"note: no reading has a value for {names}; {remedy}", err=True)
    if dropped or dead or not kept:
        click.echo(f"readings: {kept}, dropped: {dropped}, dead letters: {dead}", err=True)
    return 1 if dead else 0


def _is_absent(field: str, readings: Sequence[Reading]) -> bool:
    return all(r.data[field] is None and f"invalid:{field}" not in r.flags for r in readings)
