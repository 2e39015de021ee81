"""The weather at a place, worked out from a NOAA archive by brute force and none of our code."""

import math
import zipfile
from contextlib import suppress
from email.utils import parsedate_to_datetime
from xml.etree import ElementTree


def read_stations(archive):
    stations = []
    with zipfile.ZipFile(archive) as members:
        for name in members.namelist():
            with suppress(ElementTree.ParseError, KeyError, ValueError):
                root = ElementTree.fromstring(members.read(name))
                station = {child.tag: (child.text or "").strip() for child in root}
                station["at"] = (float(station["latitude"]), float(station["longitude"]))
                station["ms"] = (
                    parsedate_to_datetime(station["observation_time_rfc822"]).timestamp() * 1000
                )
                stations.append(station)
    return stations


def nearest(stations, position, time_ms, max_km=80, max_age_ms=2 * 3600_000):
    current = [station for station in stations if 0 <= time_ms - station["ms"] <= max_age_ms]
    best = min(current, key=lambda station: kilometres(station["at"], position))
    return best if kilometres(best["at"], position) <= max_km else None


def flags(station):
    words = (station or {}).get("weather", "").split()
    mph = (station or {}).get("wind_mph", "").replace("NA", "") or 0
    return {
        "foggy": int("Fog" in words),
        "rainy": int("Rain" in words or "Drizzle" in words),
        "windy": int(float(mph) >= 20 or "Breezy" in words or "Windy" in words),
    }


def kilometres(a, b):
    (north_a, east_a), (north_b, east_b) = (map(math.radians, point) for point in (a, b))
    across = math.cos(north_a) * math.cos(north_b) * math.sin((east_b - east_a) / 2) ** 2
    return 2 * 6371 * math.asin(math.sqrt(math.sin((north_b - north_a) / 2) ** 2 + across))
