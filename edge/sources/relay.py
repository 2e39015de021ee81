"""Takes other edges' shipments into the spool. A receipt means that they are on the disk.

Whatever is refused stays in its sender's spool. A sender may have as many bytes here as are still
free, so one alone can take half of the room, and any number leave some for the next.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

from edge import log
from edge.line import SourcePort
from edge.listening import server_tls
from edge.problems import PACED_AFTERS, full_spool
from edge.relay_protocol import (
    MAX_BATCH_BYTES,
    MAX_RELAYS,
    SENDER_HEADER,
    Oversized,
    Receipt,
    RelayBatch,
    TurnedAway,
    batch_size,
    check_parcel,
    check_size,
    decode_batch,
    encode_receipt,
    is_name,
)
from edge.room import FillLimit
from edge.sources.logins import CHALLENGE
from edge.sources.relay_sessions import Sessions
from edge.sources.relay_users import Users
from edge.spool.lanes import HeldParcel
from edge.store import Deposit
from edge.web import HttpRequest, HttpResponse, serving
from models.config import Config
from models.config.sources import RelaySource
from models.problems import DEAD_LETTERS, MAX_EXAMPLES, Problem
from models.versioned import NewerFormat, UnreadableRecord

# Of the requests that are being read or stored. Past the second, only small ones are taken.
_SENDER_BYTES, _ALL_BYTES, _SMALL_BYTES = 4 * MAX_BATCH_BYTES, 16 * MAX_BATCH_BYTES, 16 * 2**10
_PARCEL_OVERHEAD_BYTES = 128
_MOST_LANES = 50_000
_PATIENCE_S = 4  # For room, while the uplink is making some.
_RELIEF_MS = 10_000  # A sender that is held back tries again within this.
_LOOK_S = 0.5
_LOG_EVERY_MS = 60_000


async def run(source: RelaySource, line: SourcePort) -> None:
    relay, setting = _Relay(source, line), f"sources.{line.name}.listen"
    async with serving(relay.handle, source.listen, setting, server_tls(source)):
        line.up()
        while True:
            await asyncio.sleep(_LOOK_S)
            relay.look()


class _Wait(NamedTuple):
    """A sender that is held back for want of room."""

    since: int
    last: int  # When it last asked.
    size: int  # Of what did not fit.


class _Relay:
    """Handles a `relay` source's requests: it checks each, spools it, and only then answers."""

    def __init__(self, source: RelaySource, line: SourcePort) -> None:
        self._line, self._store = line, line.spooler
        config = line.config or Config()
        self._after, self._silent_after = config.problems.after, config.edge.silent_after
        self._users = Users(line.name, source, config)
        self._sessions = Sessions()
        self._unfinished = Counter[str]()  # Bytes, by sender.
        self._unfinished_bytes = 0
        self._heard: dict[str, int] = {}  # By edge, when its last parcel came.
        self._held_back: dict[str, _Wait] = {}  # By sender.
        self._logged: dict[int, int] = {}  # By status, when.

    async def handle(self, request: HttpRequest) -> HttpResponse:
        sender = unquote(request.headers.get(SENDER_HEADER, ""))
        if request.method != "POST" or not is_name(sender):
            text = b"this is a Headwater relay, which takes only what an edge.uplink sends\n"
            return HttpResponse(400 if request.method == "POST" else 405, text, {"Allow": "POST"})
        status, receipt = 200, Receipt()
        try:
            user = self._users.admit(request.headers.get("authorization", ""), sender)
            receipt.relays = self._way_on()
            if sender in receipt.relays:
                raise TurnedAway(508, _loop(sender, receipt.relays))
            batch = await self._take(request, sender, user)
            receipt.session, receipt.number = batch.session, batch.number
            receipt.most_bytes = self._store.commit_bytes
        except TurnedAway as refusal:
            status, receipt.refusal, receipt.edges = refusal.status, str(refusal), refusal.edges
            if status not in (409, 503):
                self._tell(refusal, f"{sender!r} at {request.peer}")
        headers = CHALLENGE if status == 401 else {}
        return HttpResponse(status, encode_receipt(receipt), headers, "application/msgpack")

    def look(self) -> None:
        """Bring what the heartbeats say of this source up to date."""
        now, line = self._line.now(), self._line
        self._heard = {it: at for it, at in self._heard.items() if now - at < self._silent_after}
        line.edges_behind = sorted(self._heard)
        held = self._held_back = {
            sender: it for sender, it in self._held_back.items() if now - it.last < _RELIEF_MS
        }
        paced_ms = PACED_AFTERS * self._after if self._store.is_draining else 0
        senders = [sender for sender, it in held.items() if now - it.since >= paced_ms]
        problems = [full_spool(line.edge, senders[:MAX_EXAMPLES])] if senders else []
        line.reporter.hold(f"relay/{line.name}", problems)

    def _way_on(self) -> list[str]:
        """Each relay tells its senders, so a loop of any length comes to be known all round it."""
        return list(dict.fromkeys([self._line.edge, *self._store.upstream]))[:MAX_RELAYS]

    async def _take(self, request: HttpRequest, sender: str, user: str | None) -> RelayBatch:
        with self._counting(sender) as count, _refusing_bad_bytes():
            body = await _read(request, count)
            arrived = self._line.now()
            count(batch_size(body))
            batch = decode_batch(body)
            for parcel in batch.parcels:
                with _refusing_bad_bytes([parcel.edge]):
                    check_parcel(parcel)
            self._users.check_names(batch.parcels, sender, user)
            session = self._sessions.of(sender, batch)
            if not session.is_next(batch):
                raise TurnedAway(409, "an earlier batch has not arrived")
            sent = self._store.clock.instant(
                self._line.now() - arrived + session.delay(batch, arrived)
            )
            if batch.parcels:
                await self._spool(
                    [HeldParcel(it, sender, sent, request.peer) for it in batch.parcels], sender
                )
            elif (wait := self._held_back.get(sender)) and not self._store.is_draining:
                await self._await_room(wait.size, sender)  # Or it would upload in vain, each time.
            session.stored = max(session.stored, batch.number)
        return batch

    @contextmanager
    def _counting(self, sender: str) -> Iterator[Callable[[int], None]]:
        """Gives a function that is told of each byte that a request makes us hold in memory."""
        total = 0

        def count(size: int) -> None:
            nonlocal total
            total += size
            self._unfinished[sender] += size
            self._unfinished_bytes += size
            is_crowded = self._unfinished_bytes > _ALL_BYTES and total > _SMALL_BYTES
            if is_crowded or self._unfinished[sender] > _SENDER_BYTES:
                raise TurnedAway(503, "too much is arriving at once")

        try:
            yield count
        finally:
            self._unfinished_bytes -= total
            self._unfinished[sender] -= total
            if not self._unfinished[sender]:
                del self._unfinished[sender]

    async def _spool(self, parcels: list[HeldParcel], sender: str) -> None:
        store, line = self._store, self._line
        size = sum(len(it.parcel.shipment) + _PARCEL_OVERHEAD_BYTES for it in parcels)
        await self._await_room(size, sender)
        outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        stored, refused = (partial(outcome.set_result, it) for it in (True, False))
        store.put(Deposit(line.name, (), size, stored=stored, refused=refused, parcels=parcels))
        if not await asyncio.shield(outcome):
            raise TurnedAway(503, "its disk is full or failing")
        line.messages += len(parcels)
        line.shipments += len(parcels)
        if len(self._heard) < _MOST_LANES:
            self._heard |= dict.fromkeys((it.parcel.edge for it in parcels), line.now())

    async def _await_room(self, size: int, sender: str) -> None:
        store, now, fits = self._store, self._line.now(), partial(self._fits, size, sender)
        wait = self._held_back.pop(sender, None)
        if fits():
            return
        self._held_back[sender] = _Wait(wait.since if wait else now, now, size)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                await store.until(lambda: fits() or not store.is_draining)
        if not fits():
            raise TurnedAway(503, "its spool has no room for more of ours; look at its own uplink")

    def _fits(self, size: int, sender: str) -> bool:
        store, spool = self._store, self._store.spool
        if len(spool.lanes) >= _MOST_LANES:
            return False
        if (held := spool.lanes.by_sender[sender]) or not store.is_draining:
            return store.fits(size + held, FillLimit.RELAYED)
        # Our own sources may keep the spool fuller than that, and must not shut an edge out.
        parcel_bytes = spool.lanes.size + store.waiting_bytes + size
        may_evict = spool.drops_oldest and parcel_bytes <= FillLimit.RELAYED.value * spool.capacity
        return may_evict or store.fits(size, FillLimit.URGENT)

    def _tell(self, refusal: TurnedAway, sender: str) -> None:
        line, now = self._line, self._line.now()
        line.refused += 1
        if now >= self._logged.get(refusal.status, 0):
            self._logged[refusal.status] = now + _LOG_EVERY_MS
            log.warning("source %s: refused %s: %s", line.name, sender, refusal)
        problem = Problem(
            rule=DEAD_LETTERS,
            key=f"{line.edge}/{line.name}",
            cause=f"refused {refusal.status}",
            what=f"the relay {line.name} on edge {line.edge} turns edges away: {refusal}",
            remedy="they keep their messages until that is mended",
            labels={"source": line.name},
            count=1,
            unit="request",
            examples=(sender,),
            since=now,
        )
        line.reporter.note(problem)


async def _read(request: HttpRequest, count: Callable[[int], None]) -> bytes:
    check_size("a batch", int(request.headers.get("content-length", 0)), MAX_BATCH_BYTES)
    body = bytearray()
    async for chunk in request.chunks():
        body += chunk
        check_size("a batch", len(body), MAX_BATCH_BYTES)
        count(len(chunk))
    return bytes(body)


@contextmanager
def _refusing_bad_bytes(edges: Sequence[str] = ()) -> Iterator[None]:
    """With `edges`, the sender may go on without their parcels."""
    try:
        yield
    except Oversized as error:
        raise TurnedAway(413, f"{error}; check what is sending it", edges) from None
    except UnreadableRecord as error:
        raise TurnedAway(400, f"{error}; check whatever lies between the two", edges) from None
    except NewerFormat:
        raise TurnedAway(400, "the edge is of a later release; upgrade the relay", edges) from None


def _loop(sender: str, relays: list[str]) -> str:
    if sender == relays[0]:
        return (
            f"the edge {sender!r} would relay to itself; give the relay no edge.uplink or "
            "another one, or give each edge its own edge.id"
        )
    circle = " to ".join([sender, *relays[: relays.index(sender) + 1]])
    return f"the relays form a loop, from {circle}; give one of them no edge.uplink"
