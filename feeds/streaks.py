"""Runs of bad messages, by sender, which tell a device that goes on failing from a stray fault."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from feeds.memory.journal import Journal
from models.problems import MISSED_GAPS
from models.shares import Changes
from models.times import DAY_MS, HOUR_MS

EVERYONE = ""  # The sender whose streak ends with anybody's good message.
MAX_STREAKS = 20_000
_FORGOTTEN_AFTER_MS = 8 * DAY_MS  # So that a device that reports weekly is still one that goes on.


class Subject(NamedTuple):
    """What the streaks of several senders are about."""

    kind: str
    edge: str
    name: str  # A source or a feed.
    part: str = ""


class Streak(Struct, gc=False):
    """One sender's unbroken run of bad messages."""

    since: int  # Times of receipt.
    last: int
    told: int = 0  # When the last was routed, which in a backlog is long after it was received.
    count: int = 0
    longest_gap: int = 0
    detail: str = ""  # Of the last one, as are the rest.
    time: int = 0  # Its own, if it was a reading.
    labels: dict[str, str] = {}

    def is_current(self, now: int) -> bool:
        """False once the sender has missed its own pace."""
        return now - self.told < max(HOUR_MS, MISSED_GAPS * self.longest_gap)


class Streaks:
    """The current runs of bad messages, by subject and sender: a Share."""

    def __init__(self) -> None:
        self._journal: Journal[tuple[Subject, str], Streak] = Journal(
            tuple[Subject, str], Streak, MAX_STREAKS, lambda streak: streak.told
        )
        self._by_subject: defaultdict[Subject, dict[str, Streak]] = defaultdict(dict)

    def __iter__(self) -> Iterator[tuple[Subject, Mapping[str, Streak]]]:
        return iter(list(self._by_subject.items()))

    def subjects(self, kind: str, edge: str | None = None) -> list[Subject]:
        return [
            each for each in self._by_subject if each.kind == kind and edge in (None, each.edge)
        ]

    def of(self, subject: Subject) -> Mapping[str, Streak]:
        return self._by_subject.get(subject) or {}

    def extend(self, subject: Subject, sender: str, received: int, now: int) -> Streak:
        """The caller may change the result, until it asks for `changes`."""
        streak = self.of(subject).get(sender)
        if streak is None or received - streak.last > _FORGOTTEN_AFTER_MS:
            streak = Streak(received, received)
        streak.longest_gap = max(streak.longest_gap, received - streak.last)
        streak.last, streak.told, streak.count = max(streak.last, received), now, streak.count + 1
        known = len(self._journal.entries)
        self._journal.put((subject, sender), streak)
        self._by_subject[subject][sender] = streak
        if len(self._journal.entries) < known:
            self._index()
        return streak

    def end(self, subject: Subject, sender: str) -> None:
        if sender in self.of(subject):
            self._journal.remove((subject, sender))
            del self._by_subject[subject][sender]
            if not self._by_subject[subject]:
                del self._by_subject[subject]

    def end_all(self, is_over: Callable[[Subject], bool]) -> None:
        for subject, streaks in self:
            for sender in list(streaks) if is_over(subject) else ():
                self.end(subject, sender)

    def forget_old(self, now: int) -> None:
        for (subject, sender), streak in list(self._journal.entries.items()):
            if now - streak.told > _FORGOTTEN_AFTER_MS:
                self.end(subject, sender)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._journal.restore(pieces)
        self._index()

    def rename(self, today: Callable[[Subject], Subject]) -> None:
        for (subject, sender), streak in list(self._journal.entries.items()):
            if (renamed := today(subject)) != subject:
                self._journal.remove((subject, sender))
                self._journal.put((renamed, sender), streak)
        self._index()

    def changes(self) -> Changes:
        return self._journal.changes()

    def _index(self) -> None:
        self._by_subject.clear()
        for (subject, sender), streak in self._journal.entries.items():
            self._by_subject[subject][sender] = streak
