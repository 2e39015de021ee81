"""Runs an edge's own alarms: from its inbox, through the rules, to its sinks.

One commit of the spool deletes some arrivals, and stores the state that they led to and the events
that the sinks now owe. The rules run in a thread, so that they hold up nothing else in the edge.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from agents.health.plugin_failures import PluginFailures
from app.alarms import judge as judging
from app.alarms import problems
from app.alarms.edits import DEPLOYED, take_up
from app.alarms.judge import Judge, Judged, Position, open_alerts
from app.alarms.lookups import LOOKUPS, LocalLookups
from app.alarms.placing import forget_sink, open_sinks, wind_up_others
from app.alarms.retiring import orders
from app.alarms.sinks import Host, LocalSink, QueuedSink
from app.alarms.tables import Tables
from app.project import Project
from clients.cancelling import cancel
from clients.threads import in_own_thread
from edge import log
from edge.inbox import ALARM_STATE, ARRIVAL, INBOX, Inbox, Receipt
from edge.line import SourcePort
from edge.store import Deposit, Store
from models.config.loader import LoadedConfig
from models.expressions.plugins import calls
from models.extensions import Extensions
from models.outputs import Alert
from models.problems import WRONG_CLOCK, Held, Noted, Reporter
from models.shares import Changes
from models.times import HOUR_MS, now_ms
from rules.alerts import ended
from rules.claims import Claims

_TICK_S = 0.2
_COMMIT_S = 0.5  # A disk that takes longer is not waited for: a repeat is better than no alarm.
_STUCK_S = 5
_GOODBYE_S = 1
_ORDERS_EVERY_S = 1
_WINDING_UP_S = 600
_MOST_OWED_BYTES = 4 * 2**20
# A wall clock that stays so far behind, for so long, is right, and was wrong before.
_LONGEST_LEAD_MS, _LEAD_PATIENCE_S = 2 * HOUR_MS, 3600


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
        self._rules: _Rules | None = None
        most_bytes = min(_MOST_OWED_BYTES, store.spool.max_size // 16)
        host = Host(config, self.tables, self.reporter, self.commit, most_bytes)
        if project:
            self._rules = _Rules(self, project, store, lines)
            self._sinks = open_sinks(host, project)
        else:
            self.tables.clear(*judging.TABLES, DEPLOYED, LOOKUPS)
            self._judged += store.spool.cursors.pop(INBOX, {})
        extensions = project.extensions if project else Extensions()
        self._leaving = wind_up_others(host, loaded, extensions, self._sinks)
        for sink in self._sinks if self._rules else ():
            assert self._rules
            sink.take(Judged(outputs=[*self._rules.edited]))
            sink.square(open_alerts(self._rules.judge.engine))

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
            sink.take(judged)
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


class _Rules:
    """Gives the judge what is in the inbox, and its results to the sinks."""

    def __init__(
        self, alarms: LocalAlarms, project: Project, store: Store, lines: Mapping[str, SourcePort]
    ) -> None:
        self._alarms, self._tables, self._reporter = alarms, alarms.tables, alarms.reporter
        self._project, self._store = project, store
        self._lookups = LocalLookups(project, self._tables, store)
        self.edited: list[Alert] = []  # What the edit before this start has fired and resolved.
        try:
            self._restore()
        except Exception as error:  # The spool was damaged, or written by a later release.
            log.exception("the state of the local rules cannot be read, so they start afresh")
            self._reporter.note(problems.failed("reading the local rules' state", error))
            self._tables.clear(*judging.TABLES, DEPLOYED)
            self._restore()
        own = {name: line for name, line in lines.items() if name in project.config.sources}
        hearing = {name: line.is_hearing for name, line in own.items()}
        last = Position.stored(self._tables)
        self._inbox = store.inbox = Inbox(store.spool, store.clock, hearing, last.run, last.time)
        for line in own.values():
            line.feeds_alarms = True
        self._claims = Claims()
        self._plugins = PluginFailures(calls, project.config.problems.after)
        self._save_at = self._orders_at = 0.0
        self._began = time.monotonic()

    def jobs(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {"the local clock": self._tick, "a lookup": self._lookups.run, "judging": self._run}

    def _restore(self) -> None:
        now = max(now_ms(), Position.stored(self._tables).time)
        self.edited = take_up(self._project, self._tables, now)
        self.judge = self._new_judge()

    def _new_judge(self) -> Judge:
        return Judge(self._project, self._tables, self._lookups.in_force)

    async def _tick(self) -> None:
        while True:
            self._inbox.tick()
            if turned_away := self._inbox.turned_away:
                self._reporter.note(problems.unjudged(turned_away))
                turned_away.clear()
            self._alarms.report()
            await asyncio.sleep(_TICK_S)

    async def _run(self) -> None:
        await self._lookups.first_load()
        while True:
            self._inbox.changed.clear()
            if receipts := self._inbox.take():
                await self._take(receipts)
            else:
                await self._inbox.changed.wait()
            if not self._inbox:
                await self._heed_clock()

    async def _take(self, receipts: list[Receipt]) -> None:
        for name, rows in self._lookups.take_changed().items():
            self.judge.set_lookup(name, rows)
        obeyed = self._take_orders()
        is_due = bool(obeyed) or time.monotonic() >= self._save_at
        try:
            judged, changes = await self._in_thread(receipts, is_due)
        except Exception as error:
            self.judge = await in_own_thread(self._new_judge)  # As it was at the last commit.
            if len(receipts) > 1:
                for receipt in receipts:
                    await self._take([receipt])
                return
            log.exception("the local rules failed, and have passed over some messages")
            count = len(ARRIVAL.decode(receipts[0].stored).messages)
            self._reporter.note(problems.failed("judging", error, count))
            judged, changes, obeyed = Judged(), {}, []
        self._inbox.judged(receipts)
        for table, each in changes.items():
            self._tables.apply(table, each)
            self._save_at = time.monotonic() + self._project.config.edge.heartbeat / 1000
        self._gather_problems()
        await self._alarms.hand_over(judged, receipts)
        for delete in obeyed:
            with suppress(OSError):
                delete()

    def _take_orders(self) -> list[Callable[[], None]]:
        if time.monotonic() < self._orders_at:
            return []
        self._orders_at = time.monotonic() + _ORDERS_EVERY_S
        found = orders(self._store.spool.path)
        for order in found.values():
            self.judge.retire(order)
        return [file.unlink for file in found]

    async def _in_thread(
        self, receipts: list[Receipt], is_due: bool
    ) -> tuple[Judged, dict[str, Changes]]:
        def work() -> tuple[Judged, dict[str, Changes]]:
            judged = self.judge.take([ARRIVAL.decode(each.stored) for each in receipts])
            must_save = is_due or judged or any(each.key for each in receipts)
            return judged, self.judge.changes() if must_save else {}

        hold = partial(self._reporter.hold, "stuck")
        timer = asyncio.get_running_loop().call_later(_STUCK_S, hold, [problems.stuck()])
        try:
            return await in_own_thread(work)
        finally:
            timer.cancel()
            hold([])

    def _gather_problems(self) -> None:
        """The workers say what is wrong with a device's clock, and count the keys affected."""
        for report in map(self._claims.weigh, self.judge.reporter.take()):
            if isinstance(report, Held):
                self._reporter.hold(report.scope, map(problems.uncounted, report.problems))
            elif isinstance(report, Noted) and report.problem.rule != WRONG_CLOCK:
                self._reporter.note(problems.uncounted(report.problem))
        for failure in self._plugins.take(self._store.clock.now()):
            self._reporter.note(failure)

    async def _heed_clock(self) -> None:
        """Rules cannot go back in time, so to follow the wall clock there they start afresh."""
        clock = self._inbox.time
        if clock.lead < _LONGEST_LEAD_MS or not clock.is_plausible:
            self._began = time.monotonic()
        elif time.monotonic() - self._began > _LEAD_PATIENCE_S:
            log.warning("the clock has stepped back by hours, so the local rules start afresh")
            reason = "the edge's clock stepped back"
            ends = [ended(alert, 0, reason) for alert in open_alerts(self.judge.engine)]
            self._tables.clear(*judging.TABLES)
            self.judge = self._new_judge()
            clock.step_back()
            await self._alarms.hand_over(Judged(outputs=[*ends]), ())
