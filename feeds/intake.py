"""Opens the edges' shipments: drops repeats, joins parts, mends times and keeps the ledger."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from feeds.edge_clock import TOLERANCE_MS, clock_error
from models.outputs import Dead, stable_id
from models.raw import MESSAGE, EdgeCounts, Heartbeat, Message, Part, Shipment
from models.readings import Meta
from models.shares import Changes
from models.status import ROUTE_STATUS, EpochLedger


@dataclass(slots=True)
class Run:
    """Consecutive messages of one source."""

    source: str
    messages: list[tuple[bytes, Meta]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Loss:
    edge: str
    evicted: int  # Messages.
    expired: int  # Messages.
    damaged: int  # Times.


class Parts:
    """The beginnings of large messages, by edge and epoch."""

    def __init__(self) -> None:
        self._chunks: dict[bytes, list[bytes]] = {}
        self._changes: dict[bytes, bytes | None] = {}
        self._stored: set[bytes] = set()

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._stored = set(pieces)
        for key in sorted(pieces):
            self._chunks.setdefault(key[:-4], []).append(pieces[key])

    def changes(self) -> Changes:
        changes = [(k, v) for k, v in self._changes.items() if v is not None or k in self._stored]
        self._stored = {k for k in self._stored | self._changes.keys() if self._changes.get(k, k)}
        self._changes = {}
        return changes

    def add(self, sender: bytes, part: Part) -> Message | None:
        if part.index != len(self._chunks.get(sender, ())):
            self.drop(sender)
            if part.index:
                return None
        if part.index < part.count - 1:
            self._chunks.setdefault(sender, []).append(part.chunk)
            self._changes[sender + part.index.to_bytes(4)] = part.chunk
            return None
        message = MESSAGE.decode(b"".join([*self.drop(sender), part.chunk]))
        message.received += part.shift
        return message

    def drop(self, sender: bytes) -> list[bytes]:
        chunks = self._chunks.pop(sender, [])
        self._changes.update((sender + index.to_bytes(4), None) for index in range(len(chunks)))
        return chunks


class Intake:
    """One raw partition's. For each shipment: `open`, `count` what became of each run, `settle`."""

    def __init__(self, parts: Parts | None = None) -> None:
        self._parts = parts or Parts()
        self._ledgers: dict[bytes, EpochLedger] = {}
        self._changed: set[bytes] = set()

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for key, value in pieces.items():
            if isinstance(ledger := ROUTE_STATUS.decode(value), EpochLedger):
                self._ledgers[key] = ledger

    def changes(self) -> Changes:
        changed, self._changed = self._changed, set()
        return [(key, ROUTE_STATUS.encode(self._ledgers[key])) for key in changed]

    def ledger(self, edge: str, epoch: int) -> EpochLedger:
        key = _sender(edge, epoch)
        self._changed.add(key)
        if key not in self._ledgers:
            self._ledgers[key] = EpochLedger(edge, epoch)
        return self._ledgers[key]

    def open(
        self, shipment: Shipment, partition: int, offset: int, ingested: int
    ) -> Iterator[Run | Heartbeat | Dead]:
        """The entries not seen before, in order. A Dead is a message that the edge refused."""
        edge, tags = shipment.edge, shipment.tags or None
        ledger = self.ledger(edge, shipment.epoch)
        known = _set_clock(ledger, shipment, ingested)
        first = self._first_new(ledger, shipment)
        run = Run("")
        for index, entry in enumerate(shipment.entries[first:], first):
            item = (
                self._parts.add(_sender(edge, shipment.epoch), entry)
                if isinstance(entry, Part)
                else entry
            )
            if item is None:
                continue
            if isinstance(item, Heartbeat) or item.source != run.source or item.refused:
                if run.messages:
                    yield run
                run = Run("" if isinstance(item, Heartbeat) else item.source)
            if isinstance(item, Heartbeat):
                yield msgspec.structs.replace(
                    item, time=min(item.time + ledger.clock_error, ingested)
                )
                continue
            received = min(item.received + ledger.clock_error, ingested)
            meta = Meta(
                edge, item.source, received, ingested, item.listened, partition, offset, index,
                item.topic, item.peer, item.attributes, tags, known,
            )  # fmt: skip
            if item.refused:
                yield refusal(item.payload, meta, item.refused)
            else:
                run.messages.append((item.payload, meta))
        if run.messages:
            yield run

    def count(self, shipment: Shipment, source: str, taken: int, dead: int) -> None:
        ledger = self.ledger(shipment.edge, shipment.epoch)
        ledger.taken[source] = ledger.taken.get(source, 0) + taken
        ledger.dead[source] = ledger.dead.get(source, 0) + dead

    def settle(self, shipment: Shipment) -> Loss | None:
        """Take in the edge's own counts, and say what they newly show to be lost."""
        evicted = expired = 0
        for epoch, sources in shipment.ledgers.items():
            ledger = self.ledger(shipment.edge, epoch)
            for source, reported in sources.items():
                before = ledger.reported.get(source, EdgeCounts())
                pairs = zip(*map(msgspec.structs.astuple, (before, reported)), strict=True)
                counts = ledger.reported[source] = EdgeCounts(*map(max, pairs))
                evicted += counts.evicted - before.evicted
                seen = (
                    tally.get(source, 0) for tally in (ledger.taken, ledger.dead, ledger.expired)
                )
                if (missing := counts.delivered - sum(seen)) > 0:
                    ledger.expired[source] = ledger.expired.get(source, 0) + missing
                    expired += missing
        ledger = self.ledger(shipment.edge, shipment.epoch)
        damaged = max(0, shipment.damaged - ledger.damaged)
        ledger.damaged += damaged
        return (
            Loss(shipment.edge, evicted, expired, damaged)
            if evicted or expired or damaged
            else None
        )

    def _first_new(self, ledger: EpochLedger, shipment: Shipment) -> int:
        ahead = shipment.sequence - ledger.next_sequence
        if ahead > 0 and shipment.entries:
            ledger.gaps += ahead
            self._parts.drop(_sender(shipment.edge, shipment.epoch))
        repeats = min(max(0, -ahead), len(shipment.entries))
        ledger.repeats += repeats
        if repeats < len(shipment.entries):
            ledger.next_sequence = shipment.sequence + len(shipment.entries)
        return repeats


def refusal(payload: bytes, meta: Meta, reason: str) -> Dead:
    """Its payload may be cut short, so it is not to be redriven."""
    return Dead(
        source=meta.source,
        reason=reason,
        payload=payload,
        id=stable_id(meta.edge, meta.partition, meta.offset, meta.index),
        edge=meta.edge,
        received=meta.received,
        topic=meta.topic,
        peer=meta.peer,
        attributes=meta.attributes,
        tags=meta.tags,
        partial=True,
    )


def _sender(edge: str, epoch: int) -> bytes:
    return f"epoch/{epoch}/{edge}".encode()


def _set_clock(ledger: EpochLedger, shipment: Shipment, ingested: int) -> bool:
    """Say whether the entries' times can be trusted, once the error is added."""
    lag = ingested - shipment.sent
    if not shipment.same_clock:
        # An epoch that Kafka never saw running is taken to have had the clock of today's.
        if ledger.lag is None:
            ledger.clock_error = clock_error(ledger.clock_error, lag, None)
        return False
    ledger.clock_error = clock_error(ledger.clock_error, lag, ledger.lag)
    ledger.lag = lag
    return abs(lag - ledger.clock_error) <= 2 * TOLERANCE_MS
