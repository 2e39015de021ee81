"""A bare HTTP server, for the http source and the edge's own metrics."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from edge.listening import BACKLOG, binding, connection_limit
from models.config.base import Address

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_IDLE_S = 75
_LAST_REPLIES_S = 2

_log = logging.getLogger("headwater.edge.http")
# A malformed request gets its 400. aiohttp would also log it, credentials and all.
_log.addFilter(lambda it: not (it.exc_info and isinstance(it.exc_info[1], HttpProcessingError)))


@asynccontextmanager
async def serving(
    handler: Handler, address: Address, setting: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    server = web.Server(
        handler, logger=_log, access_log=None, auto_decompress=False, keepalive_timeout=_IDLE_S
    )
    limit, accepted = connection_limit(), 0

    def accept() -> asyncio.BaseProtocol:
        nonlocal accepted
        accepted += 1
        if accepted % 16 == 0:
            for oldest in server.connections[:-limit]:
                oldest.force_close()
        return server()

    with binding(address, setting):
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(accept, *address, ssl=tls, backlog=BACKLOG)
    try:
        yield
    finally:
        listener.close()
        server.pre_shutdown()
        await server.shutdown(_LAST_REPLIES_S)
