"""Fetch and offset requests, sent straight to the partitions' leaders.

Each takes one round trip. A consumer takes several to say where a topic ends and fetch up to there,
and on a busy worker each of them waits for the agents' turns.
"""

import asyncio
import random
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any

from aiokafka import OffsetAndTimestamp, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer.fetcher import READ_COMMITTED, READ_UNCOMMITTED
from aiokafka.errors import (
    KafkaError,
    LeaderNotAvailableError,
    NoBrokersAvailable,
    NodeNotReadyError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.memory_records import MemoryRecords

from clients.kafka.client import inner_client
from clients.kafka.connections import client_options, start, stop
from clients.kafka.metadata import TopicsRequest, TopicState, topics_in
from clients.kafka.parts import Head, home_of_parts
from clients.kafka.records import Fetched, batches_in, committed_in, first_in, may_be_part
from clients.kafka.refusals import forbidden
from models.config.system import Kafka
from models.faults import UserError

ELECTION_S = 40
_FETCH_BYTES = 8 * 2**20
_PARTS_WAIT_MS = 2_000
_RETRY_S = 0.1
_TRUSTED_S = 300  # A leader that is cut off from its cluster does not know that it was replaced.
_NEVER_MS = 2**31 - 1
_NO_LEADER = -1

_Request = Callable[[list[TopicPartition]], Any]
_Replies = dict[TopicPartition, list[Any]]


class Expired(UserError):
    """Kafka no longer has the records that were asked for."""


class Leaders:
    """Connections to the brokers that lead some partitions, made when first needed.

    A request waits `patience_s` for a partition to get a leader, but fails if no broker answers.
    """

    def __init__(self, kafka: Kafka, patience_s: float) -> None:
        self._kafka = kafka
        self._patience_s = patience_s
        self._connecting = asyncio.Lock()
        self._admin: AIOKafkaAdminClient | None = None
        self._leaders: dict[TopicPartition, int] = {}
        self._trusted_until = 0.0

    async def connect(self) -> None:
        async with self._connecting:
            if self._admin is None:
                # Its own refresh would ask for every topic in the cluster, on a metered link too.
                options = client_options(self._kafka) | {"metadata_max_age_ms": _NEVER_MS}
                await start(admin := AIOKafkaAdminClient(**options), self._kafka)
                self._admin = admin

    async def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            await stop(admin)

    async def find(self, topics: Iterable[str]) -> list[TopicPartition]:
        """Looks up the topics' partitions and their leaders. It creates no topic."""
        request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
        found: dict[TopicPartition, int] = {}
        for code, topic, _, partitions in (
            await _send_to_any(await self._client(), request)
        ).topics:
            if code == TopicAuthorizationFailedError.errno:  # It must not pass for an empty one.
                raise forbidden(topic, "Describe")
            found |= {TopicPartition(topic, number): leader for _, number, leader, *_ in partitions}
        self._leaders |= found
        return sorted(found)

    async def describe(self, topics: Iterable[str]) -> dict[str, TopicState]:
        return topics_in(await _send_to_any(await self._client(), TopicsRequest(list(topics))))

    async def list_offsets(
        self, partitions: Collection[TopicPartition], time_ms: int, isolation: int = READ_COMMITTED
    ) -> dict[TopicPartition, OffsetAndTimestamp]:
        """The first committed record from that time on. A partition with none is left out."""

        def request(some: list[TopicPartition]) -> Any:
            return OffsetRequest(-1, isolation, _by_topic(sorted(some), lambda _: (time_ms,)))

        replies = await self._ask(partitions, request)
        return {tp: OffsetAndTimestamp(at, time) for tp, (time, at) in replies.items() if at >= 0}

    async def fetch(
        self, starts: Mapping[TopicPartition, int], most_bytes: int, wait_ms: int
    ) -> dict[TopicPartition, Fetched]:
        """Up to `most_bytes` of each partition. If that is much, the last ones may get none."""

        def request(some: list[TopicPartition]) -> Any:
            topics = _by_topic(some, lambda tp: (starts[tp], most_bytes))
            return FetchRequest(wait_ms, 1, _FETCH_BYTES, READ_COMMITTED, topics)

        try:
            replies = await self._ask(starts, request)
        except OffsetOutOfRangeError as error:
            topic, number = tp = error.args[0]
            raise Expired(
                f"{topic} no longer has offset {starts[tp]} of partition {number}; start later"
            ) from None
        found, room = {}, _FETCH_BYTES
        for tp, offset in starts.items():
            # A broker leaves every partition out for a client that is over its quota.
            _, end, _, aborted, *_, data = replies.get(tp) or (0, offset + 1, 0, (), b"")
            found[tp] = committed_in(tp, MemoryRecords(data or b""), aborted or (), offset, end)
            if found[tp].has_heads:
                room = await self.join(tp, found[tp], room)
        return found

    async def join(self, tp: TopicPartition, fetched: Fetched, room: int = _FETCH_BYTES) -> int:
        """Puts the whole record in each head's place. Returns the room that is left.

        Once those have filled the room, what was fetched ends at the next head.
        """
        batches, fetched.batches, fetched.has_heads = fetched.batches, deque(), False
        for batch in batches:
            if not isinstance(batch, Head):
                fetched.batches.append(batch)
            elif room <= 0:
                fetched.next_offset = batch.record.offset
                break
            else:
                fetched.batches.append(batch.joined(await self._parts(tp, batch)))
                fetched.size, room = fetched.size + batch.pointer.size, room - batch.pointer.size
        return room

    async def _parts(self, tp: TopicPartition, head: Head) -> list[bytes]:
        """As far as the first that has gone. They are committed, since their head is."""
        home = home_of_parts(tp, head.pointer.is_apart)
        wanted, parts = deque(head.pointer.offsets), list[bytes]()

        def request(_: object) -> Any:
            size = head.pointer.size - sum(map(len, parts)) + 256 * len(wanted)
            topics = [(home.topic, [(home.partition, wanted[0], max(1, size))])]
            return FetchRequest(_PARTS_WAIT_MS, 1, _FETCH_BYTES, READ_UNCOMMITTED, topics)

        while wanted:
            try:
                reply = (await self._ask([home], request)).get(home)
            except OffsetOutOfRangeError:
                break
            if reply is None:  # The broker holds the next request back until the quota allows it.
                continue
            if not (reply[-1] or head.pointer.is_apart):
                raise OSError(f"a new leader of {home.topic} has yet to catch up")
            before = len(parts)
            for batch in filter(may_be_part, batches_in(home, MemoryRecords(reply[-1] or b""))):
                if wanted and batch.base_offset == wanted[0] and (part := first_in(batch)):
                    parts.append(part.value or b"")
                    wanted.popleft()
            if len(parts) == before:
                break
        return parts

    async def _client(self) -> Any:
        await self.connect()
        return inner_client(self._admin)

    async def _ask(self, partitions: Collection[TopicPartition], request: _Request) -> _Replies:
        began = time.monotonic()
        if began > self._trusted_until:
            self._leaders, self._trusted_until = {}, began + _TRUSTED_S
        while True:
            if unknown := {tp.topic for tp in partitions if tp not in self._leaders}:
                await self.find(unknown)
            try:
                return await self._ask_once(partitions, request)
            except KafkaError as error:
                self._leaders.clear()
                if not error.retriable or time.monotonic() - began > self._patience_s:
                    raise
            await asyncio.sleep(_RETRY_S)

    async def _ask_once(self, partitions: Iterable[TopicPartition], request: _Request) -> _Replies:
        led: defaultdict[int, list[TopicPartition]] = defaultdict(list)
        for tp in partitions:
            if (leader := self._leaders.get(tp, _NO_LEADER)) == _NO_LEADER:
                raise LeaderNotAvailableError(f"{tp.topic} partition {tp.partition}")
            led[leader].append(tp)
        client = await self._client()
        sends = [_send(client, leader, request(some)) for leader, some in led.items()]
        # `gather` costs two more turns of the loop.
        responses = [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends)
        replies: _Replies = {}
        for topic, parts in (each for response in responses for each in response.topics):
            for number, code, *reply in parts:
                if code == OffsetOutOfRangeError.errno:
                    raise OffsetOutOfRangeError(TopicPartition(topic, number))
                if code == TopicAuthorizationFailedError.errno:
                    raise forbidden(topic, "Read")
                if code:
                    raise for_code(code)(f"{topic} partition {number}")
                replies[TopicPartition(topic, number)] = reply
        return replies


def _by_topic(
    partitions: Iterable[TopicPartition], fields: Callable[[TopicPartition], tuple[int, ...]]
) -> list[tuple[str, list[tuple[int, ...]]]]:
    return [
        (topic, [(tp.partition, *fields(tp)) for tp in some])
        for topic, some in groupby(partitions, attrgetter("topic"))
    ]


async def _send(client: Any, broker: int, request: Any) -> Any:
    if (connection := await client._get_conn(broker)) is None:
        raise NodeNotReadyError(f"broker {broker}")
    # Otherwise it stops reading after each 128 kB, until the loop comes round again.
    connection._reader._limit = _FETCH_BYTES
    return await client.send(broker, request)


async def _send_to_any(client: Any, request: Any) -> Any:
    brokers = [broker.nodeId for broker in client.cluster.brokers()]
    failure = NoBrokersAvailable()
    for broker in random.sample(brokers, len(brokers)):
        try:
            return await _send(client, broker, request)
        except KafkaError as error:
            failure = error
    raise failure
