"""What a rule's alerts say: their message, labels and values."""

from collections.abc import Collection, Iterator
from typing import Any

from models.config.rules import Rule
from models.expressions import Scope, check_template, define
from models.expressions.runtime import text
from models.shapes import Shape, Type
from rules.checker import Checker
from rules.state import InContext


class Wording:
    """One rule's compiled `message`, `labels` and values, evaluated for each alert."""

    def __init__(self, rule: Rule, scope: Scope, values: Shape, checker: Checker) -> None:
        self.values_shape = values
        labels = {n: checker.check(label, scope, "labels", n) for n, label in rule.labels.items()}
        self.labels_shape: Shape = {name: label.type for name, label in labels.items()}
        self.names = frozenset().union(*(label.names for label in labels.values()))
        self._labels = {name: label.function for name, label in labels.items()}
        self._message = None
        if rule.message is not None:
            message = checker.check(rule.message, scope, "message", how=check_template)
            self._message = message.function
            self.names |= message.names
        reads = ", ".join(f"{n!r}: {scope.names[n].source}" for n in values if n in scope.names)
        self._values = define("values", "r", [f"return {{{reads}}}"], scope.functions)

    def message(self, reading: InContext) -> str | None:
        return self._message(reading) if self._message else None

    def labels(self, reading: InContext) -> dict[str, Any]:
        return {name: label(reading) for name, label in self._labels.items()}

    def values(self, reading: InContext) -> dict[str, Any]:
        read = self._values(reading)
        return {name: _narrowed(value, self.values_shape[name]) for name, value in read.items()}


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


def listed(values: dict[str, Any]) -> str:
    """For a default message, such as " (temp 9.0, limit.max 8.0)"."""
    return f" ({', '.join(_pairs(values, ''))})" if values else ""


def _pairs(values: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _pairs(value, f"{prefix}{name}.")
        else:
            shown = float(f"{value:.10g}") if isinstance(value, float) else value
            yield f"{prefix}{name} {text(shown)[:100]}"


def _narrowed(value: Any, type_: Type) -> Any:
    if isinstance(type_, dict) and isinstance(value, dict):
        return {name: _narrowed(value.get(name), part) for name, part in type_.items()}
    return value
