"""`agent.test_context()`: an agent with its real stream and tables, and no Kafka."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

from aiokafka import TopicPartition
from faust.types import Message
from mode.utils.futures import maybe_async

from agents.plugins.agent import PluginAgent
from agents.plugins.channels import TopicChannel
from agents.plugins.clocks import Lane
from agents.plugins.closing import WindowCloser
from agents.plugins.events import PluginEvent
from agents.plugins.held import HeldEvents
from agents.plugins.sending import PendingSends, Send, header_pairs
from agents.plugins.streams import Leg, PluginStream
from agents.runtime.actor import AgentFailed
from agents.runtime.rows import PendingRows
from agents.runtime.task import Task
from clients.kafka.outbox import Destination, Destinations
from models.problems import Problem
from models.topics import MAX_RECORD_BYTES

_ORIGIN = "test"


class _AnyTopics(Destinations):
    """Says that every topic exists, with as many partitions as the config gives."""

    partitions = 1

    def __contains__(self, topic: object) -> bool:
        return True

    def __missing__(self, topic: str) -> Destination:
        return Destination(self.partitions, MAX_RECORD_BYTES)


class _RaisingCloser(WindowCloser):
    """Lets a test see what `on_window_close` raises."""

    def give_up(self, table: Any, key: bytes, value: bytes, error: Exception) -> None:
        raise error


class LocalTask(Task):
    """The one task of a unit test, which has every key and keeps what is sent."""

    def __init__(self, app: Any) -> None:
        kafka, topics = app.shared.config.kafka, _AnyTopics()
        topics.partitions = kafka.partitions
        super().__init__(kafka, "", TopicPartition("", 0), topics, Counter(), "")
        self.sent: list[Send] = []
        self._app = app

    def closer(self) -> WindowCloser:
        return self.local(_RaisingCloser, self._app, self, [Lane([_ORIGIN], [])])

    def send(self, *send: Any, **options: Any) -> None:
        self.sent.append(Send(*send, **options))

    def _new_producer(self) -> None:
        return None


class _LocalStream(PluginStream):
    """A stream whose legs follow each other at once."""

    async def _pass_on(self, task: Task, leg: Leg, event: PluginEvent) -> bool:
        for each in self._legs:
            if not await each.passes(event):
                return False
            if each.new_key and each.target is not None:
                event.message.key = each.target.dump_key(
                    await maybe_async(each.new_key(event.value))
                )
                event.key = each.target.schema.loads_key(self.app, event.message)
        return True


class AgentUnderTest(PluginAgent):
    """What `test_context` gives: `put` an event, and look at `results`, `sent` and the tables."""

    def __init__(
        self, agent: PluginAgent, task: LocalTask, on_error: Callable[..., Any] | None = None
    ) -> None:
        options = {"name": agent.name, "channel": agent.channel, "sink": agent.info()["sink"]}
        super().__init__(agent.fun, app=agent.app, use_reply_headers=True, **options)
        self.results: dict[int, Any] = {}  # What it yielded, or else what it was given.
        self.late: list[PluginEvent] = []
        self.sent = task.sent = []
        self._task, self._report_to = task, on_error
        self._offset = 0
        self._yields = False
        self._working = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None

    def new_stream(self, **options: Any) -> PluginStream:
        return _LocalStream(self, **options)

    async def __aenter__(self) -> Self:
        await self._checked(self._idle[0].start())
        return self

    async def __aexit__(
        self, exc_type: Any = None, exc_val: Any = None, exc_tb: Any = None
    ) -> None:
        try:
            if exc_type is None and HeldEvents.of(self._task).holds(self.name):
                HeldEvents.of(self._task).due[self.name] = 0
                await self._offer([])
        finally:
            if self._timer:
                self._timer.cancel()
            HeldEvents.of(self._task).release(self.name)
            await self.on_stop()

    async def put(
        self,
        value: Any = None,
        key: Any = None,
        partition: int | None = None,
        timestamp: float | None = None,
        headers: Any = None,
        *,
        reply_to: Any = None,
        correlation_id: str | None = None,
        wait: bool = True,
    ) -> PluginEvent:
        """Returns when the agent has finished the event, and raises what the agent raises."""
        if reply_to:
            value, headers = self._create_req(key, value, reply_to, correlation_id, headers)
        channel: TopicChannel = self.legs[0]
        when, pairs = time.time() if timestamp is None else timestamp, header_pairs(headers)
        place = channel.topics[0], partition or 0, self._offset
        message = Message(*place, when, 0, pairs, key, value, None, 0, 0)
        event = PluginEvent(self.app, key, value, pairs, message)
        event.origin, self._offset = _ORIGIN, self._offset + 1
        await self._offer([event])
        if not self._yields:
            self.results[message.offset] = value
        return event

    def give_up(self, task: Task, events: Sequence[PluginEvent], error: BaseException) -> None:
        raise error

    async def _slurp(self, res: Any, it: Any) -> None:
        self._yields = True
        await super()._slurp(res, it)

    async def _delegate_to_sinks(self, value: Any) -> None:
        self.results[len(self.results)] = value
        await super()._delegate_to_sinks(value)

    def _dead_letter(self, task: Task, problem: Problem, reason: str, event: PluginEvent) -> None:
        self.late.append(event)

    async def _offer(self, events: list[PluginEvent]) -> None:
        task = self._task
        async with self._working:
            task.local(PendingRows).keep()  # What the test itself has put in the tables.
            task.agent = self.name
            try:
                await self._checked(self._idle[0].work(task, iter(events)))
            finally:
                task.agent = None
            await task.local(PendingSends, task).after_commit()
        self._wake_when_due()

    def _wake_when_due(self) -> None:
        def wake() -> None:
            self._timer, self._waking = None, asyncio.ensure_future(self._offer([]))

        wait_s = HeldEvents.of(self._task).due[self.name] - time.monotonic()
        if self._timer is None and wait_s < float("inf"):
            self._timer = asyncio.get_running_loop().call_later(wait_s, wake)

    async def _checked(self, work: Awaitable[None]) -> None:
        try:
            await work
        except AgentFailed as failure:
            self._task.local(PendingRows).discard()
            self._task.local(PendingSends, self._task).discard()
            if self._report_to:
                await self._report_to(self, failure.error)
            raise failure.error from None
