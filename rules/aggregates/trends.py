"""`slope` and `forecast`: the least-squares line through the values, against their times.

Its five sums are whole numbers, so times of the epoch's size cancel without loss.
"""

from collections.abc import Sequence
from typing import Any

from rules.aggregates import exact
from rules.aggregates.exact import Units
from rules.aggregates.functions import Aggregate, Parts, Span


class Slope(Aggregate):
    """`slope`, per second. Its slots are the count and the sums of t, t * t, v and t * v."""

    example = "slope(temp)"
    empty = ("0",) * 5
    fold = "{add}(summary, {at}, t, v)"
    type = "float"

    def add(self, summary: list[Any], at: int, time: int, value: Any, sign: int = 1) -> None:
        count, times, squares, values, products = summary[at : at + 5]
        units = sign * exact.units(value)
        summary[at : at + 5] = (
            count + sign,
            Units(times + sign * time),
            Units(squares + sign * time * time),
            Units(values + units),
            Units(products + time * units),
        )

    def result(self, parts: Parts, span: Span) -> float | None:
        return self.of_sums([sum(each) for each in zip(*parts, strict=True)] or [0] * 5, span.end)

    def of_sums(self, sums: Sequence[int], end: int) -> float | None:
        rise, run = _gradient(*sums)
        return exact.mean(1000 * rise, run)


class Forecast(Slope):
    """`forecast`: the line's value, its constant's seconds after the window's end."""

    example = "forecast(temp, 1800)"

    def of_sums(self, sums: Sequence[int], end: int) -> float | None:
        (count, times, _, values, _), (rise, run) = sums, _gradient(*sums)
        then = end + round(self.constant * 1000)
        return exact.mean(values * run + rise * (count * then - times), count * run)


def _gradient(count: int, times: int, squares: int, values: int, products: int) -> tuple[int, int]:
    """As a fraction, in units for each millisecond. With one time only, the divisor is 0."""
    return count * products - times * values, count * squares - times * times
