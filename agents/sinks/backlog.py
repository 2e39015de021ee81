"""The events of one partition that a sink has yet to take, in a bounded amount of memory. Pure."""

from agents.sinks.events import Events
from agents.sinks.interface import Event, Position
from agents.sinks.refusals import Refusals

MOST_EVENTS = 20_000
_MOST_BYTES = 16 * 2**20
_MOST_SAMPLES = 20


class Backlog:
    """The queue of one partition's events that a sink has yet to take.

    Its first events are here. What did not fit stays in Kafka, but for a few to probe with.
    """

    def __init__(self) -> None:
        self.events = Events()
        self.refusals = Refusals()
        self.end = 0  # The offset up to which the task has read.
        self.unread_after: Position | None = None  # Where the part that is only in Kafka begins.
        self.dead_ids: set[str] | None = None  # During a refill, the letters that exist already.
        self._floor = 0
        self._bytes = 0
        self._keys: set[str] = set()
        self._samples: dict[str, Event] = {}
        self._newest: list[Event] = []

    def __bool__(self) -> bool:
        return bool(self.events) or self.unread_after is not None

    @property
    def is_full(self) -> bool:
        return bool(self.events) and (len(self.events) >= MOST_EVENTS or self._bytes >= _MOST_BYTES)

    @property
    def resume_offset(self) -> int:
        """Where a restarted task must read from. It finds the need of a refill by itself."""
        if self.events:
            return max(self._floor, self.events[0].offset)
        return max(self._floor, self.unread_after[0]) if self.unread_after else self.end

    def waiting(self) -> list[Event]:
        return [*self.events, *self._samples.values(), *self._newest]

    def add(self, events: Events, size: int) -> None:
        """Those of newly read records, which hold `size` bytes."""
        if not events:
            return
        self.refusals.note_news()
        if self.unread_after is None and not self.is_full:
            self._keep(events, size)
            return
        if self.unread_after is None:
            self.unread_after = events[0].offset, -1
        self._keys = self._keys or {event.key for event in self.events}
        for event in events:
            if event.key not in self._keys and len(self._samples) < _MOST_SAMPLES:
                self._samples.setdefault(event.key, event)
        self._newest = [events[-1]]

    def add_reread(self, events: Events, size: int, next_offset: int) -> None:
        """Those of the records from `unread_after` up to `next_offset`."""
        after = self.unread_after
        assert after is not None
        self._keep(events.after(after), size)
        self.unread_after = (next_offset, -1) if next_offset < self.end else None
        self._keys = set()
        self._samples = {k: e for k, e in self._samples.items() if e.offset >= next_offset}
        self._newest = [event for event in self._newest if event.offset >= next_offset]

    def remove(self, count: int) -> None:
        """The first so many are stored, or are dead letters."""
        self.events = self.events[count:]

    def rewind(self, position: Position, dead_ids: set[str]) -> None:
        """Go back, to give the sink all that follows this position."""
        self._floor = self.resume_offset
        self.events = Events()
        self.unread_after, self.dead_ids = position, dead_ids

    def _keep(self, events: Events, size: int) -> None:
        self._bytes = size + (self._bytes if self.events else 0)
        self.events += events
