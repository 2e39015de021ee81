"""A shop behind two relays, a van behind one, and a worker, all from one config."""

import json
import os
import time
from contextlib import contextmanager

from edge.status import read_status
from models.config.loader import Role, load_config
from tests.chaos.sender import Sender
from tests.edge.certificates import self_signed
from tests.support import free_port, needs, wait_for
from tests.support.processes import get_json
from tests.support.proxy import Proxy

HOPS = ("shop", "north", "hq")
DEVICES = {"fridge-1": "shop", "fridge-2": "shop", "freezer": "van"}
SILENT_S, EDGE_SILENT_S = 6, 3
RELAY_CLOCK_S = 3 * 3600
_BALLAST_BYTES = 20_000


class Devices(Sender):
    """Each sends ten numbered readings a second, with no stamp."""

    def __init__(self, mosquitto):
        self.sent = {}  # By key and number, when.
        self.alive, self.ballast = set(DEVICES), 0
        self._mosquitto, self._counts = mosquitto, dict.fromkeys(DEVICES, 0)
        super().__init__()

    def count(self, edge):
        return sum(n for key, n in self._counts.items() if DEVICES[key] == edge)

    def _send(self):
        while not self._stopping.wait(0.1):
            with self.turn:
                for edge in ("shop", "van"):
                    keys = [key for key in sorted(self.alive) if DEVICES[key] == edge]
                    heavy = ["fridge-1"] * self.ballast * (edge == "shop")
                    payloads = [*map(self._next, keys), *(self._next(it, True) for it in heavy)]
                    self._mosquitto.publish(edge, *payloads)

    def _next(self, key, is_ballast=False):
        self._counts[key] = number = self._counts[key] + 1
        self.sent[key, number] = time.time()
        padding = os.urandom(_BALLAST_BYTES // 2 * is_ballast).hex()
        return json.dumps({"id": key, "n": number, "padding": padding})


class Chain:
    """Each edge's uplink passes a proxy in `links`. The clock of `north` is hours ahead."""

    def __init__(self, processes, write_config, mosquitto, kafka_link, web):
        self.processes, self.web = processes, web
        ports = {"north": free_port(), "hq": free_port()}
        self.links = {"shop": Proxy(ports["north"]), "hq": kafka_link}
        self.links |= {edge: Proxy(ports["hq"]) for edge in ("north", "van")}
        self.config = write_config(self._config(ports, mosquitto, kafka_link))
        self.worker = processes.worker(self.config)
        self.edges = {name: processes.edge(self.config, self.env(name)) for name in self.links}
        for edge in self.edges.values():
            edge.wait_for_output("is ready")
        self.worker.wait_ready(web)

    def env(self, name):
        if name == "hq":
            return {"EDGE": name, "KAFKA": self.links[name].address}
        env = {"EDGE": name, "UPLINK": f"https://{self.links[name].address}", "TOKEN": f"{name}!"}
        wrong_clock = {
            "LD_PRELOAD": needs("libfaketime"),
            "FAKETIME": f"+{RELAY_CLOCK_S}",
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            "FAKETIME_FORCE_MONOTONIC_FIX": 0,
            "FAKETIME_DISABLE_SHM": 1,
        }
        return env | (wrong_clock if name == "north" else {})

    def own_status(self, name):
        env = {variable: str(value) for variable, value in self.env(name).items()}
        return read_status(load_config(self.config, Role.EDGE, env).config)

    def status(self):
        return get_json(self.web, "/api/status")

    def ledger(self, edge):
        (found,) = (it for it in self.status()["edges"] if it["edge"] == edge)
        return found["sources"][edge]["ledger"]

    def close(self):
        for link in self.links.values():
            link.cut()

    def _config(self, ports, mosquitto, kafka_link):
        tls = self_signed(self.processes.folder)
        users = {"north": ["shop"], "hq": ["north", "van", "shop"]}
        relays = {
            f"to-{edge}": {
                "type": "relay",
                "listen": port,
                "edges": [edge],
                "tls": tls,
                "auth": {"users": {user: f"{user}!" for user in users[edge]}},
            }
            for edge, port in ports.items()
        }
        mqtt = {"type": "mqtt", "url": mosquitto.url}
        return {
            "kafka": {"servers": f"${{KAFKA:-127.0.0.1:{kafka_link.target_port}}}"},
            "edge": {
                "id": "${EDGE:-none}",
                "spool": {"path": "${EDGE:-none}.db", "max_size": "1MB"},
                "uplink": {"url": "${UPLINK:-}", "token": "${TOKEN}", "tls": {"ca": tls["cert"]}},
                "heartbeat": "250ms",
                "silent_after": f"{EDGE_SILENT_S}s",
            },
            "sources": relays
            | {it: mqtt | {"topics": it, "edges": [it]} for it in ("shop", "van")},
            "feeds": {
                "fridge": {
                    "from": ["shop", "van"],
                    "key": "id",
                    "fields": {"id": "str", "n": "int"},
                }
            },
            "rules": {
                "quiet": {"from": "fridge", "silent_for": f"{SILENT_S}s"},
                "tally": {"from": "fridge", "window": {"tumbling": "5s"}},
            },
        }


@contextmanager
def kill(chain, hop, _):
    chain.edges[hop].kill()
    yield
    chain.edges[hop].start()


@contextmanager
def pause(chain, hop, _):
    chain.edges[hop].pause()
    yield
    chain.edges[hop].resume()


@contextmanager
def cut(chain, hop, _):
    chain.links[hop].cut()
    yield
    chain.links[hop].mend()


@contextmanager
def lose_receipts(chain, hop, _):
    chain.links[hop].stall(replies_only=True)
    yield
    chain.links[hop].cut()
    chain.links[hop].mend()


@contextmanager
def fill(chain, hop, devices):
    """Until it holds its senders back."""
    with cut(chain, hop, devices):
        devices.ballast = 10
        wait_for(lambda: "spool_full" in str(chain.own_status(hop)["problems"]), f"a full {hop}")
        devices.ballast = 0
        yield


@contextmanager
def move(chain, _, devices):
    """The shop goes straight to hq for a while, and leaves a backlog in north."""
    shop = chain.edges["shop"]
    with cut(chain, "north", devices):
        sent = devices.count("shop")
        wait_for(lambda: chain.own_status("shop")["sources"]["shop"]["delivered"] > sent + 10)
        shop.kill()
        usual, shop.env = shop.env, shop.env | {"UPLINK": chain.env("van")["UPLINK"]}
        shop.start()
        wait_for(lambda: chain.ledger("shop")["taken"] > sent, "readings by the new way")
        assert chain.ledger("shop")["waiting"] >= 10
        yield
    wait_for(lambda: chain.ledger("shop")["waiting"] == 0, "the old relay's backlog")
    shop.stop()
    shop.env = usual
    shop.start()
