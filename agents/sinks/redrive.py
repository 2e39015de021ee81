"""Feeds a sink the dead letters that `headwater dead redrive` has sent back to it.

The requests are read beside the stage's own topics and not among them, since a worker of an older
release, in the same group, could not take a partition of a topic that it does not know.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from aiokafka import TopicPartition

from agents.runtime.task import Batch, Task
from agents.sinks.history import SideReader


async def redrive_batches(
    task: Task, history: SideReader, topic: str, names: Sequence[str]
) -> AsyncGenerator[Batch]:
    """The new requests, then an empty batch. The task's position moves as each is finished."""
    tp, keys = TopicPartition(topic, 0), {name.encode() for name in names}
    position, end = task.positions.get(tp, 0), history.redrive_end(names)
    if end and end < position and (await history.bounds(tp))[1] < position:
        position = 0  # The topic was made anew.
    if end and end > position:
        async with aclosing(history.records(tp, position, end)) as chunks:
            async for chunk in chunks:
                ours = [record for record in chunk if record.key in keys]
                if ours:
                    yield Batch(task, topic, 0, ours, caught_up=False)
                task.positions[tp] = chunk[-1].offset + 1
        task.positions[tp] = end
    if tp in task.positions:
        yield Batch(task, topic, 0, (), caught_up=True)
