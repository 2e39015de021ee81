"""An incident's story: all that people and sinks have done about it, oldest first. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter

from aiokafka import TopicPartition
from msgspec import Struct

from app.dashboard.store.copies import Copy
from app.dashboard.store.paging import Shown
from models.actions import Ack, Action, Actions, Mute, NarrowMute, renamed
from models.config import Config
from models.identities import Identities
from models.inhibition import FOREVER
from models.journal import ENTRY, MUTES, Acted, Entry, Inhibited, Notified, Withdrawn, subject_of
from models.kafka_record import KafkaRecord
from models.problems import BUILT_IN_RULES
from models.times import format_time, parse_time
from models.topics import Topics
from models.versioned import UnreadableRecord

_ABOUT = {
    "firing": "the alert",
    "matched": "the alert",
    "rise": "the rise",
    "reminder": "a reminder",
    "resolved": "the resolution",
}


class Happening(Struct):
    """One thing that was done about an incident."""

    time: str
    type: str  # ack, unack, mute, unmute, inhibition or notification.
    by: str  # A person, or for the last two a sink.
    why: str
    text: str  # All of it, as a sentence.
    until: str | None = None
    cause: str | None = None  # The id of the alert that held it.
    to: str | None = None  # The key of the lookup's row whose address was used.


class Journal(Copy):
    """The records of NAME.journal by incident. They are decoded only when asked for."""

    may_lack_topics = True

    def __init__(self, config: Config, identities: Identities) -> None:
        super().__init__(Topics(config).journal)
        self._identities = identities
        self._stored: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)

    def take(self, tp: TopicPartition, records: Sequence[KafkaRecord]) -> None:
        for record in records:
            subject = subject_of(key := record.key or b"")
            if record.value:
                self._stored[subject][key] = record.value
            elif subject in self._stored and self._stored[subject].keys() <= {key}:
                del self._stored[subject]
            elif subject in self._stored:
                self._stored[subject].pop(key, None)

    def story(self, history: Sequence[Shown], actions: Actions, now: int) -> list[Happening]:
        """`history` is the incident's records, oldest first, each with when it was `written`."""
        alert = history[-1]
        entries = [*self._entries(alert["id"]), *self._entries(MUTES)]
        # Release 5d20c1e kept no journal, so its actions are known only while they stand.
        made = [self._today(it.action) for it in entries if isinstance(it, Acted)]
        entries += [Acted(action) for action in actions if action not in made]
        end = now if alert["state"] == "firing" else parse_time(alert["written"])
        found = [
            *self._of_sinks(entries),
            *self._of_people(entries, alert, _beginning(history[0]), end),
        ]
        return sorted(found, key=attrgetter("time"))

    def _entries(self, subject: str) -> Iterator[Entry]:
        for value in self._stored.get(subject, {}).values():
            with suppress(UnreadableRecord):
                yield ENTRY.decode(value)

    def _today(self, action: Action) -> Action:
        return renamed(action, self._identities.renamed["rule"])

    def _of_sinks(self, entries: Iterable[Entry]) -> Iterator[Happening]:
        current, causes = self._identities.current, set[str]()
        for entry in entries:
            if isinstance(entry, Notified):
                yield _notification(entry, current("sink", entry.sink))
            elif isinstance(entry, Inhibited) and entry.cause not in causes:
                causes.add(entry.cause)
                why = f"{current('rule', entry.rule)} on {entry.key}"
                sink, text = current("sink", entry.sink), f"Held back by {why}"
                yield Happening(
                    format_time(entry.time), "inhibition", sink, why, text, cause=entry.cause
                )

    def _of_people(
        self, entries: Iterable[Entry], alert: Shown, start: int, end: int
    ) -> Iterator[Happening]:
        """A mute belongs to the story if it covered the alert at some moment of its life."""
        by_id: defaultdict[str, list[tuple[int, Action, Withdrawn | None]]] = defaultdict(list)
        for entry in (it for it in entries if isinstance(it, Acted | Withdrawn)):
            if _covers(action := self._today(entry.action), alert):
                withdrawal = entry if isinstance(entry, Withdrawn) else None
                by_id[action.id].append(((withdrawal or action).time, action, withdrawal))
        for changes in by_id.values():
            changes.sort(key=lambda change: change[0])
            for (_, action, withdrawal), later in zip(changes, [*changes[1:], None], strict=True):
                began = max(action.time, getattr(action, "start", None) or 0)
                ended = min(action.until or FOREVER, later[0] if later else FOREVER)
                if withdrawal:
                    is_ours = max(start, began) <= withdrawal.time <= end
                else:
                    is_ours = began <= end and ended > max(start, began)
                if is_ours or isinstance(action, Ack):
                    yield _withdrawal(withdrawal) if withdrawal else _action(action, began)


def _beginning(first: Shown) -> int:
    """When the incident reached Kafka, or a time before that if its first record is not at hand."""
    written = parse_time(first["written"])
    is_later = first["state"] == "resolved" or first.get("rose_from")
    may_be_updated = first["rule"] in BUILT_IN_RULES
    return min(written, parse_time(first["since"])) if is_later or may_be_updated else written


def _covers(action: Action, alert: Shown) -> bool:
    if isinstance(action, Ack):
        return bool(action.alert == alert["id"])
    return action.covers(alert["rule"], alert["key"], alert.get("labels"))


def _action(action: Action, began: int) -> Happening:
    until = None if action.until is None else format_time(action.until)
    kind, done = ("ack", "Acknowledged") if isinstance(action, Ack) else ("mute", "Muted")
    scope = f" ({_scope(action)})" if isinstance(action, Mute) else ""
    text = f"{done} by {action.by}{scope}{f' until {until}' if until else ''}"
    return Happening(format_time(began), kind, action.by, action.why, _because(text, action), until)


def _withdrawal(it: Withdrawn) -> Happening:
    is_ack = isinstance(it.action, Ack)
    kind, done = ("unack", "Acknowledgement taken back") if is_ack else ("unmute", "Unmuted")
    text = _because(f"{done} by {it.by}" if it.by else done, it)
    return Happening(format_time(it.time), kind, it.by, it.why, text)


def _notification(entry: Notified, sink: str) -> Happening:
    what = f"{_ABOUT.get(entry.about, entry.about)} ({entry.severity})"
    where = f" to the address of {entry.to}" * bool(entry.to) + ", in a digest" * entry.in_digest
    if entry.refused:
        text = f"Sink {sink} could not send {what}{where}: {entry.refused}"
    else:
        text = f"Sink {sink} sent {what}{where}"
    return Happening(format_time(entry.time), "notification", sink, entry.about, text, to=entry.to)


def _scope(mute: Mute) -> str:
    labels = mute.labels if isinstance(mute, NarrowMute) else {}
    subject = f"{mute.rule or 'every rule'} on {mute.key or 'every key'}"
    return ", ".join([subject, *(f"{name}={value}" for name, value in labels.items())])


def _because(text: str, it: Action | Withdrawn) -> str:
    return f"{text}: {it.why}" if it.why else text
