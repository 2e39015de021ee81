"""Notices a stage's input topic that gains partitions, is deleted or is made again."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

import msgspec
from aiokafka import TopicPartition

from clients.kafka import OUTAGE
from clients.kafka.metadata import TopicState
from clients.kafka.reader import Reader
from models.config.system import Kafka
from models.faults import UserError
from models.shares import Changes, PendingChanges
from models.versioned import Codec

INPUTS_TABLE = "headwater:inputs"
_LOOK_S = 1
_FRESH_S = 3
_RETRY_S = 0.2
_STATE: Codec[TopicState] = Codec("input topic", TopicState)


class InputWatch:
    """Keeps asking Kafka whether some topics are still as a stage found them when it joined.

    A fetch cannot tell: it goes on in a new topic that has grown past its offset.
    """

    def __init__(
        self, kafka: Kafka, names: Collection[str], found: Mapping[str, TopicState]
    ) -> None:
        self.names = names
        self._found = found
        self._reader = Reader(kafka)
        self._true_at = 0.0  # By the monotonic clock.
        self._asked, self._answered = asyncio.Event(), asyncio.Event()

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._true_at < _FRESH_S

    async def confirm(self, since: float) -> None:
        """Returns once they are known to have been unchanged at that time."""
        while self._true_at < since:
            self._asked.set()
            await self._answered.wait()

    async def run(self) -> None:
        """Raises UserError when one has changed."""
        try:
            while self.names:
                self._asked.clear()
                try:
                    await self._look()
                except OUTAGE:  # The stage's other clients say what is wrong.
                    await self._reader.close()
                    await asyncio.sleep(_RETRY_S)
                    continue
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_S):
                        await self._asked.wait()
        finally:
            await self._reader.close()

    async def _look(self) -> None:
        began, now = time.monotonic(), await self._reader.topics(self.names)
        for name in self.names:
            if (before := self._found.get(name)) != (after := now.get(name)):
                raise UserError(f"the topic {name} {_change(before, after)}")
        self._true_at = began
        answered, self._answered = self._answered, asyncio.Event()
        answered.set()


def _change(before: TopicState | None, after: TopicState | None) -> str:
    if after is None:
        return "was deleted"
    if before and before.id == after.id:
        return f"now has {after.partitions} partitions"
    return "was made again"


class KnownInputs:
    """For each partition that a task reads, the topic that its offset is of: a Share."""

    def __init__(self) -> None:
        self.topics: dict[TopicPartition, TopicState] = {}
        self._pending = PendingChanges[TopicPartition, TopicState](
            msgspec.json.encode, _STATE.encode
        )

    def put(self, tp: TopicPartition, state: TopicState) -> None:
        if self.topics.get(tp) != state:
            self.topics[tp] = state
            self._pending.put(tp, state)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self.topics = {input_of(key): _STATE.decode(piece) for key, piece in pieces.items()}

    def changes(self) -> Changes:
        return self._pending.take()


def input_of(piece_key: bytes) -> TopicPartition:
    return TopicPartition(*msgspec.json.decode(piece_key))
