"""`headwater export` on real Kafka, and its files in another installation."""

import base64
import json
import os

import pyarrow.parquet
import pytest

from app.history.export import records
from feeds.formats import flowfile
from feeds.messages import Messages
from models.readings import Meta, Reading
from tests.data.making import FORMATS, Installation
from tests.support import free_port, sample, wait_for
from tests.support.packs import packed
from tests.support.processes import json_lines
from tests.support.routing import T0

INBOX = {"type": "file", "every": "50ms", "settle": "0"}
FRIDGES = """
    sources: {line: {type: tcp, listen: "127.0.0.1:1"}}
    feeds:
      fridge: {from: line, key: id, fields: {id: str, temp: float}}
      door: {from: line, key: id, fields: {id: str, open: bool}}
"""


@pytest.fixture
def fridges(write_config):
    it = Installation(write_config(FRIDGES))
    meta = Meta("shop", "line", T0, T0, attributes={"a": "b"})
    readings = [Reading("fridge", k, T0, {"id": k, "temp": 4.5}, meta) for k in "ab"]
    copy = Reading("fridge", "site", T0, readings[0].data, meta, group="by")
    door = Reading("door", "a", T0, {"id": "a", "open": True}, meta)
    it.write(it.topics.readings, packed([*readings, copy]), packed([door]))
    return it


def test_readings_are_chosen_by_feed_key_and_range(fridges, run, tmp_path):
    def keys(*arguments):
        found = json_lines(run("export", *arguments, "-c", fridges.file).stdout)
        return [f"{it['feed']}/{it['key']}" for it in found]

    assert keys() == ["fridge/a", "fridge/b", "door/a"]
    assert keys("--key", "a") == ["fridge/a", "door/a"]
    assert keys("door") == keys("--from", "1") == ["door/a"]
    run("export", "fridge", "-o", "out/week.parquet", "-c", fridges.file)
    first, _ = pyarrow.parquet.read_table(tmp_path / "out/week.parquet").to_pylist()
    assert (first["key"], first["temp"], first["meta"]["edge"]) == ("a", 4.5, "shop")


def test_a_failed_export_leaves_the_old_file_and_nothing_else(fridges, run, tmp_path, monkeypatch):
    async def until_the_disk_is_full(*arguments):
        yield Messages.of([(b"x", Meta("shop", "line", 0, 0))])
        raise OSError(28, "No space left on device")

    (folder := tmp_path / "out").mkdir()
    (folder / "a.jsonl").write_text("old")
    for wrong, said in [
        ("--source=lin", "did you mean"),
        ("frige", "did you mean"),
        ("-fx", "choose"),
    ]:
        result = run("export", wrong, "-o", "out/a.jsonl", "-c", fridges.file, status=2)
        assert said in result.stderr
    monkeypatch.setattr(records, "readings", until_the_disk_is_full)
    result = run("export", "-o", "out/a.jsonl", "-c", fridges.file, status=2)
    assert "No space left" in result.stderr
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"a.jsonl": "old"}


def test_exports_load_whole_in_another_installation(
    write_config, processes, mosquitto, run, name, tmp_path
):
    packages = {file.name: file.read_bytes() for file in sample("flowfile-v3").glob("*.pkg")}
    feeds = {
        "probe": {"match": "probes/{site}", "fields": {"temp": "float"}},
        "file": {"match": "*.pkg", "format": "raw"},
    }

    def start(suffix, sources, feeds):
        config = {
            "name": name + suffix,
            "web": {"listen": f"127.0.0.1:{free_port()}"},
            "edge": {"id": suffix, "tags": {"at": suffix}, "spool": {"path": f"{suffix}.db"}},
            "sources": sources,
            "feeds": feeds,
        }
        file = write_config(config, f"{suffix}.yaml")
        processes.worker(file)
        processes.edge(file).wait_for_output("is ready")
        return Installation(file).file

    def exported(config, count, *arguments):
        def enough():
            found = json_lines(run("export", *arguments, "-c", config).stdout)
            return len(found) >= count and found

        found = wait_for(enough, f"{count} records")
        for record in found:
            del record["ingested"]
            record.pop("several_feeds", None)
        return sorted(found, key=lambda it: json.dumps([it.get("data"), it.get("payload")]))

    broker = {"type": "mqtt", "url": mosquitto.url, "topics": ["#"]}
    first = start(
        "a",
        {"broker": broker, "nifi": INBOX | {"path": "nifi/*"}},
        {"probe": feeds["probe"] | {"from": "broker"}, "file": feeds["file"] | {"from": "nifi"}},
    )
    # One source for each kind of export, so that what came through it can be told.
    inboxes = [f"{kind}_{format_}" for kind in ("raw", "readings") for format_ in FORMATS]
    second = start(
        "b",
        {inbox: INBOX | {"path": f"{inbox}/*"} for inbox in inboxes},
        {feed: options | {"from": inboxes} for feed, options in feeds.items()},
    )
    mosquitto.publish("probes/york", b'{"temp": 4}', b'{"temp": 5}')
    mosquitto.publish("probes/hull", b"\xff\x00 not JSON")
    for file, content in packages.items():
        (tmp_path / file).write_bytes(content)
        os.link(tmp_path / file, tmp_path / "nifi" / file)
    messages, readings = exported(first, 7, "--raw"), exported(first, 7)
    payloads = {it["topic"]: base64.b64decode(it["payload"]) for it in messages}
    assert packages.items() <= payloads.items()

    for inbox in inboxes:
        kind, format_ = inbox.split("_")
        run("export", *["--raw"] * (kind == "raw"), "-o", f"{inbox}/saved.{format_}", "-c", first)
    sent = [file for package in packages.values() for file in flowfile.unpack(package)]
    for inbox in ("raw_flowfile", "readings_flowfile"):
        files = [
            ({n: v for n, v in attributes.items() if not n.startswith("headwater.")}, content)
            for attributes, content in flowfile.unpack(
                (tmp_path / inbox / "saved.flowfile").read_bytes()
            )
        ]
        assert [file for file in sent if file not in files] == []
    for inbox in inboxes:
        assert exported(second, 7, "--source", inbox) == readings
        if inbox.startswith("raw"):
            assert exported(second, 7, "--raw", "--source", inbox) == messages
