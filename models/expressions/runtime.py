"""What compiled expressions call. Nothing here raises: a value that cannot be had is None."""

import functools
import json
import math
import struct
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from models.outputs import plain
from models.sphere import metres_between
from models.times import parse_time, to_datetime

MAX_TEXT = 1_000_000
INT_RANGE = range(-(2**63), 2**63)
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def key_text(value: Any) -> str | None:
    """The one way that a value becomes a key."""
    if type(value) is str:
        return value or None
    if type(value) is int:
        return str(value)
    if value is None:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return text(value) or None


def text(value: Any) -> str:
    shown = plain(value)
    return json.dumps(shown, ensure_ascii=False) if isinstance(shown, dict | list) else str(shown)


def show(value: Any, spec: str) -> str:
    """A value in a message. One that its format does not suit is still shown."""
    try:
        return format(value, spec)
    except (ValueError, TypeError, OverflowError):
        return text(value)


def in_range(value: Any) -> Any:
    if type(value) is float:
        return value if math.isfinite(value) else None
    return None if type(value) is int and value not in INT_RANGE else value


@functools.lru_cache(maxsize=1024)
def regex(pattern: str) -> Any:
    """RE2 never backtracks, so a search takes time in proportion to the text."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None


def _total(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return in_range(function(*arguments))
        except (ArithmeticError, ValueError, LookupError, TypeError, OSError, struct.error):
            return None

    return call


def _whole(value: Any, base: int = 10) -> int:
    if not isinstance(value, str):
        return int(value)
    return int(float(value)) if base == 10 and "." in value else int(value, base)


def _whole_power(base: int, exponent: int) -> int | None:
    return None if abs(base) > 1 and exponent > 63 else int(base**exponent)


def _round(value: float, digits: int) -> float:
    return round(value, max(-400, min(digits, 400)))


def _replace(value: str, old: str, new: str) -> str | None:
    growth = value.count(old) * (len(new) - len(old))
    return None if growth > 0 and len(value) + growth > MAX_TEXT else value.replace(old, new)


def _extract(value: str, pattern: str) -> str | None:
    compiled = regex(pattern)
    found = compiled.search(value)
    return found.group(min(compiled.groups, 1)) if found else None


def _unhex(value: str) -> bytes:
    digits = value.strip().removeprefix("0x").removeprefix("0X")
    return bytes.fromhex(digits.replace(":", " ").replace("-", " "))


def _local(moment: datetime, zone: str = "") -> datetime:
    return moment.astimezone(ZoneInfo(zone) if zone else UTC)


_PARTIAL: dict[str, Callable[..., Any]] = {
    "whole": _whole,
    "real": float,
    "whole_power": _whole_power,
    "round": round,
    "round_to": _round,
    "item": lambda values, index: values[index],
    "replace": _replace,
    "repeat": lambda value, n: value * n if len(value) * n <= MAX_TEXT else None,
    "zfill": lambda value, width: value.zfill(width) if width <= MAX_TEXT else None,
    "split": lambda value, *how: value.split(*how),
    "rsplit": lambda value, *how: value.rsplit(*how),
    "decode": lambda value: value.decode(),
    "index": lambda value, *sought: value.index(*sought),
    "unhex": _unhex,
    "unpack": lambda code, data, offset=0: struct.unpack_from(code, data, offset)[0],
    "matches": lambda value, pattern: regex(pattern).search(value) is not None,
    "extract": _extract,
    "distance": metres_between,
    "moment": to_datetime,
    "parse_time": lambda value: to_datetime(parse_time(value)),
    "from_epoch": lambda seconds: to_datetime(round(seconds * 1000)),
    "later": lambda moment, seconds: moment + timedelta(milliseconds=round(seconds * 1000)),
    "time_part": lambda part, moment, *zone: getattr(_local(moment, *zone), part),
    "weekday": lambda moment, *zone: _local(moment, *zone).weekday(),
    "date": lambda moment, *zone: _local(moment, *zone).date().isoformat(),
}
_TRIGONOMETRY = ("sin", "cos", "tan", "asin", "acos", "atan", "degrees", "radians")
MATH_OF_ONE = ("sqrt", "exp", "log", "log2", "log10", *_TRIGONOMETRY)
MATH_OF_TWO = ("pow", "atan2", "hypot")
MATH_TO_WHOLE = ("floor", "ceil", "trunc")
_PARTIAL |= {name: getattr(math, name) for name in (*MATH_OF_ONE, *MATH_OF_TWO, *MATH_TO_WHOLE)}

_TOTAL: dict[str, Any] = {
    **{kind.__name__: kind for kind in (type, int, float, str, bool, bytes, dict, list, datetime)},
    **{function.__name__: function for function in (len, abs, min, max, sum, text, show)},
    "map": map,
    "wholes": frozenset({int, bool}),
    "numbers": frozenset({int, float, bool}),
    "truth": _TRUTHS.get,
}

HELPERS: dict[str, Any] = {
    f"_x_{name}": helper
    for name, helper in (_TOTAL | {name: _total(f) for name, f in _PARTIAL.items()}).items()
}
