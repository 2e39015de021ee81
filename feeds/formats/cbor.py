"""The format `cbor`: RFC 8949's maps, alone, in an array or one after another."""

import math
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from io import BytesIO
from typing import Any

import cbor2

from feeds.formats.base import Format, FormatRequest
from feeds.formats.binary_json import CUT_SHORT, MAX_DEPTH, BinaryJson

_LONGEST_NUMBER = 16  # Bytes.


def build(request: FormatRequest) -> Format:
    return CBOR.format(request)


def _parse(payload: bytes, start: int) -> tuple[Any, int]:
    stream = BytesIO(payload)
    stream.seek(start)
    try:
        item = cbor2.CBORDecoder(stream, semantic_decoders=_TAGS, max_depth=MAX_DEPTH + 1).decode()
    except cbor2.CBORDecodeEOF:
        raise ValueError(CUT_SHORT) from None
    except cbor2.CBORDecodeError as error:
        if "nesting depth" in str(error):
            raise RecursionError from None
        raise ValueError(error.__cause__ or error) from None
    return item, stream.tell()


def _plain(value: Any) -> Any:
    if isinstance(value, cbor2.CBORTag):
        return value.value
    if isinstance(value, Mapping | tuple) and not isinstance(value, cbor2.CBORSimpleValue):
        return dict(value) if isinstance(value, Mapping) else list(value)
    if value is cbor2.undefined:
        return None
    if isinstance(value, cbor2.CBORSimpleValue):
        return math.nan
    if type(value) is object:
        raise ValueError("a break stands outside any item")
    return value if isinstance(value, date) else str(value)  # Such as a UUID or an address.


def _number(make: Callable[[Any], Any]) -> Callable[[Any, bool], Any]:
    """One that is unfit flags its field, and does not cost the message."""

    def decode(content: Any, immutable: bool) -> Any:
        try:
            return make(content)
        except (ValueError, TypeError, ArithmeticError, OSError):
            return math.nan

    return decode


def _bignum(content: bytes) -> int:
    if not isinstance(content, bytes) or len(content) > _LONGEST_NUMBER:
        raise ValueError
    return int.from_bytes(content)


def _decimal(exponent: int, mantissa: int) -> float:
    return float(f"{mantissa:d}e{exponent:d}")


def _refuse_reference(content: Any, immutable: bool) -> None:
    raise ValueError("it has shared references, which could expand without limit")


# The library would compile patterns, follow references, and work on numbers of any length.
_TAGS: dict[int, Any] = {
    **dict.fromkeys((0, 28, 35, 36, 256, 258, 43000, 55799), lambda content, immutable: content),
    **dict.fromkeys((25, 29), _refuse_reference),
    1: _number(lambda seconds: datetime.fromtimestamp(seconds, UTC)),
    2: _number(_bignum),
    3: _number(lambda content: -1 - _bignum(content)),
    4: _number(lambda pair: _decimal(*pair)),
    5: _number(lambda pair: math.ldexp(*reversed(pair))),
    30: _number(lambda pair: int.__truediv__(*pair)),
}

CBOR = BinaryJson("CBOR", _parse, cbor2.dumps, _plain, 0xFA)
