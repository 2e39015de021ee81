"""The OpenAPI description, made from the endpoints' own annotations."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from app.dashboard.api.endpoints import Endpoint
from models.outputs import TIME_FIELDS, Alert, WindowRow

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_TEXT: Schema = {"type": "string"}
_TIME: Schema = {"type": "string", "format": "date-time"}
_ANSWER_NOTE = "The answer. Its `Age` header is how many seconds behind it may be."
_KEY_NOTE = "Any text, percent-encoded. For `.` and `..`, write `-` here and add `?key=`."
_PROGRESS_NOTE = "From 0 to 1. Only in a 503 from a view that is loading."
_LONG_GET = {
    "operationId": "long_get",
    "summary": "The same as a GET of the URL in the body, for one that is too long for a request.",
    "requestBody": {"required": True, "content": {"text/plain": {"schema": _TEXT}}},
    "responses": {"200": {"description": _ANSWER_NOTE}},
}
_REFUSALS = {
    "400": "The request is wrong.",
    "401": "The token is missing or wrong.",
    "403": "The Host or Origin is foreign.",
    "404": "There is no such thing.",
    "503": "This worker has not caught up with Kafka, or cannot reach it. Try again.",
}


def describe_api(endpoints: Sequence[Endpoint]) -> Schema:
    types = [e.types[part] for e in endpoints for part in ("body", "return") if part in e.types]
    found, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schemas = dict(zip(types, found, strict=True))
    paths: dict[str, Schema] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    paths["/api/get"] = {"post": _LONG_GET}
    shown = _shown_objects()
    return {
        "openapi": "3.1.0",
        "info": {"title": "Headwater", "version": version("headwater")},
        "security": [{}, {"token": []}],
        "paths": _linked(paths, shown),
        "components": {
            "schemas": _linked(components, shown) | shown,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: dict[Any, Schema]) -> Schema:
    def content(schema: Schema) -> Schema:
        return {"content": {"application/json": {"schema": schema}}}

    in_path = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        | ({"description": _KEY_NOTE} if name == "key" else {})
        for name in endpoint.names
    ]
    query = _properties(endpoint.types["query"]) if "query" in endpoint.types else {}
    in_query = [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()]
    responses: Schema = {
        "200": {"description": _ANSWER_NOTE} | content(schemas[endpoint.types["return"]])
    }
    if "download" in endpoint.types:
        responses["200"]["content"]["text/csv"] = {"schema": _TEXT}
    for code, text in _REFUSALS.items():
        responses[code] = {"description": text} | content(_reference("refusal"))
    operation = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.summary,
        "parameters": in_path + in_query,
        "responses": responses,
    }
    if "body" in endpoint.types:
        operation["requestBody"] = {"required": True} | content(schemas[endpoint.types["body"]])
    return operation


def _shown_objects() -> dict[str, Schema]:
    """The objects that the views hand on as plain JSON, by the title that marks them."""

    def stored(struct: type) -> Schema:
        return {
            name: _TIME if name in TIME_FIELDS else s for name, s in _properties(struct).items()
        }

    def or_null(schema: Schema) -> Schema:
        return {"anyOf": [schema, {"type": "null"}]}

    handled = or_null(_reference("action"))
    fired = {"type": "object", "properties": {"time": _TIME, "message": _TEXT}}
    history = {"type": "array", "items": _reference("alert")}
    objects = {
        "alert": stored(Alert)
        | {"fired": fired, "ack": handled, "mute": handled, "history": history, "written": _TIME}
        | {"handled_by": {"type": "array", "items": _reference("action")}},
        "window": stored(WindowRow) | {it: {"type": "boolean"} for it in ("open", "old")},
        "reading": dict.fromkeys(("type", "feed", "key", "edge", "source", "severity"), _TEXT)
        | {"alerts": {"type": "integer"}}
        | dict.fromkeys(("time", "received", "stamp"), _TIME)
        | {"data": {"type": "object"}, "flags": {"type": "array", "items": _TEXT}},
        "action": dict.fromkeys(("type", "id", "by", "why", "alert"), _TEXT)
        | dict.fromkeys(("rule", "key"), or_null(_TEXT))
        | {"time": _TIME, "until": or_null(_TIME), "wildcard": {"type": "boolean"}},
        "refusal": {"error": _TEXT, "progress": {"type": "number", "description": _PROGRESS_NOTE}},
    }
    return {name: {"type": "object", "properties": fields} for name, fields in objects.items()}


def _properties(struct: type) -> Schema:
    properties: Schema = msgspec.json.schema(struct)["$defs"][struct.__name__]["properties"]
    return properties


def _reference(name: str) -> Schema:
    return {"$ref": _REFERENCE.format(name=name)}


def _linked(part: Any, shown: Schema) -> Any:
    if isinstance(part, list):
        return [_linked(item, shown) for item in part]
    if not isinstance(part, dict):
        return part
    if isinstance(title := part.get("title"), str) and title in shown:
        return _reference(title)
    return {name: _linked(item, shown) for name, item in part.items()}
