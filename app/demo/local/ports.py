"""Finding free ports, and saying so when one is taken."""

import random
import socket
from contextlib import suppress

from models.faults import UserError

LOOPBACK = "127.0.0.1"

# Below the range from which the system numbers outgoing connections, which would steal ours.
_CANDIDATES = range(20_000, 32_000)
_claims: list[socket.socket] = []


def free_port(preferred: int | None = None) -> int:
    """A free TCP port, which no other caller in any process gets while this process lives."""
    others = random.SystemRandom().sample(_CANDIDATES, 500)
    for port in [preferred, *others] if preferred else others:
        # Holding the UDP port of the same number is the claim.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError):
            claim.bind((LOOPBACK, port))
            socket.create_server((LOOPBACK, port)).close()
            _claims.append(claim)
            return port
        claim.close()
    raise UserError(f"no port is free from {_CANDIDATES.start} to {_CANDIDATES.stop}")


def require_free(port: int, user: str, remedy: str, host: str = LOOPBACK) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise UserError(f"{user} cannot listen on {host}:{port}: {cause}; {remedy}") from None


def is_listening(port: int, host: str = LOOPBACK) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False
