"""Cuts down what is too large for a Kafka record, and keeps its shape."""

from typing import Any

import msgspec

MAX_LENGTH = 4_096  # Of a text, or of bytes.
MAX_ITEMS = 10_000  # Of a list or a mapping.


def shortened(value: Any) -> Any:
    """A copy, with every long text, list and mapping in it cut short."""
    if isinstance(value, str | bytes):
        return value[:MAX_LENGTH]
    if isinstance(value, list):
        return [shortened(item) for item in value[:MAX_ITEMS]]
    if isinstance(value, dict):
        return {shortened(name): shortened(value[name]) for name in list(value)[:MAX_ITEMS]}
    return value


def shortened_record(stored: bytes) -> bytes:
    """The same for what a Codec wrote, whatever its type."""
    return stored[:1] + msgspec.msgpack.encode(shortened(msgspec.msgpack.decode(stored[1:])))
