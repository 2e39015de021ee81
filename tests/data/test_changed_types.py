"""After a field's type is edited, every way of reading its history gives each value."""

import asyncio
import re
from datetime import UTC, datetime

import duckdb
import pyarrow.parquet
import pytest

from models.outputs import WindowRow
from models.readings import Reading
from tests.data.making import Installation, records_in
from tests.sinks.making import META, T0, Rig
from tests.support.needs import ROOT
from tests.support.packs import packed
from tests.support.processes import json_lines, write_yaml

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
EDITS = [  # The old type and value, the new ones, and the column that holds both.
    ("int", 4, "float", 4.6, [4.0, 4.6]),
    ("float", 4.6, "int", 4, [4.6, 4.0]),
    ("int", 4, "str", "a", ["4", "a"]),
    ("str", "7", "int", 4, [7, 4]),
    ("str", "4.6", "int", 4, [4.6, 4.0]),
    ("str", "warm", "float", 4.5, [None, 4.5]),
    ("bool", True, "int", 4, [None, 4]),
    ("int", 4, "bool", True, [None, True]),
    ("time", NOON, "int", 4, [None, 4]),
    ("bytes", b"\xff", "str", "a", ["/w==", "a"]),
]
NAMES = [f"v{number}" for number in range(len(EDITS))]
OLD_TYPES, OLD, NEW_TYPES, NEW, BOTH = (
    dict(zip(NAMES, it, strict=True)) for it in zip(*EDITS, strict=True)
)


def sections(**feeds):
    return {
        "sources": {"s": {"type": "tcp", "listen": "127.0.0.1:1"}},
        "feeds": {name: {"from": "s", "fields": fields} for name, fields in feeds.items()},
    }


def columns(rows):
    """As text, in which 4 is not 4.0."""
    return {name: repr([row[name] for row in rows]) for name in rows[0] if name in NAMES}


def wanted(names=NAMES):
    return {name: repr(BOTH[name]) for name in names}


def noted(printed):
    return re.findall(r"values of '(\w+)' had another type then", printed.stderr)


def archive(folder, format_, names):
    sink = {"type": "files", "from": "fridge", "format": format_, "path": "archive"}
    for number, (types, data) in enumerate([(OLD_TYPES, OLD), (NEW_TYPES, NEW)]):
        shape = {name: types[name] for name in names}
        rig = Rig(sink, folder, {"fridge": shape})
        rig.rolls = number
        asyncio.run(rig.send([Reading("fridge", "a", T0 + number, data, META)]))
    return write_yaml(folder / "h.yaml", sections(fridge=shape) | {"sinks": {"out": sink}})


@pytest.mark.parametrize("names", [NAMES, NAMES[:2]], ids=["any", "numbers"])
@pytest.mark.parametrize("format_", ["parquet", "orc", "csv", "jsonl"])
def test_in_a_query_of_an_archive(format_, names, tmp_path, run):
    printed = run("query", "FROM archive ORDER BY time", "-c", archive(tmp_path, format_, names))
    assert columns(json_lines(printed.stdout)) == wanted(names)
    assert noted(printed) == [name for name in names if None in BOTH[name]]


def test_in_the_manuals_duckdb_query_and_the_ddl(tmp_path, run):
    config = archive(tmp_path, "parquet", NAMES[:3])
    [query] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sinks.md").read_text(), re.DOTALL)
    found = duckdb.sql(f"{query} ORDER BY time").to_arrow_table().to_pylist()
    assert columns(found) == wanted(NAMES[:3])
    printed = run("ddl", "out", "-c", config)
    assert "`v0` DOUBLE,\n  `v1` DOUBLE,\n  `v2` STRING\n" in printed.stdout
    assert "'v0' is declared as DOUBLE, but is BIGINT in 1 of the files" in printed.stderr


def test_in_a_query_and_an_export_of_kafka(write_config, run, tmp_path):
    rule = {"from": "fridge", "window": {"tumbling": "1m"}, "compute": {"v1": "max(v1)"}}
    shop = Installation(write_config(sections(fridge=NEW_TYPES) | {"rules": {"top": rule}}))
    for number, data in enumerate([OLD, NEW]):
        shop.write(shop.topics.readings, packed([Reading("fridge", "a", T0 + number, data, META)]))
        span = {"start": T0, "end": T0 + number, "revision": 0}
        shop.write(
            shop.topics.windows, WindowRow(id=str(number), rule="top", key="a", values=data, **span)
        )
    for table, names in (("fridge", NAMES), ("top", ["v1"])):
        printed = run("query", f"FROM {table}", "-c", shop.file)
        assert columns(json_lines(printed.stdout)) == wanted(names)
        assert noted(printed) == [name for name in names if None in BOTH[name]]
    run("export", "-o", "all.parquet", "-c", shop.file)
    assert columns(pyarrow.parquet.read_table(tmp_path / "all.parquet").to_pylist()) == wanted()
    assert "only in meta.data" in run("export", "-f", "parquet", "-c", shop.file).stderr


def test_an_export_merges_two_feeds_as_a_sink_does(write_config, run, tmp_path):
    shop = Installation(write_config(sections(whole={"v0": "int"}, part={"v0": "float"})))
    sent = [("whole", 4), ("part", 4.6), ("whole", 2**53 + 1)]
    shop.write(
        shop.topics.readings, packed([Reading(f, "a", T0, {"v0": v}, META) for f, v in sent])
    )
    run("export", "-o", "all.parquet", "-c", shop.file)
    file = tmp_path / "all.parquet"
    assert pyarrow.parquet.read_table(file)["v0"].to_pylist() == [4.0, 4.6, 2.0**53]
    loaded = json_lines(b"\n".join(it.payload for it in records_in(file.read_bytes())).decode())
    assert [it["data"]["v0"] for it in loaded] == [value for _, value in sent]
