"""`headwater dead`: list, group, show and redrive dead letters."""

import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from app.cli.options import config_option, json_option, parsed_by, range_options
from app.cli.outline import Outline
from app.cli.running import run
from app.history.dead import printing, redrive
from app.history.dead.letters import Choice
from app.history.dead.reasons import Groups
from app.history.dead.search import Search
from app.history.ranges import Range
from app.output.progress import Progress
from app.output.terminal import cell_text, print_json, wants_json
from models.faults import UserError
from models.times import parse_duration

_ACTIONS = ("list", "group", "show", "redrive")
_TABLE_ROWS = 100


@click.command()
@click.argument("words", metavar="[list|group|show|redrive] [ID...]", nargs=-1)
@click.option("--source", "sources", multiple=True, metavar="NAME", help="Only this source's.")
@click.option("--feed", "feeds", multiple=True, metavar="FEED", help="Only this feed's bad rows.")
@click.option("--edge", "edges", multiple=True, metavar="EDGE", help="Only this edge's own.")
@click.option("--reason", "reasons", multiple=True, metavar="TEXT", help="Whose reason has this.")
@click.option("--pending", is_flag=True, help="Leave out those that were redriven.")
@range_options
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="list: only the newest N.")
@click.option("--raw", is_flag=True, help="show: write the very bytes, for a file or a pipe.")
@click.option("--dry-run", is_flag=True, help="redrive: say what would be sent, and send nothing.")
@click.option(
    "--wait",
    default="10s",
    metavar="DURATION",
    callback=parsed_by(parse_duration),
    help="redrive: how long to wait for a worker that takes none.  [default: 10s]",
)
@json_option
@config_option()
def command(
    config_file: Path,
    words: Sequence[str],
    span: Range,
    limit: int | None,
    raw: bool,
    dry_run: bool,
    wait: int,
    as_json: bool,
    **choice: Any,
) -> None:
    """List dead letters, group them by reason, show their bytes, or redrive them after a fix.

    A letter is routed again only once, however often it is redriven, and a sink's letter goes
    to that sink alone. Listing exits with 1 if there is one that has not been redriven.

    \b
      headwater dead group
      headwater dead show 3fa9c1
      headwater dead redrive --source probes --reason "has no key"
    """
    action, ids = (words[0], words[1:]) if words and words[0] in _ACTIONS else ("list", words)
    if "" in ids or "" in choice["reasons"]:
        raise click.UsageError("an id or a reason is empty, and so would choose every letter")
    if raw and action != "show":
        raise click.UsageError("--raw goes with `show`, as in `dead show ID --raw > FILE`")
    as_json = wants_json(as_json)
    with Progress("dead letters") as progress:
        search = Search(Outline(config_file), span, Choice(ids, **choice), progress)
        jobs = {
            "list": lambda: _list(search, limit, as_json),
            "group": lambda: _group(search, as_json),
            "show": lambda: _show(search, raw, as_json),
            "redrive": lambda: _redrive(search, dry_run, wait, as_json),
        }
        sys.exit(run(jobs[action]()))


async def _list(search: Search, limit: int | None, as_json: bool) -> int:
    newest: deque[Any] = deque(maxlen=limit or _TABLE_ROWS)
    async for letter in search.found():
        if as_json and not limit:
            search.progress.clear()
            print_json([letter.shown()])
        else:
            newest.append(letter.shown() if as_json else printing.row_of(letter))
    total = search.states.total()
    if as_json:
        print_json(newest)
    elif newest:
        printing.print_rows(newest)
    states = ", ".join(f"{count:,} {state}" for state, count in sorted(search.states.items()))
    shown = f"; these are the newest {len(newest):,}" if 0 < len(newest) < total else ""
    click.echo(f"dead letters: {states or 'none'}{shown}", err=True)
    return int(search.any_pending)


async def _group(search: Search, as_json: bool) -> int:
    groups = Groups()
    async for letter in search.found():
        groups.add(letter.dead, letter.written, bool(letter.redriven))
    if not search.states:
        click.echo("dead letters: none", err=True)
    else:
        (print_json if as_json else printing.print_groups)(groups.shown())
    return int(search.any_pending)


async def _show(search: Search, raw: bool, as_json: bool) -> int:
    if raw and sys.stdout.isatty():
        raise UserError(
            "a device's bytes could upset this terminal; add > FILE, or leave out --raw"
        )
    async for letter in search.found():
        search.progress.clear()
        if raw:
            sys.stdout.buffer.write(letter.dead.payload)
        elif as_json:
            print_json([letter.shown() | {"text": printing.text_of(letter.dead.payload)}])
        else:
            printing.print_letter(letter)
    return 0 if search.choice.ids else int(search.any_pending)


async def _redrive(search: Search, dry_run: bool, wait: int, as_json: bool) -> int:
    outcome = await (redrive.rehearse(search) if dry_run else redrive.perform(search, wait / 1000))
    counts = {
        "would_redrive" if dry_run else "redriven": len(outcome.sent),
        "already_redriven": outcome.earlier,
        "cannot_redrive": outcome.obstacles.total(),
        "queued": outcome.queued,
        "dead_again": outcome.dead_again,
    }
    if as_json:
        print_json([{"type": "redrive", **counts}])
    else:
        said = [f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items() if count]
        click.echo(", ".join(said) or "There is nothing to redrive.")
    for line in _explanations(outcome):
        click.echo(cell_text(line), err=True)
    return int(bool(outcome.obstacles or outcome.dead_again))


def _explanations(outcome: redrive.Outcome) -> list[str]:
    lines = [
        f"cannot redrive {count:,} of {source}: {cause}; `dead show ID --raw` gives the bytes"
        for (source, cause), count in outcome.obstacles.items()
    ]
    if outcome.queued:
        lines.append(f"no worker has taken {outcome.queued:,} yet; they wait in Kafka for one")
    if outcome.dead_again:
        lines.append(
            f"this made {outcome.dead_again:,} new dead letters, which `dead --pending` lists; "
            "check that the workers run the mended config, and then redrive those"
        )
    return lines
