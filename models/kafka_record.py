"""A record as Kafka's clients hand it over."""

from typing import Protocol

Headers = list[tuple[str, bytes]]


class KafkaRecord(Protocol):
    """A record as aiokafka's parser makes it. A consumer's wrapping of each would cost 2 µs."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers
