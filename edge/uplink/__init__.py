"""Sends the spool to Kafka or to a relay, in order, and deletes what is acknowledged.

A transport may have several offers in flight. After any failure all of those are sent again.
"""

import asyncio
import sys
import time

from clients.cancelling import cancel
from clients.retries import Backoff, Trouble
from edge import log
from edge.parcels import Parcel
from edge.problems import OwnProblems
from edge.spool.lanes import HeldParcel
from edge.spool.queue import Offer
from edge.store import Deposit, Store
from edge.uplink.moves import Moves
from edge.uplink.pace import Pace
from edge.uplink.transport import Busy, Transport, UplinkRefused
from models.config import Config
from models.faults import UserError
from models.problems import DEAD_LETTERS, Problem
from models.raw import SHIPMENT, Heartbeat, Hop, Message, Shipment

_GATHER_S = 0.01  # Between shipments, unless there is a backlog.
_LONGEST_REFUSED_S = 15  # Between tries that are refused, each of which costs a TLS handshake.
_REMIND_S = 60


class Uplink:
    """Takes the spool's offers, gives them to the transport, and says what is wrong."""

    def __init__(
        self,
        config: Config,
        store: Store,
        problems: OwnProblems,
        other_names: dict[str, list[str]],
    ) -> None:
        self._transport = make_transport(config)
        self.trouble = Trouble(
            "uplink", f"delivering to {self._transport.kind} again", "connecting"
        )
        self._store = store
        store.upstream = self._transport.relays
        self._edge = config.edge.name
        self._problems = problems
        self._other_names = other_names
        self._moves = Moves(store, self._transport.relay_address)
        self._pace = Pace()
        self._backoff, self._refusals = Backoff(0.2), Backoff(0.5, _LONGEST_REFUSED_S)
        self._remind_at = 0.0
        self._left_out: set[str] = set()  # The edges that our relay has refused.
        self._in_lane: dict[int, int] = {}  # By epoch of such a name, the end of what is there.

    @property
    def has_failed(self) -> bool:
        return self._backoff.failures + self._refusals.failures > 0

    async def run(self) -> None:
        while True:
            backoff = self._backoff
            try:
                await self._connect_and_send()
            except UplinkRefused as refusal:
                if refusal.edges and self._edge not in refusal.edges:
                    self._leave_out(refusal)
                else:
                    self.trouble.set(str(refusal))
                    backoff = self._refusals
                self._pace.turned_away()
            except Busy as error:
                self.trouble.set(str(error))
                self._pace.turned_away()
            except UserError as error:
                self.trouble.set(str(error))
            except self._transport.outages as error:
                self.trouble.set(f"lost {self._transport.name}: {str(error) or 'no answer'}")
            except (Exception, asyncio.CancelledError):
                # No fault in a client library may stop the edge from taking messages.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                log.debug("the uplink's client failed", exc_info=True)
                self.trouble.set(
                    f"the client of {self._transport.kind} failed with {sys.exception()!r}"
                )
            self._store.not_delivered()
            await backoff.wait()

    def _leave_out(self, refusal: UplinkRefused) -> None:
        """This edge, and the others behind it, must not wait for those that are refused."""
        if not self._left_out.issuperset(refusal.edges):
            log.warning("uplink: %s", refusal)
        self._left_out.update(refusal.edges)
        self._store.pause(refusal.edges, _LONGEST_REFUSED_S)
        problem = Problem(
            rule=DEAD_LETTERS,
            key=self._edge,
            cause="forwarding",
            what=f"edge {self._edge} cannot forward for some edges: {refusal}",
            remedy="their shipments wait in its spool, and the rest go on; "
            "if that spool is only a copy of another edge's, delete it",
            count=1,
            unit="time",
            examples=tuple(refusal.edges),
        )
        self._store.reporter.note(problem)

    async def _connect_and_send(self) -> None:
        async with self._transport.connect(self._pace.patience_s):
            self._moves.answered_by(self._transport.relays)
            self._remind_at = 0
            window = asyncio.Semaphore(self._transport.window)
            in_flight = asyncio.Queue[Offer]()
            jobs = self._send(window, in_flight), self._take_acknowledgements(window, in_flight)
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                await next(asyncio.as_completed(tasks))
            finally:
                await cancel(tasks, 1)

    async def _send(self, window: asyncio.Semaphore, in_flight: asyncio.Queue[Offer]) -> None:
        while True:
            await window.acquire()
            offer = await self._store.next_offer(self._most_bytes)
            own = [self._own(offer.shipment, offer)] if offer.shipment else []
            if offer.shipment and offer.shipment.edge in self._left_out:
                await self._put_in_lane(offer.shipment, own.pop())
            await self._transport.send([*own, *(self._forwarded(it.held) for it in offer.parcels)])
            in_flight.put_nowait(offer)
            if not offer.more:
                await window.acquire()  # The pause begins once the next could be sent.
                window.release()
                await asyncio.sleep(_GATHER_S)

    async def _put_in_lane(self, shipment: Shipment, parcel: Parcel) -> None:
        """Our own rows have one order. Those of a former name can wait like another edge's."""
        end = shipment.sequence + len(shipment.entries)
        if end > self._in_lane.get(shipment.epoch, -1):  # Or each retry would store it again.
            self._in_lane[shipment.epoch] = end
            held = HeldParcel(parcel, self._edge, self._store.clock.instant())
            self._store.put(Deposit("", (), len(parcel.shipment), parcels=[held]))
        await self._store.flush()

    @property
    def _most_bytes(self) -> int:
        return min(self._pace.shipment_bytes, self._transport.most_bytes)

    async def _take_acknowledgements(
        self, window: asyncio.Semaphore, in_flight: asyncio.Queue[Offer]
    ) -> None:
        while True:
            offer, started = await in_flight.get(), time.monotonic()
            answer = asyncio.create_task(self._transport.acknowledged())
            try:
                while not (await asyncio.wait([answer], timeout=0.5))[0]:
                    self._watch(time.monotonic() - started)
                answer.result()
            finally:
                await cancel([answer], 1)
            self._pace.crossed(offer.size, time.monotonic() - started)
            self._moves.answered_by(self._transport.relays)
            self._store.delivered(offer)
            self._backoff.reset()
            self._refusals.reset()
            self.trouble.clear()
            window.release()

    def _watch(self, waited_s: float) -> None:
        if waited_s > self._pace.patience_s:
            self._pace.timed_out()
            raise TimeoutError
        if waited_s > self._pace.usual_s:
            self.trouble.set(f"{self._transport.name} is not answering")

    def _own(self, shipment: Shipment, offer: Offer) -> Parcel:
        clock = self._store.clock
        shipment.stepped = correction = clock.correction()
        restate(shipment, correction if shipment.same_clock else offer.correction)
        shipment.sent = clock.now() + correction
        shipment.other_names, shipment.moves = self._other_names, self._moves.count
        if shipment.edge == self._edge:
            shipment.problems = self._problems.ahead_of_backlog(offer.more)
            # Or nobody would miss the end of an earlier run, if a relay lost it.
            if time.monotonic() >= self._remind_at and (entrusted := self._store.spool.entrusted):
                self._remind_at = time.monotonic() + _REMIND_S
                shipment.ledgers = entrusted | shipment.ledgers
        return Parcel(shipment.edge, SHIPMENT.encode(shipment))

    def _forwarded(self, held: HeldParcel) -> Parcel:
        ms, is_sure = self._store.clock.since(held.sent, self._store.spool.lanes.boots)
        edge, shipment, via = held.parcel.edge, held.parcel.shipment, held.parcel.via
        hop = Hop(self._edge, ms, is_sure, self._moves.count, held.peer)
        return Parcel(edge, shipment, [*via, hop])


def make_transport(config: Config) -> Transport:
    """Imported on demand, so that an edge holds only the client that it uses."""
    if config.edge.uplink:
        from edge.uplink.https import HttpsTransport

        return HttpsTransport(config.edge.name, config.edge.uplink)
    from edge.uplink.kafka import KafkaTransport

    return KafkaTransport(config)


def restate(shipment: Shipment, correction: int) -> None:
    if not correction:
        return
    for index, entry in enumerate(shipment.entries):
        if isinstance(entry, Message):
            entry.received += correction
        elif isinstance(entry, Heartbeat):
            shipment.entries[index] = entry.shifted(correction)
        else:
            entry.shift = correction
