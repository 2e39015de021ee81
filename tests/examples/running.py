"""An example that is running, seen from outside."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support import free_port, wait_for
from tests.support.processes import get_json
from tests.support.topics import read_json, read_topic


def example(name):
    return pytest.mark.parametrize("demo", [name], indirect=True)


def read_avro(servers, registry, topic, at_least=1):
    """(key, record) pairs, as Confluent's own deserializer gives them."""
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry}))
    context = SerializationContext(topic, MessageField.VALUE)
    records = read_topic(servers, topic, at_least)
    return [(record.key().decode(), deserialize(record.value(), context)) for record in records]


def matching(objects, **wanted):
    return [found for found in objects if wanted.items() <= found.items()]


class Demo:
    def __init__(self, processes, name, kafka):
        self.processes, self.name, self.kafka = processes, name, kafka
        self.folder, port = processes.folder / name, free_port()
        self.web = f"127.0.0.1:{port}"
        self.data = self.folder / "data" / name
        self.means_to_show = set()  # Built-in alerts.
        options = ("--port", port, "--data", self.folder, "--kafka", kafka)
        self.process = processes.headwater("demo", name, *options)

    def alerts(self, **wanted):
        return matching(read_json(self.kafka, f"{self.name}.alerts"), **wanted)

    def alert(self, rule, **wanted):
        """The first such alert, once there is one."""
        return self.wait(lambda: self.alerts(rule=rule, **wanted), f"{rule} {wanted}")[0]

    def rows(self, rule, **wanted):
        return matching(read_json(self.kafka, f"{self.name}.windows"), rule=rule, **wanted)

    def dead(self):
        return read_json(self.kafka, f"{self.name}.dead")

    def records(self, topic, at_least=1):
        pairs = read_avro(self.kafka, f"http://{self.web}/registry", topic, at_least)
        return [record for _, record in pairs]

    def feed(self, feed, at_least=1):
        return self.records(f"{self.name}.feed.{feed}", at_least)

    def posts(self, path):
        """What the simulator's web service at `path` has been sent."""
        files = (self.folder / f"{self.name}.yaml", *self.folder.glob(f"{self.name}/*.csv"))
        config = "".join(file.read_text() for file in files)
        address = re.search(rf"(127\.0\.0\.1:\d+){path}", config)[1]
        return [json.loads(p["body"]) for p in matching(get_json(address, "/received"), path=path)]

    def files(self, pattern):
        return self.wait(lambda: sorted(self.data.glob(pattern)), pattern)

    def query(self, database, sql):
        """No rows, until the table exists."""
        with closing(sqlite3.connect(self.data / database)) as connection:
            try:
                return connection.execute(sql).fetchall()
            except sqlite3.OperationalError:
                return []

    def wait(self, condition, what=""):
        return wait_for(lambda: self.process.child.check() or condition(), what, timeout=180)
