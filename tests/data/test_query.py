import asyncio
import csv
import io
import re
import shlex
import zipfile
from datetime import UTC, datetime, timedelta

import psutil
import pyarrow.orc
import pytest

from agents.sinks.interface import Event
from agents.sinks.plan import plan_sink
from app.project import load_project
from clients.actions import write_actions
from models.actions import Ack
from models.config.loader import Role
from models.outputs import Alert, Dead, WindowRow
from models.readings import Meta, Reading
from models.times import format_time, to_datetime, to_ms
from tests.data.making import FORMATS, Installation, export
from tests.support import wait_for
from tests.support.needs import ROOT, sample
from tests.support.packs import packed
from tests.support.processes import json_lines
from tests.support.routing import T0, Routing, message

CONFIG = """
    sources: {line: {type: tcp, listen: "127.0.0.1:1"}}
    feeds:
      fridge: {from: line, key: id, time: ts, fields: {id: str, temp: float, photo: bytes}}
    rules:
      too_warm: {from: fridge, when: temp > 8, track: {peak: max(temp)}}
      stats: {from: fridge, window: {tumbling: 1m}, compute: {mean: mean(temp)}}
      trend: {from: fridge, window: {last: 3}, compute: {mean: mean(temp)}}
"""
META = Meta("shop", "line", T0, T0, attributes={"a": "b"})
READINGS = [
    Reading("fridge", "=a", T0, {"id": "=a", "temp": 4.5, "photo": b"\0"}, META),
    Reading("fridge", "007", T0 + 1, {"id": "007", "temp": None, "photo": None}, META, ("x",)),
]
MINUTE = 60_000


def documented(containing):
    """The arguments of a command in the manual."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)
    return shlex.split(next(block for block in blocks if containing in block))[1:]


def alert(id_, key, since, state="firing", minutes=0, **values):
    time, words = since + minutes * MINUTE, {"severity": "warning", "message": f"is {state}"}
    times = {"time": time, "since": since, "delay_ms": 0}
    return Alert(
        id=id_, rule="too_warm", key=key, state=state, values=values, labels={}, **times, **words
    )


def row(id_, revision, mean):
    span = {"start": T0, "end": T0 + MINUTE}
    return WindowRow(
        id=id_, rule="stats", key=id_, revision=revision, values={"mean": mean}, **span
    )


@pytest.fixture
def shop(write_config):
    return Installation(write_config(CONFIG))


@pytest.fixture
def rows(run):
    def query(*arguments, **options):
        printed = json_lines(run("query", *arguments, **options).stdout)
        return [tuple(each.values()) for each in printed]

    return query


def test_the_ten_windiest_stations_in_a_noaa_zip(run, tmp_path):
    (tmp_path / "all_xml.zip").symlink_to(archive := sample("noaa/all_xml_2011-03-09.zip"))
    winds = set()
    with zipfile.ZipFile(archive) as files:
        for text in (files.read(name).decode("latin-1") for name in files.namelist()):
            if wind := re.search(r"<wind_mph>\s*([\d.]+)", text):
                winds.add((-float(wind[1]), re.search(r"<station_id>(\w+)", text)[1]))
    found = json_lines(run(*documented("all_xml.zip")).stdout)
    assert [(-it["wind_mph"], it["station_id"]) for it in found] == sorted(winds)[:10]


def test_last_months_excursions_per_fridge(shop, run, rows):
    this_month = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    then, now = to_ms(this_month - timedelta(days=3)), to_ms(this_month)
    shop.write(
        shop.topics.alerts,
        alert("1", "a", then, minutes=5, peak=9.0),
        alert("2", "b", then + 1, peak=8.5),
        alert("1", "a", then, "resolved", 30, peak=12.5),
        alert("3", "a", then + 60 * MINUTE, "resolved", 15, peak=10.0),
        alert("4", "a", now, peak=99.0),
    )
    ack = Ack(alert="1", by="ann", why="door", time=then + 9 * MINUTE, until=then + 10 * MINUTE)
    asyncio.run(write_actions(shop.config, [ack]))
    assert json_lines(run(*documented("incidents"), "-c", shop.file).stdout) == [
        {"fridge": "a", "excursions": 2, "minutes": 45.0, "peak": 12.5},
        {"fridge": "b", "excursions": 1, "minutes": None, "peak": 8.5},
    ]
    sql = "SELECT since, fired, until, acked_by, message, values FROM incidents WHERE id = '1'"
    times = (format_time(then + minutes * MINUTE) for minutes in (0, 5, 30))
    assert rows(sql, "-c", shop.file) == [(*times, "ann", "is firing", {"peak": 12.5})]
    assert rows("SELECT max(values.peak) FROM too_warm", "-c", shop.file) == [(99.0,)]


def test_feeds_windows_and_dead_letters(shop, run, rows):
    edited = Reading("fridge", "old", T0, {"temp": "warm"}, META)
    copy = Reading("fridge", "site", T0, READINGS[0].data, META, group="by")
    shop.write(shop.topics.readings, packed([*READINGS, copy]), packed([edited]))
    shop.write(shop.topics.windows, row("=a", 0, 1.0), row("007", 0, 5.0), row("=a", 1, 2.0))
    shop.write(shop.topics.dead, Dead(id="d", source="line", reason="bad", payload=b"hi"))

    def query(sql, *more):
        return rows(sql, *more, "-c", shop.file)

    assert query("FROM Fridge") == [
        ("=a", format_time(T0), None, "=a", 4.5, "AA=="),
        ("007", format_time(T0 + 1), "x", "007", None, None),
        ("old", format_time(T0), None, None, None, None),
    ]
    assert query("SELECT key FROM fridge", "--from", "1") == [("old",)]
    assert query("SELECT DISTINCT meta.edge, meta.attributes->>'a' FROM fridge") == [("shop", "b")]
    assert query("SELECT data->>'temp' FROM readings WHERE key = 'old'") == [("warm",)]
    joined = 'SELECT key, mean, "end" - start FROM stats JOIN fridge USING (key) ORDER BY mean'
    assert query(joined) == [("=a", 2.0, 60.0), ("007", 5.0, 60.0)]
    assert query("SELECT count(*) FROM windows a, windows b") == [(4,)]
    assert query("SELECT decode(payload), redriven FROM dead") == [("hi", None)]
    assert query("FROM raw") == query("FROM incidents") == []
    assert "`topic`" in run("query", "FROM trend", "-c", shop.file, status=2).stderr
    assert "did you mean" in run("query", "FROM frige", "-c", shop.file, status=2).stderr


@pytest.mark.parametrize("in_bucket", [False, True])
@pytest.mark.parametrize("format_", ["parquet", "orc", "csv", "jsonl", "flowfile"])
def test_an_archive_is_read_with_no_kafka(format_, in_bucket, tmp_path, rows, bucket):
    # Kafka's port is closed, so this also shows that no other table is read.
    place = bucket.section("kept [1]") if in_bucket else {"path": "kept [1]"}
    sink = {"type": "files", "from": "fridge", "format": format_} | place
    config = tmp_path / "h.yaml"
    config.write_text(
        f"{CONFIG}\n    kafka: {{servers: '127.0.0.1:1'}}\n    sinks: {{kept: {sink}}}"
    )
    assert rows("SELECT count(*) AS alerts FROM kept", "-c", config) == [(0,)]
    project = load_project(config, Role.WORKER)
    folder = plan_sink("kept", project.config, project.feeds.shapes, project.extensions).build()
    readings = READINGS[:1] if format_ == "flowfile" else READINGS

    async def archive():
        for name in ("published", "staged"):
            await folder.write(
                [Event(it, None, "log", "t", 0, n, 0) for n, it in enumerate(readings)]
            )
            await folder.stage(name)
        await folder.publish("published")

    asyncio.run(archive())
    if format_ == "flowfile":
        found = rows("SELECT key, time, attributes->>'temp', content FROM kept", "-c", config)
        assert found == [("=a", format_time(T0), "4.5", "AA==")]
        return
    assert rows("SELECT key, time, temp, photo, flags FROM kept", "-c", config) == [
        ("=a", format_time(T0), 4.5, "AA==", None),
        ("007", format_time(T0 + 1), None, None, "x"),
    ]
    later = ("--from", format_time(T0 + 1))
    assert rows("SELECT key FROM archive", *later, "-c", config) == [("007",)]
    if in_bucket:  # A day outside the range is not even downloaded.
        bucket.put(f"kept [1]/dt=2001-01-01/damaged.{format_}", b"\xff")
        assert rows("SELECT key FROM archive", *later, "-c", config) == [("007",)]
    elif format_ == "orc":  # As release 0.1.0 wrote its times.
        zoned = pyarrow.table({"key": ["old"], "time": [to_datetime(T0 + 2)]})
        pyarrow.orc.write_table(zoned, next(tmp_path.glob("kept*/dt=*")) / "old.orc")
        found = rows("SELECT time FROM kept ORDER BY time", *later, "-c", config)
        assert found == [(format_time(T0 + 1),), (format_time(T0 + 2),)]


def test_loose_files(tmp_path, run, rows):
    (tmp_path / "h.yaml").write_text(CONFIG)
    (tmp_path / "sites.csv").write_text("Our sites\n\nid;site;max\n007;York;4,5\n8;Hull;5,25\n")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/1.log").write_text('{"id": "007", "temp": 3, "ts": 1767225600}')
    (tmp_path / "logs/2.log").write_text('{"id": "8", "temp": 9, "ts": 1767225660}')
    sql = "SELECT site, temp - max FROM logs JOIN sites USING (id) ORDER BY time"
    assert rows(sql, "logs=logs", "sites.csv") == [("York", -1.5), ("Hull", 3.75)]
    assert rows("logs/*.log", "SELECT sum(temp) FROM files") == [(12,)]
    assert rows("SELECT count(*) FROM 'logs/*.log'") == [(2,)]
    assert rows("SELECT count(line) FROM t", "t=text:logs") == [(2,)]
    assert rows("SELECT count(line) FROM files", "--input-format", "text", "logs") == [(2,)]
    assert rows("SELECT a FROM t", "t=-", input="a,b\n1,2\n") == [(1,)]
    assert rows("SELECT key, temp FROM fridge", "fridge=logs/2.log", "-c", "h.yaml") == [("8", 9.0)]
    (tmp_path / "logs/3.log").write_text("{oops")
    result = run("query", "SELECT count(*) AS n FROM t", "t=logs", status=1)
    assert json_lines(result.stdout) == [{"n": 2}]
    assert "3.log" in result.stderr
    assert "no file 'nope.csv'" in run("query", "FROM t", "t=nope.csv", status=2).stderr


@pytest.mark.parametrize("format_", FORMATS)
def test_exports_are_tables(format_, tmp_path, rows):
    routing, file = Routing(CONFIG), tmp_path / f"saved.{format_}"
    file.write_bytes(export(routing, format_, READINGS[:1], ["fridge"]))
    assert rows("SELECT key, time, temp FROM saved", file) == [("=a", format_time(T0), 4.5)]
    file.write_bytes(export(routing, format_, [message({"id": "a", "temp": 2})]))
    assert rows("SELECT key, time, temp FROM saved", file) == [("a", format_time(T0), 2)]


def test_what_is_printed(run):
    sql = (
        """SELECT '=1+1' AS "@a", -5 AS n, -5 AS n, 'x,"\n' AS t, {'b': [1.5]} AS s, chr(27) AS e"""
    )
    printed = run("query", sql, "--format", "csv").stdout
    assert list(csv.reader(io.StringIO(printed))) == [
        ["'@a", "n", "n_", "t", "s", "e"],
        ["'=1+1", "-5", "-5", 'x,"\n', '{"b":[1.5]}', "\x1b"],
    ]
    assert json_lines(run("query", sql).stdout)[0]["@a"] == "=1+1"
    assert "\\x1b" in run("query", sql, "--format", "table").stdout
    assert "syntax error" in run("query", "SELEKT 1", status=2).stderr


def test_tables_are_listed_with_no_kafka(run, tmp_path):
    (tmp_path / "h.yaml").write_text(CONFIG)
    tables = {it["name"]: it for it in json_lines(run("query", "--tables", "-c", "h.yaml").stdout)}
    assert tables.keys() >= {"fridge", "stats", "too_warm", "incidents", "alerts", "dead"}
    assert tables["incidents"]["columns"]["peak"] == "float"


def test_no_extension_is_ever_fetched(run, rows):
    sql = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'"
    assert rows(sql) == [("false",), ("false",)]
    refused = run("query", "INSTALL './none.duckdb_extension'", status=2)
    assert "no DuckDB extension" in refused.stderr
    assert "locked" in run("query", "SET autoinstall_known_extensions = true", status=2).stderr


def test_a_long_query_can_be_stopped_and_leaves_nothing(processes, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    sql = "COPY (SELECT 1) TO 'begun.csv'; SELECT sum(hash(i)) FROM range(100000000000) t(i)"
    query = processes.headwater("query", sql, env={"TMPDIR": scratch})
    wait_for((tmp_path / "begun.csv").exists)
    used = psutil.Process(query.pid).cpu_times
    before = used().user
    wait_for(lambda: used().user > before + 0.2)
    assert query.stop() == 1
    assert "Traceback" not in query.output()
    assert not any(scratch.iterdir())
