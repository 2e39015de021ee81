"""Rows a second into PostgreSQL, through a real worker that also decodes and routes them.

python -m bench.postgres [EVENTS]
"""

import json
import sys
import time
from collections.abc import Iterator

import psycopg

from bench.rig import Rig, broker, cpu_s, resident_mib, rig
from tests.support import wait_for
from tests.support.servers import Postgres
from tests.support.topics import create_topic, produce

EVENTS = 500_000
KEYS = 1_000
TARGET_ROWS_PER_S = 20_000
FIELDS = {
    "n": "int",
    "truckId": "int",
    "driverId": "int",
    "driverName": "str",
    "routeName": "str",
    "latitude": "float",
    "longitude": "float",
    "speed": "int",
    "eventType": "str",
}


def messages(count: int) -> Iterator[tuple[str, str]]:
    began = int(time.time() * 1000) - count
    for n in range(count):
        driver = n % KEYS
        place = {"latitude": 38 + n % 997 / 1000, "longitude": -92 - n % 991 / 1000}
        names = {"driverName": f"Driver {driver}", "routeName": "Saint Louis to Tulsa"}
        event = {"n": n, "ts": began + n, "truckId": driver, "driverId": driver, "speed": n % 100}
        yield str(driver), json.dumps(event | place | names | {"eventType": "Normal"})


def measure(run: Rig, url: str, events: int, upsert: list[str]) -> dict[str, float]:
    topic = f"{run.name}.in"
    create_topic(run.kafka, topic, partitions=8)
    feed = {"from": "in", "format": "json", "key": "driverId", "time": "ts", "fields": FIELDS}
    sink = {"type": "sql", "from": "truck", "url": url, "table": run.name, "upsert": upsert}
    config = run.config(
        worker={"session_timeout": "2m"},
        sources={"in": {"type": "kafka", "topic": topic}},
        feeds={"truck": feed},
        sinks={"table": sink},
    )
    [worker] = run.workers(config)
    worker.pause()
    produce(run.kafka, topic, messages(events))
    with psycopg.connect(url, autocommit=True) as connection:

        def stored() -> int:
            time.sleep(0.25)  # Counting competes with what it measures.
            if connection.execute("SELECT to_regclass(%s)", [run.name]).fetchall() == [(None,)]:
                return 0
            return int(connection.execute(f"SELECT count(*) FROM {run.name}").fetchall()[0][0])

        cpu, began = cpu_s(worker), time.monotonic()
        worker.resume()
        wait_for(lambda: stored() == events, "every row", timeout=600)
    return {
        "rows_per_s": round(events / (time.monotonic() - began)),
        "worker_cpu_us_per_row": round((cpu_s(worker) - cpu) / events * 1e6, 1),
        "worker_mib": round(resident_mib(worker)),
    }


def main(events: int) -> int:
    server = Postgres()
    rates = []
    try:
        server.start(sync=True)
        with broker() as kafka:
            # Upserting by `n` is the worst case: no two rows of a batch merge.
            for case, upsert in {"insert": [], "upsert": ["n"]}.items():
                with rig(kafka) as run:
                    result = measure(run, server.url(), events, upsert)
                print(json.dumps({"case": case, "events": events} | result), flush=True)
                rates.append(result["rows_per_s"])
    finally:
        server.remove()
    return min(rates) < TARGET_ROWS_PER_S


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else EVENTS))
