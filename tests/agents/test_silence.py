"""Silence is listening time: only a device that is really quiet is reported."""

import json
import socket
import threading
import time
from contextlib import contextmanager

from tests.support import free_port, wait_for

LIMIT_S = 5
DEVICES = [f"d{number}" for number in range(100)]


@contextmanager
def reporting(port, devices):
    """Each device in the list reports twice a second. Yields a function that waits for rounds."""
    rounds, done = [0], threading.Event()

    def report():
        with socket.create_connection(("127.0.0.1", port)) as link:
            while not done.wait(0.5):
                lines = (json.dumps({"id": id_, "ts": time.time()}) + "\n" for id_ in list(devices))
                link.sendall("".join(lines).encode())
                rounds[0] += 1

    def outlast_the_limit():
        target = rounds[0] + 2 * LIMIT_S + 3
        wait_for(lambda: rounds[0] >= target)

    thread = threading.Thread(target=report)
    thread.start()
    try:
        yield outlast_the_limit
    finally:
        done.set()
        thread.join()


def test_f13_a_stopped_worker_and_a_cut_uplink_page_for_no_living_device(
    write_config, processes, kafka_link, kafka, follow, name, web
):
    port = free_port()
    config = write_config(f"""
        kafka: {{servers: "${{KAFKA}}"}}
        edge: {{id: depot, heartbeat: 500ms, silent_after: {LIMIT_S}s}}
        sources:
          fridges: {{type: tcp, listen: "127.0.0.1:{port}"}}
        feeds:
          fridge: {{from: fridges, format: json, key: id, time: ts, fields: {{id: str}}}}
        rules:
          gone_quiet: {{from: fridge, silent_for: {LIMIT_S}s}}
    """)
    edge = processes.edge(config, env={"KAFKA": kafka_link.address})
    worker = processes.worker(config, env={"KAFKA": kafka}).wait_ready(web)
    edge.wait_for_output("is ready")
    alerts, readings = follow(f"{name}.alerts"), follow(f"{name}.feed.fridge")
    living = list(DEVICES)

    def seen():
        return [(alert["rule"], alert["key"], alert["state"]) for alert in alerts.json()]

    with reporting(port, living) as outlast_the_limit:
        wait_for(lambda: len(readings.records()) >= 200)
        worker.stop()
        outlast_the_limit()
        worker.start().wait_ready(web)

        kafka_link.cut()
        living.remove("d7")
        outlast_the_limit()
        wait_for(seen)
        assert seen() == [("edge_silent", "depot", "firing")]

        kafka_link.mend()
        wait_for(lambda: len(seen()) >= 3)
        outlast_the_limit()
        assert sorted(seen()) == [
            ("edge_silent", "depot", "firing"),
            ("edge_silent", "depot", "resolved"),
            ("gone_quiet", "d7", "firing"),
        ]


def test_a_broker_that_is_down_raises_source_down_and_no_device_alert(
    write_config, processes, mosquitto, follow, name, web, tmp_path
):
    (tmp_path / "fridges.csv").write_text("id\na\nnever\n")
    config = write_config(f"""
        edge: {{id: depot, heartbeat: 300ms, silent_after: 8s}}
        sources:
          fridges: {{type: mqtt, url: "{mosquitto.url}", topics: ["#"]}}
        lookups:
          known: {{file: fridges.csv, key: id}}
        feeds:
          fridge: {{from: fridges, format: json, key: id, fields: {{id: str}}}}
        rules:
          gone_quiet: {{from: fridge, silent_for: 4s, expect: known}}
          deaf: {{from: system, where: "kind == 'source'", when: not listening}}
    """)
    mosquitto.stop()
    processes.edge(config)
    processes.worker(config).wait_ready(web)
    alerts = follow(f"{name}.alerts")

    def seen():
        return {(alert["rule"], alert["key"], alert["state"]) for alert in alerts.json()}

    down = {("source_down", "depot/fridges", "firing"), ("deaf", "depot/fridges", "firing")}
    wait_for(lambda: seen() >= down)
    assert seen() == down

    mosquitto.start()

    up = {(rule, key, "resolved") for rule, key, _ in down}
    quiet = {("gone_quiet", "a", "firing"), ("gone_quiet", "never", "firing")}
    wait_for(lambda: seen() == down | up | quiet)
