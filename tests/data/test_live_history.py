"""One installation's real history: queried, archived, and loaded into another."""

import json

from tests.data.making import Installation
from tests.support import free_port, wait_for
from tests.support.processes import json_lines
from tests.support.routing import T0

CONFIG = """
    name: NAME-HOUSE
    web: {listen: "127.0.0.1:PORT"}
    edge: {spool: {path: HOUSE.db}}
    sources:
      inbox: {type: file, path: "HOUSE/*", every: 50ms, settle: "0"}
    feeds:
      fridge: {from: inbox, key: id, time: ts, fields: {id: str, temp: float}}
    rules:
      too_warm: {from: fridge, when: temp > 8, track: {peak: max(temp)}}
      stats: {from: fridge, window: {tumbling: 2m}, compute: {top: max(temp)}}
    sinks:
      told: {type: files, from: alerts, format: csv, path: HOUSE-told, max_age: 100ms}
      stats: {type: files, from: stats, path: HOUSE-stats, max_age: 100ms}
"""


def test_loaded_readings_raise_the_same_incidents(write_config, processes, run, name, tmp_path):
    def start(house):
        text = (
            CONFIG.replace("NAME", name).replace("HOUSE", house).replace("PORT", str(free_port()))
        )
        file = Installation(write_config(text, f"{house}.yaml")).file
        processes.worker(file)
        processes.edge(file).wait_for_output("is ready")
        return file

    def rows(config, sql, count):
        def enough():
            found = json_lines(run("query", sql, "-c", config).stdout)
            return len(found) >= count and [tuple(each.values()) for each in found]

        return wait_for(enough, f"{count} rows of {sql}")

    old, new = start("old"), start("new")
    readings = [
        {"id": "a", "ts": T0 + n * 60_000, "temp": t} for n, t in enumerate([4, 9, 12, 5, 4])
    ]
    (tmp_path / "old/day.json").write_text(json.dumps(readings))
    sql = "SELECT id, key, duration_s, peak FROM incidents WHERE until IS NOT NULL"
    incidents = rows(old, sql, 1)
    assert [each[1:] for each in incidents] == [("a", 120.0, 12.0)]
    run("export", "-o", "new/all.parquet", "-c", old)
    assert rows(new, sql, 1) == incidents
    for table in ("stats", "stats_archive"):
        assert rows(new, f"SELECT top FROM {table} ORDER BY start", 2) == [(9.0,), (12.0,)]
    told = rows(new, "SELECT state, values->>'peak' FROM told ORDER BY time", 2)
    assert told == [("firing", "9.0"), ("resolved", "12.0")]
