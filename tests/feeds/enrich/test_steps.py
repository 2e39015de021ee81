import pytest

from feeds.enrich.history import Latest
from tests.support.routing import T0, Routing

HOUR = 3_600_000
LIMITS = """
lookups:
  limits: {file: l.csv, key: id, fields: {max: float, site: str}, default: {max: 8}}
  sites: {file: s.csv, key: [site, floor], fields: {floor: int, phone: str}}
feeds:
  f:
    from: line
    fields: {id: int, floor: float}
    enrich:
      limit: {lookup: limits, by: id}
      site: {lookup: sites, by: [limit.site, floor]}
"""
ROADS = """
feeds:
  truck:
    from: line
    time: ts
    fields: {route: int, lat: float, lon: float}
    enrich:
      jam: {latest: traffic, by: route, max_age: 20s, select: level}
      sky: {nearest: station, at: [lat, lon], max_distance: 80km, max_age: 2h, select: fog}
  traffic: {from: posts, key: route, time: ts, fields: {route: int, level: int}}
  station:
    {from: inbox, key: id, time: ts,
     fields: {id: str, latitude: float, longitude: float, fog: bool}}
"""


def test_a_lookup_by_an_earlier_ones_value_and_a_default_on_a_miss():
    routing = Routing(LIMITS)
    routing.set_lookup("limits", "id,max,site\n17,4,north\n")
    routing.set_lookup("sites", "site,floor,phone\nnorth,02,0117\n")
    hit = routing.one({"id": 17, "floor": 2.0})
    assert hit.data["limit"] == {"max": 4.0, "site": "north"}
    assert (hit.data["site"], hit.flags) == ({"floor": 2, "phone": "0117"}, ())
    for payload, unasked in (({"id": 18}, ()), ({}, ("unasked:limit",))):
        miss = routing.one(payload)
        assert (miss.data["limit"], miss.data["site"]) == ({"max": 8.0, "site": None}, None)
        assert miss.flags == ("missing:limit", *unasked, "missing:site", "unasked:site")


def test_a_reload_changes_later_readings_and_not_earlier_ones():
    routing = Routing(LIMITS)
    routing.set_lookup("limits", "id,max,site\n1,4,a\n2,4,a\n")
    before = routing.one({"id": 1})
    routing.set_lookup("limits", "id,max,site\n1,5,a\n")
    assert (before.data["limit"]["max"], routing.one({"id": 1}).data["limit"]["max"]) == (4, 5)
    assert "missing:limit" in routing.one({"id": 2}).flags


@pytest.mark.parametrize(
    ("second", "level"),
    [(-61, None), (-60, 1), (-51, 1), (-50, 2), (-30, 2), (-29.999, None), (0, 3)],
)
def test_latest_takes_the_newest_that_is_neither_after_nor_too_old(second, level):
    routing = Routing(ROADS)
    traffic = [
        {"route": 7, "level": n, "ts": T0 + s * 1000} for n, s in [(3, 0), (1, -60), (2, -50)]
    ]
    routing.send(*traffic, *traffic, source="posts")
    reading = routing.one({"route": 7, "ts": T0 + round(second * 1000)})
    assert reading.data["jam"] == (level and {"level": level})
    assert ("missing:jam" in reading.flags) == (level is None)


def test_nearest_skips_the_stations_that_cannot_be_trusted():
    routing = Routing(ROADS)
    here = {"latitude": 39.0, "longitude": -92.0, "fog": False}
    routing.send(
        here | {"id": "stale", "ts": T0 - 2 * HOUR - 1},
        here | {"id": "after", "ts": T0 + 1},
        here | {"id": "wrong clock", "ts": T0 + HOUR},
        here | {"id": "unstamped"},
        {"id": "unplaced", "ts": T0},
        {"id": "good", "ts": T0 - HOUR, "latitude": 39.5, "longitude": -92.0, "fog": True},
        source="inbox",
    )
    assert routing.one({"lat": 39.0, "lon": -92.0, "ts": T0}).data["sky"] == {
        "fog": True,
        "station": "good",
        "distance_km": 55.598,
        "age_s": 3600.0,
    }
    far = routing.one({"lat": 38.7, "lon": -92.0, "ts": T0})
    assert far.data["sky"] is None and "missing:sky" in far.flags


def test_a_reference_reading_serves_the_next_message_of_its_batch():
    routing = Routing("""
        feeds:
          truck: {from: line, format: trucking.truck, enrich: {jam: {latest: traffic, by: routeId}}}
          traffic: {from: line, format: trucking.traffic}
    """)
    truck = f"{T0}|26|1|One|107|Springfield|38.95|-92.21|65|Normal"
    before, _, after = routing.send(truck, f"{T0}|107|60", truck).data
    assert (before["jam"], after["jam"]["congestionLevel"]) == (None, 60)


def test_a_geofence_gives_the_zones_name_and_declared_properties():
    routing = Routing("""
        lookups: {zones: {geojson: z.json, fields: {limit: int}, default: {name: road}}}
        feeds: {f: {from: line, fields: {y: float}, enrich: {zone: {geofence: zones, at: [y, 0]}}}}
    """)
    gate = {"type": "Point", "coordinates": [0, 0]}
    properties = {"Name": "gate", "limit": "20", "radius": 500}
    routing.set_lookup("zones", {"type": "Feature", "geometry": gate, "properties": properties})
    assert routing.one({"y": 0.004}).data["zone"] == {"name": "gate", "limit": 20}
    assert routing.one({"y": 0.005}).data["zone"] == {"name": "road", "limit": None}


def test_a_full_history_forgets_its_oldest_but_never_a_keys_last():
    store = Latest(None, capacity=100)
    store.add("quiet", 0, {"n": 0})
    for time in range(10_000):
        store.add("busy", time, {"n": time})
    assert store.find("quiet", 9999) == {"n": 0}
    assert store.find("busy", 9950) == {"n": 9950}
    assert store.find("busy", 9800) is None
