"""`headwater eval`"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import click

from app.cli.common import config_option, json_option, print_outputs
from app.offline.evaluate import evaluate
from app.project import load_project
from models.config.loader import Role
from models.faults import UserError, suggest
from models.outputs import Dead, public
from models.times import parse_time


def _time(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else parse_time(text)
    except ValueError:
        raise click.BadParameter(f"write {text!r} like 2026-01-31T08:00:00Z") from None


@click.command()
@config_option()
@click.argument("inputs", metavar="FEED=FILE...", nargs=-1, required=True)
@click.option(
    "--until",
    metavar="TIME",
    callback=_time,
    help="Let `for` and `silent_for` run on to here. By default, the newest stamp.",
)
@click.option(
    "--now",
    metavar="TIME",
    callback=_time,
    help="The time of receipt: stamps are checked against it, and unstamped readings get it.",
)
@click.option("--readings", is_flag=True, help="Print the enriched readings too.")
@json_option
def command(
    config_file: Path,
    inputs: tuple[str, ...],
    until: int | None,
    now: int | None,
    readings: bool,
    as_json: bool,
) -> None:
    """Print what the rules make of files, with no servers.

    More files may follow a FEED=FILE, and - is standard input. Exits with 1 on any dead letter.
    """
    project = load_project(config_file, Role.OFFLINE)
    files = list(feed_files(inputs, project.config.feeds))
    dead = 0

    def shown() -> Iterator[dict[str, Any]]:
        nonlocal dead
        for output in evaluate(project, files, now=now, until=until, with_readings=readings):
            dead += isinstance(output, Dead)
            yield public(output)

    print_outputs(shown(), as_json)
    if dead:
        click.echo(f"{dead:,} dead letter{'s' * (dead != 1)}", err=True)
        raise SystemExit(1)


def feed_files(inputs: tuple[str, ...], feeds: Collection[str]) -> Iterator[tuple[str, str]]:
    feed = None
    for text in inputs:
        name, equals, file = text.partition("=")
        if equals and name in feeds:
            feed = name
        elif feed and (not equals or Path(text).exists()):
            file = text
        elif equals:
            raise UserError(f"there is no feed {name!r}; {suggest(name, feeds)}")
        else:
            raise UserError(
                f"say which feed reads {text}, as in {next(iter(feeds), 'FEED')}={text}"
            )
        # A shell leaves the ~ in FEED=~/file alone.
        yield feed, file if file == "-" else str(Path(file).expanduser())
