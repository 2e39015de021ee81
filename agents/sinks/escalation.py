"""Who is owed a notification, and when. Pure: every `now` is the wall clock, in milliseconds.

    firing ──after──▶ sent ──repeat──▶ sent again ... ──▶ resolved: sent to all who were told

A firing alert waits while it is acknowledged, muted, inhibited or outside `during`. Anything else
happens once, so it is dropped if it falls due at such a time. A rise takes its firing's place.
"""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from agents.sinks.addresses import OWN_URL, AddressBook
from agents.sinks.endings import Endings
from agents.sinks.interface import Event
from agents.sinks.known_causes import KnownCauses
from agents.sinks.notices import NOTICE, NOTICE_PREFIX, Notice, Notices, slot_of
from agents.sinks.notify import digest_incident
from models.actions import Actions
from models.config.sinks import NotifySink
from models.inhibition import Cause, Causes, Hold
from models.outputs import Alert
from models.shares import Changes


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
        addresses: AddressBook | None = None,
        known: KnownCauses | None = None,
    ) -> None:
        """A probe is sent even if it is acknowledged or muted."""
        self._renamed = renamed
        self._is_probe = is_probe
        self._sink = sink
        self._addresses = addresses or AddressBook(sink)
        self._known = known or KnownCauses(Causes([]))
        self._on_duty = on_duty
        self._actions = actions
        self._still_taken = still_taken
        self._notices = Notices()
        self._endings = Endings(sink, self._addresses, self._notices)

    def __len__(self) -> int:
        return len(self._notices)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        stored = (
            NOTICE.decode(piece) for key, piece in pieces.items() if key.startswith(NOTICE_PREFIX)
        )
        for notice in sorted(stored, key=lambda n: (n.event.written, n.event.offset)):
            notice.event = self._renamed(notice.event)
            notice.told = notice.told or [OWN_URL] * notice.sent
            if notice.ending:
                notice.ending = self._renamed(notice.ending[0]), notice.ending[1]
            # After a config edit, the end of an alert that the sink no longer takes would not come.
            if self._still_taken(notice.event):
                self._notices.add(notice)
            else:
                self._notices.drop(notice)

    def changes(self) -> Changes:
        return self._notices.changes()

    def take(self, event: Event, wanted: bool) -> None:
        """A resolution ends its escalation even when `where` does not want it."""
        alert = event.output if isinstance(event.output, Alert) else None
        firing = self._notices.firings.get(alert.id) if alert else None
        due = event.written + self._sink.after
        if alert and alert.state == "resolved":
            self._resolve(firing, event, wanted)
        elif alert and alert.rose_from and firing and firing.is_open:
            self._rise(firing, event, wanted)
        elif wanted and alert and alert.state == "firing":
            owed = not self._sink.after and self._on_duty(due)
            self._begin(Notice(event, due, owed, is_open=True))
        elif wanted and self._on_duty(due) and not self._was_muted(event):
            self._begin(Notice(event, due, owed=True))

    def as_told(self, event: Event) -> Event:
        """A resolution with the severity at which this sink knows its incident, for `where`."""
        alert = event.output
        if not (isinstance(alert, Alert) and alert.state == "resolved"):
            return event
        if not ((firing := self._notices.firings.get(alert.id)) and firing.alert):
            return event
        data = event.data | {"severity": firing.alert.severity}
        return replace(event, reading=replace(event.reading, data=data))

    def resume(self, is_over: Callable[[Event], bool], now: int) -> None:
        """After a break in the sink's input: end the incidents whose resolutions it has missed."""
        for notice in [n for n in self._notices.values() if n.is_open and is_over(n.event)]:
            self._notices.drop(notice)
            self._endings.close_incidents(notice, now)

    def knows(self, event: Event) -> bool:
        return event.id in self._notices

    def causes_needed(self, now: int) -> tuple[int, int] | None:
        """The arguments for `CauseReader.refresh`, or None if nothing here could be inhibited."""
        if not (notices := self._inhibitable()):
            return None
        waiting = [it for it in notices if it.waits_until is not None]
        since = min((it.event.written for it in waiting if not it.is_open), default=now)
        return since, max((it.event.written for it in waiting), default=0)

    def inhibit(self, caught_up: bool) -> Iterator[tuple[Alert, Cause]]:
        """Hold and release by the known causes. Yields each alert that is newly held."""
        known = self._known
        for notice in self._inhibitable():
            alert, written, hold = notice.alert, notice.event.written, None
            assert alert is not None
            held_by, waits_until = notice.held_by, notice.waits_until
            if notice.is_open and caught_up:
                hold = known.causes.hold_on(alert, known.as_of)
                notice.held_by = hold.cause.id if hold else None
                notice.owed &= not hold
                if waits_until is not None and known.knows(written, waits_until):
                    notice.waits_until = None
                if (held_by, waits_until) != (notice.held_by, notice.waits_until):
                    self._notices.keep(notice)
            elif not notice.is_open and waits_until is not None and known.since <= written:
                hold = self._judge_past(notice, alert, waits_until)
            if hold and hold.cause.id != held_by:
                yield alert, hold.cause

    def due(self, now: int, caught_up: bool) -> list[Event]:
        """In order of arrival, each with its address.

        Short of `caught_up`, a resolution may yet be on its way.
        """
        may_escalate = caught_up and self._on_duty(now)
        events = []
        for notice in [n for n in self._notices.values() if self._is_due(n, now)]:
            if self.is_hushed(notice.event, now):
                self._pass_over(notice, now)
            elif (notice.owed or may_escalate) and not self._is_inhibited(notice):
                to = self._addresses.address_of(notice.event)
                events.append(replace(notice.event, reminder=notice.sent, to=to))
        return events

    def is_hushed(self, event: Event, now: int) -> bool:
        if event.closing or self._is_probe(event) or not isinstance(alert := event.output, Alert):
            return False
        ack = self._actions.ack(alert.id, now) if alert.state != "resolved" else None
        if ack and (not alert.rose_from or ack.covers_rise(alert.severity, event.written)):
            return True
        return bool(self._actions.mute(alert.rule, alert.key, now, alert.labels))

    def begin_attempt(self, event: Event) -> bool:
        """False if an event that was due no longer is, or is now for another address."""
        notice = self._notices.get(slot_of(event))
        if notice is None or (notice.sent and not event.reminder) or self._is_inhibited(notice):
            return False
        if self._addresses.address_of(notice.event) != event.to:
            return False
        if not (notice.owed or notice.sent):  # Its resolution may be read before the answer comes.
            notice.owed = True
            self._notices.keep(notice)
        return True

    def sent(self, event: Event, now: int, alone: bool = True) -> bool:
        """False if it is another task's."""
        if not (notice := self._notices.get(slot_of(event))):
            return False
        to, alert = event.to or OWN_URL, notice.alert
        firing = self._notices.firings.get(alert.id) if alert and alert.state == "firing" else None
        if firing:
            firing.sent_alone |= alone
            firing.sent_in_digest |= not alone
            firing.told = [*(each for each in firing.told if each != to), to]
            self._notices.keep(firing)
        if notice.is_open:
            notice.sent, notice.owed = True, False
            notice.due = now + self._sink.repeat if self._sink.repeat else None
            digest = f"{digest_incident(event)}-resolved{self._endings.copy(to)}"
            if not alone and (closing := self._notices.get(digest)):
                self._notices.drop(closing)
            return True
        self._notices.drop(notice)
        if alert and firing is notice:
            self._endings.close_incidents(notice, now)
            if resolution := self._notices.get(f"{alert.id}-resolved"):
                resolution.event.to = to
                self._notices.keep(resolution)
        return True

    def _is_due(self, notice: Notice, now: int) -> bool:
        # With no `after`, a clock that is behind the one that stamped the record delays nothing.
        at_once = notice.event.closing or (notice.owed and not self._sink.after)
        return at_once or (notice.due is not None and notice.due <= now)

    def _is_inhibited(self, notice: Notice) -> bool:
        is_held = notice.held_by is not None or notice.waits_until is not None
        return is_held and not self._is_probe(notice.event)

    def _was_muted(self, event: Event) -> bool:
        """When it was written, which in a backlog may be before a mute ran out."""
        if not isinstance(alert := event.output, Alert) or self._is_probe(event):
            return False
        mute = self._actions.mute(alert.rule, alert.key, event.written, alert.labels)
        return mute is not None and mute.time <= event.written

    def _inhibitable(self) -> list[Notice]:
        rules = self._known.causes.held_rules
        return [
            it
            for it in self._notices.values()
            if it.waits_until is not None
            or it.held_by
            or (it.is_open and it.event.reading.feed in rules)
        ]

    def _begin(self, notice: Notice) -> None:
        if notice.alert and (wait := self._known.causes.wait_for(notice.alert)) is not None:
            notice.waits_until = notice.event.written + wait
        self._notices.keep(notice)

    def _rise(self, lower: Notice, event: Event, wanted: bool) -> None:
        is_on_its_way = lower.owed and not self._is_inhibited(lower)
        if not wanted:
            lower.due = lower.due if is_on_its_way else None
            self._notices.keep(lower)
            return
        owed = self._on_duty(event.written) and not lower.held_by
        owed &= bool(lower.told or lower.owed or not self._sink.after)
        due = event.written if lower.told or lower.due is None else lower.due
        risen = replace(lower, event=event, due=due, owed=owed, sent=False)
        if lower.alert and self._known.causes.wait_for(lower.alert) is not None:
            risen.waits_until = max(lower.waits_until or 0, event.written)
        if is_on_its_way:
            lower.is_open = False
            self._notices.keep(lower)
        else:
            self._notices.drop(lower)
        self._notices.keep(risen)

    def _resolve(self, firing: Notice | None, event: Event, wanted: bool) -> None:
        wanted = wanted and self._sink.resolved
        if firing is None:
            is_news = wanted and self._on_duty(event.written) and not self._sink.after
            if is_news and not self._was_muted(event):
                self._begin(Notice(event, event.written, owed=True))
        elif firing.owed and firing.waits_until is not None:
            firing.is_open, firing.ending = False, (event, wanted)
            self._notices.keep(firing)
        else:
            self._end(firing, event, wanted)

    def _judge_past(self, notice: Notice, alert: Alert, waits_until: int) -> Hold | None:
        """What is over is paged if there was a moment, after its wait, when nothing held it."""
        causes, written = self._known.causes, notice.event.written
        end = max(waits_until, notice.ending[0].written if notice.ending else 0)
        if not self._known.knows(written, end):
            return None
        hold = causes.hold_on(alert, written, end)
        ending, notice.ending, notice.waits_until, notice.held_by = notice.ending, None, None, None
        if ending:
            resolution, wanted = ending
            # When the rules catch up, an hour's incident is written within a second.
            lasted = max(resolution.written - written, resolution.time - notice.event.time)
            is_held = causes.holds_throughout(alert, waits_until, end)
            notice.owed &= lasted >= waits_until - written and not is_held
            self._end(notice, resolution, wanted)
        elif hold:
            self._notices.drop(notice)
        else:
            self._notices.keep(notice)
        return hold

    def _end(self, firing: Notice, resolution: Event, wanted: bool) -> None:
        firing.is_open = False
        is_muted = self._was_muted(resolution)
        addresses: list[str | None] = [*firing.told]
        if firing.owed and not (is_muted and self._was_muted(firing.event)):
            self._notices.keep(firing)
            addresses.insert(0, None)  # It is bound to an address when the firing is sent.
        else:
            self._notices.drop(firing)
            # A digest's incident is that of the firing's log, which a repartition leaves behind.
            ended = replace(resolution, log=firing.event.log)
            self._endings.close_incidents(replace(firing, event=ended), resolution.written)
        if wanted and not is_muted:
            owed = self._on_duty(resolution.written) and not self._sink.after
            self._endings.tell(firing.event, resolution, addresses, owed)

    def _pass_over(self, notice: Notice, now: int) -> None:
        if notice.is_open:
            if notice.owed:
                notice.owed = False
                self._notices.keep(notice)
        elif notice.ending:
            notice.owed = False
            self._end(notice, *notice.ending)
        else:
            alert = notice.alert
            is_last = alert is not None and self._notices.firings.get(alert.id) is notice
            self._notices.drop(notice)
            if is_last:
                self._endings.close_incidents(notice, now)
