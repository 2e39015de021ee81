"""The aggregates that rest on each value and the one after it, such as `increase` and `integral`.

    points   o          o     o        o
    window        [--------------------------)
    steps    |    ......|-----|--------|.....|
            held        first          last

A *run* is some neighbouring points, as the first, the last and the totals of the steps between
them. A window's result joins its runs to each other, and to the point *held* from before it.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from models.shapes import Type
from rules.aggregates import exact, tallies
from rules.aggregates.functions import Parts, Point, Span, Tallied
from rules.aggregates.tallies import Chunks
from rules.state import NEVER

Run = Sequence[Any]  # The first point, the last, the amount, and the time that values covered.
_PAIRS = frozenset({tuple, list})


class Series(Tallied):
    """The base of the aggregates that total the steps from each value to the next.

    After the tally of its points, its slots are their number and their run. An older point may
    fall between any two, so it voids the run's amount, which is then worked out from the tally.
    """

    empty: ClassVar[tuple[str, ...]] = (*Tallied.empty, "0", "None", "None", "0", "0")
    fold = "{add}(summary, {at}, t, v)"

    @property
    def type(self) -> Type:
        return "float"

    def step(self, point: Point, following: Point, start: int = NEVER) -> tuple[int, int]:
        """The amount and the time covered from one point to the next, as far as after `start`."""
        raise NotImplementedError

    def of_run(self, run: Run | None, span: Span) -> Any:
        raise NotImplementedError

    def add(self, summary: list[Any], at: int, time: int, value: Any) -> None:
        number, _, last, amount = summary[at + 3 : at + 7]
        point = summary[at][number] = time, value
        summary[at + 3] = number + 1
        if last is None:
            summary[at + 4] = summary[at + 5] = point
        elif time < last[0]:
            summary[at + 6] = None
        else:
            summary[at + 5] = point
            if amount is not None:
                more, covered = self.step(last, point)
                summary[at + 6] = exact.Units(amount + more)
                summary[at + 7] += covered

    def last_point(self, slots: Sequence[Any]) -> Point | None:
        point: Point | None = slots[5]
        return point

    def needs_tally(self, slots: Sequence[Any]) -> bool:
        return slots[6] is None

    def of_parts(self, parts: Parts, span: Span, chunks: Chunks | None) -> Any:
        runs = []
        for slots in filter(self.last_point, parts):
            if not self.needs_tally(slots):
                runs.append(slots[4:])
            elif (tally := tallies.whole([slots], self.combine, chunks)) is not None:
                runs.append(self._run_of(sorted(self._points(tally), key=operator.itemgetter(0))))
            else:
                return None
        return self.of_run(functools.reduce(self._joined, runs) if runs else None, span)

    def _points(self, tally: dict[Any, Any]) -> Iterable[Point]:
        """In order of arrival."""
        return map(tally.__getitem__, sorted(tally))

    def _run_of(self, points: Sequence[Point]) -> Run:
        amount = covered = 0
        for more, longer in map(self.step, points, points[1:]):
            amount += more
            covered += longer
        return points[0], points[-1], amount, covered

    def _joined(self, run: Run, following: Run) -> Run:
        amount, covered = self.step(run[1], following[0])
        return run[0], following[1], run[2] + amount + following[2], run[3] + covered + following[3]

    def _amount(self, run: Run, span: Span) -> int:
        """With the step from the point before the window."""
        amount = int(run[2])
        return amount + self.step(span.held, run[0])[0] if span.held else amount


class Increase(Series):
    """`increase`: the sum of a counter's steps. Its constant is where the counter wraps."""

    example = "increase(kwh) or increase(pulses, 65536)"

    @property
    def type(self) -> Type:
        is_whole = self.argument in ("int", "bool") and self.constant.denominator == 1
        return "int" if is_whole else "float"

    def step(self, point: Point, following: Point, start: int = NEVER) -> tuple[int, int]:
        new = exact.units(following[1])
        if (rise := new - exact.units(point[1])) >= 0:
            return rise, 0
        return rise % exact.units(float(self.constant)) if self.constant else new, 0

    def of_run(self, run: Run | None, span: Span) -> float | None:
        if not run:
            return None
        amount = self._amount(run, span)
        return exact.whole(amount) if self.type == "int" else exact.mean(amount, 1)


class Changes(Series):
    """`changes`: the number of values that differ from the one before."""

    example = "changes(state)"
    takes = "hashable"
    type = "int"

    def step(self, point: Point, following: Point, start: int = NEVER) -> tuple[int, int]:
        return point[1] != following[1], 0

    def of_run(self, run: Run | None, span: Span) -> int | None:
        return self._amount(run, span) if run else None


class Holding(Series):
    """The base of the aggregates in which a value holds until the next, or until it is stale.

    Nor does it outlast the rule's hours, since the rule does not see what replaces it.
    Where a rule's feeds differ in `stale_after`, each value is paired with its own.
    """

    # The amount of one millisecond of a value.
    weight: ClassVar["staticmethod[[Any], int]"] = staticmethod(exact.units)

    def of_totals(self, amount: int, covered: int, run: Run | None, span: Span) -> float | None:
        raise NotImplementedError

    def step(self, point: Point, following: Point, start: int = NEVER) -> tuple[int, int]:
        time, value = point
        limit, until = self.stale_after, following[0]
        if type(value) in _PAIRS:
            value, limit = value
        if until - time > limit:
            until = min(until, max(time + limit, self.grace.until))
        if self.hours:
            until = min(until, self.hours.until(time))
        covered = until - (time if time > start else start)
        return (self.weight(value) * covered, covered) if covered > 0 else (0, 0)

    def of_run(self, run: Run | None, span: Span) -> float | None:
        start, end, held, _ = span
        amount, covered = self.step(run[1], (end,), start) if run else (0, 0)
        if run:
            amount += run[2]
            covered += run[3]
        if held:
            more, longer = self.step(held, run[0] if run else (end,), start)
            amount += more
            covered += longer
        return self.of_totals(amount, covered, run, span)


class Integral(Holding):
    """`integral`: each value times the seconds for which it held."""

    example = "integral(watts)"

    def of_totals(self, amount: int, covered: int, run: Run | None, span: Span) -> float | None:
        return exact.mean(amount, 1000) if run or covered else None


class TimeMean(Holding):
    """`time_mean`: the integral over the time that values covered, or else the last value."""

    example = "time_mean(temp)"

    def of_totals(self, amount: int, covered: int, run: Run | None, span: Span) -> float | None:
        if run and not covered:
            last = run[1]
            amount, covered = self.step(last, (last[0] + 1, None))
        return exact.mean(amount, covered)


class Coverage(Holding):
    """`coverage`: the share of the window in which a value stood."""

    example = "coverage() or coverage(temp)"
    takes = "existence"
    weight = staticmethod(bool)

    def of_totals(self, amount: int, covered: int, run: Run | None, span: Span) -> float | None:
        return min(covered / (span.end - span.start), 1.0) if span.end > span.start else None


class Duration(Holding):
    """`duration`: the seconds for which a condition held.

    Its slots are a tally of the values by their time, and the last point. It stores no run.
    """

    example = "duration(door == 'open')"
    takes = "condition"
    empty = (*Tallied.empty, "None", "None")
    fold = "{0}[t] = v\nif {3} is None or t >= {3}: {3} = t; {4} = v"
    weight = staticmethod(bool)

    def last_point(self, slots: Sequence[Any]) -> Point | None:
        return None if slots[3] is None else slots[3:]

    def needs_tally(self, slots: Sequence[Any]) -> bool:
        return True

    def of_totals(self, amount: int, covered: int, run: Run | None, span: Span) -> float | None:
        return amount / 1000 if run or (covered and span.is_empty) else None

    def _points(self, tally: dict[Any, Any]) -> Iterable[Point]:
        return tally.items()
