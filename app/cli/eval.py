"""`headwater eval`"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click

from app.analysis.evaluate import evaluate, in_time_order
from app.analysis.files import feed_files
from app.cli.garbage import collect_seldom
from app.cli.options import as_time, config_option, json_option
from app.output.terminal import counted, print_outputs
from app.project import load_project
from models.config.loader import Role
from models.outputs import Dead, public
from models.packs import Pack
from models.readings import UNHELD


@click.command()
@config_option()
@click.argument("inputs", metavar="FEED=FILE...", nargs=-1, required=True)
@click.option(
    "--until",
    metavar="TIME",
    callback=as_time,
    help="Let `for` and `silent_for` run on to here. By default, the newest stamp.",
)
@click.option(
    "--now",
    metavar="TIME",
    callback=as_time,
    help="The time of receipt: stamps are checked against it, and unstamped readings get it.",
)
@click.option("--readings", is_flag=True, help="Print each reading, and then what it caused.")
@json_option
def command(
    config_file: Path,
    inputs: tuple[str, ...],
    until: int | None,
    now: int | None,
    readings: bool,
    as_json: bool,
) -> None:
    """Print what the rules make of files, in order of time, with no servers.

    More files may follow a FEED=FILE, and - is standard input. Exits with 1 on any dead letter.
    """
    collect_seldom()
    project = load_project(config_file, Role.OFFLINE)
    files = list(feed_files(inputs, project.config.feeds))
    dead, flags, retained = 0, Counter[str](), set[str | None]()

    def count_flags(routed: Pack) -> None:
        for block in routed.blocks:
            flags.update(chain.from_iterable(block.flags))

    def shown() -> Iterator[dict[str, Any]]:
        nonlocal dead
        outputs = evaluate(
            project,
            files,
            now=now,
            until=until,
            with_readings=readings,
            on_routed=count_flags,
            on_retained=lambda meta: retained.add(meta.topic),
        )
        for output in outputs if readings else in_time_order(outputs):
            dead += isinstance(output, Dead)
            yield public(output)

    print_outputs(shown(), as_json)
    # Such a reading may be the one that should have raised an alert.
    for flag in sorted(flag for flag in flags if flag.startswith(("invalid:", UNHELD))):
        click.echo(f"note: {counted(flags[flag], 'reading')} with the flag {flag}", err=True)
    if retained:
        topics = counted(len(retained), "topic")
        click.echo(f"note: the retained messages of {topics} are left out, as on an edge", err=True)
    if dead:
        click.echo(counted(dead, "dead letter"), err=True)
        raise SystemExit(1)
