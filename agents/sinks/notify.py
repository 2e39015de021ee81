"""The `notify` sink: one message through Apprise for each batch, so a batch of many is a digest."""

import functools
import logging
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from pydantic import SecretStr

from agents.sinks.http_status import raise_for
from agents.sinks.interface import Event, Sink, Unavailable
from agents.sinks.wording import Wording, chat_text, one_line
from clients.extras import require
from clients.threads import in_own_thread
from models.faults import UserError
from models.outputs import Alert

# These show no markup, so they are given text exactly as it is.
_PLAIN_SCHEMES = ("json", "xml", "form", "mailto", "syslog", "rsyslog", "pagerduty", "twilio")

_responses: ContextVar[list[Any] | None] = ContextVar("responses", default=None)


def escape_for(url: SecretStr) -> Callable[[str], str]:
    scheme = url.get_secret_value().partition(":")[0].lower().removesuffix("s")
    return one_line if scheme in _PLAIN_SCHEMES else chat_text


def load_service(url: SecretStr) -> Any:
    service = require("apprise", "notify").Apprise()
    if not service.add(url.get_secret_value()):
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
        await in_own_thread(self._send, *self._wording(events), _urgency(events))

    def _send(self, title: str, body: str, urgency: str) -> None:
        if self._service is None:
            self._service = load_service(self._url)
            _watch_responses()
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
