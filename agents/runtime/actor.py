"""One run of an agent's function, and the stream that feeds it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple

import faust
from faust.agents.actor import AsyncIterableActor
from faust.agents.agent import _current_agent

from agents.runtime.rows import PendingRows
from agents.runtime.task import Task, current_task
from agents.runtime.turns import Turn, commits
from clients.activity import current_activity
from clients.cancelling import cancel


class OfferedEvents(NamedTuple):
    """Some events of one task, and the future that is set once all are finished."""

    task: Task
    events: Iterator[Any]
    finished: asyncio.Future[None]


class Stream(faust.Stream[Any]):
    """The stream that an agent iterates over, fed one event at a time.

    An event is finished when the agent comes back for the next.
    """

    def __init__(self, agent: faust.Agent, **options: Any) -> None:
        super().__init__(agent.channel, app=agent.app, **options)
        self.in_hand: Sequence[Any] = ()  # The events that the agent has yet to finish.
        self.is_read: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._offers: asyncio.Queue[OfferedEvents] = asyncio.Queue()
        self._offer: OfferedEvents | None = None

    def offer(self, task: Task, events: Iterator[Any]) -> asyncio.Future[None]:
        finished = asyncio.get_running_loop().create_future()
        self._offers.put_nowait(OfferedEvents(task, events, finished))
        return finished

    async def __aiter__(self) -> AsyncIterator[Any]:
        while True:
            offer = await self._open_offer()
            for event in offer.events:
                self.in_hand = (event,)
                yield event.value
                offer.task.local(PendingRows).keep()
                await self._turn.give_way()
            self._close_offer(offer)

    async def _open_offer(self) -> OfferedEvents:
        """It is the same as before if the agent left its loop, and has begun another."""
        if not self.is_read.done():
            self.is_read.set_result(None)
        if self._offer is None:
            self._offer = await self._offers.get()
            await commits.let_finish()
            self._turn = Turn()
        current_task.set(self._offer.task)
        current_activity.set(self._offer.task.activity)
        return self._offer

    def _close_offer(self, offer: OfferedEvents) -> None:
        self.in_hand, self._offer = (), None
        current_task.set(None)
        offer.finished.set_result(None)


class AgentFailed(Exception):
    """An agent's function raised. This carries the error, and the events that it was on."""

    def __init__(self, error: BaseException, events: Sequence[Any]) -> None:
        self.error = error
        self.events = events  # None of them if it failed outside its loop.


class Actor:
    """One running instance of an agent's function.

    It is started when it is first needed, and again after a failure.
    """

    stream: Stream

    def __init__(self, agent: faust.Agent, new_stream: Callable[[], Stream]) -> None:
        self._agent = agent
        self._new_stream = new_stream
        self._running: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Returns once the function has begun to read its stream."""
        running = self._run_once()
        await self._wait_for(self.stream.is_read, running)

    async def work(self, task: Task, events: Iterator[Any]) -> None:
        """Returns when all are finished. After AgentFailed, `events` holds those not yet begun."""
        running = self._run_once()
        await self._wait_for(self.stream.offer(task, events), running)

    async def close(self) -> None:
        running, self._running = self._running, None
        await cancel([running] if running else [])

    def _run_once(self) -> asyncio.Task[None]:
        if self._running is None or self._running.done():
            self.stream = self._new_stream()
            self._running = asyncio.create_task(self._run(), name=self._agent.name)
        return self._running

    async def _wait_for(self, done: asyncio.Future[None], running: asyncio.Task[None]) -> None:
        try:
            await asyncio.wait([done, running], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self.close()
            raise
        if not done.done():
            error = None if running.cancelled() else running.exception()
            error = error or RuntimeError("it returned; an agent must loop for ever")
            raise AgentFailed(error, self.stream.in_hand)

    async def _run(self) -> None:
        current_task.set(None)
        _current_agent.set(self._agent)
        body: Any = self._agent.fun(self.stream)
        if isinstance(body, Awaitable):
            await body
        else:
            yielding: Any = AsyncIterableActor(self._agent, self.stream, body)
            await self._agent._slurp(yielding, body)
