"""A backlog of edge shipments, and the cost of working it off."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import psutil

from bench.rig import Rig, cpu_s, resident_mib
from clients.kafka import partition_of
from models.raw import SHIPMENT, Message, Shipment
from tests.support import wait_for
from tests.support.processes import Process
from tests.support.topics import TopicReader, produce
from tests.support.workers import working_tasks

TRUCKS = {
    "sources": {"trucks": {"type": "tcp", "listen": "127.0.0.1:1"}},
    "feeds": {"truck": {"from": "trucks", "format": "trucking.truck"}},
}
_SHIPMENT = 500
_EVENTS = ["Normal"] * 6 + ["Speeding"]


@dataclass(frozen=True)
class Load:
    events: int = 600_000
    keys: int = 1_000
    rule_sets: int = 1  # Each is a window, a threshold and a pattern.
    edges: int = 8
    partitions: int = 8
    workers: int = 1


@dataclass(frozen=True)
class Cost:
    cpu_us: float  # For each event, over all the workers.
    per_wall_s: float
    resident_mib: float
    machine_busy: float  # The share of all cores in use, the broker's work included.


def start(rig: Rig, load: Load) -> list[Process]:
    rules: dict[str, Any] = {
        "done": {"from": "truck", "when": "speed < 0", "topic": f"{rig.name}.done"}
    }
    for number in range(load.rule_sets):
        rules |= _rule_set(number)
    config = rig.config(
        load.partitions,
        worker={"session_timeout": "2m"},
        edge={"silent_after": "1h"},
        rules=rules,
        **TRUCKS,
    )
    workers = rig.workers(config, load.workers)
    with TopicReader(rig.kafka, f"{rig.name}.workers") as reports:

        def shared_evenly() -> bool:
            names = {record.key().decode() for record in reports.records()}
            shares = [len(working_tasks(reports, name)) for name in names]
            return shares == [2 * load.partitions // load.workers] * load.workers

        wait_for(shared_evenly)
    return workers


def work_off(rig: Rig, load: Load, workers: list[Process]) -> Cost:
    shipments = list(_shipments(load))
    for worker in workers:
        worker.pause()
    produce(rig.kafka, f"{rig.name}.raw", shipments)
    with TopicReader(rig.kafka, f"{rig.name}.done") as done:
        done.records()
        cpu, began, _ = cpu_s(*workers), time.monotonic(), psutil.cpu_percent()
        for worker in workers:
            worker.resume()
        wait_for(lambda: len(done.records()) >= load.edges * load.partitions)
    return Cost(
        cpu_us=(cpu_s(*workers) - cpu) / load.events * 1e6,
        per_wall_s=load.events / (time.monotonic() - began),
        resident_mib=max(map(resident_mib, workers)),
        machine_busy=psutil.cpu_percent() / 100,
    )


def last_word(edge: str, partitions: int, now: int) -> list[Message]:
    """A reading for each partition that makes the rule `done` fire."""
    first = 10**6 + int(edge.removeprefix("e")) * 10**4
    drivers = (
        _first_in(partition, partitions, map(str, count(first))) for partition in range(partitions)
    )
    return [_message(now, int(driver), -1, "Normal") for driver in drivers]


def _rule_set(number: int) -> dict[str, Any]:
    streak = [{"step": "bad", "when": "eventType != 'Normal'", "times": 3, "consecutive": True}]
    return {
        f"stats{number}": {
            "from": "truck",
            "window": {"tumbling": "60s"},
            "compute": {"mean_speed": "mean(speed)", "violations": "count(eventType != 'Normal')"},
        },
        f"fast{number}": {"from": "truck", "when": f"speed > {200 + number}"},
        f"streak{number}": {"from": "truck", "pattern": streak, "within": "30s"},
    }


def _shipments(load: Load) -> Iterator[tuple[str, bytes]]:
    """Each driver reports once a second, through one edge. The edges fill the partitions evenly."""
    rng, now = random.Random(1), int(time.time() * 1000)
    names = map("e{}".format, count())
    edges = [
        _first_in(number % load.partitions, load.partitions, names) for number in range(load.edges)
    ]
    began = (now - load.events // load.keys * 1000) // 60_000 * 60_000
    for number, edge in enumerate(edges):
        messages = [
            _message(began + second * 1000, driver, rng.randint(40, 100), rng.choice(_EVENTS))
            for second in range(load.events // load.keys)
            for driver in range(number, load.keys, load.edges)
        ]
        entries: Any = iter([*messages, *last_word(edge, load.partitions, now)])
        for sequence in range(0, len(messages) + load.partitions, _SHIPMENT):
            shipment = Shipment(
                edge, 1, sequence, list(islice(entries, _SHIPMENT)), now, False, {}, {}
            )
            yield edge, SHIPMENT.encode(shipment)


def _first_in(partition: int, partitions: int, keys: Iterator[str]) -> str:
    return next(key for key in keys if partition_of(key.encode(), partitions) == partition)


def _message(at: int, driver: int, speed: int, event: str) -> Message:
    line = f"{at}|7|{driver}|Driver {driver}|100|Route 100|38.512345|-92.212345|{speed}|{event}"
    return Message("trucks", at, 0, line.encode())
