"""A whole deployment on loopback, with a proxy on every link that a fault can break."""

import struct
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from app.demo.local.ports import LOOPBACK
from tests.support import fleet, free_port, needs
from tests.support.brokers import cluster
from tests.support.processes import Process, Processes, write_yaml
from tests.support.proxy import Proxy
from tests.support.servers import Mosquitto, Postgres

NAME = "chaos"
PARTITIONS = 4
WORKERS = ("w1", "w2", "w3")
SPARE = "w4"
EDGES = ("north", "south")
DRIVERS = 100
SESSION_S = 6

PLUGIN = """
from app.plugin import app

totals = app.Table("totals", default=int)
running_totals = app.topic("totals")


@app.agent(app.feed("truck"))
async def add_up(trucks):
    async for event in trucks.events():
        totals[event.key] += event.value.speed
        total = {"time": round(event.message.timestamp * 1000), "total": totals[event.key]}
        await running_totals.send(key=event.key.encode(), value=total)
"""


class _BrokerProxy(Proxy):
    def __init__(self, target, siblings):
        self._siblings = siblings
        super().__init__(target)

    def _replies(self, server):
        with server.makefile("rb") as stream:
            while size := stream.read(4):
                reply = stream.read(int.from_bytes(size))
                for proxy in self._siblings:
                    reply = reply.replace(_on_wire(proxy.target_port), _on_wire(proxy.port))
                yield size + reply


def _on_wire(port):
    return LOOPBACK.encode() + struct.pack(">i", port)


class ClusterLink:
    """One client's way to every broker. Replies name the proxies, so that it stays on them."""

    def __init__(self, brokers):
        self.proxies = []
        self.proxies += [_BrokerProxy(broker.address, self.proxies) for broker in brokers]
        self.address = ",".join(proxy.address for proxy in self.proxies)

    def cut(self):
        for proxy in self.proxies:
            proxy.cut()

    def stall(self, *, replies_only=False):
        for proxy in self.proxies:
            proxy.stall(replies_only=replies_only)

    def mend(self):
        for proxy in self.proxies:
            proxy.mend()


@dataclass
class Worker:
    process: Process
    web: str


@dataclass
class Edge:
    process: Process
    clock: Path

    def set_clock(self, seconds_ahead):
        (written := self.clock.with_suffix(".new")).write_text(f"{seconds_ahead:+}")
        written.replace(self.clock)


class Site:
    # The garbage goes on, and so is told of. No outage lasts long enough to be.
    possible_alerts = frozenset({"dead_letters"})

    def __init__(self, folder, brokers, mosquitto, postgres, processes):
        self.folder, self.processes = folder, processes
        self.brokers, self.mosquitto, self.postgres = brokers, mosquitto, postgres
        self.servers = ",".join(broker.address for broker in brokers)
        self.links = {
            **{f"{client}-kafka": ClusterLink(brokers) for client in (*WORKERS, SPARE, *EDGES)},
            **{f"{edge}-mqtt": Proxy(mosquitto.address) for edge in EDGES},
            "workers-postgres": Proxy(postgres.port),
        }
        config = self._config()
        self.config, self.rules = (
            write_yaml(folder / "headwater.yaml", config),
            set(config["rules"]),
        )
        (folder / "totals.py").write_text(PLUGIN)
        self.workers, self.edges = {}, {}

    def start(self):
        self.edges = {name: self._start_edge(name) for name in EDGES}
        self.workers = {name: self._start_worker(name) for name in (*WORKERS, SPARE)}
        self.workers[SPARE].process.kill()
        for edge in self.edges.values():
            edge.process.wait_for_output("is ready")
        for name in WORKERS:
            self.workers[name].process.wait_ready(self.workers[name].web)

    def close(self):
        for link in self.links.values():
            link.cut()

    def _start_worker(self, name):
        web = f"{LOOPBACK}:{free_port()}"
        env = {"ID": name, "WEB": web, "KAFKA": self.links[f"{name}-kafka"].address}
        return Worker(self.processes.worker(self.config, env), web)

    def _start_edge(self, name):
        (clock := self.folder / f"{name}.clock").write_text("+0")
        env = {
            "ID": name,
            "KAFKA": self.links[f"{name}-kafka"].address,
            "MQTT": self.links[f"{name}-mqtt"].address,
            "LD_PRELOAD": needs("libfaketime"),
            "FAKETIME_TIMESTAMP_FILE": clock,
            "FAKETIME_NO_CACHE": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
            "FAKETIME_FORCE_MONOTONIC_FIX": 0,  # With it, a thread spins for Python's lock.
            "FAKETIME_DISABLE_SHM": 1,
        }
        return Edge(self.processes.edge(self.config, env), clock)

    def _config(self):
        database = f"postgresql://postgres@{self.links['workers-postgres'].address}/postgres"
        source = {"type": "mqtt", "url": f"mqtt://${{MQTT:-{self.mosquitto.address}}}"}
        truck = fleet.truck_feed(self.folder, list(EDGES)) | {"where": f"driverId < {DRIVERS}"}
        return {
            "name": NAME,
            "kafka": {"servers": f"${{KAFKA:-{self.servers}}}", "partitions": PARTITIONS},
            "web": {"listen": f"${{WEB:-{LOOPBACK}:{free_port()}}}"},
            "worker": {"id": "${ID:-none}", "session_timeout": f"{SESSION_S}s"},
            "edge": {
                "id": "${ID:-none}",
                "spool": {"path": "${ID:-none}.db"},
                "heartbeat": "1s",
                "silent_after": "10m",
            },
            "plugins": ["totals.py"],
            "sources": {edge: source | {"topics": [edge], "edges": [edge]} for edge in EDGES},
            "feeds": {"truck": truck},
            "rules": fleet.RULES,
            "sinks": {
                "sql": {"type": "sql", "from": "truck", "url": database, "table": "trucks"},
                "files": {"type": "files", "from": "truck", "path": "archive", "max_age": "1s"},
            },
        }


@contextmanager
def running_site(folder, kind=Site):
    with ExitStack() as running:
        mosquitto, postgres = Mosquitto(folder / "mosquitto"), Postgres()
        running.callback(mosquitto.stop)
        running.callback(postgres.remove)
        brokers = running.enter_context(cluster(folder / "kafka"))
        site = kind(folder, brokers, mosquitto.start(), postgres.start(), Processes(folder))
        running.callback(site.close)
        running.enter_context(site.processes)
        site.start()
        yield site
