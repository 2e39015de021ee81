"""Windowed tables on event time. `clocks.py` says when a window is closed."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from typing import Any

import faust
from faust.streams import current_event
from faust.tables import wrappers
from faust.types.windows import WindowRange
from mode import Seconds, want_seconds

from agents.plugins.clocks import EventClocks
from agents.plugins.events import PluginEvent
from agents.plugins.idle import IdleClocks
from agents.plugins.sending import MOST_AHEAD_S
from agents.runtime.rows import RowCodec, Rows
from agents.runtime.task import Task
from models.faults import UserError
from models.times import format_time

WINDOWS_SUFFIX, CLOCKS_SUFFIX, IDLE_SUFFIX = ":windows", ":clocks", ":idle"  # Of a table's shares.
_SHORT_OF_END = 0.1  # Faust's ranges end that much early.
_LATE = b"late:"  # Before the key of a closed window, so that an event finds it empty.
_YEAR_10000 = 253_402_300_800


class Hopping(faust.Window):
    """Windows of one size that begin at each step. They tumble if the two are equal."""

    def __init__(self, window: Any) -> None:
        if not hasattr(window, "step"):
            raise UserError("a table's windows must tumble or hop; use a rule's sliding window")
        if window.size % 1 or window.step % 1 or not 0 < window.step <= window.size:
            raise UserError("give a window's size and step in whole seconds, the step no larger")
        self.size, self.step = int(window.size), int(window.step)
        self.expires = window.expires or None

    def ranges(self, timestamp: float) -> list[WindowRange]:
        first = int(timestamp // self.step + 1) * self.step - self.size
        starts = range(first, math.floor(timestamp) + 1, self.step)
        return [(float(start), start + self.size - _SHORT_OF_END) for start in starts]

    def current(self, timestamp: float) -> WindowRange:
        start = timestamp - (timestamp + self.size) % self.step
        return float(round(start)), round(start) + self.size - _SHORT_OF_END

    def earliest(self, timestamp: float) -> WindowRange:
        return self.ranges(timestamp)[0]

    def delta(self, timestamp: float, d: Seconds) -> WindowRange:
        return self.current(timestamp - want_seconds(d))

    def stale(self, timestamp: float, latest_timestamp: float) -> bool:
        return self.expires is not None and timestamp + self.expires <= latest_timestamp


class WindowCodec(RowCodec):
    """Stores a row's key as START:END: and then the key itself, marked if it was bytes."""

    def __init__(self, table: Any, plain: RowCodec) -> None:
        super().__init__(table)
        self.share, self.clocks_share = table.name + WINDOWS_SUFFIX, table.name + CLOCKS_SUFFIX
        self.plain = plain

    def dump_key(self, key: Any) -> bytes:
        key, (start, end) = key
        kind = b"b" if type(key) is bytes else b"j"
        return b"%d:%d:%b%b" % (start, round(end + _SHORT_OF_END), kind, self.plain.dump_key(key))

    def load_key(self, stored: bytes) -> Any:
        start, end, key = split_key(stored)
        return self.load_marked(key), (float(start), end - _SHORT_OF_END)

    def load_marked(self, key: bytes) -> Any:
        return key[1:] if key.startswith(b"b") else self.plain.load_key(key[1:])

    def split(self, stored: bytes) -> tuple[bytes, tuple[int, int] | None]:
        start, end, key = split_key(stored)
        return key[1:], (start, end)

    def dump_value(self, value: Any) -> bytes:
        return self.plain.dump_value(value)

    def load_value(self, stored: bytes) -> Any:
        return self.plain.load_value(stored)


def split_key(stored: bytes) -> tuple[int, int, bytes]:
    """A row's window, and its key, whose first byte is the mark."""
    start, end, key = stored.removeprefix(_LATE).split(b":", 2)
    return int(start), int(end), key


class LateWrites:
    """A task's events that have changed closed windows, until they are made dead letters."""

    def __init__(self) -> None:
        self._windows: dict[tuple[PluginEvent, str], set[tuple[int, int]]] = {}

    def add(self, event: PluginEvent, table: str, start: int, end: int) -> None:
        self._windows.setdefault((event, table), set()).add((start, end))

    def take(self) -> Iterator[tuple[PluginEvent, str, str]]:
        """Each with its table, and the reason."""
        while self._windows:
            event, table = late = next(iter(self._windows))
            spans = sorted(self._windows.pop(late))
            start, end = format_time(spans[-1][0] * 1000), format_time(spans[-1][1] * 1000)
            which = f"{len(spans)} windows, the last" if len(spans) > 1 else "window"
            yield event, table, f"late: not counted in {table}'s closed {which} {start} to {end}"


class WindowRows(Rows):
    """One task's windows of one table.

    An event finds a window that it is late for empty, and what it writes there is not kept.
    """

    def __init__(self, table: Any, task: Task) -> None:
        super().__init__(table.name, table.codec)
        self.clocks = task.share(table.codec.clocks_share, lambda _: EventClocks())
        self.expires: float = table.window.expires or math.inf
        shape = table.window.size, table.window.step, self.expires
        self.idle = task.share(table.name + IDLE_SUFFIX, lambda _: IdleClocks(self.clocks, *shape))
        self._late = task.local(LateWrites)
        self._by_end: defaultdict[int, set[bytes]] = defaultdict(set)
        self._ends: list[int] = []  # A heap of those.
        self._advanced: dict[str, float] = {}  # The clocks that the events in hand have moved.
        self._late_events: defaultdict[bytes, dict[PluginEvent, None]] = defaultdict(dict)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        super().restore(pieces)
        for key in self.stored:
            self._index(key)

    @property
    def first_end(self) -> float:
        while self._ends and not self._by_end[self._ends[0]]:
            del self._by_end[heappop(self._ends)]
        return self._ends[0] if self._ends else math.inf

    def clock(self, origin: str) -> float:
        return self._advanced.get(origin) or self.clocks.by_origin.get(origin, -math.inf)

    def closed_for(self, origin: str) -> float:
        """Whatever the origin's next event is, the windows that end by then have closed for it."""
        return max(self.clocks.closed_until, self.idle.closed_for(origin))

    def may_advance(self, origin: str) -> bool:
        """Whether it has a clock, which the events in hand have not moved."""
        return origin not in self._advanced and origin in self.clocks.by_origin

    def advance(self, origin: str, timestamp: float) -> None:
        if timestamp > self.clock(origin):
            self._advanced[origin] = timestamp

    def encode_loans(self) -> dict[bytes, bytes]:
        encoded = super().encode_loans()
        if self._late_events and any(k in encoded and not v for k, v in self._late_events.items()):
            raise ValueError(f"that window of the table {self.name} has closed")
        return encoded

    def keep(self, encoded: dict[bytes, bytes]) -> None:
        for key, events in self._late_events.items():
            if encoded.pop(key, None) is not None:
                for event in events:
                    self._late.add(event, self.name, *split_key(key)[:2])
        for origin, timestamp in self._advanced.items():
            self.clocks.advance(origin, timestamp)
        super().keep(encoded)

    def discard(self) -> None:
        super().discard()
        self._advanced.clear()
        self._late_events.clear()

    def close_first(self) -> list[tuple[bytes, bytes]]:
        """Removes the windows that end first, and returns their rows."""
        end = int(self.first_end)
        closed = [(key, self.stored[key]) for key in sorted(self._by_end[end])]
        for key, _ in closed:
            self._remove(key)
        self.clocks.close_until(end)
        self.idle.forget_closed()
        return closed

    def _stored_key(self, key: Any) -> bytes:
        stored, event = self._codec.dump_key(key), current_event()
        closed = self.clocks.closed_until
        if isinstance(event, PluginEvent):
            closed = max(self.closed_for(event.origin), self.clock(event.origin) - self.expires)
        if round(key[1][1] + _SHORT_OF_END) > closed:
            return stored
        events = self._late_events[_LATE + stored]
        if isinstance(event, PluginEvent):
            events[event] = None
        return _LATE + stored

    def _store(self, key: bytes, value: bytes) -> None:
        if key not in self.stored:
            self._index(key)
        super()._store(key, value)

    def _remove(self, key: bytes) -> None:
        super()._remove(key)
        self._by_end[split_key(key)[1]].remove(key)

    def _index(self, key: bytes) -> None:
        if (end := split_key(key)[1]) not in self._by_end:
            heappush(self._ends, end)
        self._by_end[end].add(key)


class WindowWrapper(wrappers.WindowWrapper):
    """A windowed table as the plugin holds it. Its keys need no index of their own."""

    table: Any

    def __init__(self, table: Any, *, relative_to: Any = None, **index: Any) -> None:
        super().__init__(table, relative_to=relative_to)
        if relative_to is not None and table.timed is None:
            table.timed = self

    def get_timestamp(self, event: Any = None) -> float:
        """Each use of an event's time moves the clock of its origin."""
        timestamp = super().get_timestamp(event := event or current_event())
        # One stamp in milliseconds would close every window for good.
        most = time.time() + MOST_AHEAD_S if self.table.window.expires else _YEAR_10000
        if not (isinstance(timestamp, int | float) and 0 <= timestamp < most):
            raise ValueError(
                f"{timestamp!r} is no time for the table {self.name}; give a datetime, ISO text "
                "or seconds since 1970, at most an hour ahead"
            )
        if isinstance(event, PluginEvent) and isinstance(rows := self.table.data, WindowRows):
            rows.advance(event.origin, timestamp)
        return timestamp

    def __len__(self) -> int:
        return len(self._marked_keys())

    def _keys(self) -> Iterator[Any]:
        return map(self.table.codec.load_marked, self._marked_keys())

    def _marked_keys(self) -> dict[bytes, None]:
        return dict.fromkeys(split_key(key)[2] for key in self.table.data.stored_keys())
