"""The built-in schema registry: the part of Confluent's API that readers use, under /registry."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from clients.kafka import OUTAGE
from clients.schemas import StoredSchema, read_schemas
from models.config import Config

_CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"

_Schemas = list[StoredSchema]
_View = Callable[[_Schemas, dict[str, str]], Any]  # Takes the path's parts, and any posted `body`.


class _Missing(Exception):
    """A request names no known subject or version, or no known or valid schema.

    Its arguments are Confluent's error code and a message.
    """


def routes(config: Config) -> list[web.RouteDef]:
    """None when the config names a registry of its own."""
    if config.registry.url:
        return []
    store = _Store(config)
    views: dict[str, _View] = {
        "": lambda schemas, parts: {},
        "/": lambda schemas, parts: {},
        "/config": lambda schemas, parts: {"compatibilityLevel": "NONE"},
        "/mode": lambda schemas, parts: {"mode": "READONLY"},
        "/schemas/types": lambda schemas, parts: ["AVRO"],
        "/schemas/ids/{id}": lambda schemas, parts: {"schema": _by_id(schemas, parts)[0].text},
        "/schemas/ids/{id}/schema": lambda *asked: json.loads(_by_id(*asked)[0].text),
        "/schemas/ids/{id}/subjects": lambda *asked: [s.subject for s in _by_id(*asked)],
        "/schemas/ids/{id}/versions": _uses,
        "/subjects": lambda schemas, parts: sorted({s.subject for s in schemas}),
        "/subjects/{subject}/versions": lambda *asked: [v["version"] for v in _versions(*asked)],
        "/subjects/{subject}/versions/{version}": _version,
        "/subjects/{subject}/versions/{version}/schema": (
            lambda *asked: json.loads(_version(*asked)["schema"])
        ),
    }
    return [
        *(web.get(f"/registry{path}", store.serve(view)) for path, view in views.items()),
        web.post("/registry/subjects/{subject}", store.serve(_look_up)),
        web.route("*", "/registry/{rest:.+}", _anything_else),
    ]


class _Store:
    """A cache of NAME.schemas, from which the registry's requests are answered."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._schemas: _Schemas = []
        self._read_at = -1.0
        self._reading = asyncio.Lock()

    def serve(self, view: _View) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            parts = {**request.match_info, "body": (await request.read()).decode(errors="replace")}
            try:
                # An id never changes its schema, so only a new one needs Kafka.
                if not any(str(schema.id) == parts.get("id") for schema in self._schemas):
                    await self._refresh()
                return web.json_response(view(self._schemas, parts), content_type=_CONTENT_TYPE)
            except _Missing as missing:
                return _error(*missing.args)
            except OUTAGE as error:
                return _error(50301, f"the schemas are in Kafka, which is unavailable: {error}")

        return handle

    async def _refresh(self) -> None:
        """Requests that wait together share one read."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at < asked_at:
                started = time.monotonic()
                self._schemas = await read_schemas(self._config)
                self._read_at = started


def _by_id(schemas: _Schemas, parts: dict[str, str]) -> _Schemas:
    if found := [schema for schema in schemas if str(schema.id) == parts["id"]]:
        return found
    raise _Missing(40403, "Schema not found")


def _versions(schemas: _Schemas, parts: dict[str, str]) -> list[dict[str, Any]]:
    if found := [schema for schema in schemas if schema.subject == parts["subject"]]:
        return [
            {"subject": schema.subject, "version": version, "id": schema.id, "schema": schema.text}
            for version, schema in enumerate(found, 1)
        ]
    raise _Missing(40401, "Subject not found")


def _version(schemas: _Schemas, parts: dict[str, str]) -> dict[str, Any]:
    versions = _versions(schemas, parts)
    by_name = {str(each["version"]): each for each in versions}
    by_name["latest"] = by_name["-1"] = versions[-1]
    if parts["version"] not in by_name:
        raise _Missing(40402, "Version not found")
    return by_name[parts["version"]]


def _uses(schemas: _Schemas, parts: dict[str, str]) -> list[dict[str, Any]]:
    return [
        {"subject": schema.subject, "version": each["version"]}
        for schema in _by_id(schemas, parts)
        for each in _versions(schemas, {"subject": schema.subject})
        if each["id"] == schema.id
    ]


def _look_up(schemas: _Schemas, parts: dict[str, str]) -> dict[str, Any]:
    try:
        asked = StoredSchema.of(parts["subject"], json.loads(json.loads(parts["body"])["schema"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _Missing(42201, "Invalid schema") from None
    for each in _versions(schemas, parts):
        if each["schema"] == asked.text:
            return each
    raise _Missing(40403, "Schema not found")


async def _anything_else(request: web.Request) -> web.Response:
    if request.method in ("GET", "HEAD"):
        return _error(404, "Not found")
    return _error(405, "This registry is read-only; set registry.url to use a full one")


def _error(code: int, message: str) -> web.Response:
    """A code starts with its HTTP status."""
    answer = {"error_code": code, "message": message}
    return web.json_response(answer, status=int(str(code)[:3]), content_type=_CONTENT_TYPE)
