"""Plays a scenario in real time, and stands in for the web services that its example calls."""

import asyncio
import itertools
import json
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress

from aiohttp import web

from app.demo.local.ports import require_free
from app.demo.simulate.links import Links, Targets, TargetUnreachable
from app.demo.simulate.script import Moment, Scenario
from clients.mqtt import heed_cancellation

_FIRST_PAGE_WAIT_S = 40


class Player:
    """Sends a scenario's messages second by second, and serves its web pages."""

    def __init__(self, scenario: Scenario, targets: Targets, say: Callable[[str], None]) -> None:
        self.sent = 0
        self._scenario, self._targets, self._say = scenario, targets, say
        self._start = int(time.time())
        self._second = -scenario.backlog
        self._first_page_served = asyncio.Event()
        self._posts: deque[dict[str, str]] = deque(maxlen=1000)

    @asynccontextmanager
    async def on_stage(self) -> AsyncIterator[None]:
        """Set the scene, and keep the scenario's web services up."""
        for message in self._scenario.setup:
            await Links(self._targets).send(message)
        async with self._serving() if self._scenario.has_services else nullcontext():
            yield

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        address = self._targets.services
        require_free(address.port, "The simulator", "pass --services", address.host)
        application = web.Application()
        application.router.add_get("/received", self._list_posts)
        application.router.add_get("/{path:.*}", self._get)
        application.router.add_post("/{path:.*}", self._post)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *address).start()
            yield
        finally:
            await runner.cleanup()

    async def play(self, seconds: int | None = None) -> None:
        """Send the backlog, and then each second's messages as it comes."""
        await self._wait_for_first_page()
        self._start = int(time.time())
        first = -self._scenario.backlog
        async with aclosing(Links(self._targets)) as links:
            for self._second in (
                itertools.count(first) if seconds is None else range(first, seconds)
            ):
                now = Moment(self._start, self._second)
                await asyncio.sleep(now.epoch - time.time())
                await self._send(links, now)

    async def _send(self, links: Links, now: Moment) -> None:
        try:
            for message in self._scenario.messages(now):
                await links.send(message)
                self.sent += 1
                heed_cancellation()
        except TargetUnreachable as error:
            # At first it means a wrong address. Later, devices just carry on through an outage.
            if now.second <= 0:
                raise
            self._say(str(error))

    async def _wait_for_first_page(self) -> None:
        if self._scenario.first_page:
            if not self._first_page_served.is_set():
                self._say(f"Waiting for an edge to fetch {self._scenario.first_page}")
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_PAGE_WAIT_S):
                    await self._first_page_served.wait()
            await asyncio.sleep(1)  # For the edge to spool it.

    async def _get(self, request: web.Request) -> web.Response:
        if not (page := self._scenario.pages.get(request.path)):
            raise web.HTTPNotFound
        if request.path == self._scenario.first_page:
            self._first_page_served.set()
        return web.Response(body=page(Moment(self._start, self._second), request.query))

    async def _post(self, request: web.Request) -> web.Response:
        body = await request.read()
        self._posts.append({"path": request.path, "body": body.decode(errors="replace")})
        if reply := self._scenario.replies.get(request.path):
            async with aclosing(Links(self._targets)) as links:
                try:
                    for message in reply(body):
                        await links.send(message)
                except TargetUnreachable as error:
                    raise web.HTTPServiceUnavailable(text=str(error)) from None
        else:
            self._say(f"{request.path} was sent: {_title(body)}")
        return web.Response()

    async def _list_posts(self, request: web.Request) -> web.Response:
        return web.json_response(list(self._posts))


def _title(notification: bytes) -> str:
    try:
        return json.dumps(json.loads(notification)["title"], ensure_ascii=False)
    except (ValueError, LookupError, TypeError):
        return f"{len(notification)} bytes"
