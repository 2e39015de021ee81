"""The format `protobuf`: one message of a type that a schema describes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC
from functools import cache
from operator import attrgetter
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from feeds.fields.cells import ABSENT, Cells, SenderRecord, path_steps
from feeds.formats.base import BadRow, Format, FormatRequest, Undecodable
from feeds.formats.float32 import as_written
from feeds.formats.nesting import nested_format
from feeds.formats.protobuf_schema import load_message_type
from feeds.formats.single import parse_each
from models.columns import LazyColumns, Rows
from models.config.formats import FieldSpec, ProtobufOptions
from models.faults import ConfigError, Fault, UserError
from models.shapes import Scalar

MAX_BYTES = 2**20  # Two bytes can be a message within it, with a value for every field.
MAX_VALUES = 1_000_000

Convert = Callable[[Any], Any]

_WELL_KNOWN = "google.protobuf."
_SCALARS: dict[int, Scalar] = {
    FieldDescriptor.CPPTYPE_BOOL: "bool",
    FieldDescriptor.CPPTYPE_FLOAT: "float",
    FieldDescriptor.CPPTYPE_DOUBLE: "float",
    FieldDescriptor.CPPTYPE_STRING: "str",
    FieldDescriptor.CPPTYPE_ENUM: "str",
}


def build(request: FormatRequest) -> Format:
    options: ProtobufOptions | None = request.options
    path = (*request.path, "format")
    if not options:
        remedy = "write format: {protobuf: {schema: FILE}}"
        raise ConfigError(Fault(path, "a message cannot be read without its schema", remedy))
    try:
        type_ = load_message_type(options.schema_, options.message, options.imports)
    except UserError as error:
        raise ConfigError(Fault((*path, "protobuf", "schema"), str(error))) from None
    reader = _Reader(type_, request)
    # No part of a message is a message by itself, so a dead letter holds all of it.
    if nested := nested_format(request, reader.records, lambda part: b""):
        return replace(nested, read=_with_whole_letters(nested), alone=None)
    names = [field.name for field in type_.fields]
    scalars = {f.name: FieldSpec(type=kind) for f in type_.fields if (kind := _scalar(f))}
    return Format(
        lambda payload, meta: reader.records(payload),
        {} if request.fields else scalars,
        read_each=lambda wanted: reader.read_each,
        any_case=True,
        names=names,
    )


def _with_whole_letters(nested: Format) -> Any:
    def read(payload: bytes, meta: Any) -> Iterator[Any]:
        for each in nested.read(payload, meta):
            yield BadRow(each.problem, payload) if isinstance(each, BadRow) else each

    return read


class _Reader:
    """Parses one type's messages, and gives their fields as plain values."""

    def __init__(self, type_: Descriptor, request: FormatRequest) -> None:
        self._type = type_
        self._from_bytes = message_factory.GetMessageClass(type_).FromString
        self._numbered = {
            path_steps(spec.from_ or name)[-1].lower()
            for name, spec in request.fields.items()
            if spec.type in ("int", "float", "bool")
        }
        self._getters = cache(self._make_getters)
        self._values_left = MAX_VALUES

    def records(self, payload: bytes) -> Iterator[SenderRecord]:
        self._values_left = MAX_VALUES
        yield self._record(self._parse(payload))

    def read_each(self, payloads: Sequence[bytes]) -> tuple[Rows, Cells]:
        """Messages within these may be refused, so they are read now, and the rest when wanted."""
        getters = self._getters(self._type)
        inner = [field.name for field in self._type.fields if field.message_type]

        def parse(payload: bytes) -> tuple[Any, list[Any]]:
            message, self._values_left = self._parse(payload), MAX_VALUES
            return message, [getters[name](message) for name in inner] if inner else []

        def column(name: str) -> list[Any]:
            if name in inner:
                at = inner.index(name)
                return [values[at] for _, values in parsed]
            return list(map(getters[name], messages))

        rows, parsed = parse_each(parse, payloads)
        messages = [message for message, _ in parsed]
        return rows, Cells(len(messages), LazyColumns(getters, column))

    def _parse(self, payload: bytes) -> Any:
        name = self._type.full_name
        if len(payload) > MAX_BYTES:
            raise Undecodable(f"a Protobuf message is at most {MAX_BYTES >> 20} MiB; split it")
        try:
            message = self._from_bytes(payload)
        except DecodeError:
            cause = "it is cut short, damaged, nested over 100 deep, or of another type"
            if payload.startswith((b"{", b"\0")):
                cause = "it looks like JSON" if payload[0] else "it starts with a registry's header"
            raise Undecodable(f"not a Protobuf {name}: {cause}") from None
        if unknown := UnknownFieldSet(message):
            _check_unknown(message, unknown)
            if not message.ListFields():
                raise Undecodable(
                    f"not a Protobuf {name}: it has only fields that the schema lacks"
                )
        return message

    def _record(self, message: Any) -> dict[str, Any]:
        getters = self._getters(message.DESCRIPTOR)
        self._values_left -= len(getters) + 1
        if self._values_left < 0:
            raise Undecodable(f"the Protobuf message has over {MAX_VALUES:,} values; split it")
        if unknown := UnknownFieldSet(message):
            _check_unknown(message, unknown)
        return {n: value for n, get in getters.items() if (value := get(message)) is not ABSENT}

    def _make_getters(self, type_: Descriptor) -> dict[str, Convert]:
        return {field.name: self._getter(field) for field in type_.fields}

    def _getter(self, field: Any) -> Convert:
        """A field that cannot tell absent from zero is zero, as its sender meant."""
        name, get = field.name, attrgetter(field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            of_value = self._converter(field.message_type.fields_by_name["value"]) or _same
            return lambda message: {str(k): of_value(v) for k, v in sorted(get(message).items())}
        convert: Any = self._converter(field)
        if field.is_repeated:
            return lambda message: list(map(convert or _same, get(message)))
        value: Convert = (lambda message: convert(get(message))) if convert else get
        if field.has_presence and not field.has_default_value:
            return lambda message: value(message) if message.HasField(name) else ABSENT
        return value

    def _converter(self, field: Any) -> Convert | None:
        if field.cpp_type == FieldDescriptor.CPPTYPE_FLOAT:
            return as_written
        if field.enum_type and field.name.lower() not in self._numbered:
            words = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: words.get(number, number)
        if not field.message_type:
            return None
        match field.message_type.full_name.removeprefix(_WELL_KNOWN), _is_well_known(field):
            case "Timestamp", True:
                return _or_nan(lambda stamp: stamp.ToDatetime(UTC))
            case "Duration", True:
                return lambda duration: duration.seconds + duration.nanos / 1e9
            case "Struct" | "Value" | "ListValue", True:
                return _or_nan(json_format.MessageToDict)
            case wrapper, True if wrapper.endswith("Value"):
                return self._getter(field.message_type.fields_by_name["value"])
        return self._record


def _check_unknown(message: Any, unknown: Any) -> None:
    """The library skips a field that comes as another type, which would then read as zero."""
    known = message.DESCRIPTOR.fields_by_number
    for each in unknown:
        field = known.get(each.field_number)
        if field and not (field.enum_type and each.wire_type == 0):  # That is a newer enum's value.
            raise Undecodable(
                f"the Protobuf field {field.full_name} was sent as another type; "
                "use the sender's own schema"
            )


def _scalar(field: Any) -> Scalar | None:
    """The type of a field that is one plain value."""
    if field.is_repeated or (field.message_type and not _is_well_known(field)):
        return None
    if not (inner := field.message_type):
        is_bytes = field.type == FieldDescriptor.TYPE_BYTES
        return "bytes" if is_bytes else _SCALARS.get(field.cpp_type, "int")
    if inner.name.endswith("Value") and "value" in inner.fields_by_name:
        return _scalar(inner.fields_by_name["value"])
    return "time" if inner.name == "Timestamp" else "float" if inner.name == "Duration" else None


def _is_well_known(field: Any) -> bool:
    return bool(field.message_type.full_name.startswith(_WELL_KNOWN))


def _same(value: Any) -> Any:
    return value


def _or_nan(convert: Convert) -> Convert:
    """A value that is out of range flags its field."""

    def attempt(value: Any) -> Any:
        try:
            return convert(value)
        except (ValueError, OverflowError, json_format.Error):
            return math.nan

    return attempt
