"""What users see: window rows, alerts, late reports and dead letters, and their JSON."""

import base64
import hashlib
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from models.readings import Reading
from models.times import format_time, parse_time, to_ms


class _Output(Struct, kw_only=True, omit_defaults=True, tag_field="type", gc=False):
    """The base of the public records, whose JSON names their kind in `type`."""


class WindowRow(_Output, kw_only=True, tag="window"):
    """The computed values of one window for one key. A higher `revision` replaces a lower."""

    id: str
    rule: str
    key: str
    start: int
    end: int
    revision: int
    values: dict[str, Any]
    partial: bool = False  # Its rule was edited, and history lacked some of the window's readings.


class Alert(_Output, kw_only=True, tag="alert"):
    """A record of NAME.alerts: a rule fired, resolved or matched for a key.

    A firing and its resolution have the same `id`.
    """

    id: str
    rule: str
    key: str
    state: str  # firing, resolved or matched.
    time: int
    since: int
    severity: str
    message: str
    values: dict[str, Any]
    labels: dict[str, Any]
    delay_ms: int
    steps: dict[str, list[dict[str, Any]]] | None = None
    reason: str | None = None  # Why it was resolved, when no reading did it.
    rose_from: str | None = None  # In a further firing of an open incident, its severity till then.


class Late(_Output, kw_only=True, tag="late"):
    """A record of NAME.late: a reading came too late for a rule to use."""

    rule: str
    key: str
    time: int
    behind_ms: int


class Dead(_Output, kw_only=True, tag="dead"):
    """A dead letter: a payload that could not be decoded, processed or delivered, and why."""

    source: str  # Or what refused it: "topic:NAME", "sink:NAME" or "agent:NAME".
    reason: str
    payload: bytes
    id: str = ""
    feed: str | None = None  # Set when only this feed's reading failed.
    edge: str | None = None
    received: int | None = None
    topic: str | None = None
    peer: str | None = None
    attributes: dict[str, str] | None = None
    tags: dict[str, str] | None = None
    partial: bool = False  # Not all of its message, or more than failed: it cannot be redriven.


Output = WindowRow | Alert | Late | Dead

PARTIAL_NOTE = "partial window: since an edit of its rule, it may lack readings"  # For people.
TIME_FIELDS = ("time", "since", "start", "end", "received")
_DATA = ("values", "labels", "steps")
PLAIN_TYPES = frozenset({int, float, str, bool, type(None)})
_encode = msgspec.json.Encoder().encode


def stable_id(*parts: object) -> str:
    """The same parts give the same id, in any process and on any replay."""
    return hashlib.blake2b(_encode(parts), digest_size=10).hexdigest()


def plain(value: Any) -> Any:
    """Data as JSON holds it: times in ISO 8601 and bytes in base64."""
    if isinstance(value, dict):
        return {k: v if type(v) in PLAIN_TYPES else plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return format_time(to_ms(value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value


_SHOWN_AS: dict[type, list[tuple[str, Callable[[Any], Any]]]] = {
    kind: [
        (name, format_time if name in TIME_FIELDS else plain)
        for name in kind.__struct_fields__
        if name in (*TIME_FIELDS, *_DATA)
    ]
    for kind in (WindowRow, Alert, Late, Dead)
}


def public(item: Output | Reading) -> dict[str, Any]:
    """The object that commands print, the API returns and the output topics carry."""
    if isinstance(item, Reading):
        return _public_reading(item)
    shown: dict[str, Any] = msgspec.to_builtins(_shown(item))
    return shown


def to_json(item: Output | Reading) -> bytes:
    return _encode(_public_reading(item) if isinstance(item, Reading) else _shown(item))


def _shown(output: Output) -> Output:
    """A copy whose fields hold what its JSON does."""
    shown = replace(output)
    for name, show in _SHOWN_AS[type(output)]:
        if (value := getattr(shown, name)) is not None:
            setattr(shown, name, show(value))
    return shown


def from_json(encoded: bytes) -> Output:
    """Read a record of an output topic. Times and bytes inside `values` stay text."""
    shown = msgspec.json.decode(encoded, type=dict[str, Any])
    shown.update({name: parse_time(shown[name]) for name in TIME_FIELDS if name in shown})
    output: Output = msgspec.convert(shown, Output)
    return output


# The members of a reading's public object, in order, and how each is shown unless it is None.
READING_MEMBERS: dict[str, Callable[[Any], Any]] = {
    "feed": str,
    "key": str,
    "time": format_time,
    "data": plain,
    "flags": list,
    "stamp": format_time,
}


def _public_reading(reading: Reading) -> dict[str, Any]:
    shown = {"type": "reading"}
    for name, show in READING_MEMBERS.items():
        if (value := getattr(reading, name)) is not None:
            shown[name] = show(value)
    return shown
