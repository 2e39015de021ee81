"""Reaching a server through the proxy that HTTPS_PROXY names, unless NO_PROXY names the server."""

import base64
import ipaddress
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from models.config.base import Address
from models.faults import UserError


class Proxy(NamedTuple):
    """An HTTP proxy, which is asked to CONNECT."""

    address: Address
    has_tls: bool
    headers: dict[str, str]  # Its login, if any.


def proxy_for(server: Address) -> Proxy | None:
    """For an https server."""
    proxies = getproxies_environment()
    if not (url := proxies.get("https")) or _is_exempt(server, proxies):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and parts.hostname:
            has_tls = parts.scheme == "https"
            address = Address(parts.hostname, parts.port or (443 if has_tls else 80))
            login = basic_login(unquote(parts.username or ""), unquote(parts.password or ""))
            return Proxy(address, has_tls, {"Proxy-Authorization": login} if parts.username else {})
    raise UserError("HTTPS_PROXY is not an HTTP proxy's address; write it like http://proxy:3128")


def basic_login(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def _is_exempt(server: Address, proxies: dict[str, str]) -> bool:
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # The standard library knows no ranges, such as 10.0.0.0/8.
            if ipaddress.ip_address(server.host) in ipaddress.ip_network(entry.strip(), False):
                return True
    return bool(proxy_bypass_environment(str(server), proxies))
