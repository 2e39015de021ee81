"""Tells a device whose readings go on being late from a backlog, and from a little reordering.

A backlog arrives faster than its stamps. Reordered readings are a little behind, among others that
are on time. What is left is a wrong clock, or two devices with one key. Nothing here is stored: a
restart only delays the report, and an open alert waits for it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from models.problems import WRONG_CLOCK, Problem, edge_labels
from models.readings import Reading

LASTS_MS = 60_000
ARRIVALS = 3
MILD_MS = 60_000
_BURST_MS = 1_000  # Readings that come within this of each other are one arrival.


@dataclass(slots=True)
class _Streak:
    """One device's present run of late readings."""

    began: int
    arrived: int
    stamp: int
    newest: int
    arrivals: int = 1
    unreported: int = 1  # Readings.


class Lateness:
    """Reports a device whose readings stay late for longer than a backlog would explain."""

    def __init__(self, note: Callable[[Problem, int], None]) -> None:
        self._note = note
        self._streaks: dict[tuple[str, str], _Streak] = {}
        self._last: Reading | None = None

    def take(self, reading: Reading, newest: int) -> None:
        """A reading that was late for some rule, which had taken the stamp `newest`."""
        last, self._last = self._last, reading
        if last and (last.feed, last.time, last.meta) == (reading.feed, reading.time, reading.meta):
            return  # Another rule has told of it.
        device, arrived = (reading.feed, reading.device or reading.key), reading.meta.ingested
        streak = self._streaks.get(device)
        if streak and (waited := arrived - streak.arrived) < _BURST_MS:
            streak.unreported += 1
            return
        if (
            streak is None
            or abs(reading.time - streak.stamp) > 2 * waited
            or (newest - reading.time < MILD_MS and newest > streak.newest)
        ):
            self._streaks[device] = _Streak(arrived, arrived, reading.time, newest)
            return
        streak.arrived, streak.stamp, streak.newest = arrived, reading.time, newest
        streak.arrivals += 1
        streak.unreported += 1
        if streak.arrivals >= ARRIVALS and arrived - streak.began >= LASTS_MS:
            self._note(_late(reading, streak.unreported), arrived)
            streak.unreported = 0

    def expire(self, before: int) -> None:
        self._streaks = {k: each for k, each in self._streaks.items() if each.arrived >= before}


def _late(reading: Reading, count: int) -> Problem:
    feed, meta = reading.feed, reading.meta
    return Problem(
        rule=WRONG_CLOCK,
        key=feed,
        cause=f"late {meta.edge}",
        what=f"readings of {feed} from {meta.edge} go on being late, so rules leave them out",
        remedy="set the devices' clocks, check that no two share a key, or give the rules a `wait`",
        labels=edge_labels(meta.edge, meta.tags, feed=feed),
        count=count,
        unit="reading",
        examples=(reading.device or reading.key,),
        since=meta.ingested,
        warm_up_ms=LASTS_MS,
    )
