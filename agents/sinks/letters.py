"""A sink's dead letters: made from events, and made into events again for a redrive."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from agents.sinks.interface import Event
from models.outputs import Alert, Dead, stable_id
from models.problems import BUILT_IN_RULES, DEAD_LETTERS, Problem
from models.readings import Meta
from models.times import now_ms

# A letter's attributes: what its JSON lacks, and the one target of a notify sink that missed it.
EVENT_ID, META, TARGET = "event", "meta", "target"


def source_of(sink: str) -> str:
    return f"sink:{sink}"


def letter_id(sink: str, event: Event) -> str:
    return stable_id("sink", sink, event.letter.id if event.letter else event.id)


def dead_letter(sink: str, event: Event, reason: str) -> Dead:
    if event.letter:
        return dead_again(sink, event.letter, reason)
    origin = {EVENT_ID: event.id, META: msgspec.json.encode(event.reading.meta).decode()}
    return Dead(
        source=source_of(sink),
        reason=reason,
        payload=event.json(),
        id=letter_id(sink, event),
        feed=None if event.output else event.reading.feed,
        received=event.written,
        attributes=None if event.output else origin,
    )


def dead_again(sink: str, letter: Dead, reason: str) -> Dead:
    return replace(letter, id=stable_id("sink", sink, letter.id), reason=reason)


def for_target(letter: Dead, target: str) -> Dead:
    attributes = (letter.attributes or {}) | {TARGET: target}
    return replace(letter, id=stable_id(letter.id, target), attributes=attributes)


def attribute(letter: Dead | None, name: str) -> str | None:
    return letter.attributes.get(name) if letter and letter.attributes else None


def meta_of(letter: Dead) -> Meta:
    with suppress(ValueError):
        return msgspec.json.decode(attribute(letter, META) or "", type=Meta)
    return Meta("", "", letter.received or 0, letter.received or 0)


def is_about_sink(event: Event, sink: str) -> bool:
    """Whether it is a built-in alert about this very sink."""
    alert = event.output
    if not isinstance(alert, Alert):
        return False
    return alert.rule in BUILT_IN_RULES and alert.labels.get("sink") == sink


def letter_problem(sink: str, letter: Dead, key: str) -> Problem:
    return Problem(
        rule=DEAD_LETTERS,
        key=sink,
        cause="sink",
        what=f"sink {sink} goes on making dead letters: {letter.reason}",
        remedy=f"mend the cause, then run `headwater dead redrive --source {source_of(sink)}`",
        labels={"sink": sink},
        count=1,
        unit="record",
        examples=(key,),
        since=now_ms(),
    )
