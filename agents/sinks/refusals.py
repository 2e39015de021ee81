"""A run of refusals: which later events to probe with, and when a refusal is final. Pure.

A refusal alone does not say whether the record is bad, or the key is wrong. So the refused event
waits at the head of its queue, and each round offers it again, followed by a few later events.

    head refused ── a later event is accepted ──▶ what waited and is refused again is a dead letter
         └───────── the head is accepted ───────▶ the queue goes on in order, and nothing is lost

Every `now` is the wall clock, in seconds.
"""

from collections.abc import Sequence

from agents.sinks.interface import Event
from clients.retries import back_off

FIRST_PAUSE_S = 0.2
LONGEST_PAUSE_S = 10.0

_PROBES = 32  # In a round.
_PROBES_OF_NEWS = 4  # In an extra round, which new events bring about.
_NEWS_PAUSE_S = 0.9
_ROUNDS_IN_ORDER = 8  # After these, the newest event may jump its key's queue.
_STRAY_GAP_S = 2.0
_STRAY_WAIT_S = 5.0


class Refusals:
    """What is known of the refusals in one queue of events."""

    def __init__(self) -> None:
        self.head: Event | None = None  # The refused event behind which the queue waits.
        self.since = 0.0
        self.rounds = 0
        self._follows_acceptance = False
        self._round_at = self._due_at = 0.0
        self._has_news = False
        self._tried: set[str] = set()
        self._refused_keys: set[str] = set()
        self._stored_ahead: dict[str, str] = {}  # The keys of accepted probes, by id.
        self._final_until = -1  # A refusal is final for what was written to Kafka up to then.

    def note_news(self) -> None:
        """More events have joined the queue."""
        self._has_news = True

    def is_due(self, now: float) -> bool:
        news_is_due = self._has_news and now >= self._round_at + _NEWS_PAUSE_S
        return news_is_due or not self._round_at <= now < self._due_at

    def is_final(self, event: Event) -> bool:
        return event.written <= self._final_until

    def refused(self, head: Event, now: float, accepted_at: float) -> None:
        """`accepted_at` is when the sink last accepted anything."""
        if self.head is None:
            self.head, self.since = head, now
            just_before = max(head.written / 1000, now - _STRAY_GAP_S)
            self._follows_acceptance = accepted_at >= just_before and not head.reminder
        self.tried(head)

    def tried(self, event: Event) -> None:
        self._tried.add(event.id)
        self._refused_keys.add(event.key)

    def is_stray(self, waiting: Sequence[Event]) -> bool:
        """One event is refused, just after those that came with it were accepted."""
        return self._follows_acceptance and len(waiting) == 1

    def has_waited_for_company(self, now: float) -> bool:
        return now - self.since >= _STRAY_WAIT_S

    def probes(self, waiting: Sequence[Event], now: float) -> list[Event]:
        """This round's. Other keys come first, and each key's events in their order."""
        most = _PROBES if now >= self._due_at else _PROBES_OF_NEWS
        untried = [
            event
            for event in waiting
            if (id_ := event.id) not in self._tried and id_ not in self._stored_ahead
        ]
        if not untried:  # The head may be bad although the rest would now be accepted.
            others = [event for event in waiting[1:] if event.id not in self._stored_ahead]
            return [others[self.rounds % len(others)]] if others else []
        firsts: dict[str, Event] = {}
        for event in untried:
            if event.key not in self._refused_keys:
                firsts.setdefault(event.key, event)
        newest = untried[-1:] if self.rounds >= _ROUNDS_IN_ORDER and len(untried) > most else []
        chosen = [*newest, *[*firsts.values()][:most], *untried[:most]]
        return [*{event.id: event for event in chosen}.values()][:most]

    def end_round(self, waiting: Sequence[Event], now: float) -> None:
        if now >= self._due_at or now < self._round_at:
            self.rounds += 1
            self._due_at = now + back_off(self.rounds, FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self._round_at, self._has_news = now, False
        if len(self._tried) > 2 * len(waiting):
            self._tried &= {event.id for event in waiting}
            self._refused_keys &= {event.key for event in waiting}

    def make_final(self, waiting: Sequence[Event]) -> None:
        """The sink is known to work, so whichever of these it still refuses is at fault."""
        self._final_until = max(self._final_until, *(event.written for event in waiting))
        self.end_wait()

    def end_wait(self) -> None:
        self.head, self.rounds, self._due_at = None, 0, 0.0
        self._tried, self._refused_keys = set(), set()

    def stored_ahead(self, probe: Event) -> None:
        self._stored_ahead[probe.id] = probe.key

    def until_stored(self, run: Sequence[Event]) -> Sequence[Event]:
        """The start of the run, up to the first event that was stored as a probe."""
        for at, event in enumerate(run if self._stored_ahead else ()):
            if event.id in self._stored_ahead:
                return run[:at]
        return run

    def passed(self, probe: Event) -> None:
        del self._stored_ahead[probe.id]

    def stored(self, run: Sequence[Event]) -> None:
        """A probe that overtook an event of its own key is sent again, so that it ends up last."""
        if self._stored_ahead:
            keys = {event.key for event in run}
            self._stored_ahead = {i: k for i, k in self._stored_ahead.items() if k not in keys}

    def reset(self) -> None:
        """The queue is empty, or is to be filled anew."""
        self.end_wait()
        self._stored_ahead, self._final_until = {}, -1
