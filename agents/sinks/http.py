"""The `http` sink: at least once, with an Idempotency-Key that is the same on every attempt."""

import time
from collections.abc import Sequence
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from agents.sinks import wso2
from agents.sinks.events import Events
from agents.sinks.http_status import raise_for
from agents.sinks.interface import Event, Refused, Sink, Unavailable
from clients.proxies import basic_login, proxy_for
from clients.retries import retry_after_s
from clients.tls import tls_context
from models.config.base import Address
from models.config.sinks import Credentials, HttpSink
from models.outputs import stable_id

_EXCERPT_BYTES = 2_000
_CONFLICT = 409
_UNDECIDED_S = 300  # How long a receiver may be at work on a request that we gave up on.


class HttpWriter(Sink):
    """Sends each event, or each batch of them, as one HTTP request."""

    takes_columns = True

    def __init__(self, sink: HttpSink) -> None:
        self._sink = sink
        self.batch_size = sink.batch or 1
        # Not the session's, since aiohttp would show those to a proxy as well.
        self._headers = _headers(sink)
        self._session: aiohttp.ClientSession | None = None
        self._proxy: dict[str, Any] = {}
        self._started = time.time()
        # The last request of which we do not know the outcome, and when it was first made.
        self._undecided = "", 0.0

    async def write(self, events: Sequence[Event]) -> None:
        events = Events.of(events)
        key = stable_id(ids) if len(ids := events.ids()) > 1 else ids[0]
        now, (undecided, since) = time.time(), self._undecided
        if key != undecided:
            self._undecided = key, now
        try:
            await self._request(key, events, key == undecided and now - since < _UNDECIDED_S)
        except Refused:
            self._undecided = "", 0.0
            raise
        self._undecided = "", 0.0

    def _may_have_been_sent(self, event: Event, now: float) -> bool:
        """Whether the receiver may still be at work on it for the worker that ran before."""
        return now - self._sink.timeout / 1000 < self._started > event.written / 1000

    async def _request(self, key: str, events: Events, is_retry: bool) -> None:
        self._session, began = self._session or self._open(), time.time()
        try:
            async with self._session.request(
                self._sink.method,
                self._sink.url.get_secret_value(),
                data=self._body(events),
                headers=self._headers | {"Idempotency-Key": key},
                allow_redirects=False,  # Most would turn into a GET, and seem to succeed.
                **self._proxy,
            ) as response:
                answer = await response.content.read(_EXCERPT_BYTES)
        except TimeoutError:
            raise Unavailable(f"no answer within {self._sink.timeout / 1000:g} s") from None
        except (aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError) as error:
            why = f"cannot reach the receiver through the proxy of HTTPS_PROXY: {error}"
            raise Unavailable(f"{why}; check its address and login, or set NO_PROXY") from None
        except aiohttp.ClientError as error:
            raise Unavailable(f"cannot reach the receiver: {error}") from None
        retry_after = response.headers.get("Retry-After")
        if response.status == _CONFLICT and (
            is_retry or retry_after or self._may_have_been_sent(events[0], began)
        ):
            reason = "the receiver answered 409, so it is still at work on an earlier attempt"
            raise Unavailable(reason, retry_after_s(retry_after) or 0)
        raise_for(response.status, retry_after, answer)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _body(self, events: Events) -> bytes:
        if self._sink.format == "wso2_text":
            return wso2.text_event(events[0]).encode()
        if self._sink.format == "wso2_json":
            shown = [msgspec.json.encode(wso2.json_event(event)) for event in events]
        else:
            shown = events.identified_jsons()  # Batches may be cut otherwise after a restart.
        return b"[%b]" % b",".join(shown) if self._sink.batch else shown[0]

    def _open(self) -> aiohttp.ClientSession:
        sink, url = self._sink, URL(self._sink.url.get_secret_value())
        server = Address(url.raw_host or "", url.port or 443)
        if url.scheme == "https" and (proxy := proxy_for(server)):
            address = f"{'https' if proxy.has_tls else 'http'}://{proxy.address}"
            self._proxy = {"proxy": address, "proxy_headers": proxy.headers}
        return aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sink.timeout / 1000),
            connector=aiohttp.TCPConnector(ssl=tls_context(sink.tls) if sink.tls else True),
            cookie_jar=aiohttp.DummyCookieJar(),
        )


def _headers(sink: HttpSink) -> dict[str, str]:
    kind = "text/plain; charset=utf-8" if sink.format == "wso2_text" else "application/json"
    headers = {"content-type": kind, "user-agent": "headwater"}
    if sink.auth:
        headers["authorization"] = _authorization(sink.auth)
    headers |= {name.lower(): value.get_secret_value() for name, value in sink.headers.items()}
    return {name.title(): value.strip() for name, value in headers.items()}


def _authorization(auth: Credentials) -> str:
    if auth.token:
        return f"Bearer {auth.token.get_secret_value()}"
    password = auth.password.get_secret_value() if auth.password else ""
    return basic_login(auth.username or "", password)
