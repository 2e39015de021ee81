"""`headwater retire`: forget a device or an edge that has gone for good."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from app.cli.options import config_option, json_option
from app.cli.outline import Outline
from app.cli.retiring import known_keys, retire_edge, retire_keys
from app.cli.running import run
from app.output.terminal import cell_text, print_json, wants_json
from models.faults import UserError, suggest
from models.system_feed import SYSTEM


@click.command()
@click.argument("keys", nargs=-1)
@config_option()
@click.option("--feed", help="Forget the devices in this feed only.")
@click.option("--edge", metavar="EDGE", help="Forget this edge.")
@json_option
def command(
    keys: Sequence[str], config_file: Path, feed: str | None, edge: str | None, as_json: bool
) -> None:
    """Forget the devices KEYS, or an edge, and resolve their alerts.

    One that reports again comes back as new.
    """
    if bool(keys) == (edge is not None) or (feed and not keys):
        raise click.UsageError("name either devices, as in `retire fridge-7`, or `--edge EDGE`")
    outline = Outline(config_file)
    config, feeds = outline.config, outline.entries("feeds")
    if feed is not None and feed not in (*feeds, SYSTEM):
        raise UserError(f"there is no feed {feed!r}; {suggest(feed, feeds)}")
    if edge is not None:
        run(retire_edge(config, edge))
        _print([{"type": "retired", "edge": edge}], edge, as_json)
        return
    known = run(known_keys(config, feed))
    if found := [key for key in keys if key in known]:
        run(retire_keys(config, found, feed))
        _print([{"type": "retired", "key": key, "feed": feed} for key in found], found, as_json)
    if unknown := [key for key in keys if key not in known]:
        raise UserError(_not_known(unknown, known, feed))


def _print(retired: list[dict[str, Any]], names: str | list[str], as_json: bool) -> None:
    if wants_json(as_json):
        print_json(retired)
    else:
        click.echo(f"The workers will forget {cell_text(names)}.")


def _not_known(unknown: list[str], known: Collection[str], feed: str | None) -> str:
    """`suggest` would list a whole fleet."""
    close = get_close_matches(unknown[0], known, n=1)
    remedy = f"did you mean {close[0]!r}?" if close else "the dashboard lists the devices"
    where = f" in the feed {feed!r}" if feed else ""
    return f"the workers know of no device {', '.join(map(repr, unknown))}{where}; {remedy}"
