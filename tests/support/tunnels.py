"""An HTTP proxy on loopback, of the kind that HTTPS_PROXY names."""

import asyncio
from contextlib import asynccontextmanager, suppress

from tests.support import free_port


@asynccontextmanager
async def tunnels(target_port, login):
    """A proxy that leads to one loopback port. Gives its address, and the requests so far."""
    asked = []

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def accept(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        if login not in asked[-1]:
            writer.write(b"HTTP/1.1 407 Login\r\nContent-Length: 0\r\n\r\n")
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target_port)
        writer.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
        return await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(accept, "127.0.0.1", port := free_port()):
        yield f"127.0.0.1:{port}", asked
