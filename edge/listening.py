"""What the listeners share."""

import os
import resource
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from clients.tls import tls_context
from models.config.base import Address
from models.config.sources import Listener
from models.faults import UserError

BACKLOG = 1024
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


@contextmanager
def binding(address: Address, setting: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"cannot listen on {address}: {cause}; change {setting}") from None
