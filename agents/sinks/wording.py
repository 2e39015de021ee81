"""What a notification says."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agents.sinks.expressions import Template
from agents.sinks.interface import Event
from models.outputs import PARTIAL_NOTE, Alert, WindowRow, plain
from models.problems import BUILT_IN_RULES
from models.times import format_duration, format_time

_LINES_IN_A_DIGEST = 20
_KEYS_IN_A_DIGEST = 200
_LONGEST_VALUE = 500
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
# Where chat services see a mention or a labelled link begin. An invisible space breaks each.
_MARKUP = re.compile(
    r"<(?=[!@#\w])|\](?=\()|!(?=\S[^\n]*>)|(?<!\w)@(?=\S)|@(?=everyone|here|[\d&]|\S[^\n]*>)"
)
_LINK_LABEL = re.compile(r"(://[^\s|]+[ \t]*)\|")


def one_line(text: str) -> str:
    """So that a device can add no line of its own, to a message or to an e-mail's headers."""
    return _CONTROLS.sub(" ", text)


def chat_text(text: str) -> str:
    """The same to the eye, but it mentions nobody and disguises no link."""
    return _MARKUP.sub("\\g<0>\u200b", _LINK_LABEL.sub("\\1\u00a6", one_line(text)))


class PageWording:
    """Makes a notification's title and body, from the sink's templates or by default."""

    def __init__(
        self, escape: Callable[[str], str], title: Template | None, message: Template | None
    ) -> None:
        """`escape` is for devices' text, and the templates must apply it too."""
        self._escape = escape
        self._title = title
        self._message = message

    def __call__(self, events: Sequence[Event]) -> tuple[str, str]:
        """The title and the body."""
        if len(events) > 1:
            return self._digest(events)
        [event] = events
        title = self._title(event.reading) if self._title else self._escape(_headline(event))
        if self._message:
            body = self._message(event.reading).strip() or title
        else:
            body = "\n".join(self._escape(line) for line in _details(event) if line)
        return title, body + _caveat(event)

    def _digest(self, events: Sequence[Event]) -> tuple[str, str]:
        states = ", ".join(f"{n} {state}" for state, n in Counter(map(_state, events)).items())
        lines = [self._digest_line(it) + _caveat(it) for it in events[:_LINES_IN_A_DIGEST]]
        if rest := events[_LINES_IN_A_DIGEST:]:
            keys = list(dict.fromkeys(event.key for event in rest))
            shown = ", ".join(keys[:_KEYS_IN_A_DIGEST]) + ", ..." * (len(keys) > _KEYS_IN_A_DIGEST)
            lines.append(self._escape(f"and {len(rest)} more, for {shown}"))
        return f"[DIGEST] {events[0].reading.feed}: {states}", "\n".join(lines)

    def _digest_line(self, event: Event) -> str:
        if self._message:
            return self._message(event.reading)
        if isinstance(alert := event.output, Alert):
            return self._escape(f"{alert.key} {_state(event)}: {alert.message} ({alert.id})")
        return self._escape(f"{event.key}: {_pairs(event.data)}")


def _caveat(event: Event) -> str:
    is_partial = isinstance(event.output, WindowRow) and event.output.partial
    return f" ({PARTIAL_NOTE})" if is_partial else ""


def _state(event: Event) -> str:
    if event.reminder:
        return "still firing"
    return event.output.state if isinstance(event.output, Alert) else "new"


def _headline(event: Event) -> str:
    subject = f"{event.reading.feed}: {event.key}"
    if isinstance(event.output, Alert):
        return f"[{_state(event).upper()}] {subject} ({event.output.severity})"
    return subject


def _details(event: Event) -> list[str]:
    alert = event.output
    if not isinstance(alert, Alert):
        values = alert.values if isinstance(alert, WindowRow) else event.data
        return [*(_pairs({name: value}) for name, value in values.items()), _at("At", event.time)]
    lasted = format_duration(max(0, alert.time - alert.since) // 1000 * 1000)
    late = format_duration(max(0, alert.delay_ms) // 1000 * 1000)
    return [
        alert.message,
        _at(f"Rose from {alert.rose_from} at", alert.time) if alert.rose_from else "",
        _at("Since", alert.since),
        f"{_at('Resolved', alert.time)}, after {lasted}" if alert.state == "resolved" else "",
        f"Reason: {alert.reason}" if alert.reason else "",
        f"Detected {late} late" if alert.delay_ms >= 60_000 else "",
        "" if alert.rule in BUILT_IN_RULES else _pairs(alert.values),  # Its message has them.
        _pairs(alert.labels),
        f"Alert {alert.id}",
    ]


def _at(label: str, time_ms: int) -> str:
    return f"{label} {format_time(time_ms)[:19].replace('T', ' ')} UTC"


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}: {_value(v)}" for name, v in values.items() if v is not None)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"({_pairs(value)})"
    if isinstance(value, bytes):
        return f"{len(value)} bytes"
    text = f"{value:.10g}" if isinstance(value, float) else str(plain(value))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
