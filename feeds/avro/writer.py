"""Writes Avro records with a function generated from the schema.

A record is one `join` over an expression per field, which is a few times faster than walking the
schema for each. Ids, names and states repeat, so their bytes are remembered, until a field proves
to have too many values. Fields of rarer types are left to fastavro.
"""

import io
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from feeds.avro.pieces import HELPERS, PIECES
from feeds.avro.types import Named, Schema, branches, field_sources, kind_of
from models.compact import as_dict, attribute
from models.expressions import define
from models.outputs import plain
from models.shapes import Shape, Type

Writer = Callable[[dict[str, Any]], bytes]

MOST_REMEMBERED = 2048  # Values of one field.
_LONGEST_REMEMBERED = 100
# Equal values of these have equal bytes, which 0.0 and -0.0 do not.
_REPEATING = ("int", "str", "bool")
_WRITE = """\
def write(d):
    try:
        return {from_dict} if isinstance(d, dict) else {from_compact}
    except Exception:
        return field_by_field(d)
"""


def record_writer(schema: Schema, shape: Shape, header: bytes) -> Writer:
    """The writer raises ValueError, naming the field, for data that the schema refuses."""
    import fastavro

    named: Named = {}
    return _Record(fastavro.parse_schema(schema, named), shape, named, header, "").write


class _Refused(ValueError):
    """A value does not fit its field's Avro type."""


class _Field(NamedTuple):
    """How one field is written: as source to inline, and as a function of its own."""

    source: str | None  # Its name in the data, or None if it is always the same.
    pieces: list[str]
    write: Writer


class _Record:
    """Generates the function that writes one Avro record type."""

    def __init__(
        self, record: Schema, shape: Shape, named: Named, header: bytes, path: str
    ) -> None:
        self._path = path
        self._scope: dict[str, Any] = HELPERS | {"field_by_field": self._field_by_field}
        self._attributes = {name: attribute(number) for number, name in enumerate(shape)}
        self._fields = [self._constant(header)] if header else []
        self._remembered: dict[int, dict[Any, bytes]] = {}
        for field, source in field_sources(record, shape):
            if source is None:
                self._fields.append(self._constant(_library_writer(field, named)({})))
                continue
            number = len(self._fields)
            pieces, write = _field_pieces(field, shape[source], named, path + source)
            self._scope[f"write_{number}"] = write
            alone = " + ".join(_filled(pieces, f"d[{source!r}]", number))
            names = HELPERS | {f"write_{number}": write}
            write = define(f"def write(d): return {alone}", "write", {}, **names)
            self._fields.append(_Field(source, pieces, write))
            if shape[source] in _REPEATING:
                self._scope[f"known_{number}"] = self._remembered[number] = {}
        self.write = self._generate()

    def _constant(self, written: bytes) -> _Field:
        self._scope[name := f"constant_{len(self._scope)}"] = written
        return _Field(None, [name], lambda _: written)

    def _generate(self) -> Writer:
        from_dict = self._joined(lambda source: f"d[{source!r}]")
        from_compact = self._joined(lambda source: f"d.{self._attributes[source]}")
        source = _WRITE.format(from_dict=from_dict, from_compact=from_compact)
        return define(source, "write", {}, **self._scope)

    def _joined(self, read: Callable[[str], str]) -> str:
        pieces = []
        for number, field in enumerate(self._fields):
            templates = [f"known_{number}[{{}}]"] if number in self._remembered else field.pieces
            pieces += _filled(templates, "" if field.source is None else read(field.source), number)
        return f"join(({''.join(f'{piece}, ' for piece in pieces)}))"

    def _field_by_field(self, data: dict[str, Any]) -> bytes:
        """For a record with a value that is new, or wrong."""
        data = as_dict(data)
        written = [self._write_field(field, data) for field in self._fields]
        for number, known in list(self._remembered.items()):
            value = data[self._fields[number].source or ""]
            if len(known) < MOST_REMEMBERED and len(written[number]) <= _LONGEST_REMEMBERED:
                known[value] = written[number]
            else:
                self._remembered.pop(number).clear()
                self.write.__code__ = self._generate().__code__  # Callers hold the function.
        return b"".join(written)

    def _write_field(self, field: _Field, data: dict[str, Any]) -> bytes:
        try:
            return field.write(data)
        except _Refused:
            raise
        except Exception as error:
            value = data.get(source := field.source or "")
            why = "it has no value" if value is None else f"{value!r:.80}: {error}"
            message = f"the Avro schema refuses the field {self._path + source!r}: {why}"
            raise _Refused(message) from None


def _filled(pieces: list[str], value: str, number: int) -> list[str]:
    return [piece.format(value, write=f"write_{number}") for piece in pieces]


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
        write = _Record(members[index], type_, named, b"", f"{path}.").write
    elif simple and isinstance(type_, str) and kinds[index] in PIECES.get(type_, ()):
        pieces = PIECES[type_][kinds[index]]
    else:
        return ["{write}({})"], _rare_writer(field, kinds, named)
    if not isinstance(field["type"], list):
        return pieces, write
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
