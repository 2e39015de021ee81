"""How much `nearest` (5,000 stations) and `geofence` (1,000 zones) slow the trucking pipeline.

A pipeline here is the worker's own work on a truck's record, without Kafka: decode, route, write
Avro, pack, unpack, and the rules. Leaving Kafka out makes the slowdown look larger than it is.
The example config/trucking.yaml must slow by less than a third. A lean pipeline, of one feed and
two rules, shows the same costs against far less work. It, and a `nearest` that keeps all of a
station's fields, can be over a third: each line says so, though only the example sets the status.

The last lines time a `model` step: see `bench/models.py`.
"""

import argparse
import gc
import json
import math
import random
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import models
from feeds.avro import feed_schema, record_writer
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.memory.unique import Seen
from feeds.router import Messages, Router
from models.config import Config
from models.config.document import Document
from models.extensions import Extensions
from models.readings import Meta
from models.stored_packs import PACK
from models.times import format_time
from rules.engine import Engine
from rules.ruleset import RuleSet

START = 1_767_225_600_000
STATIONS, ZONES, TRUCKS = 5000, 1000, 1000
BATCH = 1000
LIMIT = 1 / 3
ALL_FIELDS = "nearest, all fields"
COUNTRY = (25, 49, -124, -67)  # South, north, west and east: the stations' range.
ROADS = (35, 42, -97, -87)  # That of the trucks and the zones.

EXAMPLE = Path(__file__).parent.parent / "config/trucking.yaml"
AT = ["latitude", "longitude"]
SKY = {"nearest": "stations", "at": AT, "max_distance": "80km", "max_age": "2h"}
ZONE = {"geofence": "zones", "at": AT}
LEAN_RULES = {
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


def lean(**enrich: Any) -> dict[str, Any]:
    truck = {"from": "trucks", "format": "trucking.truck", "enrich": enrich}
    feeds = {"stations": {"from": "noaa", "format": "noaa"}, "truck": truck}
    return {"feeds": feeds, "rules": LEAN_RULES}


def example(*, weather: bool, **enrich: Any) -> dict[str, Any]:
    """Without its `nearest` step, the weather is always fair."""
    text = json.dumps(Document.read(EXAMPLE).tree)
    tree = json.loads(text if weather else re.sub(r"\bsky\.\w+", "False", text))
    steps = tree["feeds"]["truck"]["enrich"]
    if not weather:
        del steps["sky"]
    steps |= enrich
    return {section: tree[section] for section in ("feeds", "rules")}


def cases() -> dict[str, dict[str, dict[str, Any]]]:
    return {
        "trucking": {
            "plain": example(weather=False),
            "geofence": example(weather=False, zone=ZONE),
            "nearest": example(weather=True),
            ALL_FIELDS: example(weather=True, sky=SKY),
        },
        "lean": {
            "plain": lean(),
            "geofence": lean(zone=ZONE),
            "nearest": lean(sky=SKY | {"select": ["foggy", "rainy", "windy"]}),
            ALL_FIELDS: lean(sky=SKY),
        },
    }


class Pipeline:
    def __init__(self, sections: dict[str, Any], stations: Messages, zones: bytes) -> None:
        inputs = {feed["from"] for feed in sections["feeds"].values()}
        sources = {n: {"type": "kafka", "topic": n} for n in inputs - sections["feeds"].keys()}
        config = Config.model_validate(
            sections | {"sources": sources, "lookups": {"zones": {"geojson": "zones.json"}}},
            context={"folder": EXAMPLE.parent},
        )
        feeds = FeedSet(config, Extensions())
        references = References(feeds)
        references.set_lookup("zones", feeds.lookups["zones"].parse(zones))
        self._router, self._seen = Router(feeds, references), Seen()
        if "stations" in feeds.reference_feeds:
            list(self._router.route(stations, self._seen))
        self._writers = {
            feed: record_writer(feed_schema(config, feed, plan.shape), plan.shape, bytes(5))
            for feed, plan in feeds.plans.items()
        }
        self._engine = Engine(RuleSet(config, feeds.shapes, {}))
        self.cpu_s = 0.0
        self.found = 0

    def run(self, messages: Messages) -> None:
        started = time.process_time()
        (routed,) = self._router.route(messages, self._seen)
        for block in routed.pack.blocks:
            self._writers[block.feed](block.data, len(block))
        self._engine.take(PACK.decode(PACK.encode(routed.pack)))
        self._engine.changes()
        self.cpu_s += time.process_time() - started
        trucks = [reading.data for reading in routed.readings if reading.feed == "truck"]
        assert len(trucks) == len(messages)
        self.found += sum(bool(data.get("sky") or data.get("zone")) for data in trucks)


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
    parser.add_argument("--events", type=int, default=200_000)
    events = parser.parse_args().events // BATCH * BATCH
    rng = random.Random(1)
    stations = Messages.of(list(observations(rng)))
    features = [zone(rng, number) for number in range(ZONES)]
    zones = json.dumps({"type": "FeatureCollection", "features": features}).encode()
    pipelines = {
        (family, name): Pipeline(sections, stations, zones)
        for family, members in cases().items()
        for name, sections in members.items()
    }
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
    # The cases take turns, so that a change in the machine's speed touches all alike.
    for first in range(0, events, BATCH):
        messages = Messages.of([truck_record(rng, n) for n in range(first, first + BATCH)])
        for pipeline in pipelines.values():
            pipeline.run(messages)

    too_slow = False
    for (family, name), pipeline in pipelines.items():
        slowdown = pipeline.cpu_s / pipelines[family, "plain"].cpu_s - 1
        too_slow |= family == "trucking" and name != ALL_FIELDS and slowdown >= LIMIT
        line = f"{family:9}{name:20} {pipeline.cpu_s / events * 1e6:6.2f} us an event"
        if name != "plain":
            verdict = "OVER a third " if slowdown >= LIMIT else "under a third"
            line += f"  {slowdown:+5.0%}  {verdict}  found for {pipeline.found / events:.0%}"
        print(line)
    print(*models.lines(events // 20), sep="\n")
    return too_slow


if __name__ == "__main__":
    sys.exit(main())
