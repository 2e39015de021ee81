"""One HTTP/1.1 connection whose requests are pipelined, which aiohttp and httpx cannot do."""

import asyncio
import os
import ssl
from typing import NamedTuple

import h11

from clients.proxies import Proxy
from models.config.base import Address
from models.faults import UserError

_MOST_BYTES = 64 * 2**10  # Of an answer. A receipt is far shorter.


class Answer(NamedTuple):
    """A response, of any status."""

    status: int
    body: bytes
    is_last: bool  # The server will answer no more on this connection.


class PipelinedConnection:
    """Writes requests at once, and reads their answers in turn."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._unread = b""

    @classmethod
    async def open(
        cls, server: Address, tls: ssl.SSLContext | None, proxy: Proxy | None
    ) -> "PipelinedConnection":
        if not (proxy and tls):
            return await cls._open(server, tls)
        proxy_tls = ssl.create_default_context() if proxy.has_tls else None
        try:
            tunnel = await cls._open(proxy.address, proxy_tls)
        except OSError as error:
            cause = f"{cause_of(error)}; check HTTPS_PROXY"
            raise UserError(f"cannot reach the proxy at {proxy.address}: {cause}") from None
        try:
            await tunnel.lead_to(server, tls, proxy)
        except BaseException:
            tunnel.close()
            raise
        return tunnel

    @classmethod
    async def _open(cls, server: Address, tls: ssl.SSLContext | None) -> "PipelinedConnection":
        return cls(*await asyncio.open_connection(*server, ssl=tls))

    async def lead_to(self, server: Address, tls: ssl.SSLContext, proxy: Proxy) -> None:
        target = f"{Address(server.host.encode('idna').decode(), server.port)}"
        headers = [("Host", target), *proxy.headers.items()]
        self.write(head := h11.Request(method="CONNECT", target=target, headers=headers))
        if not 200 <= (status := (await self.read(head)).status) < 300:
            remedy = "check its login in HTTPS_PROXY" if status == 407 else "check HTTPS_PROXY"
            raise UserError(
                f"the proxy at {proxy.address} answers {status} when asked for {server}; "
                f"{remedy}, and that it allows that port"
            )
        await self._writer.start_tls(tls, server_hostname=server.host)

    def write(self, head: h11.Request, body: bytes = b"") -> None:
        """In one piece, so that a small request is one packet. `read` tells of any failure."""
        if not self._writer.is_closing():
            self._writer.write((h11.Connection(h11.CLIENT).send(head) or b"") + body)

    async def read(self, head: h11.Request) -> Answer:
        """The answer to the oldest request, which had such a head. Raises OSError."""
        http = h11.Connection(h11.CLIENT)  # It knows of one request at a time.
        http.send(head)
        if self._unread:
            http.receive_data(self._unread)
        status, body = 0, b""
        while len(body) < _MOST_BYTES:
            event = await self._next_event(http)
            if isinstance(event, h11.Response):
                status = event.status_code
            elif isinstance(event, h11.Data):
                body += event.data
            if isinstance(event, h11.EndOfMessage) or (status and head.method == b"CONNECT"):
                break
        self._unread = http.trailing_data[0]
        return Answer(status, body, is_last=http.their_state is not h11.DONE)

    async def _next_event(self, http: h11.Connection) -> object:
        try:
            while (event := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await self._reader.read(_MOST_BYTES))
        except h11.RemoteProtocolError:
            if http.trailing_data[1]:
                raise ConnectionError("it closed the connection") from None
            raise ConnectionError("what answers there does not speak HTTP") from None
        return event

    def close(self) -> None:
        self._writer.transport.abort()


def cause_of(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason or error})"
    if error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return str(error.strerror or error) or "no answer"
