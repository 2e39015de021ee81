"""WSO2's default mappings. A field's prefix says which of an event's three sections holds it."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from agents.sinks.interface import Event
from models.outputs import plain

_PREFIXED = re.compile(r"(meta|correlation|payload)(?:Data)?_(.+)", re.DOTALL)
_SECTIONS = ("meta", "correlation", "payload")
# The text mapping has no escapes, so a line break in a value would start another attribute.
_LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")


def json_event(event: Event) -> dict[str, Any]:
    return {"event": {f"{name}Data": values for name, values in _sections(event).items() if values}}


def text_event(event: Event) -> str:
    return ",\n".join(
        _LINE_BREAKS.sub(" ", f"{'' if section == 'payload' else f'{section}_'}{name}:{_text(v)}")
        for section, values in _sections(event).items()
        for name, v in values.items()
    )


def _sections(event: Event) -> dict[str, dict[str, Any]]:
    sections: dict[str, dict[str, Any]] = {name: {} for name in _SECTIONS}
    envelope = {"key": event.key, "time": event.time} if event.output else {}
    for name, value in _flat(plain(envelope | event.data)):
        prefixed = _PREFIXED.fullmatch(name)
        section, name = prefixed.groups() if prefixed else ("payload", name)
        sections[section][name] = value
    return sections


def _flat(data: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in data.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}_")
        else:
            yield f"{prefix}{name}", value


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
