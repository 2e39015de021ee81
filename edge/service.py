"""The running edge: sources into the store, the store into Kafka, and a heartbeat among them."""

import asyncio
import os
import resource
import shutil
import signal
import time
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clients.kafka import client_options
from edge.clock import Clock
from edge.line import TICK_S, Line
from edge.sources import runner_for
from edge.spool.database import size_on_disk
from edge.spool.ledger import Snapshot, SourceSnapshot
from edge.spool.queue import Spool
from edge.store import Deposit, Store
from edge.trouble import log
from edge.uplink import Uplink
from models.config import Config
from models.config.sources import EdgeSource
from models.faults import UserError
from models.raw import EdgeHealth, Heartbeat

if TYPE_CHECKING:
    from feeds.feedset import FeedSet

_FIRST_BEAT_S = 2  # At most. It comes as soon as every source is listening.
_RESTART_S = 5
_LAST_SYNC_S = 5
_LAST_DELIVERY_S = 3
_EVICTION_LOG_EVERY_S = 300


def own_sources(config: Config) -> dict[str, EdgeSource]:
    return {
        name: source
        for name, source in config.sources.items()
        if isinstance(source, EdgeSource) and source.runs_on(config.edge.name)
    }


async def run_edge(config: Config, feeds: "FeedSet | None" = None) -> None:
    """Until SIGTERM or SIGINT. `feeds` is needed only for their `edge_filter`."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await Service(config, feeds).run(stop)


class Service:
    def __init__(self, config: Config, feeds: "FeedSet | None" = None) -> None:
        client_options(config.kafka)  # Unreadable certificates are better refused now.
        self.config = config
        self._feeds = feeds
        self._sources = own_sources(config)
        self._clock = Clock()
        self.store = Store(Spool(config.name, config.edge), self._clock)
        self.uplink = Uplink(config, self.store)
        self.lines = {
            name: Line(name, f"{config.name}-{config.edge.name}-{name}", self.store)
            for name in self._sources
        }
        self._version = version("headwater")
        self._beat_is_waiting = False
        self._counted = time.monotonic(), dict.fromkeys(self.lines, 0)
        self._evicted = self._count("evicted")
        self._next_eviction_log = 0.0
        self._tasks: list[asyncio.Task[Any]] = []

    async def run(self, stop: asyncio.Event) -> None:
        """Parts stop in the opposite order, so each outlives those that write to it."""
        async with AsyncExitStack() as parts:
            parts.push_async_callback(self.store.close)
            self._start(parts, [self.store.run()])
            parts.push_async_callback(self._last_sync)
            self._start(parts, [self.uplink.run()])
            parts.push_async_callback(self._last_delivery)
            self._start(parts, [self._beat_forever(), stop.wait(), *self._extras()])
            self._start(parts, map(self._listen, self.lines.values()))
            ended, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()

    def health(self) -> EdgeHealth:
        spool, disk_free = self.store.spool, 0
        with suppress(OSError):
            disk_free = shutil.disk_usage(spool.path.parent).free
        return EdgeHealth(
            self._version, size_on_disk(spool.path), spool.max_size, disk_free, _resident_bytes()
        )

    def _start(self, parts: AsyncExitStack, jobs: Iterable[Coroutine[Any, Any, Any]]) -> None:
        tasks = [asyncio.create_task(job) for job in jobs]
        self._tasks += tasks
        parts.push_async_callback(_cancel, tasks)

    def _extras(self) -> Iterable[Coroutine[Any, Any, None]]:
        if self._feeds:
            from edge.filtering import keep_filtering

            yield keep_filtering(self.config, self._feeds, self.lines, self._clock)
        if self.config.edge.listen:
            from edge.monitor import serve

            yield serve(self, self.config.edge.listen)

    async def _listen(self, line: Line) -> None:
        source = self._sources[line.name]
        run = runner_for(source)
        try:
            while True:
                try:
                    await run(source, line)
                except UserError:
                    raise
                except Exception as error:
                    log.exception("source %s failed, and will start again", line.name)
                    line.down(f"it failed with {type(error).__name__}; see the edge's log")
                await asyncio.sleep(_RESTART_S)
        finally:
            line.stop()

    async def _beat_forever(self) -> None:
        interval_s = self.config.edge.heartbeat / 1000
        due, is_ready = time.monotonic() + min(interval_s, _FIRST_BEAT_S), False
        started = time.monotonic()
        while True:
            tick_s = TICK_S if is_ready or time.monotonic() > started + _FIRST_BEAT_S else 0.02
            await asyncio.sleep(max(0, min(tick_s, due - time.monotonic())))
            for line in self.lines.values():
                line.tick()
            if not is_ready and not any(line.problem for line in self.lines.values()):
                is_ready, due = True, time.monotonic()
                names = ", ".join(self.lines) or "no source"
                log.info("edge %s is ready, listening to %s", self.config.edge.name, names)
            if (now := time.monotonic()) >= due:
                due = max(due + interval_s, now + interval_s / 2)
                self._beat()

    def _beat(self) -> None:
        self.store.snapshot = self._snapshot()
        self._log_evictions()
        if self._beat_is_waiting:  # For a full disk. The next one will cover this one's time.
            return
        self._beat_is_waiting = True
        sources = {name: line.beat() for name, line in self.lines.items()}
        beat = Heartbeat(self._clock.now(), self.config.edge.heartbeat, sources, self.health())
        self.store.put(Deposit("", [beat], 200 * (1 + len(sources)), stored=self._beat_stored))

    def _beat_stored(self) -> None:
        self._beat_is_waiting = False

    def _snapshot(self) -> Snapshot:
        then, before = self._counted
        self._counted = time.monotonic(), {name: it.messages for name, it in self.lines.items()}
        seconds = max(self._counted[0] - then, 1e-3)
        sources = {
            name: SourceSnapshot(it.problem, (it.messages - before[name]) / seconds, it.refused)
            for name, it in self.lines.items()
        }
        now = self._clock.now() + self._clock.correction()
        return Snapshot(now, self.uplink.trouble.problem, self.store.problem, sources)

    def _count(self, fate: str) -> int:
        return sum(getattr(counts, fate) for counts in self.store.spool.totals.values())

    def _log_evictions(self) -> None:
        evicted = self._count("evicted")
        if evicted > self._evicted and time.monotonic() > self._next_eviction_log:
            log.error(
                "the spool has evicted %d messages; mend the uplink, or raise edge.spool.max_size",
                evicted - self._evicted,
            )
            self._evicted = evicted
            self._next_eviction_log = time.monotonic() + _EVICTION_LOG_EVERY_S

    async def _last_delivery(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_DELIVERY_S):
                await self.store.flush()
                self._beat()
                while not (self.store.is_drained or self.uplink.has_failed):
                    await asyncio.sleep(0.02)

    async def _last_sync(self) -> None:
        try:
            async with asyncio.timeout(_LAST_SYNC_S):
                await self.store.flush()
        except TimeoutError:
            log.error("stopped with messages that were neither stored nor acknowledged")
        if waiting := self._count("spooled"):
            log.info("stopped; %d messages wait in the spool for the next start", waiting)


async def _cancel(tasks: list["asyncio.Task[Any]"]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
