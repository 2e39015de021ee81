"""Moves one key's groups of candidates by one reading."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from rules.patterns.automaton import Automaton, History, Move, Place
from rules.patterns.candidates import Candidates, GroupKey, References
from rules.patterns.groups import Members, extended, merged
from rules.patterns.progress import NO_CANDIDATES, LoggedReading, PartialMatches
from rules.patterns.stages import PatternStage

_Taker: TypeAlias = tuple[GroupKey, Members]
# By a condition's bit, then the numbers of the readings that it refers to.
_Answers: TypeAlias = dict[tuple[int, ...], bool]


class Mover:
    """Advances a key's candidate matches through the automaton, and finds the complete ones."""

    def __init__(
        self, stages: Sequence[PatternStage], automaton: Automaton, keep_all: bool
    ) -> None:
        self._automaton = automaton
        self._keep_all = keep_all
        self._absence = len(stages) - 1 if stages[-1].step is None else None

    def absent(self, progress: PartialMatches, start: int) -> list[History]:
        """The candidates with this start that wait only for their deadline."""
        if self._absence is None:
            return []
        groups = [g for at, g in progress.candidates.holding(start) if at.index == self._absence]
        return [history for group in groups for history in group.started_at(start)]

    def first_absent(self, progress: PartialMatches) -> int | None:
        """The earliest start that has such a candidate."""
        if not any(place.index == self._absence for place in progress.candidates.by_place):
            return None
        starts = range(
            max(progress.first, progress.absent_from), progress.first + len(progress.log)
        )
        progress.absent_from = next(start for start in starts if self.absent(progress, start))
        return progress.absent_from

    def move(
        self, progress: PartialMatches, entry: LoggedReading, args: tuple[Any, ...] | None
    ) -> Members:
        """Log the entry if it matters, and return the candidates that it completes.

        `args` is the reading as conditions take it, or None when the entry is being replayed.
        """
        if progress.candidates is NO_CANDIDATES:
            progress.candidates = Candidates()
        number, candidates = progress.first + len(progress.log), progress.candidates
        answers: _Answers = {}
        takers: list[_Taker] = []
        stayers: list[_Taker] = []
        left: list[GroupKey] = []
        for key, (stay, take) in self._moves(progress, entry, args, answers).items():
            place, references = key
            group = candidates.by_place[place][references]
            if take and place.count:
                takers.append(((take, references), group.members))
            elif take:
                takers.append(((take, references), extended(candidates.settled(group), (number,))))
            if stay is not place:
                if stay:
                    stayers.append(((stay, references), candidates.settled(group)))
                candidates.pop(key, self._keep_all)
                left.append(key)
        for key, members in stayers:
            candidates.join(key, members, self._keep_all)
        if verdicts := entry.verdicts:
            for entrance, skipped in self._automaton.entrances:
                if take := (
                    entrance.moves.get(verdicts) or self._automaton.move(entrance, verdicts)
                ).take:
                    takers.append(((take, ()), {number: [(*skipped, number)]}))
        if not takers and not left and args is not None:
            return {}
        if answers:
            entry.true_given = frozenset(question for question, true in answers.items() if true)
        progress.verdicts_held += len(entry.true_given)
        progress.log[number] = entry
        if not takers:
            entry.data = {}
        complete = self._place_takers(progress, takers, number)
        candidates.tidy(left)
        return complete

    def _moves(
        self,
        progress: PartialMatches,
        entry: LoggedReading,
        args: tuple[Any, ...] | None,
        answers: _Answers,
    ) -> dict[GroupKey, Move]:
        """What the reading does to each group that it may move.

        Those are all the groups at a place where something happens without any condition that
        refers back being true, and elsewhere the groups for which one is.
        """
        candidates, verdicts = progress.candidates, entry.verdicts
        moves: dict[GroupKey, Move] = {}
        concerned: set[GroupKey] = set()
        for place, groups in candidates.by_place.items():
            move = place.moves.get(verdicts) or self._automaton.move(place, verdicts)
            if move.take or move.stay is not place:
                for references in groups:
                    if place.contextual:
                        concerned.add((place, references))
                    else:
                        moves[place, references] = move
        for bit, index in candidates.indexes.items():
            if args is None:
                true = [question[1:] for question in entry.true_given if question[0] == bit]
            else:
                true = list(index.true_for(progress.log, args))
                answers.update(((bit, *numbers), True) for numbers in true)
            for numbers in true:
                concerned.update(index.askers.get(numbers, ()))
        for key in concerned:
            place, references = key
            judged = verdicts | _judge(progress, place, references, entry, args, answers)
            moves[key] = place.moves.get(judged) or self._automaton.move(place, judged)
        return moves

    def _place_takers(self, progress: PartialMatches, takers: list[_Taker], number: int) -> Members:
        # Merging changes members that a waiting group may have borrowed, so it comes after the
        # waiting groups have moved, and is followed by the exits that renew the loan.
        arrivals: dict[GroupKey, Members] = {}
        for key, members in takers:
            earlier = arrivals.get(key)
            arrivals[key] = merged(earlier, members, self._keep_all) if earlier else members
        candidates = progress.candidates
        complete: Members = {}
        for key, members in arrivals.items():
            place, references = key
            if place.can_take_more:
                candidates.join(key, members, self._keep_all)
            for onward, skipped in place.exits:
                suffix = (-number, *skipped)
                if onward is None:
                    complete = merged(complete, extended(members, suffix), self._keep_all)
                    continue
                if onward.index == self._absence:
                    oldest = progress.first if progress.first in members else min(members)
                    progress.absent_from = min(progress.absent_from, oldest)
                kept = _remembered(references, place, onward, number) if onward.remembers else ()
                if refers_anew := kept and kept != references:
                    candidates.refer(members, kept)
                if place.can_take_more and not self._keep_all and not refers_anew:
                    candidates.lend((onward, kept), members, suffix)
                else:
                    candidates.join((onward, kept), extended(members, suffix), self._keep_all)
        return complete


def _judge(
    progress: PartialMatches,
    place: Place,
    references: References,
    entry: LoggedReading,
    args: tuple[Any, ...] | None,
    answers: _Answers,
) -> int:
    """The verdicts of the conditions that refer to earlier steps."""
    verdicts = 0
    for condition in place.contextual:
        numbers = [references[read] for read in condition.reads]
        question = (condition.bit, *numbers)
        if args is None:
            answer = question in entry.true_given
        elif (known := answers.get(question)) is not None:
            answer = known
        else:
            earlier = map(progress.log.__getitem__, numbers)
            answer = answers[question] = condition.test(*earlier, *args) is True
        verdicts |= answer << condition.bit
    return verdicts


def _remembered(references: References, left: Place, onward: Place, last: int) -> References:
    kept = [-1] * (max(onward.remembers) + 1)
    for index in onward.remembers:
        kept[index] = last if index == left.index else references[index]
    return tuple(kept)
