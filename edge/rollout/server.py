"""The client of a config's web server. Its calls block, and its errors never quote the URL.

A poll that finds nothing new must be cheap on a metered link. So the connection is kept open, a
TLS session is resumed where it cannot be, and each answer says about how many bytes it cost.
"""

import hashlib
import ssl
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import IO, NamedTuple

from msgspec import Struct
from yarl import URL

from clients.web_get import MAX_REDIRECTS, REDIRECTS, NoReply, login_in, tunnel_for
from models.config.base import Address

_SILENCE_S = 20
_SLOWEST_BYTES_A_SECOND = 1000
_ERROR_PAGE_BYTES = 2**14  # A longer one is not worth reading to keep the connection.
# A store that may not be listed answers 403 for what it lacks.
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE, HTTPStatus.FORBIDDEN)
# On the wire, with the packets' own headers. From OpenSSL 3.5, a handshake has post-quantum keys.
_REQUEST_BYTES, _CONNECTION_BYTES, _TUNNEL_BYTES, _CERTIFICATES_BYTES = 330, 380, 400, 5000
_HANDSHAKE_BYTES = 1400 + 2300 * (ssl.OPENSSL_VERSION_INFO[:2] >= (3, 5))


class ServedFile(Struct, frozen=True):
    """A file as the server last sent it, with what lets us ask whether it has changed."""

    digest: str
    size: int
    etag: str | None = None
    modified: str | None = None
    # Written in the second in which it was sent, so a further edit might change neither of those.
    is_fresh: bool = False


class Absent(NoReply):
    """The server does not have a file, or will not give it."""


class TooLarge(Exception):
    """A file is over its limit."""


class Access(NamedTuple):
    """The config's address, and what it takes to be let in."""

    url: URL
    token: str | None = None
    tls: ssl.SSLContext | None = None


def is_private(url: URL) -> bool:
    """Whether nobody on the way could read or change what is fetched from it."""
    is_local = url.scheme == "http" and Address(url.host or "", 0).is_loopback
    return bool(url.host) and (url.scheme == "https" or is_local)


class ConfigServer:
    """Fetches the files beside a config, each only if it has changed."""

    def __init__(self, access: Access) -> None:
        self.wire_bytes = 0  # All that its requests have cost, but for the files themselves.
        self._access = access
        self._connections: dict[URL, _Connection] = {}
        self._answers_head = True

    def fetch(self, url: URL, known: ServedFile | None, to: IO[bytes], limit: int) -> ServedFile:
        """Returns `known` itself, and writes nothing, if the server says that it still holds."""
        try:
            return self._fetch(url, known, to, limit)
        except (Absent, _BadStatus):
            raise
        except BaseException as error:
            self._close()
            if isinstance(error, HTTPException | ValueError | ssl.SSLError | ConnectionError):
                raise NoReply(f"the request failed ({type(error).__name__})") from None
            if isinstance(error, TimeoutError):
                raise NoReply("it did not answer in time") from None
            raise

    def _fetch(self, url: URL, known: ServedFile | None, to: IO[bytes], limit: int) -> ServedFile:
        conditions = {}
        if known and not known.is_fresh:
            if known.etag:
                conditions["If-None-Match"] = known.etag
            elif known.modified:
                # If-Modified-Since would miss an older file that is put back.
                if self._answers_head and self._is_unchanged(url, known):
                    return known
                if not self._answers_head:
                    conditions["If-Modified-Since"] = known.modified
        with self._follow("GET", url, conditions) as response:
            if response.status == HTTPStatus.OK:
                if not _copy(response, to, limit):
                    self._resume(url, response.getheader("ETag"), to, limit)
                return _served(response, to)
            self._discard(response)
            if response.status == HTTPStatus.NOT_MODIFIED and known and conditions:
                return known
            kind = Absent if response.status in _ABSENT else _BadStatus
            hint = "; check HEADWATER_CONFIG_TOKEN" if response.status in (401, 403) else ""
            raise kind(f"it answered with status {response.status}{hint}")

    def _resume(self, url: URL, etag: str | None, to: IO[bytes], limit: int) -> None:
        """A model may outlast a mobile connection. Go on for as long as each try gets further."""
        start = 0
        while etag and to.tell() > start:
            self._close()
            rest = {"Range": f"bytes={(start := to.tell())}-", "If-Range": etag}
            with self._follow("GET", url, rest) as response:
                if not response.getheader("Content-Range", "").startswith(f"bytes {start}-"):
                    break
                if _copy(response, to, limit):
                    return
        raise NoReply("its answer was cut short")

    def _close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _is_unchanged(self, url: URL, known: ServedFile) -> bool:
        with self._follow("HEAD", url, {}) as response:
            self._discard(response)
        self._answers_head = response.status not in (405, 501)
        size = response.getheader("Content-Length", str(known.size))
        found = response.status, response.getheader("Last-Modified"), size
        return found == (HTTPStatus.OK, known.modified, str(known.size))

    def _follow(self, method: str, url: URL, conditions: Mapping[str, str]) -> HTTPResponse:
        for _ in range(MAX_REDIRECTS + 1):
            response = self._request(method, url, conditions)
            if response.status not in REDIRECTS or not (place := response.getheader("Location")):
                return response
            with response:
                self._discard(response)
            left, url = url, url.join(URL(place, encoded=True))
            if not is_private(url) or (left.scheme, url.scheme) == ("https", "http"):
                raise NoReply("it redirects to an address that is not https")
        raise NoReply(f"it redirects more than {MAX_REDIRECTS} times")

    def _request(self, method: str, url: URL, conditions: Mapping[str, str]) -> HTTPResponse:
        origin, headers = url.origin(), {"User-Agent": "Headwater", **conditions}
        if origin == self._access.url.origin():
            token = self._access.token
            if login := f"Bearer {token}" if token else login_in(self._access.url):
                headers["Authorization"] = login
        if origin not in self._connections:
            for idle in list(self._connections)[MAX_REDIRECTS:]:
                self._connections.pop(idle).close()
            self._connections[origin] = _Connection(origin, self._access.tls, self)
        response = self._connections[origin].exchange(method, url.raw_path_qs, headers)
        texts = (url.raw_path_qs, url.raw_authority, str(headers), str(response.headers.items()))
        self.wire_bytes += _REQUEST_BYTES + sum(map(len, texts))
        return response

    def _discard(self, response: HTTPResponse) -> None:
        self.wire_bytes += len(response.read(_ERROR_PAGE_BYTES))
        response.read1(1)
        if not response.isclosed():
            self._close()


class _BadStatus(NoReply):
    """The server answered with an error of its own."""


class _Connection(HTTPConnection):
    """A lasting connection to one origin, through HTTPS_PROXY if that applies."""

    def __init__(self, origin: URL, tls: ssl.SSLContext | None, owner: ConfigServer) -> None:
        self._origin, self._owner = origin, owner
        self._tls = (tls or ssl.create_default_context()) if origin.scheme == "https" else None
        self._session: ssl.SSLSession | None = None
        self._proxy = tunnel_for(origin)
        self.default_port = 443 if self._tls else 80
        server = origin.raw_host or "", origin.port
        super().__init__(*(self._proxy.address if self._proxy else server), _SILENCE_S)
        if self._proxy:
            self.set_tunnel(*server, self._proxy.headers)

    def connect(self) -> None:
        self._owner.wire_bytes += _CONNECTION_BYTES + _TUNNEL_BYTES * bool(self._proxy)
        try:
            super().connect()
        except OSError as error:
            way = f" through the proxy {self.host}:{self.port} ({error})" if self._proxy else ""
            raise NoReply(f"cannot connect to it{way}") from None
        if not self._tls:
            return
        session, self._session = self._session, None
        self._owner.wire_bytes += _HANDSHAKE_BYTES + _CERTIFICATES_BYTES
        try:
            self.sock = self._tls.wrap_socket(
                self.sock, server_hostname=self._origin.raw_host, session=session
            )
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message})"
            raise NoReply(f"{cause}; check --config-ca and this machine's clock") from None
        self._owner.wire_bytes -= _CERTIFICATES_BYTES * bool(self.sock.session_reused)

    def exchange(self, method: str, target: str, headers: Mapping[str, str]) -> HTTPResponse:
        was_open = self.sock is not None
        try:
            self.request(method, target, headers=headers)
            used = self.sock
            response = self.getresponse()
        except (OSError, HTTPException) as error:
            self.close()
            if was_open:  # The server, or a router on the way, had dropped it.
                return self.exchange(method, target, headers)
            raise (error if isinstance(error, TimeoutError) else _failed(error)) from None
        if isinstance(used, ssl.SSLSocket):
            self._session = used.session
        return response


def _failed(error: Exception) -> NoReply:
    return NoReply(f"the request failed ({getattr(error, 'reason', type(error).__name__)})")


def _copy(response: HTTPResponse, to: IO[bytes], limit: int) -> bool:
    """Returns whether it came to its end."""
    if to.tell() + (response.length or 0) > limit:
        raise TooLarge
    deadline = time.monotonic() + _SILENCE_S
    while time.monotonic() < deadline:
        try:
            chunk = response.read1(2**16)
        except (OSError, HTTPException):
            return False
        if not chunk:
            return not response.length
        if to.tell() + len(chunk) > limit:
            raise TooLarge
        deadline += to.write(chunk) / _SLOWEST_BYTES_A_SECOND
    return False


def _served(response: HTTPResponse, content: IO[bytes]) -> ServedFile:
    size, modified = content.tell(), response.getheader("Last-Modified")
    written, sent = parsedate_tz(modified), parsedate_tz(response.getheader("Date"))
    is_fresh = bool(written and sent and abs(mktime_tz(sent) - mktime_tz(written)) <= 1)
    digest = hashlib.sha256()
    content.seek(0)
    while chunk := content.read(2**16):
        digest.update(chunk)
    return ServedFile(digest.hexdigest(), size, response.getheader("ETag"), modified, is_fresh)
