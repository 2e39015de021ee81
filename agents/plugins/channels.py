"""Faust topics that turn records into events, and send within the current task's transaction."""

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, Protocol

import faust
from faust.streams import current_event
from faust.types import TP, FutureMessage, Message, ModelT, RecordMetadata
from faust.utils import json

from agents.plugins import STAGE, refusals
from agents.plugins.events import PluginEvent, origin_header, take_origin
from agents.plugins.sending import PendingSends, Send, call_back
from agents.runtime.task import Task, current_task
from models.faults import UserError
from models.kafka_record import KafkaRecord
from models.outputs import to_json
from models.readings import Beat

Events = Iterator[PluginEvent | Beat]


class TopicChannel(faust.Topic):
    """`app.topic(...)`: one event for each record, decoded by Faust's own serializers."""

    stage = STAGE
    app: Any

    def events(self, topic: str, partition: int, record: KafkaRecord, origin: str) -> Events:
        message = message_of(topic, partition, record)
        yield self.event(message, take_origin(message, origin) if message.headers else origin)

    def event(self, message: Message, origin: str) -> PluginEvent:
        """Of a message whose value is as `stored_value` gives it."""
        value, item = (None, None) if message.value is None else self.load_value(message)
        event = PluginEvent(self.app, self._load_key(message), value, message.headers, message)
        event.origin, event.item = origin, item
        return event

    def load_value(self, message: Message) -> tuple[Any, Any]:
        """The event's value, and its `item`."""
        return self.schema.loads_value(self.app, message), None

    def stored_value(self, event: PluginEvent) -> bytes | None:
        """An event's value, to be read back from another topic or from a task's state."""
        return event.message.value

    def dump_key(self, key: Any) -> bytes | None:
        """A key that `group_by` has found. Kafka takes only bytes, so a number goes as JSON."""
        is_raw = (self.schema.key_serializer or self.app.conf.key_serializer) == "raw"
        if is_raw and not isinstance(key, str | bytes | None):
            return (
                key.dumps(serializer="json")
                if isinstance(key, ModelT)
                else json.dumps(key).encode()
            )
        stored: bytes | None = self.prepare_key(key, None)[0]
        return stored

    def relayed_value(self, event: PluginEvent) -> bytes | None:
        """The value with which `through` or `group_by` sends an event here."""
        if event.item is None:
            return event.message.value
        stored: bytes | None = self.prepare_value(event.value, None)[0]
        return stored

    async def declare(self) -> None:
        await self.app.declare(self)

    async def publish_message(self, fut: FutureMessage, wait: bool = False) -> Any:
        await self.app.declare(self)
        if task := _working_task():
            return self._send_in_task(task, fut)
        send = self._send_of(fut)
        written = await self.app.send_now(send)
        _set_sent(fut, send.topic, written.partition, written.offset)
        await call_back(fut)
        return fut

    def send_soon(
        self, *, force: bool = False, eager_partitioning: bool = False, **message: Any
    ) -> Any:
        if not ((task := _working_task()) and self.get_topic_name() in task.destinations):
            raise UserError(refusals.SEND_SOON)
        return self._send_in_task(task, self.as_future_message(**message))

    def derive_topic(self, **options: Any) -> Any:
        return self.app.note_topic(super().derive_topic(**options))

    def __aiter__(self) -> NoReturn:
        raise UserError(refusals.OWN_STREAM)

    def _load_key(self, message: Message) -> Any:
        return self.schema.loads_key(self.app, message)

    def _send_of(self, fut: FutureMessage) -> Send:
        message = fut.message
        self.app.on_produce_message.send(
            key=message.key,
            value=message.value,
            partition=message.partition,
            timestamp=message.timestamp,
            headers=message.headers,
        )
        return Send.of(self.get_topic_name(), fut)

    def _send_in_task(self, task: Task, fut: FutureMessage) -> FutureMessage:
        send = self._send_of(fut)
        if send.topic in self.app.windowed_inputs and isinstance(
            event := current_event(), PluginEvent
        ):
            send.headers.append(origin_header(event, with_time=False))
        return _set_sent(fut, send.topic, task.local(PendingSends, task).add(send, fut), -1)


class Items(Protocol):
    """The readings, alerts or rows that a plugin wants of one of Headwater's own topics."""

    def unpack(self, stored: bytes) -> Iterable[tuple[str, int, str, Any] | Beat]:
        """Each one's key, its time, who sent it, and the item. Heartbeats come in their places."""

    def record(self, item: Any) -> Any: ...
    def encode(self, item: Any) -> bytes: ...
    def decode(self, stored: bytes) -> Any: ...


class UnpackingTopic(TopicChannel):
    """One of our own topics, where a record holds any number of the wanted items."""

    items: Items

    def events(self, topic: str, partition: int, record: KafkaRecord, origin: str) -> Events:
        offset = record.offset
        for each in self.items.unpack(record.value or b""):
            if isinstance(each, Beat):
                yield each
                continue
            key, time_ms, sender, item = each
            message = Message(
                topic, partition, offset, time_ms / 1000, 0, [], key.encode(), None, None
            )
            event = PluginEvent(self.app, key, self.items.record(item), None, message)
            event.origin, event.item = sender + origin, item
            yield event

    def load_value(self, message: Message) -> tuple[Any, Any]:
        item = self.items.decode(message.value or b"")
        return self.items.record(item), item

    def stored_value(self, event: PluginEvent) -> bytes | None:
        return self.items.encode(event.item)

    def derive_topic(self, **options: Any) -> NoReturn:
        raise UserError(refusals.UNTYPED_COPY)

    def _load_key(self, message: Message) -> Any:
        return (message.key or b"").decode()

    def _send_of(self, fut: FutureMessage) -> NoReturn:
        raise UserError("a feed or a rule cannot be sent to; name your topic in a `kafka` source")


class RepartitionTopic(TopicChannel):
    """The topic of one `group_by`, whose values are read back as its source's were."""

    source: TopicChannel

    def load_value(self, message: Message) -> tuple[Any, Any]:
        return self.source.load_value(message)

    def relayed_value(self, event: PluginEvent) -> bytes | None:
        return self.source.stored_value(event)

    def derive_topic(self, **options: Any) -> Any:
        return self.source.derive_topic(**options)


def message_of(topic: str, partition: int, record: KafkaRecord) -> Message:
    when, headers = record.timestamp / 1000, record.headers
    return Message(
        topic, partition, record.offset, when, 0, headers, record.key, record.value, None
    )


def payload_of(event: PluginEvent) -> bytes:
    """What a dead letter keeps of an event."""
    if event.item is not None:
        return to_json(event.item)
    return event.message.value or b""


def _working_task() -> Task | None:
    """What an agent left running in the background may send when no event is there to commit."""
    task = current_task.get()
    return task if task and task.agent else None


def _set_sent(fut: FutureMessage, topic: str, partition: int, offset: int) -> FutureMessage:
    where = TP(topic, partition)
    fut.set_result(RecordMetadata(topic, partition, where, offset, fut.message.timestamp))
    return fut
