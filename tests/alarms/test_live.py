"""A buzzer's whole way, with a real edge, broker and worker."""

import json
import time

import pytest

from tests.alarms.rig import merged
from tests.support import free_port, wait_for
from tests.support.processes import get_json, json_lines
from tests.support.servers import Subscriber


@pytest.mark.parametrize("way", ["relay", pytest.param("direct", marks=pytest.mark.chaos)])
def test_a_buzzer_sounds_with_no_uplink_and_the_worker_later_agrees(
    write_config, processes, kafka, kafka_link, proxy, mosquitto, follow, name, web, way
):
    sink = {"type": "mqtt", "from": "ajar", "run_on": "edge", "topic": "buzzer/{key}"}
    tree = {
        "kafka": {"servers": "${KAFKA}"},
        "edge": {"id": "shop", "heartbeat": "500ms"},
        "problems": {"after": "1s"},
        "sources": {"s": {"type": "mqtt", "url": mosquitto.url, "topics": "doors"}},
        "feeds": {"door": {"from": "s", "key": "id", "time": "ts", "fields": {"id": "str"}}},
        "rules": {"ajar": {"from": "door", "when": "open", "for": "2s"}},
        "sinks": {
            "buzzer": sink | {"url": "${BUZZER}"},
            "siren": {"type": "http", "from": "door", "run_on": "edge", "url": "${SIREN}"},
        },
    }
    tree["feeds"]["door"]["fields"]["open"] = "bool"
    link = kafka_link
    if way == "relay":
        relay = {"shops": {"type": "relay", "listen": (port := free_port())}}
        hq = {"id": "hq", "spool": {"path": "hq.db"}}
        processes.edge(write_config({"edge": hq, "sources": relay}, "hq.yaml"))
        link = proxy(port)
        tree["edge"]["uplink"] = {"url": f"http://{link.address}"}
    file, alerts, at_office = write_config(tree), follow(f"{name}.alerts"), {"KAFKA": kafka}
    in_shop = {"KAFKA": kafka_link.address, "BUZZER": mosquitto.url}
    in_shop["SIREN"] = f"http://127.0.0.1:{free_port()}"

    def door(key, is_open):
        mosquitto.publish("doors", json.dumps({"id": key, "ts": time.time(), "open": is_open}))

    def status():
        return json.loads(processes.run("status", "--edge", config=file, env=in_shop).stdout)

    def told(rule):
        return [each for each in alerts.json() if each["rule"] == rule]

    link.cut()
    worker = processes.worker(file, at_office)
    with Subscriber(mosquitto, "buzzer/#") as buzzer:

        def heard():
            return [json.loads(message.payload) for message in buzzer.messages]

        edge = processes.edge(file, in_shop).wait_for_output("is ready")
        door("a", True)
        edge.wait_for_output("sink siren: it is held up")
        edge.restart()
        wait_for(heard, "the buzzer")
        wait_for(
            lambda: status()["sinks"]["buzzer"] == {"problem": None, "waiting": 0, "firing": 1}
        )
        assert [each["key"] for each in wait_for(lambda: status()["alerts"])] == ["shop/siren"]

        link.mend()
        worker.wait_ready(web)
        assert wait_for(lambda: told("ajar"))[0]["id"] == heard()[0]["id"]
        [failing] = wait_for(lambda: told("sink_failing"))
        assert failing["labels"] == {"edge": "shop", "sink": "siren"}
        assert not [stage for stage in get_json(web, "/api/status")["stages"] if "sink" in stage]
        assert processes.run("dead", config=file, env=at_office).returncode == 0

        moved = {"sinks": {"buzzer": {"run_on": None}, "siren": {"run_on": None}}}
        edited = write_config(merged(tree, moved), "moved.yaml")
        plan = processes.run("plan", edited, env=in_shop | at_office)
        changes = {each["name"]: each for each in json_lines(plan.stdout) if "name" in each}
        assert "from the edges to the workers" in changes["buzzer"]["notes"][0]
        assert (plan.returncode, "start: now" in changes["siren"]["refusals"][0]) == (2, True)

        write_config(merged(tree, {"sinks": None}))
        wait_for(lambda: len(heard()) > 1, "the buzzer to be turned off")
        assert [each["state"] for each in heard()] == ["firing", "resolved"]
