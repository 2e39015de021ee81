"""Topics that were made by hand or with a broker down, and producers that Kafka forgets."""

import asyncio
from contextlib import closing

import pytest
from confluent_kafka.admin import NewTopic

from app.demo.local.kafka import Broker
from clients.kafka import ensure_topics
from models.config import Config
from models.topics import Topics
from tests.sinks.receiver import Receiver
from tests.support import free_port, wait_for
from tests.support.brokers import cluster, kafka_tool
from tests.support.topics import admin_client, create_topic, produce, settings_of


def test_s24_a_worker_mends_topics_that_were_made_by_hand(fridges, processes, kafka, name, web):
    needed = {
        "rule-state": {"cleanup.policy": "compact", "segment.ms": "1234567"},
        "route-state": {"cleanup.policy": "compact", "max.message.bytes": str(64 * 2**20)},
        "raw": {"message.timestamp.type": "LogAppendTime", "retention.ms": str(30 * 86_400_000)},
        "alerts": {"cleanup.policy": "delete", "retention.ms": "86400000"},
        "readings": {"unclean.leader.election.enable": "false"},
        "in": {"cleanup.policy": "compact"},
    }
    by_hand = {
        "rule-state": {"segment.ms": "1234567"},
        "route-state": {"cleanup.policy": "compact,delete"},
        "alerts": {"cleanup.policy": "compact", "retention.ms": "86400000"},
        "readings": {"unclean.leader.election.enable": "true"},
        "in": {"cleanup.policy": "compact"},
    }
    for topic in needed:
        create_topic(kafka, f"{name}.{topic}", settings=by_hand.get(topic))

    processes.worker(fridges()).wait_ready(web)

    for topic, wanted in needed.items():
        found = settings_of(kafka, f"{name}.{topic}")
        assert {setting: found[setting] for setting in wanted} == wanted


def test_s24_an_edge_mends_its_topic_before_it_ships(write_config, processes, follow, kafka, name):
    create_topic(kafka, f"{name}.raw", settings={"cleanup.policy": "compact"})
    source = {"type": "tcp", "listen": f"127.0.0.1:{free_port()}"}

    processes.edge(write_config({"sources": {"line": source}, "edge": {"heartbeat": "200ms"}}))

    wait_for(follow(f"{name}.raw").records)
    found = settings_of(kafka, f"{name}.raw")
    assert (found["cleanup.policy"], found["message.timestamp.type"]) == ("delete", "LogAppendTime")


def test_s24_topics_get_three_copies_while_a_broker_is_down_and_fewer_are_refused(
    write_config, processes, tmp_path
):
    with cluster(tmp_path) as nodes:
        servers = ",".join(node.address for node in nodes[:2])
        admin = admin_client(servers)
        nodes[2].stop()
        wait_for(lambda: len(admin.list_topics(timeout=30).brokers) == 2)
        config = Config.model_validate({"name": "down", "kafka": {"servers": servers}})

        asyncio.run(ensure_topics(config.kafka, [Topics(config).actions]))

        made = wait_for(lambda: admin.list_topics(timeout=30).topics.get("down.actions"))
        assert len(made.partitions[0].replicas) == 3
        assert settings_of(servers, "down.actions")["min.insync.replicas"] == "2"

        admin.create_topics([NewTopic("lone.actions", 1, 1)])["lone.actions"].result()
        worker = processes.worker(write_config({"name": "lone", "kafka": {"servers": servers}}))

        assert worker.wait() == 2
        assert "the replication factor of lone.actions" in worker.output()


@pytest.fixture
def forgetful_kafka(tmp_path):
    settings = {
        "transactional.id.expiration.ms": 3000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 500,
    }
    broker = Broker(tmp_path / "kafka", sync=False, heap="256m", settings=settings).start()
    yield broker.address
    broker.kill()


def test_s26_the_first_alert_after_kafka_forgets_an_idle_producer_is_sent_once(
    fridges, processes, forgetful_kafka, name, web
):
    def has_forgotten_the_sink():
        return f"{name}-sink-pager-0" not in transactional_ids(forgetful_kafka)

    def raise_alert(key):
        produce(forgetful_kafka, f"{name}.in", [f'{{"id": "{key}", "temp": 9}}'])
        wait_for(lambda: key in [it.json["key"] for it in pager.requests])

    with closing(Receiver()) as pager:
        config = fridges(
            kafka={"servers": forgetful_kafka, "partitions": 1},
            rules={"warm": {"from": "fridge", "when": "temp > 8"}},
            sinks={"pager": {"type": "http", "from": "alerts", "url": pager.url}},
        )
        worker = processes.worker(config).wait_ready(web)
        raise_alert("a")
        wait_for(has_forgotten_the_sink)

        raise_alert("b")
        raise_alert("c")

        assert [it.json["key"] for it in pager.requests] == ["a", "b", "c"]
        assert "restarts from its last commit" not in worker.output()


def transactional_ids(servers):
    return kafka_tool("TransactionsCommand", "--bootstrap-server", servers, "list")
