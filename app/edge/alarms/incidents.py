"""The open incidents that a sink on an edge has been given, so that it hears each end. Pure."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from agents.sinks.intake import EventReader
from agents.sinks.interface import Event
from models.outputs import Alert
from models.shares import Changes, PendingChanges
from models.versioned import Codec
from rules.alerts import ended

Verdict = tuple[Event, bool]  # And whether the sink is to send it.


class _Given(Struct, array_like=True):
    """An incident's last firing that the sink wanted."""

    event: Event
    wants_end: bool  # By its `where` of that day.


_GIVEN: Codec[_Given] = Codec("local incident", _Given)


def alert_of(event: Event) -> Alert | None:
    return event.output if isinstance(event.output, Alert) else None


def incident_ended_by(event: Event) -> str | None:
    return alert.id if (alert := alert_of(event)) and alert.state == "resolved" else None


class Incidents:
    """Applies a sink's `where` to alerts, and keeps the firings that pass it: a Share."""

    def __init__(self, intake: EventReader) -> None:
        self._intake = intake
        self._given: dict[str, _Given] = {}
        self._pending = PendingChanges[str, _Given](str.encode, _GIVEN.encode)

    def __len__(self) -> int:
        return len(self._given)

    def __contains__(self, incident: object) -> bool:
        return incident in self._given

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for id_, piece in pieces.items():
            given = self._given[id_.decode()] = _GIVEN.decode(piece)
            given.event = self._intake.renamed(given.event)

    def changes(self) -> Changes:
        return self._pending.take()

    def take(self, event: Event) -> Verdict:
        """A resolution is also wanted where it would be at the severity that the sink knows."""
        alert, wanted = alert_of(event), self._wants(event)
        if alert and alert.state == "firing" and wanted:
            given = _Given(event, self._wants(_resolution(event, alert.time, "")))
            self._given[alert.id] = given
            self._pending.put(alert.id, given)
        elif alert and alert.state == "resolved" and (known := self.forget(alert.id)):
            data = event.data | {"severity": known.event.data.get("severity")}
            wanted = wanted or self._wants(
                replace(event, reading=replace(event.reading, data=data))
            )
        return event, wanted

    def forget(self, incident: str) -> _Given | None:
        if given := self._given.pop(incident, None):
            self._pending.delete(incident)
        return given

    def square(
        self, open_alerts: Iterable[Alert], as_event: Callable[[Alert], Event | None], now: int
    ) -> Iterator[Verdict]:
        """At a start: end the incidents that it no longer takes, and begin those that it lacks."""
        events = {it.id: event for it in open_alerts if (event := as_event(it))}
        for id_, given in list(self._given.items()):
            if id_ not in events or not (self._wants(given.event) or self._wants(events[id_])):
                self.forget(id_)
                yield _resolution(given.event, now, "config edited"), given.wants_end
        for id_, event in events.items():
            if id_ not in self._given and self._wants(event):
                yield self.take(event)

    def _wants(self, event: Event) -> bool:
        return bool(self._intake.wanted([event]))


def _resolution(firing: Event, time: int, reason: str) -> Event:
    assert isinstance(firing.output, Alert)
    alert = replace(ended(firing.output, time, reason), rose_from=None)
    data = firing.data | {"state": alert.state, "reason": reason, "delay_ms": 0}
    return replace(
        firing, output=alert, reading=replace(firing.reading, time=alert.time, data=data)
    )
