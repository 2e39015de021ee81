"""A task, and the one order of durability.

Opening:    1. Fence. Starting the producer ends the last owner's transaction, and bars its next.
            2. Restore. Only now is the end of the state topic final. We find it by writing there,
               since a broker that has yet to learn that it was replaced would tell of an old one.
            3. Take the input offsets from that state.
Committing: 4. Send the outputs, the changed state and the offsets, in one transaction.
            5. Check every send, as aiokafka would commit although one had failed.
            6. Commit.

A crash before 6 leaves nothing that a reader sees, and the next owner does the work again. After
any error the task is thrown away, state and producer too, and opened anew. The exception is a
producer that Kafka forgot for being idle: it is replaced, if nobody has written the state since.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import InvalidProducerIdMapping, KafkaError, ProducerFenced

from agents.runtime.placement import placement
from agents.runtime.turns import commits
from clients import kafka
from clients.activity import Activity, advance, patience
from clients.kafka.outbox import Destinations, Outbox, Pair
from clients.kafka.reader import Offsets, Reader, open_reader
from models.columns import Column, Selection, mapped
from models.config.system import Kafka
from models.kafka_record import Headers, KafkaRecord
from models.problems import REPORT, Reporter
from models.shares import Share
from models.status import Owing
from models.versioned import Codec

T = TypeVar("T")
S = TypeVar("S", bound=Share)

COMMIT_S = 30  # And a second more for each megabyte, since one large file is one transaction.
TRANSACTION_S = 120  # How long a dead worker's transaction holds readers back, if none takes over.
# Every other key is a table's name, a slash and the piece's key.
OFFSETS_KEY, _END_KEY = b"offsets", b"end"
OFFSETS: Codec[list[tuple[str, int, int]]] = Codec("offsets", list[tuple[str, int, int]])


class Task:
    """A stage's work on one partition number: its state, offsets and transactional producer."""

    def __init__(
        self,
        settings: Kafka,
        group: str,
        state: TopicPartition,
        destinations: Destinations,
        totals: Counter[str],
        problems_topic: str,
        activity: Activity | None = None,
    ) -> None:
        self.partition: int = state.partition
        self.destinations = destinations
        self.problem: str | None = None
        self.has_lost_state = False  # Its topic was deleted, and it goes on without.
        self.rebuilding: dict[str, float] = {}  # As in TaskStatus, as is the next.
        self.owing: Owing | None = None
        self.activity = activity or Activity()
        self.agent: str | None = None  # The one that is working on a batch of this task.
        self.reporter = Reporter()  # What it is told commits with the work that it is about.
        self._problems_topic = problems_topic
        self.positions: Offsets = {}  # Just past what the agents have finished.
        self.committed: Offsets = {}
        # How long its output may wait for a commit. None with no output, as nobody awaits state.
        self.output_may_wait_s: float | None = None
        self.tick_by = math.inf  # By the monotonic clock, when an agent wants its next batch.
        self._settings = settings
        self._state = state
        self._totals = totals
        self._counts: Counter[str] = Counter()
        self._held: Offsets = {}
        self._outbox = Outbox(destinations, self.partition)
        self._stored: dict[bytes, dict[bytes, bytes]] = {}
        self._shares: dict[bytes, Share] = {}
        self._locals: dict[Any, Any] = {}
        self._group = group
        self._producer = self._new_producer()
        self._state_end = 0  # Just past the last record that we wrote to the state topic.

    async def fence(self) -> None:
        await kafka.start(self._producer, self._settings)

    async def restore(self, reader: Reader) -> None:
        starts, ends = await reader.starts([self._state]), {self._state: await self._mark_end()}
        latest: dict[bytes, bytes | None] = {}
        async for _, records in reader.read(starts, ends):
            latest.update((record.key or b"", record.value) for record in records)
            self.activity.advance()
        self._outbox.note_stored(self._state, latest.items())
        if stored := latest.pop(OFFSETS_KEY, None):
            self.committed = {TopicPartition(t, p): at for t, p, at in OFFSETS.decode(stored)}
            self.positions = dict(self.committed)
        for key, value in latest.items():
            if value is not None:
                table, _, piece = key.partition(b"/")
                self._stored.setdefault(table, {})[piece] = value

    async def commit(self) -> None:
        """Inside an agent, this commits the offset of the batch's start, unless told another."""
        offsets = self.positions | self._held
        outbox = self._seal(offsets)
        counts, self._counts = self._counts, Counter()
        with commits.in_flight():
            try:
                await self._transact(outbox)
            except KafkaError as error:
                if not isinstance(error.__cause__, InvalidProducerIdMapping):  # It comes wrapped.
                    raise
                # Nothing was sent. To open anew would have a sink do its work again.
                await self._replace_producer()
                await self._transact(outbox)
        advance()
        self.committed = offsets
        self._totals.update(counts)
        for local in list(self._locals.values()):
            if hasattr(local, "after_commit"):
                await local.after_commit()

    async def finish(self) -> None:
        """The last commit, at a clean stop."""
        for local in list(self._locals.values()):
            if hasattr(local, "finish"):
                await local.finish()
        if self.gather_changes():
            await self.commit()

    async def close(self) -> None:
        try:
            for local in self._locals.values():
                if hasattr(local, "close") and asyncio.iscoroutine(closing := local.close()):
                    await closing
        finally:
            await kafka.stop(self._producer)

    def commit_within(self, seconds: float) -> None:
        """Say how long the work just done may wait for its commit. Earlier work may wait less."""
        if self.output_may_wait_s is None or seconds < self.output_may_wait_s:
            self.output_may_wait_s = seconds

    def postpone_commit(self, seconds: float) -> None:
        """Let all the output so far wait this long. Only for a task that was not `is_awaited`."""
        self.output_may_wait_s = seconds

    @property
    def is_awaited(self) -> bool:
        """Whether it has output that is to be committed at once."""
        return self.output_may_wait_s == 0

    @property
    def has_moved(self) -> bool:
        return self.positions | self._held != self.committed

    @property
    def is_full(self) -> bool:
        return self._outbox.full_batches >= 4

    def gather_changes(self) -> bool:
        """Move changed state to the outbox, and say whether anything awaits a commit."""
        for local in self._locals.values():
            if hasattr(local, "before_commit"):
                local.before_commit()
        for table, share in self._shares.items():
            prefix = table + b"/"
            if pieces := [(prefix + key, value) for key, value in share.changes()]:
                self._outbox.add(self._state.topic, self.partition, pieces)
        for report in self.reporter.take():
            self.send(self._problems_topic, None, REPORT.encode(report), 0)
        return bool(self._outbox.batches or self._counts) or self.has_moved

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        partition: int | None = None,
        headers: Headers | None = None,
        time_ms: int | None = None,
    ) -> None:
        if partition is None:
            partition = self.partition_for(topic, key)
        self.output_may_wait_s = 0
        self._outbox.add(topic, partition, [(key, value)], headers or [], time_ms)

    def send_all(self, topic: str, partition: int, pairs: Iterable[Pair]) -> None:
        self.output_may_wait_s = 0
        self._outbox.add(topic, partition, pairs)

    def send_keyed(self, topic: str, keys: Column, values: Sequence[bytes | None]) -> None:
        """Each to the partition of its key, which is text."""
        encoded = mapped(str.encode, keys)
        for partition, rows in placement(self.destinations[topic].partitions).rows(keys).items():
            select = Selection(rows)
            pairs = (
                (encoded, values) if len(rows) == len(keys) else (select(encoded), select(values))
            )
            self.send_all(topic, partition, zip(*pairs, strict=True))

    def partition_for(self, topic: str, key: bytes | None) -> int:
        partitions = self.destinations[topic].partitions
        return self.partition % partitions if key is None else placement(partitions)[key]

    def count(self, name: str, amount: int = 1) -> None:
        self._counts[name] += amount

    def resume_from(self, topic: str, partition: int, offset: int | None) -> None:
        """Commit this offset in place of the position, for records that are held in memory."""
        if offset is None:
            self._held.pop(TopicPartition(topic, partition), None)
        else:
            self._held[TopicPartition(topic, partition)] = offset

    def local(self, factory: Callable[..., T], *arguments: Any) -> T:
        """One object for each factory.

        Its `before_commit`, `after_commit`, `finish` and `close` are called, if it has them.
        """
        if factory not in self._locals:
            self._locals[factory] = factory(*arguments)
        local: T = self._locals[factory]
        return local

    def share(self, table: str, factory: Callable[["Task"], S]) -> S:
        name = table.encode()
        if name not in self._shares:
            share = factory(self)
            share.restore(self._stored.pop(name, {}))
            self._shares[name] = share
        return self._shares[name]  # type: ignore[return-value]

    def _new_producer(self) -> AIOKafkaProducer:
        return kafka.new_producer(
            self._settings,
            transactional_id=f"{self._group}-{self.partition}",
            transaction_timeout_ms=TRANSACTION_S * 1000,
        )

    async def _replace_producer(self) -> None:
        await kafka.stop(self._producer)
        self._producer = self._new_producer()
        await self.fence()
        start, end = self._state_end, await self._mark_end()
        self._check_state_kept(start, end)
        async with open_reader(self._settings) as reader:
            async for _ in reader.read({self._state: start}, {self._state: end}):
                raise ProducerFenced

    async def _transact(self, outbox: Outbox) -> None:
        async with patience(min(TRANSACTION_S, COMMIT_S + outbox.full_batches)):
            await self._producer.begin_transaction()
            last = (await outbox.send(self._producer))[self._state]
            self._check_state_kept(self._state_end, last.start)
            await self._producer.commit_transaction()
        self._state_end = last.stop

    def _check_state_kept(self, known_end: int, written_at: int) -> None:
        """Changes that went to a new topic would pass for the whole state."""
        if written_at < known_end:
            raise OSError(f"the topic {self._state.topic} was made anew")

    async def _mark_end(self) -> int:
        topic, partition = self._state
        async with patience(COMMIT_S):
            await self._producer.begin_transaction()
            written = await self._producer.send_and_wait(topic, None, _END_KEY, partition)
            await self._producer.commit_transaction()
        self._state_end = written.offset + 1
        return int(written.offset)

    def _seal(self, offsets: Offsets) -> Outbox:
        self.gather_changes()
        stored = OFFSETS.encode([(topic, n, offset) for (topic, n), offset in offsets.items()])
        self._outbox.add(self._state.topic, self.partition, [(OFFSETS_KEY, stored)])
        outbox, self._outbox = self._outbox, self._outbox.successor()
        self.output_may_wait_s = None
        return outbox


@dataclass(slots=True)
class Batch:
    """Consecutive records of one partition, which a stage's agent gets as one event.

    About once a second, one has no records.
    """

    task: Task
    topic: str
    partition: int
    records: Sequence[KafkaRecord]
    caught_up: bool  # Kafka has just said that the partition holds nothing after these.


# The task whose event this agent is working on.
current_task: ContextVar[Task | None] = ContextVar("current_task", default=None)
