import json

import pytest

from tests.support.decoding import data, has, refusal, times


@pytest.mark.parametrize(
    ("station", "expected"),
    [
        ("KHKS_2011", {"foggy": False, "rainy": True, "windy": True}),
        ("KGRI_2011", {"foggy": False, "rainy": True}),
        ("KAUS_2013", {"foggy": True, "rainy": False}),
        ("KT86_2011", {"weather": None, "foggy": None, "pressure_mb": None, "temp_c": 11.0}),
        ("SH349_2011", {"latitude": None, "longitude": None}),
        ("KSIF_2011", {"latitude": None, "longitude": None}),
        ("PHTO_2011", {"wind_degrees": None}),
        ("45160_2011", {"temp_c": None, "windy": None, "observation_time_rfc822": None}),
        ("CWGH_2013", {"pressure_in": None, "visibility_mi": None, "foggy": None, "windy": False}),
        ("46071_2013", {"wind_gust_mph": None, "windy": True, "wave_height_m": 9.1}),
    ],
)
def test_noaa_stations(samples, station, expected):
    (found,) = data((samples / f"noaa/stations/{station}.xml").read_bytes(), "noaa")
    has(found, station_id=station[:-5], **expected)


def test_noaa_text_and_times(samples):
    folder = samples / "noaa/stations"
    assert "Mu\u00f1oz" in data((folder / "TJSJ_2011.xml").read_bytes(), "noaa")[0]["location"]
    assert times((folder / "KT86_2011.xml").read_bytes(), "noaa") == ["2008-12-11T16:45:00.000Z"]


def test_the_whole_noaa_archive_but_its_index(samples):
    stations = data((samples / "noaa/all_xml_2011-03-09.zip").read_bytes(), "noaa")
    phrases = json.loads((samples / "noaa/weather_phrases.json").read_text())
    assert len(stations) == 3834
    foggy = sum(phrases[phrase] for phrase in ("Fog", "Freezing Fog", "Light Snow Fog"))
    assert sum(station["foggy"] is True for station in stations) == foggy


@pytest.mark.parametrize(
    ("phrase", "foggy", "rainy"),
    [
        ("Fog/Mist", False, False),
        ("Shallow Fog", True, False),
        ("Fog in Vicinity", False, False),
        (" Light  Drizzle Fog ", True, True),
        ("Light Showers Snow", False, False),
        ("Light Showers Rain", False, True),
        ("Showers in Vicinity", False, False),
        ("Thunderstorm Light Rain in Vicinity", False, True),
        ("Snow Grains", False, False),
        ("NA", None, None),
    ],
)
def test_noaa_phrases(phrase, foggy, rainy):
    sent = f"<current_observation><weather>{phrase}</weather></current_observation>"
    has(data(sent, "noaa")[0], foggy=foggy, rainy=rainy)


def test_an_error_page_is_not_weather():
    assert "<html>" in refusal("<html><body>Moved</body></html>", "noaa")
    assert "no row names the columns" in refusal("<html>Moved</html>", "metar")


def test_the_whole_metar_cache(samples):
    reports = data((samples / "metar/metars.cache_2025-01-27.csv.gz").read_bytes(), "metar")
    assert len(reports) == 4909
    has(reports[0], station_id="OPLA", wx_string="FU", foggy=False, visibility_statute_mi=2.49)
    has(reports[1], wind_dir_degrees=None, visibility_statute_mi=10.0, auto=True, corrected=False)
    has(reports[1], sky_cover="SCT", sky_cover_3="OVC", cloud_base_ft_agl_2=3300)
    assert not [r for r in reports if -99.99 in (r["latitude"], r["longitude"])]
    assert not [r for r in reports if r["elevation_m"] == 9999]
    seen = {r["wx_string"]: (r["foggy"], r["rainy"]) for r in reports}
    assert [seen[code] for code in ("BR", "FZFG", "-SHRA", "VCSH", "-SN")] == [
        (False, False),
        (True, False),
        (False, True),
        (False, False),
        (False, False),
    ]


def test_the_newer_metar_layout(samples):
    file = (samples / "metar/metars.cache_2026-03-20_excerpt.csv").read_bytes()
    clear, variable, blind, wet = data(file, "metar")
    has(clear, foggy=False, rainy=False, windy=False, wind_dir_degrees=70)
    has(variable, wind_dir_degrees=None, temp_c=None)
    has(blind, flight_category=None, foggy=None, wind_dir_degrees=0)
    has(wet, foggy=False, rainy=True, wind_gust_kt=20)
    assert times(file, "metar")[0] == "2026-03-20T15:20:00.000Z"


@pytest.mark.parametrize("cells", ["2,289,-11,172,6", "200,28.9,-1.1,17.2,0.6"])
def test_s31_metar_columns_have_the_units_that_their_names_say(samples, cells):
    header = (samples / "metar/metars.cache_2026-03-20_excerpt.csv").read_text().split("\n")[0]
    names = ["vert_vis_ft", "maxT24hr_c", "minT24hr_c", "maxT_c", "minT_c"]
    row = dict(zip(names, cells.split(","), strict=True)) | {
        "raw_text": "KAAA 200553Z 00000KT 1/4SM FG VV002 01/01 RMK AO2 10172 20006 402891011 $",
        "station_id": "KAAA",
    }
    line = ",".join(row.get(name, "") for name in header.split(","))
    (report,) = data(f"{header}\n{line}\n", "metar")
    assert [report[name] for name in names] == [200, 28.9, -1.1, 17.2, 0.6]
