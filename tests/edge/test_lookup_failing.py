"""A lookup that breaks under a running edge and worker."""

import json

from tests.edge.harness import send
from tests.support import free_port, wait_for

HEADER, LIMITS = "id,max\n", "id,max\na,5\nb,5\nc,5\n"
FRIDGE = {
    "from": "s",
    "key": "id",
    "fields": {"id": "str", "temp": "float"},
    "enrich": {"limit": {"lookup": "limits", "by": "id"}},
}
LOOKUPS = {"limits": {"file": "limits.csv", "key": "id", "fields": {"max": "float"}}}


def reading(key, temp):
    return json.dumps({"id": key, "temp": temp}).encode()


def test_s4_an_emptied_or_broken_lookup_is_told_and_its_old_rows_stay_in_force(
    edge, processes, follow, name, tmp_path
):
    def states(rule):
        return [(it["key"], it["state"]) for it in alerts.json() if it["rule"] == rule]

    (file := tmp_path / "limits.csv").write_text(LIMITS)
    port, alerts = free_port(), follow(f"{name}.alerts")
    it = edge(
        {"s": {"type": "tcp", "listen": port}},
        lookups=LOOKUPS,
        feeds={"fridge": FRIDGE},
        problems={"after": "1s"},
        rules={"warm": {"from": "fridge", "when": "temp > limit.max"}},
    ).start()
    worker = processes.worker(it.file)
    send(port, reading("a", 9))
    wait_for(lambda: states("warm"), "the first alert")

    file.write_text(HEADER)
    assert wait_for(lambda: states("lookup_failing"), "the problem") == [("limits", "firing")]
    assert "had 3 rows" in next(a["message"] for a in alerts.json() if a["key"] == "limits")
    worker.stop()
    worker.start()
    send(port, reading("b", 9))
    wait_for(lambda: ("b", "firing") in states("warm"), "an alert by the old limits")

    file.write_text(LIMITS)
    wait_for(lambda: len(states("lookup_failing")) == 2, "its end")
    file.write_text(LIMITS.replace("a,5", "a,5C"))
    wait_for(lambda: len(states("lookup_failing")) == 3, "the next problem")
    assert "'5C'" in [a["message"] for a in alerts.json() if a["key"] == "limits"][-1]


def test_s4_an_emptied_lookup_makes_no_edge_filter_drop_a_reading(edge, tmp_path):
    (file := tmp_path / "limits.csv").write_text(LIMITS)
    port = free_port()
    it = edge(
        {"s": {"type": "tcp", "listen": port}},
        edge={"heartbeat": "200ms"},
        lookups=LOOKUPS,
        feeds={"fridge": FRIDGE | {"edge_filter": "temp > limit.max"}},
    ).start()
    file.write_text(HEADER)
    (problem,) = wait_for(lambda: it.wait_for_beats()[-1].problems, "the problem")
    assert (problem.rule, problem.labels) == ("lookup_failing", {"lookup": "limits"})
    send(port, reading("a", 1) + b"\n" + reading("a", 9))
    assert it.wait_for_payload(reading("a", 9)) == [reading("a", 9)]

    it.process.stop()
    it.start()
    send(port, reading("b", 9))
    it.wait_for_payload(reading("b", 9))
