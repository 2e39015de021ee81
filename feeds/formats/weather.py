"""What `noaa` and `metar` share: when it is windy, and when a position is unknown."""

from feeds.fields.converters import number_in
from models.sphere import is_position

# Where the National Weather Service starts to write "Breezy".
WINDY_FROM_MPH = 20
MPH_PER_KNOT = 1.15078


def is_windy(mph: object, knots: object) -> bool | None:
    """By the sustained wind. None, not calm, if the station gives none."""
    speed = number_in(mph)
    if speed is None and (in_knots := number_in(knots)) is not None:
        speed = in_knots * MPH_PER_KNOT
    return None if speed is None or speed < 0 else speed >= WINDY_FROM_MPH


def position(latitude: object, longitude: object) -> dict[str, float | None]:
    """Stations say "unknown" with 0,0 or with -99.99."""
    north, east = number_in(latitude), number_in(longitude)
    if not is_position(north, east) or north == east == 0:
        north = east = None
    return {"latitude": north, "longitude": east}
