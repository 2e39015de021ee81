"""A stage: one consumer group, the tasks that it gives this worker, and the agents they feed."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from agents.runtime.failures import NOT_THE_RECORDS_FAULT, describe
from agents.runtime.input_topics import InputWatch
from agents.runtime.inputs import InputKind
from agents.runtime.losses import missing_input
from agents.runtime.membership import Membership, OtherConfig
from agents.runtime.memory import Sweeper
from agents.runtime.restarts import Failures
from agents.runtime.runner import TaskRunner
from agents.runtime.task import Batch, Task
from clients.activity import Activity, loop_clock
from clients.cancelling import cancel
from clients.kafka import OUTAGE, connected
from clients.kafka.fetcher import Fetcher
from clients.kafka.outbox import Destinations
from clients.kafka.reader import Offsets, Reader, open_reader
from clients.retries import Backoff
from models.config import Config
from models.faults import UserError
from models.history import Deployment
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.layout import Boundary, RawGrowth, boundaries, changed_count
from models.outputs import Dead, stable_id, to_json
from models.problems import Reporter
from models.raw import MAX_PAYLOAD_BYTES
from models.status import CORE_STAGES
from models.times import now_ms
from models.topics import Topic, Topics

log = logging.getLogger("headwater")

_FINISH_S = 10
_ASK_LAG_S = 5
JOINING = "joining its group"
_PUT_OUT = "Kafka puts it out of its group, as when two workers have one worker.id"


class Subscriber(Protocol):
    """An agent, as the stage that delivers batches to it sees it."""

    concurrency: int

    async def deliver(self, batch: Batch, stage: "Stage") -> None: ...


_BEHIND_FOR_S = 1
_SAVING_SHARE = 0.1
_LONGEST_REST_S = 3


@dataclass(slots=True)
class Shared:
    """What a worker's stages have in common."""

    config: Config
    fingerprint: str
    worker: str = ""
    identities: Identities = field(default_factory=Identities)  # Final before any task starts.
    deployments: list[Deployment] = field(default_factory=list)  # The last is this config's.
    accepted: dict[str, int] = field(default_factory=dict)  # As in WorkerStatus.
    started: int = field(default_factory=now_ms)
    also_join: list[str] = field(default_factory=list)  # Other fingerprints of the same work.
    behind_until: float = 0  # Until then, by the monotonic clock, the worker has a backlog.
    pack_version: int = 1  # The newest that every working worker is known to read.
    destinations: Destinations = field(default_factory=Destinations)
    # Raises UserError unless this process may work with its partition count.
    confirm_layout: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
    wrong_count: str | None = None  # Says which topic has gained partitions behind our back.
    raw_growth: RawGrowth | None = None
    is_draining: bool = False  # For `repartition`, which holds nothing back and sends to no sink.
    totals: Counter[str] = field(default_factory=Counter)
    sweeper: Sweeper = field(default_factory=Sweeper)
    # For the problems of no one task. They are held only while this worker lives.
    reporter: Reporter = field(default_factory=Reporter)


class Stage:
    """One consumer group in this worker: it joins, and runs a task for each partition it gets."""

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
        self.may_wait = False  # Whether it may rightly stay at one offset through restarts.
        self.since: int | None = None  # If `from_now`, when the stage was first configured.
        # Awaited before its first join, and after each join before its tasks start.
        self.before_joining: list[Callable[[], Awaitable[None]]] = []
        self.after_joining: list[Callable[[], Awaitable[None]]] = []
        self.is_first = False  # Messages enter by it, so it stops if a partition count is wrong.
        self.is_idle: Callable[[], bool] = bool  # Nobody is in a hurry for what it now reads.
        self.keeps_order = False  # Of each key's records, where the key has changed partition.
        self.input_kinds: dict[str, InputKind] = {}  # By topic, where `Input` will not do.
        # Awaited as a task opens, before it reads. They may set its positions.
        self.after_restoring: list[Callable[[Task, Reader], Awaitable[None]]] = []
        self.listeners: dict[str, list[Subscriber]] = {}  # By topic.
        self.partition_counts: Mapping[str, int] = {}  # How many it reads of each.
        self.runners: dict[int, TaskRunner] = {}
        self.problem: str | None = JOINING
        self.activity = Activity()  # It advances while there is no `problem`.
        self.is_refused = False  # Workers with another config have the group.
        # By task, since a runner may not outlast one. Those of the whole stage are under None.
        after_s = shared.config.problems.after / 1000
        self.failures: defaultdict[int | None, Failures] = defaultdict(lambda: Failures(after_s))
        self.worker_started = shared.started
        self._shared = shared
        self._membership: Membership | None = None
        self._changed = asyncio.Event()
        self._finishing = False
        self._backoff = Backoff()

    @cached_property
    def turn(self) -> asyncio.Semaphore:
        """Records are unpacked only when an agent is free, so they are still in the cache."""
        agents = {id(each): each for some in self.listeners.values() for each in some}
        return asyncio.Semaphore(sum(each.concurrency for each in agents.values()))

    def tasks(self) -> list[Task]:
        """Those that are restored and working."""
        return [runner.task for runner in self.runners.values() if runner.task]

    def new_task(self, number: int, activity: Activity) -> Task:
        state = TopicPartition(self.state.name, number)
        shared, problems = self._shared, self.topics.problems.name
        return Task(
            self.config.kafka,
            self.group,
            state,
            shared.destinations,
            shared.totals,
            problems,
            activity,
        )

    async def close_task(self, task: Task) -> None:
        try:
            await task.close()
        finally:
            self._shared.sweeper.note_ended_task()

    async def confirm_layout(self) -> None:
        await self._shared.confirm_layout()

    def boundaries(self) -> list[Boundary]:
        return boundaries(self._shared.deployments) if self.keeps_order else []

    def pace(self) -> float:
        """Seconds between fetches, and so between commits, once caught up."""
        return max(0.15 if self.is_idle() else 0.036, 0.0045 * len(self.runners))

    def rest_in_backlog(self, behind: bool, saving_s: float) -> float:
        """The least time between a task's commits, if gathering its changes takes `saving_s`.

        A worker that is catching up should not spend its time on storing the same keys often.
        """
        now, shared = time.monotonic(), self._shared
        if behind and self.name in CORE_STAGES:
            shared.behind_until = now + _BEHIND_FOR_S
        rest_s = saving_s * len(self.runners) / _SAVING_SHARE
        return min(rest_s, _LONGEST_REST_S) if now < shared.behind_until else 0

    async def deliver(self, batch: Batch) -> None:
        for listener in self.listeners[batch.topic]:
            await listener.deliver(batch, self)

    def dead_letter(self, batch: Batch, record: KafkaRecord, source: str, reason: str) -> None:
        payload = record.value or b""
        id_ = stable_id(source, batch.topic, batch.partition, record.offset, payload)
        letter = Dead(source=source, reason=reason, payload=payload[:MAX_PAYLOAD_BYTES], id=id_)
        batch.task.send(self.topics.dead.name, source.encode(), to_json(letter))
        batch.task.count(f"dead/{source}")

    def finish(self) -> None:
        """Make `run` commit, hand the tasks over and return."""
        self._finishing = True
        self._changed.set()

    async def stand_down(self) -> None:
        """From the side loop: let a stand-in have our place. We join again when we next can."""
        if self._membership:
            await self._membership.close(leave=False)

    async def run(self, first: "Stage") -> None:
        """It joins after the `first`, or two configs that start together could each win a group."""
        self.activity.advance()
        while self is not first and (first.problem == JOINING or first.is_refused):
            await asyncio.sleep(0.02)
        for step in self.before_joining:
            await step()
        self.activity.advance()
        while not self._finishing:
            try:
                await self._run_session()
            except* Exception as errors:
                if self.problem is None:
                    self.failures[None].note_failure(
                        describe(errors.exceptions[0]), loop_clock.now()
                    )
                self.report(errors.exceptions[0])
            if not self._finishing:
                await self._backoff.wait()

    def report(self, error: BaseException) -> None:
        if (problem := describe(error)) != self.problem:
            trace = None if isinstance(error, NOT_THE_RECORDS_FAULT) else error
            log.warning("the %s stage is waiting: %s", self.name, problem, exc_info=trace)
        if self.problem is None:
            self.activity.advance()
        self.problem, self.is_refused = problem, isinstance(error, OtherConfig)

    def _note_working(self) -> None:
        self.problem, self.is_refused = None, False

    async def _run_session(self) -> None:
        shared, kafka = self._shared, self.config.kafka
        fetcher = Fetcher(kafka, self.pace)
        async with connected(fetcher.consumer, kafka):
            counts, watch = await self._find_inputs()
            self.partition_counts = counts
            await fetcher.assign(TopicPartition(t, n) for t in counts for n in range(counts[t]))
            membership = Membership(self.config, self.group, shared.worker, self._changed.set)
            self._membership = membership
            try:
                await membership.join(counts, [shared.fingerprint, *shared.also_join])
                for step in self.after_joining:
                    await step()
                async with asyncio.TaskGroup() as group:
                    chores = [fetcher.run(), watch.run(), self._keep_house(membership, fetcher)]
                    running = [group.create_task(chore) for chore in chores]
                    await self._follow_assignment(membership, fetcher, watch)
                    await cancel(running)
            finally:
                await self._drop(list(self.runners))
                await fetcher.disconnect()
                await membership.close(leave=self._finishing or membership.is_outdated)

    async def _find_inputs(self) -> tuple[dict[str, int], InputWatch]:
        """How many partitions to read of each. A user's topic that is missing is waited for."""
        self._check_layout()
        async with open_reader(self.config.kafka) as reader:
            found = await reader.topics([*self.listeners, self.state.name])
        own = {topic.name: topic.partitions for topic in [*self.topics.own(), self.state]}
        missing = {*self.listeners, self.state.name} - found.keys()
        self._shared.reporter.hold(f"inputs/{self.name}", map(missing_input, missing - own.keys()))
        counts = {t: own.get(t, found[t].partitions) for t in self.listeners if t in found}
        if missing & own.keys() or not counts:
            raise UserError(f"the topic {min(missing)} is gone")
        for name, count in counts.items() if self.is_first else ():
            if found[name].partitions != count:
                raise UserError(changed_count(name, found[name].partitions, count))
        watched = [name for name in self.listeners if self.is_first or name not in own]
        return counts, InputWatch(self.config.kafka, watched, found)

    def _check_layout(self) -> None:
        if self.is_first and self._shared.wrong_count:
            raise UserError(self._shared.wrong_count)

    async def _follow_assignment(
        self, membership: Membership, fetcher: Fetcher, watch: InputWatch
    ) -> None:
        member = membership.member
        while not self._finishing:
            self._changed.clear()
            if membership.is_outdated:
                raise UserError("its inputs' partitions have changed, and are shared out again")
            if member and member != membership.member:
                self.failures[None].note_failure(_PUT_OUT, loop_clock.now())
            member = membership.member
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
                    runner = TaskRunner(self, number, inputs, membership, fetcher, watch)
                    self.runners[number] = runner
                    runner.running.add_done_callback(lambda _: self._changed.set())
            self._note_working()
            await self._changed.wait()
        offsets = await self._finish_tasks()
        with suppress(*NOT_THE_RECORDS_FAULT):
            async with asyncio.timeout(1):
                await membership.show_offsets(offsets)

    async def _finish_tasks(self) -> Offsets:
        tasks = self.tasks()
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
            self._check_layout()
            await membership.raise_errors()
            offsets = {tp: offset for task in self.tasks() for tp, offset in task.committed.items()}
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
        """If user code held the loop meanwhile, a timeout says nothing of Kafka."""
        asking, asked_at = asyncio.ensure_future(fetcher.refresh_ends()), loop_clock.now()
        lost_s = loop_clock.lost_s()
        try:
            while not (await asyncio.wait([asking], timeout=1))[0]:
                if loop_clock.now() - asked_at >= _ASK_LAG_S:
                    self.report(TimeoutError())
            await asking
        except OUTAGE:
            if loop_clock.lost_s() - lost_s < _ASK_LAG_S:
                raise
            return
        finally:
            asking.cancel()
        self._note_working()
        self.failures[None].note_work()
        self._backoff.reset()
