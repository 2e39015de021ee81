"""A backtest against a live worker: the same fleet and rules, in CPU time and in memory."""

import argparse
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench import backlog
from bench.rig import Rig, broker, rig
from clients.kafka import partition_of
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from feeds.memory.unique import Seen
from feeds.router import Messages, Router
from models.config import Config
from models.extensions import Extensions
from models.packs import Pack
from models.readings import Beat, Item, Meta
from models.stored_packs import PACK
from tests.support.processes import PROGRAMS, write_yaml
from tests.support.topics import create_topic, produce

FLEET = backlog.Load()
SECTIONS: dict[str, Any] = {
    "sources": {"trucks": {"type": "tcp", "listen": "127.0.0.1:1"}},
    "feeds": {"truck": {"from": "trucks", "format": "trucking.truck"}},
}
RULE_SETS = 2  # The current one and the new.
_ROUND_S = 5
_ROUNDS_AT_ONCE = 100


@dataclass(frozen=True)
class Cost:
    cpu_us: float  # For each reading and rule set, with the start of the process.
    per_wall_s: float
    peak_mib: float
    verdict: str


def measure(kafka: str, readings: int) -> Cost:
    rules = backlog._rule_set(0)
    # A rule that cannot alert would not be run, and an unedited one only once for both sides.
    rules["stats0"]["when"] = "violations > 20"
    edited = {name: rule | {"severity": "info"} for name, rule in rules.items()}
    edited["streak0"]["pattern"] = [rules["streak0"]["pattern"][0] | {"times": 4}]
    with rig(kafka) as run:
        config = run.config(FLEET.partitions, rules=rules, **SECTIONS)
        new = write_yaml(run.folder / "new.yaml", {"rules": edited})
        _store(run, readings)
        began, log = time.monotonic(), run.folder / "backtest.log"
        with log.open("w") as errors:
            command = [PROGRAMS / "headwater", "backtest", new, "-c", config]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
            _, status, used = os.wait4(process.pid, 0)
        taken, told = time.monotonic() - began, log.read_text()
    if status or f"read {readings:,} readings" not in told:
        sys.exit(told)
    cpu_us = (used.ru_utime + used.ru_stime) / readings / RULE_SETS * 1e6
    return Cost(cpu_us, readings / taken, used.ru_maxrss / 1024, told.splitlines()[-1])


def _store(run: Rig, readings: int) -> None:
    """In a process of its own: a child's peak memory starts at that of its parent."""
    topic = f"{run.name}.readings"
    create_topic(run.kafka, topic, FLEET.partitions)
    arguments = ["--write", run.kafka, topic, str(readings)]
    subprocess.run([sys.executable, "-m", "bench.backtest", *arguments], check=True)


def _write(kafka: str, topic: str, readings: int) -> None:
    batch: list[tuple[str, bytes]] = []
    for packs in _rounds(readings):
        batch += packs
        if len(batch) >= _ROUNDS_AT_ONCE * FLEET.partitions:
            produce(kafka, topic, batch)
            batch.clear()
    produce(kafka, topic, batch)


def _rounds(readings: int) -> Iterator[list[tuple[str, bytes]]]:
    """Each driver reports once a second. A pack is keyed by one of its partition's drivers."""
    feeds = FeedSet(Config.model_validate(SECTIONS), Extensions())
    router, rng = Router(feeds, References(feeds)), random.Random(1)
    homes = {str(n): partition_of(b"%d" % n, FLEET.partitions) for n in range(FLEET.keys)}
    keys = {partition: key for key, partition in homes.items()}
    start, size = int(time.time() - readings / FLEET.keys) * 1000, _ROUND_S * FLEET.keys
    for first in range(0, readings, size):
        messages = []
        for number in range(first, min(first + size, readings)):
            second, driver = divmod(number, FLEET.keys)
            at, event = start + second * 1000, rng.choice(backlog._EVENTS)
            message = backlog._message(at, driver, rng.randint(40, 100), event)
            meta = Meta("e", "trucks", at, at, second % _ROUND_S * 1000, 0, first, number - first)
            messages.append((message.payload, meta))
        packs: dict[int, list[Item]] = {partition: [] for partition in keys}
        for routed in router.route(Messages.of(messages), Seen()):
            for reading in routed.readings:
                packs[homes[reading.key]].append(reading)
        beat = Beat("e", at + 1000, _ROUND_S * 1000, {"trucks": _ROUND_S * 1000})
        yield [(keys[n], PACK.encode(Pack.of([*items, beat]))) for n, items in packs.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=int, default=10_000_000)
    parser.add_argument("--small", type=int, default=1_000_000, help="to compare memory with")
    parser.add_argument("--live", type=int, default=FLEET.events, help="events for the worker")
    parser.add_argument("--write", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return _write(*options.write[:2], int(options.write[2]))
    with broker() as kafka:
        with rig(kafka) as run:
            load = backlog.Load(events=options.live)
            live = backlog.work_off(run, load, backlog.start(run, load))
        print(f"live worker {options.live:12,} events    {live.cpu_us:5.2f} µs of CPU each")
        costs = {size: measure(kafka, size) for size in (options.small, options.readings)}
    for size, cost in costs.items():
        print(
            f"backtest    {size:12,} readings  {cost.cpu_us:5.2f} µs of CPU each, for each rule set"
            f"  {cost.per_wall_s:9,.0f} a second  {cost.peak_mib:4.0f} MiB  ({cost.verdict})"
        )
    small, large = costs[options.small], costs[options.readings]
    print(f"each rule set runs {live.cpu_us / large.cpu_us:.1f} times as fast as a live worker")
    print(f"the large run takes {large.peak_mib / small.peak_mib:.2f} times the small one's memory")
    return None


if __name__ == "__main__":
    main()
