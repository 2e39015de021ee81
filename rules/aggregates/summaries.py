"""Summaries: what a pane, a session or an incident keeps in place of its readings."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from models.readings import Reading
from rules.aggregates import tallies
from rules.aggregates.calculation import Calculation
from rules.aggregates.functions import Point, Span, Tallied
from rules.aggregates.series import Coverage, Holding, Series
from rules.aggregates.tallies import Chunks

Summary = list[Any]
Held = list[Point | None]  # By aggregate: the last value of each that rests on earlier ones.


class Summaries:
    """Folds readings into summaries for one calculation, and reads results from them.

    `add(summary, reading)` returns True when it is time to `spill`.
    """

    def __init__(self, calculation: Calculation) -> None:
        self.calculation = calculation
        aggregates = [term.aggregate for term in calculation.terms]
        bounds = itertools.accumulate((len(each.empty) for each in aggregates), initial=0)
        self._slots = list(zip(aggregates, itertools.pairwise(bounds), strict=True))
        self._tallies: list[tuple[int, Tallied]] = [
            (at, each) for each, (at, _) in self._slots if isinstance(each, Tallied)
        ]
        self._series = {n: each for n, each in enumerate(aggregates) if isinstance(each, Series)}
        self.carries = bool(self._series)  # Whether a result rests on values before its window.
        self.has_steps = any(not isinstance(each, Holding) for each in self._series.values())
        self.has_coverage = any(isinstance(each, Coverage) for each in aggregates)
        # The longest for which a value holds on into later time. 0 if none does.
        self.holds_for = max(
            (each.stale_after for each in aggregates if isinstance(each, Holding)), default=0
        )
        empty = ", ".join(slot for each in aggregates for slot in each.empty)
        self.new: Callable[[], Summary] = calculation.define("new", "", [f"return [{empty}]"])
        sources = [source for term in calculation.terms for source in term.sources]
        # Adds a reading to `summary`. Then `is_full` says whether to spill.
        self.folding = self._folding(sources)
        self.add: Callable[[Summary, Reading], bool] = self._adder(self.folding)

    @property
    def is_full(self) -> str:
        full = [f"len(summary[{at}]) >= {tallies.CHUNK_ENTRIES}" for at, _ in self._tallies]
        return " or ".join(full) or "False"

    def values(
        self,
        parts: Sequence[Summary],
        key: str,
        start: int,
        end: int,
        held: Held | None,
        chunks: Chunks | None,
    ) -> dict[str, Any]:
        """Of a window made of these parts, in order. Without `chunks`, a long tally gives None."""
        if (folded := self._folded(parts, chunks)) is None:
            return dict.fromkeys(self.calculation.shape)
        results = []
        for number, (aggregate, (first, last)) in enumerate(self._slots):
            span = Span(start, end, held[number] if held else None, not parts)
            slots = [part[first:last] for part in folded]
            if isinstance(aggregate, Tallied):
                results.append(aggregate.of_parts(slots, span, chunks))
            else:
                results.append(aggregate.result(slots, span))
        return self.calculation.values(results, start, end, key)

    def held_after(
        self, parts: Sequence[Summary], held: Held | None, chunks: Chunks | None
    ) -> Held:
        """The last values of these parts, which are in order, or else those held before them."""
        after = list(held or [None] * len(self._slots))
        for summary in (self._folded(parts, chunks) or ()) if self.carries else ():
            for number, aggregate in self._series.items():
                first, last = self._slots[number][1]
                after[number] = aggregate.last_point(summary[first:last]) or after[number]
        return after

    def across_gap(self, held: Held) -> Held:
        """What a session has of the one before: a counter goes on, but no value holds on."""
        return [
            None if isinstance(self._series.get(n), Holding) else it for n, it in enumerate(held)
        ]

    def lack_earlier(self, held: Held | None, inside: Sequence[Any], known_ms: int) -> bool:
        """Whether one that has values `inside` could need an earlier one than it has been given.

        All the readings are known of `known_ms` before the window.
        """
        return any(
            inside[number] and not (held and held[number] is not None)
            for number, aggregate in self._series.items()
            if known_ms < aggregate.stale_after
        )

    def spill(self, summary: Summary, chunks: Chunks) -> bool:
        """False if a tally that a result needs is past its cap."""
        lost = [
            aggregate.needs_tally(summary[at:])
            for at, aggregate in self._tallies
            if len(summary[at]) >= tallies.CHUNK_ENTRIES
            if not tallies.spill(summary, at, aggregate.combine, chunks)
        ]
        return not any(lost)

    def has_chunks(self, summary: Summary) -> bool:
        return bool(self._tallies) and any(summary[at + 1] for at, _ in self._tallies)

    def discard(self, summary: Summary, chunks: Chunks) -> None:
        for at, _ in self._tallies:
            tallies.discard(summary, at, chunks)

    def _folded(self, parts: Sequence[Summary], chunks: Chunks | None) -> Sequence[Summary] | None:
        """The parts as the aggregates' slots, or None if they cannot be had."""
        return parts

    def _folding(self, sources: list[str]) -> list[str]:
        remaining, lines = iter(sources), []
        for term, (aggregate, slots) in zip(self.calculation.terms, self._slots, strict=True):
            lines += [f"{name} = {next(remaining)}" for name in "vw"[: len(term.sources)]]
            places = (f"summary[{at}]" for at in range(*slots))
            fold = aggregate.fold.format(*places, add=term.helper, at=slots[0])
            lines += ["if v is not None:", *(f"    {line}" for line in fold.splitlines())]
        return lines

    def _adder(self, folding: list[str]) -> Callable[..., Any]:
        return self.calculation.define("add", "summary, r", [*folding, f"return {self.is_full}"])


class RowSummaries(Summaries):
    """Summaries of another rule's rows, where a revision must replace its forerunner.

    The summary is one tally of entries by the row's id, which is folded only for a result.
    """

    def __init__(self, calculation: Calculation) -> None:
        super().__init__(calculation)
        count = sum(len(term.sources) for term in calculation.terms)
        folding = self._folding([f"r[{n + 1}]" for n in range(count)])
        self._add_entry = self._adder(["t = r[0]", *folding])
        self._new_folded = self.new
        self._tallies = [(0, Tallied("any"))]
        self.new = lambda: [{}, [], 0]
        self.add = self._add_row

    def _add_row(self, summary: Summary, reading: Reading) -> bool:
        summary[0][reading.data["id"]] = list(self.calculation.entry(reading))
        return len(summary[0]) >= tallies.CHUNK_ENTRIES

    def _folded(self, parts: Sequence[Summary], chunks: Chunks | None) -> Sequence[Summary] | None:
        if (entries := tallies.whole(parts, Tallied.combine, chunks)) is None:
            return None
        folded = self._new_folded()
        for entry in entries.values():
            self._add_entry(folded, entry)
        return [folded]
