"""One partition as a task reads it, and the gates at which it waits for other tasks."""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiokafka import TopicPartition

from agents.runtime.input_topics import InputWatch
from agents.runtime.task import Task
from clients.kafka.fetcher import Fetcher
from clients.kafka.reader import Offsets
from models.kafka_record import KafkaRecord

_ASK_S = 0.5


class Portion(NamedTuple):
    """Consecutive records of one partition, which are unpacked only when their turn comes."""

    tp: TopicPartition
    unpack: Callable[[], list[KafkaRecord]]
    next_offset: int
    at_end: bool


class InputContext(NamedTuple):
    """What a task's inputs have of their stage."""

    fetcher: Fetcher
    watch: InputWatch
    wake: Callable[[], None]
    # How far the group's tasks have committed, on whichever worker.
    progress: Callable[[Offsets], Awaitable[Offsets]]


class Gate(NamedTuple):
    """A wait until other tasks have reached some offsets."""

    awaited: Offsets
    # The partition is not read from here on meanwhile. With None it is, but is never caught up.
    offset: int | None = None
    on_open: Callable[[], None] = lambda: None


class Input:
    """Gives a task the records of one of its partitions."""

    def __init__(
        self, task: Task, tp: TopicPartition, connection: InputContext, gates: list[Gate]
    ) -> None:
        self.tp = tp
        self._task = task
        self._fetcher, self._watch, self._wake, self._progress = connection
        self._is_watched = tp.topic in self._watch.names
        self._gates = gates
        self._ask_at = 0.0

    def open(self) -> None:
        self._fetcher.open(self.tp, self._task.positions[self.tp], self._wake)

    async def close(self) -> None:
        """The runner closes the fetcher's queue."""

    def is_caught_up(self, position: int) -> bool:
        if self._is_watched and not self._watch.is_fresh:
            return False
        is_held = any(gate.offset is None for gate in self._gates)
        return not is_held and self._fetcher.is_caught_up(self.tp, position)

    async def take(self) -> list[Portion]:
        limit = await self._limit() if self._gates else None
        if limit is not None and self._task.positions[self.tp] >= limit:
            self._task.activity.advance()  # The task that it waits for tells of its own trouble.
            return []
        if not (fetched := await self._fetcher.take(self.tp)):
            return []
        if self._is_watched:
            await self._watch.confirm(fetched.arrived)
        if limit is None or fetched.next_offset <= limit:
            return [Portion(self.tp, fetched.unpack, fetched.next_offset, fetched.at_end)]
        self._fetcher.open(self.tp, limit, self._wake)
        before = [record for record in fetched.records() if record.offset < limit]
        return [Portion(self.tp, before.copy, limit, True)]

    async def _limit(self) -> int | None:
        if time.monotonic() >= self._ask_at:
            for gate in list(self._gates):
                reached = await self._progress(gate.awaited)
                if all(reached.get(tp, -1) >= offset for tp, offset in gate.awaited.items()):
                    self._gates.remove(gate)
                    gate.on_open()
            self._ask_at = time.monotonic() + _ASK_S
        return min((gate.offset for gate in self._gates if gate.offset is not None), default=None)


InputKind = Callable[[Task, TopicPartition, InputContext, list[Gate]], Input]
