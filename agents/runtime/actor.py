"""One run of an agent's function, and the stream that feeds it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any, NoReturn

import faust
from faust.exceptions import Skip
from mode.utils.futures import maybe_async

from agents.runtime.channels import PendingSends
from agents.runtime.tables import PendingRows
from agents.runtime.task import Task, current_task
from agents.runtime.turns import Turn, commits
from clients.activity import current_activity
from clients.cancelling import cancel
from models.faults import UserError

Event = faust.EventT[Any]


class Stream(faust.Stream[Any]):
    """The stream that an agent iterates over, fed one event at a time.

    An event is finished when the agent comes back for the next.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._offers: asyncio.Queue[tuple[Task, Iterator[Event], asyncio.Future[None]]]
        self._offers = asyncio.Queue()

    def offer(self, task: Task, events: Iterator[Event]) -> asyncio.Future[None]:
        """The result is set once all are finished."""
        finished = asyncio.get_running_loop().create_future()
        self._offers.put_nowait((task, events, finished))
        return finished

    async def __aiter__(self) -> AsyncIterator[Any]:
        while True:
            task, events, finished = await self._offers.get()
            current_task.set(task)
            current_activity.set(task.activity)
            await commits.let_finish()
            turn = Turn()
            for event in events:
                self._set_current_event(event)
                value = event.value
                try:
                    for processor in self._processors:
                        value = await maybe_async(processor(value))
                except Skip:
                    pass
                else:
                    yield value
                task.local(PendingRows).keep()
                task.local(PendingSends).keep(task)
                await turn.give_way()
            self._set_current_event(None)
            current_task.set(None)
            finished.set_result(None)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError(
            "take, group_by, through and noack cannot commit with an event's offset; keep values "
            "in a table, or send them with their new key to a topic that another agent reads"
        )

    take = take_events = take_with_timestamp = noack_take = noack = _refuse
    group_by = through = _refuse


class AgentFailed(Exception):
    """An agent's function raised. This carries the error, and the event that it was on."""

    def __init__(self, error: BaseException, event: Event | None) -> None:
        self.error = error
        self.event = event  # None if it failed outside its loop.


class Actor:
    """One running instance of an agent's function.

    It is started by its first event, and again after a failure.
    """

    _stream: Stream

    def __init__(self, agent: faust.Agent) -> None:
        self._agent = agent
        self._running: asyncio.Task[None] | None = None

    async def work(self, task: Task, events: Iterator[Event]) -> None:
        """Returns when all are finished. After AgentFailed, `events` holds those not yet begun."""
        if self._running is None or self._running.done():
            self._stream = Stream(self._agent.channel, app=self._agent.app, loop=self._agent.loop)
            self._running = asyncio.create_task(self._run(), name=self._agent.name)
        finished = self._stream.offer(task, events)
        try:
            await asyncio.wait([finished, self._running], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self.stop()
            raise
        if not finished.done():
            error = None if self._running.cancelled() else self._running.exception()
            error = error or RuntimeError("it returned; an agent must loop for ever")
            raise AgentFailed(error, self._stream.current_event)

    async def stop(self) -> None:
        running, self._running = self._running, None
        await cancel([running] if running else [])

    async def _run(self) -> None:
        current_task.set(None)
        body: Any = self._agent.actor_from_stream(self._stream)
        await (body if isinstance(body, Awaitable) else self._agent._slurp(body, aiter(body)))
