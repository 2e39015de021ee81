"""Edges that share an id or a source."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support import wait_for

EDGE = {"id": "${ID:-a}", "heartbeat": "200ms", "spool": {"path": "${SPOOL:-a}.db"}}
SOON = {"after": "2s"}


def start(edge, processes, name, spool=None):
    process = processes.edge(edge.file, {"ID": name, "SPOOL": spool or name})
    return process.wait_for_output("is ready")


def conflicts(alerts):
    return [alert for alert in alerts.json() if alert["rule"] == "edge_conflict"]


def of(edge, source):
    return [message.payload for message in edge.received().messages if message.source == source]


def test_s16_two_edges_with_one_config_count_nothing_twice_and_say_so(
    edge, processes, mosquitto, follow, name, tmp_path
):
    def insert(number):
        with closing(sqlite3.connect(tmp_path / "db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY)")
            database.execute("INSERT INTO t VALUES (?)", [number])

    insert(1)
    sources = {
        "m": {"type": "mqtt", "url": mosquitto.url, "topics": "t/#"},
        "q": {"type": "sql", "url": "sqlite:///db", "table": "t", "cursor": "id", "every": "100ms"},
    }
    edge = edge(sources, edge=EDGE, problems=SOON)
    processes.worker(edge.file)
    first, _ = start(edge, processes, "a"), start(edge, processes, "b")
    mosquitto.publish("t/x", b"1")
    wait_for(lambda: of(edge, "m") and of(edge, "q"))
    edge.wait_for_beats(6)
    assert (of(edge, "m"), len(of(edge, "q"))) == ([b"1"], 1)

    alerts = follow(f"{name}.alerts")
    wait_for(lambda: {alert["key"] for alert in conflicts(alerts)} == {"m", "q"})
    assert all("`edges: [a]`" in alert["message"] for alert in conflicts(alerts))

    assert first.stop() == 0
    mosquitto.publish("t/x", b"2")
    insert(2)
    edge.wait_for_payload(b"2")  # Through the other edge, from the first one's session.
    first.start().wait_for_output("is ready")
    mosquitto.publish("t/x", b"3")
    wait_for(lambda: b"3" in of(edge, "m") and len(of(edge, "q")) >= 2)
    edge.wait_for_beats(6)
    assert of(edge, "m") == [b"1", b"2", b"3"]
    assert [json.loads(row)["id"] for row in of(edge, "q")] == [1, 2]


def test_s16_two_edges_with_one_id_are_a_conflict_and_a_restart_is_not(
    edge, processes, follow, name
):
    edge = edge({}, edge=EDGE, problems=SOON)
    processes.worker(edge.file)
    alerts, restarted = follow(f"{name}.alerts"), start(edge, processes, "alone")
    start(edge, processes, "twin", "one")
    clone = start(edge, processes, "twin", "two")
    restarted.restart().wait_for_output("is ready")
    wait_for(lambda: conflicts(alerts))
    clone.kill()
    wait_for(lambda: len(conflicts(alerts)) >= 2)
    told = [(alert["key"], alert["state"]) for alert in conflicts(alerts)]
    assert told == [("twin", "firing"), ("twin", "resolved")]


@pytest.mark.parametrize("own", ["broker", "topics"])
def test_edges_that_each_have_their_own_all_read(edge, processes, mosquitto, proxy, own):
    source = {"type": "mqtt", "url": "mqtt://${BROKER:-localhost}"}
    edge = edge({"m": source | {"topics": "${TOPIC:-t}"}}, edge=EDGE)
    for name in "ab":
        broker = proxy(mosquitto.address).address if own == "broker" else mosquitto.address
        env = {
            "ID": name,
            "SPOOL": name,
            "BROKER": broker,
            "TOPIC": name if own == "topics" else "a",
        }
        processes.edge(edge.file, env).wait_for_output("is ready")
    mosquitto.publish("a", b"x")
    mosquitto.publish("b", b"x")
    edge.wait_for_messages(2)
    assert {it.edge for it in edge.received().shipments if it.ledgers[it.epoch]} == {"a", "b"}
