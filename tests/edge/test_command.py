"""`headwater edge`: starting, stopping, heartbeats, filters and its own endpoints."""

import json
import subprocess
import time
import urllib.error
from itertools import pairwise
from pathlib import Path

import pytest

from app.cli.edge_status import print_edge_status
from models.config.loader import Role, load_config
from models.faults import ConfigError
from tests.edge.harness import send
from tests.support import free_port, needs, wait_for
from tests.support.processes import http_get

QUICK = {"heartbeat": "200ms"}


@pytest.fixture
def port():
    return free_port()


def test_a_quiet_run_a_second_edge_and_a_clean_stop(edge, port, processes, capsys, monkeypatch):
    elsewhere = {"type": "poll", "url": "${UNSET}", "edges": ["other"]}
    edge = edge({"s": {"type": "tcp", "listen": port}, "far": elsewhere}).start()
    edge.wait_for_beats()
    second = processes.run("edge", config=edge.file)
    assert (second.returncode, "another edge is using" in second.stderr) == (2, True)
    maps = Path(f"/proc/{edge.process.pid}/maps").read_text()
    assert not [heavy for heavy in ("faust", "aiohttp", "fastavro", "psycopg") if heavy in maps]
    send(port, b"last\n")
    assert edge.process.stop() == 0
    wait_for(lambda: edge.received().beats[-1].sources["s"].problem == "the edge was stopped")
    assert edge.received().payloads == [b"last"]
    assert [line.split()[1] for line in edge.process.output().splitlines()] == ["info"]
    status = processes.run("status", "--edge", config=edge.file)
    assert json.loads(status.stdout)["sources"]["s"]["delivered"] == 1
    monkeypatch.setattr("app.cli.edge_status.wants_json", lambda _: False)
    print_edge_status(edge.status(), as_json=False)
    assert "0 messages wait" in capsys.readouterr().out


def test_a_variable_that_its_own_source_needs_must_be_set(write_config, processes):
    file = write_config({"sources": {"s": {"type": "poll", "url": "${UNSET}"}}})
    result = processes.run("edge", config=file)
    assert result.returncode == 2
    assert "sources.s.url: the environment variable UNSET is not set" in result.stderr


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("{type: http, listen: '0.0.0.0:80'}", "add `auth`, or `open: true`"),
        ("{type: http, listen: 80, auth: {username: a}}", "add the other"),
        ("{type: tcp, listen: 80, tls: true}", "add tls.cert"),
        ("{type: tcp, listen: 80, max_size: 1GB}", "at most 32MiB"),
        ("{type: mqtt, url: 'u:hunter2@host', topics: a}", "write it like mqtt://"),
        ("{type: mqtt, url: 'mqtt://host', topics: 'a/#/b'}", "not an MQTT topic filter"),
        ("{type: file, path: a, tail: true, after: delete}", "remove `after` or `tail`"),
    ],
)
def test_a_bad_source_is_told_the_way_out(tmp_path, source, remedy):
    (file := tmp_path / "headwater.yaml").write_text(f"sources:\n  s: {source}\n")
    with pytest.raises(ConfigError, match=remedy) as refusal:
        load_config(file, Role.EDGE)
    assert "yaml:2" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_listening_time_is_exact_and_leaves_out_a_pause_and_a_lost_broker(edge, port):
    sources = {
        "s": {"type": "tcp", "listen": port},
        "m": {"type": "mqtt", "url": f"mqtt://127.0.0.1:{free_port()}", "topics": "t"},
    }
    edge = edge(sources, edge=QUICK).start(ready=False)
    edge.wait_for_beats(3)
    send(port, b"a\n")
    (message,) = edge.wait_for_messages(1)
    edge.process.pause()
    time.sleep(2)  # The pause itself.
    edge.process.resume()
    edge.wait_for_beats(3)
    assert edge.process.stop() == 0
    beats = [beat for beat in edge.received().beats if not beat.sources["s"].problem]
    steps = [(b.time - a.time, b.sources["s"].listened) for a, b in pairwise(beats)]
    assert max(steps)[0] >= 2000
    assert max(steps)[1] <= max(steps)[0] - 2000
    assert all(passed == listened for passed, listened in steps if passed <= 1000)
    before = max(beat.time for beat in beats if beat.time + message.listened <= message.received)
    assert before + message.listened == message.received or message.received - before > 1000
    assert {beat.sources["m"].listened for beat in beats} == {0}
    assert "nothing listens there" in beats[-1].sources["m"].problem


def test_a_backlog_is_restated_when_the_wall_clock_steps(edge, port, kafka_link, tmp_path):
    (offset := tmp_path / "offset").write_text("-3600")
    faked = {
        "LD_PRELOAD": needs("libfaketime"),
        "FAKETIME_TIMESTAMP_FILE": offset,
        "FAKETIME_NO_CACHE": 1,
        "FAKETIME_DONT_FAKE_MONOTONIC": 1,
    }
    kafka_link.cut()
    sources = {"s": {"type": "tcp", "listen": port, "max_size": "2MB"}}
    edge = edge(sources, kafka={"servers": kafka_link.address}, edge=QUICK).start(faked)
    before = time.time() * 1000
    send(port, b"small\n" + b"x" * 600_000)
    wait_for(lambda: edge.status()["spool"]["messages"] == 2)
    after = time.time() * 1000
    (tmp_path / "stepped").write_text("+0")
    (tmp_path / "stepped").replace(offset)
    kafka_link.mend()
    assert [before - 5 <= it.received <= after + 5 for it in edge.wait_for_messages(2)] == [1, 1]
    assert all(before - 120_000 < beat.time for beat in edge.received().beats)
    assert max(beat.sources["s"].listened for beat in edge.received().beats) < 60_000


def test_edge_filter_follows_a_lookup_that_appears_and_changes(edge, port, tmp_path):
    def readings(*temps):
        return [b'{"id":"a","temp":%d}' % temp for temp in temps]

    def passes(temp):
        before = len(edge.received().messages)
        send(port, b"\n".join(readings(temp, 99)))
        wait_for(lambda: readings(99)[0] in edge.received().payloads[before:])
        return len(edge.received().messages) == before + 2

    feed = {
        "from": "s",
        "format": "json",
        "key": "id",
        "fields": {"id": "str", "temp": "float"},
        "enrich": {"limit": {"lookup": "limits", "by": "id"}},
        "edge_filter": "temp > limit.max",
    }
    lookup = {"file": "limits.csv", "key": "id", "fields": {"max": "float"}, "every": "100ms"}
    edge = edge(
        {"s": {"type": "tcp", "listen": port}}, feeds={"f": feed}, lookups={"limits": lookup}
    ).start()
    assert passes(5)
    (tmp_path / "limits.csv").write_text("id,max\na,8\n")
    wait_for(lambda: not passes(5))
    assert passes(9)
    (tmp_path / "limits.csv").write_text("id,max\na,20\n")
    wait_for(lambda: not passes(9))
    send(port, b"garbage\n")
    edge.wait_for_payload(b"garbage")
    kafka = edge.received()
    assert (kafka.count("filtered"), kafka.count("received")) == (2, len(kafka.messages) + 2)


def test_metrics_pass_promtool_and_ready_means_subscribed(edge, mosquitto):
    address = f"127.0.0.1:{free_port()}"
    mosquitto.stop()
    source = {"type": "mqtt", "url": mosquitto.url, "topics": "t/#"}
    edge = edge({"s": source}, edge={"listen": address}).start(ready=False)
    wait_for(lambda: http_get(address, "/healthz"))
    with pytest.raises(urllib.error.HTTPError, match="503"):
        http_get(address, "/readyz")
    mosquitto.start()
    wait_for(lambda: http_get(address, "/readyz"))
    mosquitto.publish("t/device-17", b"a")
    delivered = b'headwater_edge_delivered_messages_total{source="s"} 1.0'
    wait_for(lambda: delivered in http_get(address, "/metrics"))
    metrics = http_get(address, "/metrics")
    assert b"device-17" not in metrics
    subprocess.run([needs("promtool"), "check", "metrics"], input=metrics, check=True)
