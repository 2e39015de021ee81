"""The format `msgpack`: MessagePack's maps, alone, in an array or one after another."""

import re
from typing import Any

import msgspec

from feeds.formats.base import Format, FormatRequest
from feeds.formats.binary_json import CUT_SHORT, BinaryJson

# msgspec reads one item, and tells where that ends only by refusing what follows.
_FIRST_ITEM_ENDS = re.compile(r"trailing characters \(byte (\d+)\)")

_decode = msgspec.msgpack.Decoder(ext_hook=lambda code, data: bytes(data)).decode


def build(request: FormatRequest) -> Format:
    encoding = BinaryJson("MessagePack", _parse, msgspec.msgpack.encode, lambda it: it, 0xCA)
    return encoding.format(request)


def _parse(payload: bytes, start: int) -> tuple[Any, int]:
    rest = memoryview(payload)[start:] if start else payload
    try:
        return _decode(rest), len(payload)
    except (ValueError, TypeError, OverflowError) as error:
        problem = str(error).removeprefix("MessagePack data is malformed: ")
    if not (end := _FIRST_ITEM_ENDS.match(problem)):
        raise ValueError(CUT_SHORT if problem.endswith("truncated") else problem)
    return _decode(rest[: int(end[1])]), start + int(end[1])
