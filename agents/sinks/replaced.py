"""What `replay --replace` has written to a sink, and so what a worker no longer owes it. Pure.

A replacement stands for all that Kafka held of its stretch at one moment. A worker may come to
some of that afterwards: it was behind, or a dead letter is redriven. It passes over those records,
and writes whatever else comes for the stretch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import inf
from typing import NamedTuple

from msgspec import Struct

from agents.sinks.events import Events
from agents.sinks.interface import Event
from models.columns import bounds
from models.outputs import WindowRow
from models.readings import Meta

Ends = dict[str, dict[int, int]]  # By topic and partition, the offset past the last record.
NO_TIMES = (inf, -inf)
FROM_EDGES = ""  # Stands for NAME.raw among the topics of messages.


class Mark(NamedTuple):
    """What tells a record from the others in a table, and the time that it covers."""

    input: str  # The id of its feed or rule.
    label: str  # A reading's key, or a row's id.
    number: int  # A reading's time, or a row's revision.
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Owner:
    """A sink's id, and those of its inputs by every name that they have had."""

    sink: str
    inputs: Mapping[str, str]


class Stretch(Struct, frozen=True):
    """The readings of some inputs from `start` up to `end`, and the windows that overlap that."""

    start: int
    end: int
    inputs: frozenset[str]
    closed: frozenset[str] = frozenset()  # The rules whose windows include their end.

    def mark(self, event: Event, owner: Owner) -> Mark | None:
        """None for an event that is not in the stretch."""
        if (input_ := owner.inputs.get(event.reading.feed)) not in self.inputs:
            return None
        if isinstance(row := event.output, WindowRow):
            mark = Mark(input_, row.id, row.revision, row.start, row.end + (input_ in self.closed))
        elif row is None:
            mark = Mark(input_, label_of(event.key), event.time, event.time, event.time + 1)
        else:
            return None
        return mark if mark.start < self.end and mark.end > self.start else None

    def reaches(self, first: float, last: float) -> bool:
        return last >= self.start and first < self.end

    def contains(self, other: "Stretch") -> bool:
        return self.start <= other.start and other.end <= self.end and other.inputs <= self.inputs


class Replacement(Struct):
    """One run of `replay --replace`: its stretch, and how much of Kafka it took into account."""

    id: str
    stretch: Stretch
    # Nothing that it read was written later. Offsets alone would mislead in a topic made anew.
    made: int
    ends: Ends  # Of the topics that the sink reads.
    message_ends: Ends = {}  # With `--from-raw`, of the messages that it decoded again.

    def has_read(self, event: Event, partition: int) -> bool:
        """Whether it read this event, or the message that this came from."""
        if event.letter:
            return (event.letter.received or 0) <= self.made
        if event.offset < self.ends.get(event.topic, {}).get(partition, 0):
            return event.written <= self.made
        return event.output is None and self._has_decoded(event.reading.meta)

    def _has_decoded(self, meta: Meta) -> bool:
        topic = message_topic(meta.edge, meta.topic, meta.partition)
        end = self.message_ends.get(topic, {}).get(meta.partition, 0)
        return meta.offset < end and meta.ingested <= self.made


def times_of(events: Events, more: tuple[float, float] = NO_TIMES) -> tuple[float, float]:
    """The least time that they or `more` cover, and the greatest."""
    firsts, lasts = zip(more, *(bounds(it.times) for it in events.blocks().blocks), strict=True)
    starts = (row.start for row in filter(None, events.outputs()) if isinstance(row, WindowRow))
    return min(chain(firsts, starts)), max(lasts)


def message_topic(edge: str, topic: str | None, partition: int) -> str:
    """Where in Kafka the message with this envelope lies."""
    return topic if topic and edge == f"kafka-{partition}" else FROM_EDGES


def label_of(key: str) -> str:
    """As PostgreSQL holds it."""
    return key.replace("\0", "\ufffd")


def still_owed(
    events: Events,
    partition: int,
    owner: Owner,
    replacements: Sequence[Replacement],
    is_awaited: Callable[[Mark], bool],
) -> Events:
    """The events that no replacement stands for. Of those, oldest first, the newest decides.

    `is_awaited` knows the records that one wrote before the workers had made them.
    """
    times = times_of(events) if replacements else NO_TIMES
    deciding = [each for each in reversed(replacements) if each.stretch.reaches(*times)]

    def is_owed(event: Event) -> bool:
        for each in deciding:
            if mark := each.stretch.mark(event, owner):
                return not (each.has_read(event, partition) or is_awaited(mark))
        return True

    return Events.of(list(filter(is_owed, events))) if deciding else events
