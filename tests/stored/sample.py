"""Writes a release's stored data into one of the folders here: python -m tests.stored.sample v2

Run it once, for a release that changes a format. What earlier releases wrote is never touched.
"""

import asyncio
import base64
import json
import shutil
import socket
import sys
from pathlib import Path

from bench.rig import broker, rig
from clients.kafka.reader import open_reader
from models.config.system import Kafka
from tests.support import free_port, wait_for
from tests.support.processes import json_lines
from tests.support.topics import admin_client, delete_topics, read_json, read_topic

HERE = Path(__file__).parent
START = 1_767_225_600
# Each is a serial number, hours from START and a temperature.
PROCESSED = [(1, 0, 4), (2, 1, 9), (3, 2, 12)]
SPOOLED = [(3, 2, 12), (4, 3, 10)]
AFTERWARDS = [(5, 25, 1)]


def environment(kafka):
    return {"KAFKA": kafka, "WEB": f"127.0.0.1:{free_port()}", "TCP": f"127.0.0.1:{free_port()}"}


def send(env, readings):
    lines = ({"id": "a", "n": n, "ts": START + 3600 * hours, "temp": t} for n, hours, t in readings)
    with socket.create_connection(("127.0.0.1", int(env["TCP"].rpartition(":")[2]))) as link:
        link.sendall("".join(json.dumps(line) + "\n" for line in lines).encode())


def main(version):
    name, folder = f"stored-{version}", HERE / version
    with broker() as kafka, rig(kafka) as run:
        shutil.copytree(folder, run.folder, dirs_exist_ok=True)
        config, env = run.folder / "headwater.yaml", environment(kafka)
        worker = run.processes.worker(config, env).wait_ready(env["WEB"])
        edge = run.processes.edge(config, env).wait_for_output("is ready")
        send(env, PROCESSED)
        read_json(kafka, f"{name}.alerts", at_least=1)
        read_json(kafka, f"{name}.numbered", at_least=len(PROCESSED))
        wait_for(lambda: list(run.folder.glob("archive/*.jsonl")))
        edge.stop()
        worker.stop()

        cut_off = env | {"KAFKA": f"127.0.0.1:{free_port()}"}
        edge = run.processes.edge(config, cut_off).wait_for_output("is ready")
        send(env, SPOOLED)
        wait_for(lambda: _spooled(run, config, cut_off) == len(SPOOLED))
        edge.stop()

        shutil.copy(run.folder / "spool.sqlite", folder)
        shutil.copytree(run.folder / "archive", folder / "archive")
        (folder / "topics.jsonl").write_text("".join(_dump(kafka, name)))
        (folder / "topic-ids.json").write_text(json.dumps(topic_ids(kafka, name), indent=1) + "\n")
        delete_topics(kafka, name)


def topic_ids(kafka, name):
    async def ask():
        async with open_reader(Kafka(servers=kafka)) as reader:
            return await reader.topics(_topics_of(kafka, name))

    return {topic: state.id for topic, state in sorted(asyncio.run(ask()).items())}


def _topics_of(kafka, name):
    return sorted(it for it in admin_client(kafka).list_topics().topics if it.startswith(name))


def _spooled(run, config, env):
    [status] = json_lines(run.processes.run("status", "--edge", config=config, env=env).stdout)
    return sum(source["spooled"] for source in status["sources"].values())


def _dump(kafka, name):
    def text(content):
        return None if content is None else base64.b64encode(content).decode()

    for topic in _topics_of(kafka, name):
        for record in read_topic(kafka, topic):
            stored = {"key": text(record.key()), "value": text(record.value())}
            yield json.dumps({"topic": topic, "offset": record.offset()} | stored) + "\n"


if __name__ == "__main__":
    main(sys.argv[1])
