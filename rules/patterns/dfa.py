"""Where a key's candidates are, leaving out who they are.

Most matches that begin come to nothing a reading or two later. A DFA state follows them with one
look-up a reading, and the candidates themselves are worked out only when they come to matter.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from rules.patterns.automaton import Automaton, Move, Place

_MAX_CACHED_TURNS = 4096


class Transition(NamedTuple):
    """What one reading does to a DFA state."""

    dfa_state: "DfaState | None"  # None when the candidates are needed.
    moves: bool = False  # Whether the reading moves any of them.
    taken: bool = False


@dataclass(eq=False, slots=True)
class DfaState:
    """The set of the automaton's places that one key's candidate matches are in."""

    places: frozenset[Place]
    oldest: frozenset[Place]  # Those of the candidates that started first.
    turns: dict[int, Transition] = field(default_factory=dict)  # By verdicts.


class Dfa:
    """A deterministic form of a pattern's automaton, built on demand and up to a cap."""

    def __init__(self, automaton: Automaton, absence: int | None) -> None:
        """`absence` is the stage that time alone completes, if there is one."""
        self._automaton = automaton
        self._absence = absence
        self._dfa_state = cache(DfaState)
        self.empty = self._dfa_state(frozenset(), frozenset())
        self._cached_turns = 0

    def turn(self, dfa_state: DfaState, verdicts: int) -> Transition:
        if self._cached_turns == _MAX_CACHED_TURNS:
            return Transition(None)
        self._cached_turns += 1
        turn = dfa_state.turns[verdicts] = self._work_out(dfa_state, verdicts)
        return turn

    def _work_out(self, dfa_state: DfaState, verdicts: int) -> Transition:
        move = self._automaton.move
        moves = {place: move(place, verdicts) for place in dfa_state.places}
        starts = [Move(None, move(each, verdicts).take) for each, _ in self._automaton.entrances]
        every = [*moves.values(), *starts]
        places = self._reached(every)
        oldest = self._reached([moves[each] for each in dfa_state.oldest] or starts)
        if places is None or (places and not oldest):
            return Transition(None)
        taken = any(take for _, take in every)
        moved = taken or any(stay is not place for place, (stay, _) in moves.items())
        return Transition(self._dfa_state(places, oldest), moved, taken)

    def _reached(self, moves: Collection[Move]) -> frozenset[Place] | None:
        """None if a match is complete, or time or an earlier reading would have a say."""
        takers = [take for _, take in moves if take]
        onward = [each.place for taker in takers for each in taker.exits]
        if any(not place or place.contextual or place.index == self._absence for place in onward):
            return None
        repeating = [taker for taker in takers if taker.can_take_more]
        return frozenset(filter(None, [*(stay for stay, _ in moves), *repeating, *onward]))
