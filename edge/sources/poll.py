"""Fetches a URL at intervals. The URL may be a secret, so no problem or topic ever quotes it."""

import asyncio
import re
import time
from http import HTTPStatus
from zlib import crc32

from msgspec import msgpack
from yarl import URL

from clients.retries import back_off, retry_after_s
from clients.tls import tls_context
from clients.web_get import Getter, NoReply
from edge.line import SourcePort
from models.config.sources import PollSource

_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2, 300
_LONGEST_RETRY_AFTER_S = 86_400
_FILE_NAME = re.compile(r"[\w.-]{1,40}\.[a-z]\w{1,6}", re.ASCII)
# A long run of letters, or one that mixes them with digits.
_TOKEN = re.compile(r"[a-z\d]{16}|[a-z]\d+[a-z]|\d[a-z]+\d", re.IGNORECASE)


class _Failed(NoReply):
    """A poll failed, and the next must wait at least `wait_s`."""

    def __init__(self, problem: str, wait_s: float) -> None:
        super().__init__(problem)
        self.wait_s = wait_s


async def run(source: PollSource, line: SourcePort) -> None:
    url = URL(source.url.get_secret_value())
    tls = tls_context(source.tls) if source.tls else None
    getter = Getter(source.headers, tls, source.timeout, line.max_bytes)
    every_s, failures = source.every / 1000, 0
    while True:
        await line.room()
        started = time.monotonic()
        try:
            await _poll(source, getter, url, line)
        except NoReply as failure:
            line.down(f"cannot fetch from {url.host}: {failure}")
            failures += 1
            longest_s = min(_LONGEST_RETRY_S, max(every_s, 30))
            wait_s = back_off(failures, min(every_s, _FIRST_RETRY_S), longest_s)
            await asyncio.sleep(max(wait_s, failure.wait_s if isinstance(failure, _Failed) else 0))
        else:
            line.up()
            failures = 0
            await asyncio.sleep(max(0, started + every_s - time.monotonic()))


def file_name(url: URL) -> str | None:
    """The last part of the path, if it is plainly a file's name and not a token."""
    return url.name if _FILE_NAME.fullmatch(url.name) and not _TOKEN.search(url.name) else None


async def _poll(source: PollSource, getter: Getter, url: URL, line: SourcePort) -> None:
    key = f"conditions/{crc32(str(url).encode())}"
    conditions = msgpack.decode(line.cursors[key]) if key in line.cursors else {}
    reply = await getter.follow(url, conditions)
    if reply.status == HTTPStatus.NOT_MODIFIED:
        return
    if not 200 <= reply.status < 300:
        wait_s = min(retry_after_s(reply.headers.get("Retry-After")) or 0, _LONGEST_RETRY_AFTER_S)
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
