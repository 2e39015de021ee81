"""An edge whose config is a file, through edits that pass and edits that do not."""

import socket
import threading
import urllib.request
from itertools import count

import pytest

from models.config.document import file_fingerprint
from models.problems import refusal_among
from tests.edge.harness import EdgeUnderTest
from tests.support import free_port, wait_for
from tests.support.processes import http_get

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Devices:
    """They never try again: one keeps its connection and splits its lines, and one posts."""

    def __init__(self, tcp, http):
        self.sent, self.failures = [], []
        self._is_done = threading.Event()
        self._thread = threading.Thread(target=self._send, args=(tcp, http), daemon=True)
        self._thread.start()

    def stop(self):
        self._is_done.set()
        self._thread.join()

    def _send(self, tcp, http):
        try:
            with socket.create_connection(("127.0.0.1", tcp)) as connection:
                for number in count():
                    connection.sendall(b"line ")
                    _direct.open(f"http://127.0.0.1:{http}", b"post %d" % number, 100).close()
                    is_last = self._is_done.wait(0.01)
                    connection.sendall(b"%d\n" % number)
                    self.sent += [b"line %d" % number, b"post %d" % number]
                    if is_last:
                        return
        except OSError as error:
            self.failures.append(error)


@pytest.mark.parametrize("goes_back", [False, pytest.param(True, marks=pytest.mark.chaos)])
def test_edits_are_taken_up_or_refused_and_no_device_notices(
    write_config, processes, follow, name, goes_back
):
    def write(tags=None, more=None, **sections):
        own = {"heartbeat": "200ms", "silent_after": "10s", "listen": metrics, "tags": tags or {}}
        file = write_config({"sources": sources | (more or {}), "edge": own, **sections})
        return file_fingerprint(file.read_bytes())

    def reports(config, why=None):
        def says():
            beat = edge.wait_for_beats()[-1]
            refusal = refusal_among(beat.problems)
            assert why in refusal if why and refusal else refusal == why, refusal
            return beat.health.config == config

        wait_for(says)

    def starts():
        return len({it.epoch for it in edge.received().shipments})

    tcp, http, metrics = free_port(), free_port(), f"127.0.0.1:{free_port()}"
    sources = {"t": {"type": "tcp", "listen": tcp}, "h": {"type": "http", "listen": http}}
    write()
    edge = EdgeUnderTest(
        processes.folder / "headwater.yaml", processes, follow(f"{name}.raw")
    ).start()
    devices = Devices(tcp, http)
    reports(write({"site": "north"}))
    assert (edge.received().shipments[-1].tags, starts()) == ({"site": "north"}, 2)
    reports(good := write({"site": "north"}, watchdog="http://127.0.0.1:1/"))
    assert starts() == 2, "what only workers use needs no restart"

    edge.file.write_text("sources: {hunter2")
    reports(good, "headwater.yaml:1: is not valid YAML")
    wait_for(lambda: edge.status()["problems"][0].startswith("config_refused: the edit"))
    assert (edge.status()["config"], edge.status()["healthy"]) == (good, False)
    assert b"headwater_edge_config_refused 1.0" in http_get(metrics, "/metrics")

    if goes_back:
        with socket.create_server(("127.0.0.1", 0)) as taken:
            write(more={"new": {"type": "tcp", "listen": taken.getsockname()[1]}})
            reports(good, "it failed to start: cannot listen on")
    reports(write({"site": "north"}, watchdog="http://127.0.0.1:1/"))
    assert f'config="{good}"'.encode() in http_get(metrics, "/metrics")

    devices.stop()
    assert devices.failures == []
    edge.wait_for_messages(len(devices.sent))
    assert edge.process.stop() == 0
    assert sorted(edge.received().payloads) == sorted(devices.sent)
    assert "hunter2" not in str(edge.received().beats)
