"""Topics that gain partitions, vanish or are made again, and a changed retention."""

import asyncio
import json
import shutil
import socket
import time
from contextlib import suppress

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from app.changes.retention import sort_by_author
from clients.kafka import OUTAGE, connected, new_producer
from clients.kafka.fetcher import Fetcher
from models.config.system import Kafka
from models.layout import KnownTopic
from models.raw import SHIPMENT, Message
from models.times import DAY_MS
from tests.support import free_port, wait_for, wait_until_equal
from tests.support.processes import is_ready
from tests.support.topics import (
    add_partitions,
    admin_client,
    create_topic,
    delete_topics,
    partition_counts,
    produce,
    read_json,
    read_topic,
    settings_of,
)

FIELDS = {"id": "str", "temp": "float"}
WARM = {"warm": {"from": "fridge", "when": "temp > 8"}}


def alerts_of(kafka, name, rule):
    return [alert for alert in read_json(kafka, f"{name}.alerts") if alert["rule"] == rule]


async def test_no_client_makes_a_topic_by_asking_for_it(kafka, name):
    settings = Kafka(servers=kafka)
    async with (
        connected(new_producer(settings), settings) as producer,
        connected(Fetcher(settings, lambda: 0).consumer, settings) as consumer,
    ):
        consumer.subscribe([f"{name}.read"])
        with suppress(*OUTAGE):
            await asyncio.wait_for(producer.send(f"{name}.written", b""), 0.5)
    create_topic(kafka, f"{name}.later")

    assert partition_counts(kafka, name) == {f"{name}.later": 2}


def test_a_source_that_gains_partitions_silences_no_device(
    fridges, processes, follow, kafka, name, web
):
    def report():
        produce(kafka, f"{name}.in", [(str(n), json.dumps({"id": str(n)})) for n in range(40)])
        sent.append(time.monotonic())
        return len(readings.records())

    sent, readings = [], follow(f"{name}.feed.fridge")
    rules = {"quiet": {"from": "fridge", "silent_for": "4s"}}
    processes.worker(fridges(rules=rules, edge={"heartbeat": "500ms"})).wait_ready(web)
    alerts = follow(f"{name}.alerts")
    assert alerts.json() == []
    wait_for(report)

    add_partitions(kafka, f"{name}.in", 7)
    grown = time.monotonic()
    wait_for(lambda: report() and sent[-1] > grown + 6)
    due = 40 * len(sent)
    wait_for(lambda: report() >= due)  # The devices go on, however long the worker takes.
    assert alerts.json() == []
    wait_for(lambda: len(readings.records()) == 40 * len(sent))

    wait_for(lambda: len(alerts_of(kafka, name, "quiet")) == 40, "their true silence")


@pytest.mark.parametrize("meanwhile", ["running", "stopped"])
def test_a_source_that_is_made_again_and_outgrows_its_offset_is_read_whole(
    meanwhile, fridges, send, processes, kafka, name, web
):
    worker = processes.worker(fridges()).wait_ready(web)
    send(*(("a", n, 1) for n in range(10)))
    read_topic(kafka, f"{name}.feed.fridge", at_least=10)
    if meanwhile == "stopped":
        worker.stop()

    delete_topics(kafka, f"{name}.in")
    create_topic(kafka, f"{name}.in")
    send(*(("a", n, 2) for n in range(10, 110)))
    if meanwhile == "stopped":
        worker.start()

    [loss] = wait_for(lambda: alerts_of(kafka, name, "data_lost"))
    assert loss["key"] == f"{name}.in"
    assert len(read_topic(kafka, f"{name}.feed.fridge", at_least=110)) == 110


def test_a_deleted_source_is_waited_for_and_not_made(fridges, send, processes, kafka, name, web):
    processes.worker(fridges(rules=WARM, problems={"after": "1s"})).wait_ready(web)

    delete_topics(kafka, f"{name}.in")
    wait_for(lambda: alerts_of(kafka, name, "source_down"))
    create_topic(kafka, f"{name}.in", partitions=3)
    send(("a", 0, 9))

    wait_for(lambda: alerts_of(kafka, name, "warm"))


def test_own_topics_that_vanish_are_made_again_properly(fridges, send, processes, kafka, name, web):
    source = {"type": "tcp", "listen": f"127.0.0.1:{free_port()}"}
    sources = {"line": source, "fridges": {"type": "kafka", "topic": f"{name}.in"}}
    config = fridges(sources=sources, rules=WARM, edge={"heartbeat": "200ms"})
    worker = processes.worker(config).wait_ready(web)
    processes.edge(config)
    read_topic(kafka, f"{name}.raw", at_least=1)
    counts = partition_counts(kafka, name)

    worker.pause()
    delete_topics(kafka, f"{name}.alerts")
    create_topic(kafka, f"{name}.alerts", partitions=1)  # As a broker does for somebody's reader.
    worker.resume()

    [loss] = wait_for(lambda: alerts_of(kafka, name, "data_lost"))
    assert loss["key"] == f"{name}.alerts"
    wait_until_equal(lambda: partition_counts(kafka, name), counts)
    wait_for(lambda: is_ready(web))

    delete_topics(kafka, name)

    wait_for(lambda: name in [it["key"] for it in alerts_of(kafka, name, "data_lost")])
    wait_until_equal(lambda: partition_counts(kafka, name), counts)
    assert settings_of(kafka, f"{name}.rule-state")["cleanup.policy"] == "compact"
    assert settings_of(kafka, f"{name}.raw")["message.timestamp.type"] == "LogAppendTime"
    send(("a", 0, 9))
    wait_for(lambda: alerts_of(kafka, name, "warm"))


def test_an_edge_that_made_its_topic_with_too_few_partitions_loses_nothing(
    write_config, processes, kafka, name, web
):
    def configure(partitions, file):
        feed = {"from": "line", "format": "json", "key": "id", "fields": FIELDS}
        tree = {
            "kafka": {"servers": kafka, "partitions": partitions},
            "edge": {"id": "harbour"},  # It is in partition 2 of 3, and in 3 of 5.
            "sources": {"line": {"type": "tcp", "listen": f"127.0.0.1:{port}"}},
            "feeds": {"fridge": feed},
        }
        return write_config(tree, file)

    def send(keys):
        with socket.create_connection(("127.0.0.1", port)) as line:
            line.sendall(b"".join(b'{"id": "a", "temp": %d}\n' % key for key in keys))

    def shipped():
        entries = (SHIPMENT.decode(it.value()).entries for it in read_topic(kafka, f"{name}.raw"))
        messages = (it for some in entries for it in some if isinstance(it, Message))
        return [json.loads(message.payload)["temp"] for message in messages]

    port = free_port()
    edge = processes.edge(configure(3, "edge.yaml")).wait_for_output("is ready")
    send(range(20))
    wait_for(lambda: 19 in shipped())
    edge.stop()

    config = configure(5, "headwater.yaml")
    processes.worker(config).wait_ready(web)
    edge.start().wait_for_output("is ready")
    send([20])

    assert len(read_topic(kafka, f"{name}.feed.fridge", at_least=21)) == 21
    assert partition_counts(kafka, name)[f"{name}.raw"] == 5
    assert read_json(kafka, f"{name}.alerts") == []


def test_stages_whose_state_is_deleted_repeat_no_history_and_their_incidents_resolve(
    fridges, send, processes, receiver, kafka, name, web
):
    def told():
        return [(it.json["key"], it.json["state"]) for it in receiver.requests]

    sinks = {"hook": {"type": "http", "from": "warm", "url": receiver.url}}
    worker = processes.worker(fridges(rules=WARM, sinks=sinks)).wait_ready(web)
    send(("over", 0, 9), ("over", 1, 1), ("open", 2, 9))
    wait_for(lambda: len(told()) == 3)
    worker.stop()

    for state in ("route", "rule", "sink-hook"):
        delete_topics(kafka, f"{name}.{state}-state")
    worker.start().wait_ready(web)
    send(("open", 3, 1))

    wait_for(lambda: ("open", "resolved") in told() and alerts_of(kafka, name, "data_lost"))
    assert len({it.json["id"] for it in receiver.requests if it.json["key"] == "open"}) == 1
    assert [state for key, state in told() if key == "over"] == ["firing", "resolved"]
    assert len(read_topic(kafka, f"{name}.feed.fridge")) == 4


@pytest.mark.chaos
def test_a_wiped_kafka_is_set_up_again_under_a_running_worker_and_edge(
    write_config, processes, own_kafka, name, web
):
    def send(key):
        with socket.create_connection(("127.0.0.1", port)) as line:
            line.sendall(b'{"id": "%b", "temp": 9}\n' % key)

    servers, port = own_kafka.address, free_port()
    tree = {
        "kafka": {"servers": servers, "partitions": 4},
        "sources": {"line": {"type": "tcp", "listen": f"127.0.0.1:{port}"}},
        "feeds": {"fridge": {"from": "line", "format": "json", "key": "id", "fields": FIELDS}},
        "rules": WARM,
    }
    config = write_config(tree)
    processes.worker(config).wait_ready(web)
    processes.edge(config).wait_for_output("is ready")
    assert processes.run("repartition", 6, config=config).returncode == 0
    send(b"before")
    wait_for(lambda: alerts_of(servers, name, "warm"))
    counts = partition_counts(servers, name)

    own_kafka.kill()
    send(b"meanwhile")
    shutil.rmtree(own_kafka.folder / "data")
    own_kafka.cluster_id = f"x{own_kafka.cluster_id[1:]}"
    own_kafka.start()

    wait_for(lambda: alerts_of(servers, name, "data_lost") and alerts_of(servers, name, "warm"))
    assert [alert["key"] for alert in alerts_of(servers, name, "warm")] == ["meanwhile"]
    assert partition_counts(servers, name) == counts


def test_a_changed_retention_is_applied_but_not_over_one_set_by_hand(
    fridges, processes, kafka, name, web
):
    def days(topic):
        return int(settings_of(kafka, f"{name}.{topic}")["retention.ms"]) / DAY_MS

    def keep(retention):
        return fridges(kafka={"servers": kafka, "partitions": 2, "retention": retention})

    old = Producer({"bootstrap.servers": kafka})
    processes.worker(keep("30d")).wait_ready(web)
    old.produce(f"{name}.late", b"{}", timestamp=int(time.time() * 1000) - 9 * DAY_MS)
    assert old.flush(30) == 0
    admin = admin_client(kafka)
    entry = ConfigEntry(
        "retention.ms", str(45 * DAY_MS), incremental_operation=AlterConfigOpType.SET
    )
    resource = ConfigResource("topic", f"{name}.dead", incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result()
    ours = ("raw", "readings", "alerts", "devices", "feed.fridge")

    keep("90d")
    wait_for(lambda: {days(topic) for topic in ours} == {90})
    edited = processes.folder / "next.yaml"
    edited.write_text(keep("90d").read_text().replace("90d", "7d"))
    assert "delete the history" in processes.run("plan", "--json", edited).stdout
    keep("7d")
    wait_for(lambda: {days(topic) for topic in ours} == {7})

    assert (days("dead"), days("in")) == (45, 30)


def test_a_retention_that_we_never_stored_is_raised_but_not_lowered():
    found, known = {"raw": 30, "dead": 45, "late": 10}, {"late": KnownTopic("", [10])}

    assert sort_by_author(90, found, known, made_with=30).due == ["late", "raw"]
    assert sort_by_author(7, found, known, made_with=30).due == ["late"]
