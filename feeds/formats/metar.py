"""The Aviation Weather Center's cache of METAR reports: one CSV row for each station."""

import re
from collections.abc import Iterator
from typing import Any

from feeds.fields.cells import SenderRecord
from feeds.formats.base import BadRow, Format, FormatRequest, singly, typed
from feeds.formats.csv import alone, table_reader
from feeds.formats.weather import is_windy, position
from models.config.formats import CsvOptions, FieldSpec, TimeSpec
from models.readings import Meta

_MARKS = (
    "corrected auto auto_station maintenance_indicator_on no_signal lightning_sensor_off "
    "freezing_rain_sensor_off present_weather_sensor_off"
)
_COLUMNS = (
    typed("str", "raw_text station_id")
    | typed("time", "observation_time")
    | typed("float", "latitude longitude temp_c dewpoint_c")
    | {"wind_dir_degrees": FieldSpec(type="int", missing=["VRB"])}
    | typed("int", "wind_speed_kt wind_gust_kt")
    | {"visibility_statute_mi": FieldSpec(type="float", pattern=r"[^+]+")}  # "10+" is 10 or more.
    | typed("float", "altim_in_hg sea_level_pressure_mb")
    | dict.fromkeys(_MARKS.split(), FieldSpec(type="bool", default=False))
    | typed("str", "wx_string sky_cover sky_cover_2 sky_cover_3 sky_cover_4")
    | typed("int", "cloud_base_ft_agl cloud_base_ft_agl_2 cloud_base_ft_agl_3 cloud_base_ft_agl_4")
    | {"flight_category": FieldSpec(type="str", missing=["null"])}
    | typed("float", "three_hr_pressure_tendency_mb maxT_c minT_c maxT24hr_c minT24hr_c")
    | typed("float", "precip_in pcp3hr_in pcp6hr_in pcp24hr_in snow_in")
    | typed("int", "vert_vis_ft")
    | typed("str", "metar_type")
    | {"elevation_m": FieldSpec(type="float", missing=[9999])}
)
_VARIABLE_WIND = re.compile(r"\bVRB\d")
_VERTICAL_VISIBILITY = re.compile(r"\bVV(\d{3})\b")  # In hundreds of feet.
# Remarks with a sign and tenths of a degree: the extremes of 6 hours, and of 24.
_EXTREMES = {
    "maxT_c": re.compile(r" 1([01])(\d{3})(?!\S)"),
    "minT_c": re.compile(r" 2([01])(\d{3})(?!\S)"),
    "maxT24hr_c": re.compile(r" 4([01])(\d{3})[01]\d{3}(?!\S)"),
    "minT24hr_c": re.compile(r" 4[01]\d{3}([01])(\d{3})(?!\S)"),
}


def build(request: FormatRequest) -> Format:
    read_table = table_reader(_COLUMNS | request.wanted, CsvOptions())

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord | BadRow]:
        for row in singly(read_table(payload, meta)):
            yield row if isinstance(row, BadRow) else {**row, **_derived(row)}

    fields = _COLUMNS | typed("bool", "foggy rainy windy")
    # With its text, since a correction keeps the time of the report that it corrects.
    unique = ["station_id", "observation_time", "raw_text"]
    return Format(
        read, fields, "station_id", TimeSpec(field="observation_time"), unique, alone=alone
    )


def _derived(row: SenderRecord) -> dict[str, Any]:
    derived: dict[str, Any] = position(row.get("latitude"), row.get("longitude"))
    derived["windy"] = is_windy(None, row.get("wind_speed_kt"))
    if _VARIABLE_WIND.search((row.get("raw_text") or "").partition(" RMK ")[0]):
        derived["wind_dir_degrees"] = None  # Newer files write 0, which would be north.
    if (codes := _present_weather(row)) is not None:
        derived |= {"foggy": "FG" in codes, "rainy": bool({"RA", "DZ"} & codes)}
    return derived | _as_reported(row)


def _as_reported(row: SenderRecord) -> dict[str, Any]:
    """The cache has written these columns in more than one unit, so the report itself decides."""
    text = row.get("raw_text") or ""
    found: dict[str, Any] = {}
    if row.get("vert_vis_ft") and (height := _VERTICAL_VISIBILITY.search(text)):
        found["vert_vis_ft"] = int(height[1]) * 100
    for name, group in _EXTREMES.items():
        if row.get(name) and (extreme := group.search(text.partition(" RMK")[2])):
            found[name] = int(extreme[2]) / (-10 if extreme[1] == "1" else 10)
    return found


def _present_weather(row: SenderRecord) -> set[str] | None:
    """The codes for the station itself. None where it cannot tell, as opposed to sees nothing."""
    groups = [group for group in (row.get("wx_string") or "").split() if group != "null"]
    if not groups and (row.get("present_weather_sensor_off") or not _can_see(row)):
        return None
    here = (group for group in groups if not group.lstrip("+-").startswith(("VC", "RE")))
    return {code for group in here for code in re.findall("[A-Z]{2}", group)}


def _can_see(row: SenderRecord) -> bool:
    return bool(row.get("visibility_statute_mi")) or "CAVOK" in (row.get("raw_text") or "")
