"""The CPU that a plugin's agent takes for each event, beside the same agent on stock Faust.

Each job reads a backlog of JSON Records. Its process's CPU is counted from the agent's start to its
last event, so it includes joining, fetching and commits. Stock Faust runs at least once,
without its monitor.
"""

import argparse
import json
import time

from bench.rig import Rig, broker, rig
from tests.support import wait_for
from tests.support.processes import PROGRAMS
from tests.support.topics import create_topic, produce

PARTITIONS = 4
OURS = "from app.plugin import app\n"
STOCK = """
import asyncio, logging, uvloop
asyncio.set_event_loop(uvloop.new_event_loop())
logging.disable(logging.INFO)
app = faust.App(
    "{name}", broker="kafka://{kafka}", topic_partitions={partitions}, topic_disable_leader=True
)

@app.task
async def drop_monitor():
    app.sensors.remove(app.monitor)
"""
JOB = """
import time, faust
{app}

class Sale(faust.Record):
    shop: str
    region: str
    amount: float
    at: float

totals = app.Table("totals", default=float)
minutes = app.Table("minutes", default=float).tumbling(60, expires=600).relative_to_field(Sale.at)

@app.agent(app.topic("{name}.sales", value_type=Sale), name="{name}")
async def job(sales):
    count, began = 0, time.process_time()
    async for sale in {stream}:
        {body}
        count += 1
        if count == {events}:
            with open("spent", "w") as file:
                file.write(str(time.process_time() - began))
"""
JOBS = {
    "an agent that does nothing": ("sales", "pass"),
    "a table": ("sales", "totals[sale.shop] += sale.amount"),
    "a tumbling table": ("sales", "minutes[sale.shop] += sale.amount"),
    "group_by and a table": ("sales.group_by(Sale.region)", "totals[sale.region] += sale.amount"),
}


def fill(at: Rig, events: int) -> None:
    start = time.time() - 300
    sales = (
        {"shop": f"s{n % 100}", "region": f"r{n % 17}", "amount": n % 50 + 0.5}
        | {"at": start + 300 * n / events}
        for n in range(events)
    )
    create_topic(at.kafka, f"{at.name}.sales", PARTITIONS)
    produce(at.kafka, f"{at.name}.sales", ((it["shop"], json.dumps(it)) for it in sales))


def microseconds(kafka: str, stream: str, body: str, events: int, *, is_stock: bool) -> float:
    with rig(kafka) as at:
        fill(at, events)
        app = STOCK.format(name=at.name, kafka=kafka, partitions=PARTITIONS) if is_stock else OURS
        source = JOB.format(app=app, name=at.name, stream=stream, body=body, events=events)
        (at.folder / "job.py").write_text(source)
        if is_stock:
            at.processes.spawn(PROGRAMS / "faust", "-A", "job", "worker", "--without-web")
        else:
            at.processes.faust_worker(at.config(PARTITIONS, plugins=["job.py"]), "--without-web")
        spent_s = wait_for((at.folder / "spent").read_text, "the job's end", timeout=900)
    return float(spent_s) / events * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=200_000)
    events = parser.parse_args().events
    print(f"{'µs of CPU an event':30}{'Headwater':>10}{'Faust':>10}")
    with broker() as kafka:
        for name, (stream, body) in JOBS.items():
            ours, stock = (
                microseconds(kafka, stream, body, events, is_stock=it) for it in (False, True)
            )
            print(f"{name:30}{ours:10.1f}{stock:10.1f}", flush=True)


if __name__ == "__main__":
    main()
