"""The National Weather Service's current observations: one XML document for each station."""

import re
from collections.abc import Iterator
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.fields.converters import number_in
from feeds.formats.base import Format, FormatRequest, Undecodable, typed
from feeds.formats.weather import is_windy, position
from feeds.formats.xml import parse_xml
from models.config.formats import TimeSpec
from models.readings import Meta

_TIME = "observation_time_rfc822"
_FIELDS = (
    typed("str", "station_id location")
    | typed("float", "latitude longitude")
    | typed("time", _TIME)
    | typed("str", "weather")
    | typed("float", "temp_c temp_f dewpoint_c dewpoint_f relative_humidity")
    | typed("float", "wind_mph wind_kt wind_gust_mph wind_gust_kt wind_degrees")
    | typed("str", "wind_dir")
    | typed("float", "pressure_mb pressure_in visibility_mi")
    | typed("float", "windchill_c windchill_f heat_index_c heat_index_f")
    | typed("float", "water_temp_c water_temp_f wave_height_m dominant_period_sec tide_ft")
    | typed("bool", "foggy rainy windy")
)
_UNKNOWN = {"", "NA", "N/A", "None", "NULL"}
_ZERO_IS_FILLER = ("wind_gust_mph", "wind_gust_kt", "pressure_mb", "pressure_in")
_VARIABLE_WIND = 999

_FOG = re.compile(r"\bfog\b(?!/mist| in vicinity)")
# "in Vicinity" after rain belongs to the thunderstorm, and showers are rain unless they are snow.
_RAIN = re.compile(r"\b(rain|drizzle)\b|(?<!snow )\bshowers\b(?! (in vicinity|snow|ice|hail))")
_WIND = re.compile(r"\b(breezy|windy)\b")


def build(request: FormatRequest) -> Format:
    return Format(_read, _FIELDS, "station_id", TimeSpec(field=_TIME), ["station_id", _TIME])


def _read(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
    root = parse_xml(payload)
    if root.tag == "wx_station_index":
        return
    if root.tag != "current_observation":
        raise Undecodable(f"the XML holds <{root.tag[:40]}>, not NOAA's <current_observation>")
    texts = ((child.tag, " ".join((child.text or "").split())) for child in root)
    record: dict[str, Any] = {tag: text for tag, text in texts if text not in _UNKNOWN}
    record |= position(record.get("latitude"), record.get("longitude")) | _conditions(record)
    _drop_filler(record)
    yield record


def _conditions(record: SenderRecord) -> dict[str, bool | None]:
    phrase = record.get("weather", "").lower()
    windy = is_windy(record.get("wind_mph"), record.get("wind_kt"))
    return {
        "foggy": bool(_FOG.search(phrase)) if phrase else None,
        "rainy": bool(_RAIN.search(phrase)) if phrase else None,
        "windy": True if _WIND.search(phrase) else windy,
    }


def _drop_filler(record: dict[str, Any]) -> None:
    for name in _ZERO_IS_FILLER:
        if number_in(record.get(name)) == 0:
            del record[name]
    if number_in(record.get("wind_degrees")) == _VARIABLE_WIND:
        del record["wind_degrees"]
    # With no weather reported beside it, a visibility of zero is a sensor that is not there.
    if number_in(record.get("visibility_mi")) == 0 and "weather" not in record:
        del record["visibility_mi"]
