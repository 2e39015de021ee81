"""Writes Avro records with a function generated from the schema.

A record is one `join` over an expression per field, which is a few times faster than walking the
schema for each. Fields of rarer types are left to fastavro.
"""

import io
import struct
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from feeds.avro.types import Named, Schema, branches, field_sources, kind_of
from models.outputs import plain
from models.shapes import Shape, Type
from models.times import format_time, to_ms

Writer = Callable[[dict[str, Any]], bytes]


_SMALL: dict[int, bytes] = {}  # The small numbers that were written so far.


def _long(number: int) -> bytes:
    if not -(2**63) <= number < 2**63:
        raise ValueError("it does not fit in 64 bits")
    zigzag = number << 1 if number >= 0 else ~(number << 1)
    if zigzag < 2**15:
        return _SMALL.setdefault(number, _varint(zigzag))
    # Stamps that are close in time share all but their first two bytes.
    return _two_bytes(zigzag & 0x7F | 0x80, zigzag >> 7 & 0x7F | 0x80) + _varint(zigzag >> 14)


def _int(number: int) -> bytes:
    if not -(2**31) <= number < 2**31:
        raise ValueError("it does not fit in 32 bits")
    return _long(number)


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


_two_bytes = struct.Struct("BB").pack
_HELPERS = {
    "join": b"".join,
    "small": _SMALL.get,
    "int32": _int,
    "long": _long,
    "BOOLEAN": {False: b"\0", True: b"\1"},
    "NULL_OR_BOOLEAN": {None: b"\0", False: b"\2\0", True: b"\2\1"},
    "single": struct.Struct("<f").pack,
    "double": struct.Struct("<d").pack,
    "to_ms": to_ms,
    "format_time": format_time,
}
_LONG = "(small(n := {}) or long(n))"
_NUMBERS = {"float": ["single({})"], "double": ["double({})"]}
# By our type and Avro's: the expressions that give a value's bytes.
_PIECES: dict[str, dict[str, list[str]]] = {
    "int": {
        "int": ["(small(n := {}) or int32(n))"],
        "long": [_LONG],
        "timestamp-millis": ["long({})"],
        **_NUMBERS,
    },
    "float": _NUMBERS,
    "str": {"string": [_LONG.format("len(b := {}.encode())"), "b"]},
    "bool": {"boolean": ["BOOLEAN[{}]"]},
    "bytes": {"bytes": [_LONG.format("len(b := {})"), "b"]},
    "time": {
        "long": ["long(to_ms({}))"],
        "timestamp-millis": ["long(to_ms({}))"],
        "timestamp-micros": ["long(to_ms({}) * 1000)"],
        "string": ["long(len(b := format_time(to_ms({})).encode()))", "b"],
    },
}


def record_writer(schema: Schema, shape: Shape, header: bytes) -> Writer:
    """The writer raises ValueError, naming the field, for data that the schema refuses."""
    import fastavro

    named: Named = {}
    return _record_writer(fastavro.parse_schema(schema, named), shape, named, header, "")


class _Refused(ValueError):
    pass


def _record_writer(record: Schema, shape: Shape, named: Named, header: bytes, path: str) -> Writer:
    scope: dict[str, Any] = dict(_HELPERS)
    fields: dict[str, list[str]] = {}
    everything = [repr(header)] if header else []
    for number, (field, source) in enumerate(field_sources(record, shape)):
        if source is None:
            everything.append(repr(_library_writer(field, named)({})))
            continue
        pieces, scope[f"write_{number}"] = _field_pieces(field, shape[source], named, path + source)
        pieces = [piece.format(f"d[{source!r}]", write=f"write_{number}") for piece in pieces]
        fields[source] = pieces
        everything += pieces

    def refusal(data: dict[str, Any]) -> ValueError:
        for source, pieces in fields.items():
            try:
                eval(f"join(({', '.join(pieces)},))", scope | {"d": data})
            except _Refused as refused:
                return refused
            except Exception as error:
                value = data.get(source)
                why = "it has no value" if value is None else f"{value!r:.80}: {error}"
                return _Refused(f"the Avro schema refuses the field {path + source!r}: {why}")
        return _Refused("the Avro schema refuses the reading")

    scope["refusal"] = refusal
    body = f"join(({''.join(f'{piece}, ' for piece in everything)}))"
    lines = ["def write(d):", " try:", f"  return {body}", " except Exception:"]
    exec("\n".join([*lines, "  raise refusal(d) from None"]), scope)
    writer: Writer = scope["write"]
    return writer


def _field_pieces(
    field: Schema, type_: Type, named: Named, path: str
) -> tuple[list[str], Callable[[Any], bytes] | None]:
    """Templates of expressions, where {} is the value and {write} the function returned."""
    members = branches(field["type"], named)
    kinds = [kind_of(member) for member in members]
    index = next((index for index, kind in enumerate(kinds) if kind != "null"), 0)
    simple = len(kinds) - kinds.count("null") == 1
    write: Callable[[Any], bytes] | None = None
    if simple and isinstance(type_, dict) and kinds[index] == "record":
        pieces = ["{write}({})"]
        write = _record_writer(members[index], type_, named, b"", f"{path}.")
    elif simple and isinstance(type_, str) and kinds[index] in _PIECES.get(type_, ()):
        pieces = _PIECES[type_][kinds[index]]
    else:
        return ["{write}({})"], _rare_writer(field, kinds, named)
    if not isinstance(field["type"], list):
        return pieces, write
    if kinds == ["null", "boolean"] and type_ == "bool":
        return ["NULL_OR_BOOLEAN[{}]"], None
    present = " + ".join([repr(bytes([2 * index])), *(p.replace("{}", "v") for p in pieces)])
    if "null" not in kinds:
        return [f"(v := {{}}, {present})[1]"], write
    return [f"({bytes([2 * kinds.index('null')])!r} if (v := {{}}) is None else {present})"], write


def _rare_writer(field: Schema, kinds: list[str], named: Named) -> Callable[[Any], bytes]:
    write = _library_writer({"name": "value", "type": field["type"]}, named)
    if "string" not in kinds or not {"null", "boolean", "long", "double", "string"} >= set(kinds):
        return lambda value: write({"value": value})
    return lambda value: write({"value": _as_scalar(value)})


def _as_scalar(value: Any) -> Any:
    """What has no type until it is computed may be something that only text can hold."""
    if isinstance(value, dict | list | tuple):
        return msgspec.json.encode(plain(value)).decode()
    return plain(value) if isinstance(value, datetime | bytes) else value


def _library_writer(field: Schema, named: Named) -> Writer:
    import fastavro

    alone = {"type": "record", "name": "OneFieldAlone", "fields": [field]}
    schema = fastavro.parse_schema(alone, dict(named))

    def write(record: dict[str, Any]) -> bytes:
        if not fastavro.validate(record, schema, raise_errors=False):
            raise ValueError(
                f"it is not {' or '.join(map(kind_of, branches(field['type'], named)))}"
            )
        encoded = io.BytesIO()
        fastavro.schemaless_writer(encoded, schema, record)
        return encoded.getvalue()

    return write
