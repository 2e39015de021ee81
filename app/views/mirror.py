"""A copy in memory of one topic's committed records, brought up to date only when asked.

Each `refresh` reads to where the topic ended after the call, so two workers that are asked at
the same moment hold the same records. Between calls nothing is read, and a mirror that nobody
has asked for a while closes its connection and forgets everything.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Generic, Protocol, TypeVar

from aiokafka import TopicPartition

from agents.runtime.task import Record
from app.views.age import note_age
from app.views.bulk import read_in_bulk
from clients.kafka import OUTAGE
from clients.reader import Expired, Offsets, Reader, open_reader
from models.config import Config
from models.config.system import Kafka
from models.faults import UserError
from models.topics import Topic

log = logging.getLogger(__name__)

T = TypeVar("T")

IDLE_S = 300.0
PATIENCE_S = 5.0
COMMAND_PATIENCE_S = 120.0
# While a copy is younger than FRESH_S, a request waits only BRIEF_S for a newer one.
FRESH_S = 10.0
BRIEF_S = 0.15
# Retention deletes records without a tombstone, so a copy is made anew now and then.
LIFETIME_S = 86_400.0
RECORDS_AT_ONCE = 5_000
FETCH_WAIT_MS = 5
_NEVER = -1e9


class NotReady(UserError):
    """There is no answer that is known to be right. Ask again."""


class Mirror(ABC):
    def __init__(self, kafka: Kafka, topic: Topic) -> None:
        self._kafka = kafka
        self._topic = topic
        self._positions: Offsets = {}
        self._fresh_at = _NEVER
        self._asked = asyncio.Event()
        self._next_round: asyncio.Future[str | None] | None = None  # Gives the problem, if any.
        self._task: asyncio.Task[None] | None = None
        self.clear()

    @abstractmethod
    def clear(self) -> None:
        """Start again with no records."""

    @abstractmethod
    def take(self, partition: int, records: Sequence[Record]) -> None:
        """Take the next records of one partition."""

    async def first_wanted(self, ends: Offsets) -> Offsets:
        """Records before these offsets are of no use, and are not read."""
        return dict.fromkeys(ends, 0)

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    @property
    def age_ms(self) -> int:
        return int((time.monotonic() - self._fresh_at) * 1000)

    async def refresh(self, patience_s: float = PATIENCE_S, *, exact: bool = False) -> None:
        """With `exact`, a copy from a few seconds ago will not do."""
        if self._next_round is None:
            self._next_round = asyncio.get_running_loop().create_future()
        this_round = self._next_round
        self._asked.set()
        if not self.running:
            self._task = asyncio.create_task(self._run())
        asked, oldest_s = time.monotonic(), 0.0 if exact else FRESH_S
        will_do = asked - self._fresh_at < oldest_s
        await asyncio.wait([this_round], timeout=BRIEF_S if will_do else patience_s)
        if (age_s := asked - self._fresh_at) <= oldest_s:
            note_age(max(0.0, age_s))
        elif not this_round.done():
            raise NotReady(f"still reading {self._topic.name} from Kafka; try again in a moment")
        elif problem := this_round.result():
            raise NotReady(problem)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        while await self._wait_for_request():
            try:
                async with open_reader(self._kafka, FETCH_WAIT_MS) as reader:
                    await self._serve(reader)
            except Expired:
                self._forget()
            except Exception as error:
                if not isinstance(error, (*OUTAGE, UserError)):
                    log.exception("Cannot read %s", self._topic.name)
                self._begin_round().set_result(f"cannot read {self._topic.name}: {error}")
            else:
                self._forget()
                if not self._asked.is_set():
                    return
        self._forget()

    async def _serve(self, reader: Reader) -> None:
        partitions = await reader.partitions(self._topic.name)
        if not partitions:
            raise NotReady("there is no such topic; check `name`, or start a worker to make it")
        self._positions = self._positions or await reader.starts(partitions)
        born = time.monotonic()
        while await self._wait_for_request() and time.monotonic() - born < LIFETIME_S:
            began, this_round = time.monotonic(), self._begin_round()
            try:
                await self._read_to(await reader.ends(partitions), reader)
            except Exception as error:
                this_round.set_result(f"cannot read {self._topic.name}: {error}")
                raise
            self._fresh_at = began
            this_round.set_result(None)

    async def _read_to(self, ends: Offsets, reader: Reader) -> None:
        wanted = await self.first_wanted(ends)
        if any(ends[tp] < position for tp, position in self._positions.items()):
            raise Expired("the topic was made anew")
        starts = {tp: max(position, wanted[tp]) for tp, position in self._positions.items()}
        if sum(ends[tp] - start for tp, start in starts.items()) > RECORDS_AT_ONCE:
            await read_in_bulk(self._kafka, starts, ends, self._take_in_turns)
        else:
            async for tp, records in reader.read(starts, ends):
                await self._take_in_turns(tp, records)
        self._positions = dict(ends)

    async def _take_in_turns(self, tp: TopicPartition, records: Sequence[Record]) -> None:
        for start in range(0, len(records), RECORDS_AT_ONCE):
            some = records[start : start + RECORDS_AT_ONCE]
            self.take(tp.partition, some)
            self._positions[tp] = some[-1].offset + 1
            await asyncio.sleep(0)

    async def _wait_for_request(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_S):
                await self._asked.wait()
        return self._asked.is_set()

    def _begin_round(self) -> "asyncio.Future[str | None]":
        """Whoever asks from now on waits for the round after this one."""
        begun = self._next_round or asyncio.get_running_loop().create_future()
        self._next_round = None
        self._asked.clear()
        return begun

    def _forget(self) -> None:
        self._positions = {}
        self._fresh_at = _NEVER
        self.clear()


class View(Protocol):
    mirrors: list[Mirror]


V = TypeVar("V", bound=View)


@asynccontextmanager
async def reading(make: Callable[[Config, float], V], config: Config) -> AsyncIterator[V]:
    """A view for a command, which would rather wait than be told to ask again."""
    view = make(config, COMMAND_PATIENCE_S)
    try:
        yield view
    finally:
        await asyncio.gather(*(mirror.close() for mirror in view.mirrors))


class Table(Mirror):
    """The last value of each key that starts with `prefix`, undecoded."""

    def __init__(self, kafka: Kafka, topic: Topic, prefix: bytes = b"") -> None:
        self._prefix = prefix
        super().__init__(kafka, topic)

    def clear(self) -> None:
        self.values: dict[bytes, bytes] = {}

    def take(self, partition: int, records: Sequence[Record]) -> None:
        values, prefix = self.values, self._prefix
        for record in records:
            key, value = record.key or b"", record.value
            if value is None:
                values.pop(key, None)
            elif not prefix or key.startswith(prefix):
                values[key] = value


class Tail(Mirror, Generic[T]):
    """The last records of each partition. Their offsets alone say which, so all workers agree."""

    def __init__(self, kafka: Kafka, topic: Topic, size: int) -> None:
        self._per_partition = max(1, size // topic.partitions)
        super().__init__(kafka, topic)

    @abstractmethod
    def add(self, value: bytes, written: int) -> T:
        """Keep a record, and give what `drop` needs. Raises ValueError if it is not one of ours."""

    @abstractmethod
    def drop(self, added: T) -> None:
        """Called in the order of adding, for each partition."""

    def clear(self) -> None:
        self._kept: defaultdict[int, deque[tuple[int, T]]] = defaultdict(deque)

    def take(self, partition: int, records: Sequence[Record]) -> None:
        kept = self._kept[partition]
        for record in records:
            try:
                if record.value:
                    kept.append((record.offset, self.add(record.value, record.timestamp)))
            except ValueError:
                continue  # These topics are public, so anything may have been written to them.

    async def first_wanted(self, ends: Offsets) -> Offsets:
        firsts = {tp: end - self._per_partition for tp, end in ends.items()}
        for tp, first in firsts.items():
            kept = self._kept[tp.partition]
            while kept and kept[0][0] < first:
                self.drop(kept.popleft()[1])
        return firsts
