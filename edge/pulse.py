"""The edge's own regular work: listening time, heartbeats, and a snapshot for `status --edge`."""

import asyncio
import os
import resource
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from edge import log
from edge.line import TICK_S, Line
from edge.spool.database import size_on_disk
from edge.spool.ledger import Snapshot, SourceSnapshot
from edge.store import Deposit, Store
from edge.uplink import Uplink
from models.config.sources import Edge
from models.raw import EdgeHealth, Heartbeat

_FIRST_BEAT_S = 2  # At most. It comes as soon as every source is listening.
_EVICTION_LOG_EVERY_S = 300


class Pulse:
    def __init__(self, edge: Edge, store: Store, uplink: Uplink, lines: Mapping[str, Line]) -> None:
        self._edge = edge
        self._store = store
        self._clock = store.clock
        self._uplink = uplink
        self._lines = lines
        self._version = version("headwater")
        self._beat_is_waiting = False
        self._counted = time.monotonic(), dict.fromkeys(self._lines, 0)
        self._rates: dict[str, float] = {}
        self._problems: list[str | None] = []
        self._evicted = self._store.count("evicted")
        self._next_eviction_log = 0.0

    async def run(self) -> None:
        interval_s = self._edge.heartbeat / 1000
        due, is_ready = time.monotonic() + min(interval_s, _FIRST_BEAT_S), False
        started = time.monotonic()
        while True:
            tick_s = TICK_S if is_ready or time.monotonic() > started + _FIRST_BEAT_S else 0.02
            await asyncio.sleep(max(0, min(tick_s, due - time.monotonic())))
            for line in self._lines.values():
                line.tick()
            if not is_ready and not any(line.problem for line in self._lines.values()):
                is_ready, due = True, time.monotonic()
                names = ", ".join(self._lines) or "no source"
                log.info("edge %s is ready, listening to %s", self._edge.name, names)
            if (now := time.monotonic()) >= due:
                due = max(due + interval_s, now + interval_s / 2)
                self.beat()
            elif is_ready or now > started + _FIRST_BEAT_S:
                self._take_snapshot(only_if_changed=True)

    def beat(self) -> None:
        self._measure_rates()
        self._take_snapshot(only_if_changed=False)
        self._log_evictions()
        if self._beat_is_waiting:  # For a full disk. The next one will cover this one's time.
            return
        self._beat_is_waiting = True
        now = self._clock.now()
        sources = {name: line.beat(now) for name, line in self._lines.items()}
        reporter = self._store.reporter
        problems, events = reporter.held(), reporter.take_noted()
        beat = Heartbeat(now, self._edge.heartbeat, sources, self.health(), problems, events)
        self._store.put(Deposit("", [beat], 200 * (1 + len(sources)), stored=self._beat_stored))

    def _beat_stored(self) -> None:
        self._beat_is_waiting = False

    def _measure_rates(self) -> None:
        then, before = self._counted
        self._counted = time.monotonic(), {name: it.messages for name, it in self._lines.items()}
        seconds = max(self._counted[0] - then, 1e-3)
        self._rates = {name: (n - before[name]) / seconds for name, n in self._counted[1].items()}

    def _take_snapshot(self, only_if_changed: bool) -> None:
        uplink, spool = self._uplink.trouble.problem, self._store.problem
        problems = [uplink, spool, *(line.problem for line in self._lines.values())]
        if only_if_changed and problems == self._problems:
            return
        self._problems = problems
        sources = {
            name: SourceSnapshot(line.problem, self._rates.get(name, 0), line.refused)
            for name, line in self._lines.items()
        }
        now = self._clock.now() + self._clock.correction()
        self._store.keep(Snapshot(now, uplink, spool, sources))

    def _log_evictions(self) -> None:
        evicted = self._store.count("evicted")
        if evicted > self._evicted and time.monotonic() > self._next_eviction_log:
            log.error(
                "the spool has evicted %d messages; mend the uplink, or raise edge.spool.max_size",
                evicted - self._evicted,
            )
            self._evicted = evicted
            self._next_eviction_log = time.monotonic() + _EVICTION_LOG_EVERY_S

    def health(self) -> EdgeHealth:
        spool, disk_free = self._store.spool, 0
        with suppress(OSError):
            disk_free = shutil.disk_usage(spool.path.parent).free
        return EdgeHealth(
            self._version, size_on_disk(spool.path), spool.max_size, disk_free, _resident_bytes()
        )


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
