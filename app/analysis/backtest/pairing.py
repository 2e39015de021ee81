"""Tells which incidents of two runs are the same, and which are gained, lost or moved. Pure."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import groupby, zip_longest
from typing import NamedTuple

STILL_OPEN = 2**62


class Side(IntEnum):
    """Which of a backtest's two configs an incident came from."""

    CURRENT = 0
    NEW = 1
    BOTH = 2  # For a rule that is the same in both, and so is run once.


class ReplayedIncident(NamedTuple):
    """An alert from firing to resolved, or a match."""

    rule: str
    key: str
    since: int
    time: int
    until: int
    side: int
    wording: str  # Equal when the severity, message and labels are.
    number: int


class Pair(NamedTuple):
    """The same incident in both runs. One side is None if it was gained or lost."""

    current: ReplayedIncident | None
    new: ReplayedIncident | None

    @property
    def change(self) -> str:
        if not (self.current and self.new):
            return "gained" if self.new else "lost"
        if _times(self.current) != _times(self.new):
            return "moved"
        return "same" if self.current.wording == self.new.wording else "reworded"


def pairs(incidents: Iterable[ReplayedIncident]) -> Iterator[Pair]:
    """They must come sorted. Those with the same times pair off first, then those that overlap."""
    for _, of_key in groupby(incidents, key=lambda each: (each.rule, each.key)):
        unpaired: list[ReplayedIncident] = []
        for _, alike in groupby(of_key, key=_times):
            sides: tuple[list[ReplayedIncident], list[ReplayedIncident]] = [], []
            for incident in alike:
                sides[incident.side].append(incident)
            for current, new in zip_longest(*sides):
                if current and new:
                    yield Pair(current, new)
                else:
                    yield from _pair_by_overlap(current or new, unpaired)
        yield from map(_pair, unpaired)


def _pair_by_overlap(
    incident: ReplayedIncident, unpaired: list[ReplayedIncident]
) -> Iterator[Pair]:
    """Those in `unpaired` began no later, so one that has ended can overlap nothing to come."""
    for earlier in list(unpaired):
        if earlier.until <= incident.since and earlier.since != incident.since:
            unpaired.remove(earlier)
            yield _pair(earlier)
        elif earlier.side != incident.side:
            unpaired.remove(earlier)
            yield _pair(earlier, incident)
            return
    unpaired.append(incident)


def _pair(*incidents: ReplayedIncident) -> Pair:
    by_side = {incident.side: incident for incident in incidents}
    return Pair(by_side.get(Side.CURRENT), by_side.get(Side.NEW))


def _times(incident: ReplayedIncident) -> tuple[int, int, int]:
    return incident.since, incident.time, incident.until
