"""The `notify` sink: one message through Apprise for each batch, so a batch of many is a digest."""

import functools
import logging
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any
from urllib.parse import parse_qs

from pydantic import SecretStr

from agents.sinks.http_status import raise_for
from agents.sinks.interface import Event, Sink, Unavailable
from agents.sinks.wording import Wording, chat_text, one_line
from clients.extras import require
from clients.threads import in_own_thread
from models.faults import UserError
from models.outputs import Alert, stable_id

# These show no markup, so they are given text exactly as it is.
_PLAIN_SCHEMES = ("json", "xml", "form", "mailto", "syslog", "rsyslog", "pagerduty", "twilio")

_responses: ContextVar[list[Any] | None] = ContextVar("responses", default=None)


def escape_for(url: SecretStr) -> Callable[[str], str]:
    scheme = url.get_secret_value().partition(":")[0].lower().removesuffix("s")
    return one_line if scheme in _PLAIN_SCHEMES else chat_text


def load_service(url: SecretStr) -> Any:
    service = require("apprise", "notify").Apprise()
    if not service.add(url.get_secret_value()):
        if url.get_secret_value().lower().startswith(("http://", "https://")):
            raise UserError(
                "Apprise knows no service at this url; for a webhook of your own, begin it with "
                "json:// (jsons:// for TLS), or use a sink of type http"
            )
        raise UserError(
            "Apprise cannot use this url; write it like slack://TOKEN_A/TOKEN_B/TOKEN_C or "
            "mailto://user:password@host, as `apprise --details` lists them"
        )
    return service


class NotifyWriter(Sink):
    batch_size = sys.maxsize

    def __init__(self, url: SecretStr, wording: Wording) -> None:
        self._url = url
        self._wording = wording
        self._service: Any = None

    async def write(self, events: Sequence[Event]) -> None:
        await self._notify(events)

    async def _notify(self, events: Sequence[Event], **options: str) -> None:
        """`options` are the service's own, as its URL could give them."""
        await in_own_thread(self._send, *self._wording(events), _urgency(events), options)

    def _send(self, title: str, body: str, urgency: str, options: dict[str, str]) -> None:
        if self._service is None:
            self._service = load_service(self._url)
            _watch_responses()
        for service in self._service:
            vars(service).update(options)
        responses: list[Any] = []
        _responses.set(responses)
        result = self._service.notify(
            body, title, urgency, body_format="text", log_level=logging.WARNING
        )
        if result:
            return
        for last in responses[-1:]:
            raise_for(last.status_code, last.headers.get("Retry-After"), last.content[:2000])
        causes = [entry.message for entry in result.logs()]
        raise Unavailable(causes[-1] if causes else "the service did not take the notification")


class PagerDutyWriter(NotifyWriter):
    """An alert's id names its incident, which a repeat updates and the resolution closes."""

    async def write(self, events: Sequence[Event]) -> None:
        here = {event.id for event in events}
        for event in filter(_is_resolution, events):
            # Each request takes a second, too long to close the incidents that a storm never had.
            if not event.digested and f"{_incident(event)}-firing" not in here:
                await self._notify([event], action="resolve", dedup=_incident(event))
        if not all(map(_is_resolution, events)):
            name = _incident(events[0]) if len(events) == 1 else stable_id(sorted(here))
            await self._notify(events, action="trigger", dedup=name)


def notify_writer(url: SecretStr, wording: Wording) -> NotifyWriter:
    address, _, query = url.get_secret_value().lower().partition("?")
    if address.startswith("pagerduty:") and not parse_qs(query).keys() & {"action", "dedup"}:
        return PagerDutyWriter(url, wording)
    return NotifyWriter(url, wording)


def _is_resolution(event: Event) -> bool:
    return isinstance(event.output, Alert) and event.output.state == "resolved"


def _incident(event: Event) -> str:
    return event.output.id if isinstance(event.output, Alert) else event.id


@functools.cache
def _watch_responses() -> None:
    """Apprise says only that it failed. The status and Retry-After tell what to do about it."""

    def note(response: Any, **_: Any) -> None:
        if (responses := _responses.get()) is not None:
            responses.append(response)

    require("requests.sessions", "notify").default_hooks = lambda: {"response": [note]}


def _urgency(events: Sequence[Event]) -> str:
    alerts = [event.output for event in events if isinstance(event.output, Alert)]
    severities = {alert.severity for alert in alerts if alert.state != "resolved"}
    if alerts and not severities:
        return "success"
    return "failure" if "critical" in severities else "warning" if severities - {"info"} else "info"
