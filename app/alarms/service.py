"""Runs an edge's own alarms: from its inbox, through the rules, to its sinks.

One commit of the spool deletes some arrivals, and stores the state that they led to and the events
that the sinks now owe.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from app.alarms import judge as judging
from app.alarms import problems
from app.alarms.edits import DEPLOYED
from app.alarms.judge import Judged
from app.alarms.lookups import LOOKUPS
from app.alarms.placing import forget_sink, open_sinks, wind_up_others
from app.alarms.queued_sink import QueuedSink
from app.alarms.rule_loop import RuleLoop
from app.alarms.sinks import Host, LocalSink
from app.alarms.tables import Tables
from app.project import Project
from clients.cancelling import cancel
from edge import log
from edge.inbox import ALARM_STATE, INBOX, Receipt
from edge.line import SourcePort
from edge.store import Deposit, Store
from models.config.loader import LoadedConfig
from models.extensions import Extensions
from models.problems import Reporter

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
    ) -> None:
        config = self._config = loaded.config
        self._store, self._edge = store, config.edge.name
        self.tables = Tables(store.spool.cursors.pop(ALARM_STATE, {}))
        self.reporter = Reporter()
        self._judged: list[str] = []  # The keys of the arrivals that the next commit deletes.
        self._sinks: list[LocalSink] = []
        self._leaving: list[QueuedSink] = []
        self._rules: RuleLoop | None = None
        most_bytes = min(_MOST_OWED_BYTES, store.spool.max_size // 16)
        host = Host(config, self.tables, self.reporter, self.commit, most_bytes)
        if project:
            self._rules = RuleLoop(self, project, store, lines)
            self._sinks = open_sinks(host, project)
        else:
            self.tables.clear(*judging.TABLES, DEPLOYED, LOOKUPS)
            self._judged += store.spool.cursors.pop(INBOX, {})
        extensions = project.extensions if project else Extensions()
        self._leaving = wind_up_others(host, loaded, extensions, self._sinks)
        if self._rules:
            self._rules.tell_of_start(self._sinks)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.hand_over(Judged(), ())
        leaving = [asyncio.create_task(self._wind_up(sink)) for sink in self._leaving]
        jobs = self._rules.jobs() if self._rules else {}
        jobs.update((f"sink {it.name}", partial(self._send, it, leaving)) for it in self._sinks)
        tasks = [asyncio.create_task(self._keep_running(*each)) for each in jobs.items()]
        if self._sinks:
            log.info("running here: the sinks %s", ", ".join(it.name for it in self._sinks))
        try:
            yield
        finally:
            with suppress(TimeoutError):  # What is on its way need not be repeated.
                async with asyncio.timeout(_GOODBYE_S):
                    while any(sink.is_sending for sink in self._sinks):
                        await asyncio.sleep(0.01)
            await cancel([*tasks, *leaving], _GOODBYE_S)
            await self.commit()
            with suppress(TimeoutError):
                async with asyncio.timeout(_GOODBYE_S):
                    await asyncio.gather(*(it.close() for it in (*self._sinks, *self._leaving)))

    async def hand_over(self, judged: Judged, receipts: Sequence[Receipt]) -> None:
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

    def report(self) -> None:
        """Pass the problems on to the edge's heartbeats."""
        is_crowding = self.tables.size > self._store.spool.max_size // 2
        self.reporter.hold("room", [problems.crowding(self.tables.size)] * is_crowding)
        for event in self.reporter.take_noted():
            self._store.reporter.note(problems.at_edge(event, self._edge))
        held = [problems.at_edge(problem, self._edge) for problem in self.reporter.held()]
        self._store.reporter.hold("alarms", held)
        self._store.local_sinks = {sink.name: sink.snapshot() for sink in self._sinks}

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
        self.report()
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
                self.report()
            await asyncio.sleep(1)
