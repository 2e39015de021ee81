"""The other side of each type of sink, on loopback."""

import json
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil
import psycopg
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet
import pymysql
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from bench.wide.cases import Bench, once_a_run
from bench.wide.commands import event_times
from tests.support import wait_for
from tests.support.file_servers import Bucket, Minio
from tests.support.mysql import Mysql, MysqlClient
from tests.support.servers import Mosquitto, Postgres

_PLUGIN = """
from pathlib import Path

from app.plugin import sink


@sink("append")
class Append:
    def __init__(self, path):
        self.path = Path(path)

    async def write(self, events):
        with self.path.open("a") as file:
            file.writelines(f'"eventTime":{event.data["eventTime"]}\\n' for event in events)
"""


@dataclass(frozen=True)
class Receiver:
    sink: dict[str, Any]
    count: Callable[[], int]
    times: Callable[[], list[int]]  # The `eventTime` of everything that has come.
    cpu_s: Callable[[], float] = lambda: 0
    plugins: tuple[Path, ...] = ()


def _of_times(sink: dict[str, Any], times: Callable[[], list[int]], **more: Any) -> Receiver:
    return Receiver(sink, lambda: len(times()), times, **more)


@contextmanager
def files(kind: str, _: Bench, folder: Path) -> Iterator[Receiver]:
    tables = {
        "parquet": lambda file: pyarrow.parquet.ParquetFile(file).read(),
        "orc": pyarrow.orc.read_table,
        "csv": pyarrow.csv.read_csv,
    }

    @cache
    def read(file: Path) -> list[int]:
        if kind in tables:
            return tables[kind](str(file))["eventTime"].to_pylist()
        return [int(file.read_bytes())] if kind == "raw" else event_times(file.read_bytes())

    sink = {"type": "files", "format": kind, "path": folder, "max_age": "2s"}
    if kind == "raw":
        sink["content"] = "text"
    yield _of_times(sink, lambda: [time for file in folder.glob("dt=*/*") for time in read(file)])


@once_a_run
def _minio(bench: Bench) -> Minio:
    server = Minio(Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory())))
    bench.cleanup.callback(server.stop)
    return server.start()


@contextmanager
def bucket(kind: str, bench: Bench, folder: Path) -> Iterator[Receiver]:
    made, copied = Bucket(server := _minio(bench)), set()
    with files(kind, bench, folder) as local:

        def times() -> list[int]:
            for name in {it for it in made.names("out") if it.startswith("dt=")} - copied:
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(made.get(f"out/{name}"))
                copied.add(name)
            return local.times()

        sink = local.sink | made.section("out")
        yield _of_times(sink, times, cpu_s=lambda: _cpu_s(server.child.process.pid))


def _table(url: str, connection: Any, upsert: bool, cpu_s: Callable[[], float]) -> Receiver:
    table = f"t{uuid4().hex}"

    def count() -> int:
        with suppress(
            sqlite3.OperationalError, psycopg.errors.UndefinedTable, pymysql.ProgrammingError
        ):
            return connection.execute(f"SELECT count(*) FROM {table}").fetchall()[0][0]
        return 0

    def times() -> list[int]:
        return [time for [time] in connection.execute(f'SELECT "eventTime" FROM {table}')]

    # Upserting by time is the worst case: no two rows of a batch merge.
    sink = {"type": "sql", "url": url, "table": table, "upsert": ["eventTime"] if upsert else []}
    return Receiver(sink, count, times, cpu_s)


@contextmanager
def sqlite(_: Bench, folder: Path) -> Iterator[Receiver]:
    file = folder / "sink.db"
    with closing(sqlite3.connect(file)) as connection:
        yield _table(f"sqlite:///{file}", connection, upsert=False, cpu_s=lambda: 0)


@once_a_run
def _postgres_server(bench: Bench) -> Postgres:
    server = Postgres()
    bench.cleanup.callback(server.remove)
    return server.start(sync=True)


@contextmanager
def postgres(upsert: bool, bench: Bench, _: Path) -> Iterator[Receiver]:
    server = _postgres_server(bench)
    with psycopg.connect(server.url(), autocommit=True) as connection:

        def cpu_s() -> float:
            family = psutil.Process(server.child.process.pid).children()
            return sum(_cpu_s(it.pid) for it in family if it.pid != connection.info.backend_pid)

        yield _table(server.url(), connection, upsert, cpu_s)


@once_a_run
def _mysql_server(bench: Bench) -> Mysql:
    server = Mysql(Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory())))
    bench.cleanup.callback(server.stop)
    server.start(sync=True, awkward=False)
    with MysqlClient(server.url()) as client:
        client.execute("CREATE DATABASE bench")
    return server


@contextmanager
def mariadb(upsert: bool, bench: Bench, _: Path) -> Iterator[Receiver]:
    server = _mysql_server(bench)
    with MysqlClient(url := server.url("bench")) as client:
        yield _table(url, client, upsert, lambda: _cpu_s(server.child.process.pid))


@contextmanager
def _web_server(read: Callable[[bytes], list[int]]) -> Iterator[tuple[str, list[int], list[float]]]:
    """Its address, the times that it has been sent, and the CPU time of each request."""
    times: list[int] = []
    costs: list[float] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_one_request(self) -> None:
            before = time.thread_time()
            with suppress(ConnectionError):
                super().handle_one_request()
            costs.append(time.thread_time() - before)

        def do_POST(self) -> None:
            times.extend(read(self.rfile.read(int(self.headers["Content-Length"]))))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", times, costs
        finally:
            server.shutdown()


@contextmanager
def http(options: dict[str, Any], _: Bench, __: Path) -> Iterator[Receiver]:
    with _web_server(event_times) as (address, times, costs):
        sink = {"type": "http", "url": f"http://{address}/in"} | options
        yield _of_times(sink, lambda: times, cpu_s=lambda: sum(costs))


@contextmanager
def notify(_: Bench, __: Path) -> Iterator[Receiver]:
    with _web_server(lambda body: [int(json.loads(body)["message"])]) as (address, times, costs):
        sink = {"type": "notify", "url": f"json://{address}/in", "message": "{eventTime}"}
        yield _of_times(sink | {"digest": {"over": 10**6}}, lambda: times, cpu_s=lambda: sum(costs))


@contextmanager
def mqtt(_: Bench, folder: Path) -> Iterator[Receiver]:
    server = Mosquitto(folder, "persistence false").start()
    times: list[int] = []
    subscribed, client = threading.Event(), Client(CallbackAPIVersion.VERSION2)
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda _, __, message: times.extend(event_times(message.payload))
    try:
        client.connect(server.host, server.port)
        client.subscribe("trucks/#")
        client.loop_start()
        wait_for(subscribed.is_set)
        sink = {"type": "mqtt", "url": server.url, "topic": "trucks/{key}"}
        yield _of_times(sink, lambda: times, cpu_s=lambda: _cpu_s(server.child.process.pid))
    finally:
        client.disconnect()
        client.loop_stop()
        server.stop()


@contextmanager
def plugin(_: Bench, folder: Path) -> Iterator[Receiver]:
    code, file = folder / "append.py", folder / "appended"
    code.write_text(_PLUGIN)
    file.touch()
    yield Receiver(
        {"type": "append", "path": file},
        lambda: file.read_bytes().count(b"\n"),
        lambda: event_times(file.read_bytes()),
        plugins=(code,),
    )


def _cpu_s(pid: int) -> float:
    with suppress(psutil.NoSuchProcess):
        return sum(psutil.Process(pid).cpu_times()[:2])
    return 0
