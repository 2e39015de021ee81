"""A chain of shops behind two edges, and what must come of its readings, worked out by hand."""

import json
import textwrap
import time
import urllib.request
from collections import Counter, defaultdict

from tests.support import free_port, wait_for

STEP_S, WINDOW_STEPS = 600, 6  # No pause in a test is idle time enough to close a window.
EDGES = ("harbour", "bridge")  # Each changes partition from 4 to 12, and from 3 to 5.
SHOPS = 7

PLUGIN = """
from app.plugin import app

counts = app.Table("counts", default=int)
totals = app.topic(app.conf.id + ".counts")


@app.agent(app.feed("fridge"))
async def count(fridges):
    async for key, fridge in fridges.items():
        if key.endswith("0"):
            counts[key] += 1
            await totals.send(key=key, value=[key, fridge.step, counts[key]])
"""
FEED = {
    "from": "inbox",
    "format": "json",
    "key": "id",
    "time": "ts",
    "fields": {"id": "str", "shop": "str", "temp": "float", "step": "int"},
    "unique": {"fields": ["id", "step"], "remember": 1_000_000},
    "hold": ["shop"],
    "stale_after": "1d",
}
RULES = {
    "warm": {"from": "fridge", "when": "temp > 8"},
    "hourly": {"from": "fridge", "window": {"tumbling": "1h"}, "compute": {"sum": "sum(temp)"}},
    "shop": {
        "from": "fridge",
        "by": "shop",
        "window": {"tumbling": "1h"},
        "compute": {"sum": "sum(temp)"},
    },
}

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Chain:
    """Every fridge reports once a step. One in `warm_every` is warm from step 1 to step 4."""

    def __init__(self, fridges, warm_every, write_config, folder, sections):
        self.keys = [f"f{n}" for n in range(fridges)]
        self.warm = self.keys[::warm_every]
        self.start = (int(time.time()) - 4 * 3600) // 3600 * 3600
        self.ports = {edge: free_port() for edge in EDGES}
        self.steps = 0
        self._write, self._folder, self._sections = write_config, folder, sections
        self._is_warm = set(self.warm)
        (folder / "site.py").write_text(textwrap.dedent(PLUGIN))

    def config(self, kafka, partitions, edge=None):
        source = {"type": "http", "listen": "${PORT:-1}"}
        spool = {"path": str(self._folder / f"{edge}.db")}
        tree = {
            "kafka": {"servers": kafka, "partitions": partitions},
            "plugins": ["site.py"],
            "edge": {"heartbeat": "1s", **({"id": edge, "spool": spool} if edge else {})},
            "sources": {"inbox": source},
            "feeds": {"fridge": FEED},
            "rules": RULES,
        }
        return self._write(tree | self._sections, f"{edge or 'headwater'}.yaml")

    def send_step(self, step=None):
        """The next, or an earlier one again. Only the first says which shop a fridge is in."""
        if step is None:
            step, self.steps = self.steps, self.steps + 1
        for index, edge in enumerate(EDGES):
            rows = [self._reading(n, step) for n in range(index, len(self.keys), len(EDGES))]
            for first in range(0, len(rows), 2_000):
                body = json.dumps(rows[first : first + 2_000]).encode()
                url = f"http://127.0.0.1:{self.ports[edge]}/"
                wait_for(lambda: _direct.open(url, body, 60).status == 200)  # noqa: B023

    def readings(self):
        return Counter((key, step) for key in self.keys for step in range(self.steps))

    def first_rows(self):
        """The sums of the first window."""
        sums = defaultdict(float)
        for n, key in enumerate(self.keys):
            for step in range(WINDOW_STEPS):
                sums["hourly", key] += self._temp(key, step)
                sums["shop", f"s{n % SHOPS}"] += self._temp(key, step)
        return dict(sums)

    def _reading(self, n, step):
        key, shop = self.keys[n], {} if step else {"shop": f"s{n % SHOPS}"}
        at = self.start + step * STEP_S
        return {"id": key, "ts": at, "step": step, "temp": self._temp(key, step), **shop}

    def _temp(self, key, step):
        return 9.0 + step if key in self._is_warm and 1 <= step <= 4 else float(step)
