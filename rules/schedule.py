"""Named hours as stretches of real time, which daylight saving makes longer or shorter."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from models.config import rules as config
from models.times import DAY_MS, to_datetime, to_ms
from rules.state import FOREVER

_FIRST_DAY = datetime(1970, 1, 1)
_A_YEAR = range(20_454, 20_819)  # The days of 2026.
_KNOWN_BEFORE_MS = 3_600_000  # For devices whose clocks differ a little.
_LONGEST_RUN_MS = 15 * DAY_MS  # Hours repeat weekly, so a run of this length never ends.


class Timetable:
    """A schedule from the config, less any others, as stretches of real time.

    Times are epoch milliseconds. A stretch includes its start and not its end.
    """

    def __init__(self, section: config.Schedule, less: Sequence[config.Schedule] = ()) -> None:
        """Unless it `is_empty`, its methods all return."""
        self._zone = ZoneInfo(section.zone)
        self._stretches = section.stretches()
        self._weekdays = section.weekdays()
        self._less = list(map(Timetable, less))
        self._starting_on = functools.lru_cache(maxsize=64)(self._stretches_starting_on)
        self._known = 0, 0, False  # The last span that was asked about, and whether it is active.
        self._run = 0, 0  # The last time that `until` was asked about, and the answer.

    @property
    def is_empty(self) -> bool:
        return not any(map(self._starting_on, _A_YEAR))

    def longest_run(self) -> int:
        """Of unbroken hours, in any week."""
        starts = (begin for day in _A_YEAR for begin, _ in self._starting_on(day))
        return max(self.until(begin) - begin for begin in starts)

    def active(self, time: int) -> bool:
        start, end, is_active = self._known
        if not start <= time < end:
            start = time - _KNOWN_BEFORE_MS
            for begin, stop in self._from(start):
                if time < stop:
                    is_active = begin <= time
                    self._known = (begin, stop, True) if is_active else (start, begin, False)
                    break
                start = stop
        return is_active

    def until(self, time: int) -> int:
        """The end of the unbroken hours that hold or follow this time, or FOREVER."""
        asked, end = self._run
        if asked <= time < end:
            return end
        stretches = self._from(time)
        _, end = next(stretches)
        for begin, stop in stretches:
            if begin > end:
                self._run = time, end
                return end
            if (end := stop) - time > _LONGEST_RUN_MS:
                break
        return FOREVER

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

    def outside(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The parts of this time that lie outside the hours."""
        for begin, stop in self._from(start):
            if start < min(begin, end):
                yield start, min(begin, end)
            if (start := stop) >= end:
                return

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
        stretches = [
            (self._instant(midnight, start), self._instant(midnight, end))
            for start, end in self._stretches
        ]
        for other in self._less:
            stretches = [left for each in stretches for left in other.outside(*each)]
        return sorted(stretches)

    def _instant(self, midnight: datetime, minutes: int) -> int:
        """When the clocks first show this time or, if they skip it, a later one."""
        return showings(midnight + timedelta(minutes=minutes), self._zone)[0]


def showings(shown: datetime, zone: ZoneInfo) -> tuple[int, ...]:
    """When a zone's clocks show this time, in order. If they skip it, when they do so."""
    first, second = (to_ms(shown.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))
    if first <= second:
        return first, second

    def shown_at(time: int) -> datetime:
        return to_datetime(time).astimezone(zone).replace(tzinfo=None)

    return (second + bisect.bisect_left(range(second, first), shown, key=shown_at),)


def hours_of(rule: config.Rule, schedules: Mapping[str, config.Schedule]) -> Timetable | None:
    """When the rule judges, if not always."""
    if not rule.schedules or not all(name in schedules for name in rule.schedules):
        return None
    during = schedules[rule.during] if rule.during else config.Schedule()
    return Timetable(during, [schedules[name] for name in rule.except_])
