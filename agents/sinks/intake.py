"""Kafka's records as a sink's events."""

import base64
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from agents.sinks.events import Events
from agents.sinks.inputs import Inputs, SinkInput
from agents.sinks.interface import Event
from agents.sinks.letters import EVENT_ID, attribute, meta_of
from models.blocks import Block
from models.columns import Column, rows_by_value
from models.config.sinks import ALERTS
from models.identities import Identities
from models.outputs import Alert, Dead, Output, WindowRow, from_json
from models.packs import Pack
from models.readings import Meta, Reading
from models.shapes import Type
from models.sink_starts import InputKind
from models.stored_packs import PACK
from models.times import parse_time, to_datetime
from models.topics import Topics

T = TypeVar("T")

_log = logging.getLogger(__name__)


class InputRecord(Protocol):
    """The fields of a Kafka record that a sink's events are made from."""

    offset: int
    timestamp: int
    value: bytes | None


class EventReader:
    """Decodes Kafka records into the events that a sink's `from` and `where` select."""

    def __init__(
        self,
        inputs: Inputs,
        topics: Topics,
        where: Callable[[Block], Column] | None,
        identities: Identities | None = None,
    ) -> None:
        """Events are given today's names, whichever they were stored under."""
        self.identify(inputs, identities or Identities())
        by_kind = {"readings": topics.readings, "rows": topics.windows, "alerts": topics.alerts}
        self.topic_of = {kind: topic.name for kind, topic in by_kind.items()}
        self.topics = sorted({self.topic_of[one.kind] for one in inputs.each})
        self._readings_topic = topics.readings.name
        self._feeds = {one.name for one in inputs.each if one.kind == "readings"}
        self._where = where

    def identify(self, inputs: Inputs, identities: Identities) -> None:
        self.identities = identities
        self._inputs = {(one.kind, one.name): one for one in inputs.each}

    def events(self, topic: str, records: Iterable[InputRecord], log: str) -> Events:
        if topic == self._readings_topic:
            packs = (
                (
                    record.offset,
                    record.timestamp,
                    self.identities.pack(indexed(pack)).of_feeds(self._feeds),
                )
                for record in records
                if (pack := _decoded(PACK.decode, topic, record))
            )
            return Events.stored(log, topic, packs)
        outputs = ((record, _decoded(from_json, topic, record)) for record in records)
        events = (
            self._event(output, (log, topic, record.offset, 0, record.timestamp))
            for record, output in outputs
        )
        return Events.of(list(filter(None, events)))

    def told(
        self, output: Alert | WindowRow, log: str, offset: int, index: int, written: int
    ) -> Event | None:
        """An output that was not read from Kafka, as if it lay there in NAME.alerts."""
        return self._event(output, (log, self.topic_of["alerts"], offset, index, written))

    def renamed(self, event: Event) -> Event:
        """One that a task has stored."""
        if event.output is None:
            return replace(event, reading=self.identities.reading(event.reading))
        today = self._event(event.output, (event.log, event.topic, *event.position, event.written))
        if today is None:
            return event
        return replace(event, reading=today.reading, output=today.output, rule_id=today.rule_id)

    def _event(self, stored: Output | None, place: tuple[str, str, int, int, int]) -> Event | None:
        if not isinstance(stored, Alert | WindowRow):
            return None
        output = self.identities.output(stored)
        if not (one := self._input_of(output)):
            return None
        rule_id = self.identities.id_of("rule", output.rule)
        event = Event(_as_reading(output, one), output, *place)
        event.rule_id = None if rule_id == output.rule else rule_id
        return event

    def redriven(self, letter: Dead, topic: str, record: InputRecord, log: str) -> Event | None:
        """The event that a dead letter holds, or None if the sink no longer takes such events."""
        place = log, topic, record.offset, 0, record.timestamp
        with suppress(ValueError, TypeError, KeyError):
            if letter.feed:
                feed = self.identities.current("feed", letter.feed)
                reading = _letter_reading(letter, self._inputs["readings", feed])
                first_id = attribute(letter, EVENT_ID) or letter.id
                return Event(reading, None, *place, letter=letter, first_id=first_id)
            if event := self._event(from_json(letter.payload), place):
                return replace(event, letter=letter)
        return None

    def wanted(self, events: Sequence[Event]) -> Events:
        return Events.of(events).where(self._where) if self._where else Events.of(events)

    def takes(self, event: Event) -> bool:
        if event.output:
            return self._input_of(event.output) is not None
        return event.reading.feed in self._feeds

    def takes_output(self, output: Alert | WindowRow) -> bool:
        return self._input_of(self.identities.output(output)) is not None

    def _input_of(self, output: Alert | WindowRow) -> SinkInput | None:
        kind: InputKind = "alerts" if isinstance(output, Alert) else "rows"
        return self._inputs.get((kind, output.rule)) or self._inputs.get((kind, ALERTS))


def _decoded(decode: Callable[[bytes], T], topic: str, record: InputRecord) -> T | None:
    try:
        return decode(record.value or b"")
    except (ValueError, TypeError, RecursionError):
        _log.warning("Skipped offset %d of %s, which Headwater did not write", record.offset, topic)
        return None


def indexed(pack: Pack) -> Pack:
    """Give each reading its index among all the pack's items as its place. Ids depend on that."""
    indexes = rows_by_value(list(pack.in_order(repeat, repeat(None))))
    for block in pack.blocks:
        block.places = indexes[block]
    return pack


def _as_reading(output: Alert | WindowRow, one: SinkInput) -> Reading:
    fields = {name: getattr(output, name) for name in output.__struct_fields__}
    if isinstance(output, WindowRow):
        fields |= output.values
    time = output.time if isinstance(output, Alert) else output.end
    data = {name: _typed(fields.get(name), type_) for name, type_ in one.shape.items()}
    return Reading(output.rule, output.key, time, data, Meta("", output.rule, time, time))


def _letter_reading(letter: Dead, one: SinkInput) -> Reading:
    shown = msgspec.json.decode(letter.payload)
    data = {
        name: _typed(value, one.shape.get(name, "any")) for name, value in shown["data"].items()
    }
    stamp = parse_time(shown["stamp"]) if "stamp" in shown else None
    time, flags = parse_time(shown["time"]), tuple(shown["flags"])
    return Reading(one.name, shown["key"], time, data, meta_of(letter), flags, stamp)


def _typed(value: Any, type_: Type) -> Any:
    """An output's JSON holds times and bytes as text. What an older config wrote stays as it is."""
    if isinstance(type_, dict) and isinstance(value, dict):
        return {name: _typed(value.get(name), member) for name, member in type_.items()}
    with suppress(ValueError, OverflowError):
        if type_ == "time" and isinstance(value, int | str):
            return to_datetime(parse_time(value) if isinstance(value, str) else value)
        if type_ == "bytes" and isinstance(value, str):
            return base64.b64decode(value)
    return value
