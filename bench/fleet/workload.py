"""The fleet workload: its seeded input, and the oracle that says what the outputs must be.

The drivers report in turn, each once a second, and the input is in time order. With the usual 1,000
drivers, record `i` has event time `EPOCH_MS + i`, so an event time identifies its record.
"""

import io
import json
import random
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import cycle, islice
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

Columns = dict[str, list[Any]]
Input = tuple[bytes | None, bytes]  # Key and JSON.
Weather = dict[int, dict[str, int]]
KeyAndTime = tuple[str, int]


@dataclass(slots=True)
class Workload:
    """The input as (key, JSON) pairs, and each output as a map from row identity to row content."""

    weather: Weather
    drivers: int
    columns: Columns  # The input, by field.
    inputs: list[Input] = field(default_factory=list)
    enriched: dict[bytes, bytes] = field(default_factory=dict)  # Keys, by Avro body.
    stats: dict[KeyAndTime, tuple[float, int]] = field(default_factory=dict)
    alerts: dict[KeyAndTime, None] = field(default_factory=dict)
    open_windows: set[KeyAndTime] = field(default_factory=set)

    def histories(self, *fields: str) -> Iterator[tuple[str, list[list[Any]]]]:
        """Each driver's key, and that driver's values of each of the fields."""
        for first, driver in enumerate(self.columns["driverId"][: self.drivers]):
            yield str(driver), [self.columns[name][first :: self.drivers] for name in fields]

    def weather_csv(self) -> str:
        rows = (
            f"{route},{w['foggy']},{w['rainy']},{w['windy']}" for route, w in self.weather.items()
        )
        return "\n".join(["routeId,foggy,rainy,windy", *rows, ""])


def time_of(index: int, drivers: int) -> int:
    return EPOCH_MS + index * 1000 // drivers


def build(records: int, seed: int, drivers: int = DRIVERS) -> Workload:
    rng = random.Random(seed)
    weather = {
        route: {name: int(rng.random() < 0.3) for name in ("foggy", "rainy", "windy")}
        for route in range(1, ROUTES + 1)
    }
    columns = _columns(records, drivers, rng)
    workload = Workload(weather, drivers, columns)
    keys = list(islice(cycle(b"%d" % (n + 1) for n in range(drivers)), records))
    members = (
        f'"{name}":' + ('"%s"' if type(c[0]) is str else "%r") for name, c in columns.items()
    )
    texts = map(f"{{{','.join(members)}}}".__mod__, zip(*columns.values(), strict=True))
    workload.inputs = list(zip(keys, map(str.encode, texts), strict=True))
    skies = {name: [weather[route][name] for route in columns["routeId"]] for name in weather[1]}
    workload.enriched = dict(zip(_avro(columns | skies), keys, strict=True))
    for key, (times, speeds, kinds) in workload.histories("eventTime", "speed", "eventType"):
        history = list(zip(times, speeds, map("Normal".__ne__, kinds), strict=True))
        _expect_stats(workload, key, history)
        _expect_alerts(workload, key, history)
    return workload


def _columns(records: int, drivers: int, rng: random.Random) -> Columns:
    ids, routes = range(1, drivers + 1), rng.choices(range(1, ROUTES + 1), k=drivers)
    weights = [1 - VIOLATION_SHARE, *[VIOLATION_SHARE / len(VIOLATIONS)] * len(VIOLATIONS)]

    def in_turn(values: Iterable[Any]) -> list[Any]:
        return list(islice(cycle(values), records))

    def degrees(low: int, high: int) -> list[float]:
        return [n / 10**6 for n in rng.choices(range(low * 10**6, high * 10**6), k=records)]

    return {
        "eventTime": [time_of(index, drivers) for index in range(records)],
        "truckId": in_turn(5_000 + driver for driver in ids),
        "driverId": in_turn(ids),
        "driverName": in_turn(f"Driver {driver}" for driver in ids),
        "routeId": in_turn(routes),
        "routeName": in_turn(f"Route {route} to the depot" for route in routes),
        "latitude": degrees(35, 42),
        "longitude": degrees(-97, -87),
        "speed": rng.choices(range(40, 101), k=records),
        "eventType": rng.choices(["Normal", *VIOLATIONS], weights, k=records),
    }


def _avro(columns: Columns) -> Iterator[bytes]:
    """The schema has no unions, arrays or maps, so a record is its fields' encodings, joined."""

    def encode(kind: str, value: Any) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, kind, value)
        return body.getvalue()

    quick = {"double": struct.Struct("<d").pack, "long": _avro_time}
    encoded = (
        map(quick.get(it["type"]) or cache(partial(encode, it["type"])), columns[it["name"]])
        for it in json.loads(SCHEMA_PATH.read_text())["fields"]
    )
    return map(b"".join, zip(*encoded, strict=True))


def _avro_time(time_ms: int) -> bytes:
    """A zigzag varint, which has six bytes from 1970-07 to 2039."""
    n = time_ms << 1
    low = (n, n >> 7, n >> 14, n >> 21, n >> 28)
    return bytes([*[part & 0x7F | 0x80 for part in low], n >> 35])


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
