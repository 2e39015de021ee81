import json

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from app.cli import main

CONFIG = """
sources: {wire: {type: tcp, listen: "127.0.0.1:5005"}}
lookups: {limits: {file: limits.csv, key: id, fields: {max: float}}}
feeds:
  fridge:
    from: wire
    key: id
    time: ts
    fields: {id: str, temp: float}
    enrich: {limit: {lookup: limits, by: id}}
  warm: {from: fridge, where: temp > limit.max}
"""
NOW = "2026-01-01T00:00:00.000Z"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HEADWATER_CONFIG", raising=False)
    (tmp_path / "c.yaml").write_text(CONFIG)
    (tmp_path / "limits.csv").write_text("id,max\na,8\n")
    return tmp_path


def run(*arguments, input=None):
    return CliRunner().invoke(main, ["decode", *map(str, arguments)], input, catch_exceptions=False)


def printed(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_feed_gives_what_the_worker_would_and_a_dead_letter_fails_the_run():
    sent = '{"id":"a","temp":9,"ts":1767225600}\noops\n'
    result = run("-c", "c.yaml", "fridge", "-", input=sent)
    reading, dead = printed(result)
    data = {"id": "a", "temp": 9.0, "limit": {"max": 8.0}}
    identity = {"type": "reading", "feed": "fridge", "key": "a", "time": NOW}
    assert reading == identity | {"data": data, "flags": []}
    assert (dead["source"], dead["reason"]) == ("wire", "line 2: not valid JSON: 'oops'")
    assert result.exit_code == 1


def test_a_derived_feed():
    result = run("-c", "c.yaml", "warm", "-", input='{"id":"a","temp":9}{"id":"a","temp":1}')
    assert [(r["feed"], r["data"]["temp"]) for r in printed(result)] == [("warm", 9.0)]
    assert result.exit_code == 0


def test_clocks_are_checked_only_with_now():
    sent = '{"id":"a","ts":"2036-01-01"}'
    (unchecked,) = printed(run("-c", "c.yaml", "fridge", "-", input=sent))
    (checked,) = printed(run("-c", "c.yaml", "fridge", "-", "--now", NOW, input=sent))
    assert (unchecked["time"], unchecked["flags"]) == ("2036-01-01T00:00:00.000Z", [])
    assert (checked["time"], checked["flags"]) == (NOW, ["clock"])


@pytest.mark.parametrize(
    ("format_", "sent"),
    [
        ("json", '{"id":"a","ts":1767225600,"temp":"n/a"}\n{"id":"b","ts":1767225601,"temp":2.5}'),
        ("csv", "Fridges\n\nid;ts;temp\na;2026-01-01;\nb;2026-01-02;2,5\n"),
        ("xml", '<all><r id="a"><ts>2026-01-01</ts></r><r id="b"><temp>2.5</temp></r></all>'),
    ],
)
def test_fields_are_inferred(folder, format_, sent):
    (folder / "sample").write_text(sent)
    block = YAML(typ="safe").load(run("--infer", "sample").stdout)
    assert block == {"fields": {"id": "str", "ts": "time", "temp": "float"}}
    first, second = printed(run("--format", format_, "sample"))
    assert (first["key"], first["time"], second["data"]["temp"]) == ("a", NOW, 2.5)


def test_inferred_names_are_usable_and_say_where_they_came_from():
    sent = '{"state":{"door":true},"Temp (C)":1.5,"in":"007","xy":[1,2]}'
    assert YAML(typ="safe").load(run("--infer", "-", input=sent).stdout)["fields"] == {
        "state_door": {"type": "bool", "from": "state.door"},
        "Temp_C": {"type": "float", "from": "Temp (C)"},
        "in_": {"type": "str", "from": "in"},
        "xy_0": {"type": "int", "from": "xy.0"},
        "xy_1": {"type": "int", "from": "xy.1"},
    }


def test_a_format_takes_options():
    (row,) = printed(run("--format", "{csv: {header: false}}", "-", input="a|1"))
    assert row["data"] == {"column1": "a", "column2": 1}


def test_a_beacon_published_twice_is_counted_once_and_a_true_repeat_again(samples):
    capture = (samples / "happy-bubbles/built.jsonl").read_text()
    readings = printed(run("--format", "happy_bubbles", "-", input=capture * 2))
    assert [r["data"]["frame"] for r in readings] == ["ibeacon", "uid", "tlm", "url"] * 2


@pytest.mark.parametrize(
    ("format_", "name", "count"),
    [
        ("noaa", "noaa/stations/KSTL_2011.xml", 1),
        ("metar", "metar/metars.cache_2026-03-20_excerpt.csv", 4),
        ("rss", "rss/travel_advisories_excerpt.xml", 4),
    ],
)
def test_a_repeated_poll_repeats_no_reading(samples, format_, name, count):
    assert len(printed(run("--format", format_, samples / name, samples / name))) == count


def test_a_capture_gives_each_message_its_topic_and_receipt():
    line = json.dumps({"topic": "/towers/1", "payload": '{"age":1}', "received": NOW})
    (reading,) = printed(run("--format", "omega2_gps", "-", input=line))
    assert (reading["key"], reading["time"]) == ("/towers/1", NOW)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-c c.yaml frige -", "did you mean 'fridge'?"),
        ("--format cvs -", "did you mean 'csv'?"),
        ("--format json none.json", "cannot read none.json"),
        ("--format json --now soon -", "is not a time"),
        ("fridge limits.csv", "-c CONFIG"),
    ],
)
def test_wrong_usage(arguments, message):
    result = run(*arguments.split(), input="{}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("sent", "noted"),
    [
        ('{"id":"a","temperature":9}', True),
        ('{"id":"a"}{"id":"a","temp":0}', False),
        ('{"id":"a","temp":"warm"}', False),
    ],
)
def test_a_field_that_no_reading_has_is_pointed_out(sent, noted):
    result = run("-c", "c.yaml", "fridge", "-", input=sent)
    assert ("no reading has a value for temp;" in result.stderr) == noted
    assert result.exit_code == 0
