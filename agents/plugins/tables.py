"""The tables that plugins define: plain, windowed, and of sets."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from faust.streams import current_event
from faust.tables.sets import SetWindowSet

from agents.plugins import STAGE
from agents.plugins.committed import committed_rows
from agents.plugins.events import PluginEvent
from agents.plugins.windows import Hopping, WindowCodec, WindowRows, WindowWrapper
from agents.runtime.rows import RowCodec, Rows
from agents.runtime.tables import Table
from agents.runtime.task import Task, current_task
from models.faults import UserError


class PluginTable(Table):
    """A plugin's table, as `app.Table(...)` makes it.

    Outside an agent it shows this worker's rows, and in a route everyone's.
    """

    app: Any
    window: Any
    WindowWrapper = WindowWrapper

    def __init__(self, app: Any, **options: Any) -> None:
        super().__init__(app, **options)
        if "/" in self.name or self.name.startswith("headwater:"):
            raise UserError(f"a table cannot be named {self.name!r}; leave out the / or the prefix")
        self.has_close_callback = self._on_window_close is not None
        self._is_timed_by_field = False
        self.timed: WindowWrapper | None = None  # The first to say what the table's time is.

    def using_window(self, window: Any, *, key_index: bool = False) -> Any:
        if self.window:
            raise UserError(f"the table {self.name} has windows already; make a second table")
        self.window, self.codec = Hopping(window), WindowCodec(self, self.codec)
        self._by_stream = self.WindowWrapper(self)
        return self._by_stream

    def pass_time(self, task: Task, events: Sequence[PluginEvent]) -> None:
        """Once an origin has used the table, each of its events that has a time moves its clock."""
        rows: Any = self.rows_of(task)
        for event in events:
            if rows.may_advance(event.origin):
                with suppress(Exception):
                    (self._by_stream if self.timed is None else self.timed).get_timestamp(event)

    def _task(self) -> Task | None:
        return current_task.get() or self.app.test_task

    def _new_rows(self, task: Task) -> Rows:
        return WindowRows(self, task) if self.window else super()._new_rows(task)

    def _shares_outside(self) -> Sequence[Mapping[bytes, bytes]]:
        if committed := committed_rows.get():
            return committed(self.codec.share)
        tasks = self.app.stages[STAGE].tasks() if STAGE in self.app.stages else []
        return [self.rows_of(task).stored for task in tasks]

    def _relative_field(self, field: Any) -> Any:
        self._is_timed_by_field = True
        return super()._relative_field(field)

    def _relative_now(self, event: Any = None) -> float:
        """In an agent it is the stream's time, so that a backlog gives the same windows."""
        event, rows = event or current_event(), self.data
        if not (isinstance(event, PluginEvent) and isinstance(rows, WindowRows)):
            return time.time()
        latest = max(rows.clock(event.origin), rows.closed_for(event.origin))
        if self._is_timed_by_field and latest > -math.inf:
            return latest
        return max(latest, event.message.timestamp)

    def _windowed_now(self, key: Any) -> Any:
        """As in Faust, of hopping windows an agent gets the newest and a page the fullest."""
        choose = self.window.current if current_event() else self.window.earliest
        return self[key, choose(self._relative_now())]


class _SetCodec(RowCodec):
    """Stores a set as a list in a lasting order, so that only a change of it is written."""

    def dump_value(self, value: Any) -> bytes:
        return super().dump_value(sorted(value, key=repr))

    def load_value(self, stored: bytes) -> Any:
        return {tuple(it) if isinstance(it, list) else it for it in super().load_value(stored)}


class _SetWindowWrapper(WindowWrapper):
    """A windowed table of sets, whose `add` and `discard` reach each of an event's windows."""

    ValueType = SetWindowSet


class SetTable(PluginTable):
    """`app.SetTable(...)`: a table whose values are sets of JSON values."""

    WindowWrapper = _SetWindowWrapper

    def __init__(self, app: Any, start_manager: bool = False, **options: Any) -> None:
        if options.get("value_type"):
            raise UserError("app.SetTable cannot take value_type: its members are JSON values")
        super().__init__(app, default=set, **options)
        self.codec = _SetCodec(self)
