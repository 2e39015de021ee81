"""The store of a `geofence` step: zones, in a spatial index.

A grid over bounding boxes finds the few outlines that may hold a place; a cell where many crowd is
a k-d tree. A polygon's edges are filed by bands of latitude, so the test of one looks at few edges,
however fine its outline is.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from math import asin, cos, degrees, dist, floor, pi, radians, sin
from typing import Any

from msgspec import Struct

from models.sphere import EARTH_RADIUS_M, chord_of, point_at

Ring = list[tuple[float, float]]  # Longitude and latitude, ending where it began.

_EDGE = struct.Struct("4d")  # Its southern end, then its northern.
_LEAF_SIZE = 4
_CELLS_PER_BOX = 16  # At most, on average.
_FINEST_SCALE = 1024.0
_ROW_STEP = 400_009  # More than a row has cells.


class Zone(Struct, array_like=True):
    """One geofence: its outlines, and the fields that a reading inside it gets."""

    value: dict[str, Any]
    polygons: list[list[Ring]]  # Each is an outer ring, then its holes.
    circles: list[tuple[float, float, float]]  # Longitude, latitude and radius in metres.


class _Polygon:
    """A polygon that can test whether it holds a point.

    Its edges are straight in longitude and latitude, as GeoJSON says, and belong to it.
    """

    __slots__ = ("_bands", "_bands_per_degree", "_south", "area", "box")

    def __init__(self, rings: list[Ring]) -> None:
        longitudes, latitudes = zip(*rings[0], strict=True)
        self.box = (min(longitudes), min(latitudes), max(longitudes), max(latitudes))
        self._south = self.box[1]
        middle = radians(self.box[1] + self.box[3]) / 2
        square_degrees = _area(rings[0]) - sum(map(_area, rings[1:]))
        self.area = square_degrees * cos(middle) * radians(EARTH_RADIUS_M) ** 2

        edges = [(*a, *b) if a[1] <= b[1] else (*b, *a) for r in rings for a, b in pairwise(r)]
        height = self.box[3] - self._south
        # An edge is filed in each band that it spans. This many bands make that about thrice.
        travel = max(sum(y2 - y1 for _, y1, _, y2 in edges), 1e-9)
        self._bands_per_degree = min(2 * len(edges) / travel, len(edges) / max(height, 1e-9))
        last = self._band(self.box[3])
        bands: list[list[bytes]] = [[] for _ in range(last + 1)]
        for edge in edges:
            for band in range(max(self._band(edge[1]), 0), min(self._band(edge[3]), last) + 1):
                bands[band].append(_EDGE.pack(*edge))
        # Packed, since fetching scattered floats from memory took longer than all the arithmetic.
        self._bands = [b"".join(band) for band in bands]

    def _band(self, latitude: float) -> int:
        return int((latitude - self._south) * self._bands_per_degree)

    def holds(self, x: float, y: float) -> bool:
        inside = False
        band = self._bands[int((y - self._south) * self._bands_per_degree)]
        for x1, y1, x2, y2 in _EDGE.iter_unpack(band):
            if y1 <= y <= y2:
                to_the_left = (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)
                if to_the_left > 0 and y < y2:
                    inside = not inside
                elif to_the_left == 0 and (x1 <= x <= x2 or x2 <= x <= x1):
                    return True
        return inside


class _Circle:
    """A circle on the earth's surface, with its bounding box."""

    def __init__(self, longitude: float, latitude: float, metres: float) -> None:
        self.area = pi * metres**2
        self._centre = point_at(latitude, longitude)
        self._chord = chord_of(metres)
        angle = metres / EARTH_RADIUS_M
        south, north = latitude - degrees(angle), latitude + degrees(angle)
        if south <= -90 or north >= 90:
            self.box = (-180.0, south, 180.0, north)
        else:
            half_width = degrees(asin(min(sin(angle) / cos(radians(latitude)), 1)))
            self.box = (longitude - half_width, south, longitude + half_width, north)

    def holds(self, x: float, y: float) -> bool:
        return dist(point_at(y, x), self._centre) <= self._chord


# West, south, east and north; what takes a longitude to an outline that lies past the date line;
# the outline; and its zone's value.
_Boxed = tuple[Any, ...]


class Geofence:
    """A spatial index that finds the smallest zone around a position."""

    def __init__(self, zones: Iterable[Zone] = ()) -> None:
        self.replace(zones)

    def replace(self, zones: Iterable[Zone]) -> None:
        outlined = [(_outlines(zone), zone.value) for zone in zones]
        # Smallest first, so that a loading bay wins over the depot around it.
        outlined.sort(key=lambda zone: round(sum(outline.area for outline in zone[0])))
        boxes = [box for parts, value in outlined for part in parts for box in _boxes(part, value)]
        self._scale = _cells_per_degree(boxes)
        cells = defaultdict(list)
        for box in boxes:
            for row, column in product(*_cells_under(box, self._scale)):
                cells[row * _ROW_STEP + column].append(box)
        self._grid = {key: _tree(each, len(each).bit_length() + 3) for key, each in cells.items()}

    def find(self, latitude: Any, longitude: Any) -> dict[str, Any] | None:
        try:
            key = floor(latitude * self._scale) * _ROW_STEP + floor(longitude * self._scale)
        except (TypeError, ValueError, OverflowError):
            return None
        node = self._grid.get(key)
        if node is None:
            return None
        while type(node) is tuple:
            by_latitude, split, below, above = node
            node = below if (latitude if by_latitude else longitude) < split else above
        for west, south, east, north, turn, outline, value in node:
            if (
                south <= latitude <= north
                and west <= longitude <= east
                and outline.holds(longitude + turn, latitude)
            ):
                return value  # type: ignore[no-any-return]
        return None


def _area(ring: Ring) -> float:
    x0, y0 = ring[0]
    twice = sum(
        (x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0) for (x1, y1), (x2, y2) in pairwise(ring)
    )
    return abs(twice) / 2


def _outlines(zone: Zone) -> list[_Polygon | _Circle]:
    return [*map(_Polygon, zone.polygons), *(_Circle(*circle) for circle in zone.circles)]


def _boxes(outline: _Polygon | _Circle, value: dict[str, Any]) -> Iterator[_Boxed]:
    west, south, east, north = outline.box
    for turn in (0.0, 360.0, -360.0):
        if west - turn <= 180 and east - turn >= -180:
            on_the_map = (
                max(west - turn, -180.0),
                max(south, -90.0),
                min(east - turn, 180.0),
                min(north, 90.0),
            )
            yield *on_the_map, turn, outline, value


def _cells_under(box: _Boxed, scale: float) -> tuple[range, range]:
    west, south, east, north = (floor(side * scale) for side in box[:4])
    return range(south, north + 1), range(west, east + 1)


def _cells_per_degree(boxes: list[_Boxed]) -> float:
    """The finest grid on which the boxes do not take too many cells."""
    scale = _FINEST_SCALE
    sides = [(east - west, north - south) for west, south, east, north, *_ in boxes]
    while sum((w * scale + 1) * (h * scale + 1) for w, h in sides) > _CELLS_PER_BOX * len(boxes):
        scale /= 2
    return scale


def _tree(boxes: list[_Boxed], depth: int) -> Any:
    """A leaf is a list, in the order given. A branch is (by_latitude, split, below, above)."""
    if len(boxes) <= _LEAF_SIZE or not depth:
        return boxes
    splits = []
    for axis in (0, 1):
        split = sorted(box[axis] for box in boxes)[len(boxes) // 2]
        below = [box for box in boxes if box[axis] < split]
        above = [box for box in boxes if box[axis + 2] >= split]
        splits.append((max(len(below), len(above)), bool(axis), split, below, above))
    larger, by_latitude, split, below, above = min(splits)
    if larger == len(boxes):  # They all overlap.
        return _tree(boxes, 0)
    # A box that spans the split goes to both sides. Where many do, stop sooner.
    depth = depth - 1 if len(below) + len(above) < 1.35 * len(boxes) else depth // 2
    return by_latitude, split, _tree(below, depth), _tree(above, depth)
