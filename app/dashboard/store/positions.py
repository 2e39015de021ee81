"""Which fields hold a position, and which positions a map should draw."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from math import floor, fsum
from operator import itemgetter
from typing import Annotated, Any

from msgspec import Meta, Struct

from app.dashboard.store.order import Order
from models.shapes import Shape

MOST_POINTS = 1_500
_GRID = 24
_PAIRS = (("latitude", "longitude"), ("lat", "lon"), ("lat", "lng"), ("lat", "long"))
_NUMBERS = (float, int)

_latitude, _longitude = itemgetter(0), itemgetter(1)

Position = tuple[float, float, str]  # A latitude, a longitude and the key.
Run = Sequence[Position]
Latitude = Annotated[float, Meta(ge=-90, le=90)]
Longitude = Annotated[float, Meta(ge=-180, le=180)]


class Bounds(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A box on the map, in degrees. By default, the whole earth."""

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


class MapView(Struct):
    """The markers to draw within a map's bounds."""

    points: list[Point]
    extent: Bounds | None  # Of the devices within the bounds that were asked for.


def position_fields(shape: Shape) -> tuple[str, str] | None:
    numeric = {name.lower(): name for name, type_ in shape.items() if type_ in ("float", "int")}
    pairs = ((numeric[a], numeric[b]) for a, b in _PAIRS if a in numeric and b in numeric)
    return next(pairs, None)


def position_of(latitude: Any, longitude: Any, key: str) -> Position | None:
    """None unless what the device reported is a place on Earth."""
    numbers = type(latitude) in _NUMBERS and type(longitude) in _NUMBERS
    if numbers and -90 <= latitude <= 90 and -180 <= longitude <= 180:
        return latitude, longitude, key
    return None


def cluster(positions: Order, bounds: Bounds) -> MapView:
    """Each device within the bounds or, when they are too many to draw, a count for each area."""
    runs = [inside for run in positions.runs if (inside := _within(run, bounds))]
    if not runs:
        return MapView([], None)
    extent = Bounds(
        south=min(run[0][0] for run in runs),
        west=min(min(map(_longitude, run)) for run in runs),
        north=max(run[-1][0] for run in runs),
        east=max(max(map(_longitude, run)) for run in runs),
    )
    if sum(map(len, runs)) <= MOST_POINTS:
        inside = sorted(position for run in runs for position in run)
        return MapView([Point(lat, lon, 1, key) for lat, lon, key in inside], extent)
    side = max(extent.north - extent.south, extent.east - extent.west, 1e-6) / _GRID
    return MapView([_centre(members) for members in _cells(runs, extent, side)], extent)


def _within(run: Run, bounds: Bounds) -> Run:
    first = bisect_left(run, bounds.south, key=_latitude)
    band = run[first : bisect_right(run, bounds.north, key=_latitude)]
    west, east = bounds.west, bounds.east
    return band if (west, east) == (-180, 180) else [p for p in band if west <= p[1] <= east]


def _cells(runs: list[Run], extent: Bounds, side: float) -> Iterator[Run]:
    """By cutting sorted lists, which is several times as fast as looking at each position."""
    rows, columns = _lines(extent.south, extent.north, side), _lines(extent.west, extent.east, side)
    for bands in zip(*(_cut(run, rows, _latitude) for run in runs), strict=True):
        band = sorted(chain.from_iterable(bands), key=_longitude)
        yield from filter(None, _cut(band, columns, _longitude))


def _lines(low: float, high: float, side: float) -> list[float]:
    return [n * side for n in range(floor(low / side) + 1, floor(high / side) + 1)]


def _cut(ordered: Run, lines: list[float], by: Any) -> list[Run]:
    cuts = [0, *(bisect_left(ordered, line, key=by) for line in lines), len(ordered)]
    return [ordered[start:end] for start, end in pairwise(cuts)]


def _centre(members: Run) -> Point:
    count = len(members)
    latitude = round(fsum(map(_latitude, members)) / count, 6)
    longitude = round(fsum(map(_longitude, members)) / count, 6)
    return Point(latitude, longitude, count, members[0][2] if count == 1 else None)
