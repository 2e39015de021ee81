"""A Faust agent that a stage hands batches to."""

import asyncio
from functools import partial
from typing import Any

import faust

from agents.runtime.actor import Actor, AgentFailed, Stream
from agents.runtime.stage import Stage
from agents.runtime.task import Batch


class BatchTopic(faust.Topic):
    """`app.stage(...)`: the channel of a built-in agent, which has one event for each batch."""

    stage: str


class Agent(faust.Agent):
    """A Faust agent that gets each batch of its stage as one event.

    `concurrency` is how many tasks it serves at once. A task's events come one at a time.
    """

    mundane_level = "debug"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        indexes = reversed(range(self.concurrency)) if self.concurrency > 1 else [None]
        self._idle = [Actor(self, partial(self.new_stream, concurrency_index=n)) for n in indexes]
        self._turn = asyncio.Semaphore(self.concurrency)

    def new_stream(self, **options: Any) -> Stream:
        return Stream(self, **options)

    async def on_start(self) -> None:
        """Faust would start supervised actors of its own here."""

    async def on_stop(self) -> None:
        for actor in self._idle:
            await actor.close()

    async def deliver(self, batch: Batch, stage: Stage) -> None:
        with batch.task.activity.queuing():
            await self._turn.acquire()
        actor, batch.task.agent = self._idle.pop(), self.name
        try:
            await self._work(actor, batch)
        except AgentFailed as failure:
            raise failure.error from None
        finally:
            batch.task.agent = None
            self._idle.append(actor)
            self._turn.release()

    async def _work(self, actor: Actor, batch: Batch) -> None:
        await actor.work(batch.task, iter([_BatchEvent(batch)]))


class _BatchEvent:
    """All that a built-in agent's stream needs of an event."""

    def __init__(self, batch: Batch) -> None:
        self.value = batch
