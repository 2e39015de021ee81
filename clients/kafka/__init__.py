"""Talking to Kafka. Only this package may use aiokafka's internals."""

from clients.kafka.connections import (
    OUTAGE,
    START_S,
    STOP_S,
    KafkaUnavailable,
    client_options,
    connected,
    partition_of,
    start,
    stop,
)
from clients.kafka.producer import new_producer
from clients.kafka.topics import (
    ensure_topics,
    existing_topics,
    grow_topics,
    prepare_topics,
    record_limits,
)

__all__ = [
    "OUTAGE",
    "START_S",
    "STOP_S",
    "KafkaUnavailable",
    "client_options",
    "connected",
    "ensure_topics",
    "existing_topics",
    "grow_topics",
    "new_producer",
    "partition_of",
    "prepare_topics",
    "record_limits",
    "start",
    "stop",
]
