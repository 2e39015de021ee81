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
from edge.line import TICK_S, SourcePort
from edge.problems import OwnProblems
from edge.room import FillLimit
from edge.spool.database import size_on_disk
from edge.spool.ledger import Snapshot, SourceSnapshot
from edge.store import Deposit, Store
from edge.uplink import Uplink
from models.config.sources import Edge
from models.raw import EdgeHealth, Heartbeat, shifted

_FIRST_BEAT_S = 2  # At most. It comes as soon as every source is listening.
_BEAT_BYTES = 200  # Roughly, for each source or problem.


class HeartbeatSender:
    """Puts a heartbeat into the spool at each interval, and saves the edge's status."""

    def __init__(
        self,
        edge: Edge,
        store: Store,
        uplink: Uplink,
        lines: Mapping[str, SourcePort],
        problems: OwnProblems,
    ) -> None:
        self.config: str | None = None  # The fingerprint of the one in force.
        self._edge = edge
        self._store = store
        self._clock = store.clock
        self._uplink = uplink
        self._lines = lines
        self._version = version("headwater")
        self._beat_is_waiting = False
        self._counted = time.monotonic(), dict.fromkeys(self._lines, 0)
        self._rates: dict[str, float] = {}
        self._problems = problems
        self._state: object = None

    async def run(self) -> None:
        interval_s = self._edge.heartbeat / 1000
        due, is_ready = time.monotonic() + min(interval_s, _FIRST_BEAT_S), False
        started = time.monotonic()
        while True:
            tick_s = TICK_S if is_ready or time.monotonic() > started + _FIRST_BEAT_S else 0.02
            await asyncio.sleep(max(0, min(tick_s, due - time.monotonic())))
            for line in self._lines.values():
                line.tick()
            if not is_ready and not any(line.fault for line in self._lines.values()):
                is_ready, due = True, time.monotonic()
                names = ", ".join(self._lines) or "no source"
                log.info("edge %s is ready, listening to %s", self._edge.name, names)
            if (now := time.monotonic()) >= due:
                due = max(due + interval_s, now + interval_s / 2)
                self.beat()
            elif is_ready or now > started + _FIRST_BEAT_S:
                self._problems.look()
                self._take_snapshot(only_if_changed=True)

    def beat(self) -> None:
        store = self._store
        self._problems.look()
        self._measure_rates()
        self._take_snapshot(only_if_changed=False)
        problems = self._problems.held()
        size = _BEAT_BYTES * (1 + len(self._lines) + 2 * len(problems))
        has_room = (
            store.spool.drops_oldest or store.is_draining or store.fits(size, FillLimit.HEARTBEAT)
        )
        if self._beat_is_waiting or not has_room:  # The next one will cover this one's time.
            return
        self._beat_is_waiting = True
        now = self._clock.now()
        sources = {name: line.beat(now) for name, line in self._lines.items()}
        beat = Heartbeat(now, self._edge.heartbeat, sources, self.health(), problems)
        store.put(Deposit("", [beat], size, stored=self._beat_stored))

    def _beat_stored(self) -> None:
        self._beat_is_waiting = False

    def _measure_rates(self) -> None:
        then, before = self._counted
        self._counted = time.monotonic(), {name: it.messages for name, it in self._lines.items()}
        seconds = max(self._counted[0] - then, 1e-3)
        self._rates = {name: (n - before[name]) / seconds for name, n in self._counted[1].items()}

    def _take_snapshot(self, only_if_changed: bool) -> None:
        uplink, spool = self._uplink.trouble.problem, self._store.problem
        held, events = self._problems.held(), self._problems.recent()
        state = [uplink, spool, held, events, self.config]
        state += [line.problem for line in self._lines.values()]
        if only_if_changed and state == self._state:
            return
        self._state = state
        sources = {
            name: SourceSnapshot(line.problem, self._rates.get(name, 0), line.refused)
            for name, line in self._lines.items()
        }
        correction = self._clock.correction()
        now, held = self._clock.now() + correction, [shifted(it, correction) for it in held]
        evicted = self._problems.evicted
        snapshot = Snapshot(now, uplink, spool, sources, held, events, evicted, self.config)
        snapshot.sinks = self._store.local_sinks
        self._store.keep(snapshot)

    def health(self) -> EdgeHealth:
        spool, disk_free = self._store.spool, 0
        with suppress(OSError):
            disk_free = shutil.disk_usage(spool.path.parent).free
        sizes = size_on_disk(spool.path), spool.max_size, disk_free, _resident_bytes()
        return EdgeHealth(self._version, *sizes, self.config)


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
