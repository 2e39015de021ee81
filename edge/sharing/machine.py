"""A claim among the edges of one machine. It needs no uplink, and ends when its process does.

It is a socket in Linux's abstract namespace, which reaches exactly as far as loopback does.
"""

import asyncio
import errno
import socket
from contextlib import suppress

from msgspec import DecodeError, msgpack

from edge.sharing.places import SourceClaim

_ANSWER_S = 2
_LONGEST_ANSWER = 4096
UNNAMED = SourceClaim("on this machine", "", 0)


class MachineClaim:
    """A lock on one source among a machine's edges, which tells the others who holds it."""

    def __init__(self, place: str) -> None:
        self._address = f"\0headwater/{place}"
        self._server: asyncio.Server | None = None

    async def holder(self) -> SourceClaim | None:
        """The other edge that has it, if any."""
        if self._server:
            return None
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            try:
                connection.connect(self._address)
            except BlockingIOError:  # It has been paused for so long that its queue is full.
                return UNNAMED
            except OSError:
                return None
            with suppress(OSError, DecodeError):
                async with asyncio.timeout(_ANSWER_S):
                    answer = await asyncio.get_running_loop().sock_recv(connection, _LONGEST_ANSWER)
                return msgpack.decode(answer, type=SourceClaim)
            return UNNAMED

    async def take(self, reader: SourceClaim) -> bool:
        """False if another edge was quicker. A system with no such sockets has no rivals."""

        def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write(msgpack.encode(reader))
            writer.close()

        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(self._address)
        except OSError as error:
            listener.close()
            return error.errno != errno.EADDRINUSE
        self._server = await asyncio.start_unix_server(answer, sock=listener)
        return True

    def release(self) -> None:
        if self._server:
            self._server.close()
        self._server = None
