"""What an export holds, and how its records travel when a `file` source loads them back."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from models.outputs import plain

# In every record of JSON lines, and in Parquet's metadata. Its value is the format's version.
MARK = "headwater_export"
VERSION = 1

# The start of the name of each attribute that a FlowFile has from us.
FLOWFILE_PREFIX = "headwater."
FLOWFILE_MARK = f"{FLOWFILE_PREFIX}export"

# The attribute in which a loaded message carries its Origin from the edge to the worker.
ORIGIN_ATTRIBUTE = "headwater.origin"

SourceType = Literal["mqtt", "tcp", "http", "file", "poll", "sql", "kafka", ""]
Instant = Annotated[datetime, msgspec.Meta(tz=True)]


class Origin(Struct, kw_only=True, omit_defaults=True):
    """The parts of an envelope that the edge which loads an export would replace with its own."""

    source: str
    source_type: SourceType = ""
    edge: str
    received: Instant
    receipt_known: bool = True
    tags: dict[str, str] | None = None
    feed: str | None = None  # Set for a reading.
    several_feeds: bool = False  # Whether the export holds other feeds' readings too.


class Exported(NamedTuple):
    """A message; or a reading, whose payload is then its public JSON."""

    payload: bytes
    topic: str | None
    peer: str | None
    attributes: dict[str, str]  # With the origin among them.
    origin: Origin


class DamagedExport(NamedTuple):
    """Stands for a part of an export that cannot be read."""

    reason: str
    start: bytes = b""


class _Sent(Struct):
    """The topic, peer and attributes that an exported message came with."""

    topic: str | None = None
    peer: str | None = None
    attributes: dict[str, str] | None = None


_READING_PARTS = ("feed", "key", "time", "data", "flags", "stamp")
_decode_origin = msgspec.json.Decoder(Origin).decode


def exported(record: Mapping[str, Any]) -> Exported:
    """From a record as JSON lines hold it, or with true times and bytes. Raises ValueError."""
    origin, sent = msgspec.convert(record, Origin), msgspec.convert(record, _Sent)
    origin.received = origin.received.astimezone(UTC)
    if origin.feed is None:
        payload = msgspec.convert(record.get("payload"), bytes)
    else:
        parts = {name: record[name] for name in _READING_PARTS if record.get(name) is not None}
        parts.setdefault("flags", [])
        payload = msgspec.json.encode({"type": "reading", **plain(parts)})
    carried = {ORIGIN_ATTRIBUTE: msgspec.json.encode(origin).decode()}
    return Exported(payload, sent.topic, sent.peer, (sent.attributes or {}) | carried, origin)


def origin_in(attributes: Mapping[str, str] | None) -> Origin | None:
    if not attributes or ORIGIN_ATTRIBUTE not in attributes:
        return None
    try:
        return _decode_origin(attributes[ORIGIN_ATTRIBUTE])
    except (ValueError, RecursionError):
        return None


def check_version(version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"its format has version {version}, and this release reads {VERSION}; "
            "upgrade Headwater here"
        )
