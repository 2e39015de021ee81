"""Avro's bytes for a whole column of values, by our type and Avro's.

An encoder gives the pieces of each value's bytes as columns, which are joined once, for the record.
"""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from models.columns import Column, Constant, bounds, common_form, mapped, picked
from models.times import all_to_ms, format_time, to_ms

Pieces = list[Column]
Encoder = Callable[[Sequence[Any]], Pieces]

_LOW_BITS = 13  # Of a number that is not negative, these fill the first two bytes.


def _varint(number: int) -> bytes:
    written = bytearray()
    while number > 0x7F:
        written.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes((*written, number))


def _long(number: int) -> bytes:
    return _varint(number << 1 if number >= 0 else ~(number << 1))


_SMALL = {number: _long(number) for number in range(-128, 2**_LOW_BITS)}
_LOW = [bytes([n << 1 & 0x7F | 0x80, n >> 6 | 0x80]) for n in range(2**_LOW_BITS)]


class _HighBytes(dict[int, bytes]):
    """What follows the first two bytes of a number, by its bits above those."""

    def __missing__(self, high: int) -> bytes:
        written = self[high] = _varint(high)
        return written


def _longs(values: Sequence[Any], bits: int = 64) -> Pieces:
    try:
        return [picked(_SMALL, values)]
    except KeyError:
        least, most = bounds(values)
    if least < -(1 << bits - 1) or most >= 1 << bits - 1:
        raise ValueError(f"it does not fit in {bits} bits")
    # Stamps that are close in time share all but their first two bytes.
    high = _HighBytes()
    return [
        [_LOW[n & 8191] + high[n >> 13] if n > 8191 else _SMALL.get(n) or _long(n) for n in values]
    ]


def _sized(values: Sequence[bytes]) -> Pieces:
    return [*_longs(list(map(len, values))), values]


def _stamps(moments: Sequence[Any]) -> Pieces:
    return _longs(all_to_ms(moments))


def _each(convert: Callable[[Any], Any], then: Encoder = lambda pieces: [pieces]) -> Encoder:
    return lambda values: then(list(map(convert, values)))


_NUMBERS: dict[str, Encoder] = {
    "float": _each(struct.Struct("<f").pack),
    "double": _each(struct.Struct("<d").pack),
}
ENCODERS: dict[str, dict[str, Encoder]] = {
    "int": {
        "int": partial(_longs, bits=32),
        "long": _longs,
        "timestamp-millis": _longs,
        **_NUMBERS,
    },
    "float": _NUMBERS,
    "str": {"string": _each(str.encode, _sized)},
    "bool": {"boolean": lambda values: [picked({False: b"\0", True: b"\1"}, values)]},
    "bytes": {"bytes": _sized},
    "time": {
        "long": _stamps,
        "timestamp-millis": _stamps,
        "timestamp-micros": _each(lambda moment: to_ms(moment) * 1000, _longs),
        "string": _each(lambda moment: format_time(to_ms(moment)).encode(), _sized),
    },
}


def in_union(encode: Encoder, branch: int, null: int | None) -> Encoder:
    """For the member of a union that has this position, where `null` may be another."""
    marker = _long(branch)

    def encode_member(values: Sequence[Any]) -> Pieces:
        if null is None or None not in values:
            return [Constant(marker, len(values)), *encode(values)]
        given = [value for value in values if value is not None]
        written, nothing = iter(concatenated(encode_member(given)) if given else ()), _long(null)
        return [[nothing if value is None else next(written) for value in values]]

    return encode_member


def concatenated(pieces: Pieces) -> Sequence[bytes]:
    """Each row's bytes. Neighbours that change in the same rows are joined once a change."""
    fewer: Pieces = []
    for piece in pieces:
        if fewer and common_form((fewer[-1], piece)) is not None:
            fewer[-1] = mapped(bytes.__add__, fewer[-1], piece)
        else:
            fewer.append(piece)
    return list(fewer[0] if len(fewer) == 1 else map(b"".join, zip(*fewer, strict=True)))
