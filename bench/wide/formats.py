"""Each format against JSON, on the same readings.

Most carry the fleet job's events. A `value` or a SenML record holds one number, and a workbook is a
whole file, so those three have a smaller job: each driver's speeds, summed in a window.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any

import cbor2
import msgspec

from bench.fleet.workload import DRIVERS
from bench.rig import rig
from bench.wide import encodings
from bench.wide.cases import Bench, Case, Figure, expect_same, fleet_load, ratio
from bench.wide.encodings import Event
from bench.wide.job import PLAIN, Job, Messages, drained
from bench.wide.shipments import running_worker, wait_for_records
from tests.support.topics import create_topic, produce, read_json

TARGET = 1 / 3
SAMPLES = 200_000

Encode = Callable[[Sequence[Event]], bytes]


def _fleet_case(name: str, encode: Callable[[Event], bytes] | None, format_: Any = None) -> Case:
    def keyed_by_driver(events: Sequence[Event]) -> Iterator[tuple[bytes, bytes]]:
        assert encode
        return ((b"%d" % event["driverId"], encode(event)) for event in events)

    messages = Messages(encode=keyed_by_driver if encode else encodings.sparkplug)
    job = Job(f"format-{name}", messages, format=format_ or name)

    def measure(bench: Bench) -> Figure:
        rates = (drained(bench, bench.ours, it)["events_per_cpu_s"] for it in (job, PLAIN))
        return ratio(*rates, "a CPU-second")

    return Case(job.name, measure, TARGET, f"the job in {name} / in JSON")


@dataclass(frozen=True)
class _Speeds:
    """How the drivers' speeds are sent: the feed that reads them, and so many to a message."""

    feed: dict[str, Any]
    encode: Encode
    in_message: int

    def rate(self, bench: Bench, name: str) -> float:
        load = fleet_load(bench, max(bench.scaled(SAMPLES), 10 * DRIVERS), DRIVERS)
        each = len(load.inputs) // DRIVERS
        histories = [
            [{"id": key, "ts": at, "value": speed} for at, speed in zip(*columns, strict=True)]
            for key, columns in load.histories("eventTime", "speed")
        ]
        samples = [sample for history in histories for sample in history[:each]]
        # A small message holds one device's samples, and a workbook holds many devices'.
        size = self.in_message if self.in_message > each else gcd(self.in_message, each)
        parts = (samples[at : at + size] for at in range(0, len(samples), size))
        messages = [(part[0]["id"], self.encode(part)) for part in parts]
        rule = {"from": "speed", "window": {"last": each}, "compute": {"total": "sum(value)"}}
        with rig(bench.kafka) as run:
            create_topic(run.kafka, topic := f"{run.name}.in", 8)
            sections = {
                "sources": {"in": {"type": "kafka", "topic": topic}},
                "feeds": {"speed": {"from": "in"} | self.feed},
                "rules": {"total": rule | {"topic": f"{run.name}.totals"}},
            }
            with running_worker(run, bench.ours, name, **sections) as worker:
                with worker.paused():
                    produce(run.kafka, topic, messages)
                    before = worker.cpu_s()
                wait_for_records(run, worker, f"{run.name}.totals", DRIVERS)
                cpu_s = worker.cpu_s() - before
            rows = read_json(run.kafka, f"{run.name}.totals")
        totals = [(it[0]["id"], sum(sample["value"] for sample in it[:each])) for it in histories]
        expect_same("totals", ((row["key"], row["values"]["total"]) for row in rows), totals)
        return len(samples) / cpu_s


def _speeds_case(name: str, feed: dict[str, Any], encode: Encode, in_message: int) -> Case:
    ours = _Speeds({"format": name} | feed, encode, in_message)
    # As JSON, one sample is an object, and several are an array.
    as_json = _Speeds(_BY_ID, lambda it: msgspec.json.encode(it if it[1:] else it[0]), in_message)

    def measure(bench: Bench) -> Figure:
        return ratio(*(it.rate(bench, f"format-{name}") for it in (ours, as_json)), "a CPU-second")

    return Case(f"format-{name}", measure, TARGET, f"speeds in {name} / in JSON")


_BY_ID = {"key": "id", "time": "ts", "fields": {"id": "str", "value": "float"}}

CASES = [
    _fleet_case("cbor", cbor2.dumps),
    _fleet_case("msgpack", msgspec.msgpack.encode),
    _fleet_case("influx", encodings.influx),
    _fleet_case("form", encodings.form),
    _fleet_case("protobuf", encodings.protobuf, {"protobuf": {"schema": encodings.PROTO}}),
    _fleet_case("sparkplug", None),
    _fleet_case("ttn", encodings.ttn),
    _fleet_case("chirpstack", encodings.chirpstack),
    _speeds_case("value", {"key": "meta.peer"}, lambda it: b"%d" % it[0]["value"], 1),
    _speeds_case("senml", {}, encodings.senml, 10),
    _speeds_case("xlsx", _BY_ID, encodings.workbook, 10_000),
]
