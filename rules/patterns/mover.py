"""Moves one key's groups of candidates by one reading."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from rules.patterns.automaton import Automaton, Place
from rules.patterns.groups import Group, Members, extended, merged
from rules.patterns.progress import Entry, PartialMatches, References
from rules.patterns.stages import PatternStage

_Groups: TypeAlias = dict[tuple[Place, References], Group]
_Taker: TypeAlias = tuple[tuple[Place, References], Members]


class Mover:
    """Advances a key's candidate matches through the automaton, and finds the complete ones."""

    def __init__(
        self, stages: Sequence[PatternStage], automaton: Automaton, keep_all: bool
    ) -> None:
        self._automaton = automaton
        self._keep_all = keep_all
        self._last_stage = len(stages) - 1
        has_references = any(c.reads for stage in stages for c in stage.conditions)
        self._no_references: References = (-1,) * len(stages) if has_references else ()

    def absent(self, progress: PartialMatches) -> list[Group]:
        """In a pattern that ends with an absence, the groups that wait only for their deadline."""
        return [g for (place, _), g in progress.groups.items() if place.index == self._last_stage]

    def move(self, progress: PartialMatches, entry: Entry, args: tuple[Any, ...] | None) -> Members:
        """Log the entry if it matters, and return the candidates that it completes.

        `args` is the reading as conditions take it, or None when the entry is being replayed.
        """
        number = progress.first + len(progress.log)
        groups: _Groups = {}
        takers: list[_Taker] = []
        matters = args is None
        answers: dict[tuple[int, ...], bool] = {}
        for key, group in progress.groups.items():
            place, references = key
            verdicts = entry.verdicts
            if place.contextual:
                verdicts |= _judge(progress, place, references, entry, args, answers)
            stay, take = place.moves.get(verdicts) or self._automaton.move(place, verdicts)
            if take:
                members = group.members if place.count else extended(group.settled(), (number,))
                takers.append(((take, references), members))
            if stay is not place:
                matters = True
                if stay:
                    self._join(groups, (stay, references), group.settled())
            elif (rival := groups.setdefault(key, group)) is not group:
                group.members = merged(group.members, rival.members, self._keep_all)
                groups[key] = group
        if verdicts := entry.verdicts:
            for entrance, skipped in self._automaton.entrances:
                if take := (
                    entrance.moves.get(verdicts) or self._automaton.move(entrance, verdicts)
                ).take:
                    takers.append(((take, self._no_references), {number: [(*skipped, number)]}))
        if not takers and not matters:
            return {}
        if answers:
            entry.true_given = frozenset(question for question, true in answers.items() if true)
        progress.verdicts_held += len(entry.true_given)
        progress.log[number] = entry
        progress.groups = groups
        if not takers:
            entry.data = {}
            return {}
        return self._place_takers(groups, takers, number)

    def _place_takers(self, groups: _Groups, takers: list[_Taker], number: int) -> Members:
        # Merging changes members that a waiting group may have borrowed, so it comes after the
        # waiting groups have moved, and is followed by the exits that renew the loan.
        arrivals: dict[tuple[Place, References], Members] = {}
        for key, members in takers:
            earlier = arrivals.get(key)
            arrivals[key] = merged(earlier, members, self._keep_all) if earlier else members
        complete: Members = {}
        for key, members in arrivals.items():
            place, references = key
            if place.can_take_more:
                groups[key] = Group(members)
            for onward, skipped in place.exits:
                suffix = (-number, *skipped)
                if onward is None:
                    complete = merged(complete, extended(members, suffix), self._keep_all)
                    continue
                target = onward, references and _remembered(references, place, onward, number)
                if (
                    place.can_take_more
                    and not self._keep_all
                    and place.index not in onward.remembers
                ):
                    groups.setdefault(target, Group({})).borrow(members, suffix)
                else:
                    self._join(groups, target, extended(members, suffix))
        return complete

    def _join(self, groups: _Groups, key: tuple[Place, References], members: Members) -> None:
        if group := groups.get(key):
            group.members = merged(group.members, members, self._keep_all)
        else:
            groups[key] = Group(members)


def _judge(
    progress: PartialMatches,
    place: Place,
    references: References,
    entry: Entry,
    args: tuple[Any, ...] | None,
    answers: dict[tuple[int, ...], bool],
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
    return tuple(
        (last if index == left.index else number) if index in onward.remembers else -1
        for index, number in enumerate(references)
    )
