"""Faust Records, made from shapes. Only `agents` and `app` import this, as it loads Faust."""

import base64
import keyword
import re
import types
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import faust
import msgspec

from models.outputs import TIME_FIELDS, Alert, WindowRow, plain
from models.shapes import Shape, Type
from models.times import parse_time, to_datetime

_PYTHON_TYPES = {
    "int": int,
    "float": float,
    "str": str,
    "bool": bool,
    "time": datetime,
    "bytes": bytes,
}


class Record(faust.Record, abstract=True, include_metadata=False, serializer="json"):
    """The base of the Faust Records that plugins get.

    It is sent on as plain JSON, with no tag that would make a reader build a class of its choosing.
    """

    def to_representation(self) -> Mapping[str, Any]:
        shown: dict[str, Any] = plain(self.asdict())
        return shown

    @classmethod
    def from_data(cls, data: Mapping[str, Any], *, preferred_type: Any = None) -> Any:
        """As a `value_type`, it gives times and bytes back as they were before they were JSON."""
        kinds = cls._options.fields
        typed = {name: _from_plain(kinds.get(name), value) for name, value in data.items()}
        return super().from_data(typed, preferred_type=preferred_type)


def _from_plain(kind: type | None, value: Any) -> Any:
    if isinstance(value, str) and kind is datetime:
        return to_datetime(parse_time(value))
    return base64.b64decode(value) if isinstance(value, str) and kind is bytes else value


def attribute_name(field: str) -> str:
    """A field's name on its Record: `door-state` is `door_state`, and `from` is `from_`."""
    name = re.sub(r"\W", "_", field, flags=re.ASCII)
    if not name[:1].isalpha():
        name = f"f{name}"
    return (
        f"{name}_" if keyword.iskeyword(name) or name == "self" or hasattr(Record, name) else name
    )


class RecordType:
    """The Record class of a shape, and a way to fill one from a reading's data."""

    def __init__(self, name: str, shape: Shape) -> None:
        self._attributes: dict[str, str] = {}
        self._nested: dict[str, RecordType] = {}
        annotations = {}
        for field, type_ in shape.items():
            attribute = attribute_name(field)
            while attribute in annotations:
                attribute += "_"
            self._attributes[field] = attribute
            annotations[attribute] = self._annotation(f"{name}_{field}", field, type_)
        class_name = "".join(part[:1].upper() + part[1:] for part in re.split(r"[\W_]+", name))
        body = {
            "__annotations__": annotations,
            "__module__": __name__,
            **dict.fromkeys(annotations),
        }
        self.record: Any = types.new_class(
            class_name, (Record,), exec_body=lambda space: space.update(body)
        )

    def _annotation(self, name: str, field: str, type_: Type) -> Any:
        if isinstance(type_, dict):
            self._nested[field] = RecordType(name, type_)
            return self._nested[field].record
        return _PYTHON_TYPES.get(type_, Any)

    def build(self, data: Mapping[str, Any]) -> Any:
        # The data is typed already, and a Record's own constructor costs ten times as much.
        record = self.record.__new__(self.record)
        values = {attribute: data.get(field) for field, attribute in self._attributes.items()}
        for field, nested in self._nested.items():
            if isinstance(inner := data.get(field), Mapping):
                values[self._attributes[field]] = nested.build(inner)
        record.__dict__.update(values, __evaluated_fields__=set(values))
        return record


_OUTPUT_TYPES: dict[Any, Type] = {int: "int", str: "str", str | None: "str"}


def output_shape(kind: type[Alert | WindowRow]) -> Shape:
    return {
        field.name: "time" if field.name in TIME_FIELDS else _OUTPUT_TYPES.get(field.type, "any")
        for field in msgspec.structs.fields(kind)
    }


def output_data(output: Alert | WindowRow) -> dict[str, Any]:
    fields = msgspec.structs.asdict(output)
    return fields | {name: to_datetime(fields[name]) for name in TIME_FIELDS if name in fields}
