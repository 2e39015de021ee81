"""A sender's values as typed fields. The declared type decides, and nothing is made up."""

import base64
import math
import re
import sys
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, product
from typing import Any
from uuid import UUID

from feeds.fields.cells import ABSENT
from feeds.fields.numbers import plain_number, whole_number
from feeds.fields.stamps import moment_reader
from models.config.formats import FieldSpec, FieldType, StampStyle
from models.shapes import Shape, Type

Convert = Callable[[Any], Any]

MAX_FLOAT = sys.float_info.max
_DEEPEST_LIST = 4
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False)
_BLANK = frozenset(("", "None", *map("".join, product("nN", "uU", "lL", "lL"))))


def _to_int(value: Any) -> int:
    if isinstance(value, str):
        short = len(value) < 19 and value.isascii() and value.isdigit()
        return int(value) if short else whole_number(Decimal(plain_number(value)))
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise ValueError("not a whole number")
    return whole_number(value)


def _to_float(value: Any) -> float:
    if isinstance(value, str):
        value = 0 if value == "-0" else float(plain_number(value))  # As in JSON, where -0 is whole.
    elif isinstance(value, bool) or not isinstance(value, float | int | Decimal):
        raise ValueError("not a number")
    if value != value or not -MAX_FLOAT <= value <= MAX_FLOAT:
        raise ValueError("not a finite number")
    return float(value)


def _to_str(value: Any) -> str:
    if isinstance(value, str):
        if not value.isascii():
            value.encode()  # Refuses half of a surrogate pair, which nothing could store.
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | UUID) or (
        isinstance(value, float | Decimal) and math.isfinite(value)
    ):
        return str(value)
    raise ValueError("not text")


def _to_bool(value: Any) -> bool:
    truth = _TRUTH.get(str(value).lower()) if isinstance(value, str | int | float) else None
    if truth is None:
        raise ValueError("neither true nor false")
    return truth


def _to_bytes(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if not isinstance(value, str):
        raise ValueError("not base64")
    return base64.b64decode("".join(value.split()), validate=True)


def _to_list(value: Any) -> list[float | None]:
    """Numbers, with None for a gap. A list of rows is flattened, and text is split."""
    if isinstance(value, str):
        text = value.replace("[", "").replace("]", "")
        # Only where something else parts the numbers can a comma be a decimal mark.
        mark = ";" if ";" in text else "," if "," in text else None
        if mark == "," and re.search(r"\d\s+[-+\d]", text):
            mark = None
        value = text.split(mark) if text.strip() else []
    if not isinstance(value, list | tuple):
        raise ValueError("not a list")
    for _ in range(_DEEPEST_LIST):
        if not (value and all(isinstance(each, list | tuple) for each in value)):
            break
        value = list(chain.from_iterable(value))
    to_float = converter("float")
    return [None if each is ABSENT else to_float(each) for each in value]


def _to_time(style: StampStyle) -> Convert:
    read = moment_reader(style)

    def convert(value: Any) -> datetime:
        if (moment := read(value)) is None:
            raise ValueError("not a time")
        return moment

    return convert


_CONVERSIONS: dict[FieldType, Convert] = {
    "int": _to_int,
    "float": _to_float,
    "bool": _to_bool,
    "bytes": _to_bytes,
    "list": _to_list,
}


def converter(type_: FieldType, style: StampStyle | None = None) -> Convert:
    """The function gives None for None or blank text. It raises ValueError for what is unfit."""
    if type_ == "str":
        return lambda value: None if value is None else _to_str(value)
    to_type = _to_time(style or StampStyle()) if type_ == "time" else _CONVERSIONS[type_]

    def convert(value: Any) -> Any:
        if value is None or (isinstance(value, str) and (value := value.strip()) in _BLANK):
            return None
        return to_type(value)

    return convert


def restorer(type_: Type) -> Convert:
    """For a value of ours, from JSON or from before a config edit. What is unfit gives None."""
    if not type_ or type_ == "any":
        return lambda value: value
    if isinstance(type_, dict):
        return each_member(type_, restorer)
    convert = _to_bytes if type_ == "bytes" else converter(type_)
    native = {"float": float, "str": str, "bool": bool}.get(type_)

    def restore(value: Any) -> Any:
        try:
            return value if value is None or type(value) is native else convert(value)
        except (ValueError, ArithmeticError):
            return None

    return restore


def each_member(shape: Shape, make: Callable[[Type], Convert]) -> Convert:
    """Converts a nested value member by member. Any other value gives None."""
    members = [(name, make(member)) for name, member in shape.items()]
    return lambda value: (
        {name: convert(value.get(name)) for name, convert in members}
        if isinstance(value, dict)
        else None
    )


def number_in(value: Any) -> float | None:
    """For a format that derives one field from another: the number, if it is one."""
    try:
        return _to_float(value)
    except ValueError:
        return None


def field_converter(spec: FieldSpec) -> Convert:
    """As `converter`, with the field's `missing`, `pattern`, `scale` and `offset`."""
    convert, scale = converter(spec.type, spec), scaler(spec)
    if not spec.missing and not spec.pattern and not scale:
        return convert
    words = {word.casefold() for word in spec.missing if isinstance(word, str)}
    numbers = missing_numbers(spec)
    pattern = re.compile(spec.pattern) if spec.pattern else None

    def convert_with_options(value: Any) -> Any:
        if pattern and isinstance(value, str) and value:
            if match := pattern.search(value):
                value = match[min(pattern.groups, 1)]
            elif value.strip().casefold() not in words and number_in(value) not in numbers:
                raise ValueError("does not match the pattern")
        if isinstance(value, str) and (value := value.strip()).casefold() in words:
            return None
        value = None if numbers and number_in(value) in numbers else convert(value)
        return scale([value])[0] if scale else value

    return convert_with_options


def missing_numbers(spec: FieldSpec) -> set[float]:
    return {number for word in spec.missing if (number := number_in(word)) is not None}


def scaler(spec: FieldSpec) -> Callable[[Sequence[Any]], list[float | None]] | None:
    """The function takes many numbers. It raises ValueError if a result is too large."""
    scale, offset = spec.scale, spec.offset

    def scaled(values: Sequence[Any]) -> list[float | None]:
        exact = [value * scale + offset for value in values if value is not None]
        # Rounded, so that 231 tenths are 23.1 and not 23.100000000000001.
        digits = ("%.15g " * len(exact) % tuple(exact)).split()
        rounded: list[Any] = list(map(float, digits))
        if not all(map(math.isfinite, rounded)):
            raise ValueError("not a finite number")
        if len(rounded) == len(values):
            return rounded
        rest = iter(rounded)
        return [None if value is None else next(rest) for value in values]

    return None if (scale, offset) == (1, 0) else scaled
