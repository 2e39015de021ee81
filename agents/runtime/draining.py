"""Runs all of a stage's tasks outside its group, until they have read all that there is."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack

from aiokafka import TopicPartition
from aiokafka.errors import IllegalOperation

from agents.runtime.failures import describe
from agents.runtime.positions import Positions
from agents.runtime.stage import Stage
from agents.runtime.task import Batch, Task
from clients.activity import Activity
from clients.kafka import OUTAGE
from clients.kafka.reader import Offsets, Reader, open_reader

log = logging.getLogger("headwater")

_RETRIES = 3
_COMMIT_S = 5
_REBUILD_LOOK_S = 0.1
# Agents may feed each other's topics, and so need several. A user's producer may never stop.
_MOST_ROUNDS = 50


async def fence(stage: Stage, tasks: int) -> None:
    """End the open transactions of whoever ran them, and bar the next."""
    for number in range(tasks):
        task = stage.new_task(number, Activity())
        try:
            await task.fence()
        finally:
            await task.close()


async def drain(stage: Stage, counts: Mapping[str, int]) -> int:
    """`counts` says how many partitions of each input to read. Returns how many records it read.

    Agents get an empty batch at the start, and each time that all has been read. That one alone is
    `caught_up`. After an outage the tasks are opened anew, as in a worker, but only a few times.
    """
    stage.partition_counts = counts
    for _ in range(_RETRIES):
        try:
            return await _drain(stage, counts)
        except (*OUTAGE, IllegalOperation) as error:
            log.warning(
                "the %s stage restarts from its last commit: %s", stage.name, describe(error)
            )
    return await _drain(stage, counts)


async def _drain(stage: Stage, counts: Mapping[str, int]) -> int:
    inputs = [TopicPartition(topic, n) for topic, count in counts.items() for n in range(count)]
    count = stage.config.kafka.partitions
    async with AsyncExitStack() as opened, open_reader(stage.config.kafka) as reader:
        owners: dict[TopicPartition, Task] = {}
        for number in sorted({tp.partition % count for tp in inputs}):
            task = stage.new_task(number, Activity())
            opened.push_async_callback(task.close)
            own = frozenset(tp for tp in inputs if tp.partition % count == number)
            await _open(stage, task, own, reader)
            owners |= dict.fromkeys(own, task)
        await _tick(stage, owners, caught_up=False)
        records = 0
        for round_ in range(_MOST_ROUNDS):
            if not (ends := await _unread(owners, reader)) and round_:
                break
            records += await _read(stage, owners, ends, reader)
            await _tick(stage, owners, caught_up=True)
        return records


async def _open(
    stage: Stage, task: Task, inputs: frozenset[TopicPartition], reader: Reader
) -> None:
    await stage.confirm_layout()
    await task.fence()
    await stage.confirm_layout()
    await task.restore(reader)
    for step in stage.after_restoring:
        await step(task, reader)
    await Positions(task, reader, stage.name).find(inputs, stage.since)


async def _unread(owners: Mapping[TopicPartition, Task], reader: Reader) -> Offsets:
    ends = await reader.log_ends(owners)
    return {tp: end for tp, end in ends.items() if owners[tp].positions[tp] < end}


async def _read(
    stage: Stage, owners: Mapping[TopicPartition, Task], ends: Offsets, reader: Reader
) -> int:
    count, commit_at = 0, time.monotonic() + _COMMIT_S
    async for tp, records in reader.read({tp: owners[tp].positions[tp] for tp in ends}, ends):
        task = owners[tp]
        await stage.deliver(Batch(task, tp.topic, tp.partition, records, False))
        task.positions[tp], count = records[-1].offset + 1, count + len(records)
        if task.is_full or time.monotonic() > commit_at:
            await _commit(owners)
            commit_at = time.monotonic() + _COMMIT_S
    for tp, end in ends.items():
        owners[tp].positions[tp] = end
    return count


async def _tick(stage: Stage, owners: Mapping[TopicPartition, Task], caught_up: bool) -> None:
    """At the end, it goes on until no rule is being rebuilt."""
    while True:
        for tp, task in owners.items():
            await stage.deliver(Batch(task, tp.topic, tp.partition, (), caught_up))
        await _commit(owners)
        if not (caught_up and any(task.rebuilding for task in owners.values())):
            return
        await asyncio.sleep(_REBUILD_LOOK_S)


async def _commit(owners: Mapping[TopicPartition, Task]) -> None:
    for task in dict.fromkeys(owners.values()):
        if task.gather_changes():
            await task.commit()
