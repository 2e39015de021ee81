"""A consumer that only holds a place in a group, and the protocol of its assignor."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.errors import NoError
from aiokafka.protocol.group import JoinGroupRequest, LeaveGroupRequest

from clients.kafka.client import mend
from clients.kafka.connections import OUTAGE, STOP_S, stop


@dataclass(frozen=True)
class Assignor:
    """A partition assignor, in the form that aiokafka calls.

    The group's leader calls `share` with every subscribed partition and each member's `user_data`.
    Each member's `on_label` is then given the leader's `label`.
    """

    name: str
    user_data: Callable[[], bytes]
    share: Callable[[list[TopicPartition], dict[str, bytes]], dict[str, list[TopicPartition]]]
    label: bytes
    on_label: Callable[[bytes], None]

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), self.user_data())

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        topics = {topic for member in members.values() for topic in member.subscription}
        partitions = sorted(
            TopicPartition(t, n) for t in topics for n in cluster.partitions_for_topic(t) or ()
        )
        shares = self.share(partitions, {id_: it.user_data for id_, it in members.items()})
        return {
            id_: ConsumerProtocolMemberAssignment(
                0,
                [(t, [tp.partition for tp in share if tp.topic == t]) for t in topics],
                self.label,
            )
            for id_, share in shares.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        self.on_label(assignment.user_data or b"")


class GroupConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    """A consumer that gives access to its standing in its group."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        mend(self)
        self._join_once(len(options["partition_assignment_strategy"]))

    @property
    def member_id(self) -> str:
        return str(self._coordinator.member_id)

    @property
    def is_rebalancing(self) -> bool:
        return bool(self._subscription.reassignment_in_progress)

    def raise_errors(self) -> None:
        """Those that the group's coordination met in the background."""
        self._coordinator.check_errors()

    async def is_assignment_current(self) -> bool:
        """Asks the coordinator, by a heartbeat."""
        return bool(
            not self.is_rebalancing
            and await self._coordinator._do_heartbeat()
            and not self._coordinator._rejoin_needed_fut.done()
        )

    async def group_offsets(
        self, partitions: Iterable[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """With their metadata, which `committed` leaves out."""
        return dict(await self._coordinator.fetch_committed_offsets(list(partitions)))

    def _join_once(self, assignors: int) -> None:
        """aiokafka joins once for each assignor, so members could rebalance each other for ever."""
        send = self._client.send

        async def send_unless_partial(node: int, request: Any, **options: Any) -> Any:
            if isinstance(request, JoinGroupRequest) and len(request._group_protocols) < assignors:
                return SimpleNamespace(error_code=NoError.errno)  # Only the last answer is read.
            return await send(node, request, **options)

        self._client.send = send_unless_partial

    async def close(self, *, leave: bool) -> None:
        """Stops it. A static member leaves its group only if told to."""
        coordinator = self._coordinator
        if coordinator and leave and coordinator.member_id:
            with suppress(*OUTAGE):
                async with asyncio.timeout(STOP_S):
                    coordinator._coordination_task.cancel()  # It would join again.
                    await coordinator._send_req(
                        LeaveGroupRequest(self._group_id, coordinator.member_id)
                    )
        await stop(self)
        if coordinator:
            coordinator._coordination_task.cancel()
