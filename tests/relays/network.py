"""Whole edges in this process, on loopback, with a list in the place of Kafka."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager

from edge import uplink
from edge.service import Service
from models.config import Config
from models.raw import SHIPMENT
from tests.edge.harness import Received
from tests.support import eventually, free_port


class Kafka:
    """The last relay's transport. It takes nothing while it is not `up`."""

    kind = name = "Kafka"
    relay_address, relays, outages, window, most_bytes = None, (), (OSError,), 1, 2**20

    def __init__(self):
        self.up = True
        self.edges = defaultdict(Received)
        self._sent = []

    @asynccontextmanager
    async def connect(self, _):
        yield

    async def send(self, parcels):
        self._sent = parcels

    async def acknowledged(self):
        if not self.up:
            raise ConnectionError("it is down")
        for parcel in self._sent:
            self.edges[parcel.edge].take(SHIPMENT.decode(parcel.record()))

    async def has(self, edge, count):
        await eventually(lambda: len(self.edges[edge].messages) >= count, f"{count} of {edge}")
        return self.edges[edge].payloads


class Node:
    def __init__(self, config, port, kafka):
        self.kafka = kafka
        self.config, self.port, self.url = config, port, f"http://127.0.0.1:{port}"
        self._running = None

    async def start(self):
        self.service, self._stop = Service(self.config), asyncio.Event()
        self.store, self.lines = self.service.store, self.service.lines
        self._running = asyncio.create_task(self.service.run(self._stop, self._stop.wait))
        await eventually(lambda: not any(line.fault for line in self.lines.values()))
        return self

    async def stop(self):
        self._stop.set()
        await self._running

    async def put(self, *payloads):
        line = self.lines["s"]
        await line.store([line.message(payload) for payload in payloads])

    async def says(self, text):
        await eventually(lambda: text in (self.service.uplink.trouble.problem or ""), text)
        return self.service.uplink.trouble.problem

    async def is_empty(self):
        await eventually(lambda: not self.store.count("spooled") and not self.store.spool.lanes)


class Network:
    def __init__(self, folder, monkeypatch):
        self.kafka, self._folder, self._nodes = Kafka(), folder, []
        real = uplink.make_transport
        monkeypatch.setattr(
            uplink, "make_transport", lambda it: real(it) if it.edge.uplink else self.kafka
        )
        monkeypatch.setattr(uplink, "_LONGEST_REFUSED_S", 0.2)
        monkeypatch.setattr("clients.retries.back_off", lambda *_: 0.05)
        monkeypatch.setattr("edge.service._LAST_DELIVERY_S", 0.1)
        for name in ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)

    async def edge(
        self, name, to=None, *, relay=None, port=None, spool=None, size="200MB", **login
    ):
        """`to` is a URL or a Node. With `relay`, the settings of such a source, it has one."""
        port = port or free_port()
        sources = {"s": {"type": "tcp", "listen": free_port()}}
        if relay is not None:
            sources["in"] = {"type": "relay", "listen": port} | relay
        edge = {"id": name, "spool": {"path": spool or f"{name}.db", "max_size": size}}
        edge["spool"] |= {"when_full": login.pop("when_full")} if "when_full" in login else {}
        edge["uplink"] = to and {"url": getattr(to, "url", to)} | login
        tree = {"edge": edge, "sources": sources}
        self._nodes.append(
            Node(Config.model_validate(tree, context={"folder": self._folder}), port, self.kafka)
        )
        return await self._nodes[-1].start()

    async def relay(self, name, to=None, *, auth=None, speaks_for=None, tls=None, **more):
        relay = {"auth": auth, "tls": tls, "speaks_for": speaks_for or {}}
        return await self.edge(name, to, relay=relay, **more)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await asyncio.gather(*(node.stop() for node in self._nodes))
