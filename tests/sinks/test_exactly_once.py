"""The sql and files sinks, through real workers that are killed, paused and cut off."""

import json
import random
import signal
import threading
import time
from collections import Counter

import duckdb
import psycopg
import pyarrow.dataset
import pytest

from models.status import WORKER_STATUS
from tests.support import free_port, wait_for
from tests.support.mysql import MysqlClient
from tests.support.topics import create_topic, delete_topics, produce

T0 = 1_767_225_600
EXACT = ("table", "mysql", "parquet", "orc", "bucket")
TAKE_ALL = ("parquet", "bucket")


def is_poison(n):
    return n % 997 == 500


def message(n):
    """The table refuses this note, and ORC a time this late. Parquet takes both."""
    poison = {"note": "poison", "at": "9999-01-01T00:00:00Z"} if is_poison(n) else {}
    key = f"d{n % 20}"
    return key, json.dumps({"id": key, "n": n, "ts": T0 + 10 * n} | poison)


class Site:
    def __init__(self, kafka, name, postgres, mysql, bucket, folder, write_config):
        self.mysql, self.bucket = mysql, bucket
        self.kafka, self.name, self.postgres, self.folder = kafka, name, postgres, folder
        self.write_config = write_config
        self.sent = 0
        self._objects = {}
        create_topic(kafka, f"{name}.in")
        for connection in (psycopg.connect(postgres), MysqlClient(mysql)):
            with connection:
                connection.execute("CREATE TABLE t (n bigint, note text CHECK (note <> 'poison'))")

    def config(self, worker="w1", plugins=(), **roll):
        fields = {"id": "str", "n": "int", "note": "str", "at": "time"}
        feed = {"from": "in", "format": "json", "key": "id", "time": "ts", "fields": fields}
        files = {"type": "files", "from": "fridge", "max_age": "300ms", "max_size": "20kB"} | roll
        tree = {
            "worker": {"id": worker, "session_timeout": "6s"},
            "web": {"listen": f"127.0.0.1:{free_port()}"},
            "plugins": plugins,
            "sources": {"in": {"type": "kafka", "topic": f"{self.name}.in"}},
            "feeds": {"fridge": feed | {"topic": False, "max_ahead": False}},
            "sinks": {
                "table": {"type": "sql", "from": "fridge", "url": self.postgres, "table": "t"},
                "parquet": files | {"format": "parquet", "path": "parquet"},
                "orc": files | {"format": "orc", "path": "orc"},
                "mysql": {"type": "sql", "from": "fridge", "url": self.mysql, "table": "t"},
                "bucket": files
                | {"format": "jsonl", "max_size": "200kB"}
                | roll
                | self.bucket.section("out"),
            },
        }
        return self.write_config(tree, f"{worker}.yaml")

    def send(self, count):
        produce(self.kafka, f"{self.name}.in", map(message, range(self.sent, self.sent + count)))
        self.sent += count

    def stored(self, sink):
        if sink == "table":
            with psycopg.connect(self.postgres) as connection:
                return [n for (n,) in connection.execute("SELECT n FROM t")]
        if sink == "mysql":
            with MysqlClient(self.mysql) as client:
                return [n for (n,) in client.rows("SELECT n FROM t")]
        if sink == "bucket":
            names = [name for name in self.bucket.names("out") if not name.startswith(".")]
            for name in set(names) - self._objects.keys():
                lines = self.bucket.get(f"out/{name}").splitlines()
                self._objects[name] = [json.loads(line)["data"]["n"] for line in lines]
            return [n for name in names for n in self._objects[name]]
        if not any((self.folder / sink).rglob(f"*.{sink}")):
            return []
        dataset = pyarrow.dataset.dataset(self.folder / sink, format=sink)
        return dataset.to_table(["n"])["n"].to_pylist()

    def expected(self, sink, end=None):
        return [n for n in range(end or self.sent) if sink in TAKE_ALL or not is_poison(n)]

    def wait_for_progress(self, sink):
        before = len(self.stored(sink))
        wait_for(lambda: len(self.stored(sink)) > before, f"{sink} to grow")

    def wait_for_all_before(self, end):
        for sink in EXACT:
            wanted = set(self.expected(sink, end))
            wait_for(lambda s=sink, w=wanted: w <= set(self.stored(s)), f"all of {sink}")

    def assert_exact(self):
        self.wait_for_all_before(self.sent)
        for sink in EXACT:
            assert sorted(self.stored(sink)) == self.expected(sink), sink
        found = duckdb.sql(f"SELECT n FROM '{self.folder}/parquet/**/*.parquet' ORDER BY n")
        assert [n for (n,) in found.fetchall()] == self.expected("parquet")

    def assert_one_dead_letter_each(self, dead):
        count = sum(map(is_poison, range(self.sent)))
        wait_for(lambda: len({letter["id"] for letter in dead.json()}) >= 3 * count)
        sources = Counter(letter["source"] for letter in dead.json())
        assert sources == {"sink:table": count, "sink:mysql": count, "sink:orc": count}


@pytest.fixture
def site(kafka, name, postgres, mysql, bucket, tmp_path, write_config):
    return Site(kafka, name, postgres, mysql, bucket, tmp_path, write_config)


@pytest.fixture
def stop_traffic(site):
    """Messages flow until it is called."""
    stopped = threading.Event()

    def flow():
        while not stopped.wait(0.25):
            site.send(200)

    def stop():
        stopped.set()
        thread.join()

    thread = threading.Thread(target=flow)
    thread.start()
    yield stop
    stop()


@pytest.mark.parametrize("kills", [3, pytest.param(30, marks=pytest.mark.chaos)])
def test_every_record_is_stored_once_under_kills(site, processes, follow, stop_traffic, kills):
    worker = processes.worker(site.config())
    for _ in range(kills):
        site.wait_for_progress(random.choice(EXACT))
        worker.restart()
    stop_traffic()
    site.assert_exact()
    site.assert_one_dead_letter_each(follow(f"{site.name}.dead"))
    wait_for(lambda: not list(site.folder.glob("*/.headwater/*")), "staged files to be cleared")
    wait_for(lambda: not site.bucket.names("out/.headwater"), "staged objects to be cleared")


CRASHER = """
import os, pathlib, signal
from agents.sinks.files.folder import Folder
from agents.sinks.sql import SqlWriter
from clients.remote import S3Files

owner, name = {
    "rows stored": (SqlWriter, "_store"),
    "files staged": (Folder, "_stage"),
    "one file renamed": (pathlib.Path, "replace"),
    "one object copied": (S3Files, "copy"),
}[os.environ["CRASH_AFTER"]]
step, calls = getattr(owner, name), []

def step_then_crash(*arguments):
    calls.append(step(*arguments))
    if len(calls) >= 2:
        os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, step_then_crash)
"""


def test_a_crash_between_any_two_steps_repeats_and_loses_nothing(site, processes, follow):
    (site.folder / "crasher.py").write_text(CRASHER)
    config = site.config(plugins=["crasher.py"], partition="hour")
    for step in ("rows stored", "files staged", "one file renamed", "one object copied"):
        site.send(3000)
        assert processes.worker(config, env={"CRASH_AFTER": step}).wait() == -signal.SIGKILL
    processes.worker(site.config(partition="hour"))
    site.assert_exact()
    site.assert_one_dead_letter_each(follow(f"{site.name}.dead"))


@pytest.mark.parametrize("pauses", [1, pytest.param(6, marks=pytest.mark.chaos)])
def test_a_worker_that_wakes_from_a_pause_repeats_nothing(
    site, processes, follow, stop_traffic, pauses
):
    workers = [processes.worker(site.config("w1"))]
    site.wait_for_progress("orc")
    for turn in range(pauses):
        workers[turn % 2].pause()
        if len(workers) == 1:
            workers.append(processes.worker(site.config("w2")))
        site.wait_for_all_before(site.sent + 400)
        workers[turn % 2].resume()
        for sink in EXACT:
            site.wait_for_progress(sink)
    stop_traffic()
    site.assert_exact()
    site.assert_one_dead_letter_each(follow(f"{site.name}.dead"))


@pytest.mark.parametrize("wiped", ["", ".readings"])
def test_offsets_that_start_again_from_zero_lose_and_overwrite_nothing(site, processes, wiped):
    worker = processes.worker(site.config())
    for _ in range(3):
        site.send(100)
        site.assert_exact()
    assert worker.stop() == 0
    delete_topics(site.kafka, site.name + wiped)
    if not wiped:
        create_topic(site.kafka, f"{site.name}.in")
    site.send(100)
    worker.start()
    site.assert_exact()


def test_files_roll_by_size_and_a_clean_stop_finishes_the_rest(site, processes, follow):
    worker = processes.worker(site.config(max_age="1h", max_size="100kB"))
    site.send(10_000)
    wait_for(lambda: site.stored("parquet") and site.stored("orc"))
    site.send(10)
    wait_for(lambda: len(site.stored("table")) == len(site.expected("table")))
    seen = time.time() * 1000
    reports = follow(f"{site.name}.workers")

    def has_read_everything():
        status = WORKER_STATUS.decode(reports.records()[-1].value())
        return status.time > seen + 1000 and not any(task.lag for task in status.tasks)

    wait_for(has_read_everything)
    assert len(site.stored("parquet")) < site.sent
    assert worker.stop() == 0
    site.assert_exact()
