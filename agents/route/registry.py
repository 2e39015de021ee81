"""Registers the feeds' schemas, with a real registry or the built-in one, and fetches others."""

import asyncio
import json
import textwrap
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlsplit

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
    wanted = _wanted(config, feedset)
    ids = await _register(config, wanted) if wanted else {}
    return {
        feed: record_writer(
            schema, feedset.shapes[feed], record_header(config.feeds[feed].framing, ids[feed])
        )
        for feed, (_, schema) in wanted.items()
    }


async def refused_schemas(config: Config, feedset: FeedSet) -> dict[str, str]:
    """By feed, why its schema would not be registered. Nothing is changed.

    Raises ConnectionError if an outside registry does not say.
    """
    wanted = _wanted(config, feedset)
    if config.registry.url:
        found = {feed: await _ask(config.registry, feed, *it) for feed, it in wanted.items()}
    else:
        known = await read_schemas(config)
        found = {feed: _clash(feed, StoredSchema.of(*it), known) for feed, it in wanted.items()}
    return {feed: str(error) for feed, error in found.items() if error}


def _wanted(config: Config, feedset: FeedSet) -> _Wanted:
    topics, first_name = Topics(config), partial(feedset.identities.first_name, "feed")
    return {
        feed: (f"{topic.name}-value", feed_schema(config, feed, shape, first_name(feed)))
        for feed, shape in feedset.shapes.items()
        if feed in config.feeds and (topic := topics.feed(feed))
    }


def _clash(feed: str, schema: StoredSchema, known: list[StoredSchema]) -> UserError | None:
    if all(other.id != schema.id or other.text == schema.text for other in known):
        return None
    return UserError(
        f"the schema of the feed {feed!r} has the same fingerprint as another, by chance; "
        "put its fields in another order"
    )


async def _ask(registry: Registry, feed: str, subject: str, schema: Any) -> Exception | None:
    """A schema that the subject has had is taken again, whatever its latest is."""
    body, subject_path = {"schema": json.dumps(schema)}, f"subjects/{quote(subject, safe='')}"
    if (await _request(registry, "POST", subject_path, body))[0] == 200:
        return None
    path = f"compatibility/{subject_path}/versions/latest?verbose=true"
    status, answer, where = await _request(registry, "POST", path, body)
    if status == 404 or (status == 200 and answer.get("is_compatible")):
        return None
    if status == 200:
        status, answer = 409, {"message": "; ".join(map(str, answer.get("messages") or ()))}
    refusal = _refusal(status, answer, where, feed, subject)
    if status not in (409, 422):  # The user may have the right to register, and not to ask.
        raise ConnectionError(str(refusal))
    return refusal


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
        if clash := _clash(feed, schema, known):
            raise clash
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
    status, answer, where = await _request(registry, "GET", f"schemas/ids/{schema_id}")
    if status in (400, 404, 422):
        return None
    if status != 200:
        raise ConnectionError(f"the registry at {where} answers {status}")
    if "schema" not in answer:
        raise ConnectionError(f"{where} does not answer as a schema registry does")
    return str(answer["schema"])


async def _request(
    registry: Registry, method: str, path: str, body: object = None
) -> tuple[int, dict[str, Any], str]:
    """The status, the answer, and the registry's address. Raises ConnectionError."""
    import httpx

    client, where = _client(registry)
    settings = client.client_kwargs | {"event_hooks": {}, "timeout": TIMEOUT_S}
    try:
        async with httpx.AsyncClient(**settings) as session:
            response = await session.request(method, f"{where}/{path}", json=body)
        return response.status_code, dict(response.json()), where
    except httpx.HTTPError as error:
        cause = str(error) or type(error).__name__
        raise ConnectionError(f"cannot reach the registry at {where}: {cause}") from None
    except (ValueError, TypeError):
        if response.status_code != 200:
            return response.status_code, {}, where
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
    elif status == 404 and where.endswith("/ccompat/v6"):
        remedy = "current Apicurio has no v6, so end registry.url with /apis/ccompat/v7"
    else:
        remedy = "check the schema, and that registry.url ends at the Confluent API's root"
        remedy += ", which in Apicurio is /apis/ccompat/v7" * (status == 404)
    return UserError(
        f"the registry at {where} answers {status} to the schema of {feed!r}{detail}; {remedy}"
    )
