"""Connecting to Kafka, and making our topics."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidReplicationFactorError,
    KafkaConnectionError,
    KafkaError,
    TopicAlreadyExistsError,
    for_code,
)
from aiokafka.partitioner import murmur2

from clients.kafka_client import inner_client, mend
from clients.tls import tls_context
from clients.topic_settings import USUAL_COPIES, durability, mend_settings
from models.config.system import Kafka
from models.faults import UserError
from models.topics import MAX_RECORD_BYTES, Topic

Client = TypeVar("Client", bound=Any)

# What an outage raises. Whoever catches these throws the client away, and makes another.
OUTAGE = (KafkaError, OSError, TimeoutError)
START_S = 30
STOP_S = 3  # With a broker gone, aiokafka's stop can hang.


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
        "security_protocol": "SSL" if kafka.tls else "PLAINTEXT",
        "ssl_context": tls_context(kafka.tls) if kafka.tls else None,
    }
    if kafka.auth:
        options |= {
            "security_protocol": f"SASL_{options['security_protocol']}",
            "sasl_mechanism": kafka.auth.mechanism,
            "sasl_plain_username": kafka.auth.username,
            "sasl_plain_password": kafka.auth.password.get_secret_value(),
        }
    return options


def new_producer(kafka: Kafka, **options: Any) -> AIOKafkaProducer:
    """After any failed send, stop it and make another: its sequence numbers are spoilt."""
    defaults = {"enable_idempotence": True, "max_request_size": MAX_RECORD_BYTES}
    return AIOKafkaProducer(**client_options(kafka) | defaults | options)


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


async def ensure_topics(kafka: Kafka, topics: Iterable[Topic]) -> dict[str, int]:
    """Create those that are missing, and return each one's number of partitions."""
    wanted = {topic.name: topic for topic in topics}
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        deadline = time.monotonic() + START_S
        counts = await _partition_counts(admin)
        if missing := [topic for topic in wanted.values() if topic.name not in counts]:
            await _create(admin, kafka, missing)
        while not counts.keys() >= wanted.keys():
            if time.monotonic() > deadline:
                raise KafkaUnavailable(f"Kafka has not made {min(wanted.keys() - counts.keys())}")
            await asyncio.sleep(0.05)
            counts = await _partition_counts(admin)
    for name, topic in wanted.items():
        if topic.exact_partitions and counts[name] != topic.partitions:
            raise UserError(
                f"the topic {name} has {counts[name]} partitions, not {topic.partitions}, and keys "
                f"would lose their state; set kafka.partitions to {counts[name]}, or use a new name"
            )
    return {name: counts[name] for name in wanted}


async def prepare_topics(kafka: Kafka, topics: Collection[Topic]) -> dict[str, int]:
    """`ensure_topics` for a process that starts. It also mends or refuses their settings."""
    counts = await ensure_topics(kafka, topics)
    if own := [topic for topic in topics if topic.is_own]:
        async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
            await mend_settings(admin, kafka, own)
    return counts


async def existing_topics(kafka: Kafka) -> dict[str, int]:
    """Each topic's number of partitions. Unlike asking for one by name, this creates none."""
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        return await _partition_counts(admin)


async def record_limits(kafka: Kafka, topics: Iterable[str]) -> dict[str, int]:
    """The size of the largest batch that each topic takes."""
    asked = [ConfigResource(ConfigResourceType.TOPIC, t, {"max.message.bytes": ""}) for t in topics]
    async with connected(AIOKafkaAdminClient(**client_options(kafka)), kafka) as admin:
        replies = await admin.describe_configs(asked)
    limits = {}
    for code, message, _, name, entries in (found for r in replies for found in r.resources):
        if code:
            raise for_code(code)(f"{name}: {message}")
        limits[name] = int(entries[0][1])
    return limits


async def _partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    return {
        t["topic"]: len(t["partitions"]) for t in await admin.describe_topics() if t["partitions"]
    }


async def _create(admin: AIOKafkaAdminClient, kafka: Kafka, topics: list[Topic]) -> None:
    """Kafka lists only the brokers that are up, but gives copies to those that are down too."""
    most = kafka.replication or USUAL_COPIES
    fewest = kafka.replication or min(most, await _brokers_expected(admin))
    for copies in range(most, fewest - 1, -1):
        new = [
            NewTopic(t.name, t.partitions, copies, topic_configs=t.settings | durability(copies))
            for t in topics
        ]
        reply = await admin.create_topics(new, timeout_ms=START_S * 1000)
        refusals = [
            (name, for_code(code), message)
            for name, code, message in reply.topic_errors
            if code and for_code(code) is not TopicAlreadyExistsError
        ]
        if not refusals:
            return
    name, refusal, message = refusals[0]
    problem = f"Kafka refused to create the topic {name}: {message or refusal.__name__}"
    if refusal is InvalidReplicationFactorError and not kafka.replication:
        raise KafkaUnavailable(f"{problem} Start the other brokers, or set kafka.replication")
    raise KafkaUnavailable(problem) if refusal.retriable else UserError(problem)


async def _brokers_expected(admin: AIOKafkaAdminClient) -> int:
    """A cluster that is still forming shows its size in the copies that it wants for itself."""
    brokers = (await admin.describe_cluster())["brokers"]
    setting = {"offsets.topic.replication.factor": ""}
    asked = ConfigResource(ConfigResourceType.BROKER, str(brokers[0]["node_id"]), setting)
    [reply] = await admin.describe_configs([asked])
    told = (int(entry[1]) for *_, entries in reply.resources for entry in entries if entry[1])
    return max([len(brokers), *told])


class _ConnectionErrors(logging.Handler):
    """A log handler that keeps the cause of the last failure to connect.

    aiokafka raises the same error for any failure to connect, and only logs the cause.
    """

    last = ""

    def emit(self, record: logging.LogRecord) -> None:
        if "Unable connect" in str(record.msg) and isinstance(record.args, tuple):
            self.last = repr(record.args[-1])


def _why_unreachable(kafka: Kafka, cause: str) -> str:
    if kafka.auth and "authenticat" in cause.lower():
        why = f"it refused the password of {kafka.auth.username!r}; check kafka.auth"
    elif "Mechanism" in cause:
        why = "it does not offer that SASL mechanism; check kafka.auth.mechanism"
    elif "CERTIFICATE_VERIFY_FAILED" in cause:
        why = "its certificate is not trusted for that address; check kafka.tls.ca"
    elif "Refused" in cause or "Connect call failed" in cause:
        why = "nothing listens there; start Kafka, or check kafka.servers"
    else:
        why = f"{cause or 'no answer'}; check kafka.servers, kafka.tls and kafka.auth"
    return f"cannot reach Kafka at {kafka.servers}: {why}"
