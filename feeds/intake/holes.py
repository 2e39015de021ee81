"""Which of an epoch's entries are new. Pure.

An edge sends its entries in order, and each relay keeps that order. But when an edge is moved, its
old relay may still hold some, and the later ones overtake those. They leave a *hole*, which stays
open for them:

    by the old relay   0 1 2           3 4 5
    by the new one           5 6 7             8       3 and 4 fill the hole, and 5 is a repeat
"""

from models.raw import Shipment
from models.status import EpochLedger

MOST_HOLES = 1_000  # In an epoch. The oldest are given up first.


def fills_hole(ledger: EpochLedger, shipment: Shipment) -> bool:
    end = shipment.sequence + len(shipment.entries)
    return any(start < end and shipment.sequence < stop for start, stop in ledger.holes)


def take_new(ledger: EpochLedger, shipment: Shipment) -> list[range]:
    """The sequence numbers that have not come before, which now count as having come."""
    first, end = shipment.sequence, shipment.sequence + len(shipment.entries)
    if first == end:
        return []
    new, holes = [], []
    for start, stop in ledger.holes:
        if filled := range(max(start, first), min(stop, end)):
            new.append(filled)
            ledger.gaps -= len(filled)
            holes += [it for it in ((start, filled.start), (filled.stop, stop)) if it[0] < it[1]]
        else:
            holes.append((start, stop))
    if first > ledger.next_sequence:
        ledger.gaps += first - ledger.next_sequence
        if shipment.path or ledger.path:
            holes.append((ledger.next_sequence, first))
    if end > ledger.next_sequence:
        new.append(range(max(first, ledger.next_sequence), end))
        ledger.next_sequence = end
    ledger.holes = holes[-MOST_HOLES:]
    ledger.repeats += end - first - sum(map(len, new))
    return new
