"""A route task merges its edges' records from their former partitions."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from aiokafka import TopicPartition

from agents.route import strays
from agents.route.strays import STRAYS_TABLE, Cursor, RawInput, Strays
from agents.runtime.input_topics import INPUTS_TABLE, InputWatch, KnownInputs
from agents.runtime.inputs import InputContext
from agents.runtime.stage import Shared
from agents.runtime.task import Task
from clients.cancelling import cancel
from clients.kafka import connected, ensure_topics, new_producer
from clients.kafka.fetcher import Fetcher
from clients.kafka.metadata import TopicState
from clients.kafka.outbox import Destinations
from clients.kafka.reader import open_reader
from models.config import Config
from models.notices import Strayed, encode_notice
from models.times import now_ms
from models.topics import Topics
from tests.support.waiting import eventually

OWN, OTHER = b"harbour", b"south"  # Of 5 partitions, they belong in 3 and in 2.


class Rig:
    """Task 3 of 5, which follows partitions 1 and 2."""

    def __init__(self, raw, producer, task, source):
        self.taken, self.cursors = [], task.share(STRAYS_TABLE, Strays).cursors
        self._raw, self._producer, self._task, self._source = raw, producer, task, source

    async def write(self, *records):
        for partition, key, value in records:
            written = await self._producer.send_and_wait(self._raw, value, key, partition)
            await asyncio.sleep(0.002)  # An edge takes longer to change partition.
        return written

    async def take(self):
        for tp, unpack, next_offset, _ in await self._source.take():
            self.taken += [record.value for record in unpack()]
            if tp == self._source.tp:
                self._task.positions[tp] = next_offset

    async def run_until(self, condition):
        async def step():
            await self.take()
            return condition()

        await eventually(step)


@pytest.fixture
def rig(kafka, name):
    @asynccontextmanager
    async def start(until):
        config = Config.model_validate({"name": name, "kafka": {"servers": kafka, "partitions": 5}})
        settings, raw, destinations = config.kafka, Topics(config).raw, Destinations()
        await ensure_topics(settings, [raw])
        await destinations.add(settings, [raw])
        tp, fetcher = TopicPartition(raw.name, 3), Fetcher(settings, lambda: 0)
        task = Task(settings, name, TopicPartition("state", 3), destinations, Counter(), "problems")
        task.positions[tp] = 0
        task.share(INPUTS_TABLE, lambda _: KnownInputs()).put(tp, TopicState("id", 5))
        share = task.share(STRAYS_TABLE, lambda _: Strays())
        share.topic_id, share.cursors = "id", {1: Cursor(0, until), 2: Cursor(0, until)}
        async with open_reader(settings) as reader:
            watch = InputWatch(settings, [raw.name], await reader.topics([raw.name]))
        source = RawInput(
            Shared(config, ""), task, tp, InputContext(fetcher, watch, list, None), []
        )
        async with (
            connected(fetcher.consumer, settings),
            connected(new_producer(settings), settings) as producer,
        ):
            await fetcher.assign([tp])
            source.open()
            running = [asyncio.create_task(each.run()) for each in (fetcher, watch)]
            yield Rig(raw.name, producer, task, source)
            await cancel(running)
            await source.close()
            await task.close()

    return start


async def test_an_edges_records_come_in_order_from_every_partition_that_it_has_used(rig):
    async with rig(until=now_ms() + 600_000) as it:
        await it.write((2, OWN, b"1"), (2, OTHER, b"x"), (3, OWN, b"2"), (1, OWN, b"3"))
        await it.write((3, OTHER, b"y"), (2, OWN, b"4"), (3, OWN, b"5"))

        await it.run_until(lambda: b"5" in it.taken)

        assert it.taken == [b"1", b"2", b"3", b"4", b"5"]


async def test_following_ends_and_begins_again_at_a_pointer(rig, monkeypatch):
    monkeypatch.setattr(strays, "FOLLOW_MS", 0)

    def has_ended():
        return not any(cursor.until for cursor in it.cursors.values())

    async with rig(until=1) as it:
        first = await it.write((2, OWN, b"1"))
        await it.run_until(has_ended)
        await it.write((3, OWN, b"2"))
        await it.run_until(lambda: b"2" in it.taken)

        late = await it.write((2, OWN, b"3"))
        pointers = ((3, OWN, encode_notice(Strayed(2, each.offset))) for each in (first, late))
        await it.write(*pointers, (3, OWN, b"4"))
        await it.run_until(lambda: b"4" in it.taken and has_ended())
        await it.write((3, OWN, b"5"))
        await it.run_until(lambda: b"5" in it.taken)

        assert it.taken == [b"1", b"2", b"3", b"4", b"5"]
