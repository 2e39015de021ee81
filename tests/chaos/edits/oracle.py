"""What rules that were edited must have put out, worked out from the manual and no Headwater code.

An edit takes effect for a key somewhere between two readings, and a test can only bound where. So
the outputs are right if there is a point within each edit's bounds that gives exactly them.
"""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

# Readings lie so far apart that no pause in a test is idle time enough to pass a deadline.
STEP_MS = 600_000
COMPUTE = {
    "total": ("sum(temp)", sum),
    "n": ("count()", len),
    "peak": ("max(temp)", max),
    "low": ("min(temp)", min),
    "kinds": ("distinct(temp)", lambda temps: len(set(temps))),
    "oldest": ("first(temp)", lambda temps: temps[0]),
}


class Sample(NamedTuple):
    id: str
    site: str
    time: int
    temp: int


@dataclass(frozen=True)
class Threshold:
    limit: int
    for_ms: int = 0
    by: str = "id"

    def settings(self):
        return {"when": f"temp > {self.limit}", "for": f"{self.for_ms}ms"}


@dataclass(frozen=True)
class Tumbling:
    length_ms: int
    values: tuple[str, ...] = ("total",)
    by: str = "id"

    def settings(self):
        compute = {name: COMPUTE[name][0] for name in self.values}
        return {"window": {"tumbling": f"{self.length_ms}ms"}, "compute": compute}

    def rows(self, samples):
        """Of one key's samples: each window's row, of which the last is still open."""
        length = self.length_ms
        for number, inside in groupby(samples, lambda sample: sample.time // length):
            temps = [sample.temp for sample in inside]
            values = tuple(sorted((name, COMPUTE[name][1](temps)) for name in self.values))
            yield Row(number * length, (number + 1) * length, values)


class Row(NamedTuple):
    start: int
    end: int
    values: tuple


class Change(NamedTuple):
    """An alert. One that an edit resolved has that reason for its time."""

    state: str
    time: int | str


@dataclass(frozen=True)
class Edition:
    """A rule, or None while there is none, from after between `least` and `most` samples."""

    rule: Threshold | Tumbling | None
    least: int = 0
    most: int = 0


@dataclass(frozen=True)
class _Path:
    """One way in which a key's outputs so far can have come about."""

    edition: int = 0
    matched: int = 0
    is_firing: bool = False
    told_until: int = 0


class _Edition:
    """One edition over all of one key's samples, as if it had always run."""

    def __init__(self, rule, key, samples):
        self.rule = rule
        # By the number of samples that have come: the key's last, and when it went over the limit.
        self._last, self._since = [None], [None]
        for sample in samples:
            is_own = rule and getattr(sample, rule.by) == key
            last, since = sample if is_own else self._last[-1], self._since[-1]
            if is_own and isinstance(rule, Threshold):
                since = (since or sample.time) if sample.temp > rule.limit else None
            self._last.append(last)
            self._since.append(since)
        own = [it for it in samples if isinstance(rule, Tumbling) and getattr(it, rule.by) == key]
        self._rows = {row.start: row for row in rule.rows(own)} if own else {}

    def take(self, count, path):
        """What the sample that follows so many puts out."""
        before, sample = self._last[count], self._last[count + 1]
        if sample is before:
            return []
        if isinstance(self.rule, Tumbling):
            closes = before and self._open_start(count) < self._open_start(count + 1)
            return [self._rows[self._open_start(count)]] if closes else []
        since = self._since[count] or self._since[count + 1]
        is_due = since and sample.time >= since + self.rule.for_ms
        changes = (
            [Change("firing", since + self.rule.for_ms)] if is_due and not path.is_firing else []
        )
        is_over = (changes or path.is_firing) and not self._since[count + 1]
        return changes + [Change("resolved", sample.time)] * bool(is_over)

    def take_over(self, old, count, path):
        """What the edit puts out, if it comes after so many samples."""
        if self._rows and old._rows and old._last[count]:
            told = max(path.told_until, old._open_start(count))
            return [it for it in self._rows.values() if told < it.end <= self._open_start(count)]
        since = self._since[count]
        if path.is_firing:
            return (
                []
                if since
                else [Change("resolved", "rule edited" if self.rule else "rule removed")]
            )
        if since and self._last[count].time >= since + self.rule.for_ms:
            return [Change("firing", since + self.rule.for_ms)]
        return []

    def _open_start(self, count):
        return self._last[count].time // self.rule.length_ms * self.rule.length_ms


def difference(editions, samples, key, found):
    """Words for where a rule's rows or alerts of one key go wrong, or None if they are exact."""
    runs = [_Edition(edition.rule, key, samples) for edition in editions]
    paths, furthest = {_Path()}, (0, 0, [])

    def follow(path, outputs, count):
        nonlocal furthest
        for output in outputs:
            if found[path.matched : path.matched + 1] != [output]:
                furthest = max(
                    furthest,
                    (path.matched, count, [(editions[path.edition], output)]),
                    key=lambda it: it[:2],
                )
                return None
            is_firing = isinstance(output, Change) and output.state == "firing"
            told = output.end if isinstance(output, Row) else 0
            path = _Path(path.edition, path.matched + 1, is_firing, told)
        return path

    for count in range(len(samples) + 1):
        for number, edition in enumerate(editions[1:], 1):
            if edition.least <= count <= edition.most:
                waiting = [replace(it, edition=number) for it in paths if it.edition == number - 1]
                run, old = runs[number], runs[number - 1]
                paths |= {follow(it, run.take_over(old, count, it), count) for it in waiting} - {
                    None
                }
            if count == edition.most:
                paths = {path for path in paths if path.edition >= number}
        if count < len(samples):
            paths = {follow(it, runs[it.edition].take(count, it), count) for it in paths} - {None}
    if any(path.matched == len(found) for path in paths):
        return None
    if paths:
        return f"extra: {found[max(path.matched for path in paths) :][:3]}"
    matched, count, due = furthest
    near = found[max(0, matched - 1) : matched + 3]
    return f"after {count} samples, {due} was due; from the one before: {near}"
