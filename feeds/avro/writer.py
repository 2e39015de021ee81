"""Writes Avro records a column at a time, several times faster than walking a schema for each.

Fields of rarer types are left to fastavro.
"""

import io
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from feeds.avro.encoders import ENCODERS, Encoder, Pieces, concatenated, in_union
from feeds.avro.types import Named, Schema, branches, field_sources, kind_of
from models.columns import Coded, Columns, Constant, LazyColumns, values_of, with_values
from models.outputs import plain
from models.shapes import Shape, Type

Writer = Callable[[Columns, int], Sequence[bytes]]  # Takes the data of so many readings.


def record_writer(schema: Schema, shape: Shape, header: bytes) -> Writer:
    """The writer raises ValueError for data that the schema refuses. It names the field, and for a
    single reading the value too."""
    import fastavro

    named: Named = {}
    record = _Record(fastavro.parse_schema(schema, named), shape, named, "")
    return lambda data, size: concatenated([Constant(header, size), *record.pieces(data, size)])


class _Refused(ValueError):
    """A value does not fit its field's Avro type."""


class _Record:
    """The encoders of one Avro record type's fields."""

    def __init__(self, record: Schema, shape: Shape, named: Named, path: str) -> None:
        self._path, self._shape = path, shape
        # Each field's name in the data with its encoder, or the bytes of one that is not there.
        self._fields: list[tuple[str, Encoder] | bytes] = [
            _library_writer(field, named)({})
            if source is None
            else (source, _encoder(field, shape[source], named, path + source))
            for field, source in field_sources(record, shape)
        ]

    def pieces(self, data: Columns, size: int) -> Pieces:
        pieces: Pieces = []
        for field in self._fields:
            if isinstance(field, bytes):
                pieces.append(Constant(field, size))
                continue
            name, encode = field
            column = data[name]
            written = self._encoded(name, encode, values_of(column))
            is_short = isinstance(column, Constant | Coded)
            pieces += [with_values(column, concatenated(written))] if is_short else written
        return pieces

    def of_nested(self, records: Sequence[dict[str, Any]]) -> Pieces:
        data = LazyColumns(self._shape, lambda name: [each.get(name) for each in records])
        return self.pieces(data, len(records))

    def _encoded(self, name: str, encode: Encoder, values: Sequence[Any]) -> Pieces:
        try:
            return encode(values)
        except _Refused:
            raise
        except Exception as error:
            why = "it has no value" if values[0] is None else f"{values[0]!r:.80}: {error}"
            message = f"the Avro schema refuses the field {self._path + name!r}"
            raise _Refused(f"{message}: {why}" if len(values) == 1 else message) from None


def _encoder(field: Schema, type_: Type, named: Named, path: str) -> Encoder:
    members = branches(field["type"], named)
    kinds = [kind_of(member) for member in members]
    index = next((index for index, kind in enumerate(kinds) if kind != "null"), 0)
    simple = len(kinds) - kinds.count("null") == 1
    encode: Encoder
    if simple and isinstance(type_, dict) and kinds[index] == "record":
        encode = _Record(members[index], type_, named, f"{path}.").of_nested
    elif simple and isinstance(type_, str) and kinds[index] in ENCODERS.get(type_, ()):
        encode = ENCODERS[type_][kinds[index]]
    else:
        write = _rare_writer(field, kinds, named)
        return lambda values: [list(map(write, values))]
    if not isinstance(field["type"], list):
        return encode
    return in_union(encode, index, kinds.index("null") if "null" in kinds else None)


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


def _library_writer(field: Schema, named: Named) -> Callable[[dict[str, Any]], bytes]:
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
