"""Runs one pattern over each key's readings.

After every call, the first entry in a key's log is the start of its oldest live candidate. Time
and matches end candidates only from that end, so replaying what is left of the log is exact.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from models.config.patterns import AfterMatch, Step
from models.expressions import Scope, define
from models.faults import KeyPath
from models.shapes import Shape
from rules.patterns.automaton import Automaton
from rules.patterns.checks import warnings_in
from rules.patterns.dfa import Dfa
from rules.patterns.matches import Match, Waiting, last_number, match_of, waiting_in
from rules.patterns.mover import Mover
from rules.patterns.progress import ENTRY, LoggedReading, PartialMatches, Unread
from rules.patterns.stages import compile_stages

MAX_HELD = 250_000  # Readings, candidates and verdicts together, for one key.
MAX_GROUPS = 10_000  # At worst, each costs a test at every reading.
_TOO_SHORT_TO_OVERFLOW = 4
_NO_VERDICTS: frozenset[tuple[int, ...]] = frozenset()


class Pattern:
    """A compiled pattern, which takes a key's readings and gives its matches.

    Each key's state is apart from it, in a `PartialMatches`.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        within: int,
        after_match: AfterMatch,
        scope: Scope,
        shape: Shape,
        path: KeyPath,
    ) -> None:
        """`shape` is that of a reading's data."""
        stages = self._stages = compile_stages(steps, scope, shape, (*path, "pattern"))
        self._within = within
        self._skips_past_last = after_match == "skip_past_last"
        self._keeps_all = after_match == "keep"
        self._ends_in_absence = stages[-1].step is None
        automaton = Automaton(stages)
        self._mover = Mover(stages, automaton, self._keeps_all)
        self._dfa = Dfa(automaton, len(stages) - 1 if self._ends_in_absence else None)

        def function(source: str) -> Callable[..., Any]:
            return define("test", "r", [f"return {source}"], scope.functions)

        self.conditions = [condition for stage in stages for condition in stage.conditions]
        plain = {1 << c.bit: c.expression for c in self.conditions if not c.reads}
        self._verdicts = function(
            " | ".join(f"({b} if {e.source} else 0)" for b, e in plain.items())
        )
        # As source: the same, but negative if any condition is None.
        self.known_verdicts = " | ".join(
            f"(0 if (truth := {e.source}) is False else {b} if truth else -1)"
            for b, e in plain.items()
        )
        self.watched = list(plain.values())  # `unknown` gives a bit for each of these that is None.
        self.unknown = function(
            " | ".join(f"({e.source} is None) << {n}" for n, e in enumerate(self.watched))
        )

        self.warnings = list(warnings_in(steps, after_match, (*path, "pattern")))
        self.step_names = [stage.name for stage in stages if stage.step]
        self.required_steps = [stage.name for stage in stages if stage.step and not stage.optional]
        openers = stages[: self.step_names.index(self.required_steps[0]) + 1]
        # False for a reading that cannot start a match, and so leaves an empty Progress as it is.
        tests = (f"{stage.when.expression.source} is not False" for stage in openers if stage.when)
        self.starts = f"({' or '.join(tests)})"
        self.may_start = function(self.starts)
        # Whether time alone can give a match. In a lone step, no start overtakes an earlier one.
        self.timed = self._ends_in_absence or (self._skips_past_last and len(stages) > 1)

    def step(
        self, progress: PartialMatches, time: int, data: dict[str, Any], args: tuple[Any, ...]
    ) -> list[Match]:
        """Take one reading, after the deadlines that its time has reached."""
        matches: list[Match] = []
        clock, verdicts = time, self._verdicts(*args)
        if self.follow(progress, time, verdicts, data):
            return matches
        self._work_out(progress)
        if log := progress.log:
            clock = max(time, log[progress.first + len(log) - 1].clock)
            if time <= clock - self._within:
                return matches  # Out of order, and too old to share a window with what is held.
            if log[progress.first].clock + self._within <= clock:
                self._expire(progress, clock, matches)
        self._take(
            progress, LoggedReading(time, clock, verdicts, _NO_VERDICTS, data), args, matches
        )
        while len(progress.log) > _TOO_SHORT_TO_OVERFLOW and self._is_over_cap(progress):
            progress.overflowed = True
            progress.drop_through(progress.first + len(progress.log) // 4)
            self._release(progress, matches)
        return matches

    def follow(
        self, progress: PartialMatches, time: int, verdicts: int, data: dict[str, Any] | Unread
    ) -> bool:
        """Take a reading as `step` would, if that needs no more than a DFA state."""
        log, dfa_state = progress.log, self._dfa.empty
        following = progress.first + len(log)
        if log:
            if progress.dfa_state is None or time < log[following - 1].clock:
                return False
            if time >= log[progress.first].clock + self._within:
                return False
            dfa_state = progress.dfa_state
        ahead, moves, taken = dfa_state.turns.get(verdicts) or self._dfa.turn(dfa_state, verdicts)
        if ahead is self._dfa.empty:
            progress.clear()
        elif ahead is None or len(log) == _TOO_SHORT_TO_OVERFLOW:
            return False
        elif moves:
            log[following] = LoggedReading(
                time, time, verdicts, _NO_VERDICTS, data if taken else {}
            )
            progress.dfa_state = ahead
        return True

    def deadline(self, progress: PartialMatches) -> int | None:
        """When time alone may next give a match. Other candidates are left for a stamp to end,
        so that a device's backlog can still complete them."""
        if progress.finished:
            start = progress.first
        elif (absent := self._mover.first_absent(progress)) is not None:
            start = absent
        else:
            return None
        return progress.log[start].clock + self._within

    def advance(self, progress: PartialMatches, clock: int) -> list[Match]:
        """Let idle time pass."""
        matches: list[Match] = []
        while (due := self.deadline(progress)) is not None and due <= clock:
            self._expire(progress, due, matches)
        return matches

    def restore(self, pieces: Mapping[int, bytes]) -> PartialMatches:
        progress = PartialMatches()
        progress.stored = range(min(pieces, default=0), max(pieces, default=-1) + 1)
        progress.first = progress.stored.start
        self._replay(progress, (ENTRY.decode(pieces[number]) for number in progress.stored))
        return progress

    def waiting_for(self, progress: PartialMatches) -> list[Waiting]:
        self._work_out(progress)
        return waiting_in(self._stages, progress, self._within)

    def _work_out(self, progress: PartialMatches) -> None:
        """Make the candidates that a DFA state has stood in for."""
        if progress.dfa_state:
            progress.read_in()
            entries, progress.log, progress.dfa_state = progress.log.values(), {}, None
            self._replay(progress, entries)

    def _replay(self, progress: PartialMatches, entries: Iterable[LoggedReading]) -> None:
        reported: list[Match] = []
        for entry in entries:
            self._expire(progress, entry.clock, reported)
            self._take(progress, entry, None, reported)

    def _take(
        self,
        progress: PartialMatches,
        entry: LoggedReading,
        args: tuple[Any, ...] | None,
        matches: list[Match],
    ) -> None:
        if complete := self._mover.move(progress, entry, args):
            if not self._keeps_all:
                progress.candidates.drop_starts(complete)
            for start, histories in sorted(complete.items()):
                if self._skips_past_last:
                    progress.finished[start] = histories[0]
                else:
                    matches += [match_of(self._stages, progress, h) for h in sorted(histories)]
        self._release(progress, matches)

    def _release(self, progress: PartialMatches, matches: list[Match]) -> None:
        """Report the matches that no earlier start holds back, and drop what nothing needs."""
        while progress.candidates.by_place or progress.finished:
            if history := progress.finished.get(progress.first):
                matches.append(match_of(self._stages, progress, history))
                progress.drop_through(last_number(history))
            elif progress.candidates.is_live(progress.first):
                return
            else:
                progress.drop_first_entry()
        progress.clear()

    def _expire(self, progress: PartialMatches, clock: int, matches: list[Match]) -> None:
        while progress.log and (due := progress.log[progress.first].clock + self._within) <= clock:
            spent = start = progress.first
            histories = sorted(self._mover.absent(progress, start))
            for history in histories if self._keeps_all else histories[:1]:
                matches.append(match_of(self._stages, progress, history))
                matches[-1].time = due
                if self._skips_past_last:
                    spent = last_number(history)
            progress.drop_through(spent)
            self._release(progress, matches)

    def _is_over_cap(self, progress: PartialMatches) -> bool:
        held = len(progress.log) + progress.verdicts_held + progress.candidates.held
        return held > MAX_HELD or progress.candidates.group_count > MAX_GROUPS
