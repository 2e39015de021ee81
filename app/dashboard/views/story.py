"""An incident's story: all that people and sinks have done about it, oldest first. Pure."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec import Struct

from app.dashboard.store.actions import ActionSpan
from models.actions import Ack, Action, Mute, NarrowMute
from models.identities import Identities
from models.journal import Entry, Inhibited, Notified, Withdrawn
from models.times import format_time

_ABOUT = {
    "firing": "the alert",
    "matched": "the alert",
    "rise": "the rise",
    "reminder": "a reminder",
    "resolved": "the resolution",
}


class StoryEvent(Struct):
    """One thing that was done about an incident."""

    time: str
    type: str  # ack, unack, mute, unmute, inhibition or notification.
    by: str  # A person, or for the last two a sink.
    why: str
    text: str  # All of it, as a sentence.
    until: str | None = None
    cause: str | None = None  # The id of the alert that held it.
    to: str | None = None  # The key of the lookup's row whose address was used.


def story_of(
    entries: Iterable[Entry], spans: Iterable[ActionSpan], end: int, identities: Identities
) -> list[StoryEvent]:
    """From an incident's journal entries, the actions that covered it, and when it ended."""
    found = list(_of_sinks(entries, identities))
    for action, began, _, withdrawal in spans:
        found.append(_action(action, began))
        if withdrawal and (withdrawal.time <= end or isinstance(action, Ack)):
            found.append(_withdrawal(withdrawal))
    return sorted(found, key=attrgetter("time"))


def _of_sinks(entries: Iterable[Entry], identities: Identities) -> Iterator[StoryEvent]:
    current, causes = identities.current, set[str]()
    for entry in entries:
        if isinstance(entry, Notified):
            yield _notification(entry, current("sink", entry.sink))
        elif isinstance(entry, Inhibited) and entry.cause not in causes:
            causes.add(entry.cause)
            why = f"{current('rule', entry.rule)} on {entry.key}"
            sink, text = current("sink", entry.sink), f"Held back by {why}"
            time = format_time(entry.time)
            yield StoryEvent(time, "inhibition", sink, why, text, cause=entry.cause)


def _action(action: Action, began: int) -> StoryEvent:
    until = None if action.until is None else format_time(action.until)
    kind, done = ("ack", "Acknowledged") if isinstance(action, Ack) else ("mute", "Muted")
    scope = f" ({_scope(action)})" if isinstance(action, Mute) else ""
    text = f"{done} by {action.by}{scope}{f' until {until}' if until else ''}"
    return StoryEvent(
        format_time(began), kind, action.by, action.why, _because(text, action), until
    )


def _withdrawal(it: Withdrawn) -> StoryEvent:
    is_ack = isinstance(it.action, Ack)
    kind, done = ("unack", "Acknowledgement taken back") if is_ack else ("unmute", "Unmuted")
    text = _because(f"{done} by {it.by}" if it.by else done, it)
    return StoryEvent(format_time(it.time), kind, it.by, it.why, text)


def _notification(entry: Notified, sink: str) -> StoryEvent:
    what = f"{_ABOUT.get(entry.about, entry.about)} ({entry.severity})"
    where = f" to the address of {entry.to}" * bool(entry.to) + ", in a digest" * entry.in_digest
    if entry.refused:
        text = f"Sink {sink} could not send {what}{where}: {entry.refused}"
    else:
        text = f"Sink {sink} sent {what}{where}"
    return StoryEvent(format_time(entry.time), "notification", sink, entry.about, text, to=entry.to)


def _scope(mute: Mute) -> str:
    labels = mute.labels if isinstance(mute, NarrowMute) else {}
    subject = f"{mute.rule or 'every rule'} on {mute.key or 'every key'}"
    return ", ".join([subject, *(f"{name}={value}" for name, value in labels.items())])


def _because(text: str, it: Action | Withdrawn) -> str:
    return f"{text}: {it.why}" if it.why else text
