"""Claims among all the edges, in NAME.readers. Of the claims to a place, the last one holds.

Nothing is sent while all is well. An edge that finds another's claim asks, under a key of its own,
and the holder answers by claiming again. A clean stop deletes the claim.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from aiokafka import TopicPartition

from clients.kafka import connected, ensure_topics, new_producer
from clients.kafka.reader import open_reader
from clients.kafka.refusals import SEE_THE_LIST
from clients.retries import Backoff
from edge import log
from edge.sharing.places import Rival, SharedPlace, SourceClaim
from models.config import Config
from models.kafka_record import KafkaRecord
from models.topics import Topics
from models.versioned import Codec, UnreadableRecord

ANSWER_S = 10.0
_FIRST_LOOK_S = 5
_SETTLE_S = 1  # For the claim of an edge that started in the same moment.
_LONGEST_BETWEEN_ASKS_S = 300
_FETCH_WAIT_MS = 20_000
_GOODBYE_S = 1.5
_ASKING = b"?"

_READER: Codec[SourceClaim] = Codec("claim", SourceClaim)


@dataclass(slots=True)
class _State:
    """What is known of one place."""

    keys: list[bytes]  # All are written together, and any of them speaks for the place.
    own: SourceClaim | None = None  # While we read it.
    last: SourceClaim | None = None  # The last claim in the topic.
    is_heard: bool | None = None  # None until the other edge has had time to answer.
    asked_at: float | None = None  # Unless that was answered.
    next_ask: float = 0
    asks: int = 0


class FleetClaims:
    """Follows and writes NAME.readers, to learn which edge reads each shared source."""

    def __init__(self, config: Config, places: Iterable[SharedPlace], run: int) -> None:
        self._kafka = config.kafka
        self._topic = Topics(config).readers
        self._edge = config.edge.name
        self._run = run
        states = (_State([key.encode() for key in place.keys]) for place in places)
        self._states = {state.keys[0]: state for state in states}
        self._places = {key: place for place, it in self._states.items() for key in it.keys}
        self._outbox: dict[bytes, bytes | None] = {}
        self._is_current = False
        self._looked = asyncio.Event()

    async def first_look(self) -> None:
        """An edge must start with no uplink, so this does not wait long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LOOK_S):
                await self._looked.wait()

    @property
    def is_current(self) -> bool:
        return self._is_current

    def rival(self, place: str) -> Rival | None:
        """The other edge that has claimed it. It counts as heard until it has failed to answer."""
        state = self._states[place.encode()]
        if state.last is None or state.last.run == self._run:
            return None
        return Rival(state.last, state.is_heard is not False)

    def is_ours(self, place: str) -> bool:
        return self._states[place.encode()].own is not None

    def has_answered(self, place: str) -> bool:
        return bool(self._states[place.encode()].is_heard)

    async def take(self, place: str, reader: SourceClaim) -> None:
        """Ask `rival` afterwards, for another may have claimed it too."""
        state = self._states[key := place.encode()]
        state.own, state.last = reader, None
        if self._is_current:
            self._outbox[key] = _READER.encode(reader)
            deadline = time.monotonic() + ANSWER_S
            while state.last is None and self._is_current and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            await asyncio.sleep(_SETTLE_S)

    def give_up(self, place: str) -> None:
        self._states[place.encode()].own = None

    async def run(self) -> None:
        backoff = Backoff(0.5, 60)
        try:
            while True:
                try:
                    await self._follow(backoff)
                except Exception as error:  # No fault here may stop the edge from reading.
                    while isinstance(error, ExceptionGroup):
                        error = error.exceptions[0]
                    level = log.warning if SEE_THE_LIST in str(error) else log.debug
                    level(
                        "cannot see who else reads our sources, in %s: %s", self._topic.name, error
                    )
                self._is_current = False
                self._looked.set()
                await backoff.wait()
        finally:
            await self._release()

    async def _follow(self, backoff: Backoff) -> None:
        await ensure_topics(self._kafka, [self._topic])
        partition = TopicPartition(self._topic.name, 0)
        async with open_reader(self._kafka) as reader:
            ends = await reader.ends([partition])
            async for _, records in reader.read(await reader.starts([partition]), ends):
                self._take_records(records)
        for key, state in self._states.items():
            if state.last and state.last.edge == self._edge:
                state.last = None  # Our own, from before.
            if state.own and state.last is None:
                self._outbox[key] = _READER.encode(state.own)
        async with (
            open_reader(self._kafka) as reader,
            aclosing(reader.read(ends, wait_ms=_FETCH_WAIT_MS)) as chunks,
            asyncio.TaskGroup() as tasks,
        ):
            self._is_current = True
            self._looked.set()
            backoff.reset()
            tasks.create_task(self._keep_sending())
            async for _, records in chunks:
                self._take_records(records)

    def _take_records(self, records: list[KafkaRecord]) -> None:
        for record in records:
            written = record.key or b""
            key = self._places.get(written.removesuffix(_ASKING), b"")
            if not (state := self._states.get(key)):
                continue
            if written.endswith(_ASKING):
                if self._is_current and state.own and state.last == state.own:
                    self._outbox[key] = _READER.encode(state.own)
                continue
            with suppress(UnreadableRecord):
                state.last = _READER.decode(record.value) if record.value else None
                state.is_heard, state.asked_at = self._is_current or None, None
                if state.own and state.last is None and self._is_current:
                    self._outbox[key] = _READER.encode(state.own)

    async def _keep_sending(self) -> None:
        for state in self._states.values():
            state.asked_at, state.next_ask, state.asks = None, 0, 0
        while True:
            now = time.monotonic()
            for key, state in self._states.items():
                if state.asked_at is not None and now > state.asked_at + ANSWER_S:
                    state.is_heard, state.asked_at = False, None
                if self.rival(key.decode()) and state.asked_at is None and now >= state.next_ask:
                    self._outbox[key + _ASKING], state.asked_at = None, now
                    state.asks += 1
                    state.next_ask = now + min(state.asks, _LONGEST_BETWEEN_ASKS_S)
            if self._outbox:
                outbox, self._outbox = self._outbox, {}
                await self._send(outbox)
            await asyncio.sleep(0.2)

    async def _send(self, records: dict[bytes, bytes | None]) -> None:
        producer = new_producer(self._kafka, enable_idempotence=False, acks="all")
        async with connected(producer, self._kafka), asyncio.timeout(ANSWER_S):
            for key, value in records.items():
                place, asking, _ = key.partition(_ASKING)
                for each in self._states[place].keys:
                    await producer.send_and_wait(self._topic.name, value, each + asking, 0)

    async def _release(self) -> None:
        held = [key for key, it in self._states.items() if it.last and it.last.run == self._run]
        if held and self._is_current:
            with suppress(Exception):  # The others then find that we do not answer.
                async with asyncio.timeout(_GOODBYE_S):
                    await self._send(dict.fromkeys(held))
