"""A stage's place in its consumer group, which decides the tasks that this worker runs.

It is kept on the side loop, so its heartbeats go out however long user code holds the main one.
"""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from aiokafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from aiokafka.errors import (
    CommitFailedError,
    InconsistentGroupProtocolError,
    InvalidSessionTimeoutError,
)

from agents.runtime.assignment import share_out
from clients import kafka
from clients.kafka.group import Assignor, GroupConsumer
from clients.kafka.reader import Offsets
from clients.threads import on_side_loop
from models.config import Config
from models.faults import UserError
from models.outputs import stable_id

_OURS = "headwater"  # On the group's offsets, to tell them from those that a tool has reset.
_NEVER_MS = 2**31 - 1


class OtherConfig(UserError):
    """The group is run by workers whose config has another fingerprint."""

    def __init__(self) -> None:
        super().__init__(
            "workers with another config are running it; this one joins when they have all "
            "stopped, or have the same config"
        )


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """This worker's membership of one consumer group, and the tasks that it is assigned."""

    def __init__(
        self, config: Config, group: str, worker: str, changed: Callable[[], None]
    ) -> None:
        self.tasks: dict[int, frozenset[TopicPartition]] = {}
        self.member = ""  # Another id means that we were thrown out, and others may have run them.
        self._config = config
        self._group = group
        self._worker = worker
        self._changed = partial(asyncio.get_running_loop().call_soon_threadsafe, changed)
        self._consumer: GroupConsumer | None = None
        self._counts: Mapping[str, int] = {}
        self._label = b""
        # Its share is of other partitions than there are. Kafka gives a member that returns under
        # its id the share that it had, so it must leave to have them shared out again.
        self.is_outdated = False
        self._is_closed = False

    @on_side_loop
    async def join(self, counts: Mapping[str, int], fingerprints: Sequence[str]) -> None:
        """Kafka admits us if all the members have one of the fingerprints in common.

        `counts` says how many partitions of each topic are shared out.
        """
        config, self._counts = self._config, counts
        label = self._label = stable_id(sorted(counts.items())).encode()
        self._consumer = GroupConsumer(
            **kafka.client_options(config.kafka),
            group_id=self._group,
            group_instance_id=self._worker,
            # Kafka lets no member join whose assignor has another name than the others'.
            partition_assignment_strategy=[
                Assignor(f"headwater-{each}", self._held_tasks, self._share, label, self._check)
                for each in fingerprints
            ],
            session_timeout_ms=config.worker.session_timeout,
            rebalance_timeout_ms=config.worker.session_timeout,
            heartbeat_interval_ms=min(1_000, config.worker.session_timeout // 3),
            request_timeout_ms=config.worker.session_timeout + 20_000,
            metadata_max_age_ms=30_000,
            enable_auto_commit=False,
            max_poll_interval_ms=_NEVER_MS,
            consumer_timeout_ms=_NEVER_MS,
        )
        self._consumer.subscribe(list(counts), listener=self)
        try:
            async with asyncio.timeout(config.worker.session_timeout / 1000 + kafka.START_S):
                await self._consumer.start()
        except InconsistentGroupProtocolError:
            raise OtherConfig from None
        except InvalidSessionTimeoutError:
            raise UserError(
                "Kafka refuses worker.session_timeout; by default it allows 6s to 30m"
            ) from None

    @on_side_loop
    async def close(self, *, leave: bool) -> None:
        """Leaving hands our tasks over at once. Otherwise they wait a session timeout for us."""
        was_closed, self._is_closed = self._is_closed, True
        if self._consumer and not was_closed:
            await self._consumer.close(leave=leave)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """Tasks run on until they are given to another, who fences them."""

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        tasks: dict[int, set[TopicPartition]] = {}
        for tp in assigned:
            self._joined.seek(tp, 0)
            self._joined.pause(tp)
            tasks.setdefault(self._task_of(tp), set()).add(tp)
        self.tasks = {number: frozenset(inputs) for number, inputs in tasks.items()}
        self.member = self._joined.member_id
        self._changed()

    @on_side_loop
    async def raise_errors(self) -> None:
        if self._is_closed:
            raise UserError("a stand-in took its place while user code held the worker")
        self._joined.raise_errors()

    @on_side_loop
    async def confirm(self) -> None:
        """Wait until the group agrees with `tasks`, so that we fence no rightful owner."""
        while not await self._joined.is_assignment_current():
            await asyncio.sleep(0.2)

    @on_side_loop
    async def offsets_set_by_others(self, partitions: Iterable[TopicPartition]) -> Offsets:
        found = await self._joined.group_offsets(partitions)
        return {tp: stored.offset for tp, stored in found.items() if stored.metadata != _OURS}

    @on_side_loop
    async def progress(self, partitions: Iterable[TopicPartition]) -> Offsets:
        """What the tasks had committed a moment ago. A partition that none has read is left out."""
        found = await self._joined.group_offsets(partitions)
        return {tp: stored.offset for tp, stored in found.items() if stored.metadata == _OURS}

    @on_side_loop
    async def show_offsets(self, offsets: Offsets) -> None:
        """Copy committed offsets to the group, where Kafka's tools and lag monitors look."""
        # It would wait behind our join and be refused as stale, whereupon aiokafka joins again.
        if self._joined.is_rebalancing:
            raise CommitFailedError("the group is rebalancing")
        assigned = self._joined.assignment()
        ours = {tp: OffsetAndMetadata(at, _OURS) for tp, at in offsets.items() if tp in assigned}
        if ours:
            await self._joined.commit(ours)

    @property
    def _joined(self) -> GroupConsumer:
        assert self._consumer is not None
        return self._consumer

    def _task_of(self, tp: TopicPartition) -> int:
        """Task N has partition N of every input, so that a table can serve several topics."""
        return int(tp.partition) % self._config.kafka.partitions

    def _check(self, label: bytes) -> None:
        self.is_outdated = label not in (self._label, b"")  # 0.1.0 gives none.

    def _held_tasks(self) -> bytes:
        return json.dumps([*self.tasks]).encode()

    def _share(
        self, partitions: list[TopicPartition], held_tasks: dict[str, bytes]
    ) -> dict[str, list[TopicPartition]]:
        partitions = [tp for tp in partitions if tp.partition < self._counts.get(tp.topic, 0)]
        held = {member: json.loads(tasks) for member, tasks in held_tasks.items()}
        return {
            member: [tp for tp in partitions if self._task_of(tp) in share]
            for member, share in share_out(set(map(self._task_of, partitions)), held).items()
        }
