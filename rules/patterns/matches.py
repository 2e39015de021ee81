"""Turns a candidate's history back into the readings that it took."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from rules.patterns.automaton import SKIPPED, History
from rules.patterns.progress import LoggedReading, PartialMatches
from rules.patterns.stages import PatternStage


class Match(Struct, gc=False):
    """A completed match, with the data and the times of the readings that each step took."""

    since: int
    time: int
    steps: dict[str, list[dict[str, Any]]]
    times: dict[str, list[int]]
    last: dict[str, Any]


class Waiting(NamedTuple):
    """A partial match, described: what it has taken, what it waits for, and until when."""

    since: int
    deadline: int
    step: str  # Empty for an absence.
    condition: str
    taken: dict[str, int]
    lasts: dict[str, tuple[int, dict[str, Any]]]  # The time and data of each step's last reading.


def last_number(history: History) -> int:
    return -min(history)


def match_of(stages: Sequence[PatternStage], progress: PartialMatches, history: History) -> Match:
    steps, times = {}, {}
    for name, entries in _taken(stages, progress, history):
        steps[name] = [entry.data for entry in entries]
        times[name] = [entry.time for entry in entries]
    last = progress.log[last_number(history)].data
    return Match(min(map(min, times.values())), max(map(max, times.values())), steps, times, last)


def waiting_in(
    stages: Sequence[PatternStage], progress: PartialMatches, within: int
) -> list[Waiting]:
    """The oldest candidate at each place, the furthest along first."""
    oldest: dict[tuple[int, int], tuple[int, History]] = {}
    for place, groups in progress.candidates.by_place.items():
        for group in groups.values():
            start = min(group.members.keys() | group.borrowed.keys())
            found, key = (start, min(group.started_at(start))), (place.index, place.count)
            oldest[key] = min(oldest.get(key, found), found)
    waiting = []
    for (index, _), (start, history) in sorted(oldest.items(), reverse=True):
        stage, first = stages[index], progress.log[start]
        forbidden = " or ".join(condition.expression.text for condition in stage.not_later)
        condition = stage.when.expression.text if stage.when else f"not ({forbidden})"
        steps = dict(_taken(stages, progress, history))
        taken = {name: len(entries) for name, entries in steps.items()}
        lasts = {name: (e[-1].time, e[-1].data) for name, e in steps.items() if e}
        deadline = first.clock + within
        waiting.append(Waiting(first.time, deadline, stage.name, condition, taken, lasts))
    return waiting


def _taken(
    stages: Sequence[PatternStage], progress: PartialMatches, history: History
) -> Iterator[tuple[str, list[LoggedReading]]]:
    """A step takes every reading that fits it, from its first to its last."""
    log = progress.log
    if len(history) % 2:
        history += (1 - progress.first - len(log),)
    for stage, first, minus_last in zip(stages, history[::2], history[1::2], strict=False):
        if first == SKIPPED[0] or not (when := stage.when):
            continue
        entries = [log[number] for number in range(first, 1 - minus_last)]
        if when.reads:
            verdict = (when.bit, *(-history[2 * read + 1] for read in when.reads))
            yield stage.name, [entry for entry in entries if verdict in entry.true_given]
        else:
            yield stage.name, [entry for entry in entries if entry.verdicts >> when.bit & 1]
