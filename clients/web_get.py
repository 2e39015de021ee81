"""One bounded GET, for reference data. Its errors never quote the URL, which may hold a secret."""

from collections.abc import Mapping
from ssl import SSLContext
from typing import TYPE_CHECKING, NamedTuple

from pydantic import SecretStr

if TYPE_CHECKING:
    from aiohttp import ClientSession
    from yarl import URL


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class NoReply(Exception):
    pass


def new_session(headers: Mapping[str, SecretStr], timeout_ms: int) -> "ClientSession":
    import aiohttp

    return aiohttp.ClientSession(
        headers={"User-Agent": "Headwater"} | {k: v.get_secret_value() for k, v in headers.items()},
        timeout=aiohttp.ClientTimeout(total=timeout_ms / 1000),
    )


async def get(
    session: "ClientSession", url: "str | URL", tls: SSLContext | None, limit: int, redirects: bool
) -> Reply:
    """A body over `limit` bytes is cut soon after it."""
    import aiohttp

    try:
        async with session.get(url, ssl=tls or True, allow_redirects=redirects) as response:
            body = bytearray()
            while len(body) <= limit and (chunk := await response.content.read(2**16)):
                body += chunk
            return Reply(response.status, response.headers, bytes(body))
    except TimeoutError:
        raise NoReply("it did not answer in time") from None
    except aiohttp.ClientConnectorCertificateError:
        raise NoReply("its certificate is not trusted; check `tls.ca`") from None
    except aiohttp.ClientConnectorError as error:
        raise NoReply(f"cannot connect to {error.host}:{error.port}") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoReply(f"the request failed ({type(error).__name__})") from None
