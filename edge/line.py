"""A source's way into the spool, and the account of how long it has listened.

| A source whose sender | Calls |
|---|---|
| Keeps its data, as a file does | `put_in_turn`; or `store`, to wait for the sync too |
| Waits for an answer | `try_to_store`; or `fits`, then `put` |
| Cannot wait | `offer`, which counts what does not fit as lost |

One that reads a socket must also stop while `keeps_up` is false, until `catch_up` returns.

A source that feeds an alarm on the edge is held back only briefly. After that all it has fits, as
far as it can tell, and `put` counts what does not as lost.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from clients.retries import Trouble
from clients.threads import in_own_thread
from edge import log
from edge.room import FillLimit
from edge.store import Deposit, Store
from models.config import Config
from models.problems import DEAD_LETTERS, Problem
from models.raw import MAX_PAYLOAD_BYTES, Message, SourceBeat

if TYPE_CHECKING:
    from edge.screening import Screen

T = TypeVar("T")

TICK_S = 0.25
STALL_S = 5.0
_PATIENCE_S = 3  # Of a sender that awaits our answer. Any longer, and it may send again.
_PAUSE_MS = 1000  # A longer wait for a tick means that the process was not running.
_ALARM_PATIENCE_MS = 400  # For room, of a live source that feeds an alarm.
_EXAMPLE_EDGES = 3
_REFUSED_SAMPLE_BYTES = 1000
_REFUSAL_LOG_EVERY_MS = 60_000
_MESSAGE_OVERHEAD_BYTES = 64
_STALLED = "what it reads from is not answering; check its mount or its server"
_STARTING = "starting"
_HELD_BACK = "it is held back until the spool has room"
_ALARMS_ONLY = "the spool is full, so only this edge's own alarms are sure to get its messages"

Cursors = Mapping[str, bytes | None]  # None deletes a key.


class SourcePort:
    """One source's handle on the edge: it stores messages, and says if it is listening."""

    def __init__(self, name: str, identity: str, store: Store, id_: str | None = None) -> None:
        self.name = name
        self._id = id_ or name  # It outlasts renames.
        self.share = FillLimit.LIVE  # Each kind of source has its own.
        self.identity = identity  # Stable, and unlike that of any other line in the fleet.
        # As last put, which is how the source finds its place again after a start.
        self.cursors = store.spool.cursors.pop(self._id, {})
        self.reporter = store.reporter
        self.edge = store.spool.edge_name
        self.spool_path = store.spool.path
        self.config: Config | None = None  # It tells a source what the feeds read.
        self.wanted: Callable[[Sequence[Message]], Sequence[Message]] | None = None
        self.screen: Screen | None = None  # In place of `wanted`, where that needs a model.
        self.max_bytes = min(MAX_PAYLOAD_BYTES, store.spool.max_size // 2)
        self.batch_bytes = min(64 * 2**10, store.commit_bytes)  # A good size for one `put`.
        self.stands_by: str | None = None  # Why, if it is another edge's turn to read it.
        self.feeds_alarms = False  # Those of this edge.
        self.edges_behind: Sequence[str] = ()  # Those that a relay has lately heard.
        self.shipments = 0  # That a relay has taken since the last heartbeat.
        self.place: str | None = None  # What it reads, if an edge elsewhere might read the same.
        self.messages = 0
        self.refused = 0
        self._store = store
        self._clock = store.clock
        self._trouble = Trouble(f"source {name}", "listening again", _STARTING)
        self._listened = 0
        self._ticked = self._clock.now()
        self._next_refusal_log = 0
        self._needed_bytes = 0  # What it last found no room for.
        self._is_waiting = False
        self._held_ms = 0

    @property
    def spooler(self) -> Store:
        """For a relay, which stores no messages."""
        return self._store

    @property
    def problem(self) -> str | None:
        """Why it is not listening. To be paced by a working uplink is no problem."""
        has_lasted = self.share is not FillLimit.BULK and self._held_ms >= _PATIENCE_S * 1000
        is_stuck = self.is_held_back and (has_lasted or not self._store.is_draining)
        why = _ALARMS_ONLY if self._reads_on else _HELD_BACK
        return self.fault or self.stands_by or (why if is_stuck else None)

    @property
    def fault(self) -> str | None:
        """What keeps it from listening, other than a wait."""
        own = self._trouble.problem
        is_excused = self.stands_by or (self._is_waiting and own == _STARTING)
        return (None if is_excused else own) or self._store.problem

    @property
    def is_down(self) -> bool:
        return self._trouble.problem is not None

    @property
    def has_room(self) -> bool:
        return self._is_taken and self._fits(0)

    @property
    def keeps_up(self) -> bool:
        """False while a short pause in reading will let the disk, or the uplink, catch up."""
        return self._is_taken and (self._reads_on or not self._store.is_worth_a_pause)

    @property
    def _is_taken(self) -> bool:
        """Whether the disk, and any model that filters it, keep up with what it has put."""
        return self._store.keeps_up and (not self.screen or self.screen.keeps_up)

    @property
    def is_held_back(self) -> bool:
        """Whether the spool is too full for it. A folder with nothing new is not held back."""
        if self.share is FillLimit.BULK or self.stands_by:
            is_over = self._has_waited and not self._has_space(self._needed_bytes)
            return self._is_waiting or is_over
        return self._store.is_worth_a_pause or not self._has_space(self._needed_bytes)

    def is_hearing(self) -> bool:
        """Whether the edge's own alarms would get what a device sent now."""
        is_paused = self.is_held_back and not self._reads_on
        return not (self.fault or self.stands_by or is_paused)

    @property
    def _reads_on(self) -> bool:
        """Whether it is read with no room. A file or table waits for an uplink that works."""
        is_stalled = self.feeds_alarms and not self._store.is_draining
        if self.share is FillLimit.BULK:
            return self._has_waited and is_stalled
        return self._has_waited or is_stalled

    @property
    def _has_waited(self) -> bool:
        """Whether it feeds an alarm, and has been held back for as long as that allows."""
        if self.share is FillLimit.BULK and self.config:
            return self.feeds_alarms and self._held_ms >= self.config.problems.after
        return self.feeds_alarms and self._held_ms >= _ALARM_PATIENCE_MS

    def now(self) -> int:
        """The time on the edge's own clock, which is the one for a Problem."""
        return self._clock.now()

    def fits(self, size: int) -> bool:
        """Whether the spool has room for so many bytes of this source's."""
        if self._fits(size):
            return True
        self._needed_bytes = size
        return False

    def _fits(self, size: int) -> bool:
        return self._reads_on or self._has_space(size)

    def _has_space(self, size: int) -> bool:
        store = self._store
        if store.spool.drops_oldest and not (self.share is FillLimit.BULK and store.is_draining):
            return True
        return store.fits(size + (self.screen.size if self.screen else 0), self.share)

    async def room(self, size: int = 0, *, evicting: bool = True) -> None:
        """Wait until so many bytes may be put. Unless `evicting`, even under `drop_oldest`."""

        def has_room() -> bool:
            return self.fits(size) and (evicting or self._store.fits(size, self.share))

        await self._store.until(lambda: self._is_taken)
        is_bulk = self.share is FillLimit.BULK
        if has_room() and not (is_bulk and self._store.bulk_turn.locked()):
            return
        self.tick()
        self._is_waiting = True
        try:
            async with self._store.bulk_turn if is_bulk else nullcontext():
                await self._store.until(lambda: self._is_taken and has_room())
        finally:
            self.tick()
            self._is_waiting = False

    async def catch_up(self) -> None:
        await self._store.until(lambda: self.keeps_up)

    def up(self) -> None:
        self.tick()
        self._trouble.clear()

    def down(self, problem: str) -> None:
        self.tick()
        self._trouble.set(problem)

    async def fetch(self, function: Callable[..., T], *arguments: Any) -> T:
        """A blocking call to a folder or a database. While it hangs, we are not listening."""
        if self.is_down:
            return await in_own_thread(function, *arguments)
        stalled = asyncio.get_running_loop().call_later(STALL_S, self.down, _STALLED)
        try:
            result = await in_own_thread(function, *arguments)
        finally:
            stalled.cancel()
        self.up()
        return result

    def stop(self) -> None:
        self.tick()
        self._trouble.problem, self.stands_by = "the edge was stopped", None
        self.place = None  # Or whichever edge replaces this one would be in conflict with it.

    def tick(self, now: int | None = None) -> int:
        """Bring the listening time up to now, and return now."""
        now = self._clock.now() if now is None else now
        if self.is_held_back:
            self._held_ms += now - self._ticked
        else:
            self._needed_bytes = self._held_ms = 0
            if now - self._ticked <= _PAUSE_MS and not (self.fault or self.stands_by):
                self._listened += now - self._ticked
        self._ticked = now
        return now

    def beat(self, now: int) -> SourceBeat:
        self.tick(now)
        listened, self._listened = self._listened, 0
        shipments, self.shipments = self.shipments, 0
        is_waiting, edges = bool(self.problem and not self.fault), self.edges_behind
        examples, place = tuple(edges[:_EXAMPLE_EDGES]), None if self.stands_by else self.place
        return SourceBeat(
            listened, self.problem, is_waiting, len(edges), examples, shipments, place
        )

    def message(
        self,
        payload: bytes,
        topic: str | None = None,
        peer: str | None = None,
        attributes: dict[str, str] | None = None,
    ) -> Message:
        """It is stamped when it is put. One that is too large becomes a refusal."""
        if len(payload) > self.max_bytes:
            return self.refusal(self.too_large(len(payload)), payload, topic, peer)
        if attributes and not all(map(str.isascii, (*attributes, *attributes.values()))):
            attributes = {_encodable(name): _encodable(text) for name, text in attributes.items()}
        return Message(self.name, 0, 0, payload, topic and _encodable(topic), peer, attributes)

    def too_large(self, size: int | None = None, max_size: int = MAX_PAYLOAD_BYTES) -> str:
        limit = min(max_size, self.max_bytes)
        remedy = "send it in smaller pieces"
        if limit < MAX_PAYLOAD_BYTES:
            setting = f"sources.{self.name}" if limit == max_size else "edge.spool"
            remedy += f", or raise {setting}.max_size"
        message = "a message" if size is None else f"a message of {size:,} bytes"
        return f"{message} is over the limit of {limit:,} bytes; {remedy}"

    def refusal(
        self, reason: str, start: bytes, topic: str | None = None, peer: str | None = None
    ) -> Message:
        """Stands for a message whose sender cannot be told, and becomes a dead letter."""
        self._count_refusal(reason, peer or topic)
        sample = start[:_REFUSED_SAMPLE_BYTES]
        return Message(self.name, 0, 0, sample, topic and _encodable(topic), peer, refused=reason)

    def note_refusal(self, reason: str, sender: str | None) -> None:
        """For a message of which nothing is kept, so that no dead letter will tell of it."""
        self._count_refusal(reason, sender)
        problem = Problem(
            rule=DEAD_LETTERS,
            key=f"{self.edge}/{self.name}",
            cause="refused",
            what=f"source {self.name} on edge {self.edge} turns senders away: {reason}",
            remedy="mend the senders or the source; what was refused is not kept",
            labels={"source": self.name},
            count=1,
            examples=(sender,) if sender else (),
            since=self.now(),
        )
        self.reporter.note(problem)

    def _count_refusal(self, reason: str, sender: str | None) -> None:
        self.refused += 1
        if (now := self._clock.now()) >= self._next_refusal_log:
            self._next_refusal_log = now + _REFUSAL_LOG_EVERY_MS
            log.warning("source %s: refused from %r: %s", self.name, sender, reason)

    def put(
        self,
        messages: Sequence[Message],
        cursors: Cursors | None = None,
        stored: Callable[[], object] | None = None,
        refused: Callable[[], object] | None = None,
    ) -> None:
        """The messages and cursors reach the disk together, and then `stored` is called."""
        for key, value in (cursors or {}).items():
            if value is None:
                self.cursors.pop(key, None)
            else:
                self.cursors[key] = value
        self._filter(messages, partial(self._put, dict(cursors or {}), stored, refused))

    def _put(
        self,
        cursors: Cursors,
        stored: Callable[[], object] | None,
        refused: Callable[[], object] | None,
        messages: Sequence[Message],
        kept: Sequence[Message],
    ) -> None:
        deposit = self._deposit(messages, kept)
        if messages and self._reads_on and not self._store.spool.drops_oldest:
            self._trim(deposit, self.share if self.share is FillLimit.BULK else FillLimit.URGENT)
        deposit.size += sum(len(key) + len(it) for key, it in cursors.items() if it is not None)
        deposit.cursors, deposit.stored, deposit.refused = cursors, stored, refused
        self._store.put(deposit)

    def offer(self, messages: Sequence[Message]) -> None:
        """Put what cannot wait. Those that do not fit are lost, and the ledger counts them."""
        self._filter(messages, self._offer)

    def _offer(self, messages: Sequence[Message], kept: Sequence[Message]) -> None:
        deposit, store = self._deposit(messages, kept), self._store
        # While the uplink works, the source is about to pause, so this batch may go a little over.
        may_go_over = store.is_worth_a_pause or (
            store.is_draining and store.fits(0, FillLimit.URGENT)
        )
        if not (store.spool.drops_oldest or (may_go_over and not self._reads_on)):
            self._trim(deposit, FillLimit.URGENT)
        store.put(deposit)

    def _trim(self, deposit: Deposit, limit: FillLimit) -> None:
        """Leave out the messages that do not fit, and count them as dropped."""
        if self._store.fits(deposit.size, limit):
            return
        kept, deposit.size = [], _MESSAGE_OVERHEAD_BYTES
        for message in cast("list[Message]", deposit.entries):
            if self._store.fits(deposit.size + (size := stored_size(message)), limit):
                kept.append(message)
                deposit.size += size
            else:
                self._needed_bytes = _MESSAGE_OVERHEAD_BYTES + size
        deposit.entries, deposit.dropped = kept, len(deposit.entries) - len(kept)

    def _filter(
        self,
        messages: Sequence[Message],
        then: Callable[[Sequence[Message], Sequence[Message]], None],
    ) -> None:
        """`then` gets them all, and those that `edge_filter` wants: later, if a model decides."""
        self._stamp(messages)
        self.messages += len(messages)
        if not self.screen:
            then(messages, self.wanted(messages) if self.wanted and messages else messages)
            return
        held = list(messages)

        def release(kept: Sequence[Message]) -> None:
            self._stamp(held)  # Heartbeats may have passed them.
            then(held, kept)

        self.screen.hold(held, release)

    def _stamp(self, messages: Sequence[Message]) -> None:
        now, listened = self.tick(), self._listened
        for message in messages:
            message.received, message.listened = now, listened

    def _deposit(self, messages: Sequence[Message], kept: Sequence[Message]) -> Deposit:
        size = _MESSAGE_OVERHEAD_BYTES + sum(map(stored_size, kept))
        deposit = Deposit(self.name, kept, size, len(messages) - len(kept), owner=self._id)
        deposit.to_judge = messages if self.feeds_alarms else ()
        return deposit

    def batches(self, items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
        """The items, in groups of a good size for one `put`."""
        batch: list[T] = []
        total = 0
        for item in items:
            batch.append(item)
            if (total := total + _MESSAGE_OVERHEAD_BYTES + size(item)) >= self.batch_bytes:
                yield batch
                batch, total = [], 0
        if batch:
            yield batch

    async def put_in_turn(
        self,
        messages: Sequence[Message],
        cursors: Cursors | None = None,
        stored: Callable[[], object] | None = None,
    ) -> None:
        """Wait until the spool has room for them, and `put`."""
        if messages:
            await self.room(sum(map(stored_size, messages)))
        self.put(messages, cursors, stored)

    async def store(self, messages: Sequence[Message], cursors: Cursors | None = None) -> None:
        """Put in turn, and wait for the sync, however long the spool or its disk stays full."""
        done = asyncio.Event()
        await self.put_in_turn(messages, cursors, done.set)
        await done.wait()

    async def try_to_store(self, message: Message) -> bool:
        """False means that it was not stored, and will not be."""
        if not self.fits(size := stored_size(message)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_S):
                    await self._store.until(lambda: self.fits(size) or bool(self.problem))
            if not self.fits(size):
                return False
        outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.put(
            [message],
            stored=lambda: outcome.set_result(True),
            refused=lambda: outcome.set_result(False),
        )
        return await asyncio.shield(outcome)


def _encodable(text: str) -> str:
    """Python keeps the stray bytes of a file name or a header as surrogates, which UTF-8 lacks."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def stored_size(message: Message) -> int:
    size = _MESSAGE_OVERHEAD_BYTES + len(message.payload) + len(message.topic or "")
    if message.attributes:
        size += sum(len(name) + len(value) for name, value in message.attributes.items())
    return size
