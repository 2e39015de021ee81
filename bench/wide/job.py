"""The fleet job, run by a worker or by Kafka Streams, with its output held to the oracle."""

import json
import math
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

from bench.fleet import modes
from bench.fleet.check import Tally
from bench.fleet.contenders import peer_command
from bench.fleet.fleet import environment
from bench.fleet.modes import Figures, RunFailed
from bench.fleet.topics import OUTPUTS, Feeder, Topics
from bench.fleet.workload import DRIVERS, Workload
from bench.peers import FLEET
from bench.wide.cases import SEED, Bench, Case, Figure, fleet_load, once_a_round, once_a_run, ratio
from bench.wide.extra_rules import ExtraRule, check_rules
from bench.wide.programs import LIMIT_S, Program, Tree
from tests.support import free_port
from tests.support.processes import write_yaml
from tests.support.topics import read_topic

LONG_BACKLOG = 3_000_000  # Kafka Streams' compiler has warmed up by the middle of this.
BACKLOG = 600_000
_SETTLE_S = 20  # For output that waits for a heartbeat.

Event = dict[str, Any]


@dataclass(frozen=True)
class Messages:
    """An input topic: the fleet's events, each perhaps rewritten, or given another Kafka key."""

    records: int = BACKLOG
    drivers: int = DRIVERS
    rewrite: Callable[[Event], Event] | None = None
    key: Callable[[int], bytes] | None = None  # Of the record with that index.
    # Makes the keys and values of all the records, in another format than JSON.
    encode: Callable[[Sequence[Event]], Iterable[tuple[bytes, bytes]]] | None = None
    ordered: bool = True  # Each driver's events keep to one partition.

    def load(self, bench: Bench) -> Workload:
        drivers = self.drivers if bench.scale >= 1 else max(DRIVERS, bench.scaled(self.drivers))
        return fleet_load(bench, bench.scaled(self.records), drivers)


@dataclass(frozen=True, eq=False)
class Job:
    """The fleet job, or a variant that must give the same output and perhaps more."""

    name: str = "job"
    messages: Messages = Messages()
    fields: dict[str, Any] = field(default_factory=dict)
    rules: tuple[ExtraRule, ...] = ()
    format: Any = "json"

    def sections(self) -> dict[str, Any]:
        sections = YAML(typ="safe").load(FLEET / "headwater.yaml")
        sections["sources"]["events"]["topic"] = "${FLEET_INPUT}"
        sections["feeds"]["truck"]["fields"] |= self.fields
        sections["feeds"]["truck"]["format"] = self.format
        sections["rules"] |= {rule.name: {"from": "truck"} | rule.spec for rule in self.rules}
        return sections


PLAIN, LONG = Job(), Job("long-job", Messages(LONG_BACKLOG))


@dataclass(frozen=True)
class Site:
    """One installation of the job: its config, its output topics and its folder."""

    load: Workload
    topics: Topics
    config: Path
    env: dict[str, str]
    web: str

    def program(self, tree: Tree, name: str, *arguments: object) -> Program:
        return tree.program(name, arguments, self.config, self.env)

    def run(self, program: Program) -> modes.Run:
        return modes.Run(self.load, self.topics, program, SEED, time.monotonic() + LIMIT_S)

    def read(self, topic: str) -> list[Event]:
        """One of the installation's own topics of JSON."""
        records = read_topic(self.topics.kafka, self.topics.name(f"hw.{topic}"))
        return [json.loads(record.value()) for record in records]


@contextmanager
def site(
    bench: Bench,
    load: Workload,
    sections: dict[str, Any],
    source: str | None = None,
    mode: str = "throughput",
) -> Iterator[Site]:
    """Without a `source` topic to share, it reads one of its own, which is empty."""
    with tempfile.TemporaryDirectory(prefix="wide-") as folder, Topics(bench.kafka) as topics:
        env = environment(topics, load, Path(folder), mode)
        env["FLEET_INPUT"] = source or env["FLEET_INPUT"]
        web = f"127.0.0.1:{free_port()}"
        config = write_yaml(Path(folder, "headwater.yaml"), sections, {"web": {"listen": web}})
        yield Site(load, topics, config, env, web)


@once_a_run
def input_topic(bench: Bench, messages: Messages) -> str:
    load = messages.load(bench)
    inputs = load.inputs
    if rewrite := messages.rewrite:
        encode, decode = msgspec.json.encode, msgspec.json.decode
        inputs = [(key, encode(rewrite(decode(value)))) for key, value in inputs]
    if messages.encode:
        inputs = list(messages.encode([msgspec.json.decode(value) for _, value in inputs]))
    if messages.key:
        inputs = [(messages.key(index), value) for index, (_, value) in enumerate(inputs)]
    topics = bench.cleanup.enter_context(Topics(bench.kafka))
    feeder = Feeder(topics, inputs, linger_ms=50, drivers=load.drivers)
    feeder.send_until(len(inputs))
    feeder.flush()
    return topics.name("in")


def require_exact(output: str, tally: Tally) -> None:
    if any(astuple(tally)):
        raise RunFailed(f"{output} differs from the oracle: {tally}")


def check_outputs(
    run: modes.Run, *more: Callable[[], None], exact: Sequence[str] = OUTPUTS
) -> None:
    """The contender is still running, so what is merely missing has a little longer to come."""

    def check_output(output: str) -> None:
        require_exact(output, run.tally(output))

    deadline = time.monotonic() + _SETTLE_S
    for check in (*(partial(check_output, output) for output in exact), *more):
        while True:
            try:
                check()
                break
            except RunFailed:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)


@once_a_round
def drained(bench: Bench, tree: Tree | None, job: Job) -> Figures:
    """The figures of a backlog. With no tree, those of Kafka Streams."""
    source = input_topic(bench, job.messages)
    with site(bench, job.messages.load(bench), job.sections(), source) as at:
        return _measure(bench, tree, job, at, modes.drain)


@once_a_round
def latency(bench: Bench, tree: Tree | None) -> Figures:
    load = fleet_load(bench, DRIVERS + bench.scaled(modes.LATENCY_RECORDS - DRIVERS), DRIVERS)
    job = Job("latency")
    with site(bench, load, job.sections(), mode="latency") as at:
        return _measure(bench, tree, job, at, modes.latency)


def _measure(
    bench: Bench, tree: Tree | None, job: Job, at: Site, mode: Callable[[modes.Run], Figures]
) -> Figures:
    if tree:
        program = at.program(tree, job.name, "worker")
    else:
        program = Program(_streams(bench), at.env, at.config.with_name("streams.log"))
    with program:
        run = at.run(program)
        if job.messages.ordered:
            figures = mode(run)
            check_outputs(run, partial(check_rules, job.rules, at.load, at.read))
        else:
            run = replace(run, workload=replace(at.load, alerts={}))
            figures = mode(run)
            check_outputs(run, partial(_check_unordered_alerts, at), exact=("enriched", "stats"))
    return figures


def _check_unordered_alerts(at: Site) -> None:
    """A pattern takes such a key's readings as they arrive, so only its matches' number is known.

    Violations are drawn independently, so every order gives about as many streaks.
    """
    found, expected = sum(1 for _ in at.topics.read("alerts")), len(at.load.alerts)
    if abs(found - expected) > 5 * math.sqrt(expected):
        raise RunFailed(f"{found:,} alerts, where about {expected:,} are due")


@once_a_run
def _streams(bench: Bench) -> str:
    return peer_command("streams", bench.folder())


def _throughput(bench: Bench) -> Figure:
    name = "second_half_events_per_cpu_s"
    return ratio(*(drained(bench, tree, LONG)[name] for tree in (bench.ours, None)), "a CPU-second")


def _latency(name: str, bench: Bench) -> Figure:
    return ratio(*(latency(bench, tree)[name] for tree in (bench.ours, None)), "ms")


def _memory(bench: Bench) -> Figure:
    trees = (bench.ours, bench.baseline)
    return ratio(*(drained(bench, tree, PLAIN)["peak_rss_mib"] for tree in trees), "MiB")


CASES = [
    Case("job", _throughput, 1.5, "the job's second half / Kafka Streams"),
    Case("latency-p50", partial(_latency, "p50_ms"), 0.5, "p50 / Kafka Streams", at_most=True),
    Case("latency-p99", partial(_latency, "p99_ms"), 0.5, "p99 / Kafka Streams", at_most=True),
    Case("memory", _memory, 1, "the job's peak memory / the baseline", at_most=True),
]
