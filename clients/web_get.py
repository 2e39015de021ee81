"""One bounded GET. Its errors never quote the URL, which may hold a secret.

It is the standard library's, as importing aiohttp would cost an edge some 12 MB.
"""

import asyncio
import functools
import gzip
import io
import ssl
import time
import zlib
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPResponse, HTTPSConnection
from typing import NamedTuple

from pydantic import SecretStr
from yarl import URL

from clients.proxies import Proxy, basic_login, proxy_for
from clients.threads import in_own_thread
from models.config.base import Address
from models.faults import UserError

REDIRECTS = (301, 302, 303, 307, 308)
MAX_REDIRECTS = 5
_USUAL_HEADERS = {"User-Agent": "Headwater", "Accept": "*/*", "Accept-Encoding": "gzip"}

_public_tls = functools.cache(ssl.create_default_context)


class Reply(NamedTuple):
    """The response to a GET, of any status."""

    status: int
    headers: HTTPMessage
    body: bytes  # One that is over the limit is cut soon after it.


class NoReply(Exception):
    """A GET gave no usable response. The text says why, without the URL."""


def tunnel_for(url: URL) -> Proxy | None:
    """The proxy that a request must pass, if any. Only https goes through one."""
    if url.scheme != "https":
        return None
    try:
        proxy = proxy_for(Address(url.raw_host or "", url.port or 443))
    except UserError as error:
        raise NoReply(str(error)) from None
    if proxy and proxy.has_tls:
        raise NoReply("polls need a proxy whose address in HTTPS_PROXY starts with http://")
    return proxy


def login_in(url: URL) -> str | None:
    """The Authorization header for the user and password that a URL holds, if it does."""
    return basic_login(url.user or "", url.password or "") if url.user or url.password else None


class Getter(NamedTuple):
    """Makes GET requests with fixed headers, TLS settings, timeout and size limit."""

    secret_headers: Mapping[str, SecretStr]
    tls: ssl.SSLContext | None
    timeout_ms: int
    max_bytes: int

    async def follow(self, url: URL, headers: Mapping[str, str] = {}) -> Reply:
        """`get`, through redirects. The secret headers never reach another origin."""
        getter = self
        for _ in range(MAX_REDIRECTS + 1):
            reply = await getter.get(url, headers)
            if reply.status not in REDIRECTS or "Location" not in reply.headers:
                return reply
            try:
                left, url = url.origin(), url.join(URL(reply.headers["Location"]))
                if url.origin() != left:
                    getter = self._replace(secret_headers={})
            except ValueError:
                raise NoReply("it redirects to something that is not a URL") from None
        raise NoReply(f"it redirects more than {MAX_REDIRECTS} times")

    async def get(self, url: URL, headers: Mapping[str, str] = {}) -> Reply:
        try:
            async with asyncio.timeout(self.timeout_ms / 1000):
                return await in_own_thread(self._exchange, url, headers)
        except TimeoutError:
            raise NoReply("it did not answer in time") from None
        except (HTTPException, OSError, ValueError, EOFError, zlib.error) as error:
            raise NoReply(f"the request failed ({type(error).__name__})") from None

    def _exchange(self, url: URL, headers: Mapping[str, str]) -> Reply:
        deadline = time.monotonic() + self.timeout_ms / 1000
        with closing(self._connect(url)) as connection:
            connection.request("GET", url.raw_path_qs, headers=self._headers(url, headers))
            with connection.getresponse() as response:
                return Reply(response.status, response.headers, self._read(response, deadline))

    def _connect(self, url: URL) -> HTTPConnection:
        host, timeout = url.raw_host, self.timeout_ms / 1000
        if url.scheme not in ("http", "https") or not host:
            raise NoReply("its address does not start with http:// or https://")
        proxy = tunnel_for(url)
        first_hop = proxy.address if proxy else (host, url.port)
        connection = (
            HTTPSConnection(*first_hop, timeout=timeout, context=self.tls or _public_tls())
            if url.scheme == "https"
            else HTTPConnection(*first_hop, timeout)
        )
        if proxy:
            connection.set_tunnel(host, url.port, proxy.headers)
        try:
            connection.connect()
        except TimeoutError:
            raise
        except ssl.SSLCertVerificationError:
            raise NoReply("its certificate is not trusted; check `tls.ca`") from None
        except OSError:
            way = f" through the proxy {proxy.address} of HTTPS_PROXY" if proxy else ""
            raise NoReply(f"cannot connect to {url.host}:{url.port}{way}") from None
        return connection

    def _headers(self, url: URL, given: Mapping[str, str]) -> dict[str, bytes]:
        headers = {**_USUAL_HEADERS, **given}
        if login := login_in(url):
            headers["Authorization"] = login
        headers |= {name: it.get_secret_value() for name, it in self.secret_headers.items()}
        # Of two that differ only in case, the later is sent.
        return dict({n.lower(): (n, it.strip().encode()) for n, it in headers.items()}.values())

    def _read(self, response: HTTPResponse, deadline: float) -> bytes:
        body = io.BytesIO()
        while body.write(response.read1(2**16)):
            if body.tell() > self.max_bytes:
                return body.getvalue()
            if time.monotonic() > deadline:
                raise TimeoutError
        if response.length:
            raise NoReply("its answer was cut short")
        if response.headers.get("Content-Encoding", "").lower() != "gzip":
            return body.getvalue()
        body.seek(0)
        return gzip.GzipFile(fileobj=body).read(self.max_bytes + 1)
