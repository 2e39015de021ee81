"""The running edge: sources into the store, the store into Kafka, and a heartbeat among them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from clients.cancelling import cancel
from edge import log
from edge.clock import Clock
from edge.heartbeats import HeartbeatSender
from edge.line import SourcePort
from edge.problems import OwnProblems
from edge.renames import (
    KNOWN_SOURCE,
    KNOWN_SOURCES,
    KnownSource,
    UnclearRename,
    identify,
    known_sources,
    other_names,
)
from edge.sharing.places import AddressScope, place_of
from edge.sharing.turns import Turns
from edge.sources import own_sources, runner_for
from edge.spool.queue import Spool
from edge.store import Deposit, Store
from edge.uplink import Uplink
from models.config import Config
from models.faults import UserError

if TYPE_CHECKING:
    from feeds.feedset import FeedSet

_RESTART_S = 5
_GOODBYE_S = 3  # Longer than any source takes to stop.
_LAST_SYNC_S = 5
_LAST_DELIVERY_S = 3

# The edge does not know the rules, so it is given this. It takes the sources, and today's name for
# each former one, and keeps their messages. What it yields starts the alarms, and is called once.
Alarms = Callable[
    [Store, Mapping[str, SourcePort], Mapping[str, str]],
    AbstractAsyncContextManager[Callable[[], Awaitable[None]]],
]


class Service:
    """The edge process: it starts the store, sources, heartbeats and uplink, and stops them."""

    def __init__(
        self, config: Config, feeds: "FeedSet | None" = None, alarms: Alarms | None = None
    ) -> None:
        """`feeds` is needed only for their `edge_filter`."""
        self.config = config
        self._feeds, self._alarms = feeds, alarms
        self._start_alarms: Callable[[], Awaitable[None]] | None = None
        self._sources = own_sources(config)
        self._clock = Clock()
        self.store = Store(Spool(config.name, config.edge), self._clock)
        self.known = self._identify_sources()
        self._running = {it.name: it for it in self.known if it.is_running}
        own = f"{config.name}-{config.edge.name}"
        self.lines = {
            name: SourcePort(name, f"{own}-{it.id}", self.store, it.id)
            for name, it in self._running.items()
        }
        for line in self.lines.values():
            line.config = config
        self.problems = OwnProblems(config, self.store, self.lines)
        self.uplink = Uplink(config, self.store, self.problems, other_names(self.known))
        self.heartbeats = HeartbeatSender(
            config.edge, self.store, self.uplink, self.lines, self.problems
        )
        self._tasks: list[asyncio.Task[Any]] = []

    def _identify_sources(self) -> list[KnownSource]:
        """The result is first in line for the disk, ahead of any cursor that rests on it."""
        spool = self.store.spool
        before = known_sources(spool.cursors, spool.snapshot.sources if spool.snapshot else ())
        try:
            known = identify(self._sources, self.config.sources, before, spool.cursors)
        except UnclearRename:
            spool.close()
            raise
        stored = {it.id: KNOWN_SOURCE.encode(it) for it in known}
        self.store.put(Deposit(KNOWN_SOURCES, (), 0, cursors=stored))
        return known

    def identify(self, edited: Config) -> None:
        """Raises UnclearRename if the edge would refuse to start with an edited config."""
        cursors = {self._running[name].id: it.cursors for name, it in self.lines.items()}
        holding = {id_: it for id_, it in (self.store.spool.cursors | cursors).items() if it}
        identify(own_sources(edited), edited.sources, self.known, holding)

    async def run(
        self,
        stop: asyncio.Event,
        watch: Callable[[], Coroutine[Any, Any, None]],
        *,
        holds_alarms: bool = False,
    ) -> None:
        """Until `stop` is set, or `watch` raises. That is started once the sources are.

        Parts stop in the opposite order, so each outlives those that write to it.
        """
        async with AsyncExitStack() as parts:
            parts.push_async_callback(self.store.close)
            self._start(parts, [self.store.run()])
            parts.push_async_callback(self._last_sync)
            self._start(parts, [self.uplink.run()])
            parts.push_async_callback(self._last_delivery)
            await self._start_extras(parts)
            if not holds_alarms:
                await self.start_alarms()
            self._start(parts, [self.heartbeats.run(), stop.wait()])
            self._start_sources(parts)
            self._start(parts, [watch()])
            ended, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()

    async def start_alarms(self) -> None:
        """Unless they run already. They begin with the messages that came while they were held."""
        start, self._start_alarms = self._start_alarms, None
        if start:
            await start()

    def _start(self, parts: AsyncExitStack, jobs: Iterable[Coroutine[Any, Any, Any]]) -> None:
        tasks = [asyncio.create_task(job) for job in jobs]
        self._tasks += tasks
        parts.push_async_callback(cancel, tasks, _GOODBYE_S)

    async def _start_extras(self, parts: AsyncExitStack) -> None:
        """Each is imported only if it is used."""
        if self.config.edge.listen:
            from edge.monitor import serve

            self._start(parts, [serve(self, self.config.edge.listen)])
        if self._alarms:
            renamed = {old: name for name, it in self._running.items() for old in it.names[1:]}
            alarms = self._alarms(self.store, self.lines, renamed)
            self._start_alarms = await parts.enter_async_context(alarms)
        if self._feeds:
            from edge.filtering import Filtering

            filtering = Filtering(self.config, self._feeds, self.lines, self.store)
            self._start(parts, [filtering.run(), *(each.run() for each in filtering.screens)])
            await filtering.first_load()

    def _start_sources(self, parts: AsyncExitStack) -> None:
        config, run = self.config, secrets.randbits(52)
        found = {
            name: place_of(config.name, name, it, self._running[name].names[1:])
            for name, it in self._sources.items()
        }
        places = {name: place for name, place in found.items() if place}
        remote = {
            name: place
            for name, place in places.items()
            if place.reach is not AddressScope.MACHINE
            and self._sources[name].edges != [config.edge.name]
        }
        for name, place in remote.items():
            self.lines[name].place = place.key
        fleet = None
        if remote and not config.edge.uplink:  # Behind a relay, it is for the workers to notice.
            from edge.sharing.fleet import FleetClaims

            fleet = FleetClaims(config, remote.values(), run)
            self._start(parts, [fleet.run()])
        turns = {
            name: Turns(
                config, self.store, self.lines[name], place, fleet if name in remote else None, run
            )
            for name, place in places.items()
        }
        self._start(parts, (self._attend(it, turns.get(it.name)) for it in self.lines.values()))

    async def _attend(self, line: SourcePort, turns: Turns | None) -> None:
        listen = partial(self._listen, line)
        try:
            await (turns.run(listen) if turns else listen())
        finally:
            line.stop()

    async def _listen(self, line: SourcePort) -> None:
        source = self._sources[line.name]
        run = runner_for(source)
        while True:
            try:
                await run(source, line)
            except UserError:
                raise
            except Exception as error:
                log.exception("source %s failed, and will start again", line.name)
                line.down(f"it failed with {type(error).__name__}; see the edge's log")
            await asyncio.sleep(_RESTART_S)

    async def _last_delivery(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_DELIVERY_S):
                await self.store.flush()
                self.heartbeats.beat()
                while not (self.store.is_drained or self.uplink.has_failed):
                    await asyncio.sleep(0.02)

    async def _last_sync(self) -> None:
        try:
            async with asyncio.timeout(_LAST_SYNC_S):
                await self.store.flush()
        except TimeoutError:
            log.error("stopped with messages that were neither stored nor acknowledged")
        if waiting := self.store.count("spooled"):
            log.info("stopped; %d messages wait in the spool for the next start", waiting)
