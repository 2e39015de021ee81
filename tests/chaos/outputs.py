"""Every output of the site, read without Headwater's code, beside what it should hold."""

import base64
import io
import json
import threading
from collections import Counter
from contextlib import ExitStack
from functools import partial

import fastavro
import psycopg

from tests.chaos.site import DRIVERS, EDGES, NAME, WORKERS
from tests.support import fleet
from tests.support.processes import get_json
from tests.support.topics import TopicReader

_SCHEMA = fastavro.parse_schema(fleet.SCHEMA)
# Or the reader's own minute of waiting for a lost broker would pass for Headwater's.
_IMPATIENT = {
    "socket.timeout.ms": 3_000,
    "socket.connection.setup.timeout.ms": 3_000,
    "topic.metadata.refresh.interval.ms": 2_000,
    "reconnect.backoff.max.ms": 500,
}
_ROWS = 'SELECT key, extract(epoch FROM time) * 1000, speed, "eventType" FROM trucks'


class _Arrivals:
    """Follows a topic that has a record for each reading, and counts them by stamp."""

    def __init__(self, reader, time_of):
        self._reader, self._time_of = reader, time_of
        self._by_time, self._counted = Counter(), 0
        self._lock = threading.Lock()

    def total(self):
        with self._lock:
            new = self._reader.records()[self._counted :]
            self._by_time.update(self._time_of(record.value()) for record in new)
            self._counted += len(new)
            return self._counted

    def has_reached(self, time):
        self.total()
        return self._by_time[time] >= DRIVERS


class Outputs(ExitStack):
    def __init__(self, site):
        super().__init__()
        self._site = site
        self.feed = _Arrivals(self.follow(f"{NAME}.feed.truck"), _avro_time)
        self._totals = _Arrivals(self.follow("totals"), lambda value: json.loads(value)["time"])
        self._files_seen, self._filed = set(), Counter()

    def checks_for(self, time):
        """For each stage, whether it has put out every driver's reading of that time."""
        return {
            "route": partial(self.feed.has_reached, time),
            "plugin": partial(self._totals.has_reached, time),
            "rules": partial(self._devices_have_reached, time),
            "sql": partial(self._table_has_reached, time),
            "files": partial(self._files_have_reached, time),
        }

    def differences(self, traffic):
        """Reads everything afresh. For each output that is wrong: how many are lost, and extra."""
        wanted = fleet.expected(traffic.trucks)
        results = fleet.Results(self.follow, NAME)
        totals = self.follow("totals").records()
        # The shop's own sink is checked by `told.unexplained`.
        dead = [it for it in self.follow(f"{NAME}.dead").json() if it["source"] != "sink:erp"]
        late = self.follow(f"{NAME}.late").json()
        pairs = {
            "sql": (wanted["feed"], [(k, int(t), s, e) for k, t, s, e in self._query(_ROWS)]),
            "files": (wanted["feed"], [row for file in self._files() for row in _rows_in(file)]),
            "plugin": (_running_totals(traffic.trucks), map(_as_total, totals)),
            "dead": (traffic.garbage, [base64.b64decode(it["payload"]).decode() for it in dead]),
            "late": ([], [str(it) for it in late if it["rule"] in fleet.RULES]),
            "built-in alerts": ([], map(str, self._baseless_alerts())),
        }
        counted = {name: (Counter(due), Counter(got)) for name, (due, got) in pairs.items()}
        return results.differences(wanted) | {
            name: {"lost": (due - got).total(), "extra": (got - due).total()}
            for name, (due, got) in counted.items()
            if due != got
        }

    def _baseless_alerts(self):
        possible = self._site.rules | self._site.possible_alerts
        return [it for it in self.follow(f"{NAME}.alerts").json() if it["rule"] not in possible]

    def follow(self, topic):
        return self.enter_context(TopicReader(self._site.servers, topic, _IMPATIENT))

    def _devices_have_reached(self, time):
        page = get_json(self._site.workers[WORKERS[0]].web, "/api/devices/truck?sort=time&limit=1")
        return page["total"] == DRIVERS and fleet.epoch_ms(page["items"][0]["time"]) >= time

    def _table_has_reached(self, time):
        try:
            return len(self._query(f"{_ROWS} WHERE time = to_timestamp({time / 1000})")) >= DRIVERS
        except psycopg.errors.UndefinedTable:
            return False

    def _query(self, text):
        with psycopg.connect(self._site.postgres.url()) as connection:
            return connection.execute(text).fetchall()

    def _files_have_reached(self, time):
        for file in self._files() - self._files_seen:
            self._files_seen.add(file)
            self._filed.update(row[1] for row in _rows_in(file))
        return self._filed[time] >= DRIVERS

    def _files(self):
        return set(self._site.folder.glob("archive/dt=*/*.jsonl"))


def settled_status(site):
    done = site.processes.run("status", config=site.config)
    assert done.returncode == 0, done.stdout + done.stderr
    status = json.loads(done.stdout)
    ledgers = ledger_in(status).values()
    assert not any(ledger.get("spooled") or ledger.get("waiting") for ledger in ledgers), ledgers
    return status


def ledger_in(status):
    edges = {it["edge"]: it["sources"][it["edge"]]["ledger"] for it in status["edges"]}
    return edges | {"truck": status["feeds"]["truck"]}


def expected_ledger(traffic):
    ledger = {}
    for edge, dead in zip(EDGES, (len(traffic.garbage), 0), strict=True):
        sent = traffic.messages[edge]
        ledger[edge] = dict.fromkeys(("filtered", "spooled", "evicted", "waiting", "expired"), 0)
        ledger[edge] |= {"received": sent, "delivered": sent, "taken": sent - dead, "dead": dead}
    kept, dropped = len(traffic.trucks), traffic.strangers
    ledger["truck"] = {"decoded": kept + dropped, "kept": kept, "dropped": dropped, "dead": 0}
    return ledger


def _avro_time(value):
    return fastavro.schemaless_reader(io.BytesIO(value[5:]), _SCHEMA)["eventTime"]


def _rows_in(file):
    for reading in map(json.loads, file.read_text().splitlines()):
        data = reading["data"]
        yield reading["key"], fleet.epoch_ms(reading["time"]), data["speed"], data["eventType"]


def _as_total(record):
    value = json.loads(record.value())
    return record.key().decode(), value["time"], value["total"]


def _running_totals(trucks):
    totals = Counter()
    for truck in trucks:
        totals[truck.driver] += truck.speed
        yield str(truck.driver), truck.time, totals[truck.driver]
