"""One key's partial matches.

All that is stored is a log of the readings that moved a candidate, from the oldest live start on,
each with what the conditions said of it. An entry never changes, so a commit writes the new ones
and deletes the old. Replaying the log rebuilds the candidates.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from models.versioned import Codec
from rules.patterns.automaton import History
from rules.patterns.candidates import Candidates
from rules.patterns.dfa import DfaState

Unread = tuple[Callable[[int], dict[str, Any]], int]  # A way to read a block's data, and a row.


class LoggedReading(Struct, array_like=True, gc=False):
    """One reading in a key's log, with what the pattern's conditions said of it."""

    time: int
    clock: int  # The newest time so far, which differs only for merged keys.
    verdicts: int  # A bit for each true condition, of those that refer to no step.
    # The other true ones: each one's bit, then the numbers of the readings that it referred to.
    true_given: frozenset[tuple[int, ...]]
    data: Any  # Empty unless a candidate took it. It may be `Unread` until `read_in`.


ENTRY: Codec[LoggedReading] = Codec("pattern state", LoggedReading)
# Shared, and never added to. Most keys get no further than a DFA state.
NO_CANDIDATES = Candidates()


class PartialMatches:
    """One key's state in a pattern: the stored log, and the candidates built from it."""

    __slots__ = (
        "absent_from",
        "candidates",
        "dfa_state",
        "finished",
        "first",
        "log",
        "overflowed",
        "stored",
        "verdicts_held",
    )

    def __init__(self) -> None:
        self.log: dict[int, LoggedReading] = {}  # Numbered without gaps, from `first`.
        self.first = 0
        self.dfa_state: DfaState | None = None  # While set, the log has yet to be replayed.
        self.candidates = NO_CANDIDATES
        self.absent_from = 0  # No candidate with an earlier start waits only for its deadline.
        self.finished: dict[int, History] = {}  # By start: those waiting on an earlier start.
        self.overflowed = False
        self.verdicts_held = 0
        self.stored = range(0)

    def changes(self) -> list[tuple[int, bytes | None]]:
        """The pieces to write, and with None those to delete, since the last call."""
        self.read_in()
        stored, held = self.stored, range(self.first, self.first + len(self.log))
        self.stored = held
        changes: list[tuple[int, bytes | None]] = [
            (number, None) for number in range(stored.start, min(stored.stop, held.start))
        ]
        for number in range(max(stored.stop, held.start), held.stop):
            changes.append((number, ENTRY.encode(self.log[number])))
        return changes

    def read_in(self) -> None:
        for entry in self.log.values() if self.dfa_state else ():
            if type(entry.data) is tuple:
                read_data, row = entry.data
                entry.data = read_data(row)

    def clear(self) -> None:
        self.first += len(self.log)
        self.log = {}
        if self.dfa_state:  # Then nothing else has been worked out.
            self.dfa_state = None
            return
        self.finished, self.verdicts_held = {}, 0
        self.candidates = NO_CANDIDATES

    def drop_through(self, number: int) -> None:
        """Forget the log up to this reading, and every candidate that started there."""
        if number + 1 >= self.first + len(self.log):
            self.clear()
            return
        self.candidates.drop_starts(range(self.first, number + 1))
        while self.first <= number:
            self.finished.pop(self.first, None)
            self.drop_first_entry()

    def drop_first_entry(self) -> None:
        self.verdicts_held -= len(self.log.pop(self.first).true_given)
        self.first += 1
