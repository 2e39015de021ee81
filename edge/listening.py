"""What the listeners share."""

import asyncio
import os
import resource
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from clients.tls import tls_context
from edge.handover import KeptSocket, handover
from edge.sources import own_sources
from models.config import Config
from models.config.base import Address
from models.config.sources import Listener, TcpSource
from models.faults import UserError

_BACKLOG = 1024
_WANTED_FILES = 65_536


def server_tls(source: Listener) -> ssl.SSLContext | None:
    return tls_context(source.tls, server=True) if source.tls else None


def connection_limit() -> int:
    """For one listener. It leaves files for the spool, Kafka and the other sources."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    with suppress(ValueError, OSError):
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return min(10_000, soft // 2) if soft > 0 else 10_000


class Port:
    """An address that is listened on, and that stays open through a restart in place."""

    def __init__(self, address: Address, servers: list[asyncio.Server]) -> None:
        self._address, self._servers = address, servers

    @classmethod
    async def open(
        cls, address: Address, setting: str, start: Callable[..., Awaitable[asyncio.Server]]
    ) -> "Port":
        """`start` is like `loop.create_server`, with all but its address given."""
        kept = [{"sock": it.open()} for it in handover.take(str(address))]
        try:
            places = kept or [address._asdict()]
            return cls(address, [await start(**it, backlog=_BACKLOG) for it in places])
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UserError(f"cannot listen on {address}: {cause}; change {setting}") from None

    def close(self) -> None:
        servers, self._servers = self._servers, []
        for server in servers:
            for listening in server.sockets if handover.is_expected else ():
                handover.keep(str(self._address), KeptSocket(listening.fileno()))
            server.close()


def connections_name(source: TcpSource) -> str | None:
    """The name under which its connections are handed over. Those with TLS cannot be."""
    return None if source.tls else f"{source.listen} {source.delimiter!r}"


def handed_over_names(config: Config) -> set[str]:
    """Those of the sockets that an edge with this config can go on with."""
    listeners = [it for it in own_sources(config).values() if isinstance(it, Listener)]
    names = [connections_name(it) for it in listeners if isinstance(it, TcpSource)]
    return set(
        map(str, filter(None, [config.edge.listen, *(it.listen for it in listeners), *names]))
    )
