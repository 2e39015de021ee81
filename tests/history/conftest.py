import uuid

import pytest

from app.history.trials import partition_engine
from app.project import load_project
from models.config.loader import Role
from models.outputs import Alert, to_json
from models.times import now_ms
from tests.history.depot import Depot, entries
from tests.support import free_port
from tests.support.packs import packed
from tests.support.processes import Processes, write_yaml
from tests.support.topics import create_topic, delete_topics, produce


@pytest.fixture(scope="session")
def depot(kafka, tmp_path_factory):
    """Its `worker` is stopped. `halfway` is a time between the two halves' arrival."""
    folder, name = tmp_path_factory.mktemp("depot"), f"t{uuid.uuid4().hex[:10]}"
    depot, everything = Depot(kafka, name, folder, f"127.0.0.1:{free_port()}"), list(entries())
    try:
        with Processes(folder) as depot.processes:
            depot.worker = depot.processes.worker(depot.config).wait_ready(depot.web)
            depot.settle()
            depot.ship(everything[:310])
            depot.settle()
            depot.early, depot.halfway = depot.live("alerts", "windows", "late"), now_ms()
            depot.ship(everything[310:])
            depot.settle()
            depot.worker.stop()
            depot.alerts = depot.live("alerts")
            depot.outputs = depot.live("alerts", "windows", "late")
            yield depot
    finally:
        delete_topics(kafka, name)


@pytest.fixture
def stored(kafka, name, tmp_path):
    """Writes packs, and the alerts that one rule makes of them. Gives the config and the alerts."""

    def store(rule, packs):
        (tmp_path / "known.csv").write_text("id\nghost\nother\n")
        sections = {
            "name": name,
            "kafka": {"servers": kafka, "partitions": 1},
            "sources": {"s": {"type": "tcp", "listen": "127.0.0.1:1"}},
            "lookups": {"known": {"file": "known.csv", "key": "id"}},
            "feeds": {"f": {"from": "s", "key": "id", "fields": {"id": "str", "n": "int"}}},
            "rules": {"r": {"from": "f"} | rule},
        }
        config = write_yaml(tmp_path / "one.yaml", sections)
        engine = partition_engine(load_project(config, Role.CLIENT).rules, 0, 1)
        alerts = [o for items in packs for o in engine.take(items) if isinstance(o, Alert)]
        for topic, records in {
            "readings": map(packed, packs),
            "alerts": map(to_json, alerts),
        }.items():
            create_topic(kafka, f"{name}.{topic}", 1)
            produce(kafka, f"{name}.{topic}", records)
        return config, alerts

    return store
