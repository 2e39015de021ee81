"""Edits of rules and feeds, planned and taken up by real workers."""

import json
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from tests.support import wait_for
from tests.support.processes import get_json, json_lines
from tests.support.topics import produce, read_topic

DAY = 86_400
START = (int(time.time()) // DAY - 3) * DAY
WARM = {"from": "meter", "when": "kwh > 8"}
DAILY = {"from": "meter", "window": {"tumbling": "1d"}, "compute": {"total": "sum(kwh)"}}


@pytest.fixture
def meters(write_config, name):
    def write(rules, file="headwater.yaml", **sections):
        fields = {"id": "str", "kwh": "float"}
        feed = {"from": "in", "format": "json", "key": "id", "time": "ts", "fields": fields}
        sources = {"in": {"type": "kafka", "topic": f"{name}.in"}}
        return write_config(
            {"sources": sources, "feeds": {"meter": feed}, "rules": rules} | sections, file
        )

    return write


@pytest.fixture
def send(kafka, name):
    def send(key, hours, kwh):
        readings = ({"id": key, "ts": START + hour * 3600, "kwh": kwh} for hour in hours)
        produce(kafka, f"{name}.in", [(key, json.dumps(each)) for each in readings])

    return send


def planned(processes, file, status=0):
    done = processes.run("plan", file, check=False)
    assert done.returncode == status, done.stderr
    return {each["name"]: each for each in json_lines(done.stdout)}, done.stderr


def test_an_edit_is_planned_refused_while_unclear_and_then_taken_up_whole(
    meters, send, processes, follow, name, web
):
    config = meters({"warm": WARM, "daily": DAILY})
    assert {c["change"] for c in planned(processes, config)[0].values()} == {"new"}
    worker = processes.worker(config).wait_ready(web)
    alerts, windows = follow(f"{name}.alerts"), follow(f"{name}.windows")
    send("a", range(20), 1)
    send("b", [0], 7)
    send("b", [1], 9)
    [firing] = wait_for(alerts.json)

    daily = DAILY | {"compute": {"total": "sum(kwh)", "peak": "max(kwh)"}}
    unclear = {"too_warm": WARM | {"when": "kwh > 6"}, "daily": daily}
    _, said = planned(processes, meters(unclear, "new.yaml"), status=2)
    assert "1 open incident will resolve" in said and "`was: warm`" in said
    meters(unclear)
    worker.wait_for_output("the edited config is refused")

    clear = unclear | {"too_warm": unclear["too_warm"] | {"was": "warm"}}
    changes, _ = planned(processes, meters(clear, "new.yaml"))
    assert {n: (c["change"], c["was"]) for n, c in changes.items()} == {
        "in": ("kept", None),
        "meter": ("kept", None),
        "too_warm": ("rebuilt", "warm"),
        "daily": ("rebuilt", None),
    }
    meters(clear)
    worker.wait_for_output("restarting with it")
    send("a", range(20, 25), 1)
    send("b", [2], 7)
    send("b", [3], 1)

    def of_rules():
        return [each for each in alerts.json() if "warm" in each["rule"]]

    wait_for(lambda: len(of_rules()) == 2 and windows.json())
    [row], resolved = windows.json(), of_rules()[1]
    assert (row["values"], "partial" in row) == ({"total": 24, "peak": 1}, False)
    assert (resolved["id"], resolved["rule"], resolved["values"]) == (
        firing["id"],
        "too_warm",
        {"kwh": 1},
    )
    wait_for(lambda: get_json(web, "/api/status")["rebuilding"] == {})

    replayed = json_lines(processes.run("replay", config=config).stdout)
    assert sorted(each["id"] for each in replayed) == sorted([firing["id"]] * 2 + [row["id"]])
    [explained] = json_lines(processes.run("explain", firing["id"], "--json", config=config).stdout)
    assert explained["reproduced"] and "kwh > 8" in explained["rule"]["definition"]


def test_a_partial_row_is_marked_in_a_table_and_in_a_query(
    meters, send, processes, kafka, name, web, tmp_path
):
    sinks = {"days": {"type": "sql", "from": "daily", "url": "sqlite:///days.db"}}
    config = meters({"daily": DAILY}, sinks=sinks)
    worker = processes.worker(config).wait_ready(web)
    send("a", range(44), 1)

    def stored(columns):
        with closing(sqlite3.connect(tmp_path / "days.db")) as database, suppress(sqlite3.Error):
            return database.execute(f"SELECT {columns} FROM days ORDER BY start").fetchall()
        return []

    wait_for(lambda: stored("total") == [(24,)])
    assert stored("partial") == []
    read_topic(kafka, f"{name}.feed.meter", at_least=44)  # All are decoded before the edit.
    edited = config.read_text().replace("sum(kwh)", "sum(twice)")
    config.write_text(edited.replace("format: json", "format: json\n    set: {twice: 2 * kwh}"))
    worker.wait_for_output("rule daily is rebuilt in partition 0")
    send("a", range(44, 73), 1)

    wait_for(lambda: stored("total, partial") == [(24, None), (8, 1), (48, 0)])
    asked = processes.run("query", "SELECT total FROM daily WHERE partial", config=config)
    assert json_lines(asked.stdout) == [{"total": 8}]


def test_a_worker_that_starts_with_a_refused_edit_exits_and_changes_nothing(
    meters, processes, web, receiver, follow, name
):
    sinks = {
        "hook": {"type": "http", "from": "alerts", "url": receiver.url, "where": "rule == 'warm'"}
    }
    config = meters({"warm": WARM}, sinks=sinks)
    processes.worker(config).wait_ready(web).stop()

    meters({"too_warm": WARM}, sinks=sinks)
    refused = processes.worker(config)
    assert refused.wait() == 2
    assert "names the rule warm, which is now too_warm" in refused.output()
    assert len(follow(f"{name}.configs").records()) == 1


def test_a_new_by_and_a_new_expect_are_rebuilt_through_a_kill(
    meters, send, processes, web, follow, name, tmp_path
):
    (tmp_path / "all.csv").write_text("id\nghost\n")
    sections = {
        "lookups": {"all": {"file": "all.csv", "key": "id"}},
        "edge": {"heartbeat": "200ms"},
    }
    rules = {"slow": {"from": "meter", "silent_for": "9d", "expect": "all"}}
    worker = processes.worker(meters(rules, **sections)).wait_ready(web)
    for key in "abcdef":
        send(key, range(20), 1)
    wait_for(lambda: len(follow(f"{name}.feed.meter").records()) == 120)

    quick = {"from": "meter", "silent_for": "1s", "expect": "all", "where": "id == 'ghost'"}
    meters(rules | {"site": DAILY | {"by": "'all'"}, "quick": quick}, **sections)
    worker.wait_for_output("rule site is new")
    worker.restart().wait_ready(web)
    for key in "abcdef":
        send(key, range(20, 25), 1)

    windows, alerts = follow(f"{name}.windows"), follow(f"{name}.alerts")
    wait_for(lambda: [row for row in windows.json() if row["values"] == {"total": 144}])
    assert all(row["values"]["total"] <= 144 for row in windows.json())
    wait_for(lambda: [a for a in alerts.json() if (a["rule"], a["key"]) == ("quick", "ghost")])
