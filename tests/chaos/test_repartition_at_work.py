"""Two workers and three edges go on through two repartitions, and then through an edit."""

import json
import socket
import time
from collections import Counter

import pytest

from tests.chaos.sender import Sender
from tests.support import free_port, wait_for
from tests.support.processes import json_lines
from tests.support.topics import read_topic

EDGES, FRIDGES = ("harbour", "bridge", "hill"), 60


class Fridges(Sender):
    """Each reports five times a second, until it is in `dead`."""

    def __init__(self, ports):
        self.sent, self.dead = Counter(), set()
        self._lines = [socket.create_connection(("127.0.0.1", port)) for port in ports]
        super().__init__()

    def _send(self):
        while not self._stopping.wait(0.2):
            for n in range(FRIDGES):
                if (key := f"f{n}") not in self.dead:
                    reading = {"id": key, "n": self.sent[key], "gateway": f"g{n % 6}"}
                    self._lines[n % len(EDGES)].sendall(f"{json.dumps(reading)}\n".encode())
                    self.sent[key] += 1
        for line in self._lines:
            line.close()


@pytest.mark.chaos
def test_no_reading_is_out_of_order_and_only_dead_devices_are_silent(
    write_config, processes, follow, kafka, name, tmp_path
):
    def configure(partitions, **more):
        fields = {"id": "str", "n": "int", "gateway": "str"}
        spool = {"path": f"{tmp_path}/${{EDGE:-none}}.db"}
        tree = {
            "kafka": {"servers": kafka, "partitions": partitions},
            "web": {"listen": "127.0.0.1:${WEB:-1}"},
            "edge": {"id": "${EDGE:-none}", "heartbeat": "1s", "spool": spool},
            "sources": {"line": {"type": "tcp", "listen": "127.0.0.1:${PORT:-1}"}},
            "feeds": {"fridge": {"from": "line", "format": "json", "key": "id", "fields": fields}},
            "rules": {
                "skipped": {"from": "fridge", "when": "n != coalesce(prev.n, -1) + 1"},
                "quiet": {"from": "fridge", "silent_for": "4s"},
                "behind": {"from": "fridge", "silent_for": "4s", "via": "gateway"},
                **more,
            },
        }
        return write_config(tree)

    def told():
        return sorted((it["rule"], it["key"], it["state"]) for it in alerts.json())

    def edges_have_moved():
        newest = {
            it.key().decode(): it for it in sorted(raw.records(), key=lambda r: r.timestamp())
        }
        return [newest[edge].partition() for edge in EDGES] == [5, 7, 5]

    config, alerts, ports = configure(3), follow(f"{name}.alerts"), [free_port() for _ in EDGES]
    for port in (free_port(), free_port()):
        processes.worker(config, {"WEB": port}).wait_ready(f"127.0.0.1:{port}")
    for edge, port in zip(EDGES, ports, strict=True):
        processes.edge(config, {"EDGE": edge, "PORT": port}).wait_for_output("is ready")
    with Fridges(ports) as fridges:
        for count, dying in ((5, "f1"), (12, "f2")):
            before = fridges.sent["f0"]
            wait_for(lambda before=before: fridges.sent["f0"] > before + 40)
            fridges.dead.add(dying)
            assert processes.run("repartition", count, config=config).returncode == 0
        alerts, raw, moved_at = follow(f"{name}.alerts"), follow(f"{name}.raw"), time.monotonic()
        wait_for(lambda: time.monotonic() > moved_at + 65 and edges_have_moved())
        configure(12, counted={"from": "fridge", "when": "n >= 0 and key == 'f3'"})
        wait_for(lambda: ("counted", "f3", "firing") in told())
        found = told()
        replayed = processes.run("replay", "--from", "start", "--json", config=config).stdout
        live = {it["id"] for it in alerts.json()}

    silent = [(rule, key, "firing") for rule in ("behind", "quiet") for key in ("f1", "f2")]
    assert found == sorted([*silent, ("counted", "f3", "firing")])
    assert {it["id"] for it in json_lines(replayed) if it["type"] == "alert"} == live
    total = fridges.sent.total()
    assert len(read_topic(kafka, f"{name}.feed.fridge", at_least=total)) == total
