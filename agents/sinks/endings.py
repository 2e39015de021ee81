"""Who hears that an incident has ended: each address that was told of it, once. Pure.

At a service that keeps incidents, whatever was opened is closed, at any hour and under any mute:
an alert's own incident when it resolves, and a digest's when the last of its alerts does.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from agents.sinks.addresses import AddressBook
from agents.sinks.interface import Event
from agents.sinks.notices import Notice, Notices
from agents.sinks.notify import digest_incident
from models.config.sinks import NotifySink


class Endings:
    """Enters the notices that end an incident, each bound to one address."""

    def __init__(self, sink: NotifySink, addresses: AddressBook, notices: Notices) -> None:
        self._sink, self._addresses, self._notices = sink, addresses, notices

    def tell(
        self, firing: Event, resolution: Event, told: Iterable[str | None], owed: bool
    ) -> None:
        """Those that keep incidents are left to `close_incidents`."""
        for to in self._recipients(firing, told).values():
            event = replace(resolution, to=to, copy=self.copy(to))
            if not self._closes(self._addresses.address_of(event)):
                self._notices.keep(Notice(event, event.written, owed))

    def _recipients(self, event: Event, told: Iterable[str | None]) -> dict[str, str | None]:
        """The first of these for each address that they lead to now.

        One that was abandoned, or sealed under another `url`, leads to its row's.
        """
        recipients: dict[str, str | None] = {}
        for to in told:
            recipients.setdefault(self._addresses.address_of(replace(event, to=to)), to)
        return recipients

    def _closes(self, to: str) -> bool:
        return self._sink.resolved and self._addresses.keeps_incidents(to)

    def copy(self, to: str | None) -> str:
        return f"/{to}" if to or (self._sink.to and to is not None) else ""

    def close_incidents(self, ended: Notice, now: int) -> None:
        event, alert = ended.event, ended.alert
        for address, to in self._recipients(event, ended.told).items():
            if not self._closes(address):
                continue
            assert alert is not None
            incidents = [alert.id] if ended.sent_alone else []
            if ended.sent_in_digest and not any(
                other.sent_in_digest
                and to in other.told
                and digest_incident(other.event) == digest_incident(event)
                for other in self._notices.values()
            ):
                incidents.append(digest_incident(event))
            for incident in incidents:
                resolved = replace(alert, id=incident, state="resolved", rose_from=None)
                closing = replace(event, output=resolved, written=now, closing=True)
                self._notices.keep(
                    Notice(replace(closing, to=to, copy=self.copy(to)), now, owed=True)
                )
