"""A copy in memory of some topics' committed records, which costs nothing until it is asked for.

A request waits briefly for what was committed before it, so two workers that are asked at the same
moment give the same answer. Between requests the mirror keeps up by itself: always at first, later
only while the worker has time to spare. In the end it disconnects and forgets everything.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from aiokafka import TopicPartition

from agents.runtime.turns import Turn
from app.changes.deployments import read_identities
from app.dashboard.store.copies import NEVER, Copy
from app.dashboard.store.requests import Loading, NotReady, current_request, is_busy
from clients.kafka import OUTAGE
from clients.kafka.reader import Expired, Reader
from clients.kafka.records import Fetched
from models.config import Config
from models.config.system import Kafka
from models.faults import UserError
from models.identities import Identities

log = logging.getLogger(__name__)

C = TypeVar("C", bound=Copy)

FOLLOW_S = 1.0
FRESH_S = 10.0  # An older copy is never shown.
WATCHED_S = 20.0
KEPT_S = 900.0
# Retention deletes records without a tombstone, so a copy is made anew now and then.
LIFETIME_S = 86_400.0
PATIENCE_S = 5.0
COMMAND_PATIENCE_S = 120.0
LARGE_BYTES = 4 * 2**20  # A request waits for less than this, however slow the machine.
PARTITION_BYTES = 2**20
_RECORDS_AT_ONCE = 500
_LOOK_S = 0.02


@dataclass(slots=True)
class _Place:
    """How far one partition has been read."""

    offset: int
    end: int
    reached: int  # The offset when it was last at its end, or where it began.
    as_of: float = NEVER


class Mirror(Generic[C]):
    """Keeps a `Copy` up to date with its topics, for as long as somebody asks for it."""

    def __init__(self, kafka: Kafka, new_copy: Callable[[], C]) -> None:
        self._reader = Reader(kafka, PATIENCE_S)
        self._new_copy = new_copy
        self._task: asyncio.Task[None] | None = None
        self._asked, self._news = asyncio.Event(), asyncio.Event()
        self._asked_at = self._wanted_at = self._failed_at = NEVER
        self._due = NEVER  # It reads on until the copy is as new as this.
        self._problem = ""
        self.copy, self._born = new_copy(), time.monotonic()
        self._places: dict[TopicPartition, _Place] = {}
        self._unsettled_bytes = 0  # Fetched since it was last up to date.

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    def keep_warm(self) -> None:
        """Load it and keep up, in the worker's spare time."""
        self._wanted_at = time.monotonic()
        if not self.running:
            self._task = asyncio.create_task(self._run())

    def ask(self) -> None:
        """Begin to catch up, for a `read` that is to come."""
        self._asked_at = now = time.monotonic()
        request = current_request()
        if request and (request.spare_s or now - self.copy.as_of > 2 * FOLLOW_S):
            self._want(request.began)
        self.keep_warm()

    async def read(self, *, exact: bool = False) -> C:
        """With `exact`, it holds everything that was committed before this call."""
        self.ask()
        if (request := current_request()) and not exact:
            since = request.began
        else:
            self._want(since := time.monotonic())
        while self.copy.as_of < since:
            failed, hurried = self._failed_at >= since, request and not request.spare_s
            if request and not exact and (failed or hurried) and since - self.copy.as_of < FRESH_S:
                request.shows(self.copy.as_of)
                break
            if failed:
                raise NotReady(self._problem)
            if hurried and self._unsettled_bytes > LARGE_BYTES:
                raise Loading(f"reading {self._names}", self._progress())
            if time.monotonic() - since > (PATIENCE_S if request else COMMAND_PATIENCE_S):
                raise NotReady(f"still reading {self._names} from Kafka; try again in a moment")
            await _wait(self._news, _LOOK_S)
        return self.copy

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    @property
    def _names(self) -> str:
        return " and ".join(topic.name for topic in self.copy.topics)

    def _want(self, as_of: float) -> None:
        if as_of > self._due:
            self._due = as_of
            self._asked.set()

    def _progress(self) -> float:
        places = self._places.values()
        whole = sum(place.end - place.reached for place in places)
        return min(0.99, sum(place.offset - place.reached for place in places) / max(1, whole))

    async def _run(self) -> None:
        try:
            while self.copy.as_of < self._due or await self._rest():
                await self._try_to_read_on()
                news, self._news = self._news, asyncio.Event()
                news.set()
        finally:
            self._task, self._due = None, NEVER
            self._forget()
            await self._reader.close()

    async def _rest(self) -> bool:
        """False once nobody wants it."""
        self._asked.clear()
        while not await _wait(self._asked, FOLLOW_S):
            now = time.monotonic()
            if now - self._wanted_at > KEPT_S:
                return False
            if not is_busy() or now - self._asked_at < WATCHED_S:
                self._want(now)
        return True

    async def _try_to_read_on(self) -> None:
        if time.monotonic() - self._born > LIFETIME_S:
            self._forget()
        try:
            await self._read_on()
        except Expired:
            self._forget()
        except Exception as error:
            problem = f"cannot read {self._names}: {error}"
            if problem != self._problem and not isinstance(error, (*OUTAGE, UserError)):
                log.exception("Cannot read %s", self._names)
            self._problem, self._failed_at, self._due = problem, time.monotonic(), NEVER
            await self._reader.close()

    async def _read_on(self) -> None:
        began = time.monotonic()
        if not (places := self._places or await self._find_places()):
            self.copy.as_of = began
            return
        self._places = places
        longest_behind = sorted(places, key=lambda tp: places[tp].as_of)
        sent, starts = time.monotonic(), {tp: places[tp].offset for tp in longest_behind}
        found = await self._reader.fetch(starts, PARTITION_BYTES)
        self._unsettled_bytes += sum(fetched.size for fetched in found.values())
        turn = Turn()
        for tp, fetched in found.items():
            await self._take(tp, fetched, turn)
            if places[tp].offset >= fetched.end:
                places[tp].as_of = sent
        if (as_of := min(place.as_of for place in places.values())) > self.copy.as_of:
            self.copy.as_of, self._unsettled_bytes = as_of, 0
            for place in places.values():
                place.reached = place.offset

    async def _take(self, tp: TopicPartition, fetched: Fetched, turn: Turn) -> None:
        place, records = self._places[tp], fetched.unpack()
        for start in range(0, len(records), _RECORDS_AT_ONCE):
            some = records[start : start + _RECORDS_AT_ONCE]
            self.copy.take(tp, some)
            place.offset = some[-1].offset + 1
            await turn.give_way()
        place.end = fetched.end
        place.offset = max(
            fetched.next_offset, min(place.end, self.copy.first_wanted(tp, place.end))
        )

    async def _find_places(self) -> dict[TopicPartition, _Place]:
        partitions: list[TopicPartition] = []
        for topic in self.copy.topics:
            if not (found := await self._reader.partitions(topic.name)):
                if self.copy.may_lack_topics:
                    return {}
                raise NotReady("there is no such topic; check `name`, or start a worker to make it")
            partitions += found
        starts, ends = await self._reader.starts(partitions), await self._reader.ends(partitions)
        firsts = {
            tp: max(starts[tp], min(end, self.copy.first_wanted(tp, end)))
            for tp, end in ends.items()
        }
        return {tp: _Place(first, ends[tp], first) for tp, first in firsts.items()}

    def _forget(self) -> None:
        self.copy, self._born = self._new_copy(), time.monotonic()
        self._places, self._unsettled_bytes = {}, 0


async def _wait(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class View(Protocol):
    """Anything that answers queries from mirrors."""

    mirrors: list[Mirror[Any]]


V = TypeVar("V", bound=View)


@asynccontextmanager
async def reading(make: Callable[[Config, Identities], V], config: Config) -> AsyncIterator[V]:
    """A view for a command."""
    view = make(config, await read_identities(config))
    try:
        yield view
    finally:
        await asyncio.gather(*(mirror.close() for mirror in view.mirrors))
