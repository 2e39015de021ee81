"""The other edges' shipments that a relay's spool holds, in a *lane* for each edge.

A lane keeps its order. The lanes share the uplink by bytes: the one that has had the fewest goes
next, and one that was empty joins level with that. So a live edge waits for one parcel of another's
backlog, and not for all of it.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from edge.clock import Instant
from edge.parcels import Parcel
from edge.spool.database import SpoolDatabase
from edge.spool.ledger import Book
from edge.spool.rows import Damaged, read_sealed, seal
from models.versioned import Codec

_REMEMBERED_BOOTS = 16


class HeldParcel(Struct, array_like=True, gc=False):
    """A parcel as a relay stores it."""

    parcel: Parcel
    sender: str  # Its edge, or the relay before this one.
    sent: Instant  # When the sender sent it, by this machine's clocks.
    peer: str | None = None  # The sender's address.


HELD: Codec[HeldParcel] = Codec("relayed shipment", HeldParcel)


class Numbered(NamedTuple):
    """A stored parcel, as it is offered to the uplink."""

    number: int
    held: HeldParcel
    size: int


@dataclass(slots=True)
class _Lane:
    parcels: int = 0
    turn: int = 0  # The bytes that it counts as having had.


class Lanes:
    """The spool's account of its parcels. Any thread may read its size and `by_sender`."""

    def __init__(self, totals: Iterable[tuple[str, str, int, int]] = ()) -> None:
        self.size = 0
        self.by_sender = Counter[str]()  # Bytes.
        self.boots: dict[str, int] = {}  # As the book's. Replaced, and never changed.
        self._lanes: dict[str, _Lane] = {}
        self._turn = 0
        for total in totals:
            self._count(*total)

    def __len__(self) -> int:
        return len(self._lanes)

    def append(self, database: SpoolDatabase, book: Book, parcels: Sequence[HeldParcel]) -> None:
        rows = []
        for held in parcels:
            book.last_parcel, book.parcels = book.last_parcel + 1, book.parcels + 1
            body = seal(HELD.encode(held))
            rows.append((book.last_parcel, held.parcel.edge, held.sender, body))
            self._count(held.parcel.edge, held.sender, 1, len(body))
        if parcels:
            database.add_parcels(rows)
            boots = book.boots | {parcels[-1].sent.boot: max(it.sent.uptime for it in parcels)}
            book.boots = dict(list(boots.items())[-_REMEMBERED_BOOTS:])
        self.boots = book.boots

    def delete(self, database: SpoolDatabase, book: Book, parcels: Iterable[Numbered]) -> None:
        for number, held, size in parcels:
            if database.delete_parcel(number):  # Unless a repair has lost it meanwhile.
                book.parcels -= 1
                self._count(held.parcel.edge, held.sender, -1, -size)

    def offer(
        self,
        database: SpoolDatabase,
        most_bytes: int,
        in_flight: Sequence[Numbered],
        paused: Collection[str],
    ) -> tuple[list[Numbered], bool]:
        """The next parcels, at least one if there is any, and whether more wait."""
        after = {it.held.parcel.edge: it.number for it in in_flight}
        taken = Counter(it.held.parcel.edge for it in in_flight)
        turns = [
            (max(lane.turn, self._turn), edge)
            for edge, lane in self._lanes.items()
            if lane.parcels > taken[edge] and edge not in paused
        ]
        heapq.heapify(turns)
        offered: list[Numbered] = []
        while turns:
            turn, edge = turns[0]
            parcel, lane = _next(database, edge, after.get(edge, 0)), self._lanes[edge]
            if offered and parcel.size > most_bytes:
                break
            offered.append(parcel)
            most_bytes -= parcel.size
            self._turn, lane.turn, after[edge] = turn, turn + parcel.size, parcel.number
            taken[edge] += 1
            heapq.heappop(turns)
            if lane.parcels > taken[edge]:
                heapq.heappush(turns, (lane.turn, edge))
        return offered, bool(turns)

    def _count(self, edge: str, sender: str, parcels: int, size: int) -> None:
        lane = self._lanes.setdefault(edge, _Lane())
        lane.parcels += parcels
        self.size += size
        self.by_sender[sender] += size
        if not lane.parcels:
            del self._lanes[edge]
        if not self.by_sender[sender]:
            del self.by_sender[sender]


def _next(database: SpoolDatabase, edge: str, after: int) -> Numbered:
    if not (found := database.next_parcel(edge, after)):
        raise Damaged("relayed shipments are missing")
    held = read_sealed(HELD, found[1])
    if held.parcel.edge != edge:
        raise Damaged("a relayed shipment is in another's lane")
    return Numbered(found[0], held, len(found[1]))
