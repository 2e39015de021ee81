"""Named hours as stretches of real time, which daylight saving makes longer or shorter."""

import bisect
import functools
import itertools
from collections.abc import Iterator
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from models.config import rules as config
from models.times import DAY_MS, to_datetime, to_ms

_FIRST_DAY = datetime(1970, 1, 1)


class Timetable:
    """A schedule from the config, as stretches of real time.

    Times are epoch milliseconds. A stretch includes its start and not its end.
    """

    def __init__(self, section: config.Schedule) -> None:
        self._zone = ZoneInfo(section.zone)
        self._stretches = section.stretches()
        self._weekdays = section.weekdays()
        self._starting_on = functools.lru_cache(maxsize=64)(self._stretches_starting_on)

    def active(self, time: int) -> bool:
        return self.next_active(time) == time

    def next_active(self, time: int) -> int:
        """`time` itself within the hours, or else when they next begin."""
        return next(self._from(time))[0]

    def between(self, start: int, end: int) -> int:
        """How much of this time lies within the hours."""
        stretches = itertools.takewhile(lambda stretch: stretch[0] < end, self._from(start))
        return sum(min(stop, end) - begin for begin, stop in stretches)

    def after(self, start: int, duration: int) -> int:
        """When this much of the hours has passed."""
        stretches = self._from(start)
        while True:
            begin, stop = next(stretches)
            if duration <= stop - begin:
                return begin + duration
            duration -= stop - begin

    def _from(self, time: int) -> Iterator[tuple[int, int]]:
        """Endless, in order, and with no instant twice."""
        for day in itertools.count(time // DAY_MS - 2):
            for begin, stop in self._starting_on(day):
                if stop > (begin := max(begin, time)):
                    yield begin, stop
                    time = stop

    def _stretches_starting_on(self, day: int) -> list[tuple[int, int]]:
        midnight = _FIRST_DAY + timedelta(days=day)
        if midnight.weekday() not in self._weekdays:
            return []
        return [
            (self._instant(midnight, start), self._instant(midnight, end))
            for start, end in self._stretches
        ]

    def _instant(self, midnight: datetime, minutes: int) -> int:
        """When the clocks first show this time or, if they skip it, a later one."""
        shown = midnight + timedelta(minutes=minutes)
        first, second = (to_ms(shown.replace(tzinfo=self._zone, fold=fold)) for fold in (0, 1))
        if first <= second:
            return first
        return second + bisect.bisect_left(range(second, first), shown, key=self._shown_at)

    def _shown_at(self, time: int) -> datetime:
        return to_datetime(time).astimezone(self._zone).replace(tzinfo=None)
