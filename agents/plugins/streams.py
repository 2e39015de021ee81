"""The stream of a plugin's agent, with `group_by`, `through` and `take`.

`group_by` and `through` cut a stream into *legs*. Each leg reads a topic. All but the last send
their events on to the next leg's topic, in the task's transaction, and the last feeds the agent.
"""

import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, Self

from faust.exceptions import Skip
from faust.types.models import FieldDescriptorT
from mode import Seconds, want_seconds
from mode.utils.futures import maybe_async

from agents.plugins import refusals
from agents.plugins.channels import RepartitionTopic, TopicChannel, UnpackingTopic
from agents.plugins.events import PluginEvent, origin_header
from agents.plugins.held import HeldEvents
from agents.plugins.sending import PendingSends, Send, header_pairs
from agents.runtime.actor import Stream
from agents.runtime.task import Task
from clients.kafka import KafkaUnavailable
from models.faults import UserError

REPARTITION_SUFFIX = "-repartition"
NOT_THE_EVENTS_FAULT = (KafkaUnavailable, MemoryError)


class StreamHost(Protocol):
    """What a stream needs of its agent."""

    name: str
    app: Any
    channel: Any
    takes_groups: bool

    def confirm_legs(self, channels: Sequence[TopicChannel]) -> None: ...
    def keep(self, task: Task, passed: Sequence[PluginEvent]) -> Awaitable[None] | None: ...
    def give_up(self, task: Task, events: Sequence[PluginEvent], error: BaseException) -> None: ...


@dataclass(slots=True)
class Leg:
    """The part of a stream that reads one topic."""

    channel: TopicChannel
    filters: list[Callable[[Any], Any]] = field(default_factory=list)
    target: TopicChannel | None = None
    new_key: Callable[[Any], Any] | None = None

    async def passes(self, event: PluginEvent) -> bool:
        for test in self.filters:
            if not await maybe_async(test(event.value)):
                return False
        return True


class PluginStream(Stream):
    """The stream that a plugin's agent iterates over.

    As in Faust, its processors run just before the agent gets a value. A filter that no processor
    comes before runs where it was written.
    """

    app: Any

    def __init__(self, agent: Any, **options: Any) -> None:
        super().__init__(agent, **options)
        self._agent: StreamHost = agent
        self._legs = [Leg(agent.channel)]
        self._is_taken = False

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for _, event in self._arrivals():
            if event is not None:
                if not self._processors:
                    yield event.value
                elif values := await self._processed([event]):
                    yield values[0]

    def filter(self, fun: Any) -> Self:
        if self._processors:
            super().filter(fun)
        else:
            self._legs[-1].filters.append(fun)
        return self

    def echo(self, *channels: Any) -> Self:
        targets = [self.derive_topic(it) if isinstance(it, str) else it for it in channels]

        async def echoing(value: Any) -> Any:
            for target in targets:
                await target.send(value=value)
            return value

        self.add_processor(echoing)
        return self

    def through(self, channel: Any) -> Self:
        return self._relay(self.derive_topic(channel) if isinstance(channel, str) else channel)

    def group_by(
        self, key: Any, *, name: Any = None, topic: Any = None, partitions: Any = None
    ) -> Self:
        is_field = isinstance(key, FieldDescriptorT)
        if topic is None:
            if not (name or is_field):
                raise UserError(refusals.NAMELESS_GROUP)
            topic = self._repartition_topic(name or key.ident, partitions)
        elif partitions:
            raise UserError("group_by cannot take both; give partitions=... to app.topic")
        return self._relay(topic, key.getattr if is_field else key)

    async def take(self, max_: int, within: Seconds) -> AsyncGenerator[Any]:
        async for values in self._groups(max_, within):
            yield _Taken(self, values)

    async def take_events(self, max_: int, within: Seconds) -> AsyncGenerator[Any]:
        async for _ in self._groups(max_, within):
            yield _Taken(self, self.in_hand)

    async def take_with_timestamp(
        self, max_: int, within: Seconds, timestamp_field_name: str
    ) -> AsyncGenerator[Any]:
        async for values in self._groups(max_, within):
            for value, event in zip(values, self.in_hand, strict=True):
                if isinstance(value, dict):
                    value[timestamp_field_name] = event.message.timestamp
            yield _Taken(self, values)

    def noack(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError(refusals.NOACK)

    def combine(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UserError(refusals.JOIN)

    noack_take, _join = noack, combine

    def set_current_event(self, event: PluginEvent | None) -> None:
        self._set_current_event(event)

    def _repartition_topic(self, name: str, partitions: int | None) -> TopicChannel:
        source = self._legs[-1].channel
        named = re.sub(r"[^\w.-]", "_", f"{self._agent.name}-{name}", flags=re.ASCII)
        is_text = isinstance(source, UnpackingTopic) or source.key_type is str
        topic = RepartitionTopic(
            self.app,
            topics=[f"{self.app.conf.id}.{named}{REPARTITION_SUFFIX}"],
            partitions=partitions,
            key_type=str if is_text else None,
            key_serializer=source.key_serializer,
        )
        topic.source = source
        return topic

    def _relay(self, target: Any, new_key: Callable[[Any], Any] | None = None) -> Self:
        if not isinstance(target, TopicChannel) or isinstance(target, UnpackingTopic):
            raise UserError("through and group_by need a topic of your own; give app.topic(NAME)")
        if not any(target.get_topic_name() in leg.channel.topics for leg in self._legs):
            self._legs[-1].target, self._legs[-1].new_key = target, new_key
            self._legs.append(Leg(target))
            self.channel = target
        elif not self.is_read.done():  # Otherwise the agent has merely begun its loop again.
            raise UserError(f"the stream already reads {target}; send it through another topic")
        return self

    async def _arrivals(self) -> AsyncIterator[tuple[Task, PluginEvent | None]]:
        """The events that pass the last leg's filters, and None at the end of each batch."""
        self._agent.confirm_legs([leg.channel for leg in self._legs])
        legs = {topic: leg for leg in self._legs for topic in leg.channel.topics}
        while True:
            offer = await self._open_offer()
            task = offer.task
            await self._finish(task)
            for event in offer.events:
                self.in_hand = (event,)
                self._set_current_event(event)
                leg = legs[event.message.topic]
                if (leg.target is None and not leg.filters) or await self._pass_on(
                    task, leg, event
                ):
                    yield task, event
                await self._finish(task)
            yield task, None
            await self._finish(task)
            self._close_offer(offer)

    async def _pass_on(self, task: Task, leg: Leg, event: PluginEvent) -> bool:
        """Whether the event is for the agent."""
        try:
            if not await leg.passes(event):
                return False
            if leg.target is None:
                return True
            await self._send_on(task, leg, leg.target, event)
        except NOT_THE_EVENTS_FAULT:
            raise
        except Exception as error:
            self._give_up(task, error)
        return False

    async def _send_on(
        self, task: Task, leg: Leg, target: TopicChannel, event: PluginEvent
    ) -> None:
        message = event.message
        key = message.key
        if leg.new_key:
            key = target.dump_key(await maybe_async(leg.new_key(event.value)))
        headers = [*header_pairs(message.headers), origin_header(event, with_time=True)]
        send = Send(target.topics[0], key, target.relayed_value(event), None, headers, None)
        task.local(PendingSends, task).add(send)

    async def _groups(self, most: int, within: Seconds | None) -> AsyncIterator[list[Any]]:
        """The values of each group, whose events are then `in_hand`."""
        agent, within_s = self._agent.name, want_seconds(within) if within else math.inf
        self._is_taken = self._agent.takes_groups = True
        async for task, event in self._arrivals():
            held = HeldEvents.of(task)
            if event is None:
                if time.monotonic() < held.due[agent] and not self.app.shared.is_draining:
                    task.tick_by = min(task.tick_by, held.due[agent])
                    continue
            elif (count := held.add(agent, self._legs[-1].channel, event)) < most:
                if count == 1:
                    held.due[agent] = time.monotonic() + within_s
                continue
            if values := await self._processed(held.release(agent)):
                yield values

    async def _processed(self, events: Sequence[PluginEvent]) -> list[Any]:
        """The values of those that no processor skips, which are then `in_hand`."""
        self.in_hand, values, kept = events, [], []
        for event in events:
            self._set_current_event(event)
            value = event.value
            try:
                for processor in self._processors:
                    value = await maybe_async(processor(value))
            except Skip:
                continue
            values.append(value)
            kept.append(event)
        self.in_hand = kept or events
        return values

    async def _finish(self, task: Task) -> None:
        if self.in_hand:
            self._set_current_event(None)
            try:
                # What `take` holds is yet to be counted, so no window may close ahead of it.
                closing = self._agent.keep(task, () if self._is_taken else self.in_hand)
            except NOT_THE_EVENTS_FAULT:
                raise
            except Exception as error:
                self._give_up(task, error)
            else:
                self.in_hand = ()
                if closing:
                    await closing
        await self._turn.give_way()

    def _give_up(self, task: Task, error: Exception) -> None:
        events, self.in_hand = self.in_hand, ()
        self._agent.give_up(task, events, error)


class _Taken(list[Any]):
    """A group from `take`. As a loop reaches each value, its event becomes the current one."""

    def __init__(self, stream: PluginStream, values: Sequence[Any]) -> None:
        super().__init__(values)
        self._stream = stream
        self._events = list(zip(values, stream.in_hand, strict=True))

    def __iter__(self) -> Iterator[Any]:
        # The agent may have sorted the list.
        by_value = {id(value): event for value, event in self._events}
        for index, value in enumerate(super().__iter__()):
            is_in_place = index < len(self._events) and self._events[index][0] is value
            if event := self._events[index][1] if is_in_place else by_value.get(id(value)):
                self._stream.set_current_event(event)
            yield value
