"""The spool itself. One synced commit does all of this, in order:

1. Delete what Kafka or a relay has acknowledged, and count it as delivered.
2. With `when_full: drop_oldest`, evict the oldest rows if the new ones need their room, but none
   that was ever offered: those may be in Kafka, and would be counted twice. Otherwise it is for
   the store to let in no more than fits.
3. Append the new entries, with the cursors that say where their sources have got to.
4. Mark the next rows as offered, and hand them to the uplink, past those that it has in flight.

A relay's spool also holds other edges' shipments, which are never evicted. See `lanes.py`.

A crash before the commit leaves the new messages unacknowledged, so that their senders repeat
them. A crash after it repeats at most a shipment, which the worker knows by its sequence.
"""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar, cast

from msgspec.structs import replace

from edge import log
from edge.spool.database import SpoolDatabase, Unwritable, explained
from edge.spool.lanes import HeldParcel, Lanes, Numbered
from edge.spool.ledger import Book, Counts, Epoch, Snapshot, count, total
from edge.spool.lock import lock
from edge.spool.repair import finish_repair, has_lost_commits, repair
from edge.spool.rows import Damaged, RowHeader, SpoolRow, pack, unpack
from edge.spool.timeline import leeway
from models.config.sources import Edge
from models.faults import UserError
from models.problems import Problem, combined
from models.raw import Entry, Heartbeat, Message, Shipment

T = TypeVar("T")

_INDEX_BYTES = 32 * 2**10  # SQLite's -shm file.
_LEDGERS_PER_SHIPMENT = 100
_ENTRUSTED_EPOCHS = 4  # Fewer than the workers keep whole.
_SHRINK_EVERY_S = 2


@dataclass(slots=True, eq=False)
class Offer:
    """What the uplink is to send at once: a shipment of our own, those of other edges, or both."""

    shipment: Shipment | None = None  # The uplink has yet to put its times on the wall clock.
    correction: int = 0  # The last that its epoch's clock knew.
    size: int = 0
    more: bool = False
    parcels: Sequence[Numbered] = ()


@dataclass(slots=True)
class Work:
    """All that one commit of the spool is asked to do."""

    entries: list[Entry] = field(default_factory=list)
    size: int = 0  # Roughly what the entries will take.
    filtered: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)  # For want of room.
    cursors: dict[tuple[str, str], bytes | None] = field(default_factory=dict)
    parcels: list[HeldParcel] = field(default_factory=list)
    delivered: Sequence[Offer] = ()
    in_flight: Sequence[Offer] = ()  # Neither delivered yet, nor to be offered again.
    paused: Collection[str] = ()  # Edges whose parcels are not to be offered.
    offer_bytes: int = 0  # How large a shipment the uplink wants, if any.
    events: list[Problem] = field(default_factory=list)
    started: int | None = None  # When the edge did, on the clock of the entries.
    correction: int = 0
    snapshot: Snapshot | None = None


class Spool:
    """The edge's durable queue of entries for Kafka. It is for one thread at a time."""

    def __init__(self, name: str, edge: Edge) -> None:
        self.path = edge.spool.path
        self.edge_name = edge.name
        self.max_size = edge.spool.max_size
        self.totals: Counts = {}  # Replaced and never changed, so any thread may read it.
        self.used_bytes = 0
        self.lanes = Lanes()
        # What relays have acknowledged of the last few runs. Replaced, and never changed.
        self.entrusted: dict[int, Counts] = {}
        self.snapshot: Snapshot | None = None  # As it was found.
        self.drops_oldest = edge.spool.when_full == "drop_oldest"
        self._name = name
        self._edge = edge
        self._log_bytes = min(2 * 2**20, self.max_size // 8)
        self.capacity = self.max_size - self._log_bytes - _INDEX_BYTES  # For `used_bytes`.
        self._row_bytes = min(32 * 2**10, self.max_size // 32)
        self._database: SpoolDatabase | None = None
        self._is_loaded = False
        self._book = Book(name)
        self._epochs: dict[int, Epoch] = {}
        self._changed: set[int] = set()
        self._running = self._new_epoch()
        self._shrunk_at = 0.0
        self._found_short = False
        try:
            self._start()
        except Unwritable as error:
            raise UserError(
                f"cannot write the spool {self.path}: {error}; check edge.spool.path and its disk"
            ) from None

    def _start(self) -> None:
        with explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = lock(self.path)
        try:
            self._found_short = has_lost_commits(self.path, was_used=self._lock.tell() > 0)
            if self._found_short:
                log.error("the spool %s was cut short, and may have lost messages", self.path)
            self.cursors = self._guarded(SpoolDatabase.cursors)
        except BaseException:
            self.close()
            raise
        with suppress(OSError):
            self._lock.truncate(1)  # From now on, an empty spool file is a damaged one.
        for name in sorted({it.edge for it in self._epochs.values()} - {self.edge_name}):
            log.warning(
                "the spool %s was that of the edge %r, and what it holds goes under that name; "
                "if it is a copy, and that edge has its own, stop this one and delete it",
                *(self.path, name),
            )

    @property
    def damaged(self) -> int:
        """Times that this run has found damage whose cost it could not count."""
        return self._running.damaged

    def close(self) -> None:
        self._close_database()
        self._lock.close()

    def commit(self, work: Work) -> Offer | None:
        """Raises Unwritable, having changed nothing."""
        try:
            offer = self._guarded(lambda database: self._commit(database, work))
        except Unwritable:
            self._guarded(SpoolDatabase.reuse_log)
            offer = self._guarded(lambda database: self._commit(database, work))
        if not (offer and offer.more) and time.monotonic() > self._shrunk_at + _SHRINK_EVERY_S:
            self._shrunk_at = time.monotonic()
            with suppress(Unwritable):
                self._guarded(SpoolDatabase.shrink)
        return offer

    def has_space(self) -> bool:
        try:
            self._guarded(lambda database: database.reserve(2 * self._row_bytes))
        except Unwritable:
            return False
        return True

    def _guarded(self, action: Callable[[SpoolDatabase], T]) -> T:
        """After any failure, the ledger in memory is read again from the disk."""
        for may_repair in (True, False):
            try:
                with explained():
                    return action(self._open())
            except Unwritable:
                self._is_loaded = False
                raise
            except Damaged as error:
                self._close_database()
                if not may_repair:
                    raise Unwritable(f"it is damaged again after a repair ({error})") from None
                self._running = self._new_epoch()
                with explained():
                    repair(self.path, self._name, self._running)
        raise AssertionError

    def _new_epoch(self) -> Epoch:
        return Epoch(1 + secrets.randbits(52), self._edge.name, self._edge.tags)

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
        self._database, self._is_loaded = None, False

    def _open(self) -> SpoolDatabase:
        if not self._database:
            finish_repair(self.path)
            self._database = SpoolDatabase(self.path, self._log_bytes)
        if not self._is_loaded:
            self._load(self._database)
            self.used_bytes = self._database.used_bytes()
            self._is_loaded = True
        return self._database

    def _load(self, database: SpoolDatabase) -> None:
        records = database.ledger()
        self._book = next((each for each in records if isinstance(each, Book)), Book(self._name))
        self._epochs = {each.number: each for each in records if isinstance(each, Epoch)}
        self.snapshot = next((each for each in records if isinstance(each, Snapshot)), None)
        self.lanes = Lanes(database.parcel_totals())
        if self._book.edge != self.edge_name:  # The workers know those runs by the other name.
            self._book.edge, self._book.entrusted = self.edge_name, {}
        self._add_up()
        if self._book.name != self._name:
            if waiting := sum(it.spooled for it in self.totals.values()) + self._book.parcels:
                raise UserError(
                    f"{self.path} holds {waiting} messages for the config named "
                    f"{self._book.name!r}; give this one its own edge.spool.path"
                )
            with database.transaction():
                database.empty()
            self._book, self._epochs, self.totals = Book(self._name, edge=self.edge_name), {}, {}
            self.snapshot, self.entrusted = None, {}
        blank = Epoch(self._running.number, self._edge.name, self._edge.tags)
        blank.damaged = int(self._found_short)
        self._running = self._epochs.setdefault(blank.number, blank)
        self._running.relayed = self._edge.uplink is not None

    def _is_entrusted(self, epoch: Epoch) -> bool:
        is_over = epoch.number != self._running.number
        return is_over and epoch.relayed and bool(epoch.reported) and epoch.edge == self.edge_name

    def _add_up(self) -> None:
        unclosed = filter(self._is_entrusted, self._epochs.values())
        self.entrusted = self._book.entrusted | {it.number: it.reported for it in unclosed}
        self.totals = total([self._book.closed, *(each.counts for each in self._epochs.values())])

    def _commit(self, database: SpoolDatabase, work: Work) -> Offer | None:
        self._running.correction = work.correction
        self._changed = {self._running.number}
        with database.transaction():
            for delivered in work.delivered:
                if delivered.shipment:
                    self._deliver(database, delivered.shipment)
                self.lanes.delete(database, self._book, delivered.parcels)
            self._keep_events(work.events, self._running.number)
            if (work.entries or work.parcels) and self.drops_oldest:
                self._evict(database, work.size)
            self._append(database, work)
            self.lanes.append(database, self._book, work.parcels)
            offer = self._offer(database, work) if work.offer_bytes else None
            for record in (self._book, work.snapshot, *map(self._epochs.get, self._changed)):
                if record:
                    database.save(record)
            used_bytes = database.used_bytes()
        self.used_bytes = used_bytes
        self._add_up()
        return offer

    def _keep_events(self, events: list[Problem], epoch: int) -> None:
        """Times on another run's clock mean nothing in this one's heartbeats."""
        book, running = self._book, self._running.number
        kept = [
            event if number == running else replace(event, since=0, last=0)
            for number, each in ((book.events_epoch, book.events), (epoch, events))
            for event in each
        ]
        book.events, book.events_epoch = list(combined(kept).values()), running

    def _place(self, shipment: Shipment, started: int) -> None:
        epoch = self._epochs[shipment.epoch]
        if epoch is not self._running and epoch.first_time is not None:
            over = (each for each in self._epochs.values() if each is not self._running)
            shipment.began = epoch.first_time + epoch.correction
            shipment.leeway = leeway(epoch, over, started)

    def _change(self, number: int) -> Epoch:
        if number not in self._epochs:
            raise Damaged("a row has no ledger")
        self._changed.add(number)
        return self._epochs[number]

    def _deliver(self, database: SpoolDatabase, shipment: Shipment) -> None:
        end = shipment.sequence + len(shipment.entries)
        for number, head, _ in database.heads(self._book.delivered_row):
            if head.epoch != shipment.epoch or head.end > end:
                break
            count(self._change(head.epoch).counts, "delivered", head.messages)
            self._book.delivered_row = number
        else:
            self._book.delivered_row = self._book.last_row
            if any(c.spooled for epoch in self._epochs.values() for c in epoch.counts.values()):
                raise Damaged("rows are missing")
        database.delete(0, self._book.delivered_row)
        for number in shipment.ledgers.keys() & self._epochs.keys():
            epoch = self._change(number)
            epoch.reported = shipment.ledgers[number]
            if number == shipment.epoch:
                epoch.reported_damaged = shipment.damaged
                epoch.relayed |= self._running.relayed
        for epoch in list(self._epochs.values()):
            is_over = epoch is not self._running and epoch.last_row <= self._book.delivered_row
            if is_over and epoch.is_reported:
                self._running.damaged += epoch.damaged - epoch.reported_damaged
                self._book.closed = total([self._book.closed, epoch.counts])
                database.forget(self._epochs.pop(epoch.number))
                if self._is_entrusted(epoch):
                    entrusted = [*self._book.entrusted.items(), (epoch.number, epoch.counts)]
                    self._book.entrusted = dict(entrusted[-_ENTRUSTED_EPOCHS:])

    def _evict(self, database: SpoolDatabase, incoming: int) -> None:
        while (excess := database.used_bytes() + incoming - self.capacity) > 0:
            last = 0
            for number, head, size in database.heads(self._book.offered_row):
                if excess <= 0 and not head.continues:
                    break
                count(self._change(head.epoch).counts, "evicted", head.messages)
                if head.has_events:
                    for entry in unpack(SpoolRow(head, *database.bodies(number, number))):
                        if isinstance(entry, Heartbeat):
                            self._keep_events(entry.events, head.epoch)
                excess -= size
                last = number
            if not last:
                return
            database.delete(self._book.offered_row + 1, last)

    def _append(self, database: SpoolDatabase, work: Work) -> None:
        epoch, entries = self._running, work.entries
        if entries:
            if epoch.first_time is None:
                epoch.first_time = _time_of(entries[0])
            epoch.last_time = _time_of(entries[-1])
        for index, entry in enumerate(entries if self._book.events else ()):
            if isinstance(entry, Heartbeat):
                entries = entries.copy()  # The work is tried again if this commit fails.
                entries[index], self._book.events = replace(entry, events=self._book.events), []
                break
        for row in pack(entries, epoch.number, epoch.next_sequence, self._row_bytes):
            epoch.last_row = self._book.last_row = self._book.last_row + 1
            epoch.next_sequence = row.head.end
            database.append(epoch.last_row, row)
            count(epoch.counts, "received", row.head.messages)
        count(epoch.counts, "received", work.filtered + work.dropped)
        count(epoch.counts, "evicted", work.dropped)
        count(epoch.counts, "filtered", work.filtered)
        database.save_cursors(work.cursors)

    def _offer(self, database: SpoolDatabase, work: Work) -> Offer | None:
        most_bytes = min(work.offer_bytes, self.max_size // 8)
        ahead = [offer.shipment for offer in work.in_flight if offer.shipment]
        own = self._offer_own(database, most_bytes // 2 if self.lanes else most_bytes, ahead)
        offer = own or Offer()
        if offer.shipment and work.started is not None:
            self._place(offer.shipment, work.started + work.correction)
        in_flight = [parcel for each in work.in_flight for parcel in each.parcels]
        room = max(most_bytes - offer.size, most_bytes // 2)
        offer.parcels, more = self.lanes.offer(database, room, in_flight, work.paused)
        offer.size += sum(parcel.size for parcel in offer.parcels)
        offer.more |= more
        return offer if own or offer.parcels else None

    def _offer_own(
        self, database: SpoolDatabase, most_bytes: int, ahead: list[Shipment]
    ) -> Offer | None:
        for epoch in () if ahead else self._epochs.values():
            # No shipment of this edge can speak for an epoch that ran under another name.
            is_gone = epoch.last_row <= self._book.delivered_row
            if is_gone and epoch.edge != self._running.edge and not epoch.is_reported:
                return self._shipment(epoch, epoch.next_sequence, [], [], 0, more=True)
        sent = {it.epoch: it.sequence + len(it.entries) for it in ahead}
        in_flight: list[RowHeader] = []
        heads: dict[int, RowHeader] = {}
        size, last = 0, None
        for number, head, row_size in database.heads(self._book.delivered_row):
            if head.end <= sent.get(head.epoch, 0):
                in_flight.append(head)
                continue
            follows = last is None or (head.epoch, head.sequence) == (last.epoch, last.end)
            if last and (not follows or size + row_size > most_bytes):
                break
            heads[number] = last = head
            size += row_size
        if last is None:
            return None
        first, final = min(heads), max(heads)
        self._book.offered_row = max(self._book.offered_row, final)
        rows = list(map(SpoolRow, heads.values(), database.bodies(first, final)))
        if len(rows) != len(heads):
            raise Damaged("rows are missing")
        epoch, more = self._change(last.epoch), final < self._book.last_row
        return self._shipment(epoch, heads[first].sequence, rows, in_flight, size, more)

    def _shipment(
        self,
        epoch: Epoch,
        sequence: int,
        rows: list[SpoolRow],
        in_flight: list[RowHeader],
        size: int,
        more: bool,
    ) -> Offer:
        entries = [entry for row in rows for entry in unpack(row)]
        if not all(entries):
            raise Damaged("an entry fails its checksum")
        owed = [e for e in self._epochs.values() if e.edge == epoch.edge and not e.is_reported]
        ledgers = {
            each.number: dict(each.counts) for each in (*owed[:_LEDGERS_PER_SHIPMENT], epoch)
        }
        for head in (*in_flight, *(row.head for row in rows)):
            count(ledgers.get(head.epoch, {}), "delivered", head.messages)
        shipment = Shipment(
            edge=epoch.edge,
            epoch=epoch.number,
            sequence=sequence,
            entries=cast("list[Entry]", entries),
            sent=0,
            same_clock=epoch is self._running,
            tags=epoch.tags,
            ledgers=ledgers,
            damaged=epoch.damaged,
        )
        return Offer(shipment, epoch.correction, size, more)


def _time_of(entry: Entry) -> int:
    return entry.received if isinstance(entry, Message) else cast(Heartbeat, entry).time
