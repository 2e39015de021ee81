"""A kept connection to Kafka, on which each question takes one round trip.

A consumer takes several to say where a topic ends and fetch up to there, and on a busy worker
each of them waits for the agents' turns.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import (
    BrokerResponseError,
    LeaderNotAvailableError,
    NodeNotReadyError,
    OffsetOutOfRangeError,
    for_code,
)
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.memory_records import MemoryRecords

from clients.kafka import client_options, start, stop
from clients.kafka.client import inner_client
from clients.kafka.reader import Expired, Offsets
from clients.kafka.records import KafkaRecord, committed_in
from models.config.system import Kafka

START, END = -2, -1  # Kafka's names for them, in place of a time.
_FETCH_BYTES = 8 * 2**20
_RETRIES = 50  # While a partition changes leader.
_RETRY_S = 0.1

_Question = Callable[[list[TopicPartition]], Any]
_Replies = dict[TopicPartition, list[Any]]


@dataclass(slots=True)
class Stretch:
    """One partition's part of a fetch response, not yet unpacked."""

    end: int  # Of what the partition had committed.
    size: int  # In bytes.
    _packed: PartitionRecords

    def unpack(self) -> tuple[list[KafkaRecord], int]:
        """The committed records, and the offset to go on from."""
        self._packed._records_iterator = None  # A cycle, which would keep the bytes alive.
        fetched = committed_in(self._packed)
        return fetched.unpack(), fetched.next_offset


class Link:
    """A Kafka connection for single fetch and offset requests.

    It connects when first used, and again after `close`.
    """

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._connecting = asyncio.Lock()
        self._admin: AIOKafkaAdminClient | None = None
        self._cluster: Any = None

    async def partitions(self, topic: str) -> list[TopicPartition]:
        """None for a topic that does not exist."""
        await self._client()
        numbers = self._cluster.partitions_for_topic(topic) or ()
        return [TopicPartition(topic, number) for number in sorted(numbers)]

    async def offsets(self, partitions: Collection[TopicPartition], time_ms: int) -> Offsets:
        """Of the first committed record from that time on. A partition with none is left out."""

        def question(some: list[TopicPartition]) -> Any:
            topics = defaultdict(list)
            for topic, number in some:
                topics[topic].append((number, time_ms))
            return OffsetRequest(-1, READ_COMMITTED, list(topics.items()))

        replies = await self._ask(partitions, question)
        return {tp: offset for tp, (_, offset) in replies.items() if offset >= 0}

    async def fetch(self, starts: Offsets, most_bytes: int) -> dict[TopicPartition, Stretch]:
        """Never waits for records. Where there are many, the first partitions get their share."""

        def question(some: list[TopicPartition]) -> Any:
            topics = [(tp.topic, [(tp.partition, starts[tp], most_bytes)]) for tp in some]
            return FetchRequest(0, 0, _FETCH_BYTES, READ_COMMITTED, topics)

        stretches = {}
        for tp, (_, end, _, aborted, *_, data) in (await self._ask(starts, question)).items():
            batches = MemoryRecords(data or b"")
            packed = PartitionRecords(
                tp, batches, aborted, starts[tp], None, None, True, READ_COMMITTED
            )
            stretches[tp] = Stretch(end, len(data or b""), packed)
        return stretches

    async def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            await stop(admin)

    async def _client(self) -> Any:
        async with self._connecting:
            if self._admin is None:
                admin = AIOKafkaAdminClient(**client_options(self._kafka))
                await start(admin, self._kafka)
                try:
                    self._cluster = await inner_client(admin).fetch_all_metadata()
                except BaseException:
                    await stop(admin)
                    raise
                self._admin = admin
            return inner_client(self._admin)

    async def _ask(self, partitions: Collection[TopicPartition], question: _Question) -> _Replies:
        client = await self._client()
        for _ in range(_RETRIES):
            try:
                return await self._ask_leaders(client, partitions, question)
            except BrokerResponseError as error:
                if not error.retriable:
                    raise
            await asyncio.sleep(_RETRY_S)
            self._cluster = await client.fetch_all_metadata()
        return await self._ask_leaders(client, partitions, question)

    async def _ask_leaders(
        self, client: Any, partitions: Iterable[TopicPartition], question: _Question
    ) -> _Replies:
        led: defaultdict[int, list[TopicPartition]] = defaultdict(list)
        for tp in partitions:
            if (leader := self._cluster.leader_for_partition(tp)) in (None, -1):
                raise LeaderNotAvailableError(f"{tp.topic} partition {tp.partition}")
            led[leader].append(tp)
        replies: _Replies = {}
        for leader, some in led.items():
            for topic, parts in (await _send(client, leader, question(some))).topics:
                for number, code, *reply in parts:
                    if code == OffsetOutOfRangeError.errno:
                        raise Expired("Kafka no longer has those records")
                    if code:
                        raise for_code(code)(f"{topic} partition {number}")
                    replies[TopicPartition(topic, number)] = reply
        return replies


async def _send(client: Any, broker: int, request: Any) -> Any:
    if (connection := await client._get_conn(broker)) is None:
        raise NodeNotReadyError(f"broker {broker}")
    # Otherwise it stops reading after each 128 kB, until the loop comes round again.
    connection._reader._limit = _FETCH_BYTES
    return await client.send(broker, request)
