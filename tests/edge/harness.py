"""An edge as a process, with an independent reading of what it sent; and one source by itself."""

import asyncio
import socket
from contextlib import asynccontextmanager

from edge.clock import Clock
from edge.line import SourcePort
from edge.sources import runner_for
from edge.spool.queue import Spool
from edge.status import read_status
from edge.store import Store
from models.config import Config
from models.config.loader import Role, load_config
from models.raw import MESSAGE, SHIPMENT, Heartbeat, Message, MessagePart
from tests.support import eventually, wait_for


class Received:
    """Takes shipments as a worker must: each entry once, by its epoch and sequence."""

    def __init__(self):
        self.messages, self.beats, self.shipments = [], [], []
        self.repeats = 0
        self._next, self._parts, self._ledgers = {}, [], {}

    def take(self, shipment):
        self.shipments.append(shipment)
        for epoch, ledger in shipment.ledgers.items():
            for source, counts in ledger.items():
                for fate in ("received", "filtered", "evicted", "delivered"):
                    key = epoch, source, fate
                    self._ledgers[key] = max(self._ledgers.get(key, 0), getattr(counts, fate))
        for sequence, entry in enumerate(shipment.entries, shipment.sequence):
            if sequence < self._next.get(shipment.epoch, 0):
                self.repeats += 1
            else:
                self._next[shipment.epoch] = sequence + 1
                self._add(entry)

    def count(self, fate):
        return sum(number for key, number in self._ledgers.items() if key[2] == fate)

    @property
    def payloads(self):
        return [message.payload for message in self.messages]

    def _add(self, entry):
        if isinstance(entry, MessagePart):
            self._parts = [*(self._parts if entry.index else []), entry.chunk]
            if entry.index == entry.count - 1:
                self.messages.append(MESSAGE.decode(b"".join(self._parts)))
                self.messages[-1].received += entry.shift
        else:
            {Message: self.messages, Heartbeat: self.beats}[type(entry)].append(entry)


class EdgeUnderTest:
    def __init__(self, file, processes, raw):
        self.file = file
        self.config = load_config(file, Role.EDGE).config
        self.process = None
        self._processes = processes
        self._raw = raw
        self._received = Received()

    def start(self, env=None, ready=True):
        self.process = self._processes.edge(self.file, env)
        if ready:
            self.process.wait_for_output("is ready")
        return self

    def status(self):
        return read_status(self.config)

    def received(self):
        for record in self._raw.records()[len(self._received.shipments) :]:
            self._received.take(SHIPMENT.decode(record.value()))
        return self._received

    def wait_for_messages(self, count):
        wait_for(lambda: len(self.received().messages) >= count, f"{count} messages")
        return self.received().messages

    def wait_for_payload(self, payload):
        wait_for(lambda: payload in self.received().payloads, f"the message {payload}")
        return self.received().payloads

    def wait_for_beats(self, more=1):
        wanted = len(self.received().beats) + more
        wait_for(lambda: len(self.received().beats) >= wanted, "a heartbeat")
        return self.received().beats


def send(port, data):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)


def configure(folder, source=None, feeds=None, **spool):
    tree = {"edge": {"id": "e", "spool": spool}, "sources": {"s": source} if source else {}}
    return Config.model_validate(tree | {"feeds": feeds or {}}, context={"folder": folder})


class SourceUnderTest(Received):
    """A source and a real spool in this process, with the test in the uplink's place."""

    def __init__(self, config):
        super().__init__()
        self.store = Store(Spool(config.name, config.edge), Clock())
        self.line = SourcePort("s", "test", self.store)
        self.line.config = config if config.feeds else None
        self._source = config.sources["s"]

    async def has(self, count):
        await eventually(lambda: len(self.messages) >= count, f"{count} messages")
        return self.payloads

    async def until(self, payload):
        await eventually(lambda: payload in self.payloads, f"the message {payload}")
        return self.payloads

    async def reports(self, problem):
        await eventually(lambda: problem in (self.line.problem or ""), f"the problem {problem}")
        return self.line.problem

    async def deliver(self):
        while True:
            offer = await self.store.next_offer(2**20)
            self.take(offer.shipment)
            self.store.delivered(offer)


@asynccontextmanager
async def running(folder, source, ready=True, **spool):
    config = configure(folder, source, **spool)
    it = SourceUnderTest(config)
    helpers = [asyncio.create_task(it.store.run()), asyncio.create_task(it.deliver())]
    listening = asyncio.create_task(runner_for(config.sources["s"])(config.sources["s"], it.line))
    try:
        if ready:
            await eventually(lambda: listening.done() or not it.line.problem, "listening")
        if listening.done():
            listening.result()
        yield it
    finally:
        listening.cancel()
        (outcome,) = await asyncio.gather(listening, return_exceptions=True)
        if not any(helper.done() for helper in helpers):
            await it.store.flush()
            await eventually(lambda: it.store.is_drained, "an empty spool")
            await it.store.flush()
        for helper in helpers:
            helper.cancel()
        ended = await asyncio.gather(*helpers, return_exceptions=True)
        await it.store.close()
        for failure in (outcome, *ended):
            if isinstance(failure, Exception):
                raise failure
