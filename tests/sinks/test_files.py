import csv
import json
from datetime import UTC, datetime, timedelta, timezone

import duckdb
import pyarrow.dataset
import pyarrow.orc
import pytest

from agents.sinks.files.hive import hive_ddl, type_warnings
from feeds.formats.flowfile import unpack
from models.outputs import public
from models.times import parse_time, to_datetime
from tests.sinks.making import SHAPE, T0, alert, reading

HOUR = 3_600_000
RICH = SHAPE | {"at": "time", "photo": "bytes", "sky": {"foggy": "bool", "more": "any"}}
IMAGES = {"fridge": {"name": "str", "content": "bytes"}}


def files(format_, **options):
    return {"type": "files", "path": "out", "format": format_} | options


def visible(folder):
    found = (path.relative_to(folder / "out") for path in folder.rglob("*") if path.is_file())
    return sorted(str(path) for path in found if not str(path).startswith("."))


@pytest.mark.parametrize("format_", ["parquet", "orc"])
async def test_columnar_files_keep_types_nesting_and_gaps(rig, tmp_path, format_):
    full = {"at": to_datetime(T0 + 1), "photo": b"\0\xff", "sky": {"foggy": True, "more": [1]}}
    await rig(files(format_), shapes={"fridge": RICH}).send([reading(1, **full), reading(None)])
    table = pyarrow.dataset.dataset(tmp_path / "out", format=format_, partitioning="hive")
    zone = {"parquet": UTC, "orc": None}[format_]
    full["at"] = full["at"].replace(tzinfo=zone)
    usual = {
        "key": "a",
        "time": to_datetime(T0).replace(tzinfo=zone),
        "flags": None,
        "id": "a",
        "temp": 4.5,
    }
    assert table.to_table().to_pylist() == [
        usual | full | {"n": 1, "sky": {"foggy": True, "more": "[1]"}, "dt": "2026-01-01"},
        usual | dict.fromkeys(full) | {"n": None, "dt": "2026-01-01"},
    ]


@pytest.mark.parametrize(
    ("partition", "folders"),
    [
        ("hour", ["dt=2025-12-31/hr=23/", "dt=2026-01-01/hr=00/", "dt=2026-01-01/hr=01/"]),
        ("day", ["dt=2025-12-31/", "dt=2026-01-01/"]),
        ("month", ["month=2025-12/", "month=2026-01/"]),
        ("none", [""]),
    ],
)
async def test_records_are_filed_by_their_own_time(rig, tmp_path, partition, folders):
    items = [reading(n, time=T0 + delta) for n, delta in enumerate([0, -1, HOUR, HOUR - 1])]
    await rig(files("jsonl", partition=partition)).send(items)
    assert visible(tmp_path) == [f"{folder}part-log1-0001-1.jsonl" for folder in folders]
    lines = [line for f in tmp_path.rglob("*.jsonl") for line in f.read_text().splitlines()]
    assert sorted(map(json.loads, lines), key=lambda r: r["data"]["n"]) == list(map(public, items))


async def test_a_field_named_like_the_partition_keeps_its_value(rig, tmp_path):
    await rig(files("parquet"), shapes={"fridge": {"dt": "int"}}).send([reading(1, dt=7)])
    assert duckdb.sql(f"SELECT dt FROM '{tmp_path}/out/**/*.parquet'").fetchall() == [(7,)]


async def test_nothing_shows_until_it_is_published_and_publishing_can_be_repeated(rig, tmp_path):
    made = rig(files("parquet"))
    await made.sink.write(made.events([reading(1), reading(2, time=T0 - 1)]))
    await made.sink.stage("log1-0001-1")
    assert not list(tmp_path.rglob("*.parquet"))
    assert visible(tmp_path) == []
    for _ in range(2):
        await rig(files("parquet")).sink.publish("log1-0001-1")
    assert len(visible(tmp_path)) == 2
    assert not list((tmp_path / "out/.headwater").iterdir())


async def test_staging_that_failed_can_be_tried_again(rig, tmp_path):
    made = rig(files("parquet"))
    await made.sink.write(made.events([reading(1), reading(2, time=T0 - 1)]))
    (obstacle := tmp_path / "out/.headwater/x/dt=2025-12-31").parent.mkdir()
    obstacle.touch()
    with pytest.raises(OSError):
        await made.sink.stage("x")
    obstacle.unlink()
    await made.sink.stage("x")
    await made.sink.publish("x")
    assert duckdb.sql(f"SELECT sum(n) FROM '{tmp_path}/out/**/*.parquet'").fetchall() == [(3,)]


@pytest.mark.parametrize(
    ("format_", "bad"),
    [
        ("parquet", {"n": 60.5}),
        ("parquet", {"n": "text"}),
        ("parquet", {"sky": 3}),
        ("orc", {"at": to_datetime(parse_time("9999-01-01"))}),
        ("orc", {"at": to_datetime(-1500)}),
    ],
)
async def test_a_value_that_its_column_would_change_is_refused(rig, tmp_path, format_, bad):
    sink = rig(files(format_), shapes={"fridge": RICH})
    [dead] = await sink.send([reading(1), reading(**{"n": 2} | bad)])
    assert dead.reason.startswith(f"{next(iter(bad))} does not fit")
    assert pyarrow.dataset.dataset(tmp_path / "out", format=format_).count_rows() == 1


async def test_a_csv_cell_is_never_a_formula(rig, tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5", 'a,"b"\nc']
    await rig(files("csv")).send([reading(-1, id=text, temp=None) for text in texts])
    with next(tmp_path.rglob("*.csv")).open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert (rows[0]["n"], rows[0]["temp"], rows[0]["time"]) == (
        "-1",
        "",
        "2026-01-01T00:00:00.000Z",
    )


async def test_raw_writes_a_file_for_each_record_whatever_the_device_calls_it(rig, tmp_path):
    names = ["cat.jpg", "cat.jpg", "../../up.png", "x" * 500 + ".gif", None]
    items = [reading(n, name=name, content=bytes([n])) for n, name in enumerate(names)]
    photo = reading(5, name="camera", media_type="image/png", content=b"\5")
    sink = rig(files("raw"), shapes=IMAGES)
    [dead] = await sink.send([*items, photo, reading(9, content=None)])
    assert "content holds no content" in dead.reason
    written = sorted((f.read_bytes()[0], f.suffix) for f in tmp_path.glob("out/dt=2026-01-01/*"))
    assert written == list(enumerate([".jpg", ".jpg", ".png", ".gif", ".bin", ".png"]))
    assert len(visible(tmp_path)) == 6


async def test_flowfiles_carry_the_fields_as_attributes(rig, tmp_path):
    sink = rig(files("flowfile", name="{key}.jpg"), shapes=IMAGES)
    await sink.send([reading(1, "a/b", name="n", content=b"\xff"), reading(2, content=b"")])
    (attributes, content), second = unpack(next(tmp_path.rglob("*.flowfile")).read_bytes())
    assert (content, second[1]) == (b"\xff", b"")
    assert attributes == {
        "feed": "fridge",
        "key": "a/b",
        "time": "2026-01-01T00:00:00.000Z",
        "name": "n",
        "filename": "a_b.jpg",
    }


async def test_alerts_of_any_rule_fit_one_table(rig, tmp_path):
    await rig(files("parquet") | {"from": "alerts"}).send([alert(), alert(values={"door": True})])
    found = duckdb.sql(f"SELECT rule, \"values\" FROM '{tmp_path}/out/**/*.parquet'").fetchall()
    assert found == [("warm", '{"temp":9.5}'), ("warm", '{"door":true}')]


async def test_the_ddl_names_the_columns_that_the_files_have(rig):
    plan = rig(files("orc", partition="hour"), shapes={"fridge": RICH}).plan
    assert hive_ddl(plan, plan.sink, "iot.out", "hdfs:///it's") == (
        "CREATE EXTERNAL TABLE IF NOT EXISTS `iot`.`out` (\n"
        "  `key` STRING,\n  `time` TIMESTAMP,\n  `flags` STRING,\n"
        "  `id` STRING,\n  `n` BIGINT,\n  `temp` DOUBLE,\n  `at` TIMESTAMP,\n"
        "  `photo` BINARY,\n  `sky` STRUCT<`foggy`:BOOLEAN, `more`:STRING>\n)\n"
        "PARTITIONED BY (`dt` STRING, `hr` STRING)\nSTORED AS ORC\nLOCATION 'hdfs:///it\\'s';\n"
        "MSCK REPAIR TABLE `iot`.`out`;\n"
    )


async def test_orc_has_the_plain_times_that_spark_reads_and_older_files_are_named(rig, tmp_path):
    made = rig(files("orc"), shapes={"fridge": {"sky": {"seen": "time"}}})
    noon_in_delhi = datetime(2026, 7, 1, 12, tzinfo=timezone(timedelta(hours=5.5)))
    await made.send([reading(1, time=T0 + 123, sky={"seen": noon_in_delhi})])
    [row] = pyarrow.orc.read_table(next(tmp_path.rglob("*.orc"))).to_pylist()
    assert row["time"] == datetime(2026, 1, 1, 0, 0, 0, 123_000)
    assert row["sky"] == {"seen": datetime(2026, 7, 1, 6, 30)}
    assert type_warnings(made.plan, made.plan.sink) == []
    pyarrow.orc.write_table(pyarrow.table({"time": [to_datetime(T0)]}), tmp_path / "out/old.orc")
    [warning] = type_warnings(made.plan, made.plan.sink)
    assert "Spark cannot read the times that release 0.1.0 wrote in 1 of the files" in warning


async def test_the_ddl_leaves_out_names_that_would_have_the_table_refused(rig):
    shape = {"a b": "int", "a,b": "int", "sky": {"x-y": "int", "km": "float"}, "o": {"%": "int"}}
    plan = rig(files("parquet"), shapes={"fridge": shape}).plan
    assert "`a b` BIGINT,\n  `sky` STRUCT<`km`:DOUBLE>\n)" in hive_ddl(plan, plan.sink, "t", "/")
    assert [it.split("'")[1] for it in type_warnings(plan, plan.sink)] == ["a,b", "sky.x-y", "o"]
    plan = rig(files("csv"), shapes={"fridge": shape}).plan
    ddl = hive_ddl(plan, plan.sink, "t", "/")
    assert "`a_b` STRING" in ddl and "'escapeChar' = '\\001'" in ddl


def test_the_ddl_command_needs_no_other_sinks_secrets(processes, tmp_path):
    (config := tmp_path / "a.yaml").write_text("""
        sources: {in: {type: kafka, topic: in}}
        feeds: {fridge: {from: in, format: json, key: id, fields: {id: str}}}
        sinks:
          archive: {type: files, from: fridge, path: out}
          db: {type: sql, from: fridge, url: "${UNSET_DATABASE}"}
    """)
    printed = processes.run("ddl", "archive", config=config).stdout
    assert "`data` STRUCT<`id`:STRING>" in printed
    assert f"LOCATION 'file://{tmp_path}/out'" in printed
    wrong = processes.run("ddl", "archiv", config=config)
    assert (wrong.returncode, "did you mean 'archive'" in wrong.stderr) == (2, True)


async def test_only_abandoned_staged_files_are_discarded(rig, tmp_path):
    made = rig({"type": "files", "path": "out"})
    for name in ("abandoned", "committed"):
        await made.sink.write(made.events([reading(1)]))
        await made.sink.stage(name)
    await made.sink.discard(lambda name: name == "abandoned")
    assert [each.name for each in (tmp_path / "out/.headwater").iterdir()] == ["committed"]


async def test_a_sink_may_take_the_rows_of_a_rule_that_says_what_it_was(rig):
    rules = {
        "stats": {
            "from": "fridge",
            "was": "old",
            "window": {"tumbling": "1m"},
            "compute": {"n": "count()"},
        }
    }
    sink = {"type": "files", "from": "stats", "path": "rows"}
    plan = rig(sink, shapes={"stats": {"id": "str", "n": "int"}}, rules=rules).plan
    assert plan.owner.inputs == {"stats": "old", "old": "old"}
