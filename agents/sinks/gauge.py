"""Counts the records that a sink owes, and finds the oldest.

Offsets do not tell: a Kafka record holds any number of readings, of any feed. So while a task is
behind, what lies ahead of it is read once more and put through the sink's `from` and `where`.
That gets a small share of the time, and what it has not reached is estimated.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from aiokafka import TopicPartition

from agents.runtime.task import Batch, Task
from agents.runtime.turns import Turn
from clients.kafka.reader import Reader
from models.config.system import Kafka
from models.kafka_record import KafkaRecord
from models.status import Owing

_log = logging.getLogger(__name__)

_EVERY_S = 1.0
_BEHIND_S = 2.0  # A task that has not been at the end of its input for this long is behind.
_COUNTING_S, _COUNTING_WHILE_BLOCKED_S = 0.02, 0.1  # Of each round.
_FETCH_BYTES = 2**17
_MOST_COUNTED = 50_000  # Kafka records of one partition that have something for the sink.


class GaugedTask(Protocol):
    """One task's part of a sink, as the gauge sees it."""

    def in_hand(self) -> Owing:
        """What it has read, and has yet to deliver."""

    def unread_from(self, topic: str) -> int:
        """The offset at which the rest begins."""


class _Counted(NamedTuple):
    offset: int
    written: int
    events: int


@dataclass(slots=True)
class _Ahead:
    """What is counted of one partition, from its task's position up to `end`."""

    start: int = 0
    end: int = 0
    events: int = 0
    records: deque[_Counted] = field(default_factory=deque)
    caught_up_at: float = 0.0
    counted_at: float = 0.0

    def move_to(self, start: int) -> None:
        if start < self.start:  # A refill has gone back.
            self.end, self.events, self.records = start, 0, deque()
        while self.records and self.records[0].offset < start:
            self.events -= self.records.popleft().events
        self.start, self.end = start, max(start, self.end)


class BacklogGauge:
    """Keeps `owing` up to date in each of a worker's tasks for one sink."""

    def __init__(
        self,
        kafka: Kafka,
        topics: Sequence[str],
        tasks: Callable[[], Sequence[Task]],
        events_in: Callable[[Task, str, KafkaRecord], int],
    ) -> None:
        self._reader, self._tasks, self._events_in = Reader(kafka), tasks, events_in
        self._deliveries: dict[Task, GaugedTask] = {}  # A task has none until its first turn.
        self._ahead = defaultdict[Task, dict[str, _Ahead]](lambda: {t: _Ahead() for t in topics})
        self._events, self._offsets = Counter[str](), Counter[str]()  # Ever counted, by topic.

    def note(self, batch: Batch, delivery: GaugedTask) -> None:
        """The delivery is about to take this batch."""
        self._deliveries[batch.task], ahead = delivery, self._ahead[batch.task].get(batch.topic)
        if ahead and batch.caught_up:
            ahead.caught_up_at = time.monotonic()

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_EVERY_S)
                try:
                    await self._measure()
                except Exception:  # It must not stop a worker. The tasks report what they meet.
                    _log.debug("a sink's backlog could not be counted", exc_info=True)
                    for task in self._tasks():
                        task.owing = (task.owing or Owing()) + Owing(exact=False)
                    await self._reader.close()
        finally:
            await self._reader.close()

    async def _measure(self) -> None:
        tasks = self._tasks()
        for task in self._ahead.keys() - tasks:
            self._deliveries.pop(task, None)
            del self._ahead[task]
        behind = {
            tp: (task, ahead)
            for task in tasks
            for topic, ahead in self._ahead[task].items()
            if (tp := TopicPartition(topic, task.partition)) in task.positions
            if time.monotonic() - ahead.caught_up_at > _BEHIND_S
            or self._unread_from(task, tp) < task.positions[tp]
        }
        ends = await self._reader.ends(behind) if behind else {}
        starts = await self._reader.starts(behind) if behind else {}
        is_blocked = any(task.problem for task in tasks)
        until = time.monotonic() + (_COUNTING_WHILE_BLOCKED_S if is_blocked else _COUNTING_S)
        for tp, (task, ahead) in sorted(behind.items(), key=lambda it: it[1][1].counted_at):
            ahead.move_to(max(starts[tp], self._unread_from(task, tp)))
            while ahead.end < ends[tp] and len(ahead.records) < _MOST_COUNTED:
                if time.monotonic() > until:
                    break
                await self._count(task, tp, ahead)
        owing = dict.fromkeys(tasks, Owing())
        owing |= {task: delivery.in_hand() for task, delivery in self._deliveries.items()}
        for tp, (task, ahead) in behind.items():
            ahead.move_to(max(starts[tp], self._unread_from(task, tp)))
            uncounted = max(0, ends[tp] - ahead.end)
            guess = uncounted * self._events[tp.topic] // max(1, self._offsets[tp.topic])
            since = ahead.records[0].written if ahead.records else None
            owing[task] += Owing(ahead.events + guess, since, exact=not uncounted)
        for task, its in owing.items():
            task.owing = its

    def _unread_from(self, task: Task, tp: TopicPartition) -> int:
        delivery = self._deliveries.get(task)
        return delivery.unread_from(tp.topic) if delivery else task.positions[tp]

    async def _count(self, task: Task, tp: TopicPartition, ahead: _Ahead) -> None:
        fetched, turn = (await self._reader.fetch({tp: ahead.end}, _FETCH_BYTES))[tp], Turn()
        for record in fetched.records():
            with suppress(ValueError):  # A damaged record is the task's to report.
                if events := self._events_in(task, tp.topic, record):
                    ahead.records.append(_Counted(record.offset, record.timestamp, events))
                    ahead.events += events
                    self._events[tp.topic] += events
            await turn.give_way()
        self._offsets[tp.topic] += fetched.next_offset - ahead.end
        ahead.end, ahead.counted_at = fetched.next_offset, time.monotonic()
