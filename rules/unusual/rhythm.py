"""A key's hourly means, and how far the newest are from the same hours of earlier days.

Hours are counted in UTC. The newest three are also compared with those an hour earlier and an hour
later, and the best fit counts, so a change of the clocks is no departure in any time zone.
"""

from array import array
from collections.abc import Sequence
from itertools import filterfalse
from math import inf, isnan, nan

_DAY, _WEEK = 24, 168
HOURS = 2 * _WEEK + 4  # That a comparison reaches back over.

# What five hours should have been: the three newest, and one on either side.
Model = Sequence[float]


class Rhythm:
    """The mean of each hour of the last two weeks, oldest first. A missed hour is NaN."""

    __slots__ = ("_daily", "means")

    def __init__(self, means: bytes = b"") -> None:
        self.means = array("d", means) if means else array("d", [nan]) * HOURS
        self._daily: list[float] | None = None  # The daily model, which moves on an hour at a time.

    def add(self, mean: float, hours: int) -> None:
        """`hours` have ended since the last that was added, and this is the newest one's mean."""
        if hours > 1:
            self.means += array("d", [nan]) * min(hours - 1, HOURS)
            self._daily = None
        self.means.append(mean)
        if self._daily:
            self._daily = [*self._daily[1:], self.usual(1)]

    def trim(self) -> None:
        del self.means[:-HOURS]

    def level(self) -> float | None:
        """The mean of the middle half of the last day's hours, which no short event moves."""
        known = _known(self.means[-_DAY:])
        if len(known) < _DAY // 4:
            return None
        if len(known) < _DAY:  # Without its night, a day would seem to have another level.
            same_hours = (self.means[hour::-_DAY] for hour in range(-_DAY, 0))
            known = _known([next((it for it in each if it == it), nan) for each in same_hours])
        quarter = len(known) // 4
        return sum(known[quarter:-quarter]) / (len(known) - 2 * quarter)

    def usual(self, ahead: int) -> float:
        """The median, over the five days before it, of the hour so far ahead of the newest."""
        known = _known(self.means[ahead - 1 - 5 * _DAY : ahead - 2 : _DAY])
        return known[len(known) // 2] if known else nan

    def daily(self) -> list[Model]:
        self._daily = self._daily or list(map(self.usual, range(-3, 2)))
        return [self._daily]

    def weekly(self) -> list[Model]:
        means = self.means
        return [means[-_WEEK - 4 : -_WEEK + 1], means[-2 * _WEEK - 4 : -2 * _WEEK + 1]]

    def departure(self, models: list[Model], enough: float) -> float:
        """The worst of the newest three hours' errors, in the best fit. Infinite with no fit.

        It looks for no better fit than one that is within `enough`.
        """
        x, y, z = self.means[-3:]
        least = inf
        for a, b, c, d, e in models:
            if d != d:  # `max` passes over the NaN of any other hour that was missed.
                continue
            if (error := max(abs(z - d), abs(y - c), abs(x - b))) <= enough:
                return error
            late = max(0.0, abs(z - c), abs(y - b), abs(x - a))
            early = max(0.0, abs(z - e), abs(y - d), abs(x - c))
            least = min(least, error, late, early)
        return least

    def comparison(self, models: list[Model], limit: float) -> tuple[int, float, float] | None:
        """Of the newest hour that is over the limit, or else the newest: how many hours ago it
        was, its mean, and what the closest model expected."""
        fits = [model[3:0:-1] for model in models if model[3] == model[3]]
        if not fits or self.means[-1] != self.means[-1]:
            return None
        means = self.means[:-4:-1]
        errors, fit = min(
            (([abs(a - b) for a, b in zip(means, fit, strict=True)], fit) for fit in fits),
            key=lambda pair: max(pair[0]),
        )
        ago = next((n for n, error in enumerate(errors) if error > limit), 0)
        return ago, means[ago], fit[ago]


def _known(means: Sequence[float]) -> list[float]:
    """In order of size, without the missed hours."""
    return sorted(filterfalse(isnan, means))
