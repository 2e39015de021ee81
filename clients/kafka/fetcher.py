"""One stage's fetching: a queue of committed records for each partition that a task reads.

It stands apart from the consumer group, so a rebalance does not stop the tasks that stay.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import FetchError
from aiokafka.errors import KafkaError

from clients.kafka.connections import client_options
from clients.kafka.leaders import ELECTION_S, Leaders
from clients.kafka.records import Fetched, Offsets, committed_in
from models.config.system import Kafka

_PARTITION_BYTES = 512 * 1024
_QUEUED_RECORDS = 500
_FRESH_MS = 3_000


@dataclass(slots=True)
class _Queue:
    """What has been fetched for one partition, and the callback that wakes its task."""

    wake: Callable[[], None]
    items: deque[Fetched | BaseException] = field(default_factory=deque)


class Fetcher:
    """One stage's `read_committed` consumer, which fills a queue for each open partition."""

    def __init__(self, settings: Kafka, rest_s: Callable[[], float]) -> None:
        """Once all partitions are caught up it rests, so that each fetch brings a fair batch."""
        self.consumer = AIOKafkaConsumer(
            **client_options(settings),
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            fetch_max_wait_ms=500,
            max_partition_fetch_bytes=_PARTITION_BYTES,
            fetch_max_bytes=8 * _PARTITION_BYTES,
            consumer_timeout_ms=1_000,
        )
        self.ends: Offsets = {}
        self._rest_s = rest_s
        self._leaders = Leaders(settings, ELECTION_S)  # For the parts of large records.
        self._queues: dict[TopicPartition, _Queue] = {}

    async def assign(self, partitions: Iterable[TopicPartition]) -> None:
        self.consumer.assign(list(partitions))
        for tp in self.consumer.assignment():
            self.consumer.seek(tp, 0)
            self.consumer.pause(tp)
        await self.refresh_ends()

    async def refresh_ends(self) -> None:
        """A partition whose task is blocked is not fetched, so its lag has to be asked for."""
        self.ends = await self.consumer.end_offsets(list(self.consumer.assignment()))

    def open(self, tp: TopicPartition, offset: int, wake: Callable[[], None]) -> None:
        self._queues[tp] = _Queue(wake)
        self.consumer.seek(tp, offset)
        self.consumer.resume(tp)

    def close(self, tp: TopicPartition) -> None:
        if self._queues.pop(tp, None):
            self.consumer.seek(tp, 0)
            self.consumer.pause(tp)

    async def disconnect(self) -> None:
        await self._leaders.close()

    async def take(self, tp: TopicPartition) -> Fetched | None:
        items = self._queues[tp].items
        if not items:
            return None
        fetched = items.popleft()
        if isinstance(fetched, BaseException):
            raise fetched
        if self._collect(tp):
            self._fetch_again()
        if fetched.has_heads:
            reached = fetched.next_offset
            await self._leaders.join(tp, fetched)
            if fetched.next_offset < reached:
                self.open(tp, fetched.next_offset, self._queues[tp].wake)
        return fetched

    def is_caught_up(self, tp: TopicPartition, position: int) -> bool:
        state = self._state(tp)
        fresh = time.time() * 1000 - (state.timestamp or 0) < _FRESH_MS
        return bool(fresh and position >= state.lso)

    async def run(self) -> None:
        inner = self.consumer._fetcher
        loop = asyncio.get_running_loop()
        while not inner.error_future.done():
            collected = [self._collect(tp) for tp in list(inner._records)]
            if collected and all(fetched and fetched.at_end for fetched in collected):
                loop.call_later(self._rest_s(), self._fetch_again)
            elif any(collected):
                self._fetch_again()
            arrived = inner._create_fetch_waiter()
            await asyncio.wait([arrived, inner.error_future], return_when=asyncio.FIRST_COMPLETED)
        raise KafkaError("fetching stopped")

    def _fetch_again(self) -> None:
        inner = self.consumer._fetcher
        inner._notify(inner._wait_consume_future)

    def _state(self, tp: TopicPartition) -> Any:
        return self.consumer._subscription.subscription.assignment.state_value(tp)

    def _collect(self, tp: TopicPartition) -> Fetched | None:
        """What is left with aiokafka stops it from fetching more of that partition."""
        waiting, queue = self.consumer._fetcher._records, self._queues.get(tp)
        if tp not in waiting or (queue and _is_full(queue)):
            return None
        result = waiting.pop(tp)
        response: Any = getattr(result, "_partition_records", None)
        if response:
            response._records_iterator = None  # A cycle, which would keep the fetched bytes alive.
        if queue is None:
            return None
        queue.wake()
        if isinstance(result, FetchError):
            queue.items.append(result._error)
            return None
        if not result.check_assignment(tp):
            return None
        state, start = self._state(tp), response.next_fetch_offset
        fetched = committed_in(
            tp, response._records, response._aborted_transactions, start, state.lso
        )
        state.consumed_to(fetched.next_offset)
        if queue.items and isinstance(last := queue.items[-1], Fetched):
            last.extend(fetched)
        else:
            queue.items.append(fetched)
        return fetched


def _is_full(queue: _Queue) -> bool:
    last = queue.items[-1] if queue.items else None
    if not isinstance(last, Fetched):
        return last is not None
    many = last.next_offset - last.first_offset > _QUEUED_RECORDS
    return not last.at_end or many or last.size > _PARTITION_BYTES
