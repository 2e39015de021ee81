"""The source of expressions that give a value's Avro bytes, and the helpers that they call."""

import struct
from collections.abc import Callable
from functools import lru_cache

from models.times import format_time, to_ms

_SMALL: dict[int, bytes] = {}  # The small numbers that were written so far.


def _long(number: int, bits: int = 64) -> bytes:
    if number >> bits - 1 not in (0, -1):
        raise ValueError(f"it does not fit in {bits} bits")
    zigzag = number << 1 if number >= 0 else ~(number << 1)
    return _SMALL.setdefault(number, _varint(zigzag)) if zigzag < 2**14 else _varint(zigzag)


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


def _upper_bytes(bits: int) -> Callable[[int], bytes]:
    """Stamps that are close in time share all but their first two bytes."""
    return lru_cache(maxsize=4096)(lambda upper: _long(upper << 13, bits)[2:])


HELPERS = {
    "join": b"".join,
    "small": _SMALL.get,
    "long": _long,
    "LOWER": [bytes([n << 1 & 0x7F | 0x80, n >> 6 | 0x80]) for n in range(2**13)],
    "upper32": _upper_bytes(32),
    "upper64": _upper_bytes(64),
    "BOOLEAN": {False: b"\0", True: b"\1"},
    "single": struct.Struct("<f").pack,
    "double": struct.Struct("<d").pack,
    "to_ms": to_ms,
    "format_time": format_time,
}


def _whole(value: str, bits: int = 64) -> str:
    large = f"LOWER[n & 8191] + upper{bits}(n >> 13)"
    return f"({large} if (n := {value}) > 8191 else small(n) or long(n, {bits}))"


def _sized(value: str) -> list[str]:
    return [f"(small(n := len(b := {value})) or long(n))", "b"]


_NUMBERS = {"float": ["single({})"], "double": ["double({})"]}
# By our type and Avro's, where {} is the value.
PIECES: dict[str, dict[str, list[str]]] = {
    "int": {
        "int": [_whole("{}", 32)],
        "long": [_whole("{}")],
        "timestamp-millis": [_whole("{}")],
        **_NUMBERS,
    },
    "float": _NUMBERS,
    "str": {"string": _sized("{}.encode()")},
    "bool": {"boolean": ["BOOLEAN[{}]"]},
    "bytes": {"bytes": _sized("{}")},
    "time": {
        "long": [_whole("to_ms({})")],
        "timestamp-millis": [_whole("to_ms({})")],
        "timestamp-micros": [_whole("to_ms({}) * 1000")],
        "string": _sized("format_time(to_ms({})).encode()"),
    },
}
