"""Runs an edge's own alarms: from its inbox, through the rules, to its sinks.

One commit of the spool deletes some arrivals, and stores the state that they led to and the events
that the sinks now owe. Until the alarms are started, messages only gather in the inbox and nothing
else changes, so a config that fails its trial leaves no trace.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from app.edge.alarms import judge as judging
from app.edge.alarms import problems
from app.edge.alarms.edits import DEPLOYED
from app.edge.alarms.judge import JudgedArrivals, Position
from app.edge.alarms.lookups import LOOKUPS
from app.edge.alarms.placing import forget_sink, open_sinks, wind_up_others
from app.edge.alarms.plugin_calls import time_limited
from app.edge.alarms.queued_sink import QueuedSink
from app.edge.alarms.rule_loop import RuleLoop
from app.edge.alarms.sinks import Host, LocalSink
from app.edge.alarms.tables import Tables
from app.project import Project
from clients.cancelling import cancel
from edge import log
from edge.inbox import ALARM_STATE, Inbox, SpooledArrival
from edge.line import SourcePort
from edge.store import Deposit, Store
from models.config.loader import LoadedConfig
from models.extensions import Extensions
from models.problems import Reporter
from models.versioned import NewerFormat, UnreadableRecord

_TICK_S = 0.2
_COMMIT_S = 0.5  # A disk that takes longer is not waited for: a repeat is better than no alarm.
_GOODBYE_S = 1
_WINDING_UP_S = 600
_MOST_OWED_BYTES = 4 * 2**20


class LocalAlarms:
    """The rules and sinks of one edge. With no project, it only winds up what it had."""

    def __init__(
        self,
        loaded: LoadedConfig,
        project: Project | None,
        store: Store,
        lines: Mapping[str, SourcePort],
        renamed: Mapping[str, str],
    ) -> None:
        """`renamed` gives today's name for each that a source has had."""
        self._loaded, self._project, self._renamed = loaded, project, renamed
        self._store, self._lines, self._edge = store, lines, loaded.config.edge.name
        self.tables = Tables(store.spool.cursors.pop(ALARM_STATE, {}))
        self.reporter = Reporter()
        self._judged: list[str] = []  # The keys of the arrivals that the next commit deletes.
        self._sinks: list[LocalSink] = []
        self._leaving: list[QueuedSink] = []
        self._is_started = False
        self._sources = set(project.config.sources if project else ())
        self._inbox = store.inbox = self._open_inbox()
        self._tasks = [asyncio.create_task(self._keep_running("the local clock", self._tick))]

    def _open_inbox(self) -> Inbox:
        """It also takes the sources of the config before, which may yet come back."""
        last = Position()
        with suppress(UnreadableRecord, NewerFormat):  # The rules report that.
            last = Position.stored(self.tables)
        names = self._sources | {self._renamed.get(name, name) for name in last.listened}
        self._copy_from(names)
        hearing = {name: line.is_hearing for name, line in self._lines.items() if name in names}
        return Inbox(self._store.spool, self._store.clock, hearing, last.run, last.time)

    def _copy_from(self, sources: set[str]) -> None:
        for name, line in self._lines.items():
            line.feeds_alarms = name in sources

    async def start(self) -> None:
        """Takes up the edit since the last run, if there is one, and begins to judge and send."""
        self._copy_from(self._sources)
        self._inbox.start(self._sources)
        rules = self._take_up()
        await self.hand_over(JudgedArrivals(), ())
        leaving = [asyncio.create_task(self._wind_up(sink)) for sink in self._leaving]
        jobs = rules.jobs() if rules else {}
        jobs.update((f"sink {it.name}", partial(self._send, it, leaving)) for it in self._sinks)
        self._tasks += (asyncio.create_task(self._keep_running(*each)) for each in jobs.items())
        self._tasks += leaving
        if self._sinks:
            log.info("running here: the sinks %s", ", ".join(it.name for it in self._sinks))

    def _take_up(self) -> RuleLoop | None:
        """If this fails, none of it is stored."""
        project, store, rules = self._project, self._store, None
        most_bytes = min(_MOST_OWED_BYTES, store.spool.max_size // 16)
        host = Host(self._loaded.config, self.tables, self.reporter, self.commit, most_bytes)
        extensions = time_limited(project.extensions if project else Extensions(), self.reporter)
        if project:
            rules = RuleLoop(self, project, store, self._inbox, self._renamed)
            self._sinks = open_sinks(host, project, extensions)
        else:
            self.tables.clear(*judging.TABLES, DEPLOYED, LOOKUPS)
            self._judged += [each.key for each in self._inbox.close() if each.key]
            store.inbox = None
        self._leaving = wind_up_others(host, self._loaded, extensions, self._sinks)
        if rules:
            rules.tell_of_start(self._sinks)
        self._is_started = True
        return rules

    async def aclose(self) -> None:
        with suppress(TimeoutError):  # What is on its way need not be repeated.
            async with asyncio.timeout(_GOODBYE_S):
                while any(sink.is_sending for sink in self._sinks):
                    await asyncio.sleep(0.01)
        await cancel(self._tasks, _GOODBYE_S)
        if self._is_started:
            await self.commit()
        with suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_S):
                await asyncio.gather(*(it.close() for it in (*self._sinks, *self._leaving)))

    async def hand_over(self, judged: JudgedArrivals, receipts: Sequence[SpooledArrival]) -> None:
        """The tables must hold the state that it led to."""
        self._judged += [each.key for each in receipts if each.key]
        for sink in self._sinks if judged else ():
            try:
                sink.take(judged)
            except Exception as error:  # The other sinks must still get it.
                log.exception("sink %s failed, and has passed over some records", sink.name)
                self.reporter.note(problems.failed(f"sink {sink.name}", error))
        await self.commit()
        for sink in (*self._sinks, *self._leaving):
            sink.release()

    async def commit(self) -> None:
        for sink in (*self._sinks, *self._leaving):
            sink.save()
        cursors, judged, self._judged = self.tables.take_unsaved(), self._judged, []
        if cursors or judged:
            size = sum(len(key) + len(piece or b"") for key, piece in cursors.items())
            done = asyncio.Event()
            self._store.put(
                Deposit(ALARM_STATE, (), size, cursors=cursors, stored=done.set, judged=judged)
            )
            with suppress(TimeoutError):
                async with asyncio.timeout(_COMMIT_S):
                    await done.wait()

    def _report(self) -> None:
        """Pass the problems on to the edge's heartbeats."""
        is_crowding = self.tables.size > self._store.spool.max_size // 2
        self.reporter.hold("room", [problems.crowding(self.tables.size)] * is_crowding)
        for event in self.reporter.take_noted():
            self._store.reporter.note(problems.at_edge(event, self._edge))
        held = [problems.at_edge(problem, self._edge) for problem in self.reporter.held()]
        self._store.reporter.hold("alarms", held)
        self._store.local_sinks = {sink.name: sink.snapshot() for sink in self._sinks}

    async def _tick(self) -> None:
        while True:
            if self._store.inbox is not None:
                self._inbox.tick()
            if turned_away := self._inbox.turned_away:
                self.reporter.note(problems.unjudged(turned_away))
                turned_away.clear()
            self._report()
            await asyncio.sleep(_TICK_S)

    async def _send(self, sink: LocalSink, leaving: list[asyncio.Task[None]]) -> None:
        if leaving:  # An old address and a new one may be one buzzer, whose last word is ours.
            await asyncio.wait(leaving, timeout=_GOODBYE_S)
        await sink.run()

    async def _wind_up(self, sink: QueuedSink) -> None:
        try:
            async with asyncio.timeout(_WINDING_UP_S):
                while sink.outbox:
                    await sink.send()
        except TimeoutError:
            if all(it.record.id != sink.record.id for it in self._sinks):
                left, why = sink.outbox.first(len(sink.outbox)), "that would have ended incidents"
                remedy = "it is no longer in the config, so turn its receiver off by hand"
                self.reporter.note(problems.undelivered(sink.name, left, "ends", why, remedy))
        self._leaving.remove(sink)
        forget_sink(self.tables, sink.slot)
        await self.commit()
        await sink.close()

    async def _keep_running(self, part: str, job: Callable[[], Awaitable[None]]) -> None:
        """A fault of ours here must not stop the edge from taking and shipping messages."""
        while True:
            try:
                await job()
            except Exception as error:
                log.exception("%s failed, and will start again", part)
                self.reporter.note(problems.failed(part, error))
            await asyncio.sleep(1)
