"""What the rest of a pack says about one late reading."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import count, pairwise, repeat
from typing import Any

from feeds.clocks.clock import ARRIVAL, Arrival, arrival_of
from models.blocks import Block
from models.packs import Pack
from models.readings import Reading

# By place, the message or heartbeat on whose account a reading goes on. One that another feed has
# held must be judged apart from those of its message that were let go at another time.
Causes = Mapping[int, object]


def causes_in(pack: Pack) -> Causes:
    causes: dict[int, object] = {place: place for place, _ in pack.notices}
    for block in pack.blocks:
        arrivals = zip(*(block.meta[name] for name in ARRIVAL), strict=True)
        causes.update(zip(block.places, arrivals, strict=True))
    return causes


class Neighbours:
    """What a late reading is judged with, of the others in its pack. Few packs need it."""

    def __init__(self, feed: str, derived: set[str], pack: Pack, causes: Causes | None) -> None:
        self._causes = causes or {}
        self._feed, self._derived, self._pack = feed, derived, pack

    def stamps(self, reading: Reading, place: int) -> tuple[int, int]:
        """The oldest and the newest that its message has for its key, of those that go on now."""
        return self._stamps[reading.key, arrival_of(reading.meta), self._causes.get(place)]

    def family(self, block: Block, row: int) -> dict[int, Reading]:
        """By place, a reading with those that were derived from it."""
        family = {block.places[row]: (first := block.reading(row))}
        place = block.places[row]
        while self._derived and (following := self._following.get(place)):
            block, row, place = following
            if block is None or block.feed not in self._derived or block.times[row] != first.time:
                break
            if arrival_of((each := block.reading(row)).meta) != arrival_of(first.meta):
                break
            family[place] = each
        return family

    @cached_property
    def _stamps(self) -> dict[tuple[str, Arrival, object], tuple[int, int]]:
        found: dict[tuple[str, Arrival, object], tuple[int, int]] = {}
        for block in (each for each in self._pack.blocks if each.feed == self._feed):
            places = zip(*(block.meta[name] for name in ARRIVAL), strict=True)
            messages = zip(block.keys, places, map(self._causes.get, block.places), strict=True)
            for message, time, is_true in zip(
                messages, block.times, block.have_true_times(), strict=True
            ):
                if is_true:
                    oldest, newest = found.get(message, (time, time))
                    found[message] = min(oldest, time), max(newest, time)
        return found

    @cached_property
    def _following(self) -> dict[int, tuple[Any, int, int]]:
        """By place, the next item's block, row and place."""
        pack = self._pack
        notices: Iterable[Any] = ((None, 0, place) for place, _ in pack.notices)
        items = list(pack.in_order(lambda b: zip(repeat(b), count(), b.places), notices))
        return {place: following for (_, _, place), following in pairwise(items)}
