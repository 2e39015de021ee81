"""A large set in order, kept as short sorted runs, so that no step of sorting it takes long."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import datetime
from math import isfinite
from typing import Any

from models.times import to_ms

Place = tuple[int, int | float | str, str]  # The kind of value, the value, and the item's id.
Item = tuple[Any, Any, str]  # Anything that sorts, and ends with its id.

NUMBER, TEXT, VALUELESS = range(3)
_RUNS = 64


def place_of(value: Any, id_: str) -> Place:
    """Numbers come before text, and items with no value come last in either order."""
    kind = type(value)
    if kind is int or (kind is float and isfinite(value)):
        return NUMBER, value, id_
    if kind is str:
        return TEXT, value, id_
    if isinstance(value, bool | datetime):
        return NUMBER, to_ms(value) if isinstance(value, datetime) else int(value), id_
    return VALUELESS, 0, id_


def key_order(key: str) -> int | str:
    """Puts the key 9 before the key 10."""
    return int(key) if key.isdecimal() and len(key) < 19 else key


def place_of_key(key: str) -> Place:
    return place_of(key_order(key), key)


class Order:
    """A sorted set of ids, held as sorted runs that are merged as it is read."""

    def __init__(self, runs: Iterable[Sequence[Item]] = ()) -> None:
        self.runs = list(runs)
        self._searched: tuple[str, Order] | None = None

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def ids(self) -> list[str]:
        return [item[2] for run in self.runs for item in run]

    def only(self, ids: Container[str]) -> "Order":
        return Order([item for item in run if item[2] in ids] for run in self.runs)

    def containing(self, text: str) -> "Order":
        """Those with this text in their id, in any case."""
        if not (text := text.casefold()):
            return self
        if not self._searched or self._searched[0] != text:
            found = ([item for item in run if text in item[2].casefold()] for run in self.runs)
            self._searched = text, Order(found)
        return self._searched[1]

    def after(self, place: Place | None, descending: bool) -> Iterator[Place]:
        """To be used up before the order next changes."""
        if not descending:
            yield from heapq.merge(*(_up(run, place or ()) for run in self.runs))
        elif place and place[0] == VALUELESS:
            yield from self._down((VALUELESS,), place)
        else:
            yield from self._down((), place or (VALUELESS,))
            yield from self._down((VALUELESS,), (VALUELESS + 1,))

    def _down(self, low: Any, high: Any) -> Iterator[Place]:
        def down(run: Sequence[Item]) -> Iterator[Item]:
            first, last = bisect_left(run, low), bisect_left(run, high)
            return map(run.__getitem__, reversed(range(first, last)))

        return heapq.merge(*map(down, self.runs), reverse=True)


class Index(Order):
    """An order in which items come and go."""

    def __init__(self) -> None:
        self._lists: list[list[Place]] = [[] for _ in range(_RUNS)]
        super().__init__(self._lists)
        self._places: dict[str, Place] = {}

    def ids(self) -> list[str]:
        """As they came, which is how they lie in memory and much the fastest way through them."""
        return list(self._places)

    def add(self, place: Place) -> None:
        """In place of any with its id."""
        if (known := self._places.get(id_ := place[2])) != place:
            if known:
                self.discard(id_)
            self._places[id_], self._searched = place, None
            insort(self._lists[hash(id_) % _RUNS], place)

    def discard(self, id_: str) -> None:
        if place := self._places.pop(id_, None):
            run, self._searched = self._lists[hash(id_) % _RUNS], None
            del run[bisect_left(run, place)]


def _up(run: Sequence[Item], above: Any) -> Iterator[Item]:
    return map(run.__getitem__, range(bisect_right(run, above), len(run)))
