"""Large messages, roaming devices, retired edges and missing limits, through real processes."""

import json
import socket
import time
import urllib.request
from contextlib import ExitStack

from clients.kafka import partition_of
from tests.support import free_port, wait_for
from tests.support.processes import json_lines
from tests.support.topics import create_topic, produce

LIMIT_S = 5
VANS = """
    edge: {{id: "${{EDGE}}", heartbeat: 500ms, spool: {{path: "${{EDGE}}.sqlite"}}}}
    sources:
      vans: {{type: tcp, listen: "127.0.0.1:${{PORT}}"}}
    feeds:
      van: {{from: vans, format: json, key: id, time: ts, fields: {{id: str}}}}
    rules:
      quiet: {{from: van, silent_for: {limit}s}}
"""


def states(alerts):
    return sorted((alert["rule"], alert["key"], alert["state"]) for alert in alerts)


def start_edge(processes, config, id_):
    port = free_port()
    edge = processes.edge(config, env={"EDGE": id_, "PORT": str(port)})
    edge.wait_for_output("is ready")
    return edge, socket.create_connection(("127.0.0.1", port))


def report(link, van):
    link.sendall(json.dumps({"id": van, "ts": time.time()}).encode() + b"\n")


ANY_EDGE = {"EDGE": "any", "PORT": "1"}


def test_s11_vans_that_swap_edges_while_the_worker_is_stopped_are_not_silent(
    write_config, processes, follow, name, web
):
    config = write_config(VANS.format(limit=LIMIT_S))
    ids = [next(e for e in map(str, range(99)) if partition_of(e.encode(), 2) == n) for n in (0, 1)]
    worker = processes.worker(config, env=ANY_EDGE).wait_ready(web)
    alerts, readings = follow(f"{name}.alerts"), follow(f"{name}.feed.van")
    with ExitStack() as stack:
        links = [stack.enter_context(start_edge(processes, config, id_)[1]) for id_ in ids]

        def drive(shift):
            for van in range(10):
                report(links[(van + shift) % 2], f"van-{van}")
            time.sleep(0.25)
            return True

        wait_for(lambda: drive(0) and len(readings.records()) >= 10)
        worker.child.process.terminate()  # The vans go on, however long it takes to stop.
        wait_for(lambda: drive(0) and not worker.running)
        worker.kill()
        report(links[0], "dead")
        for shift in (1, 0, 1):
            for _ in range(4 * (LIMIT_S + 2)):
                drive(shift)
        worker.start()
        report(links[0], "last")
        wait_for(lambda: drive(1) and any(alert["key"] == "last" for alert in alerts.json()))
        worker.stop()
    assert states(alerts.json()) == [("quiet", "dead", "firing"), ("quiet", "last", "firing")]
    replayed = json_lines(processes.run("replay", config=config, env=ANY_EDGE).stdout)
    assert sorted(replayed, key=str) == sorted(alerts.json(), key=str)


def test_s12_a_device_whose_edge_is_retired_still_alerts(
    write_config, processes, follow, name, web
):
    config = write_config(VANS.format(limit=LIMIT_S))
    processes.worker(config, env=ANY_EDGE).wait_ready(web)
    edge, link = start_edge(processes, config, "old")
    alerts, readings = follow(f"{name}.alerts"), follow(f"{name}.feed.van")
    with link:
        wait_for(lambda: report(link, "van") or readings.records())
        edge.kill()
    assert processes.run("retire", "--edge", "old", config=config, env=ANY_EDGE).returncode == 0
    wait_for(lambda: states(alerts.json()) == [("quiet", "van", "firing")])


def test_s10_a_large_message_stops_no_other(write_config, processes, follow, name, web):
    port = free_port()
    rules = {f"r{n}": {"from": "f", "when": "n > 0", "for": "1h"} for n in range(8)}
    rules |= {
        f"reads{n}": {"from": "f", "when": "note > '' and n == 2", "for": "1h"} for n in range(8)
    }
    rules["many"] = {
        "from": "f",
        "pattern": [{"step": "each", "when": "n == 3", "times": 8}],
        "within": "1h",
    }
    config = write_config(
        {
            "sources": {"s": {"type": "http", "listen": f"127.0.0.1:{port}"}},
            "feeds": {
                "f": {"from": "s", "key": "id", "fields": {"id": "str", "n": "int", "note": "str"}}
            },
            "rules": rules | {"done": {"from": "f", "when": "n == 4"}},
        }
    )
    processes.edge(config).wait_for_output("is ready")
    processes.worker(config).wait_ready(web)
    alerts = follow(f"{name}.alerts")

    def post(key, n, note=""):
        body = json.dumps({"id": key, "n": n, "note": note}).encode()
        urllib.request.urlopen(f"http://127.0.0.1:{port}/", body).close()

    def wait_for_alerts(*expected):
        wait_for(lambda: {each[:2] for each in states(alerts.json())} == set(expected))

    large = "x" * 9_000_000
    post("a", 1, large)
    wait_for(follow(f"{name}.devices").records)
    post("a", 4)
    wait_for_alerts(("done", "a"))

    post("b", 2, large)
    for _ in range(8):
        post("c", 3, large)
    overflowed = [("rule_overflow", rule) for rule in rules if rule.startswith(("reads", "many"))]
    wait_for_alerts(("done", "a"), ("many", "c"), *overflowed)


def test_s4_a_fridge_that_the_lookup_lacks_is_told_of_until_it_is_added(
    write_config, processes, follow, kafka, name, web, tmp_path
):
    (tmp_path / "limits.csv").write_text("id,max\na,8\n")
    config = write_config(f"""
        problems: {{after: 2s}}
        sources:
          s: {{type: kafka, topic: {name}.in}}
        lookups:
          limits: {{file: limits.csv, key: id, fields: {{max: float}}}}
        feeds:
          f:
            from: s
            key: id
            time: ts
            fields: {{id: str, temp: float, tmp: float}}
            enrich: {{limit: {{lookup: limits, by: id}}}}
        rules:
          warm: {{from: f, when: temp > limit.max}}
          misspelt: {{from: f, when: tmp > 8}}
    """)
    create_topic(kafka, f"{name}.in")
    processes.worker(config).wait_ready(web)
    alerts, start = follow(f"{name}.alerts"), int(time.time()) - 3_600

    def send(*minutes):
        readings = [{"id": id_, "ts": start + 60 * m, "temp": 4} for m in minutes for id_ in "ab"]
        produce(kafka, f"{name}.in", [(each["id"], json.dumps(each)) for each in readings])

    send(0, 5, 10)
    blind = [("rule_blind", "misspelt", "firing"), ("rule_blind", "warm", "firing")]
    wait_for(lambda: states(alerts.json()) == blind)
    assert states(json_lines(processes.run("replay", config=config).stdout)) == blind
    why = processes.run("explain", "--rule", "warm", "--key", "b", "--at", "0s", config=config)
    assert "it was blind to this key: `temp > limit.max` was None" in why.stdout

    (tmp_path / "limits.csv").write_text("id,max\na,8\nb,8\n")
    resolved = [*blind, ("rule_blind", "warm", "resolved")]
    wait_for(lambda: send(11) or states(alerts.json()) == resolved)
