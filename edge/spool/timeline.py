"""Where the epochs that are over can lie in time, whatever their clocks said.

An epoch ended before the next began, and each knows how long it ran. That is all that an edge with
no clock of its own can tell of the time that it spent offline.
"""

from collections.abc import Iterable

from edge.spool.ledger import Epoch
from models.raw import EARLIEST_TIME


def leeway(epoch: Epoch, epochs: Iterable[Epoch], started: int) -> int:
    """The most that can be added to an epoch's times. The running one began at `started`."""
    later = (each for each in epochs if each.last_row > epoch.last_row)
    for each in sorted(later, key=lambda each: -each.last_row):
        if each.first_time is None:
            continue
        first, last = each.first_time + each.correction, each.last_time + each.correction
        started = first if first >= EARLIEST_TIME and last <= started else started - (last - first)
    return started - (epoch.last_time + epoch.correction)
