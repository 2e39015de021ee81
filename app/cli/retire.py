"""`headwater retire`: forget a device or an edge that has gone for good."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from app.cli.options import config_file_of, config_name_option, json_option, state_option
from app.cli.outline import Outline, edge_config
from app.cli.retiring import known_keys, retire_edge, retire_keys
from app.cli.running import run
from app.edge.alarms.retiring import leave_order
from app.output.terminal import cell_text, print_json, wants_json
from models.config import Config
from models.config.local import local_config, sinks_on
from models.faults import UserError, suggest
from models.readings import Retire
from models.system_feed import SYSTEM


@click.command()
@click.argument("keys", nargs=-1)
@config_name_option
@state_option
@click.option("--feed", help="Forget the devices in this feed only.")
@click.option("--edge", metavar="EDGE", help="Forget this edge.")
@click.option(
    "--local", is_flag=True, help="On an edge: have its own alarms forget the devices instead."
)
@json_option
def command(
    keys: Sequence[str],
    config_name: str | None,
    state: Path,
    feed: str | None,
    edge: str | None,
    local: bool,
    as_json: bool,
) -> None:
    """Forget the devices KEYS, or an edge, and resolve their alerts.

    One that reports again comes back as new.
    """
    if bool(keys) == (edge is not None) or ((feed or local) and not keys):
        raise click.UsageError("name either devices, as in `retire fridge-7`, or `--edge EDGE`")
    if local:
        _retire_here(
            edge_config(config_name, state, "feeds", "rules", "sinks"), keys, feed, as_json
        )
        return
    outline = Outline(config_file_of(config_name))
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


def _retire_here(config: Config, keys: Sequence[str], feed: str | None, as_json: bool) -> None:
    """It needs no uplink, and an edge that is stopped obeys when it starts."""
    if not (sinks := sinks_on(config, config.edge.name)):
        raise UserError(f"the edge {config.edge.name!r} runs no sink; leave out --local")
    if feed is not None and feed not in (feeds := local_config(config, sinks).feeds):
        raise UserError(f"this edge runs no feed {feed!r}; {suggest(feed, feeds)}")
    for key in keys:
        leave_order(config.edge.spool.path, Retire(key, 0, feed))
    if wants_json(as_json):
        print_json({"type": "retired", "key": key, "feed": feed} for key in keys)
    else:
        click.echo(f"The alarms of edge {config.edge.name} will forget {cell_text([*keys])}.")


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
