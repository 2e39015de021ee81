"""The `notify` sink: one message through Apprise for each batch, so a batch of many is a digest."""

import asyncio
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any
from urllib.parse import parse_qs

from pydantic import SecretStr

from agents.sinks.interface import Event, NothingSent, Refused, Sink
from agents.sinks.letters import TARGET, attribute
from agents.sinks.owed import OwedMessages
from agents.sinks.services import load_service
from agents.sinks.targets import Notification, TargetResults, send_to_targets
from agents.sinks.wording import PageWording, chat_text, one_line
from clients.threads import in_own_thread
from models.outputs import Alert, stable_id

# These show no markup, so they are given text exactly as it is.
_PLAIN_SCHEMES = ("json", "xml", "form", "mailto", "syslog", "rsyslog", "pagerduty", "twilio")


def escape_for(url: SecretStr) -> Callable[[str], str]:
    scheme = url.get_secret_value().partition(":")[0].lower().removesuffix("s")
    return one_line if scheme in _PLAIN_SCHEMES else chat_text


class NotifyWriter(Sink):
    """Sends a batch of events as one notification, to every target of an Apprise URL."""

    batch_size = sys.maxsize
    digests_span_partitions = True

    def __init__(self, url: SecretStr, wording: PageWording, to: str = "") -> None:
        """`to` is the url as it is sealed, if it came from a lookup."""
        self._to = to
        self._turn = asyncio.Lock()  # Apprise's objects hold the message that they are sending.
        self._url = url
        self._wording = wording
        self._services: Any = None

    async def write(self, events: Sequence[Event], owed: OwedMessages | None = None) -> None:
        """It is done once any target has it. The others are noted in `owed`, and hold up nobody."""
        owed, only = owed or OwedMessages(), attribute(events[0].letter, TARGET)
        outcome = await self.send(events, only, skip=() if only else owed.targets)
        if only and outcome.is_empty:  # Its address may have been corrected, so all get it.
            only, outcome = None, await self.send(events, None, skip=owed.targets)
        if outcome.skipped and not outcome.reached:
            outcome.skipped.clear()
            outcome.add(await self.send(events, only, skip=set(outcome.failures)))
        if only and not outcome.reached:
            raise Refused(str(outcome.as_error()))
        if not outcome.reached:
            raise outcome.as_error()
        owed.add(events, outcome)

    async def send(
        self, events: Sequence[Event], only: str | None, skip: Collection[str]
    ) -> TargetResults:
        """One attempt, at every target or at `only` one."""
        if not (messages := self._messages(events)):
            raise NothingSent
        outcome = TargetResults()
        async with self._turn:
            try:
                for message in messages:
                    passed_over = {*skip, *outcome.failures}
                    outcome.add(await in_own_thread(self._send, message, only, passed_over))
            except asyncio.CancelledError:
                self._services = None  # The thread runs on with them.
                raise
        return outcome

    def _messages(self, events: Sequence[Event]) -> list[Notification]:
        return [self._message(events)]

    def _message(self, events: Sequence[Event], **options: str) -> Notification:
        return Notification(*self._wording(events), _urgency(events), options)

    def _send(self, message: Notification, only: str | None, skip: set[str]) -> TargetResults:
        self._services = self._services or load_service(self._url)
        return send_to_targets(self._services, message, only, skip, self._to)


class PagerDutyWriter(NotifyWriter):
    """The `notify` sink for PagerDuty.

    An alert's id names its incident, which a repeat updates and the resolution closes.
    """

    # Partitions move between workers, so only one of them can know when its digest is over.
    digests_span_partitions = False

    def _messages(self, events: Sequence[Event]) -> list[Notification]:
        messages = [
            self._message([event], action="resolve", dedup=_incident(event))
            for event in events
            if _is_resolution(event)
        ]
        if news := [event for event in events if not _is_resolution(event)]:
            messages.append(
                self._message(events, action="trigger", dedup=_incident_of(events, news))
            )
        return messages


def keeps_incidents(url: SecretStr) -> bool:
    """Whether Headwater opens and closes incidents at this service."""
    address, _, query = url.get_secret_value().lower().partition("?")
    return address.startswith("pagerduty:") and not parse_qs(query).keys() & {"action", "dedup"}


def notify_writer(url: SecretStr, wording: PageWording, to: str = "") -> NotifyWriter:
    return (PagerDutyWriter if keeps_incidents(url) else NotifyWriter)(url, wording, to)


def digest_incident(event: Event) -> str:
    """The one incident for all the digests of its rule's firing alerts, in its partition."""
    return f"digest-{stable_id(event.rule_id or event.reading.feed, event.log)}"


def _incident_of(events: Sequence[Event], news: Sequence[Event]) -> str:
    if len(events) == 1:
        return _incident(events[0])
    if isinstance(alert := news[0].output, Alert) and alert.state == "firing":
        return digest_incident(news[0])
    return stable_id(sorted(event.id for event in events))


def _is_resolution(event: Event) -> bool:
    return isinstance(event.output, Alert) and event.output.state == "resolved"


def _incident(event: Event) -> str:
    return event.output.id if isinstance(event.output, Alert) else event.id


def _urgency(events: Sequence[Event]) -> str:
    alerts = [event.output for event in events if isinstance(event.output, Alert)]
    severities = {alert.severity for alert in alerts if alert.state != "resolved"}
    if alerts and not severities:
        return "success"
    return "failure" if "critical" in severities else "warning" if severities - {"info"} else "info"
