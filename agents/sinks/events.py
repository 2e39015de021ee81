"""A run of events, held as the blocks that they came in.

A sink that writes columns never makes an Event for a reading, and a slice copies nothing.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, repeat
from operator import attrgetter
from typing import Any, Self, overload

import msgspec

from agents.sinks.interface import Event, Position
from models.blocks import Block
from models.columns import Column, Rows, picked, rows_by_value, rows_where
from models.ordered import OrderedBlocks
from models.outputs import stable_id
from models.packs import Pack
from models.shown import json_texts, public_members

_MOST_MADE_SINGLY = 24  # Enough for a search. A sink that asks for more takes them one by one.


@dataclass(eq=False)
class _Part:
    """Some events, of which a pack has the readings. No two have the same place."""

    pack: Pack

    @cached_property
    def places(self) -> Sequence[int]:
        return sorted(chain.from_iterable(block.places for block in self.pack.blocks))

    @cached_property
    def events(self) -> Sequence[Event]:
        raise NotImplementedError

    @cached_property
    def ids(self) -> Sequence[str]:
        return [event.id for event in self.events]

    @cached_property
    def jsons(self) -> Sequence[bytes]:
        return [event.json() for event in self.events]

    @cached_property
    def outputs(self) -> Sequence[Any]:
        return [event.output for event in self.events]

    @cached_property
    def identified_jsons(self) -> Sequence[bytes]:
        ids = map(msgspec.json.encode, self.ids)
        return [
            shown if output else b'%b,"id":%b}' % (shown[:-1], id_)
            for shown, output, id_ in zip(self.jsons, self.outputs, ids, strict=True)
        ]

    def event(self, number: int) -> Event:
        return self.events[number]

    def between(self, start: int, stop: int) -> Pack:
        if stop - start == len(self.places):
            return self.pack
        return self.pack.between(self.places[start], self.places[stop - 1] + 1)


@dataclass(eq=False)
class _Listed(_Part):
    """Events that are made already. A place is a position in their list."""

    listed: Sequence[Event]

    @cached_property
    def events(self) -> Sequence[Event]:
        return picked(self.listed, self.places)


@dataclass(eq=False)
class _Stored(_Part):
    """Readings of one record of Kafka. A place is an index within that."""

    log: str
    topic: str
    offset: int
    written: int
    _made_singly: int = 0

    @cached_property
    def events(self) -> Sequence[Event]:
        readings = OrderedBlocks([self.pack]).column(Block.readings)
        same = map(repeat, (None, self.log, self.topic, self.offset))
        return list(map(Event, readings, *same, self.places, repeat(self.written)))

    @cached_property
    def ids(self) -> Sequence[str]:
        return list(map(stable_id, repeat(self.log), repeat(self.offset), self.places))

    @cached_property
    def jsons(self) -> Sequence[bytes]:
        blocks = OrderedBlocks([self.pack])
        return list(blocks.column(lambda block: json_texts(public_members(block), len(block))))

    @cached_property
    def outputs(self) -> Sequence[Any]:
        return [None] * len(self.places)

    def event(self, number: int) -> Event:
        self._made_singly += 1
        if self._made_singly > _MOST_MADE_SINGLY:
            return self.events[number]
        index = self.places[number]
        [reading] = (
            block.reading(row)
            for block in self.pack.blocks
            if (row := bisect_left(block.places, index)) < len(block) and block.places[row] == index
        )
        return Event(reading, None, self.log, self.topic, self.offset, index, self.written)


_Span = tuple[_Part, int, int]  # A part's events from a start up to a stop.


class Events(Sequence[Event]):
    """Events in order. It is never changed."""

    __slots__ = ("_rows", "_spans", "_starts")

    def __init__(self, spans: Iterable[_Span] = ()) -> None:
        self._spans = list(spans)
        self._starts = list(accumulate((stop - start for _, start, stop in self._spans), initial=0))
        self._rows = range(self._starts[-1])  # Those of the spans' rows that it has.

    @classmethod
    def of(cls, events: Sequence[Event]) -> Self:
        if type(events) is cls:
            return events
        return cls._whole([_Listed(Pack.of(event.reading for event in events), events)])

    @classmethod
    def stored(cls, log: str, topic: str, records: Iterable[tuple[int, int, Pack]]) -> Self:
        """From records' offsets, stamps and readings, whose places are their indexes."""
        return cls._whole(_Stored(pack, log, topic, offset, at) for offset, at, pack in records)

    @classmethod
    def _whole(cls, parts: Iterable[_Part]) -> Self:
        return cls((part, 0, len(part.places)) for part in parts if part.pack.blocks)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Event]:
        return iter(self._each("events"))

    def __add__(self, more: "Events") -> "Events":
        return Events([*self._own_spans(), *more._own_spans()])

    @overload
    def __getitem__(self, at: int) -> Event: ...
    @overload
    def __getitem__(self, at: slice) -> "Events": ...
    def __getitem__(self, at: int | slice) -> "Event | Events":
        if isinstance(at, slice):
            assert at.step is None
            if not (rows := self._rows[at]):
                return Events()  # It keeps no part in memory.
            some = object.__new__(Events)
            some._spans, some._starts, some._rows = self._spans, self._starts, rows
            return some
        number = bisect_right(self._starts, row := self._rows[at]) - 1
        part, start, _ = self._spans[number]
        return part.event(start + row - self._starts[number])

    def after(self, position: Position) -> "Events":
        if not self or self[0].position > position:
            return self
        return self[bisect_right(self, position, key=attrgetter("position")) :]

    def ids(self) -> list[str]:
        return self._each("ids")

    def identified_jsons(self) -> list[bytes]:
        """As `jsons`, with its `id` added to each reading, which has none of its own."""
        return self._each("identified_jsons")

    def jsons(self) -> list[bytes]:
        return self._each("jsons")

    def outputs(self) -> list[Any]:
        return self._each("outputs")

    def blocks(self) -> OrderedBlocks:
        """Their readings."""
        return OrderedBlocks(part.between(start, stop) for part, start, stop in self._own_spans())

    def where(self, condition: Callable[[Block], Column]) -> "Events":
        return self._split(lambda block: {True: rows_where(condition(block))}).get(True, Events())

    def grouped(self, by: Callable[[Block], Column]) -> dict[Any, "Events"]:
        return self._split(lambda block: rows_by_value(by(block)))

    def _split(self, rows_of: Callable[[Block], dict[Any, Rows]]) -> dict[Any, "Events"]:
        parts: defaultdict[Any, list[_Part]] = defaultdict(list)
        for part, start, stop in self._own_spans():
            packs: defaultdict[Any, Pack] = defaultdict(Pack)
            for block in part.between(start, stop).blocks:
                for value, rows in rows_of(block).items():
                    if some := block.only(rows):
                        packs[value].blocks.append(some)
            for value, pack in packs.items():
                parts[value].append(replace(part, pack=pack))
        return {value: self._whole(each) for value, each in parts.items()}

    def _each(self, name: str) -> list[Any]:
        values: list[Any] = []
        for part, start, stop in self._own_spans():
            values += getattr(part, name)[start:stop]
        return values

    def _own_spans(self) -> list[_Span]:
        rows, starts = self._rows, self._starts
        first, last = bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop) - 1
        if spans := self._spans[first : last + 1]:
            part, start, _ = spans[-1]
            spans[-1] = part, start, start + rows.stop - starts[last]
            part, start, stop = spans[0]
            spans[0] = part, start + rows.start - starts[first], stop
        return spans
