"""A source is renamed under a running edge and worker."""

import json

import pytest

from tests.support import wait_for
from tests.support.processes import json_lines


def config(broker, source, feed, **more):
    return {
        "edge": {"id": "e", "heartbeat": "200ms", "silent_after": "1m"},
        "sources": {source: {"type": "mqtt", "url": broker.url, "topics": "t/#", **more}},
        "feeds": {
            feed: {"from": source, "key": "id", "unique": "n", "fields": {"id": "str", "n": "int"}}
        },
        "rules": {"quiet": {"from": feed, "silent_for": "30s"}},
        "sinks": {"kept": {"type": "files", "from": feed, "path": "kept", "max_age": "100ms"}},
    }


@pytest.mark.parametrize("first", ["worker", "edge"])
def test_every_message_arrives_once_whichever_goes_first(
    first, site, mosquitto, processes, write_config, follow, kafka_link, tmp_path
):
    def publish(start, stop):
        readings = (json.dumps({"id": f"d{n % 3}", "n": n}).encode() for n in range(start, stop))
        mosquitto.publish("t/a", *readings)

    def kept(count):
        def numbers():
            files = (tmp_path / "kept").glob("[!.]*/*.jsonl")
            return sorted(it["data"]["n"] for file in files for it in json_lines(file.read_text()))

        wait_for(lambda: len(numbers()) >= count, f"{count} readings")
        return numbers()

    def start_edge(tree):
        file = write_config(tree | {"kafka": {"servers": kafka_link.address}}, "edge.yaml")
        return processes.edge(file).wait_for_output("is ready"), file

    old, new = config(mosquitto, "probes", "fridge"), config(mosquitto, "shop", "cooler")
    site.run(old)
    edge, file = start_edge(old)
    publish(0, 15)
    kept(15)
    assert "the edge e may go on using the old name" in site.plan(new)["shop"]
    assert "strands the edge e" in site.plan({})["probes"]
    if first == "worker":
        site.run(new)
    kafka_link.cut()
    publish(15, 30)

    def spooled():
        [status] = json_lines(processes.run("status", "--edge", config=file).stdout)
        return status["spool"]["messages"]

    wait_for(lambda: spooled() == 15, "a spool")
    edge.kill()
    kafka_link.mend()
    publish(30, 45)
    start_edge(new)
    assert kept(45) == list(range(45))
    if first == "edge":
        site.run(new)
    publish(40, 60)

    assert kept(60) == list(range(60))

    def ledger():
        [sources] = (edge["sources"] for edge in site.api("status")["edges"])
        return {
            name: (it["ledger"]["received"], it["ledger"]["taken"]) for name, it in sources.items()
        }

    wait_for(lambda: ledger() == {"shop": (65, 65)}, "one ledger")
    assert site.api("status")["feeds"] == {
        "cooler": {"decoded": 65, "kept": 60, "dropped": 5, "dead": 0}
    }
    assert follow(f"{site.name}.alerts").json() == follow(f"{site.name}.dead").json() == []
