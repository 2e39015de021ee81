"""What became of every message and every reading."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from models.identities import Identities
from models.raw import EdgeCounts
from models.status import EpochLedger, FeedLedger

Reports = Mapping[tuple[str, int], Mapping[str, EdgeCounts]]  # By edge and epoch, then source.


class MessageLedger(Struct):
    """What became of the messages that were received.

    received = filtered + spooled + evicted + delivered;
    delivered = waiting + expired + taken + dead.
    """

    received: int = 0
    filtered: int = 0
    spooled: int = 0
    evicted: int = 0
    delivered: int = 0
    waiting: int = 0
    expired: int = 0
    taken: int = 0
    dead: int = 0


class ReadingLedger(Struct):
    """What became of a feed's readings: decoded = kept + dropped + dead."""

    decoded: int = 0
    kept: int = 0
    dropped: int = 0
    dead: int = 0


def message_ledgers(
    read: Iterable[EpochLedger], unread: Reports, identities: Identities | None = None
) -> dict[str, dict[str, MessageLedger]]:
    """By edge and source. `unread` is what edges said in shipments that no worker has read yet."""
    current = (identities or Identities()).current
    epochs = {(ledger.edge, ledger.epoch): ledger for ledger in read}
    closed = {(ledger.edge, number) for ledger in epochs.values() for number in ledger.sequences}
    unread = {epoch: counts for epoch, counts in unread.items() if epoch not in closed}
    totals: dict[str, dict[str, MessageLedger]] = defaultdict(dict)
    for edge, number in sorted(epochs.keys() | unread.keys()):
        epoch = epochs.get((edge, number)) or EpochLedger(edge, number)
        newer = unread.get((edge, number), {})
        for source in sorted({*epoch.reported, *newer, *epoch.taken, *epoch.dead}):
            none = EdgeCounts()
            counts = epoch.reported.get(source, none).or_later(newer.get(source, none))
            name = current("source", epoch.names.get(source, source))
            _add(totals[edge].setdefault(name, MessageLedger()), counts, epoch, source)
    return dict(totals)


def reading_ledgers(tasks: Iterable[FeedLedger]) -> dict[str, ReadingLedger]:
    totals: dict[str, ReadingLedger] = defaultdict(ReadingLedger)
    for task in tasks:
        for feed, counts in task.feeds.items():
            total = totals[feed]
            total.decoded += counts.decoded
            total.kept += counts.kept
            total.dropped += counts.dropped
            total.dead += counts.dead
    return dict(sorted(totals.items()))


def _add(total: MessageLedger, counts: EdgeCounts, epoch: EpochLedger, source: str) -> None:
    expired, taken, dead = (n.get(source, 0) for n in (epoch.expired, epoch.taken, epoch.dead))
    total.received += counts.received
    total.filtered += counts.filtered
    total.spooled += counts.spooled
    total.evicted += counts.evicted
    total.delivered += counts.delivered
    total.waiting += counts.delivered - expired - taken - dead
    total.expired += expired
    total.taken += taken
    total.dead += dead
