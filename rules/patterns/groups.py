"""Candidates that share a future: one place, and the same readings to refer back to.

A reading is tested once for a whole group. Its members differ only in their past and their
deadline, so under the skip strategies only the best-ranked one of each start is kept.
"""

from collections.abc import Collection
from typing import TypeAlias

from rules.patterns.automaton import History

Members: TypeAlias = dict[int, list[History]]  # By the number of the reading that started them.


def extended(members: Members, suffix: History) -> Members:
    return {
        start: [history + suffix for history in histories] for start, histories in members.items()
    }


def merged(one: Members, other: Members, keep_all: bool) -> Members:
    """Uses up both, and takes time only for the smaller."""
    larger, smaller = (one, other) if len(one) >= len(other) else (other, one)
    for start, histories in smaller.items():
        if rivals := larger.get(start):
            histories = rivals + histories if keep_all else min(rivals, histories)
        larger[start] = histories
    return larger


def size(members: Members, keep_all: bool) -> int:
    return sum(map(len, members.values())) if keep_all else len(members)


def remove(members: Members, starts: Collection[int]) -> int:
    """Returns how many candidates that was."""
    removed = 0
    for start in starts if len(starts) < len(members) else [s for s in members if s in starts]:
        removed += len(members.pop(start, ()))
    return removed


class Group:
    """The candidate matches that are in one place and refer back to the same readings.

    A long repeat would copy all its members to its exit at every reading, only for the next
    reading's copies to outrank them. So a waiting group borrows them, and copies when it must.
    """

    __slots__ = ("borrowed", "members", "suffix")

    def __init__(self, members: Members) -> None:
        self.members = members
        self.borrowed: Members = {}
        self.suffix: History = ()

    def borrow(self, members: Members, suffix: History) -> None:
        if self.borrowed is not members:
            self.settled()
        self.borrowed, self.suffix = members, suffix

    def started_at(self, start: int) -> list[History]:
        borrowed = [history + self.suffix for history in self.borrowed.get(start, ())]
        return self.members.get(start, []) + borrowed

    def settled(self) -> Members:
        if self.borrowed:
            copies = extended(self.borrowed, self.suffix)
            self.members, self.borrowed = merged(self.members, copies, keep_all=False), {}
        return self.members
