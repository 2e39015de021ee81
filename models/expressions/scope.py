"""The names and functions that an expression may use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from models.expressions.variables import FIELD, META, variable
from models.shapes import Shape, Type

Functions = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True, slots=True)
class Binding:
    """What a name in an expression stands for: its type, and the source that reads it."""

    type: Type
    source: str  # Python that reads the value, and never raises.
    # For a name that is no dict when it runs: how each of its parts is read.
    members: Mapping[str, "Binding"] | None = None
    element: Type = "any"  # What a dict with free keys holds.

    @classmethod
    def of(cls, members: Mapping[str, "Binding"]) -> "Binding":
        whole = ", ".join(f"{name!r}: {member.source}" for name, member in members.items())
        return cls({name: member.type for name, member in members.items()}, f"{{{whole}}}", members)


@dataclass(frozen=True, slots=True)
class Scope:
    """The names and plugin functions that are visible to one expression."""

    names: Mapping[str, Binding]
    functions: Functions = field(default_factory=dict)

    def with_names(self, names: Mapping[str, Binding]) -> "Scope":
        return Scope({**self.names, **names}, self.functions)


def field_bindings(shape: Shape, data: str) -> dict[str, Binding]:
    return {name: Binding(type_, f"{data}.get({name!r})") for name, type_ in shape.items()}


def time_binding(milliseconds: str) -> Binding:
    return Binding("time", f"_x_moment({milliseconds})")


def data_binding(shape: Shape) -> Binding:
    """All of the reading's fields under one name, as in `door.open`."""
    return Binding(shape, "data", _fields(shape))


def reading_scope(shape: Shape, functions: Functions, *, keyed: bool = True) -> Scope:
    """What can be told from one reading. The names stand for those of `variables.py`."""
    envelope = {
        **{n: Binding("str", variable(META, n)) for n in ("edge", "source", "topic", "peer")},
        **{n: Binding("any", variable(META, n), element="str") for n in ("tags", "attributes")},
        **{n: time_binding(variable(META, n)) for n in ("received", "ingested")},
        "time": time_binding("t"),
    }
    names = {"meta": Binding.of(envelope)} | ({"key": Binding("str", "key")} if keyed else {})
    return Scope(names | _fields(shape), functions)


def _fields(shape: Shape) -> dict[str, Binding]:
    return {name: Binding(type_, variable(FIELD, name)) for name, type_ in shape.items()}
