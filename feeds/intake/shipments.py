"""Opens the edges' shipments: drops repeats, joins parts, mends times and keeps the ledger."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from feeds.intake.edge_clock import check_running_clock, place_past_epoch, possible_time
from feeds.intake.epochs import Epochs
from feeds.intake.holes import take_new
from feeds.intake.parts import PartialMessages
from models.losses import Loss
from models.outputs import Dead, stable_id
from models.raw import EARLIEST_TIME, EdgeCounts, Entry, Heartbeat, Message, MessagePart, Shipment
from models.readings import Meta
from models.shares import Changes
from models.status import EpochLedger
from models.times import HOUR_MS


@dataclass(slots=True)
class Run:
    """Consecutive messages of one source."""

    source: str
    messages: list[tuple[bytes, Meta]] = field(default_factory=list)


class Intake:
    """Turns one raw partition's shipments into messages, each once, and keeps their ledger.

    For each shipment: `open`, `count` each run, `settle`. Later, `count_as_dead` what no feed read.
    """

    def __init__(self, parts: PartialMessages | None = None, await_ms: int = HOUR_MS) -> None:
        """A relay that an edge has left is given `await_ms` to deliver what it holds."""
        self._await_ms = await_ms
        self._parts = parts or PartialMessages()
        self._epochs = Epochs()

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._epochs.restore(pieces)

    def changes(self) -> Changes:
        return self._epochs.changes()

    def ledger(self, edge: str, epoch: int) -> EpochLedger:
        return self._epochs.ledger(edge, epoch)

    def open(
        self,
        shipment: Shipment,
        partition: int,
        offset: int,
        ingested: int,
        overtaken: bool = False,
    ) -> Iterator[Run | Heartbeat | Dead]:
        """The entries not seen before, in order. A Dead is a message that the edge refused.

        It is `overtaken` if later shipments of its edge have come by another way.
        """
        edge, tags = shipment.edge, shipment.tags or None
        ledger = self.ledger(edge, shipment.epoch)

        def last_true_time() -> int:
            """What has overtaken an epoch does not say how early that can have been."""
            return 0 if overtaken else self._epochs.last_true_time(edge)

        if shipment.same_clock:
            known = check_running_clock(ledger, shipment, ingested, last_true_time)
            known &= not overtaken
        else:
            known = False
            place_past_epoch(ledger, shipment, ingested, last_true_time())
        ledger.seen = ingested
        run = Run("")
        for index, item in self._new_entries(ledger, shipment):
            if isinstance(item, Heartbeat) or item.source != run.source or item.refused:
                if run.messages:
                    yield run
                run = Run("" if isinstance(item, Heartbeat) else item.source)
            if isinstance(item, Heartbeat):
                time = possible_time(item.time + ledger.clock_error, ingested)
                if not ledger.guessed:
                    ledger.last_time = max(time, ledger.last_time) if overtaken else time
                yield item.shifted(time - item.time)
                continue
            received, guessed = item.received + ledger.clock_error, ledger.guessed
            if not EARLIEST_TIME <= received <= ingested:
                guessed |= received < EARLIEST_TIME <= ingested
                received = possible_time(received, ingested)
            listened = 0 if overtaken else item.listened  # That was since another heartbeat.
            meta = Meta(
                edge, item.source, received, ingested, listened, partition, offset, index,
                item.topic, item.peer, item.attributes, tags, known, None, guessed,
            )  # fmt: skip
            if item.refused:
                yield refusal(item.payload, meta, item.refused)
            else:
                run.messages.append((item.payload, meta))
        if run.messages:
            yield run

    def skips_messages(self, shipment: Shipment) -> bool:
        """Whether it is the first to show that earlier ones have not come. Ask before `open`."""
        expected = self.ledger(shipment.edge, shipment.epoch).next_sequence
        has_gap = shipment.sequence > expected
        for epoch, sources in shipment.ledgers.items() if has_gap or not expected else ():
            ledger = self.ledger(shipment.edge, epoch)
            more = sum(it.delivered for it in sources.values())
            more -= sum(it.delivered for it in ledger.reported.values())
            if epoch == shipment.epoch:
                more = more - sum(map(_ends_message, shipment.entries)) if has_gap else 0
            if more > 0 and not ledger.reopened:
                return True
        return False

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

    def settle(self, shipment: Shipment, *, overtaken: bool = False) -> Loss | None:
        """Take in the edge's own counts, and say what they newly show to be lost."""
        edge, path, evicted, expired, relay = shipment.edge, shipment.path, 0, 0, None
        ledger = self.ledger(edge, shipment.epoch)
        until, changed = ledger.seen + self._await_ms, []
        for each in self._epochs.awaited(edge):
            if overtaken or each.awaited_until <= ledger.seen:
                changed.append(self.ledger(edge, each.epoch))
                each.awaited_until = until if overtaken else 0
        for epoch, sources in shipment.ledgers.items():
            changed.append(each := self.ledger(edge, epoch))
            evicted += 0 if each.reopened else _take_counts(each, sources)
            if path != each.path:
                if self._may_have_left_backlog(each, shipment):
                    each.awaited_until = until
                elif shipment.via:
                    each.relay = shipment.via[0].relay
                each.path = each.path if overtaken else path
        for each in changed:
            if more := _account(each):
                expired, relay = expired + more, each.relay
        if shipment.via and not (overtaken or ledger.awaited_until):
            ledger.relay = shipment.via[0].relay
        damaged = 0 if ledger.reopened else max(0, shipment.damaged - ledger.damaged)
        ledger.damaged += damaged
        if shipment.same_clock and not overtaken:
            for epoch in self._epochs.close_old(edge, {shipment.epoch, *shipment.ledgers}):
                self._parts.forget(edge, epoch)
        if not (evicted or expired or damaged):
            return None
        return Loss(edge, evicted, expired, damaged, bool(path), relay)

    def _may_have_left_backlog(self, ledger: EpochLedger, shipment: Shipment) -> bool:
        """Whether a relay that the shipment has not passed may hold some of that epoch."""
        earlier = self._epochs.paths(shipment.edge) if ledger.path is None else {ledger.path}
        return any(shipment.all_moves) or bool(earlier - {shipment.path, "", None})

    def _new_entries(
        self, ledger: EpochLedger, shipment: Shipment
    ) -> Iterator[tuple[int, Message | Heartbeat]]:
        """Each with its index. A large message has that of the part which completes it."""
        origin, first, awaited = (
            (shipment.edge, shipment.epoch),
            shipment.sequence,
            ledger.next_sequence,
        )
        spans = take_new(ledger, shipment)
        if spans and first > awaited:
            self._parts.interrupt(*origin, awaited, may_resume=bool(ledger.holes))
        for span in spans:
            start = span.start - first
            for index, entry in enumerate(shipment.entries[start : start + len(span)], start):
                if not isinstance(entry, MessagePart):
                    yield index, entry
                elif whole := self._parts.add(
                    *origin,
                    first + index,
                    entry,
                    in_turn=span.start >= awaited,
                    has_holes=bool(ledger.holes),
                ):
                    yield index, whole


def _ends_message(entry: Entry) -> bool:
    return (
        entry.index == entry.count - 1
        if isinstance(entry, MessagePart)
        else isinstance(entry, Message)
    )


def _take_counts(ledger: EpochLedger, sources: Mapping[str, EdgeCounts]) -> int:
    """Returns how many more messages they show to be evicted."""
    evicted = 0
    for source, reported in sources.items():
        before = ledger.reported.get(source) or EdgeCounts()
        counts = ledger.reported[source] = before.or_later(reported)
        evicted += counts.evicted - before.evicted
    return evicted


def _account(ledger: EpochLedger) -> int:
    """Count as expired what has not come, unless it is awaited. Returns how many more that is."""
    rise, is_complete = 0, True
    for source, counts in ledger.reported.items():
        missing = counts.delivered - ledger.taken.get(source, 0) - ledger.dead.get(source, 0)
        before = ledger.expired.get(source, 0)
        if missing > before and ledger.awaited_until:
            is_complete = False
        elif (now := max(0, missing)) != before:
            ledger.expired[source] = now
            rise += max(0, now - before)
    if is_complete:
        ledger.awaited_until = 0
    return rise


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
