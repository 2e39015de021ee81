"""The stored installation that every release has: one edge that ships to Kafka, and a worker."""

import json
import shutil
import socket
from contextlib import contextmanager

from tests.support import free_port, wait_for
from tests.support.processes import json_lines
from tests.support.topics import read_json

START = 1_767_225_600
# Each is a device, a serial number, hours from START and a temperature.
PROCESSED = [("a", 1, 0, 4), ("a", 2, 1, 9), ("a", 3, 2, 12)]
SPOOLED = [("a", 3, 2, 12), ("a", 4, 3, 10)]
AFTERWARDS = [("a", 5, 25, 1)]


def environment(kafka, *more):
    return {"KAFKA": kafka} | {it: f"127.0.0.1:{free_port()}" for it in ("WEB", "TCP", *more)}


def send(env, readings):
    lines = ({"id": it, "n": n, "ts": START + 3600 * h, "temp": t} for it, n, h, t in readings)
    send_lines(env["TCP"], map(json.dumps, lines))


def send_lines(address, lines):
    with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as link:
        link.sendall("".join(line + "\n" for line in lines).encode())


@contextmanager
def refusing_address():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def edge_count(processes, config, env, count):
    """One of the counts of `status --edge`, over all the sources."""
    [status] = json_lines(processes.run("status", "--edge", config=config, env=env).stdout)
    return sum(source[count] for source in status["sources"].values())


def make(processes, kafka, name, saved):
    """Runs the config in the folder of `processes`, and copies its files into `saved`."""
    folder = processes.folder
    config, env = folder / "headwater.yaml", environment(kafka)
    worker = processes.worker(config, env).wait_ready(env["WEB"])
    edge = processes.edge(config, env).wait_for_output("is ready")
    send(env, PROCESSED)
    read_json(kafka, f"{name}.alerts", at_least=1)
    read_json(kafka, f"{name}.numbered", at_least=len(PROCESSED))
    wait_for(lambda: list(folder.glob("archive/*.jsonl")))
    edge.stop()
    worker.stop()

    with refusing_address() as nowhere:
        cut_off = env | {"KAFKA": nowhere}
        edge = processes.edge(config, cut_off).wait_for_output("is ready")
        send(env, SPOOLED)
        wait_for(lambda: edge_count(processes, config, cut_off, "spooled") == len(SPOOLED))
        edge.stop()

    shutil.copy(folder / "spool.sqlite", saved)
    shutil.copytree(folder / "archive", saved / "archive")
