import math
import random

import pytest

from feeds.enrich.nearest import Nearest
from tests.support import sample
from tests.support.routing import Routing

# Where the places cluster, and by how many degrees they spread.
REGIONS = {
    "plains": (39, -92, 4),
    "city": (51.5, -0.1, 0.02),
    "date line": (-17, 180, 2),
    "north pole": (90, 0, 2),
    "south pole": (-90, 0, 0.1),
    "world": (0, 0, 180),
}


def haversine_m(a, b):
    north, east = math.radians(b[0] - a[0]), math.radians(b[1] - a[1])
    narrowing = math.cos(math.radians(a[0])) * math.cos(math.radians(b[0]))
    half = math.sin(north / 2) ** 2 + narrowing * math.sin(east / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(math.sqrt(min(half, 1)))


def place(rng, region):
    latitude, longitude, spread = REGIONS[region]
    north = latitude + rng.uniform(-1, 1) * min(spread, 90)
    east = longitude + rng.uniform(-1, 1) * (180 if abs(latitude) == 90 else spread)
    return math.copysign(90 - abs(90 - abs(north)), north), (east + 180) % 360 - 180


def brute_force(stations, at, time, max_distance, max_age):
    found = []
    for key, observations in stations.items():
        usable = [t for t in observations if 0 <= time - t <= (max_age or math.inf)]
        if usable:
            metres = haversine_m(at, observations[max(usable)])
            if metres <= (max_distance or math.inf):
                found.append((metres, key, max(usable)))
    return min(found, default=None)


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize(("bounded", "max_age"), [(False, None), (True, 200), (False, 15)])
def test_it_agrees_with_brute_force_while_stations_come_move_and_go_stale(region, bounded, max_age):
    rng = random.Random(f"{region}{max_age}")
    max_distance = REGIONS[region][2] * 15_000 if bounded else None
    index, stations, found = Nearest(max_distance, max_age, None), {}, 0
    haunts = [place(rng, region) for _ in range(30)]
    for _ in range(60):
        for _ in range(15):
            key, time = f"s{rng.randrange(300)}", rng.randrange(1000)
            known = stations.setdefault(key, {})
            stays = known and rng.random() < 0.95
            known[time] = rng.choice(list(known.values())) if stays else place(rng, region)
            index.add(key, time, {"at": time}, *known[time])
        for _ in range(8):
            at = rng.choice(haunts) if rng.random() < 0.7 else place(rng, region)
            time = rng.randrange(1100)
            expected = brute_force(stations, at, time, max_distance, max_age)
            value = index.find(*at, time)
            if expected is None:
                assert value is None
                continue
            found += 1
            metres, key, observed = expected
            assert value == {
                "at": observed,
                "station": key,
                "distance_km": pytest.approx(metres / 1000, abs=0.00051),
                "age_s": (time - observed) / 1000,
            }
    assert found > 100


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_tie_does_not_depend_on_the_order_of_arrival(order):
    index = Nearest(None, None, None)
    for key in order:
        index.add(key, 0, {}, 10, 10)
    assert index.find(11, 11, 0)["station"] == "a"


@pytest.mark.parametrize("at", [(None, 1), (1, None), (91, 0), (0, 181), (math.nan, 0), ("1", 1)])
def test_what_is_no_position_neither_finds_nor_is_found(at):
    index = Nearest(None, None, None)
    index.add("nowhere", 0, {}, *at)
    assert index.find(0, 0, 0) is None
    index.add("here", 0, {}, 1, 1)
    assert index.find(*at, 0) is None


@pytest.mark.parametrize("at", [(90, 180), (-90, -180), (0, 180), (0, -180)])
def test_the_very_edges_of_the_map(at):
    index = Nearest(1000, None, None)
    index.add("a", 0, {}, at[0], -at[1])
    assert index.find(*at, 0)["distance_km"] == 0


def test_real_routes_under_a_real_archive_get_the_nearest_usable_station():
    routing = Routing("""
        feeds:
          stations: {from: inbox, format: noaa}
          truck:
            from: inbox
            match: "*.json"
            time: ts
            fields: {lat: float, lon: float}
            enrich: {sky: {nearest: stations, at: [lat, lon], max_distance: 80km, max_age: 2h}}
    """)
    archive = sample("noaa/all_xml_2011-03-09.zip").read_bytes()
    observed = routing.send(archive, source="inbox").readings
    time = sorted(reading.time for reading in observed)[len(observed) * 3 // 4]
    stations = {
        reading.key: {reading.time: (reading.data["latitude"], reading.data["longitude"])}
        for reading in observed
        if reading.data["latitude"] is not None and "unstamped" not in reading.flags
    }
    routes = sorted(sample("trucking/routes").glob("*.route"))
    lines = [line for route in routes for line in route.read_text().splitlines()[2::4]]
    found = set()
    for latitude, longitude in (map(float, line.split()) for line in lines if line.strip()):
        payload = {"lat": latitude, "lon": longitude, "ts": time}
        sky = routing.one(payload, source="inbox", topic="a.json").data["sky"]
        expected = brute_force(stations, (latitude, longitude), time, 80_000, 7_200_000)
        assert (sky and sky["station_id"]) == (expected and expected[1])
        found.add(sky and sky["station_id"])
    assert len(found) > 20
