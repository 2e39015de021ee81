"""GeoJSON as zones. A Point with a `radius` property, in metres, is a circle."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from feeds.enrich.geofence import Ring, Zone
from feeds.fields.converters import number_in

_RADIUS_NAMES = ("radius", "radius_m", "rad")
# An edge this wide is taken to cross the date line, unless it runs from that line to itself.
_CROSSING_DEGREES = 270


def read_zones(content: bytes) -> Iterator[Zone]:
    """Each zone's value is its feature's properties, and its `id`. Raises ValueError."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error}); export the zones as GeoJSON") from None
    if not isinstance(document, dict) or "type" not in document:
        raise ValueError("it is not GeoJSON; it needs a FeatureCollection")
    features = document.get("features", [document])
    if not isinstance(features, list):
        raise ValueError("its `features` are not a list")
    for number, feature in enumerate(features, 1):
        try:
            yield _zone(feature)
        except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
            raise ValueError(f"feature {number} has no valid geometry; draw it again") from None
        except ValueError as error:
            raise ValueError(f"feature {number} {error}") from None


def _zone(feature: Any) -> Zone:
    zone = Zone({"id": feature.get("id")} | (feature.get("properties") or {}), [], [])
    _add(feature.get("geometry", feature), zone)
    return zone


def _add(geometry: Any, zone: Zone) -> None:
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            _add(part, zone)
        return
    parts = geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]
    if kind in ("Polygon", "MultiPolygon"):
        zone.polygons += [_polygon(rings) for rings in parts if rings]
    elif kind in ("Point", "MultiPoint"):
        radius = _radius(zone.value)
        zone.circles += [(*_position(centre), radius) for centre in parts]
    else:
        raise ValueError(f"is a {kind}, which has no inside; use a Polygon, or remove it")


def _radius(properties: dict[str, Any]) -> float:
    given = (number_in(v) for name, v in properties.items() if name.lower() in _RADIUS_NAMES)
    if (radius := next(given, None)) is None or radius <= 0:
        raise ValueError("is a Point with no radius; give it the property `radius`, in metres")
    return radius


def _position(position: Any) -> tuple[float, float]:
    longitude, latitude = number_in(position[0]), number_in(position[1])
    if longitude is None or latitude is None or abs(longitude) > 360 or abs(latitude) > 90:
        raise ValueError(
            f"has the position {position!r:.60}; GeoJSON needs [longitude, latitude] in degrees"
        )
    return longitude, latitude


def _polygon(rings: Any) -> list[Ring]:
    outer, *holes = (_ring(ring) for ring in rings)
    middle = (min(outer)[0] + max(outer)[0]) / 2
    return [outer, *(_turned(hole, round((middle - hole[0][0]) / 360)) for hole in holes)]


def _ring(positions: Any) -> Ring:
    """Closed, and with longitudes that run on past 180 where it crosses the date line."""
    corners = list(map(_position, positions))
    if len(set(corners)) < 3:
        raise ValueError("has a ring of fewer than three corners; draw it again")
    if corners[0] != corners[-1]:
        corners.append(corners[0])
    ring, turns = corners[:1], 0
    for (before, _), (longitude, latitude) in pairwise(corners):
        if _CROSSING_DEGREES < abs(before - longitude) < 360:
            turns += 1 if before > longitude else -1
        ring.append((longitude + 360 * turns, latitude))
    if turns:
        raise ValueError("goes round a pole; cut it at the date line, or use a circle")
    return ring


def _turned(ring: Ring, turns: int) -> Ring:
    return [(longitude + 360 * turns, latitude) for longitude, latitude in ring]
