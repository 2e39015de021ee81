"""Faust topics that turn a batch into events, and send within the current task's transaction."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import faust
from faust.types import TP, FutureMessage, Message, RecordMetadata

from agents.runtime.task import Batch, Task, current_task
from models.kafka_record import Headers, KafkaRecord


class PendingSends:
    """What one event has sent. It joins the transaction only if the event succeeds."""

    def __init__(self) -> None:
        self.sends: list[tuple[str, bytes | None, bytes | None, int, Headers]] = []

    def keep(self, task: Task) -> None:
        for send in self.sends:
            task.send(*send)
        self.sends.clear()


class TopicChannel(faust.Topic):
    """`app.topic(...)`: one event for each record, decoded by Faust's own serializers."""

    stage = "plugins"

    def events(self, batch: Batch, record: KafkaRecord) -> Iterator[faust.EventT[Any]]:
        message = self._message(batch, record)
        key = self.schema.loads_key(self.app, message)
        value = None if record.value is None else self.schema.loads_value(self.app, message)
        yield self.app.create_event(key, value, message.headers, message)

    def payload_of(self, event: faust.EventT[Any]) -> bytes:
        """What a dead letter keeps of an event."""
        return event.message.value or b""

    def _message(self, batch: Batch, record: KafkaRecord) -> Message:
        when = record.timestamp / 1000
        where = (batch.topic, batch.partition, record.offset)
        return Message(*where, when, 0, record.headers, record.key, record.value, None)

    async def publish_message(self, fut: FutureMessage, wait: bool = False) -> Any:
        app: Any = self.app
        topic = self.get_topic_name()
        await app.declare(topic, self.partitions)
        # What an agent left running in the background may send when no event is there to commit.
        if (task := current_task.get()) is None or task.agent is None:
            message = fut.message
            await app.producer.send_and_wait(
                topic, message.key, message.value, message.partition, _headers(fut)
            )
            return _sent(fut, topic, message.partition or 0)
        return self._send_in_task(fut)

    def send_soon(
        self, *, force: bool = False, eager_partitioning: bool = False, **message: Any
    ) -> Any:
        return self._send_in_task(self.as_future_message(**message))

    def _send_in_task(self, fut: FutureMessage) -> FutureMessage:
        task, topic, message = current_task.get(), self.get_topic_name(), fut.message
        if task is None:
            raise RuntimeError("outside an agent's event, use `await topic.send(...)`")
        key: Any = message.key
        value: Any = message.value
        headers = _headers(fut)
        task.destinations.check_size(topic, key, value, headers)
        partition = (
            task.partition_for(topic, key) if message.partition is None else message.partition
        )
        if not 0 <= partition < task.destinations[topic].partitions:
            raise ValueError(f"the topic {topic} has no partition {partition}")
        task.local(PendingSends).sends.append((topic, key, value, partition, headers))
        return _sent(fut, topic, partition)


class UnpackingTopic(TopicChannel):
    """One of our own topics, where a record holds any number of the wanted items."""

    # Gives each item's key, its time, its value as a Record, and how to write it as JSON.
    unpack: Callable[[bytes], Iterable[tuple[str, int, Any, Callable[[], bytes]]]]

    def events(self, batch: Batch, record: KafkaRecord) -> Iterator[faust.EventT[Any]]:
        for key, time_ms, value, as_json in self.unpack(record.value or b""):
            message = self._message(batch, record)
            message.key, message.timestamp = key.encode(), time_ms / 1000
            event: Any = self.app.create_event(key, value, None, message)
            event.as_json = as_json
            yield event

    def payload_of(self, event: Any) -> bytes:
        payload: bytes = event.as_json()
        return payload

    async def publish_message(self, fut: FutureMessage, wait: bool = False) -> Any:
        raise RuntimeError(
            "a feed or a rule cannot be sent to; name your topic in a `kafka` source"
        )


class BatchTopic(TopicChannel):
    """`app.stage(...)`: one event for each batch."""

    def batch_event(self, batch: Batch) -> faust.EventT[Any]:
        message = Message(batch.topic, batch.partition, -1, time.time(), 0, None, None, None, None)
        return self.app.create_event(None, batch, None, message)


def _headers(fut: FutureMessage) -> Headers:
    headers: Any = fut.message.headers or []
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    return [(str(name), v if isinstance(v, bytes) else str(v).encode()) for name, v in pairs]


def _sent(fut: FutureMessage, topic: str, partition: int) -> FutureMessage:
    fut.set_result(RecordMetadata(topic, partition, TP(topic, partition), offset=-1))
    return fut
