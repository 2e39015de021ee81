"""Reads a long stretch of a topic with the runtime's fetcher, which costs far less a record."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from agents.runtime.fetcher import Fetcher
from agents.runtime.task import Record
from clients.kafka import connected
from clients.reader import STALL_S, Expired, Offsets
from models.config.system import Kafka

Taker = Callable[[TopicPartition, Sequence[Record]], Awaitable[None]]


async def read_in_bulk(kafka: Kafka, starts: Offsets, ends: Offsets, take: Taker) -> None:
    """Hands on each partition's committed records in order, up to but not including `ends`."""
    unfinished = {tp for tp, start in starts.items() if start < ends[tp]}
    fetcher, arrived = Fetcher(kafka, rest_s=lambda: 0), asyncio.Event()
    async with connected(fetcher.consumer, kafka):
        await fetcher.assign(unfinished)
        for tp in unfinished:
            fetcher.open(tp, starts[tp], arrived.set)
        fetching = asyncio.create_task(fetcher.run())
        fetching.add_done_callback(lambda _: arrived.set())
        try:
            while unfinished:
                await asyncio.wait_for(arrived.wait(), STALL_S)
                arrived.clear()
                if fetching.done():
                    fetching.result()
                unfinished = {
                    tp for tp in unfinished if not await _drain(fetcher, tp, ends[tp], take)
                }
        except OffsetOutOfRangeError:
            raise Expired("Kafka no longer has those records") from None
        finally:
            fetching.cancel()


async def _drain(fetcher: Fetcher, tp: TopicPartition, end: int, take: Taker) -> bool:
    """Hand on what has arrived, and say whether that reached the end."""
    while fetched := fetcher.take(tp):
        finished = fetched.next_offset >= end
        if finished:
            fetcher.close(tp)
        if (
            records := [r for r in fetched.records if r.offset < end]
            if finished
            else fetched.records
        ):
            await take(tp, records)
        if finished:
            return True
    return False
