"""`headwater retire`: forget a device or an edge that has gone for good."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import click

from app.cli.common import cell_text, config_option, json_option, print_json, wants_json
from app.views.mirror import reading
from app.views.status import Health
from clients.kafka import connected, existing_topics, new_producer, partition_of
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
    if edge is None:
        asyncio.run(_retire_keys(config, keys, feed))
        retired = [{"type": "retired", "key": key, "feed": feed} for key in keys]
    else:
        asyncio.run(_retire_edge(config, edge))
        retired = [{"type": "retired", "edge": edge}]
    if wants_json(as_json):
        print_json(retired)
    else:
        click.echo(f"The workers will forget {cell_text(edge or list(keys))}.")


async def _retire_keys(config: Config, keys: Sequence[str], feed: str | None) -> None:
    """Rules with `by` may hold a key in any partition, so each one is told."""
    topic = Topics(config).readings.name
    if not (partitions := (await existing_topics(config.kafka)).get(topic)):
        raise UserError(f"there is no topic {topic}, so nothing to forget; check `name`")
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
