"""The fields, alone or together, that could be a feed's stamp, with the likeliest first."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import median_low
from typing import Any

from feeds.formats.stamp_cells import joined_stamp
from feeds.infer.layouts import (
    StampLayout,
    is_date_alone,
    is_local,
    is_number,
    is_time_of_day,
    layouts_of,
    spread,
)
from feeds.infer.records import Records, Values, live_receipt
from feeds.infer.words import TIMES, is_start, is_time_name, last_words
from feeds.infer.zones import CLOSE_MS, Leads, zone_offset

# A time, but of something other than the reading.
_OTHER_EVENTS = frozenset({"start", "boot", "booted", "since", "expires", "expiry", "next", "due"})
_OTHER_EVENTS |= {"sunrise", "sunset", "installed", "build", "birth", "calibrated", "reset"}
_APART_MS = 2000
_CALENDAR = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M", "second": "%S"}
_SHORT = {
    "yr": "year",
    "yyyy": "year",
    "mo": "month",
    "hr": "hour",
    "min": "minute",
    "sec": "second",
}


@dataclass(frozen=True)
class Candidate:
    """One way to read the records' stamps."""

    paths: tuple[str, ...]
    values: Values
    layout: StampLayout
    records: Records

    @property
    def example(self) -> str:
        return str(next(iter(self.values.values())))

    @cached_property
    def stamps(self) -> dict[int, int]:
        """Of some of the records, as if any that names no zone were in UTC."""
        rows = spread(list(self.values))
        return self._read(rows)

    @cached_property
    def is_local(self) -> bool:
        return any(is_local(self.values[row], self.layout) for row in self.stamps)

    @cached_property
    def leads(self) -> Leads:
        """Of the newest stamp in each of some messages that were heard as they were sent."""
        messages: dict[int, list[int]] = {}
        for row in self.values:
            if live_receipt(meta := self.records.metas[row]):
                messages.setdefault(id(meta), []).append(row)
        leads = []
        for rows in spread(list(messages.values())):
            if stamps := self._read([rows[0], rows[-1]]):
                received = self.records.metas[rows[0]].received
                leads.append((received, max(stamps.values()) - received))
        return leads

    @property
    def lead(self) -> int:
        return median_low(lead for _, lead in self.leads) if self.leads else 0

    @property
    def keeps_time(self) -> bool:
        """Whether the receipts bear it out, in some zone."""
        if not self.leads:
            return False
        return zone_offset(self.leads) is not None if self.is_local else abs(self.lead) <= CLOSE_MS

    @cached_property
    def stands_still(self) -> bool:
        """Whether it often stays the same from one of a topic's messages to a later one."""
        last: dict[str | None, tuple[int, Any]] = {}
        repeats = []
        for row, value in self.values.items():
            meta = self.records.metas[row]
            if (received := live_receipt(meta)) is None:
                continue
            at, before = last.setdefault(meta.topic, (received, value))
            if received - at >= _APART_MS:
                repeats.append(value == before)
                last[meta.topic] = received, value
        return 3 * sum(repeats) > len(repeats) if repeats else False

    @property
    def variety(self) -> int:
        """Roughly. A batch's own time, or a date of installation, has little."""
        return round(math.log2(len(set(self.stamps.values()))))

    @property
    def is_of_another_event(self) -> bool:
        named = "".join(last_words(self.paths[0]))
        return named.startswith(("start", "boot")) or not _OTHER_EVENTS.isdisjoint(
            last_words(self.paths[0])
        )

    @property
    def share(self) -> float:
        return len(self.values) / len(self.records)

    @property
    def rank(self) -> tuple[int, ...]:
        named = last_words(self.paths[0])
        return (
            self.share >= 0.9,
            not self.stands_still,
            self.keeps_time,
            not self.is_of_another_event,
            not all(map(is_date_alone, spread(list(self.values.values())))),
            self.variety,
            not self.is_local,
            TIMES.issuperset(named),
            is_time_name(self.paths[0]),
            -self.paths[0].count("."),
        )

    def _read(self, rows: Sequence[int]) -> dict[int, int]:
        stamps = self.layout.read(self.values[row] for row in rows)
        return {row: it for row, it in zip(rows, stamps, strict=True) if it is not None}


def candidates(records: Records) -> list[Candidate]:
    found = [
        Candidate(paths, values, layout, records)
        for paths, values, known in _columns(records)
        for layout in known or layouts_of(list(values.values()))
    ]
    # A number of the size of an epoch may be a serial number, or a meter's total.
    found = [
        each
        for each in found
        if each.stamps
        and (not is_number(each.example) or _is_named_so(each.paths[0]) or each.keeps_time)
    ]
    return sorted(found, key=lambda each: each.rank, reverse=True)


def _is_named_so(path: str) -> bool:
    return is_time_name(path) or is_start(path) or path == "0"  # The first cell of a row.


def _columns(records: Records) -> Iterator[tuple[tuple[str, ...], Values, list[StampLayout]]]:
    filled = {path: values for path, values in records.columns.items() if values}

    def joined(*paths: str) -> Values:
        rows = filled[paths[0]]
        texts = ((row, joined_stamp(*(filled[path].get(row) for path in paths))) for row in rows)
        return {row: text for row, text in texts if text}

    def named(word: str) -> list[str]:
        return [path for path in filled if path.lower() == word]

    def mostly(test: Callable[[Any], bool], path: str) -> bool:
        some = spread(list(filled[path].values()))
        return 2 * sum(map(test, some)) > len(some)

    clocks = sorted(
        (p for p in filled if mostly(is_time_of_day, p)), key=lambda p: not is_time_name(p)
    )
    for path, values in filled.items():
        is_date = clocks and mostly(is_date_alone, path) and layouts_of(list(values.values()))
        if is_date:
            yield (path, clocks[0]), joined(path, clocks[0]), []
        yield (path,), values, []
    for day, clock in product(named("date"), named("time")):
        if mostly(lambda it: len(str(it)) == 6 and str(it).isdecimal(), clock):
            yield (day, clock), joined(day, clock), [StampLayout("%Y%m%d %H%M%S")]
    parts = {_SHORT.get(word := path.lower().strip("# "), word): path for path in filled}
    units = []
    for unit in _CALENDAR:
        if unit not in parts:
            break
        units.append(unit)
    if len(units) >= 3:
        paths, codes = [parts[unit] for unit in units], [_CALENDAR[unit] for unit in units]
        if len(units) == 3 and clocks:
            paths.append(clocks[0])
            codes.append(
                "%H:%M" + ":%S" * (str(next(iter(filled[clocks[0]].values()))).count(":") - 1)
            )
        yield tuple(paths), joined(*paths), [StampLayout(" ".join(codes))]
