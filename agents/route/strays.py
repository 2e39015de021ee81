"""Reads an edge's shipments, in order, from whichever partition of NAME.raw they are in.

After a repartition each edge belongs to the task of its new partition. But it goes on writing to
its old one until it learns of the change, and may have left a backlog there:

    partition 1   a1  b1  a2  b2  a3      b3        task 1 takes b, and passes over a
    partition 5                       a4      a5    task 5 merges the two by Kafka's stamps

A task follows its edges' former partitions until they have had no such *stray* for a while. A task
that passes over a stray tells the owner, who then follows that partition again.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from aiokafka import TopicPartition
from msgspec import Struct

from agents.runtime.input_topics import INPUTS_TABLE, KnownInputs
from agents.runtime.inputs import Gate, Input, InputContext, Portion
from agents.runtime.placement import placement
from agents.runtime.stage import Shared
from agents.runtime.task import Task
from clients.kafka.reader import Expired, Reader
from models.kafka_record import KafkaRecord
from models.layout import sharing_keys
from models.notices import Skipped, Strayed, decode_notice, encode_notice
from models.shares import Changes
from models.times import now_ms
from models.versioned import Codec, UnreadableRecord

STRAYS_TABLE = "strays"
FOLLOW_MS = 900_000  # Longer than an edge waits for one shipment.
_POLL_S = 0.2
_FRESH_S = 3


class Cursor(Struct, array_like=True):
    """How far a task has read a partition that is not its own."""

    offset: int
    until: int  # It is followed up to this time. 0 once that has passed.


class Strays(Struct):
    """Where one route task looks for its edges' strays: a Share, which a repartition begins."""

    topic_id: str = ""
    cursors: dict[int, Cursor] = {}
    stored: bytes = b""

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self.stored = pieces.get(b"", b"")
        if self.stored:
            self.topic_id, self.cursors = _STRAYS.decode(self.stored)

    def changes(self) -> Changes:
        before = self.stored
        self.stored = self._encoded()
        return [(b"", self.stored)] if self.stored != before else []

    def _encoded(self) -> bytes:
        return _STRAYS.encode((self.topic_id, self.cursors)) if self.topic_id else b""

    @property
    def is_at_rest(self) -> bool:
        """Otherwise its cursors may be past records that are yet to be routed."""
        return not self.followed and self.stored == self._encoded()

    @property
    def followed(self) -> list[int]:
        return [number for number, cursor in self.cursors.items() if cursor.until]

    def follow(self, pointer: Strayed, time_ms: int) -> None:
        cursor = self.cursors.setdefault(pointer.partition, Cursor(0, 0))
        if pointer.offset >= cursor.offset:
            cursor.offset = cursor.offset if cursor.until else pointer.offset
            cursor.until = max(cursor.until, time_ms + FOLLOW_MS)


_STRAYS: Codec[tuple[str, dict[int, Cursor]]] = Codec("strays", tuple[str, dict[int, Cursor]])


@dataclass(slots=True)
class _Queue:
    """What was last fetched of one partition, and has yet to be merged."""

    records: deque[KafkaRecord] = field(default_factory=deque)
    next_offset: int = 0
    at_end: bool = False
    round: int = 0
    newest: int = 0  # The stamp of the last record, whoever's it was.


class RawInput(Input):
    """A route task's partition of NAME.raw, less other tasks' edges and with its own strays."""

    def __init__(
        self,
        shared: Shared,
        task: Task,
        tp: TopicPartition,
        connection: InputContext,
        gates: list[Gate],
    ) -> None:
        super().__init__(task, tp, connection, gates)
        kafka, growth = shared.config.kafka, shared.raw_growth
        self._owners = placement(kafka.partitions)
        self._reader = Reader(kafka)
        self._strays = strays = task.share(STRAYS_TABLE, lambda _: Strays())
        topic_id = task.share(INPUTS_TABLE, lambda _: KnownInputs()).topics[tp].id
        if growth and growth.topic_id == topic_id != strays.topic_id:
            former = set(sharing_keys(tp.partition, kafka.partitions, growth.partitions))
            strays.cursors = {
                n: Cursor(0, growth.time + FOLLOW_MS) for n in former - {tp.partition}
            }
            strays.topic_id = topic_id
        elif strays.topic_id not in ("", topic_id):
            strays.topic_id, strays.cursors = topic_id, {}
        self._queues: dict[int, _Queue] = {}
        self._round = 0
        self._fetched_at = 0.0
        self._told: set[int] = set()  # The owners that have had a pointer in this `take`.

    async def close(self) -> None:
        await self._reader.close()

    def is_caught_up(self, position: int) -> bool:
        if not (self._queues or self._strays.followed):
            return super().is_caught_up(position)
        is_fresh = time.monotonic() - self._fetched_at < _FRESH_S
        return is_fresh and all(queue.at_end for queue in self._queues.values())

    async def take(self) -> list[Portion]:
        if not self._strays.topic_id:
            return await super().take()
        self._told.clear()
        if not self._strays.followed:
            if self._queues:
                self._queues.clear()
                await self._reader.close()
                self.open()
            return [self._sifted(portion) for portion in await super().take()]
        if not self._queues:
            self._fetcher.close(self.tp)
        elif self.is_caught_up(0) and time.monotonic() - self._fetched_at < _POLL_S:
            return []
        portions = []
        for _ in range(2):  # The second lets go what the first has brought.
            await self._fetch()
            portions += self._merge()
        self._task.activity.advance()
        asyncio.get_running_loop().call_later(_POLL_S * self.is_caught_up(0), self._wake)
        return portions

    def _sifted(self, portion: Portion) -> Portion:
        """It ends at a pointer, as what follows that may have to wait for the strays."""
        kept: list[KafkaRecord] = []
        for record in portion.unpack():
            if self._is_to_route(self.tp.partition, record):
                kept.append(record)
            elif self._strays.followed:
                return Portion(self.tp, kept.copy, record.offset + 1, False)
        return portion._replace(unpack=kept.copy)

    def _is_to_route(self, partition: int, record: KafkaRecord) -> bool:
        own, value = self.tp.partition, record.value or b""
        if (owner := self._owners[record.key or b""]) != own:
            if owner not in self._told:
                self._told.add(owner)
                pointer = encode_notice(Strayed(partition, record.offset))
                self._task.send(self.tp.topic, record.key, pointer, owner)
            return False
        with suppress(UnreadableRecord):  # The agent makes a dead letter of it.
            if isinstance(found := decode_notice(value), Strayed):
                if found.partition != own:
                    self._strays.follow(found, record.timestamp)
                return False
        return True

    async def _fetch(self) -> None:
        own, topic = self.tp.partition, self.tp.topic
        self._queues.setdefault(own, _Queue(next_offset=self._task.positions[self.tp]))
        for number in self._strays.followed:
            self._queues.setdefault(number, _Queue(next_offset=self._strays.cursors[number].offset))
        empty = sorted((q.round, number) for number, q in self._queues.items() if not q.records)
        starts = {TopicPartition(topic, n): self._queues[n].next_offset for _, n in empty}
        try:
            found = await self._reader.fetch(starts) if starts else {}
        except Expired:
            await self._skip_removed(starts)
            return
        self._round, self._fetched_at = self._round + 1, time.monotonic()
        if any(fetched.batches for fetched in found.values()):
            await self._watch.confirm(self._fetched_at)
        for (_, number), fetched in found.items():
            queue, records = self._queues[number], fetched.unpack()
            queue.next_offset, queue.at_end = fetched.next_offset, fetched.at_end
            queue.round, queue.newest = self._round, records[-1].timestamp if records else 0
            owners = self._owners
            queue.records += (r for r in records if own in (number, owners[r.key or b""]))

    async def _skip_removed(self, asked: dict[TopicPartition, int]) -> None:
        starts = await self._reader.starts(asked)
        if not (removed := {tp: at - asked[tp] for tp, at in starts.items() if at > asked[tp]}):
            raise OSError(f"the topic {self.tp.topic} was cut short")
        for tp, records in removed.items():
            self._task.reporter.note(Skipped("route", tp.topic, tp.partition, records).problem())
            self._queues[tp.partition].next_offset = starts[tp]

    def _merge(self) -> list[Portion]:
        """A record goes once no other partition can turn out to hold an earlier one."""
        queues, own = self._queues, self.tp.partition
        runs: list[tuple[int, list[KafkaRecord]]] = []
        while heads := [(q.records[0].timestamp, n) for n, q in queues.items() if q.records]:
            queue = queues[number := min(heads)[1]]
            others = (queues.get(each, _Queue()) for each in (own, *self._strays.followed))
            if not all(it.records or (it.at_end and it.round > queue.round) for it in others):
                break
            if self._is_to_route(number, record := queue.records.popleft()):
                if not runs or runs[-1][0] != number:
                    runs.append((number, []))
                runs[-1][1].append(record)
        at_end = all(queue.at_end for queue in queues.values())
        portions = [
            Portion(TopicPartition(self.tp.topic, number), run.copy, run[-1].offset + 1, at_end)
            for number, run in runs
        ]
        if (offset := _reached(queues[own])) > self._task.positions[self.tp]:
            portions.append(Portion(self.tp, list, offset, at_end))
        for number in queues.keys() - {own}:
            self._move_cursor(number)
        return portions

    def _move_cursor(self, number: int) -> None:
        cursor, queue = self._strays.cursors[number], self._queues[number]
        cursor.offset = _reached(queue)
        if not queue.records and (now_ms() if queue.at_end else queue.newest) > cursor.until:
            cursor.until = 0
            del self._queues[number]


def _reached(queue: _Queue) -> int:
    return queue.records[0].offset if queue.records else queue.next_offset
