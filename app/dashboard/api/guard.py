"""Who may ask: Host and Origin checks, the token, and the headers that confine the page."""

import base64
import hmac
import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from app.dashboard.api.answers import refusal
from app.dashboard.api.pages import inline_script_hash, is_file
from models.config.system import Web

# Probes and load balancers carry no token, and these tell nothing about the fleet.
_OPEN_PATHS = ("/healthz", "/readyz")
# A page can send this to another origin only if that agrees beforehand, which we never do.
_PAGE_HEADER = "Headwater-Page"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Headwater", charset="UTF-8"'}


def guard(settings: Web) -> Middleware:
    token = settings.token.get_secret_value() if settings.token else ""
    proxies = {_host_name(name) for name in settings.hosts}
    names = {"localhost", settings.listen.host.lower(), *proxies}
    if not settings.listen.is_loopback:
        names.add(socket.gethostname().lower())

    def is_ours(host: str | None) -> bool:
        """A web page can point a name of its own at us, but never an address."""
        try:
            address = ipaddress.ip_address(host or "")
        except ValueError:
            return host is not None and host in names
        return address.is_loopback or not settings.listen.is_loopback or host in names

    def origin_problem(request: web.Request, origin: str, host: str) -> str | None:
        scheme, _, authority = origin.partition("://")
        name = _host_name(authority) if scheme in ("http", "https") else None
        if name and request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin":
            if authority.lower() == host.lower():
                return None
            # A proxy has changed the Host, or dropped its port.
            if not is_ours(name):
                return f"pages at {name} may not use this API; if that is a proxy, {_add(name)}"
            if _PAGE_HEADER in request.headers or (name in proxies and name != _host_name(host)):
                return None
        return "pages from other origins may not use this API"

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get(hdrs.HOST, "localhost")
        if not is_ours(name := _host_name(host)):
            return refusal(403, f"this server is not known by that name; {_add(name or 'it')}")
        # The page's files tell nothing, and must load if it is to say what is wrong.
        origin = None if is_file(request) else request.headers.get(hdrs.ORIGIN)
        if origin is not None and (problem := origin_problem(request, origin, host)):
            return refusal(403, problem)
        if token and request.path not in _OPEN_PATHS and not _carries(request, token):
            problem = "send web.token as a Bearer token, or as the password of any user"
            return refusal(401, problem, _CHALLENGE)
        return await handler(request)

    return check


def safe_headers(settings: Web) -> dict[str, str]:
    tiles = urlsplit(settings.tiles or "")
    tile_origin = f" {tiles.scheme}://{tiles.netloc}" if tiles.netloc else ""
    policy = (
        f"default-src 'none'; script-src 'self' '{inline_script_hash()}'; style-src 'self'; "
        f"connect-src 'self'; img-src 'self'{tile_origin}; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "strict-origin",
    }


def _host_name(authority: str) -> str | None:
    try:
        parts = urlsplit(f"//{authority}")
    except ValueError:
        return None
    return parts.hostname if parts.netloc == authority and "@" not in authority else None


def _add(name: str) -> str:
    return f"add {name} to web.hosts"


def _carries(request: web.Request, token: str) -> bool:
    scheme, _, credentials = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    given = credentials.encode(errors="replace") if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(credentials).partition(b":")[2]
    return hmac.compare_digest(given, token.encode())
