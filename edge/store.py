"""Drives the spool from the event loop, so that everything that waits shares one sync."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from clients.retries import Trouble
from edge.clock import Clock
from edge.inbox import INBOX, Inbox, SpooledArrival
from edge.room import FillLimit
from edge.spool.database import Unwritable
from edge.spool.lanes import HeldParcel
from edge.spool.ledger import SinkSnapshot, Snapshot
from edge.spool.queue import Offer, Spool, Work
from models.problems import Problem, Reporter
from models.raw import Entry, Heartbeat, Message

T = TypeVar("T")

_GATHER_S = 0.002  # Between small commits, so that a trickle does not cost a sync a message.
_DELETE_WITHIN_S = 0.5  # A delivery waits this long for a commit to share.
_RETRY_S = 0.25
_STALL_S = 2
_SHIPMENT_S = 5  # An uplink that takes longer over one is not making room.


@dataclass(slots=True)
class Deposit:
    """What must reach the disk in one commit, or not at all."""

    source: str
    entries: Sequence[Entry]
    size: int
    filtered: int = 0
    cursors: Mapping[str, bytes | None] | None = None
    stored: Callable[[], object] | None = None
    # With this, a full disk takes the deposit back and says so. Without, it waits for room.
    refused: Callable[[], object] | None = None
    dropped: int = 0
    owner: str | None = None  # Of the cursors, if they are not stored under the source's name.
    # For the edge's own alarms: all its messages, even those that are filtered out or dropped.
    to_judge: Sequence[Message] = ()
    receipt: SpooledArrival | None = None
    judged: Sequence[str] = ()  # The keys of the receipts that its cursors take the place of.
    parcels: Sequence[HeldParcel] = ()

    @property
    def messages(self) -> int:
        return len(self.entries) + len(self.parcels) if self.source else 0


class Store:
    """The spool's async front: it gathers the sources' writes into group commits."""

    def __init__(self, spool: Spool, clock: Clock) -> None:
        self.spool = spool
        self.clock = clock
        self.trouble = Trouble("spool", "storing again")
        self.reporter = Reporter()  # The edge's problems, which travel in its heartbeats.
        # Asked at each commit, so that an event is stored with the cursor that moved past it.
        self.take_events: Callable[[], list[Problem]] = list
        self.inbox: Inbox | None = None  # If the edge runs alarms of its own.
        self.local_sinks: dict[str, SinkSnapshot] = {}  # For the snapshot.
        self._events: list[Problem] = []
        self._started = clock.now()
        self._snapshot: Snapshot | None = None
        self.committed_at = time.monotonic()
        self.commit_bytes = min(2**18, spool.max_size // 16)
        self._budget = self.commit_bytes
        self._deposits: deque[Deposit] = deque()
        self.waiting_bytes = 0
        self._waiting_messages = 0
        self.upstream: Sequence[str] = ()  # The relays on the way to Kafka, as the uplink knows.
        self._in_flight: list[Offer] = []
        self._delivered: list[Offer] = []
        self._paused: set[str] = set()
        self._request: tuple[int, asyncio.Future[Offer]] | None = None
        self._has_backlog = True
        self._writing_since: float | None = None
        self._used_bytes = spool.used_bytes
        self._holds_messages = self._count_held() > 0
        self._drains_until = time.monotonic() + _SHIPMENT_S
        self._wake = asyncio.Event()
        self._room = asyncio.Event()
        self._crowded_since: float | None = None
        self._room_is_wanted = False
        self.bulk_turn = asyncio.Lock()  # Or small batches would keep a large file out for ever.
        self._thread = ThreadPoolExecutor(1, "spool")

    @property
    def keeps_up(self) -> bool:
        """Whether the disk does. While it does not, sources must stop reading."""
        is_judged = self.inbox is None or self.inbox.keeps_up
        return is_judged and self.waiting_bytes < 2 * self.commit_bytes

    @property
    def is_draining(self) -> bool:
        """Whether the uplink is at work, so that a short wait will bring room."""
        return self._is_idle or time.monotonic() < self._drains_until

    @property
    def _is_idle(self) -> bool:
        """Whether the uplink waits for nothing but us."""
        return self._request is not None and not self._in_flight

    @property
    def is_worth_a_pause(self) -> bool:
        """Whether it has only just filled, and the uplink is about to make room."""
        if self.spool.drops_oldest or self.fits(0, FillLimit.UNHURRIED):
            self._crowded_since = None
            return False
        now = time.monotonic()
        self._crowded_since = self._crowded_since or now
        return self.is_draining and now < self._crowded_since + _SHIPMENT_S

    def fits(self, size: int, share: FillLimit) -> bool:
        """Whether so many more bytes stay within a share. Any message fits when it is alone."""
        if self._used_bytes + self.waiting_bytes + size <= share.value * self.spool.capacity:
            return True
        return share is not FillLimit.HEARTBEAT and not (
            self._holds_messages or self._waiting_messages
        )

    @property
    def problem(self) -> str | None:
        if self._writing_since and time.monotonic() > self._writing_since + _STALL_S:
            return self.trouble.problem or "the spool's disk is not answering"
        return self.trouble.problem

    @property
    def is_drained(self) -> bool:
        return not self._deposits and not self._has_backlog and self._is_idle

    def count(self, fate: str) -> int:
        """Messages of all sources, as of the last commit."""
        return sum(getattr(counts, fate) for counts in self.spool.totals.values())

    def _count_held(self) -> int:
        return self.count("spooled") + len(self.spool.lanes)

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition on the room that there is."""
        while not condition():
            self._room.clear()
            self._room_is_wanted = True
            self._wake.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_S):  # An uplink stalls with no commit.
                    await self._room.wait()

    def put(self, deposit: Deposit) -> None:
        if deposit.to_judge and self.inbox is not None:
            deposit.receipt = self.inbox.admit(deposit.to_judge)
        self._deposits.append(deposit)
        self.waiting_bytes += deposit.size
        self._waiting_messages += deposit.messages
        self._wake.set()

    def keep(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._wake.set()

    def collect_events(self) -> None:
        if events := self.take_events():
            self._events += events
            self._wake.set()

    async def flush(self) -> None:
        """Return once all that was put before is on the disk."""
        done = asyncio.Event()
        self.put(Deposit("", (), 0, stored=done.set))
        await done.wait()

    async def next_offer(self, most_bytes: int) -> Offer:
        """The oldest entries that are not in flight. These then are, until we are told."""
        self._request = most_bytes, asyncio.get_running_loop().create_future()
        self._wake.set()
        try:
            return await self._request[1]
        finally:
            self._request = None

    def delivered(self, offer: Offer) -> None:
        self._in_flight.remove(offer)
        self._delivered.append(offer)
        self._drains_until = time.monotonic() + _SHIPMENT_S
        self._wake.set()

    def not_delivered(self) -> None:
        """All that is in flight is to be offered again."""
        self._in_flight.clear()
        self._drains_until = 0
        self._has_backlog = True

    def pause(self, edges: Collection[str], seconds: float) -> None:
        """Offer no parcel of theirs for so long."""

        def resume() -> None:
            self._paused.difference_update(edges)
            self._has_backlog = True
            self._wake.set()

        self._paused.update(edges)
        asyncio.get_running_loop().call_later(seconds, resume)

    async def run(self) -> None:
        while True:
            await self._until_due()
            deposits = self._next_deposits()
            try:
                await self._commit(deposits)
            except Unwritable as error:
                self._budget = 0
                if len(deposits) <= 1:
                    await self._endure(error)
                continue
            self._budget = min(self.commit_bytes, 2 * self._budget + 4096)
            if self.trouble.problem is not None and await self._in_thread(self.spool.has_space):
                self.trouble.clear()
            if self.waiting_bytes < self._budget // 4:
                await asyncio.sleep(_GATHER_S)

    async def close(self) -> None:
        await self._in_thread(self.spool.close)
        self._thread.shutdown()

    async def _until_due(self) -> None:
        deadline = None
        while not (self._deposits or self._events or self._has_chores):
            if self._delivered and self._room_is_wanted:
                return
            if deadline is None and any(map(_holds_messages, self._delivered)):
                deadline = asyncio.get_running_loop().time() + _DELETE_WITHIN_S
            self._wake.clear()
            try:
                async with asyncio.timeout_at(deadline):
                    await self._wake.wait()
            except TimeoutError:
                return

    @property
    def _has_chores(self) -> bool:
        return bool(self._snapshot or (self._offer_bytes and self._has_backlog))

    @property
    def _offer_bytes(self) -> int:
        return self._request[0] if self._request and not self._request[1].done() else 0

    def _next_deposits(self) -> list[Deposit]:
        taken: list[Deposit] = []
        size = 0
        for deposit in self._deposits:
            size += deposit.size
            if taken and size > self._budget:
                break
            taken.append(deposit)
        return taken

    async def _commit(self, deposits: list[Deposit]) -> None:
        work, request = self._work(deposits), self._request
        self._writing_since = time.monotonic()
        try:
            offer = await self._in_thread(self.spool.commit, work)
        finally:
            self._writing_since = None
        self.committed_at = time.monotonic()
        del self._events[: len(work.events)]
        del self._delivered[: len(work.delivered)]
        if self._snapshot is work.snapshot:
            self._snapshot = None
        if work.offer_bytes and request and not request[1].done():
            self._has_backlog = (offer is not None and offer.more) or work.paused != self._paused
            if offer:
                if not self._in_flight:
                    self._drains_until = time.monotonic() + _SHIPMENT_S
                self._in_flight.append(offer)
                request[1].set_result(offer)
        elif work.entries or work.parcels:
            self._has_backlog = True
        self._used_bytes, self._holds_messages = self.spool.used_bytes, self._count_held() > 0
        for deposit in deposits:
            self._remove(self._deposits.popleft(), is_stored=True)
            if deposit.stored:
                deposit.stored()
        self._room_is_wanted = False
        self._room.set()

    def _remove(self, deposit: Deposit, *, is_stored: bool) -> None:
        if deposit.receipt and self.inbox is not None:
            self.inbox.settle(deposit.receipt, is_stored=is_stored)
        self.waiting_bytes -= deposit.size
        self._waiting_messages -= deposit.messages

    def _work(self, deposits: list[Deposit]) -> Work:
        self.collect_events()
        work = Work(
            events=self._events.copy(),
            started=self._started,
            delivered=self._delivered.copy(),
            in_flight=self._in_flight.copy(),
            paused=self._paused.copy(),
            offer_bytes=self._offer_bytes,
            correction=self.clock.correction(),
            snapshot=self._snapshot,
        )
        for deposit in deposits:
            work.entries += deposit.entries
            work.parcels += deposit.parcels
            work.size += deposit.size
            if deposit.filtered:
                work.filtered[deposit.source] += deposit.filtered
            if deposit.dropped:
                work.dropped[deposit.source] += deposit.dropped
            for key, value in (deposit.cursors or {}).items():
                work.cursors[deposit.owner or deposit.source, key] = value
            if deposit.receipt and deposit.receipt.key:
                work.cursors[INBOX, deposit.receipt.key] = deposit.receipt.stored
            for key in deposit.judged:
                work.cursors[INBOX, key] = None
        return work

    async def _endure(self, error: Unwritable) -> None:
        """Go on delivering, which needs no new room and makes some."""
        self.trouble.set(
            f"cannot write to {self.spool.path}: {error}; "
            "nothing is acknowledged until its disk has room"
        )
        waiting, self._deposits = self._deposits, deque()
        for deposit in waiting:
            if deposit.refused:
                self._remove(deposit, is_stored=False)
                deposit.refused()
            else:
                self._deposits.append(deposit)
        self._room.set()
        if self._delivered or self._has_chores:
            with suppress(Unwritable):
                await self._commit([])
        await asyncio.sleep(_RETRY_S)

    async def _in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)


def _holds_messages(offer: Offer) -> bool:
    entries = offer.shipment.entries if offer.shipment else ()
    return bool(offer.parcels) or not all(type(entry) is Heartbeat for entry in entries)
