"""What more keys, rules, edges, partitions and workers cost, and what idling and restarting do."""

import json
import sys
import time
from dataclasses import replace

from bench import backlog
from bench.backlog import Cost, Load
from bench.rig import broker, cpu_s, rig
from models.raw import SHIPMENT, Shipment
from tests.support import wait_for
from tests.support.topics import TopicReader, produce

BASE = Load()
CASES = {
    "base": BASE,
    "keys": replace(BASE, keys=10_000),
    "rules": replace(BASE, rule_sets=10),
    "edges": replace(BASE, edges=80),
    "partitions": replace(BASE, partitions=80),
    "two_workers": replace(BASE, workers=2),
    "four_workers": replace(BASE, workers=4),
}
IDLE_S = 30
ROUNDS = 3  # The machine's speed drifts by more than the cases differ, so each shows its best.


def measure(kafka: str, load: Load) -> Cost:
    with rig(kafka) as run:
        return backlog.work_off(run, load, backlog.start(run, load))


def idle_share(kafka: str) -> float:
    """Of one core, with a `kafka` source: its eight partitions each send heartbeats."""
    with rig(kafka) as run:
        feed = {"from": "in", "format": "json", "key": "id", "fields": {"id": "str"}}
        config = run.config(
            sources={"in": {"type": "kafka", "topic": f"{run.name}.in"}},
            feeds={"device": feed},
            rules={"quiet": {"from": "device", "silent_for": "1h"}},
        )
        [worker] = run.workers(config)
        produce(kafka, f"{run.name}.in", [(str(n), json.dumps({"id": n})) for n in range(1000)])
        time.sleep(5)
        before = cpu_s(worker)
        time.sleep(IDLE_S)
        return (cpu_s(worker) - before) / IDLE_S


def restart_s(kafka: str) -> float:
    """From a new process to an alert from every partition, with 100,000 keys to restore."""
    load = replace(BASE, keys=100_000)
    with rig(kafka) as run, TopicReader(kafka, f"{run.name}.done") as done:
        [worker] = backlog.start(run, load)
        backlog.work_off(run, load, [worker])
        before = len(done.records())
        worker.kill()
        now = int(time.time() * 1000)
        entries = list(backlog.last_word("e999", load.partitions, now))
        shipment = Shipment("e999", 1, 0, entries, now, True, {}, {})
        produce(kafka, f"{run.name}.raw", [("e999", SHIPMENT.encode(shipment))])
        began = time.monotonic()
        worker.start()
        wait_for(lambda: len(done.records()) >= before + load.partitions)
        return time.monotonic() - began


def main() -> None:
    wanted = sys.argv[1:] or [*CASES, "idle", "restart"]
    with broker() as kafka:
        names = [name for name in CASES if name in wanted]
        rounds = [{name: measure(kafka, CASES[name]) for name in names} for _ in range(ROUNDS)]
        for name in names:
            cost = min((costs[name] for costs in rounds), key=lambda cost: cost.cpu_us)
            print(
                f"{name:13} {cost.cpu_us:6.1f} µs of CPU an event  {cost.per_wall_s:9,.0f} a second"
                f"  {cost.resident_mib:5.0f} MiB  machine {cost.machine_busy:.0%} busy",
                flush=True,
            )
        if "idle" in wanted:
            print(f"idle          {idle_share(kafka):.1%} of a core", flush=True)
        if "restart" in wanted:
            print(f"restart       {restart_s(kafka):.1f} s with 100,000 keys")


if __name__ == "__main__":
    main()
