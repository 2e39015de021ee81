"""The edge as a process, between real brokers, with things going wrong."""

import random
import resource
import threading
import time
import urllib.error
import urllib.request
from base64 import b64decode
from contextlib import contextmanager

import paho.mqtt.client as paho
import pytest
from confluent_kafka.admin import ConfigResource

from edge.uplink.pace import Pace
from feeds.intake.shipments import Intake, Run
from models.raw import SHIPMENT
from tests.edge.harness import send
from tests.support import free_port, wait_for
from tests.support.brokers import secure_broker
from tests.support.topics import admin_client, delete_topics, read_topic

QUICK = {"heartbeat": "200ms"}


def numbers(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def ledger(edge, source="s"):
    return edge.status()["sources"][source]


def post(port, body):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(f"http://127.0.0.1:{port}/", body, 60).status
    except urllib.error.HTTPError as refusal:
        return refusal.code


@contextmanager
def publishing(mosquitto):
    """Numbered messages, as fast as the broker takes them. Gives those sent so far."""
    sent, stop, client = [], threading.Event(), paho.Client(paho.CallbackAPIVersion.VERSION2)

    def publish():
        while not stop.wait(0.01):
            sent.extend(burst := numbers(len(sent), len(sent) + 20))
            [*_, last] = [client.publish("t/a", each, qos=1) for each in burst]
            last.wait_for_publish()

    client.connect(mosquitto.host, mosquitto.port)
    client.loop_start()
    (thread := threading.Thread(target=publish, daemon=True)).start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()
        client.disconnect()
        client.loop_stop()


def as_a_worker_takes(kafka, name):
    intake, payloads = Intake(), []
    for record in read_topic(kafka, f"{name}.raw"):
        shipment = SHIPMENT.decode(record.value())
        for run in intake.open(shipment, 0, record.offset(), record.timestamp()[1]):
            if isinstance(run, Run):
                payloads += [payload for payload, _ in run.messages]
                intake.count(shipment, run.source, len(run.messages), 0)
        assert intake.settle(shipment) is None
    return payloads


@pytest.mark.parametrize(
    ("version", "kills"), [("5", 5), ("3.1.1", 3), pytest.param("5", 60, marks=pytest.mark.chaos)]
)
def test_kill_9_under_load_loses_and_doubles_nothing(edge, mosquitto, kafka, name, version, kills):
    source = {"type": "mqtt", "url": mosquitto.url, "topics": "t/#", "version": version}
    edge = edge({"s": source}).start()
    generator = random.Random(kills)
    with publishing(mosquitto) as sent:
        for _ in range(kills):
            goal = ledger(edge)["received"] + generator.randrange(1, 1500)
            wait_for(lambda goal=goal: ledger(edge)["received"] >= goal)
            edge.process.restart()
    edge.wait_for_payload(sent[-1])
    assert edge.process.stop() == 0
    assert as_a_worker_takes(kafka, name) == sent
    assert [edge.received().count(fate) for fate in ("received", "delivered")] == [len(sent)] * 2
    assert (ledger(edge)["delivered"], ledger(edge)["spooled"]) == (len(sent), 0)


def test_f15_a_stalled_kafka_holds_back_no_ping_and_loses_nothing(edge, mosquitto, kafka_link):
    # Pings and Mosquitto's clock both go by whole seconds, so a shorter one is missed by chance.
    keepalive_s = 4
    source = {"type": "mqtt", "url": mosquitto.url, "topics": "t/#", "keepalive": f"{keepalive_s}s"}
    edge = edge({"s": source}, kafka={"servers": kafka_link.address}, edge=QUICK).start()
    edge.wait_for_beats()
    kafka_link.stall(replies_only=True)
    mosquitto.publish("t/a", *numbers(0, 250))
    three_keepalives_on = time.monotonic() + 3 * keepalive_s
    wait_for(lambda: "is not answering" in (edge.status()["uplink"]["problem"] or ""))
    wait_for(lambda: time.monotonic() > three_keepalives_on)
    assert ledger(edge)["spooled"] == 250
    assert "source s" not in edge.process.output()
    edge.process.kill()
    mosquitto.publish("t/a", *numbers(250, 500))
    kafka_link.mend()
    edge.process.start()
    assert edge.wait_for_payload(b"499") == numbers(0, 500)
    assert edge.received().repeats


def test_f17_garbage_uses_up_no_allowance(edge, mosquitto, processes, follow, name):
    source = {"type": "mqtt", "url": mosquitto.url, "topics": "t/#", "in_flight": 10}
    feed = {"from": "s", "format": "json", "key": "id", "fields": {"id": "str"}}
    edge = edge({"s": source}, feeds={"f": feed}).start()
    processes.worker(edge.file)
    mosquitto.publish("t/a", *[b"oops"] * 11, b'{"id": "a"}')
    readings, dead = follow(f"{name}.feed.f"), follow(f"{name}.dead")
    wait_for(lambda: readings.records() and len(dead.json()) >= 11)
    assert [record.key() for record in readings.records()] == [b"a"]
    assert [(b64decode(it["payload"]), bool(it["reason"])) for it in dead.json()] == [
        (b"oops", True)
    ] * 11


def test_f19_a_start_with_no_uplink_spools_and_then_makes_the_topic(edge, kafka_link, kafka, name):
    port, admin = free_port(), admin_client(kafka)
    kafka_link.cut()
    settings = {"id": "pi-1", "tags": {"site": "north"}, **QUICK}
    sources = {"s": {"type": "tcp", "listen": port}}
    edge = edge(sources, kafka={"servers": kafka_link.address}, edge=settings).start()
    send(port, b"\n".join(numbers(0, 10)))
    wait_for(lambda: "nothing listens there" in (edge.status()["uplink"]["problem"] or ""))
    wait_for(lambda: ledger(edge)["spooled"] == 10)
    kafka_link.mend()
    assert edge.wait_for_payload(b"9") == numbers(0, 10)
    wait_for(lambda: edge.status()["healthy"] and ledger(edge)["delivered"] == 10)
    assert {(it.edge, it.tags["site"]) for it in edge.received().shipments} == {("pi-1", "north")}
    assert {record.key() for record in read_topic(kafka, f"{name}.raw")} == {b"pi-1"}
    (described,) = admin.describe_configs([ConfigResource("topic", f"{name}.raw")]).values()
    assert described.result()["message.timestamp.type"].value == "LogAppendTime"
    assert edge.process.output().count("cannot reach Kafka") == 1


def test_a_deleted_topic_is_made_again_by_us_and_not_by_the_broker(edge, kafka, name):
    edge = edge({}, edge=QUICK).start()
    edge.wait_for_beats()
    delete_topics(kafka, name)
    edge.process.wait_for_output("delivering to Kafka again")
    (record, *_) = read_topic(kafka, f"{name}.raw", at_least=1)
    assert record.timestamp()[0] == 2  # LogAppendTime.


def test_a_large_payload_crosses_in_small_records(edge, kafka, name):
    port, image = free_port(), random.Random(1).randbytes(5_000_000)
    edge = edge({"s": {"type": "http", "listen": port}}).start()
    assert [post(port, body) for body in (b"before", image, b"after")] == [200] * 3
    edge.wait_for_payload(b"after")
    assert as_a_worker_takes(kafka, name) == [b"before", image, b"after"]
    assert max(len(record.value()) for record in read_topic(kafka, f"{name}.raw")) < 600_000


def test_a_full_disk_acknowledges_nothing_and_still_drains(edge, mosquitto, kafka_link):
    port = free_port()
    kafka_link.cut()
    sources = {
        "s": {"type": "http", "listen": port},
        "m": {"type": "mqtt", "url": mosquitto.url, "topics": "t/#"},
    }
    edge = edge(sources, kafka={"servers": kafka_link.address}, edge=QUICK).start()
    resource.prlimit(edge.process.pid, resource.RLIMIT_FSIZE, (400_000, 400_000))
    bodies = [each.ljust(20_000) for each in numbers(0, 30)]
    statuses = [post(port, body) for body in bodies]
    assert set(statuses) == {200, 503}
    mosquitto.publish("t/a", *(queued := [each.ljust(20_000) for each in numbers(30, 60)]))
    wait_for(lambda: "nothing is acknowledged" in (edge.status()["spool"]["problem"] or ""))
    assert ledger(edge, "m")["received"] == 0
    kafka_link.mend()
    accepted = [body for body, status in zip(bodies, statuses, strict=True) if status == 200]
    assert edge.wait_for_payload(queued[-1]) == accepted + queued
    wait_for(lambda: post(port, b"again") == 200 and edge.status()["healthy"])
    assert edge.received().count("evicted") == 0


def test_sasl_over_tls_and_a_wrong_password(tmp_path, write_config, processes, name):
    port = free_port()
    with secure_broker(tmp_path / "kafka") as (broker, section):
        password, section["auth"]["password"] = section["auth"]["password"], "${PASSWORD}"
        file = write_config({"kafka": section, "sources": {"s": {"type": "tcp", "listen": port}}})
        edge = processes.edge(file, {"PASSWORD": "hunter2"}).wait_for_output("is ready")
        edge.wait_for_output("it refused the password of 'fleet'")
        send(port, b"kept\n")
        assert edge.stop() == 0
        assert "hunter2" not in edge.output()
        processes.edge(file, {"PASSWORD": password})
        wait_for(lambda: as_a_worker_takes(broker.address, name) == [b"kept"])


def test_shipments_fit_a_slow_link_and_grow_on_a_fast_one():
    def cross(size, bytes_a_second):
        """Tries until it is through, and says how many tries that took."""
        tries = 1
        while size / bytes_a_second > pace.patience_s:
            pace.timed_out()
            tries += 1
        pace.crossed(size, size / bytes_a_second)
        return tries

    pace = Pace()
    for _ in range(10):
        cross(pace.shipment_bytes, 10**7)
    assert pace.shipment_bytes == 256 * 1024
    assert cross(256 * 1024, 1200) <= 5
    assert [cross(256 * 1024, 1200) for _ in range(5)] == [1] * 5
    assert pace.shipment_bytes == 8 * 1024
