"""Drives an edge's judge: in a thread, so that it holds up nothing else, and through its faults."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from agents.health.plugin_failures import PluginFailures
from app.edge.alarms import judge as judging
from app.edge.alarms import problems
from app.edge.alarms.edits import DEPLOYED, take_up
from app.edge.alarms.judge import Judge, JudgedArrivals, Position, open_alerts
from app.edge.alarms.lookups import LocalLookups
from app.edge.alarms.retiring import orders
from app.edge.alarms.sinks import LocalSink
from app.edge.alarms.tables import Tables
from app.project import Project
from clients.threads import in_own_thread
from edge import log
from edge.inbox import ARRIVAL, Inbox, SpooledArrival
from edge.store import Store
from models.expressions.plugins import calls
from models.outputs import Alert
from models.problems import WRONG_CLOCK, Held, Noted, Reporter
from models.shares import Changes
from models.times import HOUR_MS, now_ms
from rules.alerts import ended
from rules.claims import Claims

_STUCK_S = 5
_ORDERS_EVERY_S = 1
# A wall clock that stays so far behind, for so long, is right, and was wrong before.
_LONGEST_LEAD_MS, _LEAD_PATIENCE_S = 2 * HOUR_MS, 3600


class SinkSide(Protocol):
    """What takes the judge's results, and commits them with its state."""

    tables: Tables
    reporter: Reporter

    async def hand_over(
        self, judged: JudgedArrivals, receipts: Sequence[SpooledArrival]
    ) -> None: ...


class RuleLoop:
    """Gives the judge what is in the inbox, and its results to the sinks."""

    def __init__(
        self,
        alarms: SinkSide,
        project: Project,
        store: Store,
        inbox: Inbox,
        renamed: Mapping[str, str],
    ) -> None:
        self._alarms, self._tables, self._reporter = alarms, alarms.tables, alarms.reporter
        self._project, self._store, self._inbox, self._renamed = project, store, inbox, renamed
        self._lookups = LocalLookups(project, self._tables, store)
        self._edited: list[Alert] = []  # What the edit before this start has fired and resolved.
        try:
            self._restore()
        except Exception as error:  # The spool was damaged, or written by a later release.
            log.exception("the state of the local rules cannot be read, so they start afresh")
            self._reporter.note(problems.failed("reading the local rules' state", error))
            self._tables.clear(*judging.TABLES, DEPLOYED)
            self._restore()
        self._claims = Claims()
        self._plugins = PluginFailures(calls, project.config.problems.after)
        self._save_at = self._orders_at = 0.0
        self._began = time.monotonic()

    def jobs(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {"a lookup": self._lookups.run, "judging": self._run}

    def tell_of_start(self, sinks: Sequence[LocalSink]) -> None:
        for sink in sinks:
            sink.take(JudgedArrivals(outputs=[*self._edited]))
            sink.square(open_alerts(self.judge.engine))

    def _restore(self) -> None:
        now = max(now_ms(), Position.stored(self._tables).time)
        self._edited = take_up(self._project, self._tables, now)
        self.judge = self._new_judge()

    def _new_judge(self) -> Judge:
        return Judge(self._project, self._tables, self._lookups.in_force, self._renamed)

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

    async def _take(self, receipts: list[SpooledArrival]) -> None:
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
            judged, changes, obeyed = JudgedArrivals(), {}, []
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
        self, receipts: list[SpooledArrival], is_due: bool
    ) -> tuple[JudgedArrivals, dict[str, Changes]]:
        def work() -> tuple[JudgedArrivals, dict[str, Changes]]:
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
                self._reporter.hold(report.scope, map(problems.from_engine, report.problems))
            elif isinstance(report, Noted) and report.problem.rule != WRONG_CLOCK:
                self._reporter.note(problems.from_engine(report.problem))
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
            await self._alarms.hand_over(JudgedArrivals(outputs=[*ends]), ())
