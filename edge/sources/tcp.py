"""Lines over TCP. Nothing is acknowledged, so a sender is made to wait only for a moment."""

import asyncio
import re
import socket
from contextlib import suppress
from functools import partial
from typing import cast

from edge.handover import KeptSocket, handover
from edge.line import SourcePort
from edge.listening import Port, connection_limit, connections_name, server_tls
from edge.sources.framing import Framer, Overlong
from models.config.sources import TcpSource

_UNFINISHED_BYTES = 8 * 2**20  # For all connections together, beyond one message's limit.
_QUIET_S, _LAST_READS = 0.05, 40
# Any web page can make a browser send this to a port on its own machine.
_HTTP_REQUEST = re.compile(rb"(GET|HEAD|OPTIONS|POST|PUT) /\S* HTTP/1\.[01]\r\n")


async def run(source: TcpSource, line: SourcePort) -> None:
    listener, loop = _Listener(source, line), asyncio.get_running_loop()
    start = partial(loop.create_server, lambda: _Connection(listener), ssl=server_tls(source))
    server = await Port.open(source.listen, f"sources.{line.name}.listen", start)
    line.up()
    name = connections_name(source)
    try:
        if name:
            await listener.take_over(name)
        await listener.resume_forever()
    finally:
        if name and handover.is_expected:
            server.close()
            await asyncio.sleep(_QUIET_S)  # For those that have only just been accepted.
            for connection in list(listener.connections):
                connection.hand_over(name)
        resuming = asyncio.create_task(listener.resume_forever())
        await listener.read_what_has_arrived()
        resuming.cancel()
        server.close()
        for connection in list(listener.connections):
            connection.drop("the edge was stopped")


class _Listener:
    """What a `tcp` source's connections share: a read buffer, and limits on count and memory."""

    def __init__(self, source: TcpSource, line: SourcePort) -> None:
        self.line = line
        self.source = source
        self.limit = min(source.max_size, line.max_bytes)
        self.buffer = memoryview(bytearray(line.batch_bytes))  # Shared, so an idle one is free.
        self.connections: dict[_Connection, None] = {}  # The longest idle comes first.
        self.unfinished_bytes = 0
        self._max_connections = connection_limit()
        self._paused: asyncio.Queue[_Connection] = asyncio.Queue()

    async def take_over(self, name: str) -> None:
        """Go on with the connections that were open before a restart in place."""
        connect = asyncio.get_running_loop().connect_accepted_socket
        kept = [connect(partial(_Connection, self, it), it.open()) for it in handover.take(name)]
        await asyncio.gather(*kept, return_exceptions=True)  # Some have been reset meanwhile.

    def admit(self, connection: "_Connection") -> None:
        if len(self.connections) >= self._max_connections:
            next(iter(self.connections)).drop("there were too many connections")
        self.connections[connection] = None

    def after_read(self, connection: "_Connection") -> None:
        self.connections[connection] = self.connections.pop(connection)
        while self.unfinished_bytes > self.limit + _UNFINISHED_BYTES:
            largest = max(self.connections, key=lambda each: each.held)
            largest.abandon("too many long messages were unfinished at once")
        if not self.line.keeps_up:
            connection.transport.pause_reading()
            self._paused.put_nowait(connection)

    async def resume_forever(self) -> None:
        """One at a time and in turn, so that no sender starves and memory stays bounded."""
        while True:
            await self.line.catch_up()
            connection = await self._paused.get()
            try:
                await self.line.catch_up()
            finally:
                if not connection.transport.is_closing():
                    connection.transport.resume_reading()
            await asyncio.sleep(0)

    async def read_what_has_arrived(self) -> None:
        """The kernel has acknowledged those bytes, and their senders will not repeat them."""
        for _ in range(_LAST_READS):
            before = self.line.messages
            await asyncio.sleep(_QUIET_S)
            if self.line.messages == before and self.line.keeps_up:
                return


class _Connection(asyncio.BufferedProtocol):
    """One sender's TCP connection, whose bytes are cut into messages for the spool."""

    transport: asyncio.Transport

    def __init__(self, listener: _Listener, kept: KeptSocket | None = None) -> None:
        self.held = 0
        self._listener = listener
        self._line = listener.line
        delimiter = listener.source.delimiter
        is_skipping = bool(kept and kept.is_skipping)
        self._framer = Framer(
            delimiter.encode() if delimiter else None, listener.limit, is_skipping
        )
        self._unfinished = kept.unfinished if kept else b""
        self._peer: str | None = None
        self._is_new = not kept

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._peer = (transport.get_extra_info("peername") or [None])[0]
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._listener.admit(self)
        self._put(self._framer.feed(self._unfinished))
        self._unfinished = b""

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._listener.buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self not in self._listener.connections:
            return
        data = bytes(self._listener.buffer[:nbytes])
        if self._is_new and _HTTP_REQUEST.match(data):
            self._line.note_refusal("this is HTTP; send it to a source of type http", self._peer)
            self.drop("")
            return
        self._is_new = False
        self._put(self._framer.feed(data))
        self._listener.after_read(self)

    def eof_received(self) -> None:
        self._put(self._framer.finish())

    def connection_lost(self, exc: Exception | None) -> None:
        self.abandon("the connection broke")
        self._listener.connections.pop(self, None)

    def hand_over(self, name: str) -> None:
        if self.transport.is_closing():
            return
        descriptor, framer = self.transport.get_extra_info("socket").fileno(), self._framer
        with suppress(OSError):  # With no descriptor to spare, it is dropped as at any stop.
            handover.keep(name, KeptSocket(descriptor, framer.unfinished, framer.is_skipping))
            framer.abandon()
            self.drop("")

    def drop(self, why: str) -> None:
        self.abandon(why)
        self._listener.connections.pop(self, None)
        self.transport.abort()

    def abandon(self, why: str) -> None:
        """Half a line can read as a whole one with another value, so it is never passed on."""
        if (start := self._framer.abandon()).strip():
            reason = f"only the start of this message arrived: {why}"
            self._line.offer([self._line.refusal(reason, start, peer=self._peer)])
        self._put([])

    def _put(self, frames: list[bytes | Overlong]) -> None:
        held = 0 if self._framer.is_skipping else self._framer.held
        self._listener.unfinished_bytes += held - self.held
        self.held = held
        line, peer, max_size = self._line, self._peer, self._listener.source.max_size
        if frames:
            line.offer([
                line.message(frame, None, peer)
                if isinstance(frame, bytes)
                else line.refusal(line.too_large(None, max_size), frame.start, peer=peer)
                for frame in frames
            ])  # fmt: skip
