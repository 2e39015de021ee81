"""The store of a `geofence` step: zones, in a spatial index.

A k-d tree over bounding boxes finds the few outlines that may hold a place. A polygon's edges are
filed by bands of latitude, so the test of one looks at few edges, however fine its outline is.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import asin, cos, degrees, dist, pi, radians, sin
from typing import Any

from msgspec import Struct

from feeds.enrich.sphere import EARTH_RADIUS_M, chord_of, is_position, point_at

Ring = list[tuple[float, float]]  # Longitude and latitude, ending where it began.

_LEAF_SIZE = 2


class Zone(Struct, array_like=True):
    value: dict[str, Any]
    polygons: list[list[Ring]]  # Each is an outer ring, then its holes.
    circles: list[tuple[float, float, float]]  # Longitude, latitude and radius in metres.


class _Polygon:
    """Its edges are straight in longitude and latitude, as GeoJSON says, and belong to it."""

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
        self._bands: list[list[tuple[float, ...]]] = [[] for _ in range(last + 1)]
        for edge in edges:
            for band in range(max(self._band(edge[1]), 0), min(self._band(edge[3]), last) + 1):
                self._bands[band].append(edge)

    def _band(self, latitude: float) -> int:
        return int((latitude - self._south) * self._bands_per_degree)

    def holds(self, x: float, y: float) -> bool:
        inside = False
        for x1, y1, x2, y2 in self._bands[int((y - self._south) * self._bands_per_degree)]:
            if y1 <= y <= y2:
                to_the_left = (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)
                if to_the_left > 0 and y < y2:
                    inside = not inside
                elif to_the_left == 0 and (x1 <= x <= x2 or x2 <= x <= x1):
                    return True
        return inside


class _Circle:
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
    def __init__(self, zones: Iterable[Zone] = ()) -> None:
        self.replace(zones)

    def replace(self, zones: Iterable[Zone]) -> None:
        outlined = [(_outlines(zone), zone.value) for zone in zones]
        # Smallest first, so that a loading bay wins over the depot around it.
        outlined.sort(key=lambda zone: round(sum(outline.area for outline in zone[0])))
        boxes = [box for parts, value in outlined for part in parts for box in _boxes(part, value)]
        self._tree = _tree(boxes, len(boxes).bit_length() + 3)

    def find(self, latitude: Any, longitude: Any) -> dict[str, Any] | None:
        if not is_position(latitude, longitude):
            return None
        node = self._tree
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
            yield west - turn, south, east - turn, north, turn, outline, value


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
