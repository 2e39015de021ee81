"""Blocks: many readings of one feed, held as a column for each field."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, Self

import msgspec

from models.columns import (
    Column,
    Columns,
    Constant,
    LazyColumns,
    RowReader,
    Rows,
    Selection,
    coded,
    constant_if_equal,
    joined,
    mapped,
    picked,
    rising,
)
from models.readings import Meta, Reading, has_true_time

ENVELOPE = {each.name: each.default for each in msgspec.structs.fields(Meta)}  # With the defaults.
_SINGLE_SHARE = 2  # Making all of a block's readings costs what half of them do singly.


def envelope_columns(envelopes: Sequence[Meta]) -> Columns:
    def column(name: str) -> Column:
        values = constant_if_equal(list(map(attrgetter(name), envelopes)))
        return coded(values) if name in ("edge", "source", "topic", "peer") else values

    return LazyColumns(ENVELOPE, column)


def envelope_at(columns: Columns, row: int) -> Meta:
    return Meta(*[columns[name][row] for name in ENVELOPE])


def envelopes_in(columns: Columns) -> list[Meta]:
    return list(map(Meta, *[columns[name] for name in ENVELOPE]))


@dataclass(slots=True, weakref_slot=True, eq=False)
class Block:
    """At least one reading of one feed, in order. The columns are the parts of a `Reading`."""

    feed: str
    places: Sequence[int]  # They rise, and order its readings among other blocks' and the notices.
    keys: Column
    times: Column
    data: Columns
    meta: Columns
    flags: Column
    stamps: Column
    group: str | None
    devices: Column
    _readings: Sequence[Reading] = field(default=(), repr=False)
    _made_singly: int = 0
    _read_row: RowReader | None = None
    _read_record: RowReader | None = None

    @classmethod
    def decoded(
        cls,
        feed: str,
        places: Sequence[int],
        data: Columns,
        meta: Columns,
        flags: Column,
        stamps: Column,
    ) -> Self:
        """Rows that have no key or time yet. Their stamps are as they were sent."""
        unknown = Constant(None, len(places))
        return cls(feed, places, unknown, unknown, data, meta, flags, stamps, None, unknown)

    @classmethod
    def of(cls, readings: Sequence[Reading], places: Sequence[int]) -> Self:
        """They must have one feed, one group and the same fields."""
        first, records = readings[0], [each.data for each in readings]
        return cls(
            first.feed,
            places,
            [each.key for each in readings],
            [each.time for each in readings],
            LazyColumns(first.data, lambda name: list(map(itemgetter(name), records))),
            envelope_columns([each.meta for each in readings]),
            constant_if_equal([each.flags for each in readings]),
            constant_if_equal([each.stamp for each in readings]),
            first.group,
            constant_if_equal([each.device for each in readings]),
            readings,
        )

    @classmethod
    def merged(cls, blocks: Sequence[Self]) -> Self:
        """Blocks with the same fields as one, in the order of their places."""
        first = blocks[0]
        if len(blocks) == 1:
            return first
        places = [place for block in blocks for place in block.places]
        select = Selection(rising(places))

        def merge(columns: list[Column]) -> Column:
            return select(joined(columns))

        return cls(
            first.feed,
            sorted(places),
            merge([each.keys for each in blocks]),
            merge([each.times for each in blocks]),
            {name: merge([each.data[name] for each in blocks]) for name in first.data},
            {name: merge([each.meta[name] for each in blocks]) for name in ENVELOPE},
            merge([each.flags for each in blocks]),
            merge([each.stamps for each in blocks]),
            first.group,
            merge([each.devices for each in blocks]),
        )

    def __len__(self) -> int:
        return len(self.places)

    def copy(self) -> "Block":
        """It shares the columns, and may be given others."""
        return Block(
            *(self.feed, self.places, self.keys, self.times, self.data, self.meta),
            *(self.flags, self.stamps, self.group, self.devices),
        )

    def only(self, rows: Rows) -> "Block | None":
        """The block of these rows, which rise. None if there are none."""
        if len(rows) in (0, len(self)):
            return self if rows else None
        select = Selection(rows)
        return Block(
            self.feed,
            select(self.places),  # type: ignore[arg-type]
            select(self.keys),
            select(self.times),
            select.of_all(self.data),
            select.of_all(self.meta),
            select(self.flags),
            select(self.stamps),
            self.group,
            select(self.devices),
        )

    def field(self, name: str) -> Column:
        """A stored block may be from before its feed had the field."""
        return self.data[name] if name in self.data else Constant(None, len(self))

    def have_true_times(self) -> Column:
        return mapped(has_true_time, self.flags, self.stamps, self.meta["shifted_by"])

    def records(self) -> list[dict[str, Any]]:
        """Each reading's data."""
        rows = zip(*self.data.values(), strict=True) if self.data else repeat((), len(self))
        return list(map(dict, map(zip, repeat(tuple(self.data)), rows)))

    def record(self, row: int) -> dict[str, Any]:
        """One reading's data, for which its envelope need not be decoded."""
        if self._readings:
            return self._readings[row].data
        self._read_record = self._read_record or RowReader(self.data.values())
        return dict(zip(self.data, self._read_record(row), strict=True))

    def readings(self) -> Sequence[Reading]:
        if not self._readings:
            self._readings = list(
                map(
                    Reading,
                    *(repeat(self.feed), self.keys, self.times, self.records()),
                    *(envelopes_in(self.meta), self.flags, self.stamps),
                    *(repeat(self.group), self.devices),
                )
            )
        return self._readings

    def readings_at(self, rows: Rows) -> Sequence[Reading]:
        """These are not kept, so that a block which is held for a while stays small."""
        if self._readings or len(rows) * _SINGLE_SHARE > len(self):
            return picked(self._readings or self.copy().readings(), rows)
        return list(map(self._single, rows))

    def reading(self, row: int) -> Reading:
        """The block's columns must be final."""
        self._made_singly += 1
        if self._readings or self._made_singly * _SINGLE_SHARE > len(self.places):
            return self.readings()[row]
        return self._single(row)

    def _single(self, row: int) -> Reading:
        if self._read_row is None:
            own = self.keys, self.times, self.flags, self.stamps, self.devices
            envelope = (self.meta[name] for name in ENVELOPE)
            self._read_row = RowReader([*self.data.values(), *envelope, *own])
        *values, key, time, flags, stamp, device = self._read_row(row)
        data, meta = dict(zip(self.data, values, strict=False)), Meta(*values[-len(ENVELOPE) :])
        return Reading(self.feed, key, time, data, meta, flags, stamp, self.group, device)
