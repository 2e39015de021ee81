"""The ledgers of the edges' epochs, in bounded room.

An edge ships its epochs in order, so when its running one is heard, the others are over. All but
the last few are then added into one ledger. That keeps how far each was read, because a spool that
is restored from a backup sends old epochs again.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from models.raw import EdgeCounts
from models.shares import Changes, PendingChanges
from models.status import CLOSED_EPOCHS, ROUTE_STATUS, EpochLedger

WHOLE_EPOCHS = 8  # For each edge, as is the next.
REMEMBERED_EPOCHS = 5_000


class Epochs:
    """One route task's table of ledgers, one for each run (epoch) of each edge."""

    def __init__(self) -> None:
        self._by_edge: defaultdict[str, dict[int, EpochLedger]] = defaultdict(dict)
        self._pending = PendingChanges[tuple[str, int], EpochLedger](
            lambda it: key_of(*it), ROUTE_STATUS.encode
        )

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for ledger in map(ROUTE_STATUS.decode, pieces.values()):
            if isinstance(ledger, EpochLedger):
                self._by_edge[ledger.edge][ledger.epoch] = ledger

    def changes(self) -> Changes:
        return self._pending.take()

    def ledger(self, edge: str, epoch: int) -> EpochLedger:
        """It will be stored, with whatever is changed in it."""
        ledgers = self._by_edge[edge]
        if epoch not in ledgers:
            closed = ledgers.get(CLOSED_EPOCHS)
            read = closed.sequences.get(epoch) if closed else None
            ledgers[epoch] = EpochLedger(edge, epoch, read or 0, reopened=read is not None)
        self._pending.put((edge, epoch), ledgers[epoch])
        return ledgers[epoch]

    def awaited(self, edge: str) -> list[EpochLedger]:
        """Those of which a relay may still hold messages."""
        return [it for it in self._by_edge[edge].values() if it.awaited_until]

    def paths(self, edge: str) -> set[str | None]:
        return {it.path for it in self._by_edge[edge].values()}

    def last_true_time(self, edge: str) -> int:
        """Of the entries whose clock was checked against Kafka's."""
        checked = (each for each in self._by_edge[edge].values() if each.lag is not None)
        return max((each.last_time for each in checked), default=0)

    def close_old(self, edge: str, in_use: Collection[int]) -> list[int]:
        """Returns the epochs that it closed."""
        ledgers = self._by_edge[edge]
        if len(ledgers) <= WHOLE_EPOCHS + 1:
            return []
        idle = [it for it in ledgers.values() if it.epoch not in (CLOSED_EPOCHS, *in_use)]
        idle = [it for it in idle if not it.awaited_until]
        old = sorted(idle, key=lambda each: (each.seen, each.epoch))[: 1 - WHOLE_EPOCHS]
        for ledger in old:
            _add(self.ledger(edge, CLOSED_EPOCHS), ledger)
            del ledgers[ledger.epoch]
            self._pending.delete((edge, ledger.epoch))
        return [ledger.epoch for ledger in old]

    def count_unreported(self, edge: str, source: str, messages: int) -> None:
        """New messages of an epoch that was closed, whose own counts can no longer be used."""
        reported = self.ledger(edge, CLOSED_EPOCHS).reported
        counts = reported.get(source, EdgeCounts())
        more = EdgeCounts(received=max(0, messages - counts.spooled), delivered=messages)
        reported[source] = counts.plus(more)


def key_of(edge: str, epoch: int) -> bytes:
    return f"epoch/{epoch}/{edge}".encode()


def _add(total: EpochLedger, ledger: EpochLedger) -> None:
    total.repeats += ledger.repeats
    total.gaps += ledger.gaps
    total.damaged += ledger.damaged
    total.names |= ledger.names
    for source, counts in ledger.reported.items():
        total.reported[source] = total.reported.get(source, EdgeCounts()).plus(counts)
    total.taken = dict(Counter(total.taken) + Counter(ledger.taken))
    total.dead = dict(Counter(total.dead) + Counter(ledger.dead))
    total.expired = dict(Counter(total.expired) + Counter(ledger.expired))
    total.sequences.pop(ledger.epoch, None)
    total.sequences[ledger.epoch] = ledger.next_sequence
    if len(total.sequences) > REMEMBERED_EPOCHS:
        del total.sequences[next(iter(total.sequences))]
