"""A stage: one consumer group, the tasks that it gives this worker, and the agents they feed."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from agents.runtime.failures import NOT_THE_RECORDS_FAULT, describe
from agents.runtime.fetcher import Fetcher
from agents.runtime.membership import Membership
from agents.runtime.memory import Sweeper
from agents.runtime.outbox import Destinations
from agents.runtime.runner import TaskRunner
from agents.runtime.task import Batch, Record, Task
from clients.cancelling import cancel
from clients.kafka import connected, existing_topics
from clients.reader import Offsets
from clients.retries import Backoff
from models.config import Config
from models.outputs import Dead, stable_id, to_json
from models.problems import Reporter
from models.raw import MAX_PAYLOAD_BYTES
from models.topics import Topic, Topics

log = logging.getLogger("headwater")

_FINISH_S = 10
_ASK_LAG_S = 5


class Listener(Protocol):
    concurrency: int

    async def deliver(self, batch: Batch, stage: "Stage") -> None: ...


@dataclass(slots=True)
class Shared:
    """What a worker's stages have in common."""

    config: Config
    fingerprint: str
    worker: str = ""
    destinations: Destinations = field(default_factory=Destinations)
    totals: Counter[str] = field(default_factory=Counter)
    sweeper: Sweeper = field(default_factory=Sweeper)
    # For the problems of no one task. They are held only while this worker lives.
    reporter: Reporter = field(default_factory=Reporter)


class Stage:
    def __init__(
        self, shared: Shared, name: str, state: Topic, from_now: bool, quarantine: bool
    ) -> None:
        self.name = name
        self.config = shared.config
        self.topics = Topics(shared.config)
        self.group = f"{shared.config.name}-{name}"
        self.state = state
        self.from_now = from_now
        self.quarantine = quarantine  # Whether a record that breaks its agent is a dead letter.
        self.since: int | None = None  # If `from_now`, when the stage was first configured.
        self.listeners: dict[str, list[Listener]] = {}  # By topic.
        self.runners: dict[int, TaskRunner] = {}
        self.problem: str | None = "joining its group"
        self._shared = shared
        self._changed = asyncio.Event()
        self._finishing = False
        self._backoff = Backoff()

    @cached_property
    def turn(self) -> asyncio.Semaphore:
        """Records are unpacked only when an agent is free, so they are still in the cache."""
        agents = {id(each): each for some in self.listeners.values() for each in some}
        return asyncio.Semaphore(sum(each.concurrency for each in agents.values()))

    def new_task(self, number: int) -> Task:
        state = TopicPartition(self.state.name, number)
        shared, problems = self._shared, self.topics.problems.name
        return Task(
            self.config.kafka, self.group, state, shared.destinations, shared.totals, problems
        )

    async def close_task(self, task: Task) -> None:
        try:
            await task.close()
        finally:
            self._shared.sweeper.note_ended_task()

    def pace(self) -> float:
        """Seconds between fetches, and so between commits, once caught up."""
        return max(0.05, 0.006 * len(self.runners))

    async def deliver(self, batch: Batch) -> None:
        for listener in self.listeners[batch.topic]:
            await listener.deliver(batch, self)

    def dead_letter(
        self, batch: Batch, record: Record, source: str, reason: str, payload: bytes | None = None
    ) -> None:
        payload = (record.value or b"") if payload is None else payload
        id_ = stable_id(source, batch.topic, batch.partition, record.offset, payload)
        letter = Dead(source=source, reason=reason, payload=payload[:MAX_PAYLOAD_BYTES], id=id_)
        batch.task.send(self.topics.dead.name, source.encode(), to_json(letter))
        batch.task.count(f"dead/{source}")

    def finish(self) -> None:
        """Make `run` commit, hand the tasks over and return."""
        self._finishing = True
        self._changed.set()

    async def run(self) -> None:
        while not self._finishing:
            try:
                await self._run_session()
            except* Exception as errors:
                self._report(errors.exceptions[0])
            if not self._finishing:
                await self._backoff.wait()

    def _report(self, error: BaseException) -> None:
        if (problem := describe(error)) != self.problem:
            trace = None if isinstance(error, NOT_THE_RECORDS_FAULT) else error
            log.warning("the %s stage is waiting: %s", self.name, problem, exc_info=trace)
        self.problem = problem

    async def _run_session(self) -> None:
        shared, kafka = self._shared, self.config.kafka
        fetcher = Fetcher(kafka, self.pace)
        async with connected(fetcher.consumer, kafka):
            counts = await existing_topics(kafka)
            if gone := {*self.listeners, self.state.name} - counts.keys():
                raise OSError(f"the topic {min(gone)} is gone; restart the worker to make it anew")
            await fetcher.assign(
                TopicPartition(t, n) for t in self.listeners for n in range(counts[t])
            )
            membership = Membership(
                self.config, self.group, shared.worker, shared.fingerprint, self._changed.set
            )
            try:
                await membership.join(self.listeners)
                async with asyncio.TaskGroup() as group:
                    chores = [fetcher.run(), self._keep_house(membership, fetcher)]
                    running = [group.create_task(chore) for chore in chores]
                    await self._follow_assignment(membership, fetcher)
                    await cancel(running)
            finally:
                await self._drop(list(self.runners))
                await membership.close(leave=self._finishing)

    async def _follow_assignment(self, membership: Membership, fetcher: Fetcher) -> None:
        while not self._finishing:
            self._changed.clear()
            await self._drop(
                number
                for number, runner in self.runners.items()
                if (runner.inputs, runner.member)
                != (membership.tasks.get(number), membership.member)
                or runner.running.done()
            )
            for number, inputs in membership.tasks.items():
                if not inputs <= fetcher.ends.keys():
                    raise OSError("an input topic has new partitions")
                if number not in self.runners:
                    self.runners[number] = TaskRunner(self, number, inputs, membership, fetcher)
                    self.runners[number].running.add_done_callback(lambda _: self._changed.set())
            self.problem = None
            await self._changed.wait()
        offsets = await self._finish_tasks()
        with suppress(*NOT_THE_RECORDS_FAULT):
            async with asyncio.timeout(1):
                await membership.show_offsets(offsets)

    async def _finish_tasks(self) -> Offsets:
        tasks = [runner.task for runner in self.runners.values() if runner.task]
        for runner in self.runners.values():
            runner.finish()
        if self.runners:
            await asyncio.wait([r.running for r in self.runners.values()], timeout=_FINISH_S)
        return {tp: offset for task in tasks for tp, offset in task.committed.items()}

    async def _drop(self, numbers: Iterable[int]) -> None:
        await cancel([self.runners.pop(number).running for number in list(numbers)])

    async def _keep_house(self, membership: Membership, fetcher: Fetcher) -> None:
        shown: Offsets = {}
        asked_at = time.monotonic()
        while True:
            await asyncio.sleep(1)
            membership.raise_errors()
            tasks = [runner.task for runner in self.runners.values() if runner.task]
            offsets = {tp: offset for task in tasks for tp, offset in task.committed.items()}
            # Both errors mean a rebalance, which `membership` deals with.
            with suppress(CommitFailedError, IllegalStateError, TimeoutError):
                if offsets != shown:
                    async with asyncio.timeout(_ASK_LAG_S):
                        await membership.show_offsets(offsets)
                    shown = offsets
            if time.monotonic() - asked_at > _ASK_LAG_S:
                await self._ask_lag(fetcher)
                asked_at = time.monotonic()

    async def _ask_lag(self, fetcher: Fetcher) -> None:
        asking = asyncio.ensure_future(fetcher.refresh_ends())
        try:
            if not (await asyncio.wait([asking], timeout=_ASK_LAG_S))[0]:
                self._report(TimeoutError())
            await asking
        finally:
            asking.cancel()
        self.problem = None
        self._backoff.reset()
