"""Sparkplug through a real broker, edge and worker."""

from confluent_kafka import TopicPartition
from paho.mqtt.publish import single

from models.times import format_time, now_ms
from tests.support import protobuf as pb
from tests.support.processes import json_lines
from tests.support.protobuf import bd_seq, metric, payload
from tests.support.topics import admin_client, read_topic
from tests.support.waiting import wait_for


def test_aliases_survive_a_kill_and_the_loss_of_their_birth_from_history(
    write_config, processes, follow, name, web, mosquitto, kafka
):
    config = write_config(
        {
            "sources": {"mq": {"type": "mqtt", "url": mosquitto.url, "topics": "spBv1.0/#"}},
            "feeds": {"plant": {"from": "mq", "format": "sparkplug", "fields": {"temp": "int"}}},
            "rules": {
                "cold": {"from": "plant", "when": "temp < 0"},
                "offline": {"from": "plant", "when": "not online"},
            },
        }
    )
    processes.edge(config)
    worker = processes.worker(config).wait_ready(web)
    written, alerts = follow(f"{name}.feed.plant"), follow(f"{name}.alerts")

    def publish(kind, seq, *metrics):
        content = payload(now_ms(), seq, *metrics)
        single(f"spBv1.0/mill/{kind}/n1", content, 1, hostname=mosquitto.host, port=mosquitto.port)

    def replayed(*options):
        done = processes.run("replay", "--json", "--from-raw", *options, config=config)
        assert done.returncode == 0, done.stdout + done.stderr
        return [each["id"] for each in json_lines(done.stdout) if each["type"] == "alert"]

    born = bd_seq(0), metric("temp", 7, pb.INT8, int_value=4)
    wait_for(lambda: written.records() or publish("NBIRTH", 0, *born), "a birth")
    publish("NDATA", 1, metric(alias=7, int_value=2**8 - 1))
    wait_for(alerts.json)
    publish("NDATA", 2, metric(alias=7, int_value=3))
    wait_for(lambda: len(alerts.json()) == 2)
    before = read_topic(kafka, f"{name}.raw")
    partition, offset = before[-1].partition(), before[-1].offset() + 1
    since = format_time(before[-1].timestamp()[1] + 1)

    worker.restart()
    publish("NDATA", 3, metric(alias=7, int_value=2**8 - 18))
    wait_for(lambda: len(alerts.json()) == 3)
    assert alerts.json()[-1]["values"]["temp"] == -18
    live = [alert["id"] for alert in alerts.json()]
    assert replayed() == live
    assert replayed("--from", since, "--warm", "0") == live[2:]
    admin = admin_client(kafka)
    for done in admin.delete_records([TopicPartition(f"{name}.raw", partition, offset)]).values():
        done.result()
    assert replayed() == live[2:]

    publish("NDEATH", None, bd_seq(0))
    wait_for(lambda: alerts.json()[-1]["rule"] == "offline")
    assert read_topic(kafka, f"{name}.dead") == []
