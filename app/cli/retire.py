"""`headwater retire`: forget a device or an edge that has gone for good."""

import asyncio
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from app.cli.common import cell_text, config_option, json_option, print_json, wants_json
from app.views.known import KnownKeys
from app.views.mirror import reading
from app.views.status import Health
from clients.kafka import connected, new_producer, partition_of
from models.config import Config
from models.config.loader import Role, load_config
from models.faults import UserError, suggest
from models.notices import RetireEdge, encode_notice
from models.readings import PACK, Retire
from models.system_feed import SYSTEM
from models.times import now_ms
from models.topics import Topics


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
    config = load_config(config_file, Role.CLIENT).config
    if feed is not None and feed not in (*config.feeds, SYSTEM):
        raise UserError(f"there is no feed {feed!r}; {suggest(feed, config.feeds)}")
    if edge is not None:
        asyncio.run(_retire_edge(config, edge))
        _print([{"type": "retired", "edge": edge}], edge, as_json)
        return
    known = asyncio.run(_known_keys(config, feed))
    if found := [key for key in keys if key in known]:
        asyncio.run(_retire_keys(config, found, feed))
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


async def _known_keys(config: Config, feed: str | None) -> set[str]:
    async with reading(KnownKeys, config) as known:
        return await known.of(feed)


async def _retire_keys(config: Config, keys: Sequence[str], feed: str | None) -> None:
    """Rules with `by` may hold a key in any partition, so each one is told."""
    topic, partitions = Topics(config).readings.name, config.kafka.partitions
    pack = PACK.encode([Retire(key, now_ms(), feed) for key in keys])
    async with connected(new_producer(config.kafka), config.kafka) as producer:
        sends = [await producer.send(topic, pack, partition=n) for n in range(partitions)]
        await asyncio.gather(*sends)


async def _retire_edge(config: Config, edge: str) -> None:
    async with reading(Health, config) as health:
        edges = {view.edge: view for view in (await health.status(now_ms())).edges}
    if edge not in edges:
        raise UserError(f"there is no edge {edge!r}; {suggest(edge, edges)}")
    raw, key = Topics(config).raw, edge.encode()
    async with connected(new_producer(config.kafka), config.kafka) as producer:
        notice = encode_notice(RetireEdge())
        await producer.send_and_wait(raw.name, notice, key, partition_of(key, raw.partitions))
    await _retire_keys(config, [edge, *(f"{edge}/{name}" for name in edges[edge].sources)], SYSTEM)
