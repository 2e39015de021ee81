"""An HTTP server for the http source and the edge's metrics. aiohttp's would add 12 MB."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import h11

from edge.handover import handover
from edge.listening import Port, connection_limit
from models.config.base import Address

_READ_BYTES = 64 * 2**10
_IDLE_S = 75
_LINGER_S = 10
_FIRST_REQUEST_S = 0.3
_LAST_REPLIES_S = 2


class HttpResponse(NamedTuple):
    """What a handler answers with. The body is whole, never streamed."""

    status: int
    body: bytes = b""
    headers: Mapping[str, str] = {}
    media_type: str = "text/plain; charset=utf-8"


class HttpRequest:
    """A request's parsed head. Its body is read only when `chunks` is iterated."""

    def __init__(self, head: h11.Request, connection: "_Connection") -> None:
        target, _, query = head.target.decode(errors="replace").partition("?")
        self.method = head.method.decode()
        self.path = unquote(target if target.startswith("/") else urlsplit(target).path)
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        # Their names are in lower case.
        self.headers = {name.decode(): it.decode(errors="replace") for name, it in head.headers}
        self.peer = connection.peer
        self.chunks = connection.body


Handler = Callable[[HttpRequest], Awaitable[HttpResponse]]


@asynccontextmanager
async def serving(
    handler: Handler, address: Address, setting: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    connections: dict[_Connection, None] = {}  # The longest idle comes first.
    limit = connection_limit()

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= limit:
            del connections[idlest := next(iter(connections))]
            idlest.abort()
        connection = _Connection(reader, writer)
        try:
            connections[connection] = None
            while await connection.answer_one(handler) and connection in connections:
                connections[connection] = connections.pop(connection)
        except (OSError, asyncio.CancelledError):
            connection.abort()
        finally:
            connections.pop(connection, None)
            writer.close()

    server = await Port.open(address, setting, partial(asyncio.start_server, accept, ssl=tls))
    try:
        yield
    finally:
        server.close()
        if handover.is_expected:  # A device that has just connected may never try again.
            for each in connections:
                each.is_last = True
            await asyncio.sleep(_FIRST_REQUEST_S)
        # What is being stored must be answered, or its sender would repeat it.
        if answering := [each.task for each in connections if each.finish()]:
            await asyncio.wait(answering, timeout=_LAST_REPLIES_S)
        for each in list(connections):
            each.task.cancel()


class _Connection:
    """One client's HTTP/1.1 connection, whose requests are answered one at a time."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.peer: str | None = (writer.get_extra_info("peername") or [None])[0]
        self.task: Any = asyncio.current_task()
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER)
        self.is_last = False

    def abort(self) -> None:
        self._writer.transport.abort()

    def finish(self) -> bool:
        """Take no further request. Returns whether one is being answered now."""
        self.is_last = True
        if is_idle := self._http.our_state is h11.IDLE:
            self._writer.close()
        return not is_idle

    async def answer_one(self, handler: Handler) -> bool:
        """Returns whether the connection can take another request."""
        if not await self._await_request():
            return False
        head = None
        try:
            if not isinstance(head := await self._next_event(), h11.Request):
                return False
            reply = await handler(HttpRequest(head, self))
        except (h11.RemoteProtocolError, ValueError):
            reply = HttpResponse(400, b"this is not a whole HTTP request, with a Host header\n")
        with suppress(h11.RemoteProtocolError):
            if self._http.their_state is h11.SEND_BODY:
                self._http.next_event()  # The end of a request that has no body.
        was_read = self._http.their_state in (h11.DONE, h11.MUST_CLOSE)
        is_head = isinstance(head, h11.Request) and head.method == b"HEAD"
        await self._send(reply, is_head, closing=self.is_last or not was_read)
        if not was_read:
            await self._linger()
        return self._http.our_state is h11.DONE and not self.is_last

    async def body(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)

    async def _await_request(self) -> bool:
        """Skips the newline that many devices print after a body, and that h11 would refuse."""
        data, _ = self._http.trailing_data
        self._http = h11.Connection(h11.SERVER)
        async with asyncio.timeout(_IDLE_S):
            while not (data := data.lstrip(b"\r\n")):
                if not (data := await self._reader.read(_READ_BYTES)):
                    return False
        self._http.receive_data(data)
        return True

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(_IDLE_S):
                self._http.receive_data(await self._reader.read(_READ_BYTES))
        return event

    async def _send(self, reply: HttpResponse, is_head: bool, closing: bool) -> None:
        headers = {"Content-Type": reply.media_type, "Content-Length": str(len(reply.body))}
        headers |= {**reply.headers, **({"Connection": "close"} if closing else {})}
        reason = HTTPStatus(reply.status).phrase
        head = h11.Response(status_code=reply.status, headers=list(headers.items()), reason=reason)
        self._write(head, h11.Data(b"" if is_head else reply.body), h11.EndOfMessage())
        async with asyncio.timeout(_IDLE_S):
            await self._writer.drain()

    def _write(self, *events: h11.Event) -> None:
        data = b"".join(self._http.send(event) or b"" for event in events)
        if not self._writer.is_closing():
            self._writer.write(data)

    async def _linger(self) -> None:
        """Closing on unread bytes resets the connection, and the sender never sees our answer."""
        async with asyncio.timeout(_LINGER_S):
            while await self._reader.read(_READ_BYTES):
                pass
