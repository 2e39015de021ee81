"""`headwater decode`: the readings that a feed, or a bare format, makes of files."""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from app.cli.common import config_option, json_option, print_outputs
from app.decoding import SOURCE, parse_format, references_for, stand_in_feed
from app.files import messages_in, read_file
from app.plugin_loader import load_plugins
from clients.web_answers import WebAnswers
from feeds.feedset import FeedSet
from feeds.formats import Undecodable
from feeds.infer import Proposal, guess_format, infer
from feeds.router import Messages, Router
from feeds.unique import Seen
from models.config import Config
from models.config.formats import Decoding
from models.config.loader import Role, load_config
from models.extensions import Extensions
from models.faults import UserError, suggest
from models.outputs import public
from models.readings import Reading
from models.times import now_ms, parse_time


@click.command("decode")
@click.argument("arguments", metavar="[FEED] FILE...", nargs=-1, required=True)
@click.option(
    "--format", "format_", metavar="F", help="In place of a feed: csv, or '{csv: {...}}'."
)
@click.option("--infer", "inferring", is_flag=True, help="Print a `fields:` block for the files.")
@click.option("--now", metavar="TIME", help="The time of receipt. Also turns on the clock checks.")
@json_option
@config_option(required=False)
def command(
    config_file: Path | None,
    arguments: Sequence[str],
    format_: str | None,
    inferring: bool,
    now: str | None,
    as_json: bool,
) -> None:
    """Print the readings in files; `-` is standard input. Exits with 1 on any dead letter."""
    received = _receipt(now)
    names_feed = not format_ and not (inferring and _is_file(arguments[0]))
    if names_feed and (not config_file or len(arguments) < 2):
        raise UserError("give a feed and files, with -c CONFIG; or give --format F and files")
    loaded = load_config(config_file, Role.OFFLINE) if config_file else None
    with loaded.document.locating() if loaded else nullcontext():
        extensions = load_plugins(loaded) if loaded else Extensions()

    decoding: Decoding
    if loaded and names_feed:
        name, *files = arguments
        decoding, source = _entrance(loaded.config, name)
        contents = [read_file(file, source, received) for file in files]
    else:
        contents = [read_file(file, SOURCE, received) for file in arguments]
        decoding = parse_format(format_ or guess_format(*contents[0]))
    messages = [m for content, meta in contents for m in messages_in(content, decoding, meta)]

    if inferring:
        _print_proposal(_infer(decoding, messages, extensions))
        return
    if loaded and names_feed:
        with loaded.document.locating():
            feeds = FeedSet(loaded.config, extensions)
    else:
        name, feeds = stand_in_feed(decoding, messages, extensions)
    declared = [field for field in decoding.fields or () if field in feeds.shapes[name]]
    sys.exit(
        _print_readings(
            feeds, name, messages, expected=declared, check_clocks=bool(now), as_json=as_json
        )
    )


def _receipt(now: str | None) -> int:
    try:
        return parse_time(now) if now else now_ms()
    except ValueError:
        raise UserError(
            f"--now {now!r} is not a time; write it like 2026-01-01T00:00:00Z"
        ) from None


def _is_file(argument: str) -> bool:
    return argument == "-" or Path(argument).is_file()


def _entrance(config: Config, name: str) -> tuple[Decoding, str]:
    """The feed that decodes for this one, which may be itself, and its source."""
    if name not in config.feeds:
        raise UserError(f"there is no feed {name!r}; {suggest(name, config.feeds)}")
    feed = config.feeds[name]
    for _ in config.feeds:
        if feed.from_[0] in config.sources or feed.from_[0] not in config.feeds:
            break
        feed = config.feeds[feed.from_[0]]
    return feed, feed.from_[0]


def _infer(decoding: Decoding, messages: Messages, extensions: Extensions) -> Proposal:
    try:
        return infer(decoding, messages, extensions)
    except Undecodable as error:
        raise click.ClickException(f"no fields to infer: {error.reason}") from None


def _print_proposal(proposal: Proposal) -> None:
    fields: dict[str, Any] = {}
    for name, spec in proposal.fields.items():
        fields[name] = spec.type
        if spec.from_:
            fields[name] = CommentedMap({"type": spec.type, "from": spec.from_})
            fields[name].fa.set_flow_style()
    yaml = YAML()
    yaml.width = 1000
    yaml.dump({"fields": fields}, sys.stdout)
    for option, guess in (("key", proposal.key), ("time", proposal.time)):
        if guess:
            click.echo(f"# {option}: {guess}")


def _print_readings(
    feeds: FeedSet,
    name: str,
    messages: Messages,
    *,
    expected: Sequence[str],
    check_clocks: bool,
    as_json: bool,
) -> int:
    references = references_for(feeds, name)
    router = Router(feeds, references, check_clocks=check_clocks, only=[name])
    if references.answers:
        asyncio.run(WebAnswers(feeds, references).prepare(router, SOURCE, messages, name))
    kept = dropped = dead = 0
    empty = list(expected)

    def outputs() -> Iterator[dict[str, Any]]:
        nonlocal kept, dropped, dead, empty
        for routed in router.route_as(name, messages, Seen()):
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
