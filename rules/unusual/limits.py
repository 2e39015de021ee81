"""Works out each signal's limits from the extremes that it reached on each recent day.

A limit is a record plus a margin. Records assume nothing of how values are distributed, and margins
are shares of a typical day's swing, so one set of constants suits temperatures, counts and bytes.
"""

from array import array
from collections.abc import Sequence
from math import hypot, inf
from operator import add

from rules.unusual.signals import (
    COLUMNS,
    DAILY,
    JUMP,
    LEVEL,
    LOWS,
    MEAN,
    MOVE,
    ROUGHNESS,
    SHORT,
    STILLNESS,
    VALUE,
    WEEKLY,
    Signal,
    row_of,
)

MARGINS = {"low": 0.36, "normal": 0.18, "high": 0.09}  # By sensitivity, as shares of a swing.
DAYS = 28  # That are remembered.
WEEK = 7

_YOUTH_DAYS = 3  # A margin is doubled with so few days seen, since their records are soon broken.
_PRECEDENTS = 3  # What has happened on so many days is normal.
_CREDIT = 0.5  # The swings by which a rarer day can raise a record.
_WEEKDAY_CREDIT = 3  # The same, for the only day seen of this weekday.
_BRIEF = 1.5  # One reading or hour strays further than a mean does, so it has a wider margin.
_BRIEF_SIGNALS = (VALUE, JUMP, DAILY, WEEKLY)
_SUBDUED = 2  # Roughness is oddly low when it is this many times less than its record.
_ROUNDING = 1e-12
# The days that a signal must have been seen on. These would take a first weekend for a fault.
_NEEDED = {LEVEL: WEEK, DAILY: WEEK - 1, WEEKLY: 2}


class Limits:
    """The limits that hold on one day, given the rows of some days up to it."""

    def __init__(
        self,
        days: Sequence[int],
        rows: "array[float]",
        *,
        today: int,
        accepted: int,
        resolution: float,
        margin: float,
    ) -> None:
        """`accepted` is the day on which a lasting change was last taken as normal.

        `resolution` is the least that the value can change by.
        """
        self._days, self._accepted = days, accepted
        self._resolution, self._margin = resolution, margin
        self._columns = [rows[column::COLUMNS].tolist() for column in range(COLUMNS)]
        self._weekday = [
            n for n, day in enumerate(days) if day < today and not (today - day) % WEEK
        ]
        self._changed = [n for n, day in enumerate(days) if 0 <= accepted - day <= 1]
        self._since_change = abs(today - accepted)
        self._rounding = self._rounding_error()
        # It is part of every margin, so that what is trifling beside it is never odd.
        self.hourly_swing = hypot(self._swing(MEAN), self._swing(MOVE))

    def row(self) -> "array[float]":
        """A side that is not judged, or is still being learned, has an infinite limit."""
        row = row_of(inf)
        for signal in Signal:
            if signal is LEVEL:
                self._leave_out_last_week(LEVEL)
            seen = len(self._days) - self._columns[signal].count(-inf)
            if seen >= _NEEDED.get(signal, 1):
                high, low = self._limits(signal, seen)
                row[signal] = high
                if signal < STILLNESS:
                    row[LOWS + signal] = low
        return row

    def _limits(self, signal: Signal, seen: int) -> tuple[float, float]:
        youth = 1 + _YOUTH_DAYS / min(seen, self._since_change + 2)
        if signal is STILLNESS:
            longest = self._record(signal, seen, SHORT)
            is_known = seen >= WEEK or longest < SHORT
            return longest * (1 + youth) + SHORT if is_known else inf, inf
        swing = self._swing(signal)
        swing += min(swing, self.hourly_swing) if signal is JUMP else self.hourly_swing
        swing = max(swing, self._resolution)
        high = self._record(signal, seen, swing)
        low = self._record(LOWS + signal, seen, swing) if signal < STILLNESS else 0.0
        margin = self._margin * youth * swing * (_BRIEF if signal in _BRIEF_SIGNALS else 1)
        margin += self._rounding
        if signal <= JUMP:  # One count more than the record is no news.
            margin = max(margin, 1.5 * self._resolution)
        if signal is ROUGHNESS:
            return high + margin, low / (_SUBDUED * youth) if seen >= WEEK else inf
        if signal is LEVEL and self._since_change <= 2 * WEEK:
            margin += self._weekly_range(LEVEL)  # The new level's weekends are not yet known.
        return high + margin, low + margin

    def _weekly_range(self, signal: Signal) -> float:
        """In the oldest week."""
        sides = self._columns[signal], self._columns[LOWS + signal]
        return sum(max([it for it in side if it > -inf][:WEEK]) for side in sides)

    def _record(self, column: int, seen: int, swing: float) -> float:
        """The furthest out that is normal.

        A rare day raises it only a little, so that a fault does not hide the next. What
        comes on this weekday, or has lasted, counts whole.
        """
        extremes = self._columns[column]
        record, *rarer = sorted(extremes)[-min(_PRECEDENTS, (seen + 1) // 2) :]
        for extreme in rarer:
            record = min(extreme, record + _CREDIT * swing)
        if not rarer or record == rarer[-1]:
            return record
        weekly = sorted([extremes[n] for n in self._weekday if extremes[n] > -inf])
        weekly = weekly[-2:-1] or [min(once, record + _WEEKDAY_CREDIT * swing) for once in weekly]
        return max([record, *weekly, *[extremes[n] for n in self._changed]])

    def _swing(self, signal: Signal) -> float:
        """Half of a typical day's range. It leans high, since the first and last days are short."""
        ranges = highs = self._columns[signal]
        if signal < STILLNESS:
            ranges = list(map(add, highs, self._columns[LOWS + signal]))
        known = sorted(ranges)[highs.count(-inf) :]
        return known[min(len(known) // 2 + 1, len(known) - 1)] / 2 if known else 0.0

    def _rounding_error(self) -> float:
        """Sums of equal floats differ in their last digits."""
        sizes = sorted([abs(high) for high in self._columns[VALUE] if high > -inf])
        return _ROUNDING * sizes[len(sizes) // 2] if sizes else 0.0

    def _leave_out_last_week(self, signal: Signal) -> None:
        """Or a slow drift would move its own limits, a little each day."""
        seen = [n for n, high in enumerate(self._columns[signal]) if high > -inf]
        for n in seen[max(len(seen) - WEEK, WEEK) :]:
            if self._days[n] > self._accepted:
                self._columns[signal][n] = self._columns[LOWS + signal][n] = -inf
