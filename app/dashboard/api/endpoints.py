"""How an endpoint is declared. Its annotations both check each request and describe it.

A handler takes the fleet, then the names in its path, and may take `query` and `body`, each a
Struct, and `now`. What it returns is sent as JSON, unless it is a `Download`.
"""

import inspect
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_type_hints
from urllib.parse import quote, unquote

import msgspec
from aiohttp import web

from app.dashboard.api.answers import PAGE_HEADER, answer
from app.dashboard.store.errors import BadRequest, NotReady
from app.dashboard.store.follower import ViewRequest, current_request
from app.dashboard.views.fleet import Fleet
from app.dashboard.views.paging import Page
from app.dashboard.views.series import Download
from models.times import now_ms

Function = TypeVar("Function", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One route of the API, which checks a request against its handler's annotations."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    types: dict[str, Any]
    # True when it shows what the workers produce, which is behind while a share has no worker.
    of_workers: bool

    @property
    def names(self) -> list[str]:
        return re.findall(r"\{(\w+)\}", self.path)

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.handler) or ""

    def route(self, fleet: Fleet) -> web.RouteDef:
        async def handle(request: web.Request) -> web.StreamResponse:
            arguments = await self._arguments(request)
            current_request.set(asked := ViewRequest(wants_progress=PAGE_HEADER in request.headers))
            result, headers = await self._answer(fleet, arguments)
            headers["Age"] = str(math.ceil(asked.age_s))
            headers["Headwater-Config"] = fleet.project.loaded.fingerprint
            if isinstance(result, Download):
                asked.wants_progress = False
                return await _send(request, result, headers)
            return answer(result, headers=headers)

        pattern = self.path.replace("{key}", r"{key:[\s\S]+}")
        return web.route(self.method, pattern, handle)

    async def _answer(self, fleet: Fleet, arguments: dict[str, Any]) -> tuple[Any, dict[str, str]]:
        if not self.of_workers:
            return await self.handler(fleet, **arguments), {}
        fleet.health.reports.ask()
        result = await self.handler(fleet, **arguments)
        missing = (await fleet.health.workers(now_ms())).missing()
        if isinstance(result, Page):
            result.complete, result.missing = not missing, missing
        return result, {"Headwater-Complete": "false" if missing else "true"}

    async def _arguments(self, request: web.Request) -> dict[str, Any]:
        given = {name: request.query.getall(name) for name in request.query}
        query = {name: its[0] if len(its) == 1 else its for name, its in given.items()}
        arguments: dict[str, Any] = dict(request.match_info)
        if "key" in arguments:
            in_path = request.rel_url.raw_path.split("/", self.path.count("/"))[-1]
            arguments["key"] = request.query.get("key") or unquote(in_path)
            query.pop("key", None)
        try:
            if "query" in self.types:
                arguments["query"] = msgspec.convert(query, self.types["query"], strict=False)
            if "body" in self.types:
                sent = await request.read() or b"{}"
                arguments["body"] = msgspec.json.decode(sent, type=self.types["body"])
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"{error}; see /api/openapi.json") from None
        return arguments | ({"now": now_ms()} if "now" in self.types else {})


class Endpoints(list[Endpoint]):
    """The API's routes. `add` is the decorator that declares one."""

    def add(
        self, method: str, path: str, of_workers: bool = False
    ) -> Callable[[Function], Function]:
        def declare(handler: Function) -> Function:
            types = get_type_hints(handler, include_extras=True)
            if Download in (choices := get_args(types["return"])):
                types["return"], types["download"] = choices
            self.append(Endpoint(method, f"/api/{path}", handler, types, of_workers))
            return handler

        return declare


api = Endpoints()


async def _send(request: web.Request, it: Download, headers: dict[str, str]) -> web.StreamResponse:
    first = await anext(it.chunks)  # Until this has come, a failure can still be a refusal.
    name = quote(re.sub(r"[^\w.-]+", "_", it.name)[-100:])
    headers |= {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
    headers |= {"Content-Type": "text/csv; charset=utf-8", "Cache-Control": "no-store"}
    await (response := web.StreamResponse(headers=headers)).prepare(request)
    try:
        await response.write(first)
        async for chunk in it.chunks:
            await response.write(chunk)
    except (NotReady, ConnectionError):
        if request.transport:
            request.transport.abort()  # Half a download must not look whole.
    return response
