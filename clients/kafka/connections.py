"""Starting and stopping Kafka clients, and saying why Kafka cannot be reached."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
)
from aiokafka.partitioner import murmur2

from clients.kafka.client import inner_client, mend
from clients.kafka.tokens import NoToken, tokens_for
from clients.tls import tls_context
from models.config.system import Kafka
from models.faults import UserError

Client = TypeVar("Client", bound=Any)

# What an outage raises. Whoever catches these throws the client away, and makes another.
OUTAGE = (KafkaError, OSError, TimeoutError)
START_S = 30
STOP_S = 3  # With a broker gone, aiokafka's stop can hang.
_IDLE_MS = 180_000  # Clouds' load balancers forget a connection from four minutes on, unannounced.


class KafkaUnavailable(UserError, ConnectionError):
    """Kafka cannot be used, and the message names the cause.

    A command reports it and exits; a service tries again.
    """


def client_options(kafka: Kafka) -> dict[str, Any]:
    """The arguments that every aiokafka client takes."""
    options: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in kafka.servers.split(",")],
        "client_id": "headwater",
        "retry_backoff_ms": 20,
        "connections_max_idle_ms": _IDLE_MS,
        "security_protocol": "SSL" if kafka.tls else "PLAINTEXT",
        "ssl_context": tls_context(kafka.tls) if kafka.tls else None,
    }
    if not (auth := kafka.auth):
        return options
    options["security_protocol"] = f"SASL_{options['security_protocol']}"
    if auth.password is None:
        tokens = tokens_for(auth)
        return options | {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": tokens}
    return options | {
        "sasl_mechanism": auth.mechanism,
        "sasl_plain_username": auth.username,
        "sasl_plain_password": auth.password.get_secret_value(),
    }


def partition_of(key: bytes, partitions: int) -> int:
    """Where Kafka's Java client would put this key."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


async def start(client: Any, kafka: Kafka) -> None:
    mend(client)
    causes = _ConnectionErrors()
    logging.getLogger("aiokafka").addHandler(causes)
    try:
        async with asyncio.timeout(START_S):
            await client.start()
    except BaseException as error:
        await stop(client)
        if isinstance(error, KafkaConnectionError | TimeoutError):
            raise KafkaUnavailable(_why_unreachable(kafka, causes.last)) from None
        raise
    finally:
        logging.getLogger("aiokafka").removeHandler(causes)


async def stop(client: Any) -> None:
    """Never raises, and never hangs."""
    admin = isinstance(client, AIOKafkaAdminClient)
    stopping = asyncio.ensure_future(client.close() if admin else client.stop())
    stopping.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([stopping], timeout=STOP_S)
    if not admin and (not stopping.done() or stopping.cancelled() or stopping.exception()):
        stopping.cancel()
        if isinstance(client, AIOKafkaProducer) and client._sender.sender_task:
            client._sender.sender_task.cancel()
        with suppress(*OUTAGE):
            await inner_client(client).close()


@asynccontextmanager
async def connected(client: Client, kafka: Kafka) -> AsyncIterator[Client]:
    await start(client, kafka)
    try:
        yield client
    finally:
        await stop(client)


class _ConnectionErrors(logging.Handler):
    """A log handler that keeps the cause of the last failure to connect.

    aiokafka raises the same error for any failure to connect, and only logs the cause.
    """

    last: object = None

    def emit(self, record: logging.LogRecord) -> None:
        if "Unable connect" in str(record.msg) and isinstance(record.args, tuple):
            self.last = record.args[-1]


def _why_unreachable(kafka: Kafka, error: object) -> str:
    cause = repr(error) if error else ""
    if isinstance(error, NoToken):
        why = str(error)
    elif kafka.auth and "authenticat" in cause.lower():
        login = f"the password of {kafka.auth.username!r}"
        why = f"it refused {login if kafka.auth.password else f'the token ({error})'}"
        why += "; check kafka.auth"
    elif "Mechanism" in cause:
        why = "it does not offer that SASL mechanism; check kafka.auth.mechanism"
    elif "CERTIFICATE_VERIFY_FAILED" in cause:
        why = "its certificate is not trusted for that address; check kafka.tls.ca"
    elif "Refused" in cause or "Connect call failed" in cause:
        why = "nothing listens there; start Kafka, or check kafka.servers"
    else:
        why = f"{cause or 'no answer'}; check kafka.servers, kafka.tls and kafka.auth"
    return f"cannot reach Kafka at {kafka.servers}: {why}"
