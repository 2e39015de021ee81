"""A plugin's agent, which gets one event at a time.

What an event changes and sends is kept when the agent comes back for the next. If the agent raises,
that is all undone, the event becomes a dead letter, and the agent is started again.
"""

import logging
from collections.abc import Awaitable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

from faust.types import TP

from agents.plugins import refusals
from agents.plugins.channels import TopicChannel, message_of, payload_of
from agents.plugins.closing import WindowCloser
from agents.plugins.events import PluginEvent, origin_of
from agents.plugins.held import HeldEvents
from agents.plugins.idle import AgentLines
from agents.plugins.losses import failed_event, give_up, late_event
from agents.plugins.sending import PendingSends
from agents.plugins.streams import NOT_THE_EVENTS_FAULT, PluginStream
from agents.plugins.windows import LateWrites
from agents.runtime.actor import Actor, AgentFailed
from agents.runtime.delivery import Agent
from agents.runtime.failures import describe
from agents.runtime.rows import PendingRows
from agents.runtime.stage import Stage
from agents.runtime.task import Batch, Task
from clients.kafka import KafkaUnavailable
from models.faults import UserError
from models.problems import Problem
from models.readings import Beat

log = logging.getLogger("headwater")


class PluginAgent(Agent):
    """A Faust agent whose events each commit whole, or become a dead letter."""

    app: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.legs: Sequence[TopicChannel] = ()  # Known once its function has read its stream.
        # Idle time would close windows ahead of the events that `take` holds.
        self.takes_groups = False
        self._last_problem = ""

    def new_stream(self, **options: Any) -> PluginStream:
        stream = PluginStream(self, **options)
        if not self.use_reply_headers:
            stream.add_processor(self._maybe_unwrap_reply_request)
        return stream

    def test_context(self, *, on_error: Any = None) -> Any:  # type: ignore[override]
        return self.app.test_agent(self, on_error)

    async def ask_nowait(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError(refusals.ASK)

    async def send(self, *, reply_to: Any = None, correlation_id: Any = None, **it: Any) -> Any:
        if reply_to:
            request = it.get("key"), it.get("value"), reply_to, correlation_id, it.get("headers")
            it["value"], it["headers"] = self._create_req(*request)
        return await self.channel.send(**it)

    async def find_legs(self) -> None:
        """Runs the function until it reads its stream, for only then are its topics known."""
        try:
            await self._idle[-1].start()
        except AgentFailed as failure:
            raise self._cannot_run(failure.error) from failure.error
        if self.isolated_partitions:
            await self._idle[-1].close()

    def confirm_legs(self, channels: Sequence[TopicChannel]) -> None:
        if self.legs and [it.topics for it in self.legs] != [it.topics for it in channels]:
            raise UserError("call group_by and through before the loop, and the same each time")
        self.legs = self.legs or channels

    def channel_of(self, topic: str) -> TopicChannel | None:
        return next((channel for channel in self.legs if topic in channel.topics), None)

    async def deliver(self, batch: Batch, stage: Stage) -> None:
        if batch.records or HeldEvents.of(batch.task).holds(self.name):
            await super().deliver(batch, stage)

    def keep(self, task: Task, passed: Sequence[PluginEvent]) -> Awaitable[None] | None:
        """Keeps what the events in hand did. Returns the closing of any windows that are due.

        The `passed` events move the tables' clocks on, even if the agent used no table for them.
        """
        for table in self.app.expiring_tables:
            table.pass_time(task, passed)
        task.local(PendingRows).keep()
        task.local(PendingSends, task).keep()
        if not self.app.expiring_tables:
            return None
        for event, table, reason in task.local(LateWrites).take():
            self._dead_letter(task, late_event(self.name, table), reason, event)
        closer: WindowCloser = self.app.closer_of(task)
        return closer.close_due() if closer.is_due() else None

    def give_up(self, task: Task, events: Sequence[PluginEvent], error: BaseException) -> None:
        task.local(PendingRows).discard()
        task.local(PendingSends, task).discard()
        for event in events:
            self._dead_letter(task, failed_event(self.name, error), describe(error), event)
        self._log_once(error, "its event is a dead letter")

    async def _work(self, actor: Actor, batch: Batch) -> None:
        task, events = batch.task, self._events(batch)
        if self.isolated_partitions:
            actor = task.local(_Isolated).actor(self, TP(batch.topic, batch.partition))
        while True:
            try:
                return await actor.work(task, events)
            except AgentFailed as failure:
                error, failed = failure.error, failure.events
            # With no event in hand it failed in its set-up, and would fail every one.
            if not failed or isinstance(error, NOT_THE_EVENTS_FAULT):
                raise self._cannot_run(error) from error
            self.give_up(task, failed, error)

    def _events(self, batch: Batch) -> Iterator[PluginEvent]:
        task, topic, partition = batch.task, batch.topic, batch.partition
        for stored in HeldEvents.of(task).take_restored(self.name):
            try:
                if (source := self.channel_of(stored.topic)) is None:
                    raise UserError(f"it was held by take, and {stored.topic} is no longer read")
                event = source.event(stored.message(), stored.origin)
            except Exception as error:
                self._undecodable(task, stored.message(), error)
            else:
                yield event
        channel, origin = self.channel_of(topic), origin_of(self.name, topic, partition)
        assert channel is not None
        for record in batch.records:
            try:
                decoded = list(channel.events(topic, partition, record, origin))
            except Exception as error:
                self._undecodable(task, message_of(topic, partition, record), error)
                continue
            for each in decoded:
                if not isinstance(each, Beat):
                    yield each
                elif self.app.expiring_tables and not self.takes_groups:
                    self._listen(task, each, origin)

    def _listen(self, task: Task, beat: Beat, reader: str) -> None:
        """Runs when the events before the heartbeat are finished, and none after it is begun."""
        lines = task.share(AgentLines.share_name(self.name), lambda _: AgentLines())
        lines.take(beat, reader, [table.rows_of(task).idle for table in self.app.expiring_tables])

    def _undecodable(self, task: Task, message: Any, error: Exception) -> None:
        event = PluginEvent(self.app, None, None, None, message)
        self._dead_letter(task, failed_event(self.name, error), describe(error), event)

    def _dead_letter(self, task: Task, problem: Problem, reason: str, event: PluginEvent) -> None:
        place = event.message.topic, event.message.partition, event.message.offset
        give_up(task, self.app.own_topics, problem, reason, payload_of(event), *place)

    def _cannot_run(self, error: BaseException) -> UserError:
        """Without a plugin's own text, which may hold a secret, since this reaches pagers."""
        self._log_once(error, "it is started again")
        is_ours = isinstance(error, KafkaUnavailable | UserError)
        why = describe(error) if is_ours else type(error).__name__
        return UserError(f"the agent {self.name} cannot run: {why}")

    def _log_once(self, error: BaseException, outcome: str) -> None:
        if (kind := type(error).__name__) != self._last_problem:
            log.error("the agent %s failed; %s", self.name, outcome, exc_info=error)
        self._last_problem = kind


class _Isolated:
    """A task's own instances of the agents with `isolated_partitions`, which end with the task."""

    def __init__(self) -> None:
        self._actors: dict[tuple[str, TP], Actor] = {}

    def actor(self, agent: PluginAgent, tp: TP) -> Actor:
        if (agent.name, tp) not in self._actors:
            new_stream = partial(agent.new_stream, active_partitions={tp})
            self._actors[agent.name, tp] = Actor(agent, new_stream)
        return self._actors[agent.name, tp]

    async def close(self) -> None:
        for actor in self._actors.values():
            await actor.close()
