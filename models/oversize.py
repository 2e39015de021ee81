"""Cuts down what is too large for a Kafka record, and keeps its shape."""

from typing import Any

import msgspec
from msgspec.structs import replace

from models.outputs import Alert, Dead, Late, Output, from_json, to_json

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


def shortened_json(output: Output, room: int) -> bytes:
    """Its long values are cut short, and if that is not enough for `room` bytes, left out."""
    if isinstance(output, Late):
        return to_json(output)
    if isinstance(output, Dead):
        cut = {part: shortened(getattr(output, part)) for part in ("payload", "reason")}
        return to_json(replace(output, **cut, attributes=None, partial=True))
    parts = ("values", "labels", "steps", "message") if isinstance(output, Alert) else ("values",)
    output = replace(output, **{part: shortened(getattr(output, part)) for part in parts})
    for part, emptied in (("steps", None), ("values", {}), ("labels", {})):
        if part in parts and len(to_json(output)) > room:
            output = replace(output, **{part: emptied})
    return to_json(output)


def stand_in(shown: bytes, room: int) -> bytes:
    """What other consumers get of an output whose JSON is stored in parts."""
    try:
        return shortened_json(from_json(shown), room)
    except ValueError:  # A plugin has sent something else there.
        return shown[:MAX_LENGTH]


def shortened_record(stored: bytes) -> bytes:
    """The same for what a Codec wrote, whatever its type."""
    return stored[:1] + msgspec.msgpack.encode(shortened(msgspec.msgpack.decode(stored[1:])))
