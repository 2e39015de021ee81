"""Places as points on the unit sphere, where the date line and the poles are nothing special.

The straight line between two such points, the chord, grows with the distance over the ground.
So chords can be compared in its place, and they obey the triangle inequality.
"""

from math import asin, cos, pi, radians, sin, sqrt
from typing import Any

Point = tuple[float, float, float]

EARTH_RADIUS_M = 6_371_008.8
RADIANS = pi / 180


def is_position(latitude: Any, longitude: Any) -> bool:
    try:
        return bool(-90 <= latitude <= 90 and -180 <= longitude <= 180)
    except TypeError:
        return False


def point_at(latitude: float, longitude: float) -> Point:
    latitude *= RADIANS
    longitude *= RADIANS
    from_axis = cos(latitude)
    return from_axis * cos(longitude), from_axis * sin(longitude), sin(latitude)


def chord_of(metres: float) -> float:
    return 2 * sin(min(metres / EARTH_RADIUS_M, pi) / 2)


def metres_between(lat1: float, lon1: float, lat2: float, lon2: float) -> float | None:
    if abs(lat1) > 90 or abs(lat2) > 90:
        return None
    north, east = radians(lat2 - lat1), radians(lon2 - lon1)
    narrowing = cos(radians(lat1)) * cos(radians(lat2))
    haversine = sin(north / 2) ** 2 + narrowing * sin(east / 2) ** 2
    return 2 * EARTH_RADIUS_M * asin(sqrt(min(haversine, 1)))
