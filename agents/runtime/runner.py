"""Runs one task: opens it, feeds its agents, commits on time, and opens it anew after a failure."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from aiokafka import TopicPartition

from agents.runtime.failures import NOT_THE_RECORDS_FAULT, Quarantine, describe
from agents.runtime.input_topics import InputWatch
from agents.runtime.inputs import Input, InputContext, InputKind
from agents.runtime.losses import quarantined
from agents.runtime.membership import Membership
from agents.runtime.positions import Positions, recover_offsets
from agents.runtime.restarts import Attempt, Attempts, Failures
from agents.runtime.task import Batch, Task
from clients.activity import Activity, loop_clock
from clients.kafka.fetcher import Fetcher
from clients.kafka.reader import Offsets, Reader, open_reader
from clients.retries import Backoff
from models.config import Config
from models.kafka_record import KafkaRecord
from models.layout import Boundary
from models.status import TaskStatus
from models.times import now_ms
from models.topics import Topic, Topics

log = logging.getLogger("headwater")

_ATTEMPTS_TABLE = "headwater:attempts"
_TICK_S = 1.0
# A transaction costs the same whatever its size, so only fresh output is committed at once.
_UNHURRIED_COMMIT_S = 1.0
_TELLING_S = 15  # Time for a report to reach a pager, before work that may end the worker again.


class TaskHost(Protocol):
    """What a task needs of its stage."""

    name: str
    group: str
    config: Config
    topics: Topics
    state: Topic
    quarantine: bool
    may_wait: bool
    since: int | None
    worker_started: int
    input_kinds: dict[str, InputKind]
    after_restoring: list[Callable[[Task, Reader], Awaitable[None]]]

    @property
    def failures(self) -> Mapping[int | None, Failures]: ...
    @property
    def turn(self) -> asyncio.Semaphore: ...
    def pace(self) -> float: ...
    def boundaries(self) -> list[Boundary]: ...
    async def confirm_layout(self) -> None: ...
    def rest_in_backlog(self, behind: bool, saving_s: float) -> float: ...
    def new_task(self, number: int, activity: Activity) -> Task: ...
    async def close_task(self, task: Task) -> None: ...
    async def deliver(self, batch: Batch) -> None: ...
    def dead_letter(self, batch: Batch, record: KafkaRecord, source: str, reason: str) -> None: ...


class TaskRunner:
    """Keeps one task of a stage running."""

    def __init__(
        self,
        stage: TaskHost,
        number: int,
        inputs: frozenset[TopicPartition],
        membership: Membership,
        fetcher: Fetcher,
        watch: InputWatch,
    ) -> None:
        self.inputs = inputs
        self.member = membership.member
        self.task: Task | None = None  # Only while it is restored and working.
        self.activity = Activity()
        self.failures = stage.failures[number]
        self.fatal: Attempt | None = None  # Until the task gets past it.
        self._opened: Task | None = None  # From the moment that it has a producer.
        self._stage = stage
        self._number = number
        self._membership = membership
        self._fetcher = fetcher
        self._watch = watch
        self._inputs: list[Input] = []
        self._problem: str | None = None
        self._quarantine = Quarantine()
        self._backoff = Backoff()
        self._awake = asyncio.Event()
        self._finishing = False
        self.running = asyncio.create_task(self._run())

    def finish(self) -> None:
        """End after the batch in hand, and commit."""
        self._finishing = True
        self._awake.set()
        if self.task is None:
            self.running.cancel()

    def status(self) -> TaskStatus:
        at = self.task.positions if self.task else {}
        lag = sum(max(0, self._fetcher.ends.get(tp, 0) - at[tp]) for tp in self.inputs if tp in at)
        problem = self.task.problem if self.task else self._problem
        is_ready, rebuilding = self.task is not None, self.task.rebuilding if self.task else {}
        owing = self.task.owing if self.task else None
        return TaskStatus(self._stage.name, self._number, is_ready, lag, problem, rebuilding, owing)

    @property
    def agent(self) -> str | None:
        """The agent that has a batch of this task in hand."""
        return self._opened.agent if self._opened else None

    async def _run(self) -> None:
        while not self._finishing:
            try:
                await self._membership.confirm()
                if (
                    self._membership.member != self.member
                    or self._number not in self._membership.tasks
                ):
                    return
                await self._run_task(self._stage.new_task(self._number, self.activity))
            except Exception as error:
                self._report(error)
            if not self._finishing:
                await self._backoff.wait()

    async def _run_task(self, task: Task) -> None:
        try:
            await self._open(task)
            await self._work(task)
        except Exception as error:
            if self._opened:
                self.failures.note_failure(describe(error), loop_clock.now())
            raise
        finally:
            self.task = self._opened = None
            for tp in self.inputs:
                self._fetcher.close(tp)
            while self._inputs:
                await self._inputs.pop().close()
            await self._stage.close_task(task)

    def _report(self, error: Exception) -> None:
        problem = describe(error)
        if problem != self._problem:
            trace = None if isinstance(error, NOT_THE_RECORDS_FAULT) else error
            what = f"{self._stage.name} task {self._number}"
            log.warning("%s restarts from its last commit: %s", what, problem, exc_info=trace)
        self._problem = problem

    async def _open(self, task: Task) -> None:
        # Before, so as not to fence a `repartition`; and after, as that fences only open tasks.
        await self._stage.confirm_layout()
        await task.fence()
        await self._stage.confirm_layout()
        self._opened = task
        async with open_reader(self._stage.config.kafka) as reader:
            await task.restore(reader)
            if not task.positions:
                shown = await self._membership.progress(self.inputs)
                await recover_offsets(task, self._stage.config, self._stage.state.name, shown)
            for step in self._stage.after_restoring:
                await step(task, reader)
            positions = Positions(task, reader, self._stage.name)
            ends = await positions.find(self.inputs, self._stage.since)
            self._inputs = [await self._new_input(task, tp, positions) for tp in self.inputs]
        for tp, offset in (await self._membership.offsets_set_by_others(self.inputs)).items():
            if offset != task.positions[tp]:
                log.warning(
                    "the group %s was moved to offset %d of %s partition %d, but goes on from %d "
                    "so that nothing is counted twice or missed; `headwater replay` reruns history",
                    *(self._stage.group, offset, *tp, task.positions[tp]),
                )
        if not self._stage.may_wait:
            await self._record_attempt(task, ends)
        for each in self._inputs:
            each.open()

    async def _record_attempt(self, task: Task, ends: Offsets) -> None:
        attempts, now = task.share(_ATTEMPTS_TABLE, lambda _: Attempts()), now_ms()
        waiting = {tp: task.positions[tp] for tp in self.inputs if task.positions[tp] < ends[tp]}
        is_news = attempts.begin(waiting, self._stage.worker_started, now)
        self.fatal = attempts.fatal(self._stage.config.problems.after, now)
        if is_news:
            await task.commit()
            await asyncio.sleep(_TELLING_S if self.fatal else 0)
        self.activity.advance()

    async def _new_input(self, task: Task, tp: TopicPartition, positions: Positions) -> Input:
        stage, progress = self._stage, self._membership.progress
        if tp.topic not in {topic.name for topic in stage.topics.own()}:
            gates = await positions.gates_of_growth(tp, progress)
        else:
            gates = await positions.gates_at(tp, stage.boundaries())
        connection = InputContext(self._fetcher, self._watch, self._awake.set, progress)
        return stage.input_kinds.get(tp.topic, Input)(task, tp, connection, gates)

    async def _work(self, task: Task) -> None:
        loop = asyncio.get_running_loop()
        await self._tick(task)  # The agents build their tables from the restored pieces.
        self.task = task
        log.debug("%s task %d is restored", self._stage.name, self._number)
        tick_at, committed_at = time.monotonic() + _TICK_S, 0.0
        saving_s = 0.0
        while not self._finishing:
            self._awake.clear()
            busy, behind = await self._take_fetched(task)
            now = time.monotonic()
            if now >= tick_at:
                task.tick_by = math.inf
                await self._tick(task)
                tick_at = now + _TICK_S
            tick_at = min(tick_at, task.tick_by)
            wait_s = _UNHURRIED_COMMIT_S if behind else task.output_may_wait_s
            commit_at = committed_at + max(
                _UNHURRIED_COMMIT_S if wait_s is None else wait_s,
                self._stage.pace() / 2,
                self._stage.rest_in_backlog(behind, saving_s),
            )
            began = time.monotonic()
            if (now >= commit_at or task.is_full) and task.gather_changes():
                saving_s = time.monotonic() - began
                await self._commit(task)
                committed_at = now
            elif busy:
                await asyncio.sleep(0)
            else:
                due = min(tick_at, commit_at) if commit_at > now else tick_at
                timer = loop.call_later(max(0.001, due - now), self._awake.set)
                await self._awake.wait()
                timer.cancel()
        await task.finish()

    async def _commit(self, task: Task) -> None:
        has_moved = task.has_moved
        await task.commit()
        if has_moved:
            self._note_work(task)
        self._backoff.reset()

    def _note_work(self, task: Task) -> None:
        self._problem = None
        self.activity.advance()
        self.failures.note_work()
        if (it := self.fatal) and task.positions[
            TopicPartition(it.topic, it.partition)
        ] > it.offset:
            self.fatal = None

    async def _take_fetched(self, task: Task) -> tuple[bool, bool]:
        busy = behind = False
        for each in self._inputs:
            for tp, unpack, next_offset, at_end in await each.take():
                caught_up = tp == each.tp and each.is_caught_up(next_offset)
                with self.activity.queuing():
                    await self._stage.turn.acquire()
                try:
                    await self._deliver_all(task, tp, unpack(), caught_up)
                finally:
                    self._stage.turn.release()
                if tp == each.tp:
                    task.positions[tp] = next_offset
                busy, behind = True, behind or not at_end
        return busy, behind

    async def _deliver_all(
        self, task: Task, tp: TopicPartition, records: list[KafkaRecord], caught_up: bool
    ) -> None:
        for some in self._quarantine.split(tp, records):
            await self._deliver(Batch(task, tp.topic, tp.partition, some, caught_up), tp)

    async def _deliver(self, batch: Batch, tp: TopicPartition) -> None:
        records: Sequence[KafkaRecord] = batch.records
        if not self._stage.quarantine:
            await self._stage.deliver(batch)
        elif reason := self._quarantine.verdict(tp, records):
            self._stage.dead_letter(batch, records[0], f"agent:{self._stage.name}", reason)
            is_ours = tp.topic in {topic.name for topic in self._stage.topics.own()}
            batch.task.reporter.note(quarantined(self._stage.name, tp.topic, reason, is_ours))
        else:
            with self._quarantine.watching(tp, records):
                await self._stage.deliver(batch)
        if tp in self.inputs:
            batch.task.positions[tp] = records[-1].offset + 1
        self.activity.advance()

    async def _tick(self, task: Task) -> None:
        for each in self._inputs:
            caught_up = each.is_caught_up(task.positions[each.tp])
            await self._stage.deliver(Batch(task, each.tp.topic, each.tp.partition, (), caught_up))
        if self.task and not self.status().lag:
            self._note_work(task)
