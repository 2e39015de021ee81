import json

import pytest

from models.readings import Meta, Reading
from models.times import format_time, now_ms
from tests.history.depot import LENGTH_S, at, headwater, messages, tally
from tests.support import wait_for
from tests.support.packs import packed
from tests.support.topics import create_topic, produce

CONFIG = """
    sources: {fridges: {type: tcp, listen: "127.0.0.1:1"}}
    feeds: {fridge: {from: fridges, key: id, fields: {id: str}}}
"""


@pytest.mark.parametrize("output", ["alerts", "windows", "late"])
def test_an_output_is_printed_as_its_topic_holds_it(depot, output):
    printed = depot.run("tail", output, "--no-follow").objects
    assert printed
    assert tally(printed) == tally(depot.live(output))


def test_a_feed_gives_each_reading_once_though_rules_have_copies(depot):
    sent = [m for s in range(LENGTH_S + 1) for topic, m in messages(s) if topic == "fridge"]
    assert len(depot.run("tail", "fridge", "--to", "end").objects) == len(sent)
    first = depot.run("tail", "fridge", "--from", "1h", "--key", "a", "-n", "2").objects
    assert [(each["time"], each["data"]["limit"]["site"]) for each in first] == [
        (at(0), "north"),
        (at(30), "north"),
    ]


def test_a_rule_gives_its_rows_and_its_alerts(depot):
    wanted = [o for o in depot.outputs if o["rule"] == "tumbling" and o["type"] != "late"]
    assert {each["type"] for each in wanted} == {"alert", "window"}
    assert tally(depot.run("tail", "tumbling", "--no-follow").objects) == tally(wanted)
    assert "not its rows" in depot.run("tail", "sliding", "--no-follow").err
    assert "did you mean 'fridge'" in depot.run("tail", "frigde", status=2).err


def test_it_follows_from_now_and_can_start_before_the_worker(write_config, processes, kafka, name):
    config, topic = write_config(CONFIG), f"{name}.readings"

    def send(key):
        produce(kafka, topic, [packed([Reading("fridge", key, 0, {}, Meta("e", "s", 0, 0))])])

    def keys(process):
        return [json.loads(line)["key"] for line in process.output().splitlines() if line[0] == "{"]

    early = processes.headwater("tail", "fridge", config=config).wait_for_output("waiting for")
    create_topic(kafka, topic)
    send("first")
    wait_for(lambda: keys(early) == ["first"])
    late = processes.headwater("tail", "fridge", "--limit", "1", config=config)
    late.wait_for_output("from now")
    send("second")

    assert late.wait() == 0
    assert keys(late) == ["second"]
    wait_for(lambda: keys(early) == ["first", "second"])
    soon = format_time(now_ms() + 500)
    assert len(headwater(config, "tail", "fridge", "--from", "start", "--to", soon).objects) <= 2
    assert format_time(now_ms()) >= soon
