"""Typed pieces of Python source, and the guards that keep them from raising.

Every operator and function is a list of signatures. Its source tests the types of its operands
and gives None unless they fit, which covers None itself, values of unknown type, and stored
readings from before a field changed its type.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from models.expressions.runtime import INT_RANGE
from models.expressions.scope import Binding
from models.expressions.syntax import ExpressionError
from models.shapes import Type

Static: TypeAlias = "Type | Literal['none', 'list']"

_DESCRIPTIONS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "time": "a time",
    "bytes": "bytes",
    "list": "a list",
    "dict": "a group of fields",
    "none": "None",
    "any": "any value",
}
_TAKES = {"int": ("int", "bool"), "float": ("float", "int", "bool")}
_TYPE_TESTS = {"int": "in _x_wholes", "float": "in _x_numbers", "time": "is _x_datetime"}
_BOUNDS = {
    "int": (INT_RANGE[0], INT_RANGE[-1]),
    "float": (-sys.float_info.max, sys.float_info.max),
}
_LITERALS: dict[type, Static] = {
    int: "int",
    float: "float",
    str: "str",
    bool: "bool",
    bytes: "bytes",
    type(None): "none",
}


@dataclass(frozen=True, slots=True)
class Code:
    """The Python source of one part of an expression, with its static type."""

    source: str  # Safe as an operand, with no further brackets.
    type: Static
    stored: bool = False  # Read from data, so perhaps not of its declared type.
    value: Any = None  # A literal's.
    members: Mapping[str, Binding] | None = None
    element: Type = "any"
    path: str = ""

    @property
    def kind(self) -> str:
        return "dict" if isinstance(self.type, dict) else self.type

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self.kind]


class Signature(NamedTuple):
    """One overload of an operator or function: the types it takes and gives, and its source."""

    takes: tuple[str, ...]
    gives: Static
    template: str  # Source, with {0} and {1} for the operands.
    needs: str = ""  # A further guard.
    may_overflow: bool = False
    element: Type = "any"

    def accepts(self, operands: Sequence[Code]) -> bool:
        return len(operands) == len(self.takes) and all(
            kind == "any" or operand.kind in ("any", "none", *_TAKES.get(kind, (kind,)))
            for kind, operand in zip(self.takes, operands, strict=True)
        )

    def __str__(self) -> str:
        return ", ".join(_DESCRIPTIONS[kind] for kind in self.takes)


def literal(value: Any) -> Code:
    type_ = _LITERALS.get(type(value))
    if type_ is None:
        raise ExpressionError(f"{value!r} is not a value", "use a number, text, true or false")
    if (bounds := _BOUNDS.get(str(type_))) and not bounds[0] <= value <= bounds[1]:
        raise ExpressionError("a number is too large", "keep whole numbers within 64 bits")
    if isinstance(value, str) and any("\ud800" <= letter <= "\udfff" for letter in value):
        raise ExpressionError(f"{value!r} holds half a character", "write the character itself")
    return Code(f"({value!r})" if bounds else repr(value), type_, value=value)


class Writer:
    """Writes the source of one expression, whose temporaries it numbers."""

    def __init__(self, first_temporary: int) -> None:
        self._next = first_temporary
        self.mixes_types = False  # True in a message, where any value will be shown as text.

    def temporary(self) -> str:
        self._next += 1
        return f"_v{self._next}"

    def share(self, code: Code, bindings: list[str]) -> Code:
        """For a value that is used twice. The result must go through `after(bindings, ...)`."""
        if code.value is not None:
            return code
        name = self.temporary()
        bindings.append(f"({name} := {code.source})")
        return Code(name, code.type, code.stored, element=code.element)

    def apply(self, signatures: Sequence[Signature], operands: Sequence[Code]) -> Code | None:
        """None when no signature fits."""
        fitting = [signature for signature in signatures if signature.accepts(operands)]
        if not fitting:
            return None
        if any(operand.type == "none" for operand in operands):
            return Code("None", fitting[0].gives)
        bindings: list[str] = []
        if len(fitting) > 1 and any(operand.type == "any" for operand in operands):
            operands = [self.share(operand, bindings) for operand in operands]
        else:
            fitting = fitting[:1]
        branches = "".join(self._branch(signature, operands) for signature in fitting)
        agree = all(signature.gives == fitting[0].gives for signature in fitting)
        return Code(
            after(bindings, f"({branches}None)"),
            fitting[0].gives if agree else "any",
            element=fitting[0].element,
        )

    def _branch(self, signature: Signature, operands: Sequence[Code]) -> str:
        names, guards = [], []
        for kind, operand in zip(signature.takes, operands, strict=True):
            if operand.value is not None:
                names.append(operand.source)
                continue
            names.append(self.temporary())
            read = f"({names[-1]} := {operand.source})"
            if kind != "any" and (operand.stored or operand.type == "any"):
                guards.append(f"_x_type{read} {_TYPE_TESTS.get(kind, f'is _x_{kind}')}")
            else:
                guards.append(f"{read} is not None")
        if signature.needs:
            guards.append(signature.needs.format(*names))
        result = signature.template.format(*names)
        if signature.may_overflow:
            name, (low, high) = self.temporary(), _BOUNDS[str(signature.gives)]
            result = f"({name} if {low} <= ({name} := {result}) <= {high} else None)"
        return f"({result}) if {' and '.join(guards) or True} else "

    def join(self, parts: Sequence[Code], deciding: bool) -> Code:
        """Three-valued `or` (which True decides) or `and` (which False decides)."""
        if len(parts) == 1:
            return parts[0]
        names = [self.temporary() for _ in parts]
        decided = " or ".join(
            f"({name} := {part.source}) is {deciding}"
            for name, part in zip(names, parts, strict=True)
        )
        unknown = " or ".join(f"{name} is None" for name in names)
        return Code(f"({deciding} if {decided} else None if {unknown} else {not deciding})", "bool")

    def unify(self, codes: Sequence[Code]) -> tuple[list[str], Static]:
        """Sources of one type, for alternatives of which only one is the result."""
        typed = [code for code in codes if code.type != "none"] or codes
        kinds = {code.kind for code in typed}
        if "any" in kinds or all(code.type == typed[0].type for code in typed):
            return [code.source for code in codes], "any" if "any" in kinds else typed[0].type
        if not kinds <= {"bool", "int", "float"}:
            if self.mixes_types:
                return [code.source for code in codes], "any"
            found = " and ".join(sorted({code.description for code in typed}))
            raise ExpressionError(
                f"the alternatives are of different types: {found}",
                "give them one type, with str() or float()",
            )
        wide: Static = "float" if "float" in kinds else "int"
        widen = [Signature((str(wide),), wide, f"_x_{wide}({{0}})")]
        return [(self.apply(widen, [code]) or code).source for code in codes], wide


def after(bindings: Sequence[str], source: str) -> str:
    return f"({', '.join(bindings)}, {source})[-1]" if bindings else source
