"""Who is owed a notification, and when. Pure: every `now` is the wall clock, in milliseconds.

    firing ──after──▶ sent ──repeat──▶ sent again ... ──▶ resolved: sent, if the firing was

A firing alert waits while it is acknowledged, muted or outside `during`. Anything else happens
once, so it is dropped if it falls due at such a time.

At a service that keeps incidents, whatever was opened is closed, at any hour and under any mute:
an alert's own incident when it resolves, and a digest's when the last of its alerts does.
"""

from collections.abc import Callable, Mapping

from msgspec import Struct, structs

from agents.sinks.interface import Event
from agents.sinks.notify import digest_incident, keeps_incidents
from models.actions import Actions
from models.config.sinks import NotifySink
from models.outputs import Alert
from models.shares import Changes, PendingChanges
from models.versioned import Codec

ESCALATIONS_TABLE = "escalations"
NOTICE_PREFIX = b"notice/"


class Notice(Struct):
    """The stored state of one event's notification: when it is due, and how it was sent."""

    event: Event
    due: int | None  # None once it has been sent and will not repeat.
    # It fell due while it could be sent, so a slow service or a digest only delays it.
    owed: bool
    is_open: bool = False  # A firing alert that has not resolved.
    sent: bool = False
    sent_alone: bool = False  # In a message of its own, and not a digest.
    sent_in_digest: bool = False


NOTICE: Codec[Notice] = Codec("notification", Notice)


class Escalations:
    """One task's table of notifications, which says which are due and which must wait."""

    def __init__(
        self,
        sink: NotifySink,
        on_duty: Callable[[int], bool],
        actions: Actions,
        still_taken: Callable[[Event], bool],
        is_probe: Callable[[Event], bool] = lambda _: False,
        renamed: Callable[[Event], Event] = lambda event: event,
    ) -> None:
        """A probe is sent even if it is acknowledged or muted."""
        self._renamed = renamed
        self._is_probe = is_probe
        self._sink = sink
        self._closes = keeps_incidents(sink.url) and sink.resolved
        self._on_duty = on_duty
        self._actions = actions
        self._still_taken = still_taken
        self._notices: dict[str, Notice] = {}
        self._pending = PendingChanges[str, Notice](
            lambda id_: NOTICE_PREFIX + id_.encode(), NOTICE.encode
        )

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        stored = (
            NOTICE.decode(piece) for key, piece in pieces.items() if key.startswith(NOTICE_PREFIX)
        )
        for notice in sorted(stored, key=lambda n: (n.event.written, n.event.offset)):
            notice.event = self._renamed(notice.event)
            # After a config edit, the end of an alert that the sink no longer takes would not come.
            if self._still_taken(notice.event):
                self._notices[notice.event.id] = notice
            else:
                self._pending.delete(notice.event.id)

    def changes(self) -> Changes:
        return self._pending.take()

    def take(self, event: Event, wanted: bool) -> None:
        """A resolution ends its escalation even when `where` does not want it."""
        state = event.output.state if isinstance(event.output, Alert) else None
        due = event.written + self._sink.after
        if state == "resolved":
            self._resolve(event, wanted)
        elif wanted and state == "firing":
            owed = not self._sink.after and self._on_duty(due)
            self._keep(Notice(event, due, owed, is_open=True))
        elif wanted and self._on_duty(due):
            self._keep(Notice(event, due, owed=True))

    def resume(self, is_over: Callable[[Event], bool], now: int) -> None:
        """After a break in the sink's input: end the incidents whose resolutions it has missed."""
        for notice in [n for n in self._notices.values() if n.is_open and is_over(n.event)]:
            self._drop(notice)
            self._close_incidents(notice, now)

    def knows(self, event: Event) -> bool:
        return event.id in self._notices

    def due(self, now: int, caught_up: bool) -> list[Event]:
        """In order of arrival. Short of `caught_up`, a resolution may yet be on its way."""
        may_escalate = caught_up and self._on_duty(now)
        events = []
        for notice in [n for n in self._notices.values() if self._is_due(n, now)]:
            if self.is_hushed(notice.event, now):
                self._pass_over(notice)
            elif notice.owed or may_escalate:
                events.append(structs.replace(notice.event, reminder=notice.sent))
        return events

    def is_hushed(self, event: Event, now: int) -> bool:
        if event.closing or self._is_probe(event) or not isinstance(alert := event.output, Alert):
            return False
        acked = alert.state != "resolved" and self._actions.ack(alert.id, now)
        return bool(acked or self._actions.mute(alert.rule, alert.key, now))

    def is_unsent(self, event: Event) -> bool:
        """False once an event that was due has been sent, as it may have been to probe with."""
        notice = self._notices.get(event.id)
        return notice is not None and (not notice.sent or event.reminder)

    def sent(self, event: Event, now: int, alone: bool = True) -> None:
        if not (notice := self._notices.get(event.id)):
            return
        notice.sent_alone |= alone
        notice.sent_in_digest |= not alone
        if notice.is_open:
            notice.sent, notice.owed = True, False
            notice.due = now + self._sink.repeat if self._sink.repeat else None
            self._keep(notice)
            if not alone and (closing := self._notices.get(f"{digest_incident(event)}-resolved")):
                self._drop(closing)
        else:
            self._drop(notice)
            if isinstance(event.output, Alert) and event.output.state == "firing":
                self._close_incidents(notice, now)

    def _is_due(self, notice: Notice, now: int) -> bool:
        # With no `after`, a clock that is behind the one that stamped the record delays nothing.
        at_once = notice.event.closing or (notice.owed and not self._sink.after)
        return at_once or (notice.due is not None and notice.due <= now)

    def _resolve(self, event: Event, wanted: bool) -> None:
        assert event.output is not None
        firing = self._notices.get(f"{event.output.id}-firing")
        on_duty = self._on_duty(event.written)
        if firing is None:
            announced = on_duty and not self._sink.after
        elif firing.owed:
            announced, firing.is_open = True, False
            self._keep(firing)
        else:
            announced = firing.sent
            self._drop(firing)
            # A digest's incident is that of the firing's log, which a repartition leaves behind.
            ended = structs.replace(event, log=firing.event.log)
            self._close_incidents(structs.replace(firing, event=ended), event.written)
        if firing and self._closes:
            return
        if announced and wanted and self._sink.resolved:
            self._keep(Notice(event, event.written, owed=on_duty and not self._sink.after))

    def _close_incidents(self, ended: Notice, now: int) -> None:
        event, alert = ended.event, ended.event.output
        if not (self._closes and isinstance(alert, Alert)):
            return
        incidents = [alert.id] if ended.sent_alone else []
        if ended.sent_in_digest and not any(
            other.sent_in_digest and digest_incident(other.event) == digest_incident(event)
            for other in self._notices.values()
        ):
            incidents.append(digest_incident(event))
        for incident in incidents:
            resolved = structs.replace(alert, id=incident, state="resolved")
            closing = structs.replace(event, output=resolved, written=now, closing=True)
            self._keep(Notice(closing, now, owed=True))

    def _pass_over(self, notice: Notice) -> None:
        if not notice.is_open:
            self._drop(notice)
        elif notice.owed:
            notice.owed = False
            self._keep(notice)

    def _keep(self, notice: Notice) -> None:
        self._notices[notice.event.id] = notice
        self._pending.put(notice.event.id, notice)

    def _drop(self, notice: Notice) -> None:
        del self._notices[notice.event.id]
        self._pending.delete(notice.event.id)
