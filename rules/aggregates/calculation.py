"""Checks a `compute` or `track` section: its aggregates, their arguments, and what joins them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from models.expressions import (
    AggregateCall,
    Binding,
    ExpressionError,
    Scope,
    check,
    check_condition,
    define,
    split_aggregates,
)
from models.expressions.runtime import text
from models.faults import suggest
from models.outputs import stable_id
from models.readings import NO_META, Reading
from models.shapes import Shape, Type
from models.times import to_datetime
from rules.aggregates import exact, functions, series
from rules.aggregates.functions import Aggregate, Count, Grace, Percentile, Takes, Top
from rules.aggregates.series import Coverage, Holding, Increase
from rules.aggregates.trends import Forecast, Slope
from rules.checker import Checker
from rules.schedule import Timetable
from rules.state import FOREVER

AGGREGATES: dict[str, type[Aggregate]] = {
    "count": Count,
    "sum": functions.Sum,
    "mean": functions.Mean,
    "stddev": functions.Stddev,
    "min": functions.Min,
    "max": functions.Max,
    "first": functions.First,
    "last": functions.Last,
    "rate": functions.Rate,
    "distinct": functions.Distinct,
    "percentile": Percentile,
    "median": functions.Median,
    "top": Top,
    "slope": Slope,
    "forecast": Forecast,
    "increase": Increase,
    "changes": series.Changes,
    "duration": series.Duration,
    "integral": series.Integral,
    "time_mean": series.TimeMean,
    "coverage": Coverage,
}
_ARGUMENTS: dict[type[Aggregate], tuple[int, ...]] = {
    **dict.fromkeys((Count, Coverage), (0, 1)),
    **dict.fromkeys((Top, Increase), (1, 2)),
    **dict.fromkeys((Percentile, Forecast), (2,)),
}
_NUMBERS = ("int", "float", "bool", "any")
# A stored reading may be from before its field changed type, so each argument is tested.
_NUMBER = "(x if type(x := {}) in numbers and x - x == 0 else None)"
_OF_TYPE = {
    "int": "(x if type(x := {}) is int else None)",
    "str": "(x if type(x := {}) is str else None)",
    "time": "(x if type(x := {}) is _x_datetime else None)",
}
_HELPERS = {
    "numbers": frozenset({int, float, bool}),
    "text": text,
    "to_datetime": to_datetime,
    "plus": exact.plus,
    "plus_square": exact.plus_square,
}


@dataclass(slots=True)
class Term:
    """One aggregate call, such as `mean(temp)`, with the Python source of its arguments."""

    aggregate: Aggregate
    sources: list[str]  # Of its value, and for `top` its weight.

    @property
    def helper(self) -> str:
        """What generated source calls the aggregate's `add`. Several rules share that source."""
        return f"add_{stable_id(repr(self.aggregate))}_{id(self.aggregate.hours)}"


class Calculation:
    """A compiled `compute` or `track` section.

    Aggregates are kept in sorted order, so that reordering the names loses no state.
    """

    def __init__(
        self,
        section: str,
        texts: Mapping[str, str],
        scope: Scope,
        checker: Checker,
        stale_after: Mapping[str, int],
        grace: Grace,
        hours: Timetable | None,
    ) -> None:
        """`stale_after` is by input, and empty for no limit."""
        self._stale_after = stale_after
        self._hours = hours
        self._scope = scope
        bounds = ("start", "end") if section == "compute" else ()
        self._bounds = {name: Binding("time", f"to_datetime({name})") for name in bounds}
        self._checker = checker
        self.shape: Shape = {}
        terms: dict[str, Term] = {}
        lines = []
        for name, formula in texts.items():
            with checker.at(section, name):
                self.shape[name] = "any"
                lines.append(f"values[{name!r}] = {self._formula(name, formula, terms)}")
        order = sorted(terms)
        self.terms = [terms[call] for call in order]
        holding = [term for term in self.terms if isinstance(term.aggregate, Holding)]
        if all(isinstance(term.aggregate, series.Duration) for term in holding):
            for term in holding:  # With any other, the rule is newer than the default.
                term.aggregate = replace(term.aggregate, grace=grace)
        # The objects that its generated source uses.
        self.helpers = _HELPERS | {term.helper: term.aggregate.add for term in self.terms}
        # Only `min` and `max` keep values that a reading of another type could not be joined to.
        kept = [t.aggregate.takes == "ordered" and t.aggregate.type in _NUMBERS for t in self.terms]
        self.fingerprint = stable_id(sorted(texts.items()), kept)
        lines = ["values = {}", *lines, "return values"]
        given = [f"{call} = results[{n}]" for n, call in enumerate(order)]
        self.values: Callable[[list[Any], int, int, str], dict[str, Any]] = self.define(
            "values", "results, start, end, key", given + lines
        )
        asked = [f"{call} = running[{n}].result(start, end)" for n, call in enumerate(order)]
        self.running_values: Callable[[list[Any], int, int, str], dict[str, Any]] = self.define(
            "values", "running, start, end, key", asked + lines
        )
        # A reading's time and then every argument: all that the aggregates need of it.
        self.entry_source = f"(t, {', '.join(s for term in self.terms for s in term.sources)})"
        self.entry: Callable[[Reading], tuple[Any, ...]] = self.define(
            "entry", "r", [f"return {self.entry_source}"]
        )

    def define(self, name: str, parameters: str, lines: list[str]) -> Callable[..., Any]:
        return define(name, parameters, lines, self._scope.functions, **self.helpers)

    def _formula(self, name: str, formula: str, terms: dict[str, Term]) -> str:
        outer, calls = split_aggregates(formula, AGGREGATES)
        names = {"key": Binding("str", "key"), **self._bounds}
        names |= {n: Binding(t, f"values[{n!r}]") for n, t in self.shape.items() if n != name}
        for call in calls:
            variable = f"_{stable_id(call.function, call.argument_texts)}"
            terms[variable] = self._term(call)
            names[call.placeholder] = Binding(terms[variable].aggregate.type, variable)
        loose = self._scope.names.keys() - names.keys()
        try:
            expression = check(outer, self._scope.with_names(names))
        except ExpressionError as error:
            if calls or error.kind != "unknown_function":
                raise
            raise ExpressionError(error.problem, suggest(error.names[0], AGGREGATES)) from None
        if field := min(expression.names & loose, default=None):
            raise ExpressionError(
                f"{field!r} belongs to one reading, and this covers many",
                f"put it in an aggregate, such as last({field})",
                names=(field,),
            )
        self.shape[name] = expression.type
        return expression.source

    def _term(self, call: AggregateCall) -> Term:
        kind, texts = AGGREGATES[call.function], call.argument_texts
        if len(texts) not in _ARGUMENTS.get(kind, (1,)):
            problem = f"{call.function}() has the wrong number of arguments"
            raise ExpressionError(problem, f"write it like {kind.example}")
        given = self._argument(texts[0], kind.takes, call.function) if texts else None
        type_, source = given or ("bool", "True")
        if issubclass(kind, Holding):
            return self._holding(kind, type_, source)
        if kind in (Increase, Forecast) and texts[1:]:
            return Term(kind(type_, _amount(texts[1], kind)), [source])
        if kind is Percentile:
            return Term(kind(type_, _rank(texts[1])), [source])
        if kind is Top:
            weight = (
                self._argument(texts[1], "number", "the weight of top")[1] if texts[1:] else "1"
            )
            return Term(kind(type_), [source, weight])
        return Term(kind(type_), [source])

    def _holding(self, kind: type[Holding], type_: Type, source: str) -> Term:
        limits = dict(self._stale_after)
        if len(set(limits.values())) > 1:
            limit = f"{limits!r}.get(feed, {FOREVER})"
            source = f"(None if (x := {source}) is None else (x, {limit}))"
        longest = max(limits.values(), default=FOREVER)
        return Term(kind(type_, stale_after=longest, hours=self._hours), [source])

    def _argument(self, text: str, takes: Takes, user: str) -> tuple[Type, str]:
        if split_aggregates(text, AGGREGATES.keys() - self._scope.names.keys())[1]:
            raise ExpressionError(
                "one aggregate is inside another", "feed a second rule from this one"
            )
        argument = (check_condition if takes == "condition" else check)(text, self._scope)
        self._checker.note(argument)
        if guard := _guard(takes, argument.type):
            return argument.type, guard.format(argument.source)
        raise ExpressionError(
            f"{user} cannot work on `{text}`",
            "name one of its fields" if isinstance(argument.type, dict) else "give it a number",
        )


def holds_values(formula: str) -> bool:
    """Whether it calls an aggregate that `stale_after` bears on."""
    with suppress(ExpressionError):
        calls = split_aggregates(formula, AGGREGATES)[1]
        return any(issubclass(AGGREGATES[call.function], Holding) for call in calls)
    return False


def _guard(takes: Takes, type_: Type) -> str | None:
    """Source that gives the value or None. There is none for a type that does not suit."""
    if takes in ("anything", "condition"):
        return "{}"
    if takes == "existence":
        return "(None if {} is None else True)"
    if takes == "presence" and type_ == "bool":
        return "(True if {} else None)"
    if takes == "presence":
        return "(None if (x := {}) is None or x is False else True)"
    if isinstance(type_, dict):
        return None
    if takes == "hashable":
        return _OF_TYPE.get(type_, "(text(x) if isinstance(x := {}, dict | list) else x)")
    if type_ in _NUMBERS:
        return _OF_TYPE.get(type_, _NUMBER)
    return _OF_TYPE.get(type_) if takes == "ordered" else None


def _amount(text: str, kind: type[Aggregate]) -> Fraction:
    """A counter's wrap or a forecast's seconds, which may be written as `2**32` or `30 * 60`."""
    value = None
    with suppress(ExpressionError):
        value = check(text, Scope({}, {})).function(Reading("", "", 0, {}, NO_META))
    if type(value) in (int, float) and value and 0 < value <= 2**64:
        return Fraction(value)
    if value == 0 and kind is Forecast:
        return Fraction(0)
    wanted = "the number at which the counter wraps" if kind is Increase else "seconds ahead"
    raise ExpressionError(
        f"`{text}` is not a fixed positive number", f"give {wanted}, as in {kind.example}"
    )


def _rank(text: str) -> Fraction:
    if text.replace(".", "", 1).isdecimal() and Fraction(text) <= 100:
        return Fraction(text)
    raise ExpressionError(f"`{text}` is not a percentile", "give a number from 0 to 100")
