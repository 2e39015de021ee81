"""Finds the earlier readings for which a condition is true, without testing each.

The values of the condition's earlier terms make a point, and the points are kept in k-d trees.
A search skips each box that the condition's bounds rule out, and the condition itself judges what
is left. A tree is never added to: new points make a new tree, which swallows those of about
its size, so there are at most log n. Boxes are split, and rid of dead points, only by a search.
"""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import partial
from itertools import compress, repeat
from operator import itemgetter
from typing import Any, Generic, TypeAlias, TypeVar

from rules.patterns.bounds import Values
from rules.patterns.stages import StepCondition

LEAF_SIZE = 8  # So few readings cost less to test than to bound.

Numbers: TypeAlias = tuple[int, ...]  # Of the readings that a condition refers to.
_Point: TypeAlias = tuple[Values, Numbers]
Asker = TypeVar("Asker")


class _Box:
    """A node of a k-d tree: points whose terms have the same types, and the range of each term."""

    __slots__ = ("depth", "halves", "high", "low", "points")

    def __init__(self, points: list[_Point], depth: int = 0) -> None:
        self.points = points
        self.depth = depth
        self.halves: list[_Box] = []
        self._fit(values for values, _ in points)

    def search(
        self, may_hold: Callable[[Values, Values], bool], live: Container[Numbers], found: set[Any]
    ) -> bool:
        """Add to `found` what cannot be ruled out, and say whether the box has lost points."""
        if not self.points or not may_hold(self.low, self.high):
            return False
        if not self.halves and len(self.points) > LEAF_SIZE and self.low != self.high:
            self._split()
        if self.halves:
            shrunk = sum(half.search(may_hold, live, found) for half in self.halves) > 0
            if shrunk:
                self.halves = [half for half in self.halves if half.points]
                self.points = self.points if self.halves else []
                self._fit(corner for half in self.halves for corner in (half.low, half.high))
            return shrunk
        points = [point for point in self.points if point[1] in live]
        found.update(map(itemgetter(1), points))
        if shrunk := len(points) < len(self.points):
            self.points = points
            self._fit(values for values, _ in points)
        return shrunk

    def _fit(self, points: Iterable[Values]) -> None:
        rule_states = list(zip(*points, strict=True))
        self.low, self.high = tuple(map(min, rule_states)), tuple(map(max, rule_states))

    def _split(self) -> None:
        axes = [axis for axis, least in enumerate(self.low) if least != self.high[axis]]
        axis, middle = axes[self.depth % len(axes)], len(self.points) // 2
        points = sorted(self.points, key=lambda point: point[0][axis])
        self.halves = [_Box(half, self.depth + 1) for half in (points[:middle], points[middle:])]


class ConditionIndex(Generic[Asker]):
    """The earlier readings for which one condition is being asked, and who asks."""

    __slots__ = ("_filed", "_trees", "_unfiled", "askers", "condition")

    def __init__(self, condition: StepCondition) -> None:
        self.condition = condition
        self.askers: dict[Numbers, set[Asker]] = {}
        self._unfiled: dict[Numbers, None] = {}
        # By the values of the terms that must be equal, then by the types of all the terms.
        self._trees: dict[Values, dict[tuple[type, ...], list[_Box]]] = {}
        self._filed = 0  # Dead points too.

    def add(self, numbers: Numbers, asker: Asker) -> None:
        if numbers not in self.askers:
            self.askers[numbers], self._unfiled[numbers] = set(), None
        self.askers[numbers].add(asker)

    def remove(self, numbers: Numbers, asker: Asker) -> None:
        self.askers[numbers].remove(asker)
        if not self.askers[numbers]:
            del self.askers[numbers]
            self._unfiled.pop(numbers, None)

    def true_for(self, log: Mapping[int, Any], args: tuple[Any, ...]) -> Iterable[Numbers]:
        """`args` is the reading as conditions take it."""
        left = self._not_ruled_out(log, args)
        entries = [
            map(log.__getitem__, map(itemgetter(n), left)) for n in range(len(self.condition.reads))
        ]
        return compress(left, map(self.condition.test, *entries, *map(repeat, args)))

    def _not_ruled_out(self, log: Mapping[int, Any], args: tuple[Any, ...]) -> Collection[Numbers]:
        bounds = self.condition.bounds
        if not bounds or len(self.askers) <= LEAF_SIZE:
            return self.askers
        now = bounds.current(*args)
        if not bounds.earlier:
            return self.askers if bounds.may_hold(now, (), ()) else ()
        if self._filed > 2 * len(self.askers):
            self._trees, self._filed, self._unfiled = {}, 0, dict.fromkeys(self.askers)
        if len(self._unfiled) > LEAF_SIZE:
            points = [(bounds.earlier(*map(log.__getitem__, each)), each) for each in self._unfiled]
            self._file(points, [term for _, term in bounds.equal])
        found, may_hold = set(self._unfiled), partial(bounds.may_hold, now)
        for trees in self._trees.get(tuple([now[term] for term, _ in bounds.equal]), {}).values():
            for tree in trees:
                tree.search(may_hold, self.askers, found)
        return found

    def _file(self, points: list[_Point], equal_terms: list[int]) -> None:
        batches: dict[tuple[Values, tuple[type, ...]], list[_Point]] = {}
        for point in points:
            equal = tuple([point[0][term] for term in equal_terms])
            batches.setdefault((equal, tuple(map(type, point[0]))), []).append(point)
        for (equal, types), batch in batches.items():
            trees = self._trees.setdefault(equal, {}).setdefault(types, [])
            while trees and len(trees[-1].points) < 2 * len(batch):
                batch += trees.pop().points
            trees.append(_Box(batch))
        self._filed += len(points)
        self._unfiled = {}
