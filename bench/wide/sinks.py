"""Each type of sink, through a worker that also decodes the fleet's events, and has no rules."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from bench.fleet.topics import Feeder
from bench.fleet.workload import DRIVERS
from bench.wide import receivers
from bench.wide.cases import (
    Bench,
    Case,
    Figure,
    Work,
    against_baseline,
    expect_same,
    fleet_load,
    ratio,
)
from bench.wide.job import PLAIN, site
from bench.wide.programs import Tree
from bench.wide.receivers import Receiver

Opener = Callable[[Bench, Path], AbstractContextManager[Receiver]]

BULK, SINGLY = 160_000, 4_000  # Records, for sinks that write batches and for those that do not.
_PEER_TARGET = 0.5


def _measure(opener: Opener, records: int, bench: Bench, tree: Tree, name: str) -> Work:
    load = fleet_load(bench, bench.scaled(records), DRIVERS)
    with tempfile.TemporaryDirectory() as folder, opener(bench, Path(folder)) as receiver:
        sections = PLAIN.sections() | {
            "worker": {"session_timeout": "2m"},
            "plugins": receiver.plugins,
            "rules": {},
            "sinks": {"out": {"from": "truck"} | receiver.sink},
        }
        feed = sections["feeds"]["truck"]
        feed["topic"] = False
        del feed["schema"]
        if content := receiver.sink.get("content"):
            feed["set"][content] = "str(eventTime)"
        with site(bench, load, sections) as at, at.program(tree, name, "worker") as worker:
            worker.start_worker(at.web)
            feeder = Feeder(at.topics, load.inputs, linger_ms=50)

            def send(count: int) -> None:
                feeder.send_until(count)
                feeder.flush()

            def wait_for(count: int) -> None:
                worker.wait_until(lambda: receiver.count() >= count, f"{count:,} deliveries")

            send(1)  # The sink's first write loads its driver and connects, which is start-up.
            wait_for(1)
            with worker.paused():
                send(len(load.inputs))
                before, other_before = worker.cpu_s(), receiver.cpu_s()
            wait_for(len(load.inputs))
            work = Work(len(load.inputs), worker.cpu_s() - before, receiver.cpu_s() - other_before)
            expect_same("delivered events", receiver.times(), load.columns["eventTime"])
    return work


def _case(name: str, what: str, opener: Opener, records: int = BULK) -> Case:
    return against_baseline(f"sink-{name}", what, partial(_measure, opener, records))


def _beside(name: str, what: str, opener: Opener, peer: Opener, records: int = BULK) -> Case:
    """For a store that the baseline lacks."""

    def compare(bench: Bench) -> Figure:
        works = (_measure(it, records, bench, bench.ours, name) for it in (opener, peer))
        return ratio(*(work.records / work.cpu_s for work in works), "a CPU-second")

    return Case(f"sink-{name}", compare, _PEER_TARGET, what)


CASES = [
    *(
        _case(f"files-{kind}", f"a `files` sink of {kind}", partial(receivers.files, kind))
        for kind in ("jsonl", "csv", "parquet", "orc", "flowfile")
    ),
    _case("files-raw", "a `files` sink, a file each", partial(receivers.files, "raw"), SINGLY),
    _case("sqlite", "a `sql` sink on SQLite", receivers.sqlite),
    _case("postgres-insert", "a `sql` sink on PostgreSQL", partial(receivers.postgres, False)),
    _case("postgres-upsert", "upserts on PostgreSQL", partial(receivers.postgres, True)),
    *(
        _beside(
            f"mariadb-{way}",
            f"{way}s on MariaDB / on PostgreSQL",
            partial(receivers.mariadb, way == "upsert"),
            partial(receivers.postgres, way == "upsert"),
        )
        for way in ("insert", "upsert")
    ),
    _beside(
        "s3",
        "a `files` sink of parquet on MinIO / on a disk",
        partial(receivers.bucket, "parquet"),
        partial(receivers.files, "parquet"),
    ),
    _case("http-single", "an `http` sink", partial(receivers.http, {}), SINGLY),
    _case("http-batch", "an `http` sink, 500 a request", partial(receivers.http, {"batch": 500})),
    _case("mqtt", "an `mqtt` sink", receivers.mqtt, 30_000),
    _case("notify", "a `notify` sink", receivers.notify, 1_000),
    _case("plugin", "a plugin's sink", receivers.plugin),
]
