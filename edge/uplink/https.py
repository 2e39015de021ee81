"""The transport to a relay. See `edge/relay_protocol.py`."""

import asyncio
import secrets
import ssl
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote, unquote, urlsplit

import h11

from clients.proxies import basic_login, proxy_for
from clients.tls import tls_context
from edge.clock import Clock
from edge.parcels import Parcel
from edge.relay_protocol import (
    MAX_BATCH_BYTES,
    MAX_RELAYS,
    PATH,
    SENDER_HEADER,
    Receipt,
    RelayBatch,
    decode_receipt,
    encode_batch,
)
from edge.uplink.connection import Answer, PipelinedConnection, cause_of
from edge.uplink.transport import Busy, UplinkRefused
from models.config.base import Tls
from models.config.sources import UplinkSettings
from models.faults import UserError

_WINDOW = 4
_REASON_LENGTH = 500
# For the answers of something other than a relay.
_REMEDIES = {
    400: "if that port speaks TLS, write edge.uplink.url with https://",
    413: "let the server in front of the relay take bodies of 1 MiB",
    **dict.fromkeys((502, 503, 504), "the relay behind that server seems to be down"),
}
_STRANGER = "check edge.uplink.url, and that no captive portal or proxy answers in its place"


class HttpsTransport:
    """Posts batches to a relay, on one connection at a time.

    A server in between closes a connection that is idle or has had many requests. That is no
    failure: whatever it had not answered is written to the next.
    """

    kind = "its relay"
    outages: tuple[type[Exception], ...] = (OSError,)
    window = _WINDOW

    def __init__(self, edge: str, settings: UplinkSettings) -> None:
        url = urlsplit(settings.url.get_secret_value())
        has_tls = url.scheme == "https"
        self._server = settings.address
        self.relay_address: str | None = f"{self._server}{url.path.rstrip('/')}"
        self.name = f"the relay at {self._server}"
        self.most_bytes = MAX_BATCH_BYTES
        self._tls = tls_context(settings.tls or Tls()) if has_tls else None
        self._proxy = proxy_for(self._server) if has_tls else None
        self._target = quote(f"{url.path.rstrip('/')}{PATH}", safe="/%")
        self._target += f"?{quote(url.query, safe='=&%+')}" if url.query else ""
        host = url.netloc.rpartition("@")[2]
        self._headers = [
            (b"Host", host.encode("idna")),
            (SENDER_HEADER.encode(), quote(edge).encode()),
        ]
        if login := _login(edge, settings):
            self._headers.append((b"Authorization", login.encode()))
        try:
            self._head(0)
        except h11.LocalProtocolError:
            raise UserError("edge.uplink.token cannot be sent; take out its line breaks") from None
        self.relays: list[str] = []
        self._clock = Clock()
        self._connection: PipelinedConnection | None = None
        self._unanswered: deque[bytes] = deque()
        self._session = self._acknowledged = 0

    @asynccontextmanager
    async def connect(self, patience_s: float) -> AsyncIterator[None]:
        self._session, self._acknowledged = 1 + secrets.randbits(62), 0
        self._unanswered.clear()
        try:
            async with asyncio.timeout(patience_s):
                await self.send([])
                await self.acknowledged()
            yield
        finally:
            self._close()

    async def send(self, parcels: list[Parcel]) -> None:
        number, now = self._acknowledged + len(self._unanswered) + 1, self._clock.now()
        body = encode_batch(RelayBatch(self._session, number, self._acknowledged, now, parcels))
        self._unanswered.append(body)
        if self._connection:
            self._connection.write(self._head(len(body)), body)

    async def acknowledged(self) -> None:
        try:
            answer = await self._answer()
        except OSError as error:
            self.relays.clear()
            raise self._unreachable(error) from None
        receipt = decode_receipt(answer.body)
        self.relays[:] = receipt.relays[:MAX_RELAYS] if receipt else ()
        self._check(answer.status, receipt)
        self._unanswered.popleft()
        self._acknowledged += 1
        if answer.is_last:
            self._close()

    async def _answer(self) -> Answer:
        if self._connection:
            with suppress(OSError):
                answer = await self._connection.read(self._head(0))
                if answer.status != 408:  # Some servers say so as they close an idle connection.
                    return answer
            self._close()
        connection = await PipelinedConnection.open(self._server, self._tls, self._proxy)
        self._connection = connection
        for body in self._unanswered:
            connection.write(self._head(len(body)), body)
        return await connection.read(self._head(0))

    def _check(self, status: int, receipt: Receipt | None) -> None:
        if receipt and receipt.refusal:
            reason = "".join(filter(str.isprintable, receipt.refusal[:_REASON_LENGTH]))
            if status in (409, 503):
                raise Busy(f"{self.name} holds us back: {reason}")
            raise UplinkRefused(f"{self.name} refuses us: {reason}", receipt.edges)
        awaited = self._session, self._acknowledged + 1
        if not receipt or status != 200 or (receipt.session, receipt.number) != awaited:
            problem = f"{self._server} answers {status}, with no receipt from a relay"
            failure = Busy if status >= 500 else UplinkRefused
            raise failure(f"{problem}; {_REMEDIES.get(status, _STRANGER)}")
        self.most_bytes = max(1, receipt.most_bytes)

    def _unreachable(self, error: OSError) -> UserError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return UplinkRefused(
                f"the certificate of {self.name} is not trusted ({error.verify_message}); "
                "check edge.uplink.tls.ca, and this machine's clock"
            )
        remedy = "start it, or check edge.uplink.url"
        if not isinstance(error, ConnectionRefusedError):
            remedy = "check the link, edge.uplink, and whether it asks for a certificate of ours"
        return UserError(f"cannot reach {self.name}: {cause_of(error)}; {remedy}")

    def _head(self, length: int) -> h11.Request:
        headers = [*self._headers, (b"Content-Length", b"%d" % length)]
        return h11.Request(method="POST", target=self._target, headers=headers)

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _login(edge: str, settings: UplinkSettings) -> str | None:
    url = urlsplit(settings.url.get_secret_value())
    if settings.token:
        return f"Bearer {settings.token.get_secret_value().strip()}"
    if settings.password:
        user = settings.username or unquote(url.username or "") or edge
        return basic_login(user, settings.password.get_secret_value())
    return url.password and basic_login(unquote(url.username or "") or edge, unquote(url.password))
