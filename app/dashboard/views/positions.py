"""Which fields hold a position, and which positions a map should draw."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import ceil, fsum, log2
from typing import Annotated, Any

from msgspec import Meta, Struct

from models.shapes import Shape

MOST_POINTS = 1_500
_GRID = 24
_PAIRS = tuple(product(("latitude", "lat"), ("longitude", "lon", "lng", "long")))
_NUMBERS = (float, int)

Position = tuple[float, float, str]  # A latitude, a longitude and the key.
Latitude = Annotated[float, Meta(ge=-90, le=90)]
Longitude = Annotated[float, Meta(ge=-180, le=180)]
Alarms = Mapping[str, tuple[int, str]]  # By key, the rank and severity of its worst open alert.


class MapBounds(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A box on the map, in degrees. By default, the whole earth. It may cross the date line."""

    south: Latitude = -90
    west: Longitude = -180
    north: Latitude = 90
    east: Longitude = 180


class Point(Struct, gc=False):
    """A marker on the map: one device, or a cluster of `count` devices."""

    latitude: float
    longitude: float
    count: int
    key: str | None  # None for a cluster.
    severity: str | None  # Of the worst open alert.
    alerts: int  # How many of its devices have one.
    bounds: MapBounds | None  # Of a cluster.


class MapMarkers(Struct):
    """The markers to draw within a map's bounds."""

    points: list[Point]
    extent: MapBounds | None  # Of the devices within the bounds that were asked for.
    unplaced: int  # Devices whose last reading is of no place on Earth.


def position_fields(shape: Shape) -> tuple[str, str] | None:
    numeric = {name.lower(): name for name, type_ in shape.items() if type_ in ("float", "int")}
    pairs = ((numeric[a], numeric[b]) for a, b in _PAIRS if a in numeric and b in numeric)
    return next(pairs, None)


def map_of(fixes: Sequence[tuple[Any, Any, str]], bounds: MapBounds, alarms: Alarms) -> MapMarkers:
    """Each device within the bounds or, when they are too many to draw, a count for each area."""
    inside = good = [
        fix
        for fix in fixes
        if type(fix[0]) in _NUMBERS
        and type(fix[1]) in _NUMBERS
        and -90 <= fix[0] <= 90
        and -180 <= fix[1] <= 180
    ]
    if (box := (bounds.south, bounds.north, bounds.west, bounds.east)) != (-90, 90, -180, 180):
        south, north, west, east = box
        width = east - west + 360 * (east < west)
        inside = [it for it in good if south <= it[0] <= north and (it[1] - west) % 360 <= width]
    extent = _extent([it[0] for it in inside], [it[1] for it in inside]) if inside else None
    groups: Iterable[list[Position]]
    if extent and len(inside) > MOST_POINTS:
        groups = _cells(inside, extent)
    else:
        groups = ([position] for position in sorted(inside))
    return MapMarkers([_point(it, alarms) for it in groups], extent, len(fixes) - len(good))


def _cells(positions: list[Position], extent: MapBounds) -> list[list[Position]]:
    """Their side is a power of two, so that clusters stay as they are while a map is moved."""
    size = max(extent.north - extent.south, extent.east - extent.west, 1e-6)
    side = 2.0 ** ceil(log2(size / _GRID))
    cells: defaultdict[tuple[float, float], list[Position]] = defaultdict(list)
    for position in positions:
        cells[position[0] // side, position[1] // side].append(position)
    return [cells[cell] for cell in sorted(cells)]


def _extent(latitudes: Sequence[float], longitudes: Sequence[float]) -> MapBounds:
    south, west = min(latitudes), min(longitudes)
    return MapBounds(south=south, west=west, north=max(latitudes), east=max(longitudes))


def _point(members: list[Position], alarms: Alarms) -> Point:
    latitudes, longitudes, keys = zip(*members, strict=True)
    raised = list(filter(None, map(alarms.get, keys)))
    severity, count = max(raised)[1] if raised else None, len(members)
    if count == 1:
        return Point(*members[0][:2], 1, keys[0], severity, len(raised), None)
    latitude, longitude = (round(fsum(each) / count, 6) for each in (latitudes, longitudes))
    bounds = _extent(latitudes, longitudes)
    return Point(latitude, longitude, count, None, severity, len(raised), bounds)
