"""How long each view takes with 100,000 devices, and what an open dashboard costs the worker.

Each view is timed cold, when it must first read its topics; with nothing changed; and straight
after every device has sent another reading. Give a smaller number of devices for a quick run.
"""

import random
import re
import statistics
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from bench.rig import Rig, broker, cpu_s, resident_mib, rig
from models.raw import SHIPMENT, Entry, Message, Shipment
from models.times import now_ms
from tests.support import wait_for
from tests.support.processes import Process, http_get
from tests.support.topics import produce

ROUNDS = 6  # Of one reading from each device, in each timed run.
CHANGES = 3
QUIET_CPU_S = 0.15  # In a second.
SHIPMENT_SIZE = 500
RULES = {
    "fast": {"from": "truck", "when": "speed > 99"},
    "stats": {"from": "truck", "window": {"tumbling": "1m"}, "compute": {"mean": "mean(speed)"}},
}
FRAME = ["/api/status", "/api/alerts?state=firing&limit=1"]
# What each of the dashboard's pages asks for at every update, beside the frame's.
PAGES = {
    "alerts": [
        "/api/alerts?state=firing&sort=severity&limit=20",
        "/api/alerts?state=past&limit=20",
        "/api/mutes",
        "/api/activity",
    ],
    "windows": [
        "/api/windows/stats?latest=true&limit=25",
        *(f"/api/windows/stats/{key}?limit=200" for key in range(6)),
    ],
    "sorted windows": [
        "/api/windows/stats?latest=true&limit=25&sort=values.mean&order=desc",
        *(f"/api/windows/stats/{key}?limit=200" for key in range(6)),
    ],
    "devices": [
        "/api/devices/truck?limit=25",
        "/api/map/truck",
        "/api/alerts?state=firing&sort=severity&limit=500",
    ],
}
OTHER_VIEWS = [
    "/api/alerts?group=rule&q=7",
    "/api/windows/stats?latest=true&q=777",
    "/api/devices/truck?q=777",
    "/api/devices/truck?sort=data.speed&order=desc",
    "/api/devices/truck?flag=clock",
    "/api/devices/truck/7",
    "/api/readings/truck/7",
    "/api/charts/fast/7",
]
# As in app/web/static/main.js.
SHORTEST_WAIT_S, LONGEST_WAIT_S, WAIT_PER_S_TAKEN = 2, 30, 30
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Fleet:
    def __init__(self, run: Rig, devices: int) -> None:
        self._run, self._devices = run, devices
        self._random = random.Random(1)
        self._clock = now_ms() - 86_400_000
        self._sent = 0
        config = run.config(
            worker={"session_timeout": "2m"},
            edge={"silent_after": "1h"},
            sources={"trucks": {"type": "tcp", "listen": "127.0.0.1:1"}},
            feeds={"truck": {"from": "trucks", "format": "trucking.truck"}},
            rules=RULES,
        )
        self.worker: Process = run.workers(config)[0]
        self.web: str = self.worker.env["WEB"]

    def work_off(self, rounds: int) -> float:
        """The worker's CPU time for each event, in microseconds."""
        shipments = list(self._shipments(rounds))
        before = cpu_s(self.worker)
        produce(self._run.kafka, f"{self._run.name}.raw", shipments)
        self._sent += rounds * self._devices
        wait_for(lambda: time.sleep(0.5) or self._caught_up(), timeout=900)
        return (cpu_s(self.worker) - before) / (rounds * self._devices) * 1e6

    def settle(self) -> float:
        """Its CPU time, once whatever requests left running in the background has ended."""
        before = -1.0
        while (used := cpu_s(self.worker)) - before > QUIET_CPU_S:
            before = used
            time.sleep(1)
        return used

    def _caught_up(self) -> bool:
        metrics = http_get(self.web, "/metrics").decode()
        read, lag = (
            sum(map(float, re.findall(rf"^headwater_{name}\S* (\S+)$", metrics, re.MULTILINE)))
            for name in ("readings_total", "task_lag")
        )
        return read >= self._sent and not lag

    def _shipments(self, rounds: int) -> Iterator[tuple[str, bytes]]:
        for _ in range(rounds):
            self._clock += 10_000
            for first in range(0, self._devices, SHIPMENT_SIZE):
                keys = range(first, min(self._devices, first + SHIPMENT_SIZE))
                entries: list[Entry] = [self._message(key) for key in keys]
                edge, sequence = f"e{first // SHIPMENT_SIZE % 16}", self._clock * 1_000 + first
                shipment = Shipment(edge, 1, sequence, entries, now_ms(), False, {}, {})
                yield edge, SHIPMENT.encode(shipment)

    def _message(self, key: int) -> Message:
        speed, place = (
            self._random.randint(1, 100),
            f"{30 + key % 317 / 20}|{-120 + key % 401 / 10}",
        )
        line = f"{self._clock}|7|{key}|Driver {key}|100|Route 100|{place}|{speed}|Normal"
        return Message("trucks", self._clock, 0, line.encode())


def ask(web: str, view: str) -> tuple[float, int]:
    """The seconds that an answer took, with any refusals before it, and its age."""

    def age() -> str:
        with _DIRECT.open(f"http://{web}{view}", timeout=60) as reply:
            reply.read()
            return str(reply.headers["Age"])

    began = time.monotonic()
    age_s = int(wait_for(age, view))
    return time.monotonic() - began, age_s


def timed(web: str, view: str) -> float:
    return ask(web, view)[0]


def time_views(fleet: Fleet) -> None:
    print("   cold  unchanged  all changed: the slowest, and oldest")
    views = [*FRAME, *(view for page in PAGES.values() for view in page[:2]), *OTHER_VIEWS]
    for view in dict.fromkeys(views):
        cold, *unchanged = (timed(fleet.web, view) for _ in range(6))
        changed = []
        for _ in range(CHANGES):
            fleet.work_off(1)
            changed.append(ask(fleet.web, view))
        slowest, oldest = map(max, zip(*changed, strict=True))
        times = (f"{s * 1000:5.0f} ms" for s in (cold, statistics.median(unchanged), slowest))
        print(*times, f"{oldest:3} s", view, sep="  ", flush=True)


@contextmanager
def watching(web: str, views: list[str]) -> Iterator[None]:
    """Asks as a browser would, which would itself take a core from the worker."""
    closed = threading.Event()

    def update() -> float:
        with ThreadPoolExecutor(len(views)) as connections:
            taken = max(connections.map(partial(timed, web), views))
        return min(LONGEST_WAIT_S, max(SHORTEST_WAIT_S, taken * WAIT_PER_S_TAKEN))

    def keep_updating() -> None:
        while not closed.wait(update()):
            pass

    update()
    tab = threading.Thread(target=keep_updating)
    tab.start()
    try:
        yield
    finally:
        closed.set()
        tab.join()


def main() -> None:
    devices = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with broker() as kafka, rig(kafka) as run:
        fleet = Fleet(run, devices)
        fleet.work_off(2)
        alone, memory = fleet.work_off(ROUNDS), resident_mib(fleet.worker)
        print(f"{devices:,} devices; unwatched, {alone:.1f} µs of CPU an event, {memory:.0f} MiB")
        time_views(fleet)
        print(f"with every view open, {resident_mib(fleet.worker):.0f} MiB")
        for name, page in PAGES.items():
            fleet.settle()
            alone = fleet.work_off(ROUNDS)
            with watching(fleet.web, [*FRAME, *page]):
                before = fleet.settle()
                fleet.work_off(ROUNDS)
            timed(fleet.web, page[0])  # Whatever the page has yet to read is part of its cost.
            watched = (fleet.settle() - before) / (ROUNDS * devices) * 1e6
            print(f"the {name} page costs {1 - alone / watched:.1%} of throughput", flush=True)


if __name__ == "__main__":
    main()
