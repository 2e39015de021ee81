"""The names and functions that an expression may use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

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


def reading_scope(
    shape: Shape,
    functions: Functions,
    *,
    data: str = "d",
    meta: str = "m",
    time: str = "t",
    key: str | None = "k",
) -> Scope:
    """The arguments after `functions` name the variables that hold each part of the reading."""
    envelope = {
        **{name: Binding("str", f"{meta}.{name}") for name in ("edge", "source", "topic", "peer")},
        **{
            name: Binding("any", f"{meta}.{name}", element="str") for name in ("tags", "attributes")
        },
        **{name: time_binding(f"{meta}.{name}") for name in ("received", "ingested")},
        "time": time_binding(time),
    }
    names = {"meta": Binding.of(envelope)} | ({"key": Binding("str", key)} if key else {})
    return Scope(names | field_bindings(shape, data), functions)
