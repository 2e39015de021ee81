"""Routes a batch in slices, with commits between them, for feeds whose models may take seconds.

One batch could otherwise be hours of work, of which the rules would see nothing until its end, and
which a restart would begin again.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from aiokafka import TopicPartition

from agents.route.strays import STRAYS_TABLE, Strays
from agents.runtime.task import Batch
from feeds.batch_size import BatchSize

_COMMIT_EVERY_S = 1.0


async def take_in_slices(take: Callable[[Batch], Awaitable[None]], batch: Batch) -> None:
    task, rest, size = batch.task, batch.records, BatchSize(_COMMIT_EVERY_S)
    committed_at = time.monotonic()
    while len(rest) > size.items:
        some, rest = rest[: size.items], rest[size.items :]
        with size.timing(len(some)):
            await take(replace(batch, records=some, caught_up=False))
        is_due = time.monotonic() > committed_at + _COMMIT_EVERY_S
        if is_due and task.share(STRAYS_TABLE, lambda _: Strays()).is_at_rest:
            task.positions[TopicPartition(batch.topic, batch.partition)] = some[-1].offset + 1
            await task.commit()
            committed_at = time.monotonic()
    await take(replace(batch, records=rest))
