"""How much `nearest` (5,000 stations) and `geofence` (1,000 zones) slow the trucking pipeline.

The pipeline is the worker's own work on a reading, without Kafka: decode, route, write Avro, pack,
unpack, and two rules. Leaving Kafka out makes the pipeline cheaper, and so the slowdown larger.
Each must stay under a third.
"""

import argparse
import gc
import json
import math
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

from feeds.avro import feed_schema, record_writer
from feeds.feedset import FeedSet
from feeds.references import References
from feeds.router import Router
from feeds.unique import Seen
from models.config import Config
from models.extensions import Extensions
from models.readings import PACK, Meta
from models.times import format_time
from rules.engine import Engine
from rules.ruleset import RuleSet

START = 1_767_225_600_000
STATIONS, ZONES, TRUCKS = 5000, 1000, 1000
BATCH = 2000
LIMIT = 1 / 3
COUNTRY = (25, 49, -124, -67)  # South, north, west and east: the stations' range.
ROADS = (35, 42, -97, -87)  # That of the trucks and the zones.

AT = ["latitude", "longitude"]
SKY = {"nearest": "stations", "at": AT, "max_distance": "80km", "max_age": "2h"}
CASES: dict[str, dict[str, Any]] = {
    "plain": {},
    "geofence": {"zone": {"geofence": "zones", "at": AT}},
    "nearest": {"sky": SKY | {"select": ["foggy", "rainy", "windy"]}},
    # No target: most of this is the cost of storing some thirty more fields with each reading.
    "nearest, all fields": {"sky": SKY},
}
TARGETS = ("geofence", "nearest")
RULES = {
    "stats": {
        "from": "truck",
        "window": {"tumbling": "60s"},
        "compute": {"mean_speed": "mean(speed)", "violations": "count(eventType != 'Normal')"},
    },
    "streak": {
        "from": "truck",
        "pattern": [
            {"step": "bad", "when": "eventType != 'Normal'", "times": 3, "consecutive": True}
        ],
        "within": "30s",
    },
}

Messages = list[tuple[bytes, Meta]]


class Pipeline:
    def __init__(self, enrich: dict[str, Any], stations: Messages, zones: bytes) -> None:
        config = Config.model_validate(
            {
                "sources": {name: {"type": "kafka", "topic": name} for name in ("trucks", "noaa")},
                "lookups": {"zones": {"geojson": "zones.json"}},
                "feeds": {
                    "stations": {"from": "noaa", "format": "noaa"},
                    "truck": {"from": "trucks", "format": "trucking.truck", "enrich": enrich},
                },
                "rules": RULES,
            }
        )
        feeds = FeedSet(config, Extensions())
        references = References(feeds)
        references.set_lookup("zones", feeds.lookups["zones"].parse(zones))
        self._router, self._seen = Router(feeds, references), Seen()
        if feeds.reference_feeds:
            list(self._router.route("noaa", stations, self._seen))
        shape = feeds.shapes["truck"]
        self._write = record_writer(feed_schema(config, "truck", shape), shape, b"\0\0\0\0\1")
        self._engine = Engine(RuleSet(config, feeds.shapes, {}))
        self.cpu_s = 0.0
        self.found = 0

    def run(self, messages: Messages) -> None:
        started = time.process_time()
        (routed,) = self._router.route("trucks", messages, self._seen)
        for reading in routed.readings:
            self._write(reading.data)
        self._engine.take(PACK.decode(PACK.encode(list(routed.readings))))
        self._engine.changes()
        self.cpu_s += time.process_time() - started
        assert len(routed.readings) == len(messages)
        self.found += sum(not reading.flags for reading in routed.readings)


def somewhere(rng: random.Random, region: tuple[int, int, int, int]) -> tuple[float, float]:
    return round(rng.uniform(*region[:2]), 6), round(rng.uniform(*region[2:]), 6)


def observations(rng: random.Random) -> Iterator[tuple[bytes, Meta]]:
    """One station in nine is stale, as in NOAA's real archive."""
    for number in range(STATIONS):
        latitude, longitude = somewhere(rng, COUNTRY)
        age = 86_400_000 if number % 9 == 0 else rng.randrange(3_600_000)
        values = {
            "station_id": f"K{number:04}",
            "location": f"Airport {number}",
            "latitude": latitude,
            "longitude": longitude,
            "observation_time_rfc822": format_time(START - age),
            "weather": rng.choice(["Fair", "Fog", "Light Rain"]),
            **{name: rng.randrange(1, 30) for name in ("temp_c", "wind_mph", "visibility_mi")},
        }
        elements = "".join(f"<{name}>{value}</{name}>" for name, value in values.items())
        document = f"<current_observation>{elements}</current_observation>"
        yield document.encode(), Meta("bench", "noaa", START, START)


def zone(rng: random.Random, number: int) -> dict[str, Any]:
    """Some 25 km across, with 64 corners. Together they cover about two fifths of the roads."""
    latitude, longitude = somewhere(rng, ROADS)
    corners = [(rng.uniform(0.08, 0.13), corner * math.tau / 64) for corner in range(64)]
    ring = [[longitude + r * math.cos(a), latitude + r * math.sin(a)] for r, a in corners]
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    return {"type": "Feature", "properties": {"name": f"depot {number}"}, "geometry": geometry}


def truck_record(rng: random.Random, number: int) -> tuple[bytes, Meta]:
    """Each is at a new, random place, so nothing is gained from a truck's last position."""
    driver, at = number % TRUCKS, START + number
    event = "Speeding" if rng.random() < 0.15 else "Normal"
    route = (driver % 50, f"Route {driver % 50} to the depot")
    cells = (at, 5000 + driver, driver, f"Driver {driver}", *route, *somewhere(rng, ROADS))
    line = "|".join(map(str, (*cells, rng.randint(40, 100), event)))
    return line.encode(), Meta("bench", "trucks", at, at)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=300_000)
    events = parser.parse_args().events // BATCH * BATCH
    rng = random.Random(1)
    stations = list(observations(rng))
    features = [zone(rng, number) for number in range(ZONES)]
    zones = json.dumps({"type": "FeatureCollection", "features": features}).encode()
    pipelines = {name: Pipeline(enrich, stations, zones) for name, enrich in CASES.items()}
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
    # The cases take turns, so that a change in the machine's speed touches all alike.
    for first in range(0, events, BATCH):
        messages = [truck_record(rng, number) for number in range(first, first + BATCH)]
        for pipeline in pipelines.values():
            pipeline.run(messages)

    slowdowns = {
        name: each.cpu_s / pipelines["plain"].cpu_s - 1 for name, each in pipelines.items()
    }
    for name, pipeline in pipelines.items():
        line = f"{name:20} {pipeline.cpu_s / events * 1e6:6.2f} us an event"
        if name != "plain":
            line += f"  {slowdowns[name]:+5.0%}  found for {pipeline.found / events:.0%}"
        print(line)
    return any(slowdowns[name] >= LIMIT for name in TARGETS)


if __name__ == "__main__":
    sys.exit(main())
