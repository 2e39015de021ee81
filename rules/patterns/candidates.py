"""One key's groups of candidates, kept so that nothing has to look through them all.

They are found by place when a reading moves every group there, by an index when a condition picks
some out, and by start when a match or a deadline ends them.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import TypeAlias

from rules.patterns.automaton import History, Place
from rules.patterns.groups import Group, Members, merged, remove, size
from rules.patterns.index import ConditionIndex

# For each step up to the last that a condition ahead refers to: the number of its last reading if
# one does, or else -1.
References: TypeAlias = tuple[int, ...]
GroupKey: TypeAlias = tuple[Place, References]


class Candidates:
    """One key's candidate matches, in groups."""

    __slots__ = (
        "_by_references",
        "_references_of",
        "_starts_of",
        "by_place",
        "group_count",
        "held",
        "indexes",
    )

    def __init__(self) -> None:
        self.by_place: dict[Place, dict[References, Group]] = {}
        self.indexes: dict[int, ConditionIndex[GroupKey]] = {}  # By the condition's bit.
        self.group_count = 0
        self.held = 0  # Candidates, without the borrowed ones.
        self._by_references: dict[References, dict[Place, Group]] = {}
        # Where to look for a start, besides the groups that refer to nothing. It names no place,
        # so that a group moves on in one piece, however many members it has.
        self._references_of: dict[int, set[References]] = {}
        self._starts_of: dict[References, set[int]] = {}

    def join(self, key: GroupKey, members: Members, keep_all: bool) -> None:
        group = self._group(key)
        before, added = len(group.members), size(members, keep_all)
        group.members = merged(group.members, members, keep_all) if before else members
        self.held += added if keep_all else len(group.members) - before

    def lend(self, key: GroupKey, members: Members, suffix: History) -> None:
        group = self._group(key)
        before = len(group.members)
        group.borrow(members, suffix)
        self.held += len(group.members) - before

    def settled(self, group: Group) -> Members:
        before = len(group.members)
        self.held += len(group.settled()) - before
        return group.members

    def pop(self, key: GroupKey, keep_all: bool) -> None:
        """Its members may join another group. Call `tidy` once they have."""
        place, references = key
        groups = self.by_place[place]
        self.held -= size(groups.pop(references).members, keep_all)
        self.group_count -= 1
        del self._by_references[references][place]
        if not groups:
            del self.by_place[place]
        for condition in place.triggers:
            index = self.indexes[condition.bit]
            index.remove(tuple([references[read] for read in condition.reads]), key)
            if not index.askers:
                del self.indexes[condition.bit]

    def tidy(self, popped: Iterable[GroupKey]) -> None:
        for _, references in popped:
            if references and not self._by_references.get(references):
                self._by_references.pop(references, None)
                for start in self._starts_of.pop(references, ()):
                    self._references_of[start].remove(references)
                    if not self._references_of[start]:
                        del self._references_of[start]

    def refer(self, starts: Collection[int], references: References) -> None:
        """Note that candidates with these starts have come to have these references."""
        self._starts_of.setdefault(references, set()).update(starts)
        for start in starts:
            self._references_of.setdefault(start, set()).add(references)

    def holding(self, start: int) -> Iterator[tuple[Place, Group]]:
        for references in ((), *self._references_of.get(start, ())):
            for place, group in self._by_references.get(references, {}).items():
                if start in group.members or start in group.borrowed:
                    yield place, group

    def is_live(self, start: int) -> bool:
        return any(self.holding(start))

    def drop_starts(self, starts: Collection[int]) -> None:
        concerned: set[References] = {()}
        for start in starts:
            for references in self._references_of.pop(start, ()):
                self._starts_of[references].remove(start)
                concerned.add(references)
        groups = {
            (place, references): group
            for references in concerned
            for place, group in self._by_references.get(references, {}).items()
        }
        # One group's loan is another's members, so these go first, to be counted.
        for group in groups.values():
            self.held -= remove(group.members, starts)
        emptied = []
        for key, group in groups.items():
            remove(group.borrowed, starts)
            if not group.members and not group.borrowed:
                self.pop(key, keep_all=False)
                emptied.append(key)
        self.tidy(emptied)

    def _group(self, key: GroupKey) -> Group:
        place, references = key
        groups = self.by_place.setdefault(place, {})
        if known := groups.get(references):
            return known
        group = groups[references] = Group({})
        self._by_references.setdefault(references, {})[place] = group
        self.group_count += 1
        for condition in place.triggers:
            if condition.bit not in self.indexes:
                self.indexes[condition.bit] = ConditionIndex(condition)
            numbers = tuple([references[read] for read in condition.reads])
            self.indexes[condition.bit].add(numbers, key)
        return group
