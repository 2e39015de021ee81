"""A spool that fills: who waits, what is lost, and what is said of it."""

import asyncio
import json
import random
import sqlite3
import time
import urllib.error
from contextlib import closing

import pytest

from tests.edge.harness import running, send
from tests.edge.test_delivery import numbers, post
from tests.support import eventually, free_port, wait_for
from tests.support.processes import http_get

QUICK = {"heartbeat": "200ms"}


def counts(edge, source):
    return edge.status()["sources"][source]


def padded(start, stop, size=2000):
    return [each.ljust(size) for each in numbers(start, stop)]


def of(edge, source):
    return [message.payload for message in edge.received().messages if message.source == source]


def drop_files(folder, count, size):
    contents = [random.Random(number).randbytes(size) for number in range(count)]
    folder.mkdir()
    for number, content in enumerate(contents):
        (folder / f"{number:03}").write_bytes(content)
    return contents


def test_s1_files_and_rows_that_outpace_the_uplink_all_arrive(edge, tmp_path):
    files = drop_files(tmp_path / "inbox", 30, 700_000)
    with closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, text)")
        database.executemany("INSERT INTO t VALUES (?, ?)", [(n, "x" * 9000) for n in range(600)])
    sources = {
        "f": {"type": "file", "path": "inbox", "after": "delete", "settle": "0s"},
        "q": {"type": "sql", "url": "sqlite:///db", "table": "t", "cursor": "id"},
    }
    edge = edge(sources, edge={"spool": {"max_size": "2MB"}}).start()

    def has_ended(source, count):
        ledger = counts(edge, source)
        return ledger["delivered"] + ledger["evicted"] == count

    wait_for(lambda: has_ended("f", 30) and has_ended("q", 600))
    assert (counts(edge, "f")["evicted"], counts(edge, "q")["evicted"]) == (0, 0)
    edge.wait_for_messages(630)
    assert of(edge, "f") == files
    assert [json.loads(row)["id"] for row in of(edge, "q")] == list(range(600))
    assert not [beat.problems for beat in edge.received().beats if beat.problems]


def test_s1_a_full_spool_keeps_all_that_it_acknowledged_and_counts_the_rest(
    edge, mosquitto, kafka_link, processes, follow, name, tmp_path
):
    web, tcp, monitor = free_port(), free_port(), f"127.0.0.1:{free_port()}"
    files = drop_files(tmp_path / "inbox", 40, 20_000)
    sources = {
        "f": {"type": "file", "path": "inbox", "after": "delete", "settle": "0s"},
        "h": {"type": "http", "listen": web},
        "m": {"type": "mqtt", "url": mosquitto.url, "topics": "t/#"},
        "t": {"type": "tcp", "listen": tcp},
    }
    own = {"id": "pi", "tags": {"site": "n"}, "listen": monitor, "spool": {"max_size": "600kB"}}
    kafka_link.cut()
    settings = {"kafka": {"servers": kafka_link.address}, "problems": {"after": "1s"}}
    edge = edge(sources, edge=own | QUICK, **settings).start()
    wait_for(lambda: counts(edge, "f")["problem"] or counts(edge, "f")["received"] == 40)
    assert counts(edge, "f")["evicted"] == 0
    assert len(list((tmp_path / "inbox").iterdir())) > 25

    bodies = padded(0, 150)
    statuses = [post(web, body) for body in bodies]
    assert statuses[:20] == [200] * 20, "the files have left room for live senders"
    assert statuses[-1] == 503
    mosquitto.publish("t/sure", *(sure := padded(0, 100)))
    mosquitto.publish("t/hasty", *padded(100, 200), qos=0)
    wait_for(lambda: counts(edge, "m")["received"] >= 100)
    send(tcp, b"\n".join(padded(0, 100)))
    wait_for(lambda: counts(edge, "t")["received"] == 100)
    lost = counts(edge, "m")["evicted"] + counts(edge, "t")["evicted"]
    assert counts(edge, "m")["spooled"] > 0 < counts(edge, "m")["evicted"]
    assert edge.status()["spool"]["bytes"] <= 600_000

    def said():
        return {alert["rule"]: alert["count"] for alert in edge.status()["alerts"]}

    wait_for(lambda: said() == {"spool_full": 0, "data_lost": lost})
    is_an_alert_at = time.monotonic() + 1.5  # It must outlast `problems.after`.
    metrics = http_get(monitor, "/metrics").decode()
    assert 'headwater_edge_problems{rule="spool_full",severity="critical"} 1.0' in metrics
    assert b"data_lost" in http_get(monitor, "/healthz")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        http_get(monitor, "/readyz")

    worker = processes.worker(edge.file)
    wait_for(lambda: time.monotonic() > is_an_alert_at)
    kafka_link.mend()
    wait_for(lambda: len(of(edge, "f")) == 40 and sure[-1] in of(edge, "m"))
    assert of(edge, "f") == files
    assert of(edge, "h") == [b for b, status in zip(bodies, statuses, strict=True) if status == 200]
    assert [payload for payload in of(edge, "m") if payload in sure] == sure
    held = [beat.sources["h"] for beat in edge.received().beats if beat.sources["h"].waiting]
    assert held[2:] and {beat.listened for beat in held[2:]} == {0}

    alerts = follow(f"{name}.alerts")

    def told(rule):
        return [alert for alert in alerts.json() if alert["rule"] == rule]

    wait_for(lambda: told("data_lost") and len(told("spool_full")) == 2)
    assert [alert["state"] for alert in told("spool_full")] == ["firing", "resolved"]
    assert told("spool_full")[0]["labels"] == {"site": "n", "edge": "pi"}
    assert told("data_lost")[0]["values"]["count"] == lost
    assert not told("source_down")
    worker.kill()

    edge.process.restart().wait_for_output("is ready")
    wait_for(lambda: edge.status()["uplink"]["connected"] and said() == {"data_lost": lost})
    assert processes.run("status", "--edge", "--check", config=edge.file).returncode == 1


async def test_a_flood_over_tcp_waits_for_a_working_uplink(tmp_path):
    port, lines = free_port(), padded(0, 5000, 500)
    async with running(tmp_path, {"type": "tcp", "listen": port}, max_size="300kB") as source:
        await asyncio.to_thread(send, port, b"\n".join(lines))
        await eventually(lambda: source.store.count("received") == 5000)
    assert source.payloads == lines


async def test_a_queue_at_the_broker_passes_through_a_smaller_spool_in_order(tmp_path, mosquitto):
    sent, mqtt = padded(0, 900), {"type": "mqtt", "url": mosquitto.url, "topics": "t/#"}
    async with running(tmp_path, mqtt):
        pass
    await asyncio.to_thread(mosquitto.publish, "t/a", *sent)
    async with running(tmp_path, mqtt, max_size="200kB") as source:
        assert await source.until(sent[-1]) == sent


async def test_a_slow_uplink_keeps_nobody_waiting_for_a_full_spool(tmp_path, monkeypatch):
    monkeypatch.setattr("edge.store.Store.is_draining", True)  # Yet it never gets anywhere.
    monkeypatch.setattr("edge.store._SHIPMENT_S", 0.1)
    monkeypatch.setattr("edge.line._PATIENCE_S", 0.1)
    monkeypatch.setattr("tests.edge.harness.SourceUnderTest.deliver", lambda _: asyncio.sleep(0))
    port = free_port()
    async with running(tmp_path, {"type": "tcp", "listen": port}, max_size="300kB") as source:
        await asyncio.to_thread(send, port, b"\n".join(padded(0, 500)))
        await eventually(lambda: source.store.count("received") == 500)
        assert 0 < source.store.count("evicted") < 450
        assert not await source.line.try_to_store(source.line.message(b"x" * 50_000))


def test_drop_oldest_keeps_the_newest(edge, kafka_link):
    port, spool = free_port(), {"max_size": "200kB", "when_full": "drop_oldest"}
    kafka_link.cut()
    sources = {"h": {"type": "http", "listen": port}}
    edge = edge(sources, kafka={"servers": kafka_link.address}, edge={"spool": spool}).start()
    bodies = padded(0, 40, 10_000)
    assert {post(port, body) for body in bodies} == {200}
    kafka_link.mend()
    kept = edge.wait_for_payload(bodies[-1])
    assert kept == bodies[-len(kept) :]
    assert 0 < edge.received().count("evicted") == 40 - len(kept)
