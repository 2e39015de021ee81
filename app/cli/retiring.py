"""Tells the workers to forget devices, or an edge."""

import asyncio
from collections.abc import Sequence

from app.dashboard.store.follower import reading
from app.dashboard.views.known import KnownKeys
from app.dashboard.views.reports import StatusView
from clients.kafka import connected, new_producer, partition_of
from clients.kafka.layout import read_layout
from models.config import Config
from models.faults import UserError, suggest
from models.notices import RetireEdge, encode_notice
from models.packs import Pack
from models.readings import Retire
from models.stored_packs import PACK
from models.system_feed import SYSTEM
from models.times import now_ms
from models.topics import Topics


async def known_keys(config: Config, feed: str | None) -> set[str]:
    async with reading(KnownKeys, config) as known:
        return await known.of(feed)


async def retire_keys(config: Config, keys: Sequence[str], feed: str | None) -> None:
    """Rules with `by` may hold a key in any partition, so each one is told."""
    if unfinished := (await read_layout(config)).repartition:
        raise UserError(unfinished.notice)
    topic = Topics(config).readings.name
    pack = PACK.encode(Pack.of(Retire(key, now_ms(), feed) for key in keys))
    async with connected(new_producer(config.kafka), config.kafka) as producer:
        partitions = await producer.partitions_for(topic)
        sends = [await producer.send(topic, pack, partition=n) for n in partitions]
        await asyncio.gather(*sends)


async def retire_edge(config: Config, edge: str) -> None:
    async with reading(StatusView, config) as health:
        edges = {view.edge: view for view in (await health.status(now_ms())).edges}
    if edge not in edges:
        raise UserError(f"there is no edge {edge!r}; {suggest(edge, edges)}")
    raw, key = Topics(config).raw.name, edge.encode()
    async with connected(new_producer(config.kafka), config.kafka) as producer:
        partition = partition_of(key, len(await producer.partitions_for(raw)))
        await producer.send_and_wait(raw, encode_notice(RetireEdge()), key, partition)
    sources = (health.identities.first_name("source", name) for name in edges[edge].sources)
    await retire_keys(config, [edge, *(f"{edge}/{name}" for name in sources)], SYSTEM)
