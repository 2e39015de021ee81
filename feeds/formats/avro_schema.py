"""A writer's Avro schema: whether it is safe to read by, and the fields that it gives."""

import json
from typing import Any

import fastavro

from models.config.formats import FieldSpec
from models.shapes import Scalar

MAX_DEPTH = 100
_SCALARS: dict[str, Scalar] = {
    "int": "int",
    "long": "int",
    "float": "float",
    "double": "float",
    "string": "str",
    "enum": "str",
    "boolean": "bool",
    "bytes": "bytes",
    "fixed": "bytes",
}


def parse_schema(source: bytes) -> Any:
    """Raises ValueError."""
    try:
        schema = fastavro.parse_schema(json.loads(source))
    except Exception as error:  # fastavro raises whatever a malformed schema runs into.
        raise ValueError(f"not an Avro schema: {error}") from None
    if not isinstance(schema, dict) or schema["type"] != "record":
        raise ValueError("the Avro schema is not a record's")
    _depth(schema, {}, 0)
    return schema


def _depth(schema: Any, known: dict[str, int], above: int) -> int:
    """Refuses a type that holds itself, or that takes no bytes and so could repeat for ever."""
    kind = schema["type"] if isinstance(schema, dict) else schema
    if above > MAX_DEPTH:
        raise ValueError(f"the Avro schema holds itself, or is nested over {MAX_DEPTH} deep")
    if isinstance(kind, str) and kind in known:
        return _depth("null", known, above + known[kind]) + known[kind]
    inner: list[Any] = kind if isinstance(kind, list) else []
    if kind in ("record", "error"):
        known[schema["name"]] = MAX_DEPTH + 1  # Until it is complete.
        inner = [field["type"] for field in schema["fields"]]
    elif kind in ("array", "map"):
        inner = [schema["items" if kind == "array" else "values"]]
    empty = kind in ("record", "error", "array") and all(map(_is_null, inner))
    if empty or (kind == "fixed" and not (type(schema["size"]) is int and schema["size"] > 0)):
        raise ValueError("the Avro schema has a record, array or fixed that holds nothing")
    depth = 1 + max((_depth(each, known, above + 1) for each in inner), default=0)
    if kind in ("record", "error"):
        known[schema["name"]] = depth
    return depth


def _is_null(schema: Any) -> bool:
    return bool((schema["type"] if isinstance(schema, dict) else schema) == "null")


def fields_of(schema: Any) -> dict[str, FieldSpec]:
    """The top-level fields that have one scalar type."""
    types = {field["name"]: _scalar(field["type"]) for field in schema["fields"]}
    return {name: FieldSpec(type=type_) for name, type_ in types.items() if type_}


def _scalar(schema: Any) -> Scalar | None:
    if isinstance(schema, list):
        options = {_scalar(option) for option in schema if not _is_null(option)}
        if options == {"int", "float"}:
            return "float"
        return options.pop() if len(options) == 1 else None
    if not isinstance(schema, dict):
        return _SCALARS.get(schema)
    logical = schema.get("logicalType", "")
    if "timestamp" in logical or logical == "date":
        return "time"
    if logical.startswith("time-"):
        return "str"
    return "float" if logical == "decimal" else _scalar(schema["type"])
