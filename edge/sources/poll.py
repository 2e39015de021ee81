"""Fetches a URL at intervals. The URL may be a secret, so no problem or topic ever quotes it."""

import asyncio
import os
import re
import time
from http import HTTPStatus
from urllib.parse import urlsplit
from zlib import crc32

import aiohttp
from msgspec import msgpack
from yarl import URL

from clients.tls import tls_context
from edge.line import Line
from edge.trouble import back_off
from models.config.base import Tls
from models.config.sources import PollSource

_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_REDIRECTS = (301, 302, 303, 307, 308)
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2, 300
_LONGEST_RETRY_AFTER_S = 86_400
_MAX_REDIRECTS = 5


class _Failed(Exception):
    def __init__(self, problem: str, retry_after_s: float = 0) -> None:
        super().__init__(problem)
        self.retry_after_s = retry_after_s


async def run(source: PollSource, line: Line) -> None:
    every_s, failures = source.every / 1000, 0
    host = urlsplit(source.url.get_secret_value()).hostname
    connector = aiohttp.TCPConnector(ssl=tls_context(source.tls or Tls()), force_close=True)
    timeout = aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, trust_env=True) as web:
        while True:
            await line.room()
            started = time.monotonic()
            try:
                await _poll(web, source, line)
            except _Failed as failure:
                line.down(f"cannot fetch from {host}: {failure}")
                failures += 1
                longest_s = min(_LONGEST_RETRY_S, max(every_s, 30))
                wait_s = back_off(failures, min(every_s, _FIRST_RETRY_S), longest_s)
                await asyncio.sleep(max(wait_s, failure.retry_after_s))
            else:
                line.up()
                failures = 0
                await asyncio.sleep(max(0, started + every_s - time.monotonic()))


def file_name(url: str) -> str | None:
    """The last part of the path, if it is plainly a file's name and not a token."""
    name = urlsplit(url).path.rpartition("/")[2]
    is_file = re.fullmatch(r"[\w.-]{1,60}\.[a-z]\w{1,6}", name, re.ASCII)
    from_environment = any(len(value) > 7 and value in name for value in os.environ.values())
    return name if is_file and not from_environment and not re.search(r"[^\W_]{16}", name) else None


async def _poll(web: aiohttp.ClientSession, source: PollSource, line: Line) -> None:
    url = source.url.get_secret_value()
    key = f"conditions/{crc32(url.encode())}"
    conditions = msgpack.decode(line.cursors[key]) if key in line.cursors else {}
    try:
        async with (
            asyncio.timeout(source.timeout / 1000),
            await _get(web, source, conditions) as got,
        ):
            if got.status == HTTPStatus.NOT_MODIFIED:
                return
            _check(got)
            body = await _read(got, line)
    except TimeoutError:
        raise _Failed("no whole answer in time; check the link, or raise `timeout`") from None
    except aiohttp.ClientConnectorCertificateError:
        raise _Failed("its certificate is not trusted for that address; check tls.ca") from None
    except aiohttp.ClientConnectorError as error:
        cause = os.strerror(code) if (code := error.errno or 0) > 1 else error.strerror
        raise _Failed(f"{cause}; check the url") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise _Failed(f"the exchange broke off ({type(error).__name__})") from None
    conditions = {
        ask: value
        for told, ask in _CONDITIONS.items()
        if (value := got.headers.get(told)) and value.isascii()
    }
    attributes = {"http.header.content-type": got.content_type}
    messages = [line.message(body, file_name(url), None, attributes)] if body else []
    await line.store(messages, dict.fromkeys(line.cursors) | {key: msgpack.encode(conditions)})


async def _get(
    web: aiohttp.ClientSession, source: PollSource, conditions: dict[str, str]
) -> aiohttp.ClientResponse:
    """Follows redirects by hand, because aiohttp would show our API key to any other host."""
    url = URL(source.url.get_secret_value())
    plain = {"user-agent": "Headwater", **conditions}
    secret = {name.lower(): value.get_secret_value() for name, value in source.headers.items()}
    for _ in range(_MAX_REDIRECTS + 1):
        response = await web.get(url, headers=plain | secret, allow_redirects=False)
        if response.status not in _REDIRECTS or "Location" not in response.headers:
            return response
        response.close()
        target = url.join(URL(response.headers["Location"]))  # Keeps a login only on the same host.
        if target.origin() != url.origin():
            secret = {}
        url = target
    raise _Failed(f"it redirects more than {_MAX_REDIRECTS} times; check the url")


def _check(response: aiohttp.ClientResponse) -> None:
    if not 200 <= response.status < 300:
        asked = response.headers.get("Retry-After", "")
        wait_s = min(float(asked), _LONGEST_RETRY_AFTER_S) if asked.isdecimal() else 0
        remedy = "; check the url and `headers`" if response.status in (401, 403, 404) else ""
        raise _Failed(f"it answered with status {response.status}{remedy}", wait_s)


async def _read(response: aiohttp.ClientResponse, line: Line) -> bytes:
    if (response.content_length or 0) > line.max_bytes:
        raise _Failed(line.too_large(response.content_length))
    body = bytearray()
    async for chunk in response.content.iter_chunked(2**16):
        body += chunk
        if len(body) > line.max_bytes:
            raise _Failed(line.too_large())
    return bytes(body)
