"""What an edge's `mqtt` or `http` sink has yet to deliver, in order and in bounded room. Pure."""

from collections.abc import Container, Iterable, Mapping
from itertools import islice, takewhile
from typing import NamedTuple

from agents.sinks.interface import Event
from app.edge.alarms.incidents import alert_of
from models.shares import Changes, PendingChanges
from models.versioned import Codec

_EVENT: Codec[Event] = Codec("local event", Event)
_ROOM_MADE = 0.1  # Of the limit, so that a full outbox is not searched for each event.


class _Waiting(NamedTuple):
    """An encoded event, with what decides whether it may be dropped."""

    stored: bytes
    written: int
    state: str  # Empty for a reading or a row.
    incident: str


class EventQueue:
    """A queue of events, by their offsets: a Share.

    What says how things are now is never too old: a resolution, or the firing of an open incident.
    """

    def __init__(self, most_bytes: int, open_incidents: Container[str]) -> None:
        self._most_bytes, self._open = most_bytes, open_incidents
        self._waiting: dict[int, _Waiting] = {}
        self._bytes = 0
        self._pending = PendingChanges[int, bytes](lambda offset: b"%016d" % offset, bytes)

    def __len__(self) -> int:
        return len(self._waiting)

    def __contains__(self, event: Event) -> bool:
        return event.offset in self._waiting

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for _, piece in sorted(pieces.items()):
            self._hold(_EVENT.decode(piece), piece)

    def changes(self) -> Changes:
        return self._pending.take()

    def add(self, event: Event) -> None:
        self._hold(event, stored := _EVENT.encode(event))
        self._pending.put(event.offset, stored, is_new=True)

    def first(self, count: int, before: float = float("inf")) -> list[Event]:
        """Of those with an offset below `before`."""
        early = takewhile(lambda each: each[0] < before, self._waiting.items())
        return [_EVENT.decode(it.stored) for _, it in islice(early, count)]

    def remove(self, events: Iterable[Event]) -> None:
        for event in filter(self.__contains__, events):
            self._drop(event.offset)

    def expire(self, before: int) -> list[Event]:
        """Drops what was written before then, and gives it."""
        old = takewhile(lambda each: each[1].written < before, self._waiting.items())
        return list(map(self._drop, [offset for offset, it in old if not self._is_current(it)]))

    def trim(self) -> list[Event]:
        """If it is over its limit, drops the oldest, and gives them. What is current goes last."""
        if self._bytes <= self._most_bytes:
            return []
        order = iter(sorted(self._waiting, key=lambda it: self._is_current(self._waiting[it])))
        dropped = []
        while len(self) > 1 and self._bytes > (1 - _ROOM_MADE) * self._most_bytes:
            dropped.append(self._drop(next(order)))
        return dropped

    def _is_current(self, waiting: _Waiting) -> bool:
        return waiting.state == "resolved" or waiting.incident in self._open

    def _hold(self, event: Event, stored: bytes) -> None:
        state, incident = (alert.state, alert.id) if (alert := alert_of(event)) else ("", "")
        self._waiting[event.offset] = _Waiting(stored, event.written, state, incident)
        self._bytes += len(stored)

    def _drop(self, offset: int) -> Event:
        stored = self._waiting.pop(offset).stored
        self._bytes -= len(stored)
        self._pending.delete(offset)
        return _EVENT.decode(stored)
