"""How quick and how fresh the views are with a large fleet and a month of history, and their cost.

The history is written straight to the topics, in packs as small as live traffic makes them, with a
daily row for each device and some alerts. The worker begins after it, and takes the live traffic.

For a quick run: --devices 10000 --readings 2000000 --rate 1000 --seconds 10
"""

import argparse
import http.client
import json
import random
import re
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import psutil
from confluent_kafka import Producer

from agents.runtime.placement import placement
from agents.runtime.task import OFFSETS, OFFSETS_KEY
from bench.rig import Rig, broker, rig
from models.blocks import ENVELOPE, Block
from models.columns import Constant
from models.config import Config
from models.outputs import Alert, WindowRow, stable_id, to_json
from models.packs import Pack
from models.raw import SHIPMENT, Entry, Message, Shipment
from models.stored_packs import PACK
from models.times import DAY_MS, format_time, now_ms
from models.topics import Topics
from tests.support.processes import http_get
from tests.support.topics import create_topic

SLOWEST_S, SLOWEST_HISTORY_S, OLDEST_S, DEAREST_SHARE, DEAREST_US = 0.3, 1, 5, 0.03, 3  # Targets.
DAYS, PARTITIONS, PACK_SIZE, SHIPMENT_SIZE = 30, 8, 100, 500
READINGS_AN_ALERT = 1_000
UPDATE_S = 2  # As in the dashboard.
FIELDS = {"id": "str", "speed": "int", "lat": "float", "lon": "float", "route": "str"}
RULES = {
    "fast": {"from": "truck", "when": "speed > 998", "labels": {"route": "route"}},
    "stats": {"from": "truck", "window": {"tumbling": "1m"}, "compute": {"mean": "mean(speed)"}},
    "daily": {"from": "truck", "window": {"tumbling": "1d"}, "compute": {"mean": "mean(speed)"}},
}
TODAY = now_ms() // DAY_MS * DAY_MS
A_DAY = f"from={format_time(TODAY - 9 * DAY_MS)}&to={format_time(TODAY - 8 * DAY_MS)}"
# What an open page asks for at every update: that of devices, which is the dearest.
OPEN_PAGE = [
    "/api/status",
    "/api/alerts?state=firing&limit=1",
    "/api/devices/truck?limit=25",
    "/api/map/truck",
]
VIEWS = [
    *OPEN_PAGE,
    "/api/alerts?state=firing&sort=severity&limit=20",
    "/api/alerts?state=past&limit=20",
    "/api/alerts?group=label:route&q=route+7",
    f"/api/alerts?{A_DAY}&fired=true&ever_handled=false",
    "/api/activity",
    "/api/mutes",
    "/api/dead",
    "/api/devices/truck?q=777",
    "/api/devices/truck?sort=data.speed&order=desc",
    "/api/devices/truck?flag=clock",
    "/api/devices/truck/t7",
    "/api/map/truck?south=31&north=40&west=-110&east=-90",
    "/api/windows/stats?latest=true&limit=25",
    "/api/windows/stats?latest=true&limit=25&sort=values.mean&order=desc",
]
# Each is asked of another device every time, so that nothing is remembered.
HISTORIES = [
    f"/api/readings/truck/KEY?{A_DAY}&points=600",
    "/api/readings/truck/KEY?points=600",
    "/api/readings/truck/KEY?format=csv",
    "/api/charts/fast/KEY?from=2020-01-01",
    "/api/windows/daily/KEY",
]


class Trucks:
    """Makes the history and the live traffic."""

    def __init__(self, run: Rig, devices: int) -> None:
        self.keys, self.sent = [f"t{n}" for n in range(devices)], 0
        self._run, self._random = run, random.Random(1)
        settings = {"bootstrap.servers": run.kafka, "enable.idempotence": True, "log_level": 0}
        self._live = Producer(settings | {"partitioner": "murmur2_random"})
        # Each pack is a batch of its own, as when it is all that a commit has.
        self._packs = Producer(settings | {"batch.num.messages": 1})

    def write_history(self, readings: int) -> None:
        name, kafka = self._run.name, {"servers": self._run.kafka, "partitions": PARTITIONS}
        topics = Topics(Config.model_validate({"name": name, "kafka": kafka}))
        for topic in (topics.readings, topics.windows, topics.alerts, topics.rule_state):
            create_topic(self._run.kafka, topic.name, PARTITIONS, topic.settings)
        packs = readings // PARTITIONS // PACK_SIZE
        for partition, rows in placement(PARTITIONS).rows(self.keys).items():
            keys = [self.keys[row] for row in rows]
            for pack in self._packs_of(keys, packs):
                _send(self._packs, topics.readings.name, pack, None, partition)
            skip = OFFSETS.encode([(topics.readings.name, partition, packs)])
            _send(self._live, topics.rule_state.name, skip, OFFSETS_KEY, partition)
        for start in range(TODAY - DAYS * DAY_MS, TODAY, DAY_MS):
            span: dict[str, Any] = {
                "start": start,
                "end": start + DAY_MS,
                "values": {"mean": 500.5},
            }
            row = to_json(WindowRow(id=f"{start}-KEY", rule="daily", key="KEY", revision=0, **span))
            for key in map(str.encode, self.keys):
                _send(self._live, topics.windows.name, row.replace(b"KEY", key), key)
        for alert in self._alerts(readings // READINGS_AN_ALERT):
            _send(self._live, topics.alerts.name, to_json(alert), alert.key.encode())
        self._packs.flush()
        self._live.flush()

    def ship(self) -> None:
        """The next few devices' readings."""
        now, entries = now_ms(), list[Entry]()
        for n in range(self.sent, self.sent + SHIPMENT_SIZE):
            n %= len(self.keys)
            speed, place = self._random.randint(1, 999), (30 + n % 317 / 20, n % 401 / 10 - 120)
            line = b'{"id":"t%d","speed":%d,"lat":%.2f,"lon":%.2f,"route":"route %d"}'
            entries.append(Message("trucks", now, 0, line % (n, speed, *place, n % 50)))
        shipment = Shipment("edge", 1, self.sent, entries, now, True, {}, {})
        _send(self._live, f"{self._run.name}.raw", SHIPMENT.encode(shipment), b"edge")
        self.sent += SHIPMENT_SIZE

    def _packs_of(self, keys: list[str], packs: int) -> Iterator[bytes]:
        size, step = PACK_SIZE, DAYS * DAY_MS // (packs * PACK_SIZE)
        cycle, pool = keys * (size // len(keys) + 2), self._random.choices(range(998), k=9_999)
        none, route = Constant(None, size), [f"route {n % 50}" for n in range(size)]
        lat, lon = ([at + self._random.random() for _ in range(size)] for at in (30, -120))
        for n in range(packs):
            first, ids = (
                TODAY - DAYS * DAY_MS + n * size * step,
                cycle[(at := n * size % len(keys)) : at + size],
            )
            times = list(range(first, first + size * step, step))
            speeds = pool[n % 9_000 : n % 9_000 + size]
            data = {"id": ids, "speed": speeds, "lat": lat, "lon": lon, "route": route}
            given = ENVELOPE | {"edge": "edge", "source": "trucks", "ingested": first}
            meta: Any = {name: Constant(it, size) for name, it in given.items()}
            columns = data, meta | {"received": times}, Constant((), size), none, None, none
            yield PACK.encode(Pack([Block("truck", range(size), ids, times, *columns)]))

    def _alerts(self, incidents: int) -> Iterator[Alert]:
        for n in range(incidents):
            key, since = self._random.choice(self.keys), TODAY - DAYS * DAY_MS * n // incidents
            for state, at in (("firing", since), ("resolved", since + 60_000)):
                yield Alert(
                    id=stable_id(n), rule="fast", key=key, state=state, time=at, since=since,
                    severity="warning", message=f"{key}: speed > 998", delay_ms=0,
                    values={"speed": 999}, labels={"route": f"route {n % 50}"},
                )  # fmt: skip


def _send(to: Producer, topic: str, value: bytes, key: bytes | None, partition: int = -1) -> None:
    while True:
        try:
            return to.produce(topic, value, key, partition)
        except BufferError:
            to.poll(0.05)


class Answer(NamedTuple):
    seconds: float
    age_s: int | None  # None for a refusal.
    body: bytes


def ask(web: str, view: str) -> Answer:
    connection, began = http.client.HTTPConnection(web, timeout=120), time.monotonic()
    connection.request("GET", view)
    body = (reply := connection.getresponse()).read()
    if reply.status not in (200, 503):
        sys.exit(f"{view} gave {reply.status}: {body!r}")
    age = reply.headers["Age"]
    return Answer(time.monotonic() - began, None if age is None else int(age), body)


@contextmanager
def repeating(step: Callable[[], object], every_s: float) -> Iterator[None]:
    def repeat() -> None:
        began = time.monotonic()
        for n in count(1):
            step()
            if stop.wait(max(0, began + n * every_s - time.monotonic())):
                return

    stop = threading.Event()
    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def cpu_s(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:2]))


def cpu_share(process: psutil.Process, seconds: float) -> float:
    before = cpu_s(process)
    time.sleep(seconds)
    return (cpu_s(process) - before) / seconds


def work_off(trucks: Trucks, web: str, readings: int) -> float:
    """Readings a second, while the worker has a backlog."""

    def routed() -> float:
        metrics = http_get(web, "/metrics").decode()
        return sum(
            map(float, re.findall(r'(?m)^headwater_readings_total\S*"truck"\S* (\S+)$', metrics))
        )

    began = time.monotonic()
    for _ in range(readings // SHIPMENT_SIZE):
        trucks.ship()
    while routed() < trucks.sent or re.search(rb"lag_records\S+ [1-9]", http_get(web, "/metrics")):
        time.sleep(0.1)
    return readings / (time.monotonic() - began)


def catch_up(web: str, worker: psutil.Process, readings: int) -> psutil.Process:
    began = time.monotonic()
    while (store := json.loads(ask(web, "/api/store").body)).get("progress", 0) < 1:
        time.sleep(0.5)
    [views] = worker.children()
    cost = (
        f"{cpu_s(views) / readings * 1e6:.2f} µs of CPU and {store['bytes'] / readings:.1f} bytes"
    )
    print(f"First use: caught up in {time.monotonic() - began:.0f} s; {cost} a reading, all told")
    return views


def time_views(web: str, keys: list[str], seconds: float) -> dict[str, list[Answer]]:
    found, ends = defaultdict[str, list[Answer]](list), time.monotonic() + seconds
    while time.monotonic() < ends:
        for view in VIEWS + HISTORIES:
            found[view].append(ask(web, view.replace("KEY", random.choice(keys))))
    return found


def report(answers: dict[str, list[Answer]]) -> bool:
    """Whether every view met its targets."""
    print("   first  median slowest, ms  oldest, s")
    missed = 0
    for view, its in answers.items():
        times = [it.seconds for it in its]
        oldest = max(999 if it.age_s is None else it.age_s for it in its)
        figures = "".join(
            f"{it * 1e3:8.0f}" for it in (times[0], statistics.median(times), max(times))
        )
        is_met = max(times) <= (SLOWEST_S if view in VIEWS else SLOWEST_HISTORY_S)
        missed += (is_missed := not is_met or oldest > OLDEST_S)
        print(f"{figures}{oldest:15}  {'MISSED ' * is_missed}{view}")
    return not missed


def measure(run: Rig, devices: int, readings: int, rate: int, seconds: int) -> bool:
    (trucks := Trucks(run, devices)).write_history(readings)
    config = run.config(
        PARTITIONS,
        worker={"session_timeout": "2m"},
        edge={"silent_after": "1h"},
        sources={"trucks": {"type": "tcp", "listen": "127.0.0.1:1"}},
        feeds={"truck": {"from": "trucks", "key": "id", "fields": FIELDS}},
        rules=RULES,
    )
    [started] = run.workers(config)
    web, worker = started.env["WEB"], psutil.Process(started.pid)
    work_off(trucks, web, devices)
    unopened = work_off(trucks, web, 2 * devices)
    print(f"{devices:,} devices, {readings:,} readings")
    print(f"Never opened: the worker has started {len(worker.children())} processes")
    views = catch_up(web, worker, readings)

    with repeating(trucks.ship, SHIPMENT_SIZE / rate):
        cost_us = cpu_share(views, seconds) / rate * 1e6
        print(f"Keeping up with {rate:,} readings a second: {cost_us:.2f} µs of CPU a reading")
        are_met = report(time_views(web, trucks.keys, seconds))
    work_off(trucks, web, 0)
    print(f"The views' process has {views.memory_info().rss / 2**20:.0f} MiB")

    # A machine's speed drifts by more than a page costs, so the target goes by CPU time.
    unwatched = cpu_share(worker, seconds / 3)
    with repeating(lambda: [ask(web, view) for view in OPEN_PAGE], UPDATE_S):
        share = cpu_share(worker, seconds / 3) - unwatched
        watched = work_off(trucks, web, 2 * devices)
    print(f"An open page takes {share:.1%} of the worker's time")
    print(f"By the clock, {watched:,.0f} readings a second with it, and {unopened:,.0f} before")
    return are_met and cost_us <= DEAREST_US and share < DEAREST_SHARE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"devices": 100_000, "readings": 20_000_000, "rate": 10_000, "seconds": 60}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    with broker() as kafka, rig(kafka) as run:
        are_met = measure(run, **options)
    sys.exit(0 if are_met else 1)


if __name__ == "__main__":
    main()
