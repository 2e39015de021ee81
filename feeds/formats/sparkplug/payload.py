"""Sparkplug B's payload on the wire: its messages, and the value that a metric stands for."""

import math
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from feeds.formats.base import Undecodable
from feeds.formats.float32 import as_written
from models.times import to_datetime

MAX_BYTES = 4 * 2**20
MAX_ROWS = 100_000  # Of a data set.

# The fields that are read, by Sparkplug 3.0's numbers. `*` repeats, and `|` is one of the values.
# Both kinds of whole number are read at 64 bits, as senders differ in how they extend signs.
_NUMBERS = "|uint64 int_value, |uint64 long_value, |float float_value, |double double_value"
_VALUES = f"{_NUMBERS}, |bool boolean_value, |string string_value"
_MESSAGES = {
    "Payload": {1: "uint64 timestamp, *Metric metrics, uint64 seq, string uuid, bytes body"},
    "Metric": {
        1: "string name, uint64 alias, uint64 timestamp, uint32 datatype, bool is_historical",
        7: "bool is_null",
        9: f"PropertySet properties, {_VALUES}, |bytes bytes_value, |DataSet dataset_value",
        18: "|Template template_value",
    },
    "Template": {2: "*Metric metrics", 5: "bool is_definition"},
    "PropertySet": {1: "*string keys, *PropertyValue values"},
    "PropertyValue": {1: "uint32 type", 3: _VALUES},
    "DataSet": {2: "*string columns, *uint32 types, *Row rows"},
    "Row": {1: "*Element elements"},
    "Element": {1: _VALUES},
}
AS_SENT = frozenset({"double_value", "boolean_value", "string_value"})  # Whatever the type.
_COMPRESSED = "SPBV1.0_COMPRESSED"
_GOOD_QUALITY = range(192, 256)
_NO_DOUBT_BELOW = 128  # A larger whole number could be a negative Int8.


class UnknownType(ValueError):
    """A whole number cannot be read without the type that its birth gave."""


def _payload_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug.proto")
    for name, runs in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for first, fields in runs.items():
            for number, written in enumerate(fields.split(", "), first):
                kind, field_name = written.lstrip("*|").split()
                field: Any = message.field.add(name=field_name, number=number)
                field.label = field.LABEL_REPEATED if written[0] == "*" else field.LABEL_OPTIONAL
                if kind in _MESSAGES:
                    field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
                else:
                    field.type = getattr(field, f"TYPE_{kind.upper()}")
                if written[0] == "|":
                    field.oneof_index = 0
        if any("|" in fields for fields in runs.values()):
            message.oneof_decl.add(name="value")
    loaded = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(loaded.message_types_by_name["Payload"])


Payload = _payload_class()


def parse_payload(content: bytes, may_be_compressed: bool = True) -> Any:
    """Raises Undecodable."""
    if len(content) > MAX_BYTES:
        raise Undecodable(f"a Sparkplug payload is at most {MAX_BYTES >> 20} MiB, unpacked")
    try:
        payload = Payload.FromString(content)
        if may_be_compressed and payload.uuid == _COMPRESSED:
            unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Gzip or Deflate.
            inner = unpacker.decompress(payload.body, MAX_BYTES + 1)
            if not unpacker.eof and len(inner) <= MAX_BYTES:
                raise DecodeError
            return parse_payload(inner, may_be_compressed=False)
    except (DecodeError, zlib.error):
        cause = "it looks like JSON" if content[:1] == b"{" else "it is damaged or cut short"
        raise Undecodable(f"not a Sparkplug B payload: {cause}") from None
    return payload


def value_of(holder: Any, kind: str | None, datatype: int) -> Any:
    """Of a metric or a data set's element, whose field `kind` is set. Raises UnknownType."""
    if kind is None:
        return None
    convert = _CONVERSIONS.get((kind, datatype)) or _CONVERSIONS.get((kind, None))
    return convert(getattr(holder, kind)) if convert else getattr(holder, kind)


def is_good(properties: Any) -> bool:
    """False for a metric whose `Quality` is bad or stale."""
    for key, quality in zip(properties.keys, properties.values, strict=False):
        if key == "Quality" and (kind := quality.WhichOneof("value")) in _WHOLE:
            return getattr(quality, kind) in _GOOD_QUALITY
    return True


def _signed(bits: int) -> Callable[[int], int]:
    half = 1 << bits - 1
    return lambda number: number if number < half else (number + half) % (2 * half) - half


def _untyped(number: int) -> int:
    if number >= _NO_DOUBT_BELOW:
        raise UnknownType
    return number


def _moment(ms: int) -> datetime | float:
    with suppress(OverflowError, ValueError):
        return to_datetime(ms)
    return math.nan


def _array(code: str, convert: Callable[[Any], Any] | None, packed: bytes) -> Any:
    try:
        items = [item for (item,) in struct.iter_unpack(f"<{code}", packed)]
    except struct.error:
        return math.nan  # It flags the field.
    return list(map(convert, items)) if convert else items


def _booleans(packed: bytes) -> Any:
    """A count, and then the bits from the highest down."""
    count, bits = int.from_bytes(packed[:4], "little"), packed[4:]
    if len(packed) < 4 or count > min(8 * len(bits), MAX_BYTES):
        return math.nan
    return [bool(bits[at // 8] & 128 >> at % 8) for at in range(count)]


def _rows(table: Any) -> list[dict[str, Any]]:
    if len(table.rows) > MAX_ROWS:
        raise Undecodable(f"a data set has over {MAX_ROWS:,} rows")
    return [
        {
            name: value_of(element, element.WhichOneof("value"), datatype)
            for element, name, datatype in zip(
                row.elements, table.columns, table.types, strict=False
            )
        }
        for row in table.rows
    ]


_WHOLE = ("int_value", "long_value")
# By the field that was sent and the number of the type. None is for any other type.
_CONVERSIONS: dict[tuple[str, int | None], Callable[[Any], Any]] = {
    **{(kind, 1 + n): _signed(8 << n) for kind in _WHOLE for n in range(4)},
    **{(kind, 5 + n): (2 ** (8 << n) - 1).__and__ for kind in _WHOLE for n in range(4)},
    **{(kind, 0): _untyped for kind in _WHOLE},
    ("long_value", 13): _moment,
    ("float_value", None): as_written,
    ("dataset_value", None): _rows,
    **{("bytes_value", 22 + n): partial(_array, code, None) for n, code in enumerate("bhiqBHIQ")},
    ("bytes_value", 30): partial(_array, "f", as_written),
    ("bytes_value", 31): partial(_array, "d", None),
    ("bytes_value", 32): _booleans,
    ("bytes_value", 33): lambda packed: packed.decode(errors="surrogateescape").split("\0")[:-1],
    ("bytes_value", 34): partial(_array, "q", _moment),
}
