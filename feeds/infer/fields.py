"""A name and a type for each of the sender's fields."""

import math
import re
from collections.abc import Collection, Iterable
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import Any

from feeds.fields.numbers import AmbiguousNumber, plain_number
from feeds.fields.stamps import numeric_date, stamp_reader
from feeds.infer.words import identifier, is_one_of, last_words
from models.config.formats import StampStyle
from models.shapes import Scalar

_IDS = frozenset({"id", "serial", "sn", "eui", "mac", "imei", "address", "addr", "uid"})
_COUNTS = frozenset({"seq", "sequence", "count", "cnt", "counter", "no", "number", "index"})
_COUNTS |= {"port", "channel", "code", "record", "row", "flags"}
_SWITCHES = frozenset({"relay", "power", "state", "switch", "output", "input", "light", "value"})
_WRAPPERS = re.compile(r"^((params|values|data|payload|object|fields)\.(?!\d))+")
NUMBER = r"-?[\d.]+"
_WITH_UNIT = re.compile(r"-?\d+(?:\.\d+)?( ?[%°][CF]?| [A-Za-zµ/]{1,5})")
_TRIED = 1000
_LARGEST_EXACT = 2**53
_read_stamp = stamp_reader(StampStyle())


def field_names(paths: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """By path. A sender's name that can be used as it stands is kept."""
    names = {path: path for path in paths if identifier(path, taken) == path}
    used = {*taken, *names}
    for path in paths:
        if path not in names:
            used.add(
                names.setdefault(
                    path, identifier("number" if path == "#" else _WRAPPERS.sub("", path), used)
                )
            )
    return {path: names[path] for path in paths}


def type_of(values: Iterable[Any]) -> Scalar:
    """The narrowest that takes them all."""
    kinds: set[Scalar] = set()
    for _, value in dict.fromkeys((type(value), value) for value in values):
        kinds.add(_kind(value))
        if "str" in kinds:
            return "str"
    if kinds == {"int", "float"}:
        return "float"
    return kinds.pop() if len(kinds) == 1 else "str"


def lasting_type(path: str, seen: Scalar, values: Collection[Any]) -> Scalar:
    """The type for values yet to come. A probe that has said 4 and 12 will say 4.5."""
    last = "".join(last_words(path)[-1:])
    if seen == "int":
        if last in _IDS and not all(isinstance(value, int) for value in values):
            return "str"
        is_large = any(isinstance(it, int) and abs(it) > _LARGEST_EXACT for it in values)
        return "int" if last in _IDS or last in _COUNTS or is_large else "float"
    if seen == "str" and values:
        some = list(islice(values, _TRIED))
        if last not in _IDS and 2 * sum(_kind(it) in ("int", "float") for it in some) > len(some):
            return "float"  # The others are then flagged, where text would defeat every rule.
        said = {str(value).strip().lower() for value in values}
        is_switch = any(is_one_of(_SWITCHES, word) for word in last_words(path))
        if said == {"on", "off"} or (said < {"on", "off"} and is_switch):
            return "str" if last == "mode" else "bool"
    return seen


def mixes_numbers_and_truths(values: Iterable[Any]) -> bool:
    """As the one `value` of a PLC's many tags does."""
    kinds = set(map(type, values))
    return bool in kinds and not kinds.isdisjoint((int, float))


def has_unit(values: Collection[Any]) -> bool:
    """Whether each is a number with the same unit after it, as 21.5 °C is."""
    found = [_WITH_UNIT.fullmatch(str(value)) for value in islice(values, _TRIED)]
    return len({each and each[1] for each in found}) == 1 and all(found)


def _kind(value: Any) -> Scalar:
    if isinstance(value, str):
        return _kind_of_text(value.strip())
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int" if -(2**63) <= value < 2**63 else "str"
    if isinstance(value, float | Decimal):
        return "float"
    return "time" if isinstance(value, date) else "bytes" if isinstance(value, bytes) else "str"


def _kind_of_text(text: str) -> Scalar:
    if text.lower() in ("true", "false", "yes", "no"):
        return "bool"
    if re.fullmatch(r"0\d+|\d+[eE]\d+", text):
        return "str"  # An id, which its zeros or its hex digit are part of.
    try:
        number = plain_number(text)
    except AmbiguousNumber:
        return "float"
    except ValueError:
        return "time" if numeric_date(text) or _read_stamp(text) is not None else "str"
    if number.lstrip("+-").isdigit():
        return _kind(int(number))
    return "float" if math.isfinite(float(number)) else "str"
