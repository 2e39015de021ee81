"""What a rule's alerts say: their message, labels and values."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from models.config.rules import Rule
from models.expressions import Scope, check_condition, check_template, define
from models.expressions.runtime import text
from models.shapes import Shape, Type
from rules.checker import Checker
from rules.digits import numbers_in, rounded_among
from rules.state import InContext

_ORDER = "write the lowest first, as in {warning: true, critical: temp > 12}"


class Wording:
    """One rule's compiled `message`, `labels` and values, evaluated for each alert."""

    def __init__(self, rule: Rule, scope: Scope, values: Shape, checker: Checker) -> None:
        self.values_shape, self._rule = values, rule
        labels = {n: checker.check(label, scope, "labels", n) for n, label in rule.labels.items()}
        self.labels_shape: Shape = {name: label.type for name, label in labels.items()}
        self.names = frozenset().union(*(label.names for label in labels.values()))
        self._labels = {name: label.function for name, label in labels.items()}
        self._message = None
        if rule.message is not None:
            message = checker.check(rule.message, scope, "message", how=check_template)
            self._message = message.function
            self.names |= message.names
        self._severities = rule.severities
        conditions = {} if isinstance(rule.severity, str) else rule.severity
        self._conditions = {
            word: checker.check(condition, scope, "severity", word, how=check_condition)
            for word, condition in conditions.items()
        }
        self.severity_names = frozenset().union(*(it.names for it in self._conditions.values()))
        self.names |= self.severity_names
        if constant := [w for w in self._severities[1:] if not self._conditions[w].names]:
            problem = f"the condition of {constant[0]!r} is the same for every alert"
            checker.refuse("severity", problem, _ORDER)
        reads = ", ".join(f"{n!r}: {scope.names[n].source}" for n in values if n in scope.names)
        self._values = define("values", "r", [f"return {{{reads}}}"], scope.functions)

    def message(self, reading: InContext) -> str | None:
        return self._message(reading) if self._message else None

    def listed(self, values: dict[str, Any]) -> str:
        """For a default message, such as " (temp 9.0, limit.max 8.0)"."""
        flat = dict(_pairs(values, ""))
        among = [*self._limits, *flat.values()]
        shown = {n: rounded_among(v, among) if type(v) is float else v for n, v in flat.items()}
        words = ", ".join(f"{name} {text(value)[:100]}" for name, value in shown.items())
        return f" ({words})" if values else ""

    @cached_property
    def _limits(self) -> list[float]:
        return numbers_in(
            self._rule.when, self._rule.clear, *(it.text for it in self._conditions.values())
        )

    def severity(self, reading: InContext, present: str | None = None) -> str:
        """The highest that holds, and never one below an open incident's `present` one."""
        for word in reversed(self._above(present)):
            if self._conditions[word].function(reading):
                return word
        return present or self._severities[0]

    def may_rise(self, present: str) -> str:
        """Source that is true where `severity` would not be what the source `present` gives."""
        tests = (
            f"({self._conditions[word].source} and {present} not in {self._severities[rank:]!r})"
            for rank, word in enumerate(self._severities[1:], 1)
        )
        return " or ".join(tests) or "False"

    def labels(self, reading: InContext) -> dict[str, Any]:
        return {name: label(reading) for name, label in self._labels.items()}

    def values(self, reading: InContext) -> dict[str, Any]:
        read = self._values(reading)
        return {name: _narrowed(value, self.values_shape[name]) for name, value in read.items()}

    def _above(self, severity: str | None) -> list[str]:
        """One that an edit has removed counts as the lowest."""
        words = self._severities
        return words[words.index(severity) + 1 if severity in words else 1 :]


def part_used(shape: Shape, paths: Collection[str], prefix: str = "") -> Shape:
    """The fields that these dotted paths read. Bytes, such as an image, are left out."""
    used: Shape = {}
    for name, type_ in shape.items():
        inner = f"{prefix}{name}."
        if prefix + name in paths and type_ != "bytes":
            used[name] = type_
        elif any(path.startswith(inner) for path in paths):
            used[name] = part_used(type_, paths, inner) if isinstance(type_, dict) else type_
    return used


def _pairs(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _pairs(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _narrowed(value: Any, type_: Type) -> Any:
    if isinstance(type_, dict) and isinstance(value, dict):
        return {name: _narrowed(value.get(name), part) for name, part in type_.items()}
    return value
