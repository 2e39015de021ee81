"""Clocks, dead letters and schemas, through real processes."""

import io
import json
import sqlite3
import time
import urllib.request
from contextlib import closing
from urllib.parse import urlsplit

import fastavro

from app.demo.local.ports import LOOPBACK, free_port
from models.times import format_time
from tests.support.apicurio import apicurio  # noqa: F401
from tests.support.processes import get_json, json_lines
from tests.support.topics import create_topic, produce
from tests.support.waiting import wait_for

STEP_MS = 6 * 3_600_000
FRIDGE = {"from": "posts", "key": "id", "time": "ts", "fields": {"id": "str", "temp": "float"}}
RULES = {"warm": {"from": "fridge", "when": "temp > 8"}}


def rows_rule(name, **more):
    return {"from": "fridge", "window": {"sliding": "1h"}, "topic": f"{name}.rows", **more}


def now_ms():
    return int(time.time() * 1000)


def post(url, body, kind="application/json"):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, body, {"Content-Type": kind})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read() or True


def alerts_of(reader, rule):
    return [alert for alert in reader.json() if alert["rule"] == rule]


def test_s2_a_clock_that_steps_back_is_judged_across_a_restart(
    write_config, processes, follow, name, web, tmp_path
):
    listen, database = f"{LOOPBACK}:{free_port()}", tmp_path / "last.db"
    config = write_config(
        {
            "edge": {"id": "shop", "tags": {"site": "7"}},
            "problems": {"after": "2s"},
            "sources": {"posts": {"type": "http", "listen": listen}},
            "feeds": {"fridge": FRIDGE},
            "rules": RULES | {"each": rows_rule(name)},
            "sinks": {
                "last": {
                    "type": "sql", "from": "fridge", "url": f"sqlite:///{database}",
                    "table": "last", "upsert": ["id"],
                }
            },
        }
    )  # fmt: skip
    processes.edge(config)
    worker = processes.worker(config).wait_ready(web)
    alerts, late, rows = (follow(f"{name}.{topic}") for topic in ("alerts", "late", "windows"))
    written = follow(f"{name}.feed.fridge")

    def send(temp, behind):
        post(f"http://{listen}/", {"id": "a", "ts": now_ms() - behind, "temp": temp})

    def stored_temps():
        with closing(sqlite3.connect(database)) as connection:
            tables = connection.execute("SELECT name FROM sqlite_master").fetchall()
            return ("last",) in tables and connection.execute("SELECT temp FROM last").fetchall()

    wait_for(lambda: send(4, 0) or True, "the edge")
    wait_for(stored_temps)
    worker.stop()
    for temp in (25, 26, 27):
        send(temp, STEP_MS)
        time.sleep(1)  # The device's pace.
    worker.start()
    wait_for(lambda: len(written.records()) == 4)
    wait_for(lambda: alerts_of(alerts, "warm") or late.json())
    assert [alert["values"]["temp"] for alert in alerts_of(alerts, "warm")] == [25]
    (wrong,) = wait_for(lambda: alerts_of(alerts, "wrong_clock"))
    assert (wrong["key"], wrong["values"]["count"], wrong["labels"]["site"]) == ("fridge", 1, "7")

    worker.restart()
    send(28, STEP_MS)
    wait_for(lambda: stored_temps() == [(28,)])
    send(5, 0)
    wait_for(lambda: len(alerts_of(alerts, "wrong_clock")) == len(alerts_of(alerts, "warm")) == 2)
    wait_for(lambda: len(rows.json()) == 6)
    assert [row["values"]["count"] for row in rows.json()] == [1, 2, 3, 4, 5, 6]
    assert not late.json()
    live = [(alert["id"], alert["time"]) for alert in alerts_of(alerts, "warm")]
    for how in ([], ["--from-raw"]):
        again = json_lines(processes.run("replay", "--json", *how, config=config).stdout)
        assert [(each["id"], each["time"]) for each in again if each["type"] == "alert"] == live


def test_s2_eval_and_test_agree_where_they_have_times_of_receipt(write_config, processes, tmp_path):
    start = 1_767_225_600_000
    sent = [(0, 0, 4), *((n, STEP_MS, 25) for n in (1, 2, 3)), (4, 0, 4)]
    capture = [
        {
            "topic": "/",
            "payload": {"id": "a", "ts": start + minute * 60_000 - behind, "temp": temp},
            "received": format_time(start + minute * 60_000),
        }
        for minute, behind, temp in sent
    ]
    (tmp_path / "capture.jsonl").write_text("\n".join(map(json.dumps, capture)))
    case = {
        "name": "stepped",
        "input": [
            {"feed": "fridge", "at": f"{360 + minute}m", "data": {"id": "a", "temp": temp}}
            | {"time": f"{360 + minute - behind // 60_000}m"}
            for minute, behind, temp in sent
        ],
        "alerts": [{"state": "firing", "time": "361m"}, {"state": "resolved", "time": "364m"}],
        "late": [],
    }
    (tmp_path / "stepped.test.yaml").write_text(json.dumps({"tests": [case]}))
    sources = {"posts": {"type": "http", "listen": f"{LOOPBACK}:{free_port()}"}}
    config = write_config({"sources": sources, "feeds": {"fridge": FRIDGE}, "rules": RULES})
    outputs = json_lines(
        processes.run("eval", "--json", "fridge=capture.jsonl", config=config).stdout
    )
    assert [each["time"][11:16] for each in outputs if each["type"] == "alert"] == [
        "00:01",
        "00:04",
    ]
    tested = processes.run("test", "stepped.test.yaml", config=config)
    assert tested.returncode == 0, tested.stdout + tested.stderr


def test_dead_letters_of_a_source_and_of_a_feeds_topic(
    write_config, processes, follow, kafka, name, tmp_path
):
    (tmp_path / "strict.avsc").write_text(json.dumps(schema_of("temp")))
    feed = {"from": "in", "key": "id", "fields": FRIDGE["fields"], "schema": "strict.avsc"}
    create_topic(kafka, f"{name}.in")
    produce(kafka, f"{name}.in", [("a", "<html>"), ("b", '{"id": "b"}')] * 20)
    sources = {"in": {"type": "kafka", "topic": f"{name}.in"}}
    processes.worker(write_config({"sources": sources, "feeds": {"fridge": feed}}))
    alerts = follow(f"{name}.alerts")
    wait_for(lambda: len(alerts.json()) == 2)
    assert {
        (
            a["rule"],
            a["key"],
            a["labels"].get("feed"),
            a["values"]["count"],
            *a["values"]["examples"],
        )
        for a in alerts.json()
    } == {
        ("dead_letters", "in", None, 20, f"{name}.in from a"),
        ("dead_letters", "in", "fridge", 20, f"{name}.in from b"),
    }


def schema_of(*numbers):
    fields = [{"name": "id", "type": "string"}, *({"name": n, "type": "double"} for n in numbers)]
    return {"type": "record", "name": "Fridge", "fields": fields}


OLD, NEW = schema_of("temp", "humidity"), schema_of("humidity", "temp")


def framed(schema_id, schema, temp):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, {"id": "a", "temp": temp, "humidity": 85.0})
    return b"\0" + schema_id.to_bytes(4) + stream.getvalue()


def avro_site(write_config, tmp_path, kafka, name, **sections):
    (tmp_path / "old.avsc").write_text(json.dumps(OLD))
    create_topic(kafka, f"{name}.in")
    return write_config(
        {
            "sources": {"in": {"type": "kafka", "topic": f"{name}.in"}},
            "feeds": {"fridge": {"from": "in", "format": {"avro": {"schema": "old.avsc"}}}},
            "rules": {"all": rows_rule(name, compute={"t": "last(temp)"})},
        }
        | sections
    )


def temps(rows):
    return [row["values"]["t"] for row in rows.json()]


def test_s14_the_writers_schema_comes_from_the_registry_after_its_outage(
    write_config,
    processes,
    follow,
    proxy,
    kafka,
    name,
    web,
    tmp_path,
    apicurio,  # noqa: F811
):
    versions, kind = (
        f"{apicurio}/subjects/{name}/versions",
        "application/vnd.schemaregistry.v1+json",
    )
    old, new = (
        json.loads(post(versions, {"schema": json.dumps(s)}, kind))["id"] for s in (OLD, NEW)
    )
    link = proxy(urlsplit(apicurio).netloc)
    registry = {"url": f"http://{link.address}{urlsplit(apicurio).path}"}
    config = avro_site(
        write_config, tmp_path, kafka, name, registry=registry, problems={"after": "2s"}
    )
    processes.worker(config).wait_ready(web)
    rows, alerts, dead = (follow(f"{name}.{topic}") for topic in ("windows", "alerts", "dead"))
    produce(kafka, f"{name}.in", [("a", framed(old, OLD, 3.0))])
    wait_for(rows.json)

    link.cut()
    sent = [framed(new, NEW, 4.0), framed(999_999, NEW, 0.0), framed(old, OLD, 5.0)]
    produce(kafka, f"{name}.in", [("a", each) for each in sent])
    wait_for(lambda: len(rows.json()) > 1 or "cannot reach the registry" in str(alerts.json()))
    assert temps(rows) == [3.0]
    assert get_json(web, "/api/status")
    link.mend()
    wait_for(lambda: len(rows.json()) == 3 and dead.json())
    assert temps(rows) == [3.0, 4.0, 5.0]
    assert "999999 is not in the registry" in dead.json()[0]["reason"]
    wait_for(lambda: alerts.json()[-1]["state"] == "resolved")


def test_s14_with_no_registry_a_second_id_is_a_dead_letter_after_a_restart_too(
    write_config, processes, follow, kafka, name, tmp_path
):
    config = avro_site(write_config, tmp_path, kafka, name)
    produce(kafka, f"{name}.in", [("a", framed(1, OLD, 3.0))])
    worker = processes.worker(config)
    rows, dead = follow(f"{name}.windows"), follow(f"{name}.dead")
    wait_for(rows.json)
    worker.stop()
    produce(kafka, f"{name}.in", [(key, framed(2, NEW, 4.0)) for key in "abcd"])
    worker.start()
    wait_for(lambda: len(dead.json()) + len(rows.json()) == 5)
    produce(kafka, f"{name}.in", [("a", framed(1, OLD, 5.0))])
    wait_for(lambda: len(dead.json()) + len(rows.json()) == 6)
    assert temps(rows) == [3.0, 5.0]
    assert '{"2": FILE}' in dead.json()[0]["reason"]
