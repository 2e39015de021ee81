"""Opens the edges' shipments: drops repeats, joins parts, mends times and keeps the ledger."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from feeds.edge_clock import check_running_clock, place_past_epoch, possible_time
from feeds.epochs import Epochs, key_of
from models.losses import Loss
from models.outputs import Dead, stable_id
from models.raw import EARLIEST_TIME, MESSAGE, EdgeCounts, Heartbeat, Message, Part, Shipment
from models.readings import Meta
from models.shares import Changes, PendingChanges
from models.status import EpochLedger


@dataclass(slots=True)
class Run:
    """Consecutive messages of one source."""

    source: str
    messages: list[tuple[bytes, Meta]] = field(default_factory=list)


class Parts:
    """The beginnings of large messages, by edge and epoch."""

    def __init__(self) -> None:
        self._chunks: dict[bytes, list[bytes]] = {}
        self._pending = PendingChanges[bytes, bytes](bytes, bytes)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for key in sorted(pieces):
            self._chunks.setdefault(key[:-4], []).append(pieces[key])

    def changes(self) -> Changes:
        return self._pending.take()

    def add(self, sender: bytes, part: Part) -> Message | None:
        if part.index != len(self._chunks.get(sender, ())):
            self.drop(sender)
            if part.index:
                return None
        if part.index < part.count - 1:
            self._chunks.setdefault(sender, []).append(part.chunk)
            self._pending.put(sender + part.index.to_bytes(4), part.chunk, is_new=True)
            return None
        message = MESSAGE.decode(b"".join([*self.drop(sender), part.chunk]))
        message.received += part.shift
        return message

    def drop(self, sender: bytes) -> list[bytes]:
        chunks = self._chunks.pop(sender, [])
        for index in range(len(chunks)):
            self._pending.delete(sender + index.to_bytes(4))
        return chunks


class Intake:
    """Turns one raw partition's shipments into messages, each once, and keeps their ledger.

    For each shipment: `open`, `count` each run, `settle`. Later, `count_as_dead` what no feed read.
    """

    def __init__(self, parts: Parts | None = None) -> None:
        self._parts = parts or Parts()
        self._epochs = Epochs()

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._epochs.restore(pieces)

    def changes(self) -> Changes:
        return self._epochs.changes()

    def ledger(self, edge: str, epoch: int) -> EpochLedger:
        return self._epochs.ledger(edge, epoch)

    def open(
        self, shipment: Shipment, partition: int, offset: int, ingested: int
    ) -> Iterator[Run | Heartbeat | Dead]:
        """The entries not seen before, in order. A Dead is a message that the edge refused."""
        edge, tags = shipment.edge, shipment.tags or None
        ledger = self.ledger(edge, shipment.epoch)
        if shipment.same_clock:
            known = check_running_clock(ledger, shipment, ingested)
        else:
            known = False
            place_past_epoch(ledger, shipment, ingested, self._epochs.last_true_time(edge))
        ledger.seen = ingested
        first = self._first_new(ledger, shipment)
        run = Run("")
        for index, entry in enumerate(shipment.entries[first:], first):
            item = (
                self._parts.add(key_of(edge, shipment.epoch), entry)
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
                time = possible_time(item.time + ledger.clock_error, ingested)
                if not ledger.guessed:
                    ledger.last_time = time
                yield item.shifted(time - item.time)
                continue
            received, guessed = item.received + ledger.clock_error, ledger.guessed
            if not EARLIEST_TIME <= received <= ingested:
                guessed |= received < EARLIEST_TIME <= ingested
                received = possible_time(received, ingested)
            meta = Meta(
                edge, item.source, received, ingested, item.listened, partition, offset, index,
                item.topic, item.peer, item.attributes, tags, known, None, guessed,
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
        if ledger.reopened:
            self._epochs.count_unreported(shipment.edge, source, taken + dead)

    def count_as_dead(self, shipment: Shipment, source: str) -> None:
        """One message that was counted as taken. Its edge must have opened no other epoch since."""
        ledger = self.ledger(shipment.edge, shipment.epoch)
        own = next(
            it for it, n in ledger.taken.items() if n and source in (it, ledger.names.get(it))
        )
        ledger.taken[own] -= 1
        ledger.dead[own] += 1

    def settle(self, shipment: Shipment) -> Loss | None:
        """Take in the edge's own counts, and say what they newly show to be lost."""
        evicted = expired = 0
        for epoch, sources in shipment.ledgers.items():
            ledger = self.ledger(shipment.edge, epoch)
            for source, reported in () if ledger.reopened else sources.items():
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
        damaged = 0 if ledger.reopened else max(0, shipment.damaged - ledger.damaged)
        ledger.damaged += damaged
        if shipment.same_clock:
            for epoch in self._epochs.close_old(shipment.edge, {shipment.epoch, *shipment.ledgers}):
                self._parts.drop(key_of(shipment.edge, epoch))
        return (
            Loss(shipment.edge, evicted, expired, damaged)
            if evicted or expired or damaged
            else None
        )

    def _first_new(self, ledger: EpochLedger, shipment: Shipment) -> int:
        ahead = shipment.sequence - ledger.next_sequence
        if ahead > 0 and shipment.entries:
            ledger.gaps += ahead
            self._parts.drop(key_of(shipment.edge, shipment.epoch))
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
