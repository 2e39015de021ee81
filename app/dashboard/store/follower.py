"""Keeps tables up to date with their topics' committed records.

What a table makes of a log is in the database, and commits with its position. A compacted topic is
read anew at each start, since Kafka may meanwhile have dropped the deletion of a key.

A request waits briefly for what was committed before it, so two workers that are asked at the same
moment give the same answer.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from aiokafka import TopicPartition

from app.changes.deployments import read_identities
from app.dashboard.store.database import ViewDatabase
from app.dashboard.store.errors import Loading, NoRoom, NotReady
from clients.cancelling import cancel
from clients.kafka import OUTAGE
from clients.kafka.reader import Offsets, Reader
from clients.kafka.records import Fetched
from clients.kafka.refusals import SEE_THE_LIST
from models.config import Config
from models.faults import UserError
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.outputs import stable_id
from models.topics import Topic, Topics

log = logging.getLogger("headwater")

FOLLOW_S = 2.0
CHECK_S = 15.0  # Between two looks at the topics' ids and at what retention has deleted.
BRIEF_S = 0.15  # A request waits this long for a better answer than the one at hand.
FRESH_S = 10.0  # An older table is never shown.
PATIENCE_S = 5.0
LARGE_BYTES = 4 * 2**20  # A request waits for less than this, however slow the machine.
NEVER = -1e9
_DELETIONS_KEPT_S = 12 * 3600  # Half of Kafka's default for a compacted topic.
_LONG_STEP_S = 0.005


class StoreTable:
    """The base of what is made of some topics' records."""

    may_lack_topics = False  # True if a topic that is not there yet is as good as an empty one.
    on_demand = False  # True if it is read only while a request waits for it.
    stamp: object = None  # What its rows rest on, besides its topics. A change rebuilds it.
    since: int | None = None  # If set, logs are read only from this time on.

    def __init__(self, store: "ViewStore", *topics: Topic) -> None:
        self.db, self.topics = store.db, topics

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        """Take the next records of one partition. After a failure, they are given again."""
        raise NotImplementedError

    def resume_at(self, tp: TopicPartition, position: int) -> int:
        """Where to read on from, given how far it had got."""
        return position

    def expire(self, tp: TopicPartition, start: int) -> None:
        """Kafka has deleted the records before this offset."""


T = TypeVar("T", bound=StoreTable)
V = TypeVar("V")


@dataclass(slots=True)
class ViewRequest:
    """The web request that is being answered. A command has none, and waits for all."""

    began: float = field(default_factory=time.monotonic)
    age_s: float = 0.0  # Of the oldest table in its answer.
    wants_progress: bool = False  # It would rather ask again than wait long for a key's past.
    fetching_since: float | None = None  # When it first had to fetch some of that.


current_request: ContextVar[ViewRequest | None] = ContextVar("current_request", default=None)


@dataclass(slots=True)
class _Position:
    """How far one partition has been read."""

    offset: int
    end: int
    reached: int  # The offset when the table was last up to date, or where it began.
    start: int = -1
    as_of: float = NEVER


class TableFollower(Generic[T]):
    """Keeps one table up to date, from when it is first asked for."""

    def __init__(self, store: "ViewStore", make: Callable[["ViewStore"], T]) -> None:
        self._store, self._make = store, make
        self._reader = Reader(store.config.kafka, PATIENCE_S)
        self._task: asyncio.Task[None] | None = None
        self._asked, self._news = asyncio.Event(), asyncio.Event()
        self._due = self._failed_at = self._checked_at = NEVER
        self._stamp = ""
        self._positions: dict[TopicPartition, _Position] = {}
        self._unsettled_bytes = 0  # Fetched since it was last up to date.
        self.table = make(store)
        self.as_of = NEVER  # It holds all that was committed by then, on the monotonic clock.
        self.problem: str | None = None
        self.name = " and ".join(topic.name for topic in self.table.topics)

    @property
    def progress(self) -> float:
        if time.monotonic() - self.as_of < FRESH_S:
            return 1.0
        whole = sum(it.end - it.reached for it in self._positions.values())
        done = sum(it.offset - it.reached for it in self._positions.values())
        return min(0.99, max(0, done) / max(1, whole))

    def ask(self, since: float | None = None) -> float:
        """Begin to catch up, for a `read` that is to come. Returns the time to catch up with."""
        request = current_request.get()
        since = since or (request.began if request else self._store.opened)
        if since > self._due:
            self._due = since
            self._asked.set()
        self._task = self._task or asyncio.create_task(self._run())
        return since

    async def read(self, *, exact: bool = False) -> T:
        """With `exact`, it holds everything that was committed before this call."""
        request, since = current_request.get(), self.ask(time.monotonic() if exact else None)
        while self.as_of < since:
            failed, waited = self._failed_at >= since, time.monotonic() - since
            if request and not exact and (failed or waited > BRIEF_S):
                if since - self.as_of < FRESH_S:
                    request.age_s = max(request.age_s, since - self.as_of)
                    break
                if not failed and self._unsettled_bytes > LARGE_BYTES:
                    raise Loading(self.name, self.progress)
            if failed:
                raise NotReady(self.problem)
            if request and waited > PATIENCE_S:
                raise NotReady(self.problem or f"still reading {self.name}; try again in a moment")
            await _wait(self._news, 0.02)
        return self.table

    async def close(self) -> None:
        await cancel([self._task] if self._task else [])
        await self._reader.close()

    async def _run(self) -> None:
        while True:
            self._asked.clear()
            try:
                is_behind, self.problem = await self._read_on(), None
            except Exception as error:
                is_behind = False
                await self._fail(error)
            news, self._news = self._news, asyncio.Event()
            news.set()
            if not is_behind:
                await _wait(self._asked, None if self.table.on_demand else FOLLOW_S)

    async def _fail(self, error: Exception) -> None:
        problem = str(error) if isinstance(error, NotReady) else f"cannot read {self.name}: {error}"
        is_known = isinstance(error, (*OUTAGE, UserError))
        if problem != self.problem and (isinstance(error, NoRoom) or not is_known):
            log.error("%s", problem, exc_info=not is_known)
        self.problem, self._failed_at = problem, time.monotonic()
        self._due = self._checked_at = NEVER
        await self._reader.close()

    async def _read_on(self) -> bool:
        """One fetch. Returns whether there is more."""
        if (sent := time.monotonic()) > self._checked_at + CHECK_S:
            await self._check()
        positions = self._positions
        for tp, it in positions.items() if self.table.on_demand else ():
            it.offset = self.table.resume_at(tp, it.offset)
        longest_behind = sorted(positions, key=lambda tp: positions[tp].as_of)
        starts = {tp: positions[tp].offset for tp in longest_behind}
        found = await self._reader.fetch(starts) if starts else {}
        self._unsettled_bytes += sum(fetched.size for fetched in found.values())
        for tp, fetched in found.items():
            position = positions[tp]
            if fetched.next_offset > position.offset:
                await self._take(tp, fetched)
            position.offset, position.end = fetched.next_offset, fetched.end
            position.as_of = sent if fetched.at_end else position.as_of
        if (as_of := min((it.as_of for it in positions.values()), default=sent)) > self.as_of:
            self.as_of, self._unsettled_bytes = as_of, 0
            for position in positions.values():
                position.reached = position.offset
        return as_of < sent

    async def _take(self, tp: TopicPartition, fetched: Fetched) -> None:
        """Tables take turns, and after a long one the requests have theirs."""
        db = self._store.db
        async with self._store.turn:
            began = time.monotonic()
            with db.transaction():
                self.table.take(tp, fetched.unpack())
                if tp.topic in self._logs():
                    db.run("REPLACE INTO positions VALUES (?, ?, ?)", *tp, fetched.next_offset)
            if time.monotonic() - began > _LONG_STEP_S:
                await asyncio.sleep(0.002)

    def _logs(self) -> list[str]:
        logs = (it for it in self.table.topics if it.settings["cleanup.policy"] == "delete")
        return [] if self.table.on_demand else [topic.name for topic in logs]

    async def _check(self) -> None:
        """Begin again if the topics are not those that were read, and drop what Kafka has."""
        reader, db, began = self._reader, self._store.db, time.monotonic()
        states = await reader.topics([topic.name for topic in self.table.topics])
        is_whole = len(states) == len(self.table.topics)
        if not (is_whole or self.table.may_lack_topics):
            remedy = "there is no such topic; check `name`, or start a worker to make it"
            raise NotReady(f"cannot read {self.name}: {remedy}; {SEE_THE_LIST}")
        partitions = await reader.partitions(*states) if states else []
        starts, ends = await reader.starts(partitions), await reader.log_ends(partitions)
        stamp = stable_id(sorted((name, it.id) for name, it in states.items()), self.table.stamp)
        stored = self._stored_positions()
        read = stored | {tp: position.offset for tp, position in self._positions.items()}
        is_cut = any(offset > ends.get(tp, 0) for tp, offset in read.items())
        known = db.run("SELECT stamp FROM stamps WHERE name = ?", self.name) if stored else []
        is_other = stamp != (known[0][0] if known else self._stamp)
        if self._logs() and (is_cut or is_other):
            with db.transaction():
                for topic in self._logs():
                    db.forget(topic)
                db.run("REPLACE INTO stamps VALUES (?, ?)", self.name, stamp)
            stored = {}
        if is_cut or is_other or NEVER < self.as_of < began - _DELETIONS_KEPT_S:
            self.table, self._positions, self.as_of = self._make(self._store), {}, NEVER
        self._stamp = stamp
        if self.table.since and not self._positions:
            logs = [tp for tp in partitions if tp.topic in self._logs()]
            stored = await reader.at_time(logs, self.table.since)
        for tp, start in starts.items():
            if not (position := self._positions.get(tp)):
                first = min(ends[tp], max(start, self.table.resume_at(tp, stored.get(tp, 0))))
                position = self._positions[tp] = _Position(first, ends[tp], first)
            if start > position.start:
                with db.transaction():
                    self.table.expire(tp, start)
                position.start, position.offset = start, max(start, position.offset)
        self._checked_at = began if is_whole else NEVER

    def _stored_positions(self) -> Offsets:
        select = "SELECT part, next FROM positions WHERE topic = ?"
        rows = ((topic, row) for topic in self._logs() for row in self._store.db.run(select, topic))
        return {TopicPartition(topic, part): offset for topic, (part, offset) in rows}


class ViewStore:
    """A database, and the followers of the tables that views have asked for."""

    def __init__(self, config: Config, identities: Identities, db: ViewDatabase) -> None:
        self.config, self.identities, self.db = config, identities, db
        self.topics = Topics(config)
        self.followers: list[TableFollower[Any]] = []
        self.turn, self.opened = asyncio.Lock(), time.monotonic()

    def follow(self, make: Callable[["ViewStore"], T]) -> TableFollower[T]:
        self.followers.append(follower := TableFollower(self, make))
        return follower

    def keep_up(self) -> None:
        """Load every table, whether or not it has been asked for."""
        for follower in self.followers:
            if not follower.table.on_demand:
                follower.ask()

    async def close(self) -> None:
        await asyncio.gather(*(follower.close() for follower in self.followers))
        self.db.close()


@asynccontextmanager
async def reading(make: Callable[[ViewStore], V], config: Config) -> AsyncIterator[V]:
    """A view for a command. It reads only the tables that it needs, into a temporary store."""
    store = ViewStore(config, await read_identities(config), ViewDatabase())
    try:
        yield make(store)
    finally:
        await store.close()


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
