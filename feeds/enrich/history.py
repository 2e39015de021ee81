"""The recent readings of a reference feed, so that a reading meets what was true at its time."""

from bisect import bisect_right
from collections import Counter, deque
from typing import Generic, TypeVar

Entry = TypeVar("Entry")

ANY_AGE = 2**62


class KeyHistory(Generic[Entry]):
    """One key's entries, oldest first. Never empty."""

    __slots__ = ("entries", "times")

    def __init__(self, time: int, entry: Entry) -> None:
        self.times = [time]
        self.entries = [entry]


class ReferenceHistory(Generic[Entry]):
    """A reference feed's entries, by key and time.

    It keeps each key's newest entry, and `capacity` older ones among all the keys.
    """

    def __init__(self, capacity: int | None) -> None:
        self.timelines: dict[str, KeyHistory[Entry]] = {}
        self._capacity = capacity
        self._older: deque[KeyHistory[Entry]] = (
            deque()
        )  # Once per older entry, in order of arrival.

    def add(self, key: str, time: int, entry: Entry) -> None:
        """An entry replaces one of the same key and time, so adding it again changes nothing."""
        timeline = self.timelines.get(key)
        if timeline is None:
            self.timelines[key] = KeyHistory(time, entry)
            return
        index = bisect_right(timeline.times, time)
        if index and timeline.times[index - 1] == time:
            timeline.entries[index - 1] = entry
            return
        timeline.times.insert(index, time)
        timeline.entries.insert(index, entry)
        if self._capacity is not None:
            self._older.append(timeline)
            if len(self._older) > self._capacity:
                self._forget(self._capacity // 16 + 1)

    def _forget(self, count: int) -> None:
        # Many at once, since each cut from the front of a list moves all the rest.
        for timeline, oldest in Counter(self._older.popleft() for _ in range(count)).items():
            oldest = min(oldest, len(timeline.times) - 1)  # Some may have been dropped already.
            del timeline.times[:oldest], timeline.entries[:oldest]


class Latest(Generic[Entry]):
    """The store of a `latest` step."""

    def __init__(self, max_age: int | None, capacity: int | None) -> None:
        self._max_age = ANY_AGE if max_age is None else max_age
        self._history: ReferenceHistory[Entry] = ReferenceHistory(capacity)

    def add(self, key: str, time: int, value: Entry) -> None:
        self._history.add(key, time, value)

    def find(self, key: str, time: int) -> Entry | None:
        timeline = self._history.timelines.get(key)
        if timeline is None:
            return None
        index = bisect_right(timeline.times, time) - 1
        usable = index >= 0 and time - timeline.times[index] <= self._max_age
        return timeline.entries[index] if usable else None
