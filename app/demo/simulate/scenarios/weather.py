"""Three public feeds that, like the real ones, mostly repeat themselves from poll to poll."""

import gzip
from collections.abc import Mapping

from app.demo.simulate.midwest import Observation, noaa_zip, observations
from app.demo.simulate.script import Moment, Scenario

# Lands from fiction, so that nobody mistakes these for advice.
COUNTRIES = ("Lilliput", "Ruritania", "Erewhon", "Laputa", "Brobdingnag", "Utopia")
_LEVELS = (
    "Exercise Normal Precautions",
    "Exercise Increased Caution",
    "Reconsider Travel",
    "Do Not Travel",
)
_METAR_HEADER = (
    "raw_text,station_id,observation_time,latitude,longitude,temp_c,wind_dir_degrees,"
    "wind_speed_kt,wind_gust_kt,visibility_statute_mi,wx_string"
)


def metar_cache(now: Moment, query: Mapping[str, str]) -> bytes:
    rows = [_METAR_HEADER, *map(_metar_row, observations(now))]
    return gzip.compress("".join(f"{row}\n" for row in rows).encode(), mtime=0)


def _metar_row(seen: Observation) -> str:
    code = "FG" if seen.foggy else "RA" if seen.rainy else ""
    knots = round(seen.wind_mph / 1.151)
    report = f"METAR {seen.station} {seen.at.time:%d%H%M}Z 270{knots:02}KT {code}".strip()
    visibility = "10+" if seen.visibility_mi >= 10 else seen.visibility_mi
    cells = (report, seen.station, f"{seen.at.time:%Y-%m-%dT%H:%M:%S}.000Z", *seen.position)
    return ",".join(map(str, (*cells, f"{seen.temp_c:.1f}", 270, knots, "", visibility, code)))


def advisories(now: Moment, query: Mapping[str, str]) -> bytes:
    """Three at first, and another every 15 seconds."""
    issued = COUNTRIES[: 3 + now.second // 15]
    items = "".join(_advisory(now.at(0), n, country) for n, country in enumerate(issued))
    channel = f"<channel><title>Travel Advisories</title>{items}</channel>"
    return f'<?xml version="1.0" encoding="UTF-8"?><rss version="2.0">{channel}</rss>'.encode()


def _advisory(day: Moment, number: int, country: str) -> str:
    level = f"Level {number % 4 + 1}: {_LEVELS[number % 4]}"
    link = f"https://advisories.example/{country.lower()}.html"
    return f"""
      <item>
        <title>{country} - {level}</title>
        <link>{link}</link>
        <guid>{link}</guid>
        <pubDate>{day.time:%a, %d %b %Y}</pubDate>
        <description><![CDATA[<p>Conditions in <b>{country}</b> have changed.</p>]]></description>
        <category domain="Threat-Level">{level}</category>
        <category domain="Country-Tag">{country[:2].upper()}</category>
      </item>"""


SCENARIO = Scenario(
    pages={
        "/all_xml.zip": noaa_zip,
        "/metars.cache.csv.gz": metar_cache,
        "/advisories.xml": advisories,
    },
    has_chat=True,
)
