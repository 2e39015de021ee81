"""Meters whose feed has a fault, the sinks that it fills, and readers of those."""

import csv
import io
import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pyarrow.orc
import pyarrow.parquet
import pymysql

from feeds.formats import flowfile
from models.raw import SHIPMENT, Message, Shipment
from models.times import format_time, now_ms
from tests.history.depot import headwater
from tests.support.fleet import epoch_ms
from tests.support.mysql import MysqlClient
from tests.support.topics import produce

HOUR = 3_600_000
T0 = (now_ms() // (24 * HOUR) - 2) * 24 * HOUR + 20 * HOUR  # Midnight is four hours on.
KEYS = ("a", "=b", "c\n,")
FAULTY = {"fields": {"id": "str", "wh": "int"}, "set": {"kwh": "wh / 100"}}
MENDED = FAULTY | {"set": {"kwh": "wh / 1000"}}


def at(hours):
    return T0 + round(hours * HOUR)


def stretch(start, end):
    return "--from", format_time(at(start)), "--to", format_time(at(end))


def every_half_hour(start, end, keys=KEYS):
    return [(key, at(n / 2), 1000 * (n + 1)) for n in range(2 * start, 2 * end) for key in keys]


def hourly(readings):
    """Rows as `records` gives them. Each key's last window is open."""
    windows = defaultdict(Counter)
    for key, time, kwh in readings:
        windows[key][(time // HOUR + 1) * HOUR] += kwh
    return Counter(
        (key, *row) for key, rows in windows.items() for row in sorted(rows.items())[:-1]
    )


class Meters:
    def __init__(self, write_config, kafka, name, folder):
        self._write, self._kafka, self._name, self.folder = write_config, kafka, name, folder
        self._sequence = 0
        self.sinks, self.feeds, self.bucket = {}, {}, None

    def configure(self, feed):
        usual = {"from": "s", "match": "meter", "key": "id", "time": "ts"}
        total = {"window": {"tumbling": "1h"}, "compute": {"kwh": "sum(kwh)"}}
        self.config = self._write(
            {
                "edge": {"silent_after": "1h"},
                "sources": {"s": {"type": "mqtt", "url": "mqtt://127.0.0.1:1", "topics": ["#"]}},
                "feeds": {"meter": usual | feed} | self.feeds,
                "rules": {"hourly": {"from": "meter"} | total},
                "sinks": self.sinks,
            }
        )
        return self.config

    def send(self, readings, topic="meter"):
        self.send_objects([{"id": k, "ts": time, "wh": wh} for k, time, wh in readings], topic)

    def send_objects(self, objects, topic="meter"):
        now = now_ms()
        messages = [Message("s", now, 0, json.dumps(each).encode(), topic) for each in objects]
        shipment = Shipment("e", 1, self._sequence, messages, now, True, {}, {})
        produce(self._kafka, f"{self._name}.raw", [("e", SHIPMENT.encode(shipment))])
        self._sequence += len(messages)

    def replace(self, sink, *options, status=0):
        return headwater(self.config, "replay", "--replace", sink, *options, status=status)

    def records(self, name, value="kwh"):
        """Each record's key, time and value, with how often the sink holds it."""
        sink = self.sinks[name]
        if sink["type"] == "sql":
            rows = self.sql(
                sink["url"], f"SELECT key, time, {value} FROM {sink.get('table', name)}"
            )
        else:
            if "s3" in sink:
                self.bucket.copy_to(name, self.folder)
            files = (self.folder / (name if "s3" in sink else sink["path"])).glob("dt=*/*")
            rows = [row for file in files for row in _READERS[sink["format"]](file, value)]
        return Counter(
            (key, _ms(time), float(it)) for key, time, it in rows if it not in (None, "")
        )

    def sql(self, url, statement):
        try:
            if url.startswith("sqlite"):
                file = self.folder / url.removeprefix("sqlite:///")
                with closing(sqlite3.connect(file, 60, isolation_level=None)) as connection:
                    return connection.execute(statement).fetchall()
            if url.startswith("mysql"):
                with MysqlClient(url) as client:
                    return client.rows(statement)
            with psycopg.connect(url) as connection:
                cursor = connection.execute(statement)
                return cursor.fetchall() if cursor.description else []
        except (
            sqlite3.OperationalError,
            psycopg.ProgrammingError,
            pymysql.ProgrammingError,
        ) as error:
            raise AssertionError(str(error)) from None  # No worker has made the table yet.


def _ms(time):
    if isinstance(time, datetime) and not time.tzinfo:
        time = time.replace(tzinfo=UTC)
    return epoch_ms(time.isoformat() if isinstance(time, datetime) else time)


def _in_objects(objects, value):
    for it in objects:
        yield it["key"], it.get("time") or it["end"], (it.get("data") or it["values"]).get(value)


def _in_rows(rows, value):
    return [(row["key"].removeprefix("'"), row["time"], row.get(value)) for row in rows]


def _attributes(file):
    return [attributes for attributes, _ in flowfile.unpack(file.read_bytes())]


def _raw(file, _):
    key, time, kwh = file.read_text().rsplit(" ", 2)
    return [(key, format_time(int(time)), kwh)]


_READERS = {
    "jsonl": lambda file, it: _in_objects(map(json.loads, file.read_text().splitlines()), it),
    "csv": lambda file, it: _in_rows(csv.DictReader(io.StringIO(file.read_text())), it),
    "parquet": lambda file, it: _in_rows(pyarrow.parquet.ParquetFile(file).read().to_pylist(), it),
    "orc": lambda file, it: _in_rows(pyarrow.orc.read_table(file).to_pylist(), it),
    "flowfile": lambda file, it: _in_rows(_attributes(file), it),
    "raw": _raw,
}
