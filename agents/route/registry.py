"""Registers the feeds' schemas, with a real registry or the built-in one, and fetches others."""

import asyncio
import textwrap
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from clients.kafka import OUTAGE, connected, ensure_topics, new_producer
from clients.retries import Backoff, Trouble
from clients.schemas import SCHEMA, StoredSchema, read_schemas
from clients.tls import tls_context
from feeds.avro import feed_schema, record_header, record_writer
from feeds.avro.writer import Writer
from feeds.feedset import FeedSet
from models.config import Config
from models.config.system import Registry
from models.faults import UserError
from models.topics import Topics

_Wanted = Mapping[str, tuple[str, dict[str, Any]]]  # By feed: the subject and the schema.

TIMEOUT_S = 10


async def register_feeds(config: Config, feedset: FeedSet) -> dict[str, Writer]:
    """The writer of each feed that has a topic. Waits for as long as the registry is away."""
    topics = Topics(config)
    wanted = {
        feed: (f"{topic.name}-value", feed_schema(config, feed, feedset.shapes[feed]))
        for feed in config.feeds
        if (topic := topics.feed(feed))
    }
    ids = await _register(config, wanted) if wanted else {}
    return {
        feed: record_writer(
            schema, feedset.shapes[feed], record_header(config.feeds[feed].framing, ids[feed])
        )
        for feed, (_, schema) in wanted.items()
    }


async def _register(config: Config, wanted: _Wanted) -> dict[str, int]:
    trouble, backoff = Trouble("waiting to register the feeds' schemas", ""), Backoff(0.25, 10)
    while True:
        try:
            if config.registry.url:
                return await _register_outside(config.registry, wanted)
            return await _register_built_in(config, wanted)
        except OUTAGE as error:
            trouble.set(str(error) or type(error).__name__)
        await backoff.wait()


async def _register_built_in(config: Config, wanted: _Wanted) -> dict[str, int]:
    topic = Topics(config).schemas
    await ensure_topics(config.kafka, [topic])
    known = await read_schemas(config)
    ours = {feed: StoredSchema.of(subject, schema) for feed, (subject, schema) in wanted.items()}
    for feed, schema in ours.items():
        if any(other.id == schema.id and other.text != schema.text for other in known):
            raise UserError(
                f"the schema of the feed {feed!r} has the same fingerprint as another, by chance; "
                "put its fields in another order"
            )
    # Written once, since a subject's versions are numbered by their order in the topic.
    if new := [schema for schema in ours.values() if schema not in known]:
        async with connected(new_producer(config.kafka), config.kafka) as producer:
            sent = [await producer.send(topic.name, SCHEMA.encode(s), s.key, 0) for s in new]
            await asyncio.gather(*sent)
    return {feed: schema.id for feed, schema in ours.items()}


async def _register_outside(registry: Registry, wanted: _Wanted) -> dict[str, int]:
    import httpx
    from schema_registry.client.errors import ClientError

    client, where = _client(registry)
    ids = {}
    for feed, (subject, schema) in wanted.items():
        try:
            ids[feed] = await client.register(subject, schema, timeout=TIMEOUT_S)
        except ClientError as error:
            raise _refusal(error.http_code, error.server_traceback, where, feed, subject) from None
        except httpx.HTTPStatusError as error:
            raise _refusal(error.response.status_code, None, where, feed, subject) from None
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise ConnectionError(f"cannot reach the registry at {where}: {cause}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ConnectionError(
                f"{where} does not answer as a schema registry does; check registry.url"
            ) from None
    return ids


async def fetch_schema(registry: Registry, schema_id: int) -> str | None:
    """None if the registry has no such schema. Raises ConnectionError if it does not say."""
    import httpx

    client, where = _client(registry)
    settings = client.client_kwargs | {"event_hooks": {}, "timeout": TIMEOUT_S}
    try:
        async with httpx.AsyncClient(**settings) as session:
            response = await session.get(f"{where}/schemas/ids/{schema_id}")
        if response.status_code in (400, 404, 422):
            return None
        if response.status_code != 200:
            raise ConnectionError(f"the registry at {where} answers {response.status_code}")
        return str(response.json()["schema"])
    except httpx.HTTPError as error:
        cause = str(error) or type(error).__name__
        raise ConnectionError(f"cannot reach the registry at {where}: {cause}") from None
    except (ValueError, KeyError, TypeError):
        raise ConnectionError(f"{where} does not answer as a schema registry does") from None


def _client(registry: Registry) -> tuple[Any, str]:
    """A client, and the registry's address without its password."""
    import httpx
    from schema_registry.client import AsyncSchemaRegistryClient

    async def raise_unless_understood(response: httpx.Response) -> None:
        # The client reads every answer as JSON, which a proxy's error page is not.
        if "json" not in response.headers.get("content-type", ""):
            response.raise_for_status()

    url = urlsplit(registry.url.get_secret_value() if registry.url else "")
    if url.scheme not in ("http", "https") or not url.hostname:
        raise UserError("registry.url is not a web address; write it like http://127.0.0.1:8081")
    where = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
    client = AsyncSchemaRegistryClient(f"{where}/")
    # Left to itself, it logs in with an empty name, and reads `ca` only beside a `cert`.
    client.client_kwargs = {
        "auth": (unquote(url.username), unquote(url.password or "")) if url.username else None,
        "verify": tls_context(registry.tls) if registry.tls else True,
        "event_hooks": {"response": [raise_unless_understood]},
    }
    return client, where


def _refusal(status: int | None, answer: Any, where: str, feed: str, subject: str) -> Exception:
    said = str(answer.get("message") or "") if isinstance(answer, dict) else ""
    detail = f" ({textwrap.shorten(said, 200)})" if said else ""
    if status is None or status >= 500 or status in (408, 429):
        return ConnectionError(f"the registry at {where} answers {status}{detail}")
    if status == 409:
        return UserError(
            f"the schema of the feed {feed!r} is not compatible with the one that the registry "
            f"holds for {subject}{detail}; keep its fields' types, give the feed a new `topic`, "
            "or relax that subject's compatibility"
        )
    if status in (401, 403):
        remedy = "put a user and password that may register schemas in registry.url"
    else:
        remedy = "check the schema, and that registry.url ends at the Confluent API's root"
    return UserError(
        f"the registry at {where} answers {status} to the schema of {feed!r}{detail}; {remedy}"
    )
