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

from bisect import bisect_right, insort
from dataclasses import dataclass, field
from itertools import islice
from math import asin, cos, dist, floor, inf, sin
from operator import itemgetter
from typing import Any

from feeds.enrich.history import ANY_AGE, ReferenceHistory
from models.shapes import Shape
from models.sphere import EARTH_RADIUS_M, RADIANS, Point, chord_of, is_position, point_at

# What the step records beside the station's own fields.
RECORDED: Shape = {"station": "str", "distance_km": "float", "age_s": "float"}

_CELLS_PER_DEGREE = (1 / 16, 1 / 4, 1, 4, 16, 64, 256, 1024)  # By level; from 1,800 km to 100 m.
_FIRST_LEVEL = 3  # Where a search starts. It goes deeper only where stations crowd.
_FIRST_SCALE = float(_CELLS_PER_DEGREE[_FIRST_LEVEL])
_CROWDED = 48
_SPARE = 4  # A cell's list answers for any place in it while one of this many stations is usable.
_MAX_CELLS = 30_000
_ROW_STEP, _COLUMN_STEP = 8_000_072, 8  # Of a cell's key, to which its level is added.
_DIAMETER_M = 2 * EARTH_RADIUS_M
_ROUNDING = 1e-12

_Observation = tuple[Point, dict[str, Any]]


@dataclass(slots=True)
class _Station:
    """One key of the reference feed: its observations, and a ball around their positions."""

    key: str
    times: list[int]  # These two are its Timeline's own.
    entries: list[_Observation]
    centre: Point
    radius: float
    # The last of them, which is what nearly every reading wants.
    newest_time: int
    newest_value: dict[str, Any]

    def seen_from(self, place: Point) -> "_Candidate":
        return dist(place, self.centre) - self.radius, None if self.radius else self.centre, self


# The least that it can be from a cell's centre, and its position if it never moved.
_Candidate = tuple[float, Point | None, _Station]


@dataclass(slots=True)
class _Cell:
    """A patch of the earth, with the stations that may be nearest to a point in it."""

    centre: Point
    horizon: float
    candidates: list[_Candidate]
    parent: "_Cell | None" = None
    children: "dict[int, _Cell]" = field(default_factory=dict)
    room: float = inf  # How many more stations it takes before it is better made anew.


_least_distance = itemgetter(0)


class Nearest:
    """Finds the closest station that has a usable observation at a reading's time."""

    def __init__(
        self, max_distance: float | None, max_age: int | None, capacity: int | None
    ) -> None:
        self._reach = chord_of(inf if max_distance is None else max_distance) + _ROUNDING
        self._max_age = ANY_AGE if max_age is None else max_age
        self._history: ReferenceHistory[_Observation] = ReferenceHistory(capacity)
        self._stations: dict[str, _Station] = {}
        self._root = _Cell((0.0, 0.0, 0.0), inf, [])  # The earth's centre: as far from every place.
        self._cells: dict[int, _Cell] = {}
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
        timeline = self._history.timelines[key]
        newest = timeline.times[-1], timeline.entries[-1][1]
        station = self._stations.get(key)
        if station is None:
            station = _Station(key, timeline.times, timeline.entries, point, 0.0, *newest)
            self._stations[key] = station
            self._list(station, self._root)
            return
        station.newest_time, station.newest_value = newest
        if (moved := dist(point, station.centre)) > station.radius:
            station.radius = 2 * moved  # With room to go on, so that a ship is seldom listed again.
            self._list(station, self._root)

    def find(self, latitude: Any, longitude: Any, time: int) -> dict[str, Any] | None:
        """This runs for every reading, so it spells out what the helpers of `sphere` do."""
        try:
            placed = -90.0 <= latitude <= 90.0 and -180.0 <= longitude <= 180.0
        except TypeError:
            return None
        if not (placed and self._from <= time <= self._until):
            return None
        row, column = floor(latitude * _FIRST_SCALE), floor(longitude * _FIRST_SCALE)
        cell = self._cells.get(row * _ROW_STEP + column * _COLUMN_STEP + _FIRST_LEVEL)
        if cell is None or len(cell.candidates) >= _CROWDED:
            cell = self._uncrowded_cell(latitude, longitude)

        north, east = latitude * RADIANS, longitude * RADIANS
        from_axis = cos(north)
        point = (from_axis * cos(east), from_axis * sin(east), sin(north))
        best, best_key, found, observed = self._reach, "", None, 0
        oldest = time - self._max_age
        while True:
            off_centre = dist(point, cell.centre) + _ROUNDING
            for least, fixed_at, station in cell.candidates:
                if least - off_centre > best:
                    break
                if fixed_at and (chord := dist(point, fixed_at)) > best:
                    continue
                at, value = station.newest_time, station.newest_value
                if at > time or not fixed_at:
                    index = bisect_right(station.times, time) - 1
                    at, (position, value) = station.times[index], station.entries[index]
                    chord = dist(point, position)
                # The key breaks ties, so that the order of arrival does not.
                if oldest <= at <= time and (
                    chord < best or (chord == best and station.key < best_key)
                ):
                    best, best_key, found, observed = chord, station.key, value, at
            if best + off_centre <= cell.horizon or cell.parent is None:
                break
            cell = cell.parent

        if found is not None:
            found = found.copy()
            found["distance_km"] = (
                floor(asin(best / 2 if best < 2.0 else 1.0) * _DIAMETER_M + 0.5) / 1000
            )
            found["age_s"] = (time - observed) / 1000
        return found

    def _uncrowded_cell(self, latitude: float, longitude: float) -> _Cell:
        for level, scale in enumerate(_CELLS_PER_DEGREE[_FIRST_LEVEL:], _FIRST_LEVEL):
            cell = self._cell(level, floor(latitude * scale), floor(longitude * scale))
            if len(cell.candidates) < _CROWDED:
                break
        return cell

    def _cell(self, level: int, row: int, column: int) -> _Cell:
        key = row * _ROW_STEP + column * _COLUMN_STEP + level
        if known := self._cells.get(key):
            return known
        if len(self._cells) > _MAX_CELLS:
            self._cells.clear()
            self._root.children.clear()
        parent = self._cell(level - 1, row // 4, column // 4) if level else self._root

        side = 1 / _CELLS_PER_DEGREE[level]
        centre = point_at((row + 0.5) * side, (column + 0.5) * side)
        radius = side * RADIANS * 0.75  # Over half a diagonal. It tunes the speed, not the result.
        listed = [station.seen_from(centre) for _, _, station in parent.candidates]
        listed.sort(key=_least_distance)
        horizon = min(parent.horizon - dist(centre, parent.centre), radius + self._reach)
        fixed = (least for least, fixed_at, _ in listed if fixed_at)
        horizon = min(horizon, next(islice(fixed, _SPARE - 1, None), inf) + 2 * radius)
        listed = [candidate for candidate in listed if candidate[0] <= horizon]
        cell = _Cell(centre, horizon, listed, parent, room=len(listed) + 2 * _SPARE)
        self._cells[key] = parent.children[key] = cell
        return cell

    def _list(self, station: _Station, cell: _Cell) -> None:
        if station.radius:
            cell.candidates = [each for each in cell.candidates if each[2] is not station]
        insort(cell.candidates, station.seen_from(cell.centre), key=_least_distance)
        for key, child in list(cell.children.items()):
            if station.seen_from(child.centre)[0] <= child.horizon:
                child.room -= 1
                if child.room > 0:
                    self._list(station, child)
                else:
                    self._drop(key, cell.children.pop(key))

    def _drop(self, key: int, cell: _Cell) -> None:
        del self._cells[key]
        for child in cell.children.items():
            self._drop(*child)
