"""`headwater dead`: list, group, show and redrive dead letters."""

import sys
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from app.cli.common import cell_text, config_option, json_option, print_json, wants_json
from app.dead import printing, redrive
from app.dead.letters import Choice, Letter, Redriven, letters
from app.dead.reasons import Groups
from app.history.extents import locate
from app.history.options import parsed_by, range_options
from app.history.progress import Progress
from app.history.ranges import Range
from app.history.running import run
from models.config import Config
from models.config.loader import Role, load_config
from models.faults import UserError, suggest
from models.times import parse_duration
from models.topics import Topics

_ACTIONS = {
    **dict.fromkeys(("list", "ls"), "list"),
    **dict.fromkeys(("group", "groups", "reasons", "summary"), "group"),
    **dict.fromkeys(("show", "bytes"), "show"),
    **dict.fromkeys(("redrive", "retry"), "redrive"),
}
_TABLE_ROWS = 100


@dataclass(slots=True)
class _Search:
    config: Config
    span: Range
    choice: Choice
    progress: Progress
    redriven: Redriven
    states: Counter[str] = field(default_factory=Counter)

    async def found(self) -> AsyncIterator[Letter]:
        """At its end, raises UserError for an id or a source that led to nothing."""
        config, choice = self.config, self.choice
        extent = await locate(config, [Topics(config).dead.name], self.span, self.progress)
        await self.redriven.catch_up()
        unseen = set(choice.ids)
        async with aclosing(letters(config, extent, choice, self.redriven, self.progress)) as each:
            async for letter in each:
                self.states[letter.state] += 1
                unseen -= {id_ for id_ in unseen if letter.dead.id.startswith(id_)}
                yield letter
        if unseen:
            raise UserError(f"no dead letter here has the id {min(unseen)!r}; `dead` lists them")
        for source in choice.sources if not self.states else ():
            if source not in config.sources and ":" not in source:
                raise UserError(f"there is no source {source!r}; {suggest(source, config.sources)}")

    @property
    def status(self) -> int:
        return int(self.states.total() > self.states["redriven"])


@click.command()
@click.argument("words", metavar="[list|group|show|redrive] [ID...]", nargs=-1)
@click.option("--source", "sources", multiple=True, metavar="NAME", help="Only this source's.")
@click.option("--feed", "feeds", multiple=True, metavar="FEED", help="Only this feed's bad rows.")
@click.option("--edge", "edges", multiple=True, metavar="EDGE", help="Only through this edge.")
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
# Other ways to say the same.
@click.option("--id", "ids", multiple=True, hidden=True)
@click.option("--list", "list_", is_flag=True, hidden=True)
@click.option("--group", "--by-reason", "--reasons", "--summary", is_flag=True, hidden=True)
@click.option("--group-by", "--by", type=click.Choice(["reason"]), hidden=True)
@click.option("--show", "--bytes", "--payload", "--show-bytes", is_flag=True, hidden=True)
@click.option("--redrive", is_flag=True, hidden=True)
@click.option("--all", "--yes", "-y", is_flag=True, hidden=True, expose_value=False)
@json_option
@config_option()
def command(config_file: Path, words: Sequence[str], span: Range, **options: Any) -> None:
    """List dead letters, group them by reason, show their bytes, or redrive them after a fix.

    A letter is routed again only once, however often it is redriven. Listing exits with 1 if
    there is one that has not been redriven.

    \b
      headwater dead group
      headwater dead show 3fa9c1
      headwater dead redrive --source probes --reason "has no key"
    """
    action, ids = _action(words, options)
    parts = {name: options[name] for name in ("sources", "feeds", "edges", "reasons", "pending")}
    config = load_config(config_file, Role.CLIENT).config
    parts["sources"] += tuple(word for word in ids if word in config.sources)
    ids = [word for word in ids if word not in config.sources]
    as_json = wants_json(options["as_json"])
    with Progress("dead letters") as progress:
        search = _Search(config, span, Choice(ids, **parts), progress, Redriven(config))
        jobs = {
            "list": lambda: _list(search, options["limit"], as_json),
            "group": lambda: _group(search, as_json),
            "show": lambda: _show(search, options["raw"], as_json),
            "redrive": lambda: _redrive(search, options["dry_run"], options["wait"], as_json),
        }
        sys.exit(run(jobs[action]()))


def _action(words: Sequence[str], options: dict[str, Any]) -> tuple[str, list[str]]:
    asked = {_ACTIONS[word] for word in words if word in _ACTIONS}
    asked |= {name for name in ("group", "show", "redrive") if options[name]}
    asked |= {"group"} if options["group_by"] else set()
    asked |= {"show"} if options["raw"] else set()
    if len(asked := asked - {"list"}) > 1:
        raise click.UsageError(f"choose one of {' and '.join(sorted(asked))}")
    ids = [*(word for word in words if word not in _ACTIONS), *options["ids"]]
    if "" in ids or "" in options["reasons"]:
        raise click.UsageError("an id or a reason is empty, and so would choose every letter")
    return (asked.pop() if asked else "list"), ids


async def _list(search: _Search, limit: int | None, as_json: bool) -> int:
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
    return search.status


async def _group(search: _Search, as_json: bool) -> int:
    groups = Groups()
    async for letter in search.found():
        groups.add(letter.dead, letter.written, bool(letter.redriven))
    if not search.states:
        click.echo("dead letters: none", err=True)
    else:
        (print_json if as_json else printing.print_groups)(groups.shown())
    return search.status


async def _show(search: _Search, raw: bool, as_json: bool) -> int:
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
    return 0 if search.choice.ids else search.status


async def _redrive(search: _Search, dry_run: bool, wait: int, as_json: bool) -> int:
    outcome, config = redrive.Outcome(), search.config
    if dry_run:
        async for letter in search.found():
            outcome.is_to_send(letter)
    else:
        if search.choice.ids:  # A mistyped one stops it before anything is sent.
            async for _ in search.found():
                pass
        before = await redrive.whole_topic(config)
        await redrive.send(config, search.found(), outcome)
        await redrive.watch(config, before, search.redriven, outcome, wait / 1000)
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
