"""The worker's side of the API: it starts the views' process, and passes requests on to it.

The worker opens the process's socket, on loopback, so requests queue there while it starts.
"""

import asyncio
import logging
import os
import re
import secrets
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
import msgspec
from aiohttp import hdrs, web
from msgspec import Struct
from yarl import URL

from app.dashboard.api.answers import PAGE_HEADER
from app.dashboard.store.database import files_of
from app.dashboard.store.errors import BadRequest, NotReady
from app.project import Project
from clients.cancelling import cancel
from models.history import Parts

log = logging.getLogger("headwater")

NOT_WANTED = 3  # The exit code of a process that was only to go on with a store, and found none.
LONGEST_URL = 2**20
DEFAULT_FOLDER = Path(".headwater", "views")
_SILENCE_S = 180  # A process that sends nothing of an answer for so long is started again.
_STEADY_S, _LONGEST_REST_S = 60, 30
_TARGET = re.compile(rb"/api/[!-~]*")
_OWN_HEADERS = {"Connection", "Date", "Server", "Transfer-Encoding"}
_STOPPED = "the views' process has stopped, and is being started again; the worker's log says why"


class Launch(Struct):
    """What the views' process is told, on its standard input."""

    worker: int
    socket: int
    token: str
    folder: str
    name: str
    is_asked_for: bool
    file: str
    config: bytes
    partitions: int
    parts: Parts


class ViewsProcess:
    """Runs that process from the first request on, or from the start if it has run here before."""

    def __init__(self, project: Project, is_ready: Callable[[], bool]) -> None:
        self._project, self._is_ready = project, is_ready
        self._folder = project.config.web.store or DEFAULT_FOLDER.absolute()
        self._token = secrets.token_hex(16)
        self._asked, self._listening = asyncio.Event(), asyncio.Event()
        self._child: asyncio.subprocess.Process | None = None
        self._launch: Launch | None = None
        self._port = 0
        self._session: aiohttp.ClientSession | None = None
        self._keeping: list[asyncio.Task[None]] = []

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", r"/api/{rest:[\s\S]*}", self._forward)]

    async def start(self, _: web.Application) -> None:
        self._keeping.append(asyncio.create_task(self._keep_running()))

    async def close(self, _: web.Application) -> None:
        await cancel(self._keeping)
        if self._session:
            await self._session.close()

    async def _keep_running(self) -> None:
        has_run = False
        with suppress(OSError):
            has_run = next(files_of(self._folder, self._project.config.name)).exists()
        while has_run and not (self._asked.is_set() or self._is_ready()):
            await asyncio.sleep(0.1)
        rest_s = 0.0
        while True:
            if not has_run:
                await self._asked.wait()
            began = time.monotonic()
            try:
                code: object = await self._run()
            except OSError as error:
                code = error
            has_run = code != NOT_WANTED
            if has_run and self._is_current():
                log.warning("the views' process has stopped (%s); starting it again", code)
                rest_s *= time.monotonic() - began < _STEADY_S
                await asyncio.sleep(rest_s)
                rest_s = min(2 * rest_s + 0.5, _LONGEST_REST_S)

    async def _run(self) -> int:
        config, document = self._project.config, self._project.loaded.document
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._launch = Launch(
                *(os.getpid(), listener.fileno(), self._token, str(self._folder), config.name),
                *(self._asked.is_set(), str(document.file), document.content),
                *(config.kafka.partitions, self._project.rules.identities.parts),
            )
            self._port = listener.getsockname()[1]
            self._child = child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "app.dashboard.api.process"),
                stdin=asyncio.subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # Ctrl-C is for the worker, which then ends it.
            )
        try:
            assert child.stdin
            child.stdin.write(msgspec.json.encode(self._launch) + b"\n")
            self._listening.set()
            return await child.wait()
        finally:
            self._kill()
            await child.wait()

    def _is_current(self) -> bool:
        """A worker serves its pages before it has learnt what was renamed."""
        ours, theirs = self._project.rules.identities.parts, self._launch and self._launch.parts
        return theirs is None or ours is theirs or ours == theirs

    def _kill(self) -> None:
        self._listening.clear()
        if self._child and self._child.returncode is None:
            with suppress(ProcessLookupError):
                self._child.kill()

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        method, target, body = request.method, request.rel_url.raw_path_qs, await request.read()
        if (method, request.path) == ("POST", "/api/get"):
            if not _TARGET.fullmatch(body):
                raise BadRequest("the body must be a percent-encoded URL that begins with /api/")
            method, target, body = "GET", body.decode(), b""
        self._asked.set()
        if not self._is_current():
            self._kill()
        try:
            await asyncio.wait_for(self._listening.wait(), 5)
        except TimeoutError:
            raise NotReady(_STOPPED) from None
        timeout = aiohttp.ClientTimeout(sock_read=_SILENCE_S)
        self._session = self._session or aiohttp.ClientSession(
            timeout=timeout, headers={hdrs.AUTHORIZATION: f"Bearer {self._token}"}
        )
        url, answer = URL(f"http://127.0.0.1:{self._port}{target}", encoded=True), None
        passed = {PAGE_HEADER: "1"} if PAGE_HEADER in request.headers else {}
        try:
            async with self._session.request(
                method, url, data=body or None, headers=passed
            ) as reply:
                headers = {
                    name: it for name, it in reply.headers.items() if name not in _OWN_HEADERS
                }
                if reply.content_length is not None:
                    return web.Response(
                        status=reply.status, headers=headers, body=await reply.read()
                    )
                answer = web.StreamResponse(status=reply.status, headers=headers)
                await answer.prepare(request)
                async for chunk in reply.content.iter_any():
                    await answer.write(chunk)
        except (aiohttp.ClientError, ConnectionError) as error:
            if isinstance(error, aiohttp.ServerTimeoutError):
                self._kill()
            if answer is None:
                raise NotReady(_STOPPED) from None
            if request.transport:
                request.transport.abort()  # Half a download must not look whole.
        return answer
