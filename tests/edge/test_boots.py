"""Edges that start again: with no clock, or very often."""

import json
import time

from tests.edge.harness import send
from tests.support import free_port, needs, wait_for
from tests.support.processes import json_lines

QUICK = {"heartbeat": "200ms"}


def test_s21_readings_from_a_boot_in_1970_are_flagged_and_hasten_no_alert(
    edge, kafka_link, kafka, processes, follow, name, write_config
):
    def report(key, temp, spooled):
        send(port, json.dumps({"id": key, "temp": temp}).encode())
        wait_for(lambda: edge.status()["sources"]["s"]["received"] == spooled)

    port, started = free_port(), time.time()
    sections = {
        "feeds": {"f": {"from": "s", "key": "id", "fields": {"id": "str", "temp": "float"}}},
        "rules": {
            "warm": {"from": "f", "when": "temp > 8", "for": "10m"},
            "hot": {"from": "f", "when": "temp > 50"},
        },
        "sinks": {"all": {"type": "files", "from": "f", "path": "out", "max_age": "200ms"}},
    }
    sources = {"s": {"type": "tcp", "listen": port}}
    kafka_link.cut()
    edge = edge(sources, kafka={"servers": kafka_link.address}, edge=QUICK, **sections)
    unset = {
        "LD_PRELOAD": needs("libfaketime"),
        "FAKETIME": f"-{int(started) - 1000}",
        "FAKETIME_DONT_FAKE_MONOTONIC": 1,
    }
    for boot in (1, 2):
        edge.start(unset)
        report("a", 9 + boot, boot)
        edge.process.kill()
    edge.start()
    report("a", 60, 3)
    kafka_link.mend()
    processes.worker(edge.file)

    alerts = follow(f"{name}.alerts")
    wait_for(lambda: "hot" in [alert["rule"] for alert in alerts.json()])
    assert [alert["rule"] for alert in alerts.json()] == ["hot"]

    def archived():
        files = edge.file.parent.glob("out/**/*.jsonl")
        return [line for file in sorted(files) for line in json_lines(file.read_text())]

    wait_for(lambda: len(archived()) == 3)
    readings = sorted(archived(), key=lambda reading: reading["time"])
    assert [(it["data"]["temp"], it["flags"]) for it in readings] == [
        (10, ["clock"]),
        (11, ["clock"]),
        (60, []),
    ]
    assert readings[0]["time"] >= time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(started))
