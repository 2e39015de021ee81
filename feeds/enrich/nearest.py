"""The store of a `nearest` step: a feed's stations, in a spatial index.

Which stations are usable depends on the reading's time, so the index cannot hold answers. It holds
candidates. The earth is cut into ever smaller cells, each made when a reading first falls in it:

- A cell lists every station within its `horizon` of its centre, nearest first. It takes them from
  its parent's list, and the root lists them all.
- A search walks the list of the reading's cell until no later candidate can be nearer. If it
  reaches the horizon first, as when the near stations are stale, it goes on in the parent's.
- A station is listed by a ball that holds all its positions, so a new observation from within that
  ball leaves the index untouched. All distances are chords of the unit sphere.
"""

from bisect import insort
from dataclasses import dataclass, field
from itertools import islice
from math import dist, floor, inf
from operator import itemgetter
from typing import Any

from feeds.enrich.history import ANY_AGE, History, Timeline
from feeds.enrich.sphere import RADIANS, Point, chord_of, is_position, metres_of, point_at
from models.shapes import Shape

# What the step records beside the station's own fields.
RECORDED: Shape = {"station": "str", "distance_km": "float", "age_s": "float"}

_CELLS_PER_DEGREE = (1 / 16, 1 / 4, 1, 4, 16, 64, 256, 1024)  # By level; from 1,800 km to 100 m.
_FIRST_LEVEL = 3  # Where a search starts. It goes deeper only where stations crowd.
_SEARCHED_SCALES = _CELLS_PER_DEGREE[_FIRST_LEVEL:]
_CROWDED = 48
_SPARE = 4  # A cell's list answers for any place in it while one of this many stations is usable.
_MAX_CELLS = 30_000
_ROUNDING = 1e-12

_Observation = tuple[Point, dict[str, Any]]
_CellKey = tuple[int, int, int]  # Level, row and column.


@dataclass(frozen=True, slots=True)
class _Station:
    key: str
    timeline: Timeline[_Observation]
    centre: Point
    radius: float


@dataclass(slots=True)
class _Cell:
    centre: Point
    horizon: float
    candidates: list[tuple[float, _Station]]  # Each with the least that it can be from the centre.
    parent: "_Cell | None" = None
    children: "dict[_CellKey, _Cell]" = field(default_factory=dict)
    room: float = inf  # How many more stations it takes before it is better made anew.


_least_distance = itemgetter(0)


class Nearest:
    def __init__(
        self, max_distance: float | None, max_age: int | None, capacity: int | None
    ) -> None:
        self._reach = chord_of(inf if max_distance is None else max_distance) + _ROUNDING
        self._max_age = ANY_AGE if max_age is None else max_age
        self._history: History[_Observation] = History(capacity)
        self._stations: dict[str, _Station] = {}
        self._root = _Cell((0.0, 0.0, 0.0), inf, [])  # The earth's centre: as far from every place.
        self._cells: dict[_CellKey, _Cell] = {}
        # No station is usable outside these times.
        self._from = ANY_AGE
        self._until = -ANY_AGE

    def add(
        self, key: str, time: int, value: dict[str, Any], latitude: Any, longitude: Any
    ) -> None:
        if not is_position(latitude, longitude):
            return
        point = point_at(latitude, longitude)
        self._history.add(key, time, (point, value | dict.fromkeys(RECORDED) | {"station": key}))
        self._from = min(self._from, time)
        self._until = max(self._until, time + self._max_age)
        known = self._stations.get(key)
        if known is None:
            station = _Station(key, self._history.timelines[key], point, 0.0)
        elif (moved := dist(point, known.centre)) > known.radius:
            # With room to go on, so that a ship is seldom listed again.
            station = _Station(key, known.timeline, known.centre, 2 * moved)
        else:
            return
        self._stations[key] = station
        self._list(station, known, self._root)

    def find(self, latitude: Any, longitude: Any, time: int) -> dict[str, Any] | None:
        if not (self._from <= time <= self._until and is_position(latitude, longitude)):
            return None
        level = _FIRST_LEVEL
        for scale in _SEARCHED_SCALES:
            key = (level, floor(latitude * scale), floor(longitude * scale))
            smallest = self._cells.get(key) or self._make(key)
            if len(smallest.candidates) < _CROWDED:
                break
            level += 1

        point = point_at(latitude, longitude)
        best, found, found_index = self._reach, None, 0
        cell: _Cell | None = smallest
        while cell:
            off_centre = dist(point, cell.centre) + _ROUNDING
            for least, station in cell.candidates:
                if least - off_centre > best:
                    break
                index = station.timeline.index_at(time, self._max_age)
                if index >= 0:
                    chord = dist(point, station.timeline.entries[index][0])
                    # The key breaks ties, so that the order of arrival does not.
                    if chord < best or (chord == best and (not found or station.key < found.key)):
                        best, found, found_index = chord, station, index
            cell = None if best + off_centre <= cell.horizon else cell.parent

        if not found:
            return None
        value = found.timeline.entries[found_index][1].copy()
        value["distance_km"] = floor(metres_of(best) + 0.5) / 1000
        value["age_s"] = (time - found.timeline.times[found_index]) / 1000
        return value

    def _make(self, key: _CellKey) -> _Cell:
        if len(self._cells) > _MAX_CELLS:
            self._cells.clear()
            self._root.children.clear()
        level, row, column = key
        above = (level - 1, row // 4, column // 4)
        parent = (self._cells.get(above) or self._make(above)) if level else self._root

        side = 1 / _CELLS_PER_DEGREE[level]
        centre = point_at((row + 0.5) * side, (column + 0.5) * side)
        radius = side * RADIANS * 0.75  # Over half a diagonal. It tunes the speed, not the result.
        listed = [(dist(centre, s.centre) - s.radius, s) for _, s in parent.candidates]
        listed.sort(key=_least_distance)
        horizon = min(parent.horizon - dist(centre, parent.centre), radius + self._reach)
        fixed = (least for least, station in listed if not station.radius)
        horizon = min(horizon, next(islice(fixed, _SPARE - 1, None), inf) + 2 * radius)
        listed = [candidate for candidate in listed if candidate[0] <= horizon]
        cell = _Cell(centre, horizon, listed, parent, room=len(listed) + 2 * _SPARE)
        self._cells[key] = parent.children[key] = cell
        return cell

    def _list(self, station: _Station, replaced: _Station | None, cell: _Cell) -> None:
        if replaced:
            cell.candidates = [each for each in cell.candidates if each[1] is not replaced]
        least = dist(cell.centre, station.centre) - station.radius if cell.parent else 0.0
        insort(cell.candidates, (least, station), key=_least_distance)
        for key, child in list(cell.children.items()):
            if dist(child.centre, station.centre) - station.radius <= child.horizon:
                child.room -= 1
                if child.room > 0:
                    self._list(station, replaced, child)
                else:
                    self._drop(key, cell.children.pop(key))

    def _drop(self, key: _CellKey, cell: _Cell) -> None:
        del self._cells[key]
        for child in cell.children.items():
            self._drop(*child)
