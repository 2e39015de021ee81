"""An edge's own alarms in this process, on a real spool, with a clock that the test moves."""

import asyncio
import json
from contextlib import AsyncExitStack
from copy import deepcopy

from app.edge.alarms.setup import local_alarms
from clients.cancelling import cancel
from edge.clock import Clock
from edge.line import SourcePort
from edge.sources import own_sources
from edge.spool.queue import Spool
from edge.store import Store
from models.config.loader import Role, load_config
from models.times import now_ms
from tests.support import eventually
from tests.support.processes import write_yaml

DOORS = {
    "edge": {"id": "shop"},
    "sources": {"s": {"type": "tcp", "listen": 1}},
    "feeds": {
        "door": {"from": "s", "key": "id", "fields": {"id": "str", "open": "bool", "n": "int"}}
    },
    "rules": {"ajar": {"from": "door", "when": "open", "for": "1m"}},
    "sinks": {"buzzer": {"type": "http", "from": "ajar", "run_on": "edge", "url": "${URL}"}},
}


def merged(base, edits):
    """None removes a key."""
    result = deepcopy(base)
    for key, value in edits.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result


class MovedClock(Clock):
    def __init__(self):
        self.time, self.step = now_ms(), 0

    def now(self):
        return self.time

    def correction(self):
        return self.step


class Shop:
    """Nothing ships its spool, unless the test does."""

    def __init__(self, folder, receiver):
        self.folder, self.receiver, self.tree = folder, receiver, DOORS
        self.file = folder / "headwater.yaml"
        self.clock, self.store = MovedClock(), None

    async def start(self, **edits):
        await self.hold(**edits)
        await self.release()
        return self

    async def hold(self, renamed=None, **edits):
        """As on trial."""
        await self.stop()
        self.tree = merged(self.tree, edits)
        loaded = load_config(write_yaml(self.file, self.tree), Role.EDGE)
        alarms, config = local_alarms(loaded), loaded.config
        self.store = Store(Spool(config.name, config.edge), self.clock)
        self.lines = {name: SourcePort(name, name, self.store) for name in own_sources(config)}
        for line in self.lines.values():
            line.config = config
            line.up()
        self._storing, self._parts = asyncio.create_task(self.store.run()), AsyncExitStack()
        opened = alarms(self.store, self.lines, renamed or {})
        self.release = await self._parts.enter_async_context(opened)

    async def stop(self):
        if self.store:
            await self._parts.aclose()
            await self.store.flush()
            await self._close()

    async def crash(self):
        """Nothing more reaches the spool."""
        await self._close()
        await self._parts.aclose()

    async def _close(self):
        store, self.store = self.store, None
        await cancel([self._storing])
        await store.close()

    async def send(self, *readings, source="s"):
        line = self.lines[source]
        line.put([line.message(json.dumps(each).encode()) for each in readings])
        await self.store.flush()

    def pass_time(self, seconds):
        for _ in range(seconds * 2):
            self.clock.time += 500
            self.store.inbox.tick()

    async def listen(self, seconds):
        self.pass_time(seconds)
        await self.judged()

    async def judged(self):
        """Until all that came before is judged and committed."""
        for _ in range(2):
            self.store.inbox.tick()
            await eventually(lambda: not self.store.inbox, "an empty inbox")
        await self.store.flush()

    def heard(self, path=""):
        return [request.json for request in self.receiver.accepted(path)]

    def states(self, path=""):
        return [(each["key"], each.get("state")) for each in self.heard(path)]

    async def hears(self, *states, path=""):
        await eventually(lambda: len(self.heard(path)) >= len(states), f"{states}")
        assert self.states(path) == list(states)

    async def delivered(self):
        """Until every sink has had its receiver's answer, so that a restart repeats nothing."""
        await self.judged()
        self.store.local_sinks = None
        await eventually(lambda: not any(it.waiting for it in self._sinks()), "an empty outbox")

    async def is_quiet(self):
        await self.delivered()
        return self.states()

    def _sinks(self):
        assert self.store.local_sinks is not None
        return self.store.local_sinks.values()

    async def problem(self, rule):
        def find():
            reporter = self.store.reporter
            self.noted = [*getattr(self, "noted", []), *reporter.take_noted()]
            return next((it for it in (*reporter.held(), *self.noted) if it.rule == rule), None)

        return await eventually(find, rule)
