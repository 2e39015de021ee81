"""Fetches a URL at intervals. The URL may be a secret, so no problem or topic ever quotes it."""

import asyncio
import re
import ssl
import time
from http import HTTPStatus
from zlib import crc32

from msgspec import msgpack
from pydantic import SecretStr
from yarl import URL

from clients.tls import tls_context
from clients.web_get import NoReply, Reply, get, new_session
from edge.line import Line
from edge.trouble import back_off
from models.config.sources import PollSource

_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 5
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2, 300
_LONGEST_RETRY_AFTER_S = 86_400
_FILE_NAME = re.compile(r"[\w.-]{1,40}\.[a-z]\w{1,6}", re.ASCII)
# A long run of letters, or one that mixes them with digits.
_TOKEN = re.compile(r"[a-z\d]{16}|[a-z]\d+[a-z]|\d[a-z]+\d", re.IGNORECASE)


class _Failed(NoReply):
    def __init__(self, problem: str, retry_after_s: float = 0) -> None:
        super().__init__(problem)
        self.retry_after_s = retry_after_s


async def run(source: PollSource, line: Line) -> None:
    url = URL(source.url.get_secret_value())
    tls = tls_context(source.tls) if source.tls else None
    every_s, failures = source.every / 1000, 0
    while True:
        await line.room()
        started = time.monotonic()
        try:
            await _poll(source, url, tls, line)
        except NoReply as failure:
            line.down(f"cannot fetch from {url.host}: {failure}")
            failures += 1
            longest_s = min(_LONGEST_RETRY_S, max(every_s, 30))
            wait_s = back_off(failures, min(every_s, _FIRST_RETRY_S), longest_s)
            await asyncio.sleep(max(wait_s, getattr(failure, "retry_after_s", 0)))
        else:
            line.up()
            failures = 0
            await asyncio.sleep(max(0, started + every_s - time.monotonic()))


def file_name(url: URL) -> str | None:
    """The last part of the path, if it is plainly a file's name and not a token."""
    return url.name if _FILE_NAME.fullmatch(url.name) and not _TOKEN.search(url.name) else None


async def _poll(source: PollSource, url: URL, tls: ssl.SSLContext | None, line: Line) -> None:
    key = f"conditions/{crc32(str(url).encode())}"
    conditions = msgpack.decode(line.cursors[key]) if key in line.cursors else {}
    reply = await _follow(source, url, tls, conditions, line.max_bytes)
    if reply.status == HTTPStatus.NOT_MODIFIED:
        return
    if not 200 <= reply.status < 300:
        asked = reply.headers.get("Retry-After", "")
        wait_s = min(float(asked), _LONGEST_RETRY_AFTER_S) if asked.isdecimal() else 0
        remedy = "; check the url and `headers`" if reply.status in (401, 403, 404) else ""
        raise _Failed(f"it answered with status {reply.status}{remedy}", wait_s)
    if len(reply.body) > line.max_bytes:
        raise _Failed(line.too_large(), source.every / 1000)
    conditions = {
        ask: value
        for told, ask in _CONDITIONS.items()
        if (value := reply.headers.get(told)) and value.isascii()
    }
    media_type = reply.headers.get("Content-Type")
    attributes = {"http.header.content-type": media_type} if media_type else None
    messages = [line.message(reply.body, file_name(url), None, attributes)] if reply.body else []
    await line.store(messages, dict.fromkeys(line.cursors) | {key: msgpack.encode(conditions)})


async def _follow(
    source: PollSource, url: URL, tls: ssl.SSLContext | None, conditions: dict[str, str], limit: int
) -> Reply:
    """Follows redirects by hand, because aiohttp would show our API key to any other host."""
    secret = source.headers
    plain = {name: SecretStr(value) for name, value in conditions.items()}
    for _ in range(_MAX_REDIRECTS + 1):
        async with new_session(plain | secret, source.timeout) as session:
            reply = await get(session, url, tls, limit, redirects=False)
        if reply.status not in _REDIRECTS or "Location" not in reply.headers:
            return reply
        try:
            target = url.join(URL(reply.headers["Location"]))
            secret = secret if target.origin() == url.origin() else {}
        except ValueError:
            raise _Failed("it redirects to something that is not a URL") from None
        url = target
    raise _Failed(f"it redirects more than {_MAX_REDIRECTS} times; check the url")
