"""What a plugin sends: checked, and held until the event that sent it has succeeded."""

import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from faust.types import FutureMessage
from mode.utils.futures import maybe_async

from agents.runtime.task import Task
from models.kafka_record import Headers

log = logging.getLogger("headwater")

# Kafka's own default. One record that it refuses would fail the whole transaction, for ever.
MOST_AHEAD_S = 3600


class Send(NamedTuple):
    """One record, as `Task.send` takes it."""

    topic: str
    key: bytes | None
    value: bytes | None
    partition: int | None = None
    headers: Headers = []  # noqa: RUF012 (Never changed.)
    time_ms: int | None = None

    @classmethod
    def of(cls, topic: str, future: FutureMessage) -> "Send":
        message: Any = future.message
        for part in (message.key, message.value):
            if not isinstance(part, bytes | None):
                raise TypeError(
                    f"a {type(part).__name__} cannot be sent to {topic} as it is; give text, or "
                    "set the topic's key_serializer or value_serializer to 'json'"
                )
        headers, time_ms = header_pairs(message.headers), _time_ms(message.timestamp)
        return cls(topic, message.key, message.value, message.partition, headers, time_ms)


class PendingSends:
    """What one event has sent. It joins the transaction only if the event succeeds."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._sends: list[tuple[Send, FutureMessage | None]] = []
        self._to_confirm: list[FutureMessage] = []

    def add(self, send: Send, future: FutureMessage | None = None) -> int:
        """Returns its partition."""
        task, (topic, key, value, partition, headers, time_ms) = self._task, send
        task.destinations.check_size(topic, key, value, headers)
        if partition is None:
            partition = task.partition_for(topic, key)
        elif not 0 <= partition < task.destinations[topic].partitions:
            raise ValueError(f"the topic {topic} has no partition {partition}")
        self._sends.append((Send(topic, key, value, partition, headers, time_ms), future))
        return partition

    def keep(self) -> None:
        for send, future in self._sends:
            self._task.send(*send)
            if future is not None and future.message.callback:
                self._to_confirm.append(future)
        self._sends.clear()

    def discard(self) -> None:
        self._sends.clear()

    async def after_commit(self) -> None:
        committed, self._to_confirm = self._to_confirm, []
        for future in committed:
            await call_back(future)


async def call_back(future: FutureMessage) -> None:
    """The record is in Kafka, so a failure here must not have it sent again."""
    try:
        if callback := future.message.callback:
            await maybe_async(callback(future))
    except Exception:
        log.exception("the callback of a send failed")


def header_pairs(headers: Any) -> Headers:
    if not headers:
        return []
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    return [(str(k), v if isinstance(v, bytes | None) else str(v).encode()) for k, v in pairs]  # type: ignore[misc]


def _time_ms(timestamp: float | None) -> int | None:
    if timestamp is None:
        return None
    if not (isinstance(timestamp, int | float) and 0 <= timestamp < time.time() + MOST_AHEAD_S):
        raise ValueError(
            f"Kafka would refuse the timestamp {timestamp!r}; give seconds since 1970, "
            "at most an hour ahead"
        )
    return round(timestamp * 1000)
