"""Which fields hold a position, and which positions a map should draw."""

from collections import defaultdict
from math import floor, fsum
from typing import Annotated, Any

from msgspec import Meta, Struct

from models.shapes import Shape

MOST_POINTS = 1_500
_GRID = 24
_PAIRS = (("latitude", "longitude"), ("lat", "lon"), ("lat", "lng"), ("lat", "long"))
_NUMBERS = (float, int)

Position = tuple[Any, Any, str]  # A latitude and longitude as they were reported, and the key.
Latitude = Annotated[float, Meta(ge=-90, le=90)]
Longitude = Annotated[float, Meta(ge=-180, le=180)]


class Bounds(Struct, kw_only=True, forbid_unknown_fields=True):
    south: Latitude = -90
    west: Longitude = -180
    north: Latitude = 90
    east: Longitude = 180


class Point(Struct, gc=False):
    latitude: float
    longitude: float
    count: int
    key: str | None  # None for a cluster.


class MapView(Struct):
    points: list[Point]
    extent: Bounds | None  # Of the devices within the bounds that were asked for.


def position_fields(shape: Shape) -> tuple[str, str] | None:
    numeric = {name.lower(): name for name, type_ in shape.items() if type_ in ("float", "int")}
    pairs = ((numeric[a], numeric[b]) for a, b in _PAIRS if a in numeric and b in numeric)
    return next(pairs, None)


def cluster(positions: list[Position], bounds: Bounds) -> MapView:
    """Each device within the bounds or, when they are too many to draw, a count for each area."""
    south, west, north, east = bounds.south, bounds.west, bounds.north, bounds.east
    inside = [
        p
        for p in positions
        if type(p[0]) in _NUMBERS
        and type(p[1]) in _NUMBERS
        and south <= p[0] <= north
        and west <= p[1] <= east
    ]
    if not inside:
        return MapView([], None)
    latitudes, longitudes = [p[0] for p in inside], [p[1] for p in inside]
    extent = Bounds(
        south=min(latitudes), west=min(longitudes), north=max(latitudes), east=max(longitudes)
    )
    if len(inside) <= MOST_POINTS:
        return MapView([Point(lat, lon, 1, key) for lat, lon, key in sorted(inside)], extent)
    scale = _GRID / max(extent.north - extent.south, extent.east - extent.west, 1e-6)
    cells: defaultdict[tuple[int, int], list[Position]] = defaultdict(list)
    for p in inside:
        cells[floor(p[0] * scale), floor(p[1] * scale)].append(p)
    return MapView([_centre(members) for _, members in sorted(cells.items())], extent)


def _centre(members: list[Position]) -> Point:
    count = len(members)
    latitude = round(fsum([p[0] for p in members]) / count, 6)
    longitude = round(fsum([p[1] for p in members]) / count, 6)
    return Point(latitude, longitude, count, members[0][2] if count == 1 else None)
