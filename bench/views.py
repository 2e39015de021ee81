"""How long each view takes with 100,000 devices, and what an open dashboard costs the worker.

A view is timed cold, on an idle worker, and on one that is working off a backlog. Views share
what they load, so only the first of each kind is wholly cold.

A machine's speed drifts by more than a page costs. So two workers do the same work at the same
time, swapping cores, one of them watched, and their CPU times are compared. "No page" shows the
method's noise.

Give a smaller number of devices for a quick run, whose costs are mostly noise.
"""

import http.client
import itertools
import random
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from app.dashboard.store.mirror import WATCHED_S
from bench.rig import Rig, broker, cpu_s, resident_mib, rig
from models.raw import SHIPMENT, Entry, Message, Shipment
from models.times import now_ms
from tests.support.processes import Process, http_get
from tests.support.topics import produce

SLOWEST_S, DEAREST = 0.3, 0.1  # The targets.
ROUNDS = 6  # Of one reading from each device, in a minute.
IDLE_ASKS = 9
QUIET_CPU_S = 0.3  # In two seconds.
PATIENCE_S = 300
SHIPMENT_SIZE = 500
UPDATE_S, LOADING_UPDATE_S = 2, 0.4  # As in app/dashboard/static/main.js.
RULES = {
    "fast": {"from": "truck", "when": "speed > 99"},
    "stats": {"from": "truck", "window": {"tumbling": "1m"}, "compute": {"mean": "mean(speed)"}},
}
FRAME = ["/api/status", "/api/alerts?state=firing&limit=1"]
CHARTED = [f"/api/windows/stats/{key}?limit=200" for key in range(6)]
# What each of the dashboard's pages asks for at every update, beside the frame's.
PAGES = {
    "alerts": [
        "/api/alerts?state=firing&sort=severity&limit=20",
        "/api/alerts?state=past&limit=20",
        "/api/mutes",
        "/api/activity",
    ],
    "devices": [
        "/api/devices/truck?limit=25",
        "/api/map/truck",
        "/api/alerts?state=firing&sort=severity&limit=500",
    ],
    "windows": ["/api/windows/stats?latest=true&limit=25", *CHARTED],
    "sorted windows": [
        "/api/windows/stats?latest=true&limit=25&sort=values.mean&order=desc",
        *CHARTED,
    ],
}
OTHER_VIEWS = [
    "/api/alerts?group=rule&q=7",
    "/api/windows/stats?latest=true&q=777",
    "/api/devices/truck?q=777",
    "/api/devices/truck?sort=data.speed&order=desc",
    "/api/devices/truck?flag=clock",
    "/api/map/truck?south=31&north=40&west=-110&east=-90",
    "/api/devices/truck/7",
    "/api/readings/truck/7",
    "/api/charts/fast/7",
]
VIEWS = [*dict.fromkeys([*FRAME, *(v for page in PAGES.values() for v in page), *OTHER_VIEWS])]
VIEWS = [view for view in VIEWS if view not in CHARTED[1:]]

Shipments = list[tuple[str, bytes]]


class Trucks:
    """Each batch ends with the round that closes every device's window."""

    def __init__(self, devices: int) -> None:
        self.devices = devices
        self.rows = 0  # That all the batches so far will make.
        self._random = random.Random(1)
        self._clock = (now_ms() - 86_400_000) // 60_000 * 60_000 - 20_000

    def batch(self, rounds: int) -> Shipments:
        return [shipment for _ in range(rounds) for shipment in self._round()]

    def _round(self) -> Iterator[tuple[str, bytes]]:
        self._clock += 10_000
        self.rows += self.devices * (self._clock % 60_000 == 0)
        for first in range(0, self.devices, SHIPMENT_SIZE):
            keys = range(first, min(self.devices, first + SHIPMENT_SIZE))
            entries: list[Entry] = [self._message(key) for key in keys]
            edge, sequence = f"e{first // SHIPMENT_SIZE % 16}", self._clock * 1_000 + first
            shipment = Shipment(edge, 1, sequence, entries, now_ms(), False, {}, {})
            yield edge, SHIPMENT.encode(shipment)

    def _message(self, key: int) -> Message:
        speed = self._random.randint(1, 100)
        place = f"{30 + key % 317 / 20}|{-120 + key % 401 / 10}"
        line = f"{self._clock}|7|{key}|Driver {key}|100|Route 100|{place}|{speed}|Normal"
        return Message("trucks", self._clock, 0, line.encode())


class Worker:
    def __init__(self, run: Rig) -> None:
        self._run = run
        config = run.config(
            worker={"session_timeout": "2m"},
            edge={"silent_after": "1h"},
            sources={"trucks": {"type": "tcp", "listen": "127.0.0.1:1"}},
            feeds={"truck": {"from": "trucks", "format": "trucking.truck"}},
            rules=RULES,
        )
        self.process: Process = run.workers(config)[0]
        self.web: str = self.process.env["WEB"]

    def send(self, shipments: Shipments) -> None:
        produce(self._run.kafka, f"{self._run.name}.raw", shipments)

    def work_off(self, shipments: Shipments, rows: int) -> float:
        """The CPU time that it took."""
        before = cpu_s(self.process)
        self.send(shipments)
        _repeat(lambda: self.rows() >= rows, every_s=0.25)
        return cpu_s(self.process) - before

    def rows(self) -> float:
        metrics = http_get(self.web, "/metrics").decode()
        return sum(map(float, re.findall(r"(?m)^headwater_window_rows_total\S* (\S+)$", metrics)))

    def settle(self) -> None:
        """Wait for whatever is going on in the background."""
        before = -1.0
        while (used := cpu_s(self.process)) - before > QUIET_CPU_S:
            before = used
            time.sleep(2)


@dataclass
class Answer:
    seconds: float
    age_s: int | None  # None when it said that it was not ready.


class Browser:
    """Asks over kept connections. A real one would itself take a core from the workers."""

    def __init__(self, web: str, headers: dict[str, str]) -> None:
        self._web, self._headers, self._threads = web, headers, threading.local()

    def ask(self, view: str) -> Answer:
        if not hasattr(self._threads, "connection"):
            self._threads.connection = http.client.HTTPConnection(self._web, timeout=60)
        began = time.monotonic()
        self._threads.connection.request("GET", view, headers=self._headers)
        reply = self._threads.connection.getresponse()
        body = reply.read()
        if reply.status not in (200, 503):
            sys.exit(f"{view} gave {reply.status}: {body}")
        age = reply.headers["Age"]
        return Answer(time.monotonic() - began, None if age is None else int(age))

    def until_ready(self, view: str) -> list[Answer]:
        answers: list[Answer] = []

        def is_ready() -> bool:
            answers.append(self.ask(view))
            return answers[-1].age_s is not None

        _repeat(is_ready, every_s=LOADING_UPDATE_S)
        return answers


def _repeat(done: Callable[[], bool], every_s: float) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"gave up after {PATIENCE_S} s")
        time.sleep(every_s)


@contextmanager
def watching(worker: Worker, views: list[str]) -> Iterator[None]:
    browser, closed = Browser(worker.web, {"Headwater-Keep-Warm": "1"}), threading.Event()

    def keep_updating() -> None:
        while not closed.is_set():
            list(connections.map(browser.until_ready, views))
            closed.wait(UPDATE_S)

    with ThreadPoolExecutor(6) as connections, ThreadPoolExecutor(1) as tab:
        updating = tab.submit(keep_updating)
        try:
            yield
        finally:
            closed.set()
            updating.result()


def _swap_cores(workers: list[Worker], until: Callable[[], bool]) -> None:
    """Cores differ in speed too."""
    processes = [psutil.Process(worker.process.pid) for worker in workers]
    cores, turns = psutil.Process().cpu_affinity(), itertools.count()

    def swap() -> bool:
        for number, process in enumerate(processes, start=next(turns)):
            process.cpu_affinity([cores[number % len(processes) % len(cores)]])
        return until()

    _repeat(swap, every_s=0.25)
    for process in processes:
        process.cpu_affinity(cores)


def cost(
    trucks: Trucks, watched: Worker, twin: Worker, what: str, views: list[str], rounds: int = ROUNDS
) -> float:
    """The share of its throughput that the watched worker loses."""
    shipments = trucks.batch(rounds)
    watched.settle()
    with watching(watched, views), ThreadPoolExecutor(2) as both:
        jobs = [both.submit(each.work_off, shipments, trucks.rows) for each in (watched, twin)]
        _swap_cores([watched, twin], until=lambda: all(job.done() for job in jobs))
    spent, alone = (job.result() for job in jobs)
    events = rounds * trucks.devices / 1e6
    figures = f"{spent / events:.1f} µs of CPU an event, against {alone / events:.1f}"
    print(f"{1 - alone / spent:6.1%}  {what}: {figures}", flush=True)
    return 1 - alone / spent


def page_costs(trucks: Trucks, watched: Worker, twin: Worker) -> Iterator[float]:
    """A page's topics are loaded beforehand, but its first pass over the keys is counted."""
    for name, page in PAGES.items():
        if name in ("alerts", "windows"):  # Until what was asked for before is no longer followed.
            time.sleep(WATCHED_S)
        # That pass is repeated about once in two of these minutes.
        rounds = 2 * ROUNDS if name == "sorted windows" else ROUNDS
        yield cost(trucks, watched, twin, f"the {name} page", [*FRAME, *page], rounds)


def time_cold(worker: Worker) -> dict[str, tuple[float, list[Answer], list[Answer]]]:
    """For each view: the time to its first full answer, those up to it, and some after it."""
    browser, found = Browser(worker.web, {}), {}
    for view in VIEWS:
        began = time.monotonic()
        first = browser.until_ready(view)
        full_s = time.monotonic() - began
        found[view] = full_s, first, [browser.ask(view) for _ in range(IDLE_ASKS)]
    return found


def time_loaded(trucks: Trucks, worker: Worker) -> dict[str, list[Answer]]:
    """With every view open, each asked as often as the dashboard would, until the work is done."""
    browser, shipments = Browser(worker.web, {}), trucks.batch(ROUNDS)
    found: dict[str, list[Answer]] = {view: [] for view in VIEWS}
    for view in VIEWS * 2:  # The first time may only have begun a scan.
        browser.until_ready(view)
    worker.send(shipments)

    def ask_all() -> bool:
        for view in VIEWS:
            found[view].append(answer := browser.ask(view))
            time.sleep(max(0.0, UPDATE_S / len(VIEWS) - answer.seconds))
        return worker.rows() >= trucks.rows

    _repeat(ask_all, every_s=0)
    return found


def _ms(*seconds: float) -> str:
    return "".join(f"{each * 1000:8.0f}" for each in seconds)


def _spread(answers: Sequence[Answer]) -> str:
    seconds = [answer.seconds for answer in answers]
    return _ms(statistics.median(seconds), max(seconds))


def main() -> None:
    trucks = Trucks(int(sys.argv[1]) if sys.argv[1:] else 100_000)
    with broker() as kafka, rig(kafka) as run, rig(kafka) as twin_run:
        watched, twin = Worker(run), Worker(twin_run)
        print(f"{trucks.devices:,} devices. Throughput lost:")
        cost(trucks, watched, twin, "no page, first readings", [], rounds=2)
        cost(trucks, watched, twin, "no page", [])
        cold = time_cold(watched)
        costs = list(page_costs(trucks, watched, twin))
        unwatched_mib = resident_mib(twin.process)
        twin.process.kill()
        loaded = time_loaded(trucks, watched)
        print(
            f"{unwatched_mib:.0f} MiB unwatched, {resident_mib(watched.process):.0f} with all open"
        )

    print("       cold, ms        idle, ms   full load, ms")
    print("    full slowest  median slowest  median slowest  oldest, s")
    for view, (full_s, first, idle) in cold.items():
        oldest = max(answer.age_s or 0 for answer in loaded[view])
        times = _ms(full_s, max(a.seconds for a in first)) + _spread(idle) + _spread(loaded[view])
        print(f"{times}{oldest:8}  {view}")
    warm = [answer for view in VIEWS for answer in (*cold[view][2], *loaded[view])]
    answers = [*warm, *(answer for _, first, _ in cold.values() for answer in first)]
    slow = sum(answer.seconds > SLOWEST_S for answer in answers)
    refused = sum(answer.age_s is None for answer in warm)
    print(f"{slow} of {len(answers):,} answers took over 300 ms; {refused} warm ones were refusals")
    sys.exit(1 if slow or refused or max(costs) >= DEAREST else 0)


if __name__ == "__main__":
    main()
