"""The aggregate functions, as they fold readings into a summary.

A summary is one flat list, in which each aggregate has a few slots. `fold` is the source that adds
a value `v` (never None) with weight `w` at time `t`, where {0} and {1} stand for those slots.
One that calls `{add}` has a method of that name, which is given the summary and its first slot.
`result` takes the slots of each pane that a window is made of.
"""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, ClassVar, Literal, NamedTuple

from models.expressions.runtime import INT_RANGE
from models.shapes import Type
from rules.aggregates import exact, tallies
from rules.schedule import Timetable
from rules.state import FOREVER, NEVER

Parts = Sequence[Sequence[Any]]
Point = Sequence[Any]  # A time and a value.
Takes = Literal["anything", "presence", "existence", "number", "ordered", "hashable", "condition"]


class Span(NamedTuple):
    """The stretch of time that a result is computed over."""

    start: int
    end: int
    held: Point | None = None  # The aggregate's last value before the start.
    is_empty: bool = False  # Whether it has no reading at all.


@dataclass(slots=True)
class Grace:
    """The time up to which no reading is stale, since the release that then ran had no default.

    It is known only once a rule is compiled, when the installation's history is read.
    """

    until: int = NEVER


@dataclass(frozen=True, slots=True)
class Aggregate:
    """The base of the aggregate functions: how to fold a value in, and read the result."""

    argument: Type
    constant: Fraction = Fraction(0)  # A second argument, such as a percentile's rank.
    stale_after: int = FOREVER
    grace: Grace = field(default_factory=Grace, repr=False, compare=False)
    hours: Timetable | None = field(default=None, repr=False, compare=False)

    example: ClassVar[str]
    takes: ClassVar[Takes] = "number"
    empty: ClassVar[tuple[str, ...]]
    fold: ClassVar[str]

    @property
    def type(self) -> Type:
        return self.argument

    def add(self, summary: list[Any], at: int, time: int, value: Any) -> None:
        raise NotImplementedError

    def result(self, parts: Parts, span: Span) -> Any:
        raise NotImplementedError


class Count(Aggregate):
    """`count`: the number of readings, of values that are present, or of true conditions."""

    example = "count(), count(temp) or count(temp > 8)"
    takes = "presence"
    empty = ("0",)
    fold = "{0} += 1"
    type = "int"

    def result(self, parts: Parts, span: Span) -> int:
        return sum([part[0] for part in parts])


class Sum(Aggregate):
    """`sum`, kept exactly, so that the order of the values cannot change it."""

    example = "sum(litres)"
    empty: ClassVar[tuple[str, ...]] = ("0", "0", "0")
    # Small whole numbers are summed apart, which is faster and cannot outgrow 64 bits.
    fold = """\
{0} += 1
if type(v) is int and -0x1000000 < v < 0x1000000: {1} += v
else: {2} = plus({2}, v)"""

    @property
    def type(self) -> Type:
        return "int" if self.argument in ("int", "bool") else "float"

    def result(self, parts: Parts, span: Span) -> Any:
        count = whole = units = squares = 0
        for part in parts:
            count += part[0]
            whole += part[1]
            units += part[2]
            squares += sum(part[3:])
        return self.of_totals(count, whole, units, squares) if count else None

    def of_totals(self, count: int, whole: int, units: int, squares: int) -> float | None:
        if self.type == "int" and not units:
            return whole if whole in INT_RANGE else None
        total = exact.total(whole, units)
        return exact.whole(total) if self.type == "int" else exact.mean(total, 1)


class Mean(Sum):
    """`mean`: the exact sum over the count, rounded once."""

    example = "mean(temp)"
    type = "float"

    def of_totals(self, count: int, whole: int, units: int, squares: int) -> float | None:
        return exact.mean(exact.total(whole, units), count) if units else whole / count


class Stddev(Sum):
    """`stddev`, from exact sums of the values and of their squares."""

    example = "stddev(temp)"
    empty = (*Sum.empty, "0")
    fold = Sum.fold + "\n{3} = plus_square({3}, v)"
    type = "float"

    def of_totals(self, count: int, whole: int, units: int, squares: int) -> float | None:
        return exact.stddev(exact.total(whole, units), squares, count)


class Min(Aggregate):
    """`min`: the least value."""

    example = "min(temp)"
    takes = "ordered"
    empty = ("None",)
    fold = "if {0} is None or v < {0}: {0} = v"

    def result(self, parts: Parts, span: Span) -> Any:
        return min((part[0] for part in parts if part[0] is not None), default=None)


class Max(Aggregate):
    """`max`: the greatest value."""

    example = "max(temp)"
    takes = "ordered"
    empty = ("None",)
    fold = "if {0} is None or v > {0}: {0} = v"

    def result(self, parts: Parts, span: Span) -> Any:
        return max((part[0] for part in parts if part[0] is not None), default=None)


class First(Aggregate):
    """`first`: the value with the earliest time. Of equal times, the first to arrive."""

    example = "first(temp)"
    takes = "anything"
    empty = ("None", "None")
    fold = "if {0} is None or t < {0}: {0} = t; {1} = v"

    def result(self, parts: Parts, span: Span) -> Any:
        return next((value for time, value in parts if time is not None), None)


class Last(Aggregate):
    """`last`: the value with the latest time. Of equal times, the last to arrive."""

    example = "last(temp)"
    takes = "anything"
    empty = ("None", "None")
    fold = "if {0} is None or t >= {0}: {0} = t; {1} = v"

    def result(self, parts: Parts, span: Span) -> Any:
        return next((value for time, value in reversed(parts) if time is not None), None)


class Rate(Aggregate):
    """`rate`: the change per second from the earliest value to the latest."""

    example = "rate(level)"
    empty = ("None",) * 4
    fold = First.fold + "\nif {2} is None or t >= {2}: {2} = t; {3} = v"
    type = "float"

    def result(self, parts: Parts, span: Span) -> float | None:
        filled = [part for part in parts if part[0] is not None]
        return self.between(filled[0][:2], filled[-1][2:]) if filled else None

    @staticmethod
    def between(first: Sequence[Any], last: Sequence[Any]) -> float | None:
        return exact.mean((exact.units(last[1]) - exact.units(first[1])) * 1000, last[0] - first[0])


class Tallied(Aggregate):
    """An aggregate that keeps a dict of what it has seen.

    Its first slots are that tally, which can grow long: see `tallies`.
    """

    empty: ClassVar[tuple[str, ...]] = ("{}", "[]", "0")

    @staticmethod
    def combine(old: Any, new: Any) -> Any:
        """Two entries for one value."""
        return new

    def needs_tally(self, slots: Sequence[Any]) -> bool:
        return True

    def of_parts(self, parts: Parts, span: Span, chunks: tallies.Chunks | None) -> Any:
        """None if it needs a tally that cannot be had."""
        tally = tallies.whole(parts, self.combine, chunks)
        return None if tally is None else self.of_tally(tally, span)

    def of_tally(self, tally: dict[Any, Any], span: Span) -> Any:
        raise NotImplementedError


class Distinct(Tallied):
    """`distinct`: the exact number of different values."""

    example = "distinct(driver)"
    takes = "hashable"
    fold = "{0}[v] = None"
    type = "int"

    def of_tally(self, tally: dict[Any, Any], span: Span) -> int:
        return len(tally)


class Percentile(Tallied):
    """`percentile`: exact, by nearest rank, from a count of each value."""

    example = "percentile(temp, 95)"
    fold = "{0}[v] = {0}.get(v, 0) + 1"

    @staticmethod
    def combine(old: Any, new: Any) -> Any:
        return old + new

    def of_tally(self, tally: dict[Any, Any], span: Span) -> Any:
        values = sorted(tally)
        ranks = list(itertools.accumulate(map(tally.__getitem__, values)))
        if not ranks:
            return None
        return self.of_ranked(ranks[-1], lambda n: values[bisect.bisect_right(ranks, n)])

    def of_ranked(self, count: int, nth: Callable[[int], Any]) -> Any:
        """`nth` gives the values in order, from 0."""
        rank = -(-self.constant.numerator * count // (self.constant.denominator * 100))
        return nth(max(rank, 1) - 1)


class Median(Percentile):
    """`median`: the middle value, or the mean of the middle two."""

    example = "median(temp)"
    type = "float"

    def of_ranked(self, count: int, nth: Callable[[int], Any]) -> float | None:
        return exact.mean(exact.units(nth((count - 1) // 2)) + exact.units(nth(count // 2)), 2)


class Top(Tallied):
    """`top`: the value with the greatest total weight."""

    example = "top(gateway, rssi + 100)"
    takes = "hashable"
    fold = "if w is not None: {0}[v] = plus({0}.get(v, 0), w)"

    @staticmethod
    def combine(old: Any, new: Any) -> Any:
        return exact.Units(old + new)

    def of_tally(self, tally: dict[Any, Any], span: Span) -> Any:
        """A tie goes to the lowest value, so that the order of arrival cannot decide it."""
        most = max(tally.values(), default=None)
        tied = [value for value, weight in tally.items() if weight == most]
        return min(tied, key=str if self.argument == "any" else None, default=None)
