"""The sinks that send, through a real worker."""

import re
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from itertools import pairwise

import duckdb

from tests.support import wait_for
from tests.support.sinks import wait_until_committed
from tests.support.topics import read_json

PLUGIN = """
from app.plugin import sink

@sink("lines")
class Lines:
    def __init__(self, file):
        self.file = open(file, "a", buffering=1)

    async def write(self, events):
        for event in events:
            print(event.key, event.data["mean"], file=self.file)

    async def close(self):
        print("closed", file=self.file)
"""


def titles(receiver, path=""):
    return [request.json["title"] for request in receiver.accepted(path)]


def test_a_sink_that_is_down_loses_nothing_and_delays_nobody(
    configure, send, processes, receiver, follow, name, web, tmp_path
):
    (tmp_path / "lines.py").write_text(PLUGIN)
    sinks = {
        "down": {"type": "http", "from": "alerts", "url": f"{receiver.url}/down"},
        "up": {"type": "http", "from": "warm", "url": f"{receiver.url}/up"},
        "own": {"type": "lines", "from": "recent", "file": tmp_path / "lines.txt"},
    }
    busy = (429, {"Retry-After": 1}, b"")
    receiver.answer = lambda request: busy if "down" in request.path else 200
    worker = processes.worker(configure(sinks, plugins=["lines.py"]))

    send(a=9, b=9, c=9)
    wait_for(lambda: len(receiver.accepted("/in/up")) == 3)
    send(a=1, bad=9)
    wait_for(lambda: len(receiver.accepted("/in/up")) == 5)
    wait_for(lambda: len((tmp_path / "lines.txt").read_text().splitlines()) == 5)
    wait_for(lambda: sum(request.status == 429 for request in receiver.requests) >= 3)
    tries = [request for request in receiver.requests if request.status == 429]
    assert all(later.time - earlier.time >= 1 for earlier, later in pairwise(tries))
    assert len({request.headers["Idempotency-Key"] for request in tries}) == 1
    assert follow(f"{name}.dead").json() == []

    worker.restart().wait_ready(web)  # By now, the killed one's last request has been refused.
    receiver.answer = lambda r: 422 if "down" in r.path and r.json["key"] == "bad" else 200
    wait_for(lambda: len(receiver.accepted("/in/down")) == 4)
    wait_for(lambda: any(request.status == 422 for request in receiver.requests))
    send(b=1)  # Only a later record can show that the fault is the refused one's.
    wait_for(lambda: len(receiver.accepted("/in/down")) == 5)
    [dead] = wait_for(follow(f"{name}.dead").json)
    assert (dead["source"], "422" in dead["reason"]) == ("sink:down", True)
    alerts = follow(f"{name}.alerts").json()
    received = {r.headers["Idempotency-Key"]: r.json for r in receiver.accepted("/in/down")}
    assert received == {f"{a['id']}-{a['state']}": a for a in alerts if a["key"] != "bad"}
    assert worker.stop() == 0
    assert (tmp_path / "lines.txt").read_text().endswith("closed\n")


def test_an_acknowledged_alert_stops_escalating_across_a_restart(
    configure, send, processes, receiver, follow, kafka, name
):
    url = f"json://{receiver.address}"
    sink = {"type": "notify", "from": "alerts", "url": url, "after": "1s", "repeat": "1s"}
    config = configure({"on_call": sink | {"digest": {"over": 1000}}})
    worker = processes.worker(config)
    send(a=9, b=9)

    def reminders(key):
        return titles(receiver).count(f"[STILL FIRING] warm: {key} (warning)")

    wait_for(lambda: reminders("a") and reminders("b"))
    wait_until_committed(kafka, name, "on_call")
    worker.kill()
    [incident] = (a["id"] for a in follow(f"{name}.alerts").json() if a["key"] == "a")
    assert processes.run("alerts", "ack", incident, config=config).returncode == 0
    before = {key: reminders(key) for key in "ab"}
    worker.start()
    wait_for(lambda: reminders("b") >= before["b"] + 3)
    assert reminders("a") == before["a"]
    send(a=1)
    wait_for(lambda: "[RESOLVED] warm: a (warning)" in titles(receiver))


def test_a_new_notify_sink_starts_from_now_and_a_storm_becomes_a_digest(
    configure, send, processes, receiver, kafka, name, web
):
    worker = processes.worker(configure({}))
    send(old=9)
    send(old=1)
    read_json(kafka, f"{name}.alerts", at_least=2)
    assert worker.stop() == 0
    sink = {"type": "notify", "from": "warm", "url": f"json://{receiver.address}"}
    configure({"chat": sink | {"digest": {"over": 3, "every": "20s"}}})
    worker.start().wait_ready(web)

    send(**{f"k{n:03}": 9 for n in range(100)})

    def mentions():
        texts = (f"{r.json['title']} {r.json['message']}" for r in receiver.accepted())
        return Counter(key for text in texts for key in set(re.findall(r"k\d{3}|old", text)))

    wait_for(lambda: len(mentions()) >= 100)
    assert mentions() == {f"k{n:03}": 1 for n in range(100)}
    assert sum(title.startswith("[FIRING]") for title in titles(receiver)) == 3
    assert len(titles(receiver)) <= 6


def test_rows_alerts_and_readings_reach_tables_with_their_types(
    configure, send, processes, tmp_path
):
    sql = {"type": "sql", "url": "sqlite:///a.db"}
    mixed = {"type": "files", "from": ["fridge", "recent", "alerts"], "format": "parquet"}
    sinks = {
        "rows": sql | {"from": "recent"},
        "incidents": sql | {"from": "warm", "upsert": "id"},
        "mixed": mixed | {"path": "mixed", "max_age": "200ms"},
    }
    processes.worker(configure(sinks))
    send(a=9.5)
    send(a=1)

    def in_sqlite(query):
        with closing(sqlite3.connect(tmp_path / "a.db")) as db, suppress(sqlite3.OperationalError):
            return db.execute(query).fetchall()

    def in_files():
        query = f"SELECT feed, temp, mean, state FROM '{tmp_path}/mixed/**/*.parquet' ORDER BY ALL"
        return any(tmp_path.rglob("*.parquet")) and duckdb.sql(query).fetchall()

    wait_for(lambda: in_sqlite("SELECT key, mean FROM rows") == [("a", 9.5), ("a", 1.0)])
    wait_for(lambda: in_sqlite("SELECT state, values_temp FROM incidents") == [("resolved", 1.0)])
    wait_for(lambda: len(in_files() or ()) >= 6)
    assert in_files() == [
        ("fridge", 1.0, None, None),
        ("fridge", 9.5, None, None),
        ("recent", None, 1.0, None),
        ("recent", None, 9.5, None),
        ("warm", None, None, "firing"),
        ("warm", None, None, "resolved"),
    ]
