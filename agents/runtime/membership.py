"""A stage's place in its consumer group, which decides the tasks that this worker runs.

It is kept on the side loop, so its heartbeats go out however long user code holds the main one.
"""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.errors import (
    CommitFailedError,
    InconsistentGroupProtocolError,
    InvalidSessionTimeoutError,
)
from aiokafka.protocol.group import LeaveGroupRequest

from agents.runtime.assignment import share_out
from clients import kafka
from clients.kafka.client import mend
from clients.kafka.reader import Offsets
from clients.threads import on_side_loop
from models.config import Config
from models.faults import UserError

_OURS = "headwater"  # On the group's offsets, to tell them from those that a tool has reset.
_NEVER_MS = 2**31 - 1


class OtherConfig(UserError):
    """The group is run by workers whose config has another fingerprint."""

    def __init__(self) -> None:
        super().__init__(
            "workers with another config are running it; this one joins when they have all "
            "stopped, or have the same config"
        )


class _Assignor:
    """The consumer group's partition assignor.

    Task N has partition N of every input, so that a table can serve several topics.
    """

    def __init__(self, fingerprint: str, tasks: int, held: Callable[[], Iterable[int]]) -> None:
        # Kafka lets no member join whose assignor has another name than the others'.
        self.name = f"headwater-{fingerprint}"
        self._tasks = tasks
        self._held = held

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), json.dumps([*self._held()]).encode())

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        topics = {topic for member in members.values() for topic in member.subscription}
        inputs = {topic: sorted(cluster.partitions_for_topic(topic) or ()) for topic in topics}
        tasks = {number % self._tasks for numbers in inputs.values() for number in numbers}
        held = {name: json.loads(member.user_data) for name, member in members.items()}
        return {
            name: ConsumerProtocolMemberAssignment(
                0,
                [(t, [n for n in ns if n % self._tasks in share]) for t, ns in inputs.items()],
                b"",
            )
            for name, share in share_out(tasks, held).items()
        }

    def on_assignment(self, assignment: Any) -> None:
        pass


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
        self._consumer: Any = None
        self._is_closed = False

    @on_side_loop
    async def join(self, topics: Iterable[str], fingerprints: Sequence[str]) -> None:
        """Kafka admits us if all the members have one of the fingerprints in common."""
        config = self._config
        self._consumer = AIOKafkaConsumer(
            **kafka.client_options(config.kafka),
            group_id=self._group,
            group_instance_id=self._worker,
            partition_assignment_strategy=[
                _Assignor(each, config.kafka.partitions, lambda: self.tasks)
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
        mend(self._consumer)
        self._consumer.subscribe(list(topics), listener=self)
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
        if was_closed or self._consumer is None:
            return
        coordinator = self._consumer._coordinator
        if coordinator and leave and coordinator.member_id:
            with suppress(*kafka.OUTAGE):
                async with asyncio.timeout(kafka.STOP_S):
                    coordinator._coordination_task.cancel()  # It would join again.
                    await coordinator._send_req(
                        LeaveGroupRequest(self._group, coordinator.member_id)
                    )
        await kafka.stop(self._consumer)
        if coordinator:
            coordinator._coordination_task.cancel()

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """Tasks run on until they are given to another, who fences them."""

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        tasks: dict[int, set[TopicPartition]] = {}
        for tp in assigned:
            self._consumer.seek(tp, 0)
            self._consumer.pause(tp)
            tasks.setdefault(tp.partition % self._config.kafka.partitions, set()).add(tp)
        self.tasks = {number: frozenset(inputs) for number, inputs in tasks.items()}
        self.member = self._consumer._coordinator.member_id
        self._changed()

    @on_side_loop
    async def raise_errors(self) -> None:
        if self._is_closed:
            raise UserError("a stand-in took its place while user code held the worker")
        self._consumer._coordinator.check_errors()

    @on_side_loop
    async def confirm(self) -> None:
        """Wait until the group agrees with `tasks`, so that we fence no rightful owner."""
        coordinator = self._consumer._coordinator
        while True:
            settled = not self._consumer._subscription.reassignment_in_progress
            if (
                settled
                and await coordinator._do_heartbeat()
                and not coordinator._rejoin_needed_fut.done()
            ):
                return
            await asyncio.sleep(0.2)

    @on_side_loop
    async def offsets_set_by_others(self, partitions: Iterable[TopicPartition]) -> Offsets:
        found = await self._consumer._coordinator.fetch_committed_offsets(list(partitions))
        return {tp: stored.offset for tp, stored in found.items() if stored.metadata != _OURS}

    @on_side_loop
    async def show_offsets(self, offsets: Offsets) -> None:
        """Copy committed offsets to the group, where Kafka's tools and lag monitors look."""
        # It would wait behind our join and be refused as stale, whereupon aiokafka joins again.
        if self._consumer._subscription.reassignment_in_progress:
            raise CommitFailedError("the group is rebalancing")
        assigned = self._consumer.assignment()
        ours = {tp: OffsetAndMetadata(at, _OURS) for tp, at in offsets.items() if tp in assigned}
        if ours:
            await self._consumer.commit(ours)
