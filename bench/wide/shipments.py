"""A worker that is fed by edges' shipments: the trucking example, and many idle edges."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice, product
from typing import Any

from ruamel.yaml import YAML

from bench import backlog
from bench.fleet.modes import RunFailed
from bench.fleet.workload import DRIVERS, ROUTES, Workload
from bench.rig import Rig, rig
from bench.wide.cases import (
    SEED,
    Bench,
    Case,
    Figure,
    Work,
    against_baseline,
    expect_same,
    fleet_load,
)
from bench.wide.programs import ROOT, Program, Tree
from models.raw import (
    SHIPMENT,
    EdgeCounts,
    EdgeHealth,
    Entry,
    Heartbeat,
    Message,
    Shipment,
    SourceBeat,
)
from models.times import format_time, now_ms
from tests.support import free_port
from tests.support.topics import TopicReader, produce, read_json, read_topic

HEARTBEAT_MS = 5_000
FULL_SHIPMENT = 500
STATIONS = 400
IDLE_EDGES, IDLE_RULES, IDLE_S = 300, 200, 10
_EPOCH = 1
_EVERY = 10  # Of the trucks' reports, one in so many has traffic and a trailer's with it.


@dataclass
class Edge:
    """Numbers and counts what it ships, as a running edge does."""

    name: str
    sources: tuple[str, ...]
    sequence: int = 0
    delivered: Counter[str] = field(default_factory=Counter)

    def heartbeat(self, at: int) -> Heartbeat:
        listened = {source: SourceBeat(HEARTBEAT_MS) for source in self.sources}
        return Heartbeat(at, HEARTBEAT_MS, listened, EdgeHealth())

    def ship(self, entries: list[Entry]) -> tuple[str, bytes]:
        first, self.sequence = self.sequence, self.sequence + len(entries)
        self.delivered.update(entry.source for entry in entries if type(entry) is Message)
        ledger = {source: EdgeCounts(n, delivered=n) for source, n in self.delivered.items()}
        shipment = Shipment(self.name, _EPOCH, first, entries, now_ms(), True, {}, {_EPOCH: ledger})
        return self.name, SHIPMENT.encode(shipment)


@contextmanager
def running_worker(run: Rig, tree: Tree, name: str, **sections: Any) -> Iterator[Program]:
    web = f"127.0.0.1:{free_port()}"
    config = run.config(**sections | {"worker": {"session_timeout": "2m"}})
    with tree.program(name, ["worker"], config, {"WEB": web}) as worker:
        worker.start_worker(web)
        yield worker


def wait_for_records(run: Rig, worker: Program, topic: str, count: int) -> None:
    with TopicReader(run.kafka, topic) as reader:
        worker.wait_until(lambda: len(reader.records()) >= count, f"{count:,} records in {topic}")


def _trucking_sections(name: str) -> dict[str, Any]:
    """The example, with topics of this installation's own. No edge runs its sources."""
    folder = ROOT / "config"
    example = YAML(typ="safe").load(folder / "trucking.yaml")
    for part in (*example["feeds"].values(), *example["rules"].values()):
        if "topic" in part:
            part["topic"] = f"{name}.{part['topic'].removeprefix('trucking_data_')}"
        if "schema" in part:
            part["schema"] = folder / part["schema"]
    sections = {section: example[section] for section in ("sources", "feeds", "rules")}
    return sections | {"partitions": example["kafka"]["partitions"]}


def _observations(at: int) -> Iterator[Message]:
    """A grid of stations, half a degree apart, over the roads."""
    for number in range(STATIONS):
        values = {
            "station_id": f"K{number:03}",
            "latitude": 34 + number // 20 / 2,
            "longitude": -97 + number % 20 / 2,
            "observation_time_rfc822": format_time(at),
            "weather": ("Fair", "Fog", "Light Rain")[number % 3],
            "wind_mph": number % 30,
        }
        elements = "".join(f"<{name}>{value}</{name}>" for name, value in values.items())
        document = f"<current_observation>{elements}</current_observation>"
        yield Message("noaa", at, 0, document.encode())


def _reports(load: Workload, began: int) -> Iterator[tuple[int, Message]]:
    """Each with the index of the truck's report that it is, or that it follows."""
    for index, (_, *cells) in enumerate(zip(*load.columns.values(), strict=True)):
        at, listened, driver = began + index, index % HEARTBEAT_MS, cells[1]
        line = "|".join(map(str, (at, *cells)))
        yield index, Message("trucks", at, listened, line.encode(), f"trucks/{driver}")
        if index % _EVERY == 0:
            line = f"{at}|{index // _EVERY % ROUTES + 1}|{index % 101}"
            yield index, Message("trucks", at, listened, line.encode(), "trucks/traffic")
            line = f'{{"id":"trailer-{driver}","ts":{at},"temp":{index % 79 / 10}}}'
            yield index, Message("trailers", at, listened, line.encode())


def _shipments(
    reports: Iterable[tuple[int, Message]], edges: list[Edge], size: Callable[[], int]
) -> Iterator[tuple[str, bytes]]:
    """A driver keeps to one edge. Every edge's heartbeat goes at once, with what was waiting."""
    waiting: list[list[Entry]] = [[] for _ in edges]
    sizes, beats = [size() for _ in edges], 0
    for index, message in reports:
        if index // HEARTBEAT_MS > beats:
            beats += 1
            for edge, entries in zip(edges, waiting, strict=True):
                entries.append(edge.heartbeat(message.received))
                if sizes[0] < FULL_SHIPMENT:
                    yield edge.ship(entries.copy())
                    entries.clear()
        number = index % DRIVERS % len(edges)
        waiting[number].append(message)
        if len(waiting[number]) >= sizes[number]:
            yield edges[number].ship(waiting[number])
            waiting[number], sizes[number] = [], size()
    yield from (edge.ship(entries) for edge, entries in zip(edges, waiting, strict=True) if entries)


def _trucking(reports: int, edges: int, sizes: range, bench: Bench, tree: Tree, name: str) -> Work:
    load = fleet_load(bench, max(bench.scaled(reports), 11 * DRIVERS), DRIVERS)
    trucks, others = len(load.inputs), len(load.inputs[::_EVERY])
    means = [
        (key, sum(speeds[end - 10 : end]) / 10)
        for key, [speeds] in load.histories("speed")
        for end in range(10, len(speeds) + 1)
    ]
    with (
        rig(bench.kafka) as run,
        running_worker(run, tree, name, **_trucking_sections(run.name)) as worker,
    ):
        raw, began = f"{run.name}.raw", now_ms() - trucks
        produce(run.kafka, raw, [Edge("hq", ("noaa",)).ship(list(_observations(began)))])
        wait_for_records(run, worker, f"{run.name}.feed.stations", STATIONS)
        senders = [Edge(f"e{number}", ("trucks", "trailers")) for number in range(edges)]
        size = partial(random.Random(SEED).choice, sizes)
        with worker.paused():
            produce(run.kafka, raw, _shipments(_reports(load, began), senders, size))
            before = worker.cpu_s()
        wait_for_records(run, worker, f"{run.name}.driverstats", len(means))
        cpu_s = worker.cpu_s() - before
        rows = read_json(run.kafka, f"{run.name}.driverstats")
        expect_same("driver_stats", ((r["key"], r["values"]["averageSpeed"]) for r in rows), means)
        if not any(row["values"]["totalFog"] for row in rows):
            raise RunFailed("no truck was given its weather")
        counts = {"truck_enriched": trucks, "joined": trucks, "dead": 0}
        for topic, count in (counts | {"traffic": others, "feed.trailer": others}).items():
            if (found := len(read_topic(run.kafka, f"{run.name}.{topic}", count))) != count:
                raise RunFailed(f"{topic} has {found:,} records, not {count:,}")
    return Work(trucks + 2 * others, cpu_s)


def _idle_rules(done_topic: str) -> dict[str, Any]:
    rules = {"done": {"from": "truck", "when": "speed < 0", "topic": done_topic}}
    for number in range(IDLE_RULES // 4):
        rules |= backlog._rule_set(number)
        rules[f"stats{number}"]["window"] = {"tumbling": "1d"}  # None closes while we measure.
        rules[f"quiet{number}"] = {"from": "truck", "silent_for": f"{60 + number}m"}
    return dict(islice(rules.items(), IDLE_RULES))


def _idle(bench: Bench) -> Figure:
    """Each edge has had one device. It reports again at the end, to show that all were followed."""
    edges = [Edge(f"e{number}", ("trucks",)) for number in range(IDLE_EDGES)]
    with rig(bench.kafka) as run:
        done, raw = f"{run.name}.done", f"{run.name}.raw"

        def report(speed: int, alerts: int) -> None:
            messages = (backlog._message(now_ms(), n, speed, "Normal") for n in range(len(edges)))
            produce(run.kafka, raw, map(Edge.ship, edges, ([it] for it in messages)))
            wait_for_records(run, worker, done, alerts)

        def beat(seconds: float) -> None:
            """Spread over the interval, as those of edges that started at different times are."""
            began, gap_s = time.monotonic(), HEARTBEAT_MS / 1000 / len(edges)

            def heartbeats() -> Iterator[tuple[str, bytes]]:
                for number, edge in enumerate(islice(cycle(edges), round(seconds / gap_s))):
                    time.sleep(max(0, began + number * gap_s - time.monotonic()))
                    yield edge.ship([edge.heartbeat(now_ms())])

            produce(run.kafka, raw, heartbeats())

        with running_worker(
            run, bench.ours, "idle", **backlog.TRUCKS, rules=_idle_rules(done)
        ) as worker:
            report(speed=-1, alerts=len(edges))
            beat(HEARTBEAT_MS / 1000)
            before, began = worker.cpu_s(), time.monotonic()
            beat(max(HEARTBEAT_MS / 1000, IDLE_S * bench.scale))
            cpu_s, wall_s = worker.cpu_s() - before, time.monotonic() - began
            report(speed=50, alerts=2 * len(edges))
            alerts = read_json(run.kafka, f"{run.name}.alerts")
            expect_same(
                "alerts",
                ((alert["rule"], alert["key"], alert["state"]) for alert in alerts),
                product(["done"], map(str, range(len(edges))), ["firing", "resolved"]),
            )
    return Figure(cpu_s / wall_s, f"{cpu_s:.2f} / {wall_s:.1f} s")


CASES = [
    against_baseline(
        "trucking-large",
        "the trucking example, 8 edges, shipments of 500",
        partial(_trucking, 80_000, 8, range(FULL_SHIPMENT, FULL_SHIPMENT + 1)),
    ),
    against_baseline(
        "trucking-small",
        "the trucking example, 300 edges, shipments of 1 to 5",
        partial(_trucking, 40_000, 300, range(1, 6)),
    ),
    Case("idle", _idle, 0.1, "CPU with 200 rules and 300 idle edges / one core", at_most=True),
]
