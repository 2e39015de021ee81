"""Places as points on the unit sphere, where the date line and the poles are nothing special.

The straight line between two such points, the chord, grows with the distance over the ground.
So chords can be compared in its place, and they obey the triangle inequality.
"""

from math import cos, pi, sin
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
