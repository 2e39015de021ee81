"""A seeded fleet of trucks, and what must come of it, worked out without Headwater's code."""

import io
import json
import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

import fastavro

# Readings lie so far apart that no pause in a test is idle time enough to close a window.
STEP_MS = 600_000
WINDOW_MS = 20 * STEP_MS
EVENTS = ["Normal"] * 5 + ["Speeding", "Lane Departure"]

SCHEMA = {
    "type": "record",
    "name": "Truck",
    "fields": [
        {"name": "eventTime", "type": "long"},
        {"name": "driverId", "type": "int"},
        {"name": "speed", "type": "int"},
        {"name": "eventType", "type": "string"},
    ],
}
RULES = {
    "too_fast": {"from": "truck", "when": "speed > 98", "clear": "speed < 90"},
    "stats": {
        "from": "truck",
        "window": {"tumbling": f"{WINDOW_MS}ms"},
        "compute": {"total": "sum(speed)", "violations": "count(eventType != 'Normal')"},
        "when": "violations > 9",
    },
    "streak": {
        "from": "truck",
        "pattern": [
            {"step": "bad", "when": "eventType != 'Normal'", "times": 3, "consecutive": True}
        ],
        "within": f"{3 * STEP_MS}ms",
    },
}


@dataclass(frozen=True)
class Truck:
    time: int
    driver: int
    speed: int
    event: str

    @property
    def line(self):
        return f"{self.time}|7|{self.driver}|Driver|100|Route|38.5|-92.2|{self.speed}|{self.event}"


def drive(messages, drivers=100, seed=1):
    rng = random.Random(seed)
    start = (int(time.time() * 1000) - messages // drivers * STEP_MS) // WINDOW_MS * WINDOW_MS
    return [
        Truck(start + n // drivers * STEP_MS, n % drivers, rng.randint(40, 100), rng.choice(EVENTS))
        for n in range(messages)
    ]


def truck_feed(folder, source):
    (folder / "truck.avsc").write_text(json.dumps(SCHEMA))
    return {"from": source, "format": "trucking.truck", "schema": "truck.avsc"}


def expected(trucks):
    """Counters of the feed's records, the rows and the alerts. Each last window stays open."""
    histories = defaultdict(list)
    for truck in trucks:
        histories[str(truck.driver)].append(truck)
    feed = Counter((str(t.driver), t.time, t.speed, t.event) for t in trucks)
    rows, alerts = Counter(), Counter()
    for key, history in histories.items():
        closed = _closed_windows(history)
        rows.update((key, start, 0, total, violations) for start, total, violations in closed)
        speeds = [(t.time, t.speed > 98, t.speed < 90) for t in history]
        violations = [(start + WINDOW_MS, count > 9, count <= 9) for start, _, count in closed]
        alerts.update(("too_fast", key, *change) for change in _incidents(speeds))
        alerts.update(("stats", key, *change) for change in _incidents(violations))
        alerts.update(("streak", key, "matched", at) for at in _streaks(history))
    return {"feed": feed, "rows": rows, "alerts": alerts}


class Results:
    """Follows the three outputs, in the form that `expected` gives."""

    def __init__(self, follow, name):
        self._feed, self._rows, self._alerts = (
            follow(f"{name}.{topic}") for topic in ("feed.truck", "windows", "alerts")
        )
        self._schema = fastavro.parse_schema(SCHEMA)

    def readings_so_far(self):
        return len(self._feed.records())

    def has_at_least(self, wanted):
        return (
            self.readings_so_far() >= wanted["feed"].total()
            and len(self._rows.records()) >= wanted["rows"].total()
            and self._rule_alerts().total() >= wanted["alerts"].total()
        )

    def differences(self, wanted):
        """For each output that is wrong, how many are lost and how many are extra."""
        found = {
            "feed": self._readings(),
            "rows": self._window_rows(),
            "alerts": self._rule_alerts(),
        }
        return {
            output: {
                "lost": (wanted[output] - got).total(),
                "extra": (got - wanted[output]).total(),
            }
            for output, got in found.items()
            if got != wanted[output]
        }

    def built_in_alerts(self):
        return [alert for alert in self._alerts.json() if alert["rule"] not in RULES]

    def _readings(self):
        found = Counter()
        for record in self._feed.records():
            truck = fastavro.schemaless_reader(io.BytesIO(record.value()[5:]), self._schema)
            found[
                record.key().decode(), truck["eventTime"], truck["speed"], truck["eventType"]
            ] += 1
        return found

    def _window_rows(self):
        return Counter(
            (
                r["key"],
                epoch_ms(r["start"]),
                r["revision"],
                r["values"]["total"],
                r["values"]["violations"],
            )
            for r in self._rows.json()
            if r["rule"] in RULES
        )

    def _rule_alerts(self):
        alerts = (alert for alert in self._alerts.json() if alert["rule"] in RULES)
        return Counter((a["rule"], a["key"], a["state"], epoch_ms(a["time"])) for a in alerts)


def epoch_ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def _closed_windows(history):
    windows = defaultdict(list)
    for truck in history:
        windows[truck.time // WINDOW_MS * WINDOW_MS].append(truck)
    return [
        (start, sum(t.speed for t in trucks), sum(t.event != "Normal" for t in trucks))
        for start, trucks in list(windows.items())[:-1]
    ]


def _incidents(steps):
    firing = False
    for at, raises, clears in steps:
        if clears if firing else raises:
            firing = not firing
            yield "firing" if firing else "resolved", at


def _streaks(history):
    length = 0
    for truck in history:
        length = length + 1 if truck.event != "Normal" else 0
        if length == 3:
            length = 0
            yield truck.time
