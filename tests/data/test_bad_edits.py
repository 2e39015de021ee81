"""The commands that an operator needs work through a fault in the rest of the config."""

import asyncio

import pytest

from app.cli.retiring import retire_keys
from clients.kafka import ensure_topics
from models.outputs import Alert, Dead, WindowRow
from models.readings import Meta, Reading
from models.stored_packs import PACK
from models.topics import device_key
from tests.data.making import Installation
from tests.support.packs import packed
from tests.support.processes import json_lines
from tests.support.topics import produce, read_topic

SOURCES = 'sources: {line: {type: tcp, listen: "127.0.0.1:1"}}'
EDITED = f"""
    {SOURCES}
    web: {{listen: nowhere}}
    lookups: {{limits: {{url: "${{UNSET_URL}}", key: id}}}}
    feeds: {{fridge: {{form: line}}}}
    rules: {{warm: {{from: fridge, window: {{tumbling: 1m}}, when: count > 1, for: 5x}}}}
    sinks: {{pager: {{type: pigeon}}}}
"""
WORDS = {"severity": "warning", "message": "", "values": {}, "labels": {}}


def alert(id_):
    return Alert(id=id_, rule="warm", key="a", state="firing", time=0, since=0, delay_ms=0, **WORDS)


@pytest.fixture
def shop(write_config, kafka):
    it = Installation(write_config(SOURCES))
    topics = it.topics
    asyncio.run(ensure_topics(it.config.kafka, topics.own()))
    it.write(topics.readings, packed([Reading("fridge", "a", 0, {}, Meta("e", "line", 0, 0))]))
    it.write(topics.alerts, alert("abc1"), alert("abd2"))
    row = WindowRow(id="w", rule="warm", key="a", start=0, end=1, revision=0, values={})
    it.write(topics.windows, row)
    it.write(topics.dead, Dead(id="d1", source="line", edge="e", reason="bad", payload=b"x"))
    produce(kafka, topics.devices.name, [(device_key("fridge", "a"), b"x")])
    write_config(EDITED)
    return it


@pytest.fixture
def headwater(shop, run):
    def command(text, status=0):
        result = run(*text.split(), "-c", shop.file, status=status)
        return result.stderr if status == 2 else json_lines(result.stdout)

    return command


def test_every_watching_command_works(headwater):
    assert "5x" in headwater("replay", status=2)
    assert [it["key"] for it in headwater("tail fridge --no-follow")] == ["a"]
    assert {it["type"] for it in headwater("tail warm --no-follow")} == {"alert", "window"}
    assert [it["id"] for it in headwater("dead", status=1)] == ["d1"]
    assert headwater("dead redrive --wait 0")[0]["queued"] == 1
    assert headwater("export --raw") == []
    assert headwater("status")[0]["workers"] == []
    assert headwater("status --edge")[0]["running"] is False
    assert headwater("retire a --feed fridge")[0]["key"] == "a"
    assert headwater("alerts mute --rule warm --by ann")[0]["rule"] == "warm"
    assert "did you mean 'warm'" in headwater("alerts mute --rule wram --by ann", status=2)
    assert headwater("alerts unmute --rule warm")[0]["rule"] == "warm"


def test_a_misspelt_section_is_refused_since_it_may_be_kafka(shop, headwater):
    shop.file.write_text(shop.file.read_text().replace("kafka", "kafak"))
    assert "did you mean 'kafka'" in headwater("tail", status=2)


def test_an_acknowledgement_is_taken_back_by_the_start_of_its_id(headwater):
    headwater("alerts --by mute ack abc")
    assert "no acknowledged alert" in headwater("alerts unack abd", status=2)
    assert [it["alert"] for it in headwater("alerts unack ab")] == ["abc1"]
    assert "no acknowledged alert" in headwater("alerts unack abc1", status=2)


def test_a_user_with_no_name_is_asked_for_one(headwater, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: {}["uid not found"])
    assert "say who you are" in headwater("alerts ack abc", status=2)


def test_retiring_reaches_every_partition_whatever_the_config_says(shop, kafka):
    fewer = shop.config.kafka.model_copy(update={"partitions": 1})
    asyncio.run(retire_keys(shop.config.model_copy(update={"kafka": fewer}), ["gone"], None))
    records = read_topic(kafka, shop.topics.readings.name)
    told = {it.partition() for it in records if next(iter(PACK.decode(it.value()))).key == "gone"}
    assert len(told) == shop.config.kafka.partitions > 1
