"""Takes the body of each request, or else its query. A 2xx means that it is on the disk."""

import asyncio
from contextlib import suppress

from msgspec import json

from edge.line import SourcePort
from edge.listening import server_tls
from edge.sources.envelope import Envelope
from edge.sources.logins import CHALLENGE, Login
from edge.web import HttpRequest, HttpResponse, serving
from models.config.sources import HttpSource
from models.raw import Message

_UNFINISHED_BYTES = 8 * 2**20  # For all requests together, beyond one body's limit.
# What NiFi's ListenHTTP says, which its senders ask before they choose a packaging.
_CAPABILITIES = {
    "Accept": "application/flowfile-v3,*/*;q=0.8",
    "Accept-Encoding": "gzip",
    "x-nifi-transfer-protocol-version": "3",
}


async def run(source: HttpSource, line: SourcePort) -> None:
    setting = f"sources.{line.name}.listen"
    async with serving(_Receiver(source, line).handle, source.listen, setting, server_tls(source)):
        line.up()
        await asyncio.Future()


class _Refused(Exception):
    """A request is turned away. This carries the response to send."""

    def __init__(self, status: int, reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.reply = HttpResponse(status, f"{reason}\n".encode(), headers or {})


def _busy(reason: str) -> _Refused:
    return _Refused(503, f"{reason}; send this again", {"Retry-After": "5"})


class _Receiver:
    """Handles an `http` source's requests: it checks each, spools it, and only then answers."""

    def __init__(self, source: HttpSource, line: SourcePort) -> None:
        self._source = source
        self._line = line
        self._limit = min(source.max_size, line.max_bytes)
        self._unfinished_bytes = 0
        # A user's name that we have not checked may be an API key, sent with no password.
        keep = [*source.keep, "http.user"] if source.auth else source.keep
        self._envelope = Envelope(keep, line.config, line.name)
        # Or a proxy might answer a repeated GET by itself.
        uncached = {"Cache-Control": "no-store"} if "GET" in source.methods else {}
        self._stored = HttpResponse(200, source.reply.encode(), uncached)
        if source.reply.startswith(("[", "{")):
            self._stored = self._stored._replace(media_type="application/json")

    async def handle(self, request: HttpRequest) -> HttpResponse:
        try:
            user = self._admit(request)
            if request.method == "HEAD":
                return HttpResponse(200, headers=_CAPABILITIES)
            self._check(request)
            await self._take(request, user)
        except _Refused as refusal:
            # Some senders show their password only after a first 401.
            is_challenge = refusal.reply.status == 401 and "authorization" not in request.headers
            # A browser or a scanner asks with GET too, but sends no reading.
            is_idle = refusal.reply.status == 405 and not self._envelope.reading(request.query)
            if refusal.reply.status != 503 and not is_challenge and not is_idle:
                self._line.note_refusal(str(refusal), request.peer)
            return refusal.reply
        return self._stored

    def _admit(self, request: HttpRequest) -> str | None:
        """Returns the Basic user, if there is one."""
        login = Login.read(request.headers.get("authorization", ""))
        if self._source.auth and not login.is_known_to(self._source.auth):
            raise _Refused(401, "the password or token is wrong or missing", CHALLENGE)
        # A browser gives no Origin for a GET, as for an image.
        is_from_page = request.headers.get("sec-fetch-site", "none") != "none"
        if ("origin" in request.headers or is_from_page) and not (
            self._source.auth or self._source.open
        ):
            # Or any page that is open on this machine could post readings to loopback.
            raise _Refused(403, "a web page may post only to a source with `auth` or `open: true`")
        return login.user

    def _check(self, request: HttpRequest) -> None:
        if request.method not in (methods := self._source.methods):
            reason = f"send with {' or '.join(methods)}, or add to the source's `methods`"
            raise _Refused(405, reason, {"Allow": ", ".join([*methods, "HEAD"])})
        encoding = request.headers.get("content-encoding", "").lower()
        if encoding in ("br", "compress", "deflate", "zstd"):
            raise _Refused(415, "send it plain, or with gzip", {"Accept-Encoding": "gzip"})
        if (size := int(request.headers.get("content-length", 0))) > self._limit:
            raise _Refused(413, self._line.too_large(size, self._source.max_size))

    async def _take(self, request: HttpRequest, user: str | None) -> None:
        await self._wait_for_room()
        message = self._message(request, user, await self._read(request))
        if message and not await self._line.try_to_store(message):
            raise _busy("the edge's spool or its disk is full")

    def _message(self, request: HttpRequest, user: str | None, body: bytes) -> Message | None:
        path = self._envelope.path(request.path)
        try:
            form = self._form(request, body)
        except ValueError as error:
            return self._line.refusal(f"{error}, so none of it was kept", b"", path, request.peer)
        if form is not None:
            reading = self._envelope.reading(form)
            if reading is None:  # OwnTracks sends these, and would repeat a refused one for ever.
                return None
            if not reading:
                return self._line.refusal(_unread(form), b"", path, request.peer)
            body = json.encode(reading)
        attributes = self._envelope.attributes(_attributes(request, user))
        return self._line.message(body, path, request.peer, attributes)

    def _form(self, request: HttpRequest, body: bytes) -> dict[str, str] | None:
        """The parameters that are the request's reading, if any are. Raises ValueError."""
        if body and not self._envelope.takes_forms(request.path):
            return None
        from feeds.formats.form import posted_form, with_offset

        form = posted_form(body, request.headers.get("content-type", "")) if body else {}
        query = {name: with_offset(value) for name, value in request.query.items()}
        return None if form is None else query | form

    async def _wait_for_room(self) -> None:
        while not self._line.has_room:
            if self._line.problem:
                raise _busy("the edge cannot store anything now")
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._line.room()

    async def _read(self, request: HttpRequest) -> bytes:
        chunks: list[bytes] = []
        size = 0
        try:
            async for chunk in request.chunks():
                chunks.append(chunk)
                size += len(chunk)
                self._unfinished_bytes += len(chunk)
                if size > self._limit:
                    raise _Refused(413, self._line.too_large(None, self._source.max_size))
                is_crowded = self._unfinished_bytes > self._limit + _UNFINISHED_BYTES
                if is_crowded and size > self._line.batch_bytes:
                    raise _busy("too many large bodies are arriving at once")
        finally:
            self._unfinished_bytes -= size
        return b"".join(chunks)


def _attributes(request: HttpRequest, user: str | None) -> dict[str, str]:
    """All of them, credentials included."""
    attributes = {
        f"http.{place}.{name}": value
        for place, pairs in (("header", request.headers), ("query", request.query))
        for name, value in pairs.items()
    }
    return attributes | {"http.method": request.method} | ({"http.user": user} if user else {})


def _unread(query: dict[str, str]) -> str:
    names = ", ".join(name for name, value in query.items() if value)  # A bare one may be a key.
    return (
        f"no feed names a parameter of its query or form ({names:.200}), so their "
        "values were not kept; add them to a feed's `fields`"
    )
