"""The places where a candidate can be, and where each reading sends it.

A candidate either waits for a step's first reading, or is inside a step with some count. Taking a
reading puts it inside the step; from MIN on, copies of it also leave by the step's exits.

    start -a-> inside(a, 1) -a-> inside(a, 2) ..exit..> waiting(b) -b-> inside(b, 1) ..exit..> done

Places and moves are made when first needed, so `times: 10000` costs nothing up front.
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from rules.patterns.stages import PatternStage, StepCondition

# For each step so far, the number of its first reading and minus that of its last; a step still
# open has only the first. Comparing two of these as tuples is the ranking of candidates.
History: TypeAlias = tuple[int, ...]
SKIPPED: History = (sys.maxsize, 0)

_MAX_CACHED_MOVES = 1024


class Exit(NamedTuple):
    """A way on from a step that has taken enough readings."""

    place: "Place | None"  # None when the pattern is complete.
    skipped: History  # The optional steps that it passes over.


class Move(NamedTuple):
    """What one reading does to a candidate match in one place."""

    stay: "Place | None"  # Where a candidate is if it leaves the reading, or None if it cannot.
    take: "Place | None"  # Where it is if it takes it.


@dataclass(eq=False, slots=True)
class Place:
    """A state of the automaton: a step, and how many readings it has taken."""

    index: int  # Of its stage.
    count: int  # Readings taken in this step, up to the last that matters. 0 while waiting.
    fresh: bool  # No reading has passed since the last one taken, and a `not` cares.
    contextual: tuple[StepCondition, ...]  # Those tested here that refer to earlier steps.
    triggers: tuple[StepCondition, ...]  # Of those, the ones that pick out who moves.
    remembers: frozenset[int]  # The earlier steps that are referred to from here on.
    can_take_more: bool = False
    exits: Sequence[Exit] = ()
    moves: dict[int, Move] = field(default_factory=dict)  # By verdicts.


class Automaton:
    """A pattern's nondeterministic automaton, whose places and moves are made on demand."""

    def __init__(self, stages: Sequence[PatternStage]) -> None:
        self._stages = stages
        self._places: dict[tuple[int, int, bool], Place] = {}
        self.entrances = [(place, skipped) for place, skipped in self._exits_to(0) if place]

    def move(self, place: Place, verdicts: int) -> Move:
        move = self._repeat(place, verdicts) if place.count else self._wait(place, verdicts)
        if len(place.moves) < _MAX_CACHED_MOVES:
            place.moves[verdicts] = move
        return move

    def _wait(self, place: Place, verdicts: int) -> Move:
        stage = self._stages[place.index]
        if place.fresh and _holds(stage.not_next, verdicts):
            return Move(None, None)
        fits = _holds([stage.when], verdicts)
        follows = stage.step.follows if stage.step else None
        goes_on = follows == "any" or (follows != "next" and not fits)
        stays = goes_on and not _holds(stage.not_later, verdicts)
        takes = fits and not _holds([stage.until], verdicts)
        return Move(
            self._place(place.index, 0) if stays else None,
            self._place(place.index, 1) if takes else None,
        )

    def _repeat(self, place: Place, verdicts: int) -> Move:
        stage = self._stages[place.index]
        assert stage.step
        if _holds([stage.until], verdicts):
            return Move(None, None)
        if _holds([stage.when], verdicts):
            least, most = stage.step.times
            return Move(None, self._place(place.index, min(place.count + 1, most or least)))
        return Move(None if stage.step.consecutive else place, None)

    def _place(self, index: int, count: int, fresh: bool = False) -> Place:
        if known := self._places.get((index, count, fresh)):
            return known
        stage = self._stages[index]
        tested = (stage.when, stage.until) if count else stage.conditions
        ahead = [condition for later in self._stages[index:] for condition in later.conditions]
        place = self._places[index, count, fresh] = Place(
            index,
            count,
            fresh,
            contextual=tuple(condition for condition in tested if condition and condition.reads),
            triggers=tuple(each for each in _triggers(stage, count, fresh) if each and each.reads),
            remembers=frozenset(read for each in ahead for read in each.reads if read < index),
        )
        if count and stage.step:
            least, most = stage.step.times
            place.can_take_more = count != most
            place.exits = self._exits_to(index + 1) if count >= least else ()
        return place

    def _exits_to(self, index: int) -> list[Exit]:
        exits = []
        for passed, stage in enumerate(self._stages[index:]):
            exits.append(
                Exit(self._place(index + passed, 0, bool(stage.not_next)), SKIPPED * passed)
            )
            if not stage.optional:
                return exits
        return [*exits, Exit(None, SKIPPED * len(exits))]


def _triggers(stage: PatternStage, count: int, fresh: bool) -> Sequence[StepCondition | None]:
    """None where every reading moves every candidate. Before a step has begun, its `until` only
    keeps a reading from being taken."""
    step = stage.step
    if fresh or (step and (step.consecutive if count else step.follows == "next")):
        return ()
    return (stage.when, stage.until) if count else (stage.when, *stage.not_later)


def _holds(conditions: Iterable[StepCondition | None], verdicts: int) -> bool:
    return any(condition and verdicts >> condition.bit & 1 for condition in conditions)
