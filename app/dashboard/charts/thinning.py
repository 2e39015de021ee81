"""Cuts a long series down to what a chart can show, and finds its gaps. Times must be in order."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from heapq import nlargest
from itertools import compress, count, pairwise
from operator import sub
from statistics import median_low
from typing import Any

from models.columns import Column, Constant

_USUAL_STEPS = 4  # A gap is longer than so many of the steps around it.
_AROUND = 5
_MOST_GAPS = 1_000
_NUMBERS = (int, float, bool)


def thin(
    times: Sequence[int], columns: Iterable[Column], points: int, longest: int | None = None
) -> Sequence[int]:
    """The rows to keep, in order.

    They are the ends of each gap and, of each of `points` equal stretches of time, the first, the
    last, and each column's least, greatest and first null.
    """
    if len(times) <= 4 * points:
        return range(len(times))
    span = times[-1] - times[0]
    cuts = {bisect_left(times, times[0] + span * n // points) for n in range(points)}
    stretches = list(pairwise(sorted({*cuts, len(times)})))
    kept = {row for start, stop in stretches for row in (start, stop - 1)}
    kept.update(row + side for row in _before_gaps(times, longest) for side in (0, 1))
    for values in (list(column) for column in columns if not isinstance(column, Constant)):
        for start, stop in stretches:
            some = values[start:stop]
            kept.update(start + some.index(value) for value in _extremes(some))
    return sorted(kept)


def gaps(times: Sequence[int], longest: int | None = None) -> list[tuple[int, int]]:
    """The times around each pause that is unusually long, or longer than `longest`."""
    return [(times[row], times[row + 1]) for row in _before_gaps(times, longest)]


def _before_gaps(times: Sequence[int], longest: int | None) -> list[int]:
    steps: list[int] = list(map(sub, times[1:], times))
    if not (moving := list(filter(None, steps))):
        return []
    longest = longest or max(moving)
    shortest = min(longest, _USUAL_STEPS * median_low(moving[:: len(moving) // 999 + 1]))

    def is_gap(row: int) -> bool:
        """A van that reports less often while it is parked has none."""
        around = filter(None, steps[max(0, row - _AROUND) : row + _AROUND + 1])
        return steps[row] > min(longest, _USUAL_STEPS * median_low(around))

    long = nlargest(_MOST_GAPS, compress(count(), map(shortest.__lt__, steps)), steps.__getitem__)
    return sorted(filter(is_gap, long))


def _extremes(values: list[Any]) -> list[Any]:
    try:
        return [min(values), max(values)]
    except TypeError:  # Some are null, or are no numbers.
        numbers = [value for value in values if type(value) in _NUMBERS]
        return ([min(numbers), max(numbers)] if numbers else []) + [None] * (None in values)
