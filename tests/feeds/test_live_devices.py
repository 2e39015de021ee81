"""Held values and growing logger files, through real processes."""

import json
import re

from app.demo.local.ports import LOOPBACK, free_port
from tests.feeds.test_live import alerts_of, now_ms, post
from tests.support.processes import json_lines
from tests.support.waiting import wait_for

HEAD = '"TOA5","ridge","CR6","12"\n"TIMESTAMP","RECORD","Air"\n"TS","RN","Deg C"\n"","","Avg"\n'


def each_reading(name, feed, *fields):
    compute = {field: f"last({field})" for field in fields}
    return {"from": feed, "window": {"last": 1}, "compute": compute, "topic": f"{name}.{feed}"}


def test_held_values_outlive_a_kill_and_a_rename_and_a_replay_gives_the_same(
    write_config, processes, follow, name, web
):
    listen = f"{LOOPBACK}:{free_port()}"
    part = {"from": "posts", "key": "id", "time": "ts"}
    config = write_config(
        {
            "sources": {"posts": {"type": "http", "listen": listen}},
            "feeds": {
                "relay": part | {"match": "{id}/relay", "fields": {"running": "bool"}},
                "meter": part | {"match": "{id}/meter", "fields": {"power": "float"}},
                "pump": {
                    "from": ["relay", "meter"],
                    "hold": True,
                    "stale_after": "1h",
                    "unique": {"consecutive": True},
                },
            },
            "rules": {
                "dry": {"from": "pump", "when": "running and power < 5"},
                "each": each_reading(name, "pump", "running", "power"),
            },
        }
    )
    processes.edge(config)
    worker = processes.worker(config).wait_ready(web)
    alerts, rows = follow(f"{name}.alerts"), follow(f"{name}.pump")

    def send(what, **fields):
        return post(f"http://{listen}/p/{what}", {"ts": now_ms(), **fields})

    wait_for(lambda: send("relay", running=True), "the edge")
    send("meter", power=400)
    wait_for(lambda: len(rows.json()) == 2)
    worker.kill()
    config.write_text(re.sub(r"(?<![.\w])pump\b", "well", config.read_text()))
    worker.start()
    send("meter", power=400)
    send("meter", power=0)
    send("relay", running=False)
    wait_for(lambda: len(alerts_of(alerts, "dry")) == 2 and len(rows.json()) >= 4)
    live = [(row["values"]["running"], row["values"]["power"]) for row in rows.json()]
    assert live == [(True, None), (True, 400), (True, 0), (False, 0)]
    again = json_lines(
        processes.run("replay", "--json", "--from-raw", "--readings", config=config).stdout
    )
    held = [each["data"] for each in again if each["type"] == "reading" and each["feed"] == "well"]
    assert [(each["running"], each["power"]) for each in held] == live
    ids = [each["id"] for each in again if each["type"] == "alert"]
    assert ids == [each["id"] for each in alerts_of(alerts, "dry")]


def test_f33_a_loggers_file_grows_and_a_time_that_names_no_column_is_told(
    write_config, processes, follow, name, web, tmp_path
):
    log = tmp_path / "ridge.dat"
    source = {"type": "file", "path": str(log), "every": "50ms", "settle": "100ms"}
    feed = {"format": "csv", "time": "TIMESTAMP", "fields": {"Air": "float"}}
    config = write_config(
        {
            "problems": {"after": "2s"},
            "sources": {"tail": source | {"tail": True}, "drop": source},
            "feeds": {
                "tailed": feed | {"from": "tail"},
                "dropped": feed | {"from": "drop"},
                "misnamed": feed | {"from": "drop", "time": "TIMSTAMP"},
            },
            "rules": {f"each_{it}": each_reading(name, it, "Air") for it in ("tailed", "dropped")},
        }
    )

    def append(first, *values):
        with log.open("a") as file:
            for minute, value in enumerate(values, first):
                file.write(f'"2026-03-02 10:{minute:02}:00",{minute},{json.dumps(value)}\n')

    log.write_text(HEAD)
    append(0, 1.5, "NAN", -0.5)
    processes.edge(config)
    processes.worker(config).wait_ready(web)
    readers = [follow(f"{name}.{feed}") for feed in ("tailed", "dropped")]
    alerts, dead = follow(f"{name}.alerts"), follow(f"{name}.dead")
    wait_for(lambda: all(len(each.json()) >= 3 for each in readers))
    append(3, -1.5, -2.5, *[0] * 20)
    wait_for(lambda: all(len(each.json()) >= 25 for each in readers))
    for rows in (each.json() for each in readers):
        assert [row["values"]["Air"] for row in rows] == [1.5, None, -0.5, -1.5, -2.5, *[0] * 20]
        assert rows[4]["end"].startswith("2026-03-02T10:04:00")
    (wrong,) = wait_for(lambda: alerts_of(alerts, "wrong_clock"))
    assert (wrong["key"], dead.records()) == ("misnamed", [])
