"""The stored installation of a fleet: a shop with alarms and a pulled config, and its relay.

    reading 1, 2   a and b are too warm. Everybody is told, but for the pager's deputy
    memos          Two dead letters, of which one is in parts. The other has been redriven
    reading 3      c is too warm. The relay holds that, and the shop owes it to its own sinks
    reading 4      It goes straight to Kafka, and so leaves a hole for the third

The alert of a is acknowledged, the aisle of c is muted, and so is d.
"""

import shutil
from contextlib import closing, contextmanager

import msgspec
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from clients.kafka.parts import HEAD_HEADER
from models.outputs import stable_id
from models.topics import MIN_RECORD_BYTES, RECORD_LIMIT
from tests.sinks.receiver import Receiver
from tests.stored.depot import edge_count, environment, refusing_address, send, send_lines
from tests.support import wait_for
from tests.support.topics import admin_client, read_json, read_topic

MEMOS = ["short", "long " * 250_000]
IN_PARTS = ("dead", "plugins-state")
# Where the saved copy of the config says that the shop keeps its files.
_SAVED_STATE = "/var/lib/headwater"


class Fleet:
    """Starts the processes of the config in their folder. The shop's files are in `shop` there."""

    def __init__(self, processes, kafka, receiver):
        self.processes, self.receiver = processes, receiver
        self.config, self.state = processes.folder / "headwater.yaml", processes.folder / "shop"
        self.env = environment(kafka, "RELAY", "MEMOS") | {"RECEIVER": receiver.address}
        self.url = f"http://{receiver.address}/config/headwater.yaml"
        self.shop_env = self.env | {"EDGE": "shop", "HEADWATER_STATE": self.state}

    def worker(self):
        return self.processes.worker(self.config, self.env)

    def relay(self, **env):
        return self.processes.edge(self.config, self.env | env).wait_for_output("is ready")

    def shop(self, *, is_relayed=True):
        uplink = {"UPLINK": f"http://{self.env['RELAY']}"} if is_relayed else {}
        return self.processes.edge(self.url, self.shop_env | uplink).wait_for_output("is ready")

    def run(self, *arguments, status=0):
        done = self.processes.run(*arguments, config=self.config, env=self.env)
        assert done.returncode == status, done.stderr
        return done

    def told(self, sink):
        """What the receiver has accepted at that path, such as "a firing"."""
        bodies = (request.json for request in self.receiver.accepted(f"/{sink}"))
        return [it.get("title") or f"{it['key']} {it['state']}" for it in bodies]


@contextmanager
def fleet_in(processes, kafka):
    with closing(Receiver()) as receiver:
        yield Fleet(processes, kafka, receiver)


def make(processes, kafka, name, saved):
    """Runs the config in the folder of `processes`, and copies its files into `saved`."""
    down = {"/deputy"}

    def answer(request):
        if request.path.startswith("/config/"):
            return 200, {}, (processes.folder / request.path.removeprefix("/config/")).read_bytes()
        return 503 if request.path in down else 200

    with fleet_in(processes, kafka) as fleet, refusing_address() as nowhere:
        fleet.receiver.answer, env = answer, fleet.env

        def shops(count):
            return edge_count(processes, fleet.url, fleet.shop_env, count)

        worker = fleet.worker().wait_ready(env["WEB"])
        _cap(kafka, [f"{name}.{it}" for it in IN_PARTS])
        relay, shop = fleet.relay(), fleet.shop()
        send(env, [("a", 1, 0, 9), ("b", 2, 0, 9)])
        send_lines(env["MEMOS"], MEMOS)
        wait_for(lambda: all(len(fleet.told(it)) == 2 for it in ("buzzer", "chime", "pager")))
        _handle(fleet, kafka, name)

        relay.stop()
        relay = fleet.relay(KAFKA=nowhere)
        down |= {"/buzzer", "/chime"}
        send(env, [("c", 3, 1, 9)])
        wait_for(lambda: shops("delivered") == 3 + len(MEMOS))
        relay.stop()
        send(env, [("a", 4, 2, 10)])
        wait_for(lambda: shops("spooled") == 1)
        shop.stop()
        shop = fleet.shop(is_relayed=False)
        read_json(kafka, f"{name}.noted", at_least=3)
        shop.stop()
        worker.stop()

    for topic in IN_PARTS:
        headers = (dict(it.headers() or ()) for it in read_topic(kafka, f"{name}.{topic}"))
        assert any(HEAD_HEADER in it for it in headers), f"{topic} has no record in parts"
    shutil.copy(processes.folder / "hq.sqlite", saved)
    transient = shutil.ignore_patterns("*.lock", "*.sqlite?*", "running*", "staged")
    shutil.copytree(fleet.state, saved / "shop", ignore=transient)
    _move_state(saved / "shop", str(fleet.state.resolve()), _SAVED_STATE)
    (saved / "shop" / "url.txt").write_text(fleet.url + "\n")


def settle_in(fleet):
    """Makes the saved copy of the config that of this shop's folder and URL."""
    _move_state(fleet.state, _SAVED_STATE, str(fleet.state.resolve()))
    urls = (fleet.state / "url.txt").read_text().strip(), fleet.url
    old, new = (fleet.state / "config-copies" / stable_id(url)[:8] for url in urls)
    old.rename(new)


def _handle(fleet, kafka, name):
    """What an operator does."""
    [alert] = (it for it in read_json(kafka, f"{name}.alerts", 2) if it["key"] == "a")
    fleet.run("alerts", "ack", alert["id"], "--by", "night shift")
    fleet.run("alerts", "mute", "--label", "aisle=fish", "--for", "3650d", "--by", "night shift")
    fleet.run("alerts", "mute", "--key", "d", "--for", "3650d", "--by", "night shift")
    short, _ = read_json(kafka, f"{name}.dead", at_least=len(MEMOS))
    fleet.run("dead", "redrive", short["id"], status=1)  # It dies again.
    read_json(kafka, f"{name}.dead", at_least=len(MEMOS) + 1)


def _cap(kafka, topics):
    """As a rented cluster does. A worker that is running leaves it so."""
    entry = ConfigEntry(
        RECORD_LIMIT, str(MIN_RECORD_BYTES), incremental_operation=AlterConfigOpType.SET
    )
    resources = [ConfigResource("topic", it, incremental_configs=[entry]) for it in topics]
    admin = admin_client(kafka)
    for change in admin.incremental_alter_configs(resources).values():
        change.result()


def _move_state(folder, old, new):
    """The copy has the spool's absolute path. No codec is used, so nothing else changes."""
    [file] = folder.glob("config-copies/*/*/state")
    stored = file.read_bytes()
    before, after = (msgspec.msgpack.encode(f"{it}/shop.sqlite") for it in (old, new))
    assert before in stored
    file.write_bytes(stored.replace(before, after))
