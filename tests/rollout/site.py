"""A config on a web server, and edges that poll for it."""

import hashlib
import os
import time

from app.demo.local.ports import free_port
from models.config.document import file_fingerprint
from models.problems import refusal_among
from models.raw import SHIPMENT
from tests.edge.harness import Received
from tests.support import wait_for
from tests.support.processes import write_yaml


def publish(file, content):
    """At a stroke. Each version has a time of its own, long enough ago for its ETag to count."""
    file.parent.mkdir(parents=True, exist_ok=True)
    new = file.with_name("uploading")
    if isinstance(content, dict):
        write_yaml(new, content)
    else:
        new.write_bytes(content if isinstance(content, bytes) else content.encode())
    written = new.read_bytes()
    then = time.time() - 60 - int.from_bytes(hashlib.sha256(written).digest()[:3])
    os.utime(new, (then, then))
    new.replace(file)
    return file_fingerprint(written)


class Fleet:
    """Edges that share a working directory, and what Kafka has from each."""

    def __init__(self, processes, raw, url, env):
        self.ports, self.edges, self._received = {}, {}, {}
        self._processes, self._raw, self._url, self._env = processes, raw, url, env
        self._taken = 0

    def start(self, count):
        for name in (f"shop-{number}" for number in range(count)):
            self.ports[name], self._received[name] = free_port(), Received()
            self.edges[name] = self._processes.edge(self._url, self.env(name))
        return self

    def env(self, name):
        return self._env | {"SHOP": name, "PORT": self.ports[name]}

    def received(self, name):
        for record in self._raw.records()[self._taken :]:
            shipment = SHIPMENT.decode(record.value())
            if shipment.edge in self._received:
                self._received[shipment.edge].take(shipment)
            self._taken += 1
        return self._received[name]

    def wait_until(self, config, refused=None, timeout=120):
        """Until each edge's next heartbeats say so. Returns the refusals."""

        def reports(name):
            *_, beat = [None, *self.received(name).beats[since[name] :]]
            assert self.edges[name].running and beat, f"nothing from {name}"
            refusal = refusal_among(beat.problems)
            assert beat.health.config.partition("+")[0] == config, beat.health.config
            assert refused in refusal if refused and refusal else refusal == refused, refusal
            return [refusal]

        since = {name: len(self.received(name).beats) for name in self.edges}
        return [
            wait_for(lambda name=name: reports(name), f"{name} to report", timeout)[0]
            for name in self.edges
        ]
