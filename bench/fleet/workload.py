"""The fleet workload: its seeded input, and the oracle that says what the outputs must be.

Record `i` has event time `EPOCH_MS + i` and belongs to driver `i % DRIVERS + 1`. So every driver
reports once a second, the input is in time order, and an event time identifies its record.
"""

import io
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fastavro

SCHEMA_PATH = Path(__file__).resolve().parent / "enriched.avsc"
EPOCH_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
DRIVERS = 1_000
ROUTES = 50
WINDOW_MS = 60_000
STREAK = 3
STREAK_MS = 30_000
VIOLATIONS = ("Speeding", "Lane Departure", "Unsafe Follow Distance", "Unsafe Tail Distance")
VIOLATION_SHARE = 0.15

Event = dict[str, Any]
Weather = dict[int, dict[str, int]]
KeyAndTime = tuple[str, int]


@dataclass(slots=True)
class Workload:
    """The input as (key, JSON) pairs, and each output as a map from row identity to row content."""

    weather: Weather
    inputs: list[tuple[bytes, bytes]] = field(default_factory=list)
    enriched: dict[int, tuple[bytes, bytes]] = field(default_factory=dict)
    stats: dict[KeyAndTime, tuple[float, int]] = field(default_factory=dict)
    alerts: dict[KeyAndTime, None] = field(default_factory=dict)
    open_windows: set[KeyAndTime] = field(default_factory=set)

    def weather_csv(self) -> str:
        rows = (
            f"{route},{w['foggy']},{w['rainy']},{w['windy']}" for route, w in self.weather.items()
        )
        return "\n".join(["routeId,foggy,rainy,windy", *rows, ""])


def build(records: int, seed: int) -> Workload:
    rng = random.Random(seed)
    weather = {
        route: {name: int(rng.random() < 0.3) for name in ("foggy", "rainy", "windy")}
        for route in range(1, ROUTES + 1)
    }
    workload = Workload(weather)
    schema = fastavro.parse_schema(json.loads(SCHEMA_PATH.read_text()))
    to_json = json.JSONEncoder(separators=(",", ":")).encode
    histories: dict[str, list[tuple[int, int, bool]]] = defaultdict(list)
    for event in _events(records, rng):
        key, time_ms = str(event["driverId"]), event["eventTime"]
        # This schema has no unions, arrays or maps, so a record has exactly one encoding.
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, event | weather[event["routeId"]])
        workload.inputs.append((key.encode(), to_json(event).encode()))
        workload.enriched[time_ms] = (key.encode(), body.getvalue())
        histories[key].append((time_ms, event["speed"], event["eventType"] != "Normal"))
    for key, history in histories.items():
        _expect_stats(workload, key, history)
        _expect_alerts(workload, key, history)
    return workload


def _events(records: int, rng: random.Random) -> Iterator[Event]:
    routes = [rng.randint(1, ROUTES) for _ in range(DRIVERS)]
    for index in range(records):
        driver, route = index % DRIVERS + 1, routes[index % DRIVERS]
        yield {
            "eventTime": EPOCH_MS + index,
            "truckId": 5_000 + driver,
            "driverId": driver,
            "driverName": f"Driver {driver}",
            "routeId": route,
            "routeName": f"Route {route} to the depot",
            "latitude": round(rng.uniform(35, 42), 6),
            "longitude": round(rng.uniform(-97, -87), 6),
            "speed": rng.randint(40, 100),
            "eventType": rng.choice(VIOLATIONS) if rng.random() < VIOLATION_SHARE else "Normal",
        }


def _expect_stats(workload: Workload, key: str, history: list[tuple[int, int, bool]]) -> None:
    windows: dict[int, list[tuple[int, bool]]] = defaultdict(list)
    for time_ms, speed, violation in history:
        windows[time_ms - time_ms % WINDOW_MS].append((speed, violation))
    *closed, last = windows
    workload.open_windows.add((key, last))
    for start in closed:
        speeds, violations = zip(*windows[start], strict=True)
        workload.stats[key, start] = (sum(speeds) / len(speeds), sum(violations))


def _expect_alerts(workload: Workload, key: str, history: list[tuple[int, int, bool]]) -> None:
    streak: list[int] = []
    for time_ms, _, violation in history:
        streak = [*streak, time_ms][-STREAK:] if violation else []
        if len(streak) == STREAK and time_ms - streak[0] < STREAK_MS:
            workload.alerts[key, time_ms] = None
            streak = []
