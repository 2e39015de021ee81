"""Idle time, by which a windowed table's clocks run on when a feed goes quiet. Pure.

From an origin's newest event, its clock runs for as long as that edge's source is listening, until
the last window that holds the event has closed. With hourly windows that expire after 5 minutes:

    10:40   the last event
    10:50   the edge loses its broker, and the clock stops
    11:20   it is connected again, and the clock goes on from 10:50
    11:35   the clock shows 11:05, and the hour from 10:00 closes

Heartbeats lie among the readings in NAME.readings, so a backlog or a replay finds the same events
late.
"""

import math
from collections.abc import Mapping
from urllib.parse import quote

from msgspec import Struct

from agents.plugins.clocks import EventClocks
from agents.plugins.events import sender_of
from models.readings import Beat
from models.shares import Changes, PendingChanges
from models.versioned import Codec
from rules import pieces
from rules.lines import Lines
from rules.state import Line


class AgentLines:
    """The listening time that one agent has read of in one task: a Share."""

    def __init__(self) -> None:
        self.lines = Lines({}, {})

    @staticmethod
    def share_name(agent: str) -> str:
        return f"headwater:lines:{quote(agent, safe='')}"

    def restore(self, stored: Mapping[bytes, bytes]) -> None:
        for piece in stored.values():
            self.lines.restore(pieces.LINE.decode(piece))

    def changes(self) -> Changes:
        return self.lines.changes()

    def take(self, beat: Beat, reader: str, tables: list["IdleClocks"]) -> None:
        """`reader` is how the agent's origins end."""
        for source in beat.listened:
            origin = sender_of(beat.edge, source) + reader
            if any(origin in table.events.by_origin for table in tables):
                self.lines.get(beat.edge, source)
        for line in self.lines.beat(beat):
            for table in tables:
                table.listen(sender_of(line.edge, line.source) + reader, line, beat.interval)


class _IdleClock(Struct, array_like=True, gc=False):
    """One origin's clock, in seconds."""

    newest: float  # The time of its newest event.
    listened_ms: int  # By its line, from when idle time counts.
    time: float
    closed_until: float  # Its events are late for the windows that end by then.


_CLOCK: Codec[_IdleClock] = Codec("idle clock", _IdleClock)


class IdleClocks:
    """One task's idle clocks for one table: a Share."""

    def __init__(self, events: EventClocks, size: int, step: int, expires: float) -> None:
        self.events = events
        self._size, self._step, self._expires = size, step, expires
        self._by_origin: dict[str, _IdleClock] = {}
        self._pending = PendingChanges[str, _IdleClock](str.encode, _CLOCK.encode)

    def restore(self, stored: Mapping[bytes, bytes]) -> None:
        self._by_origin = {key.decode(): _CLOCK.decode(piece) for key, piece in stored.items()}

    def changes(self) -> Changes:
        return self._pending.take()

    def listen(self, origin: str, line: Line, interval_ms: int) -> None:
        """A heartbeat has moved the origin's line. One more is left for readings on their way."""
        clock = self._by_origin.get(origin)
        known = clock.newest if clock else -math.inf
        newest = max(known, self.events.by_origin.get(origin, -math.inf))
        if newest == -math.inf or not self._has_open_window(newest):
            return
        if clock is None or newest > known or line.time < line.merged_until:
            closed = clock.closed_until if clock else 0
            clock = self._by_origin[origin] = _IdleClock(
                newest, line.listened + interval_ms, newest, closed
            )
        clock.time = newest + max(line.listened - clock.listened_ms, 0) / 1000
        passed = min(clock.time - self._expires, self._last_end(newest))
        clock.closed_until = max(clock.closed_until, passed)
        self._pending.put(origin, clock)

    def closed_for(self, origin: str) -> float:
        """The origin's events are late for the windows that end by then."""
        clock = self._by_origin.get(origin)
        return clock.closed_until if clock else -math.inf

    def reached(self) -> float:
        """The time that every origin with an open window has passed.

        So an edge that is cut off keeps its windows open. The time goes no further than those
        windows need, or it would close the later ones of a source that then sends hours at once.
        """
        if not self._by_origin:
            return -math.inf
        times = {origin: (it.newest, it.time) for origin, it in self._by_origin.items()}
        for origin, time in self.events.by_origin.items():
            if origin not in times or time > times[origin][0]:
                times[origin] = time, time
        owing = [pair for pair in times.values() if self._has_open_window(pair[0])]
        if not owing:
            return -math.inf
        enough = self._last_end(max(owing)[0]) + self._expires
        return min(enough, *(time for _, time in owing))

    def forget_closed(self) -> None:
        clocks = self._by_origin
        for origin in [o for o, it in clocks.items() if not self._has_open_window(it.newest)]:
            del clocks[origin]
            self._pending.delete(origin)

    def _has_open_window(self, time: float) -> bool:
        return self._last_end(time) > self.events.closed_until

    def _last_end(self, time: float) -> float:
        """That of the last window which holds this time."""
        return (time + self._size) // self._step * self._step
