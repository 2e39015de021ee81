"""The simulated world: highways drawn from town to town, and the weather that crosses them."""

import io
import itertools
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from email.utils import format_datetime

from app.demo.simulate.script import Moment

Point = tuple[float, float]  # Latitude, longitude.

TOWNS: dict[str, Point] = {
    "Bloomington": (40.48, -88.99),
    "Cape Girardeau": (37.31, -89.55),
    "Champaign": (40.12, -88.26),
    "Chicago": (41.86, -87.65),
    "Columbia": (38.96, -92.33),
    "Davenport": (41.59, -90.57),
    "Des Moines": (41.62, -93.61),
    "Effingham": (39.12, -88.56),
    "Festus": (38.22, -90.40),
    "Indianapolis": (39.77, -86.16),
    "Iowa City": (41.68, -91.53),
    "Joliet": (41.52, -88.10),
    "Kankakee": (41.12, -87.84),
    "Kansas City": (39.09, -94.56),
    "Lamoni": (40.62, -93.90),
    "La Salle": (41.36, -89.08),
    "Lebanon": (37.67, -92.65),
    "Litchfield": (39.18, -89.67),
    "Rolla": (37.95, -91.77),
    "Saint Louis": (38.63, -90.20),
    "Springfield IL": (39.78, -89.60),
    "Springfield MO": (37.24, -93.27),
    "Terre Haute": (39.44, -87.40),
    "Wentzville": (38.81, -90.85),
}
WEATHER_EVERY_S = 30
_KM_PER_DEGREE = 111.2


def kilometres(a: Point, b: Point) -> float:
    east = (b[1] - a[1]) * math.cos(math.radians(a[0]))
    return _KM_PER_DEGREE * math.hypot(b[0] - a[0], east)


def along(road: Sequence[Point], travelled_km: float) -> Point:
    """Where one is after going so far, turning round at each end."""
    legs = list(itertools.pairwise([*road, *road[-2::-1]]))
    left = travelled_km % sum(kilometres(a, b) for a, b in legs)
    for a, b in legs:
        if (share := left / kilometres(a, b)) <= 1:
            return a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1])
        left -= kilometres(a, b)
    return road[0]


@dataclass(frozen=True)
class Observation:
    """The simulated weather at one station at one moment."""

    station: str
    town: str
    position: Point
    at: Moment
    foggy: bool
    rainy: bool
    wind_mph: float
    temp_c: float

    @property
    def visibility_mi(self) -> float:
        return 0.25 if self.foggy else 3 if self.rainy else 10


def observations(now: Moment) -> Iterator[Observation]:
    """Fog lies on the Ozarks, while a band of rain, with a gale behind it, sweeps east."""
    # A little in the past, as real reports are, and the same until the next one is due.
    at = now.at(now.second // WEATHER_EVERY_S * WEATHER_EVERY_S - 2 * WEATHER_EVERY_S)
    front = -95.5 + (at.second + 780) % 1200 / 120
    for number, (town, (latitude, longitude)) in enumerate(TOWNS.items()):
        behind = front - longitude
        foggy = latitude < 38.1 and longitude < -91
        wind = 2 if foggy else 34 if 1 < behind < 2.2 else 9 + 4 * at.wave(400, number)
        temp = 14 - 1.5 * (latitude - 37) - (4 if behind > 0 else 0)
        rainy = not foggy and abs(behind) <= 1
        position = (latitude, longitude)
        yield Observation(f"SIM{number:02}", town, position, at, foggy, rainy, wind, temp)


def noaa_zip(now: Moment, query: Mapping[str, str]) -> bytes:
    """In the shape of the National Weather Service's all_xml.zip."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for seen in observations(now):
            member = zipfile.ZipInfo(f"{seen.station}.xml")
            archive.writestr(member, _noaa_xml(seen), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _noaa_xml(seen: Observation) -> str:
    sky = "Fog" if seen.foggy else "Rain" if seen.rainy else "Partly Cloudy"
    elements = {
        "location": seen.town,
        "station_id": seen.station,
        "latitude": seen.position[0],
        "longitude": seen.position[1],
        "observation_time_rfc822": format_datetime(seen.at.time),
        "weather": f"{sky} and Windy" if seen.wind_mph > 26 else sky,
        "temp_f": f"{seen.temp_c * 1.8 + 32:.1f}",
        "temp_c": f"{seen.temp_c:.1f}",
        "relative_humidity": 100 if seen.foggy else 90 if seen.rainy else 55,
        "wind_degrees": 270,
        "wind_mph": f"{seen.wind_mph:.1f}",
        "wind_kt": round(seen.wind_mph / 1.151),
        "visibility_mi": f"{seen.visibility_mi:.2f}",
    }
    body = "".join(f"\t<{name}>{value}</{name}>\n" for name, value in elements.items())
    return f'<?xml version="1.0"?>\n<current_observation>\n{body}</current_observation>\n'
