"""Pairs what a test expects with what happened."""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from app.analysis.cases import moment_text, resolve
from models.times import parse_time

Shown = dict[str, Any]

_TIMES = ("time", "since", "start", "end")
_SUMMARIES = {
    "alert": ("rule", "key", "state", "time"),
    "window": ("rule", "key", "start", "values"),
    "late": ("rule", "key", "time"),
    "reading": ("feed", "key", "time", "data"),
    "dead": ("feed", "reason"),
}


class Difference(NamedTuple):
    """One output that a test expected and did not get, or got and did not expect."""

    kind: str
    expected: Shown | None  # None when `actual` was not expected at all.
    actual: Shown | None  # The most like it of those left over, as a test would write it.


def differences(
    kind: str, expected: Sequence[Shown], actual: Sequence[Shown], start: int
) -> list[Difference]:
    expected = [_with_times(each, start) for each in expected]
    actual = [_with_times(each, start) for each in actual]
    fitting = [[n for n, got in enumerate(actual) if _fits(each, got)] for each in expected]
    owners = _pair(fitting)
    paired = set(owners.values())
    spare = [got for n, got in enumerate(actual) if n not in owners]
    found = []
    for wanted in (each for n, each in enumerate(expected) if n not in paired):
        closest = max(spare, key=partial(_likeness, wanted), default=None)
        if closest is not None:
            spare.remove(closest)
            closest = _narrowed(closest, wanted)
        found.append(Difference(kind, wanted, closest))
    summary = _SUMMARIES[kind]
    return found + [Difference(kind, None, {k: got.get(k) for k in summary}) for got in spare]


def _with_times(shown: Shown, start: int) -> Shown:
    """One spelling for each time, so that they compare as text."""
    times = (name for name in _TIMES if shown.get(name))
    return shown | {name: moment_text(resolve(shown[name], start), start) for name in times}


def _fits(expected: Any, actual: Any) -> bool:
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(name in actual and _fits(want, actual[name]) for name, want in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_fits, expected, actual))
    if type(expected) in (int, float) and type(actual) is float:
        return math.isclose(expected, actual, rel_tol=1e-6, abs_tol=1e-9)
    if isinstance(actual, str) and type(expected) in (str, int):
        return str(expected) == actual or _is_same_time(str(expected), actual)
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def _is_same_time(one: str, other: str) -> bool:
    try:
        return other.endswith("Z") and parse_time(one) == parse_time(other)
    except ValueError:
        return False


def _pair(fitting: list[list[int]]) -> dict[int, int]:
    """The most pairs that can be made, so that a vague expectation takes no exact one's partner."""
    owners: dict[int, int] = {}
    partners: dict[int, int] = {}
    for seeker in range(len(fitting)):
        claimants: dict[int, int] = {}
        queue, free = deque([seeker]), None
        while queue and free is None:
            claimant = queue.popleft()
            reached = [n for n in fitting[claimant] if n not in claimants]
            claimants.update(dict.fromkeys(reached, claimant))
            free = next((n for n in reached if n not in owners), None)
            queue.extend(owners[n] for n in reached if n in owners)
        while free is not None:
            claimant = owners[free] = claimants[free]
            partners[claimant], free = free, partners.get(claimant)
    return owners


def _likeness(expected: Shown, actual: Shown) -> int:
    return sum(_fits(value, actual.get(name)) for name, value in expected.items())


def _narrowed(actual: Any, expected: Any) -> Any:
    """Only the parts that the test speaks of, unless it names one that is not there."""
    if isinstance(actual, dict) and isinstance(expected, dict) and expected.keys() <= actual.keys():
        return {name: _narrowed(actual[name], expected[name]) for name in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(_narrowed, actual, expected))
    return actual
