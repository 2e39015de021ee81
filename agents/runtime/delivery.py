"""Hands events to a Faust agent, and learns for each whether the agent finished it or failed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

import faust
from faust.exceptions import Skip
from mode.utils.futures import maybe_async

from agents.runtime.channels import BatchTopic, PendingSends, Topic
from agents.runtime.failures import describe
from agents.runtime.stage import Stage
from agents.runtime.tables import Loans
from agents.runtime.task import Batch, Record, Task, current_task
from clients.kafka import KafkaUnavailable
from models.faults import UserError

log = logging.getLogger("headwater")

Event = faust.EventT[Any]


class Stream(faust.Stream[Any]):
    """An event is finished when the agent comes back for the next."""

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
                task.local(Loans).keep()
                task.local(PendingSends).keep(task)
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


class _AgentFailed(Exception):
    """Holds the agent's own exception as its cause."""


class Agent(faust.Agent):
    """Runs one event at a time. It is started by its first event, and again after a failure."""

    _actor: asyncio.Task[Any] | None = None
    _stream: Stream
    _last_problem = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._turn = asyncio.Lock()

    async def on_start(self) -> None:
        pass

    async def on_stop(self) -> None:
        await self._stop_actor()

    def cancel(self) -> None:
        pass

    async def ask_nowait(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError("an agent cannot be asked for a reply; have it send to a topic")

    async def deliver(self, batch: Batch, stage: Stage) -> None:
        channel: Any = self.channel
        async with self._turn:
            if isinstance(channel, BatchTopic):
                await self._deliver_whole(channel, batch)
            else:
                await self._deliver_each(channel, batch, stage)

    async def _deliver_whole(self, channel: BatchTopic, batch: Batch) -> None:
        try:
            await self._run(batch.task, iter([channel.batch_event(batch)]))
        except _AgentFailed as failure:
            raise failure.__cause__ or failure from None

    async def _deliver_each(self, channel: Topic, batch: Batch, stage: Stage) -> None:
        source = f"agent:{self.name}"
        record: Record | None = None

        def decode() -> Iterator[Event]:
            nonlocal record
            for record in batch.records:
                try:
                    decoded = list(channel.events(batch, record))
                except Exception as error:
                    stage.dead_letter(batch, record, source, describe(error))
                else:
                    yield from decoded

        events = decode()
        while batch.records:
            try:
                await self._run(batch.task, events)
                return
            except _AgentFailed as failure:
                error, event = failure.__cause__ or failure, self._stream.current_event
            # With no event in hand it failed in its set-up, and would fail every one.
            if event is None or record is None or isinstance(error, KafkaUnavailable | MemoryError):
                raise UserError(f"the agent {self.name} cannot run: {describe(error)}") from error
            batch.task.local(Loans).discard()
            batch.task.local(PendingSends).sends.clear()
            stage.dead_letter(batch, record, source, describe(error), channel.payload_of(event))
            self._log_once(error)

    async def _run(self, task: Task, events: Iterator[Event]) -> None:
        if self._actor is None or self._actor.done():
            self._stream = Stream(self.channel, app=self.app, loop=self.loop)
            self._actor = asyncio.create_task(self._act(self._stream))
        finished = self._stream.offer(task, events)
        try:
            await asyncio.wait([finished, self._actor], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self._stop_actor()
            raise
        if not finished.done():
            error = None if self._actor.cancelled() else self._actor.exception()
            raise _AgentFailed from error or RuntimeError(
                "it returned; an agent must loop for ever"
            )

    async def _act(self, stream: Stream) -> None:
        current_task.set(None)
        actor: Any = self.actor_from_stream(stream)
        await (actor if isinstance(actor, Awaitable) else self._slurp(actor, aiter(actor)))

    async def _stop_actor(self) -> None:
        if actor := self._actor:
            self._actor = None
            actor.cancel()
            with suppress(Exception):
                await asyncio.wait([actor])

    def _log_once(self, error: BaseException) -> None:
        if (kind := type(error).__name__) != self._last_problem:
            log.error("the agent %s failed; its event is a dead letter", self.name, exc_info=error)
        self._last_problem = kind
