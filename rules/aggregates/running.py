"""The aggregate functions over a queue, for `sliding` and `last`: values leave in the order that
they came, and neither that nor a result costs more for a longer queue.

None of this is stored. It is rebuilt from the queue's entries.
"""

import bisect
import operator
from collections import deque
from typing import Any, Generic, TypeVar

from rules.aggregates import exact, functions
from rules.aggregates.calculation import Calculation
from rules.aggregates.functions import Aggregate, Point, Span
from rules.aggregates.series import Series
from rules.aggregates.summaries import Held
from rules.aggregates.trends import Slope

Entry = tuple[Any, ...]  # See `Calculation.entry`.
A = TypeVar("A", bound=Aggregate)


class Running(Generic[A]):
    """An aggregate that is updated as entries join and leave a sliding window.

    It is given only the entries whose value, at index `at`, is not None.
    """

    def __init__(self, aggregate: A, at: int, held: Point | None) -> None:
        self.aggregate = aggregate
        self.at = at
        self.held = held

    def add(self, entry: Entry) -> None:
        raise NotImplementedError

    def remove(self, entry: Entry) -> None:
        raise NotImplementedError

    def result(self, start: int, end: int) -> Any:
        raise NotImplementedError

    def has_values(self) -> bool:
        """Known only of those that keep them."""
        return False


class RunningCount(Running[functions.Count]):
    """A running `count`."""

    count = 0

    def add(self, entry: Entry) -> None:
        self.count += 1

    def remove(self, entry: Entry) -> None:
        self.count -= 1

    def result(self, start: int, end: int) -> int:
        return self.count


class RunningSum(Running[functions.Sum]):
    """A running `sum`. The totals are exact, so removal leaves no error."""

    count = whole = units = squares = 0  # Whole numbers are summed apart, as in `functions.Sum`.

    def add(self, entry: Entry) -> None:
        self.count += 1
        if type(value := entry[self.at]) is int:
            self.whole += value
        else:
            self.units += exact.units(value)

    def remove(self, entry: Entry) -> None:
        self.count -= 1
        if type(value := entry[self.at]) is int:
            self.whole -= value
        else:
            self.units -= exact.units(value)

    def result(self, start: int, end: int) -> Any:
        if not self.count:
            return None
        return self.aggregate.of_totals(self.count, self.whole, self.units, self.squares)


class RunningStddev(RunningSum):
    """A running `stddev`, which also sums the squares."""

    def add(self, entry: Entry) -> None:
        super().add(entry)
        self.squares += exact.plus_square(0, entry[self.at])

    def remove(self, entry: Entry) -> None:
        super().remove(entry)
        self.squares -= exact.plus_square(0, entry[self.at])


class Queued(Running[A]):
    """A running aggregate that keeps its entries, oldest first."""

    def __init__(self, aggregate: A, at: int, held: Point | None) -> None:
        super().__init__(aggregate, at, held)
        self.entries: deque[Entry] = deque()

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)

    def remove(self, entry: Entry) -> None:
        self.entries.popleft()

    def has_values(self) -> bool:
        return bool(self.entries)


class RunningFirst(Queued[Aggregate]):
    """A running `first`: the oldest entry's value."""

    def result(self, start: int, end: int) -> Any:
        return self.entries[0][self.at] if self.entries else None


class RunningLast(Queued[functions.Last]):
    """A running `last`: the newest entry's value."""

    def result(self, start: int, end: int) -> Any:
        return self.entries[-1][self.at] if self.entries else None


class Extreme(RunningFirst):
    """A running `min` or `max`.

    It keeps only the values that no later one beats, so the best is always the first.
    """

    def add(self, entry: Entry) -> None:
        beats = operator.lt if type(self.aggregate) is functions.Min else operator.gt
        while self.entries and beats(entry[self.at], self.entries[-1][self.at]):
            self.entries.pop()
        self.entries.append(entry)

    def remove(self, entry: Entry) -> None:
        if self.entries[0] is entry:
            self.entries.popleft()


class RunningRate(Queued[functions.Rate]):
    """A running `rate`, between the oldest entry and the newest."""

    def result(self, start: int, end: int) -> float | None:
        if not self.entries:
            return None
        first, last = self.entries[0], self.entries[-1]
        return self.aggregate.between((first[0], first[self.at]), (last[0], last[self.at]))


class RunningSeries(Queued[Series]):
    """A running `increase`, `integral` or the like: the totals of the steps between its entries."""

    amount = covered = 0

    def add(self, entry: Entry) -> None:
        point = entry[0], entry[self.at]
        if self.entries:
            amount, covered = self.aggregate.step(self.entries[-1], point)
            self.amount, self.covered = self.amount + amount, self.covered + covered
        self.entries.append(point)

    def remove(self, entry: Entry) -> None:
        self.held = self.entries.popleft()
        if self.entries:
            amount, covered = self.aggregate.step(self.held, self.entries[0])
            self.amount, self.covered = self.amount - amount, self.covered - covered

    def result(self, start: int, end: int) -> Any:
        points = self.entries
        run = (points[0], points[-1], self.amount, self.covered) if points else None
        return self.aggregate.of_run(run, Span(start, end, self.held))


class RunningSlope(Running[Slope]):
    """A running `slope` or `forecast`. The sums are exact, so removal leaves no error."""

    def __init__(self, aggregate: Slope, at: int, held: Point | None) -> None:
        super().__init__(aggregate, at, held)
        self.sums = [0] * len(aggregate.empty)

    def add(self, entry: Entry) -> None:
        self.aggregate.add(self.sums, 0, entry[0], entry[self.at])

    def remove(self, entry: Entry) -> None:
        self.aggregate.add(self.sums, 0, entry[0], entry[self.at], -1)

    def result(self, start: int, end: int) -> float | None:
        return self.aggregate.of_sums(self.sums, end)


class RunningPercentile(Running[functions.Percentile]):
    """A running `percentile` or `median`, over a sorted list of the values."""

    def __init__(self, aggregate: functions.Percentile, at: int, held: Point | None) -> None:
        super().__init__(aggregate, at, held)
        self.values: list[float] = []

    def add(self, entry: Entry) -> None:
        bisect.insort(self.values, entry[self.at])

    def remove(self, entry: Entry) -> None:
        del self.values[bisect.bisect_left(self.values, entry[self.at])]

    def result(self, start: int, end: int) -> Any:
        values = self.values
        return self.aggregate.of_ranked(len(values), values.__getitem__) if values else None


class RunningDistinct(Running[functions.Tallied]):
    """A running `distinct`, from a count of each value."""

    def __init__(self, aggregate: functions.Tallied, at: int, held: Point | None) -> None:
        super().__init__(aggregate, at, held)
        self.counts: dict[Any, int] = {}

    def add(self, entry: Entry) -> None:
        self.counts[entry[self.at]] = self.counts.get(entry[self.at], 0) + 1

    def remove(self, entry: Entry) -> None:
        self.counts[entry[self.at]] -= 1
        if not self.counts[entry[self.at]]:
            del self.counts[entry[self.at]]

    def result(self, start: int, end: int) -> Any:
        return len(self.counts)


class RunningTop(RunningDistinct):
    """A running `top`. A result takes time in proportion to the distinct values."""

    def __init__(self, aggregate: functions.Tallied, at: int, held: Point | None) -> None:
        super().__init__(aggregate, at, held)
        self.weights: dict[Any, int] = {}

    def add(self, entry: Entry) -> None:
        value, weight = entry[self.at : self.at + 2]
        if weight is not None:
            super().add(entry)
            self.weights[value] = self.weights.get(value, 0) + exact.units(weight)

    def remove(self, entry: Entry) -> None:
        value, weight = entry[self.at : self.at + 2]
        if weight is not None:
            super().remove(entry)
            self.weights[value] -= exact.units(weight)
            if value not in self.counts:
                del self.weights[value]

    def result(self, start: int, end: int) -> Any:
        return self.aggregate.of_tally(self.weights, Span(start, end))


_KINDS: dict[type[Aggregate], type[Running[Any]]] = {
    functions.Count: RunningCount,
    functions.Sum: RunningSum,
    functions.Stddev: RunningStddev,
    functions.Min: Extreme,
    functions.Max: Extreme,
    functions.First: RunningFirst,
    functions.Last: RunningLast,
    functions.Rate: RunningRate,
    Series: RunningSeries,
    Slope: RunningSlope,
    functions.Percentile: RunningPercentile,
    functions.Distinct: RunningDistinct,
    functions.Top: RunningTop,
}


def running_aggregates(calculation: Calculation, held: Held | None) -> list[Running[Any]]:
    """One for each term, with no entries yet."""
    found, at = [], 1
    for number, term in enumerate(calculation.terms):
        kind = next(_KINDS[each] for each in type(term.aggregate).__mro__ if each in _KINDS)
        found.append(kind(term.aggregate, at, held[number] if held else None))
        at += len(term.sources)
    return found
