"""Closes a task's windows, and calls `on_window_close` in the transaction that removes each."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

from agents.plugins.clocks import Lane
from agents.plugins.events import RELAYED
from agents.plugins.held import HeldEvents
from agents.plugins.losses import failed_window, give_up
from agents.plugins.sending import PendingSends
from agents.plugins.streams import NOT_THE_EVENTS_FAULT
from agents.plugins.windows import WindowRows, split_key
from agents.runtime.failures import describe
from agents.runtime.rows import PendingRows
from agents.runtime.stage import Stage
from agents.runtime.task import Batch, Task, current_task
from agents.runtime.turns import Turn
from models.times import format_time

log = logging.getLogger("headwater")

_FOLLOW_S = 0.5


class WindowCloser:
    """Closes the windows of one task, as its lanes pass them."""

    def __init__(self, app: Any, task: Task, lanes: Sequence[Lane]) -> None:
        self._app, self._task = app, task
        self._tables: list[tuple[Any, WindowRows]]
        self._tables = [(table, table.rows_of(task)) for table in app.expiring_tables]
        self._lanes = list(lanes)
        self._has_sends = False
        self._routed_ms = 0
        self._follow_at = 0.0
        self._logged: set[str] = set()

    def is_due(self) -> bool:
        """Asked after each event. With several lanes, the end of the batch is soon enough."""
        if len(self._lanes) == 1:
            for _, rows in self._tables:
                if rows.first_end + rows.expires <= self._lanes[0].passed(rows.name, rows.clocks):
                    return True
        return False

    async def after_batch(self, batch: Batch) -> None:
        if batch.records and batch.topic == self._app.own_topics.readings.name:
            self._routed_ms = batch.records[-1].timestamp
        if batch.records or time.monotonic() >= self._follow_at:
            self._follow_lanes()
            await self.close_due(is_level=HeldEvents.of(self._task).is_empty)

    async def close_due(self, *, is_level: bool = False) -> None:
        self._add_lane_of_sends()
        task, turn = self._task, Turn()
        agent, token = task.agent, current_task.set(task)
        try:
            for table, rows in self._tables:
                passed = (
                    it.passed(rows.name, rows.clocks, is_level=is_level) for it in self._lanes
                )
                last_end = min(passed, default=-math.inf) - rows.expires
                task.agent = f"{rows.name}.on_window_close"
                while rows.first_end <= last_end:
                    for key, value in rows.close_first():
                        if table.has_close_callback:
                            await self._call_back(table, key, value)
                        await turn.give_way()
        finally:
            task.agent = agent
            current_task.reset(token)

    def _follow_lanes(self) -> None:
        self._follow_at = (now := time.monotonic()) + _FOLLOW_S
        for _, rows in self._tables:
            rows.clocks.reach(rows.idle.reached())
        if any(it.first_end + it.expires <= it.clocks.latest for _, it in self._tables):
            self._add_lane_of_sends()
            clocks = {rows.name: rows.clocks for _, rows in self._tables}
            positions = self._task.positions | HeldEvents.of(self._task).first_offsets()
            survey = self._app.lanes.survey()
            for lane in self._lanes:
                lane.follow(clocks, now, survey, positions, self._routed_ms)

    def _add_lane_of_sends(self) -> None:
        """Once a table has had an event that an agent sent to another."""
        if not self._has_sends and self._app.windowed_inputs:
            origins = (origin for _, rows in self._tables for origin in rows.clocks.by_origin)
            relayed = (part for origin in origins for part in origin.split(RELAYED)[1:])
            if any(it.partition("/")[0] in self._app.windowed_inputs for it in relayed):
                self._has_sends = True
                self._lanes.append(self._app.lanes.of_sends(self._task))

    async def _call_back(self, table: Any, key: bytes, value: bytes) -> None:
        rows, sends = self._task.local(PendingRows), self._task.local(PendingSends, self._task)
        try:
            await table.on_window_close(table.codec.load_key(key), table.codec.load_value(value))
            rows.keep()
            sends.keep()
        except NOT_THE_EVENTS_FAULT:
            raise
        except Exception as error:
            rows.discard()
            sends.discard()
            self.give_up(table, key, value, error)

    def give_up(self, table: Any, key: bytes, value: bytes, error: Exception) -> None:
        start, end, marked = split_key(key)
        span = f"{format_time(start * 1000)} to {format_time(end * 1000)}"
        reason = f"{describe(error)}, closing {span} of {marked[1:].decode(errors='replace')}"
        problem, task = failed_window(table.name, error), self._task
        give_up(task, self._app.own_topics, problem, reason, value, task.partition, key)
        if table.name not in self._logged:
            self._logged.add(table.name)
            log.error("on_window_close of the table %s failed", table.name, exc_info=error)


class AfterAgents:
    """The stage's last listener on each topic, which has the task's windows closed."""

    concurrency = 0

    def __init__(self, app: Any) -> None:
        self._app = app

    async def deliver(self, batch: Batch, stage: Stage) -> None:
        await self._app.closer_of(batch.task).after_batch(batch)
