"""The events that `take` holds. They are stored with the task's offsets, so none is lost."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import msgspec
from aiokafka import TopicPartition
from faust.types import Message

from agents.plugins.channels import TopicChannel
from agents.plugins.events import PluginEvent
from agents.plugins.sending import header_pairs
from agents.runtime.task import Task
from models.shares import Changes, PendingChanges
from models.versioned import Codec

HELD_TABLE = "headwater:held"


class StoredEvent(msgspec.Struct, array_like=True):
    """An event as a task's state holds it."""

    topic: str
    partition: int
    offset: int
    timestamp: float
    headers: list[tuple[str, bytes | None]]
    key: bytes | None
    value: bytes | None
    origin: str

    def message(self) -> Message:
        where, headers = (self.topic, self.partition, self.offset), header_pairs(self.headers)
        return Message(*where, self.timestamp, 0, headers, self.key, self.value, None)


STORED_EVENT: Codec[StoredEvent] = Codec("held event", StoredEvent)
_Key = tuple[str, int, int]  # The agent, a number that keeps its events' order, and the partition.


class HeldEvents:
    """One task's held events, by agent: a Share."""

    def __init__(self) -> None:
        self.due: defaultdict[str, float] = defaultdict(lambda: math.inf)  # By the monotonic clock.
        self._restored: dict[str, dict[_Key, StoredEvent]] = {}
        self._held: defaultdict[str, dict[_Key, PluginEvent]] = defaultdict(dict)
        self._numbers = count()
        self._pending = PendingChanges[_Key, tuple[TopicChannel, PluginEvent]](
            msgspec.json.encode, _encode
        )

    @staticmethod
    def of(task: Task) -> "HeldEvents":
        return task.share(HELD_TABLE, lambda _: HeldEvents())

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        found = {msgspec.json.decode(key, type=_Key): piece for key, piece in pieces.items()}
        for key in sorted(found):
            self._restored.setdefault(key[0], {})[key] = STORED_EVENT.decode(found[key])
        self._numbers = count(max((number for _, number, _ in found), default=0) + 1)

    def changes(self) -> Changes:
        return self._pending.take()

    def restored_agents(self) -> list[str]:
        return list(self._restored)

    def take_restored(self, agent: str) -> Iterator[StoredEvent]:
        """They go to the agent as if they were new, since it may have been edited."""
        for key, stored in self._restored.pop(agent, {}).items():
            self._pending.delete(key)
            yield stored

    def add(self, agent: str, channel: TopicChannel, event: PluginEvent) -> int:
        """Returns how many the agent has now."""
        key = agent, next(self._numbers), event.message.partition
        self._held[agent][key] = event
        self._pending.put(key, (channel, event), is_new=True)
        return len(self._held[agent])

    def holds(self, agent: str) -> bool:
        return agent in self._held or agent in self._restored

    @property
    def is_empty(self) -> bool:
        return not (self._held or self._restored)

    def release(self, agent: str) -> list[PluginEvent]:
        held = self._held.pop(agent, {})
        self.due.pop(agent, None)
        for key in held:
            self._pending.delete(key)
        return list(held.values())

    def first_offsets(self) -> dict[TopicPartition, int]:
        first: dict[TopicPartition, int] = {}
        for events in self._held.values():
            for event in events.values():
                tp, offset = TopicPartition(*event.message.tp), event.message.offset
                first[tp] = min(offset, first.get(tp, offset))
        return first


def _encode(held: tuple[TopicChannel, PluginEvent]) -> bytes:
    channel, event = held
    it, value = event.message, channel.stored_value(event)
    headers: Any = header_pairs(it.headers)
    place = it.topic, it.partition, it.offset, it.timestamp
    return STORED_EVENT.encode(StoredEvent(*place, headers, it.key, value, event.origin))
