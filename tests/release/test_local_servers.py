"""The servers and links that the local stack, and every other test, stand on."""

import socket
import sys

import psycopg
import pytest
from confluent_kafka import KafkaException

from app.demo.local.child import Child
from app.demo.local.java import fetch_jars
from app.demo.local.kafka import Broker
from models.faults import UserError
from tests.support import free_port, wait_for
from tests.support.processes import family_of, survivors
from tests.support.topics import admin_client, create_topic, produce, read_topic


def test_a_child_ends_when_its_parent_is_killed(processes):
    parent = processes.spawn(
        sys.executable,
        "-uc",
        "from app.demo.local.child import Child; c = Child('nap', ['sleep', '600'], None);"
        "print(c.process.pid, 'started'); c.process.wait()",
    )
    child = family_of(int(parent.wait_for_output("started").output().split()[0]))
    assert survivors(child)
    parent.child.process.kill()
    wait_for(lambda: not survivors(child))


def test_a_child_that_fails_to_start_shows_its_log(tmp_path):
    child = Child("the shell", ["sh", "-c", "echo no room; exit 3"], tmp_path / "log")
    with pytest.raises(UserError, match=r"the shell stopped with status 3.*\n  no room"):
        child.wait_until(lambda: False)
    child.kill()


def test_a_taken_port_is_named(tmp_path):
    port = free_port()
    taken = pytest.raises(UserError, match=rf"127.0.0.1:{port}: address already in use; stop")
    with socket.create_server(("127.0.0.1", port)), taken:
        Broker(tmp_path, port).start()


def test_a_failed_download_is_explained_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HEADWATER_MAVEN_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UserError, match=r"(?s)cannot download logger .*Check the network"):
        fetch_jars("logger", "org.slf4j:slf4j-simple:1.7.36")
    assert not list((tmp_path / "headwater").iterdir())


def test_a_kafka_client_stays_behind_the_link(kafka, kafka_link, name):
    create_topic(kafka, name)
    produce(kafka_link.address, name, [(b"k", b"x" * 100_000)])
    assert kafka_link.bytes_up > 100_000
    kafka_link.cut()
    with pytest.raises(KafkaException):
        admin_client(kafka_link.address).list_topics(timeout=0.5)
    kafka_link.mend()
    assert [record.key() for record in read_topic(kafka_link.address, name)] == [b"k"]
    assert kafka_link.bytes_down > 100_000


def test_postgres_and_mosquitto_answer(postgres, mosquitto):
    with psycopg.connect(postgres) as connection:
        assert connection.execute("SELECT 6 * 7").fetchone() == (42,)
    mosquitto.restart("log_type all").publish("a/b", b"hello")
    wait_for(lambda: "'a/b'" in mosquitto.child.output())
