"""Finds the keys for which one of a rule's conditions goes on being None.

A key is blind after three such readings in a row, over ten minutes. That is a problem if a lookup
lacks the key, or if the rule could judge it before. Otherwise it may be another sort of device in
a mixed feed, and is a problem only if the rule can judge no key at all. No one partition can know
that, so each claims it of its own keys or refutes it, and `claims.py` decides.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from msgspec import Struct

from models.expressions import Expression, Names
from models.problems import MAX_EXAMPLES, RULE_BLIND, Identity, Problem
from models.readings import Reading
from rules.outbox import RuleOutputs
from rules.pieces import stored_as
from rules.plan import RulePlan
from rules.provenance import missing_lookup
from rules.state import KeyState
from rules.tables import RuleState

BLIND_READINGS = 3
BLIND_AFTER_MS = 600_000
_SWEEPS = 8  # In each `forget_after`.


class BlindStreak(Struct, array_like=True, gc=False):
    """A key's readings since the last that could be judged."""

    since: int
    began: int  # This and `seen` are times of arrival.
    seen: int
    unknown: int  # A bit for each condition that was None for all of them.
    judged_before: bool
    count: int = 0
    lookup: str = ""  # One that lacks the key.
    blind: bool = False


_STREAK = stored_as("blind streak", BlindStreak)
_SEEN = stored_as("judged key", int)


class Blindness:
    """Finds the keys that a rule cannot judge, because a condition stays None.

    It watches `when` and `clear`, `changed`, or the steps of a pattern.
    """

    def __init__(
        self,
        plan: RulePlan,
        setting: str,
        conditions: Sequence[Expression],
        rule_state: RuleState,
        outbox: RuleOutputs,
    ) -> None:
        self._plan, self._setting, self._conditions = plan, setting, conditions
        self._outbox = outbox
        self._states = rule_state.states
        # What was learnt of another condition says nothing of this one.
        self._mark = zlib.crc32(repr([each.text for each in conditions]).encode()) % 2**15 + 1
        self._store = rule_state.values(f"{setting} {self._mark}", _STREAK, self.forget)
        self.streaks = self._store.by_key
        self._lost: dict[str, BlindStreak] = {}  # The blind keys that are a problem in any case.
        self._never_judged: dict[str, BlindStreak] = {}
        self._lookups: Counter[str] = Counter()
        self._judged_key: str | None = None  # Any one.
        self._sweep_ms = max(plan.rule.forget_after // _SWEEPS, 1)
        self._swept = 0
        outbox.problems.watched.append(self)

    def observe(self, state: KeyState, reading: Reading, unknown: int) -> None:
        """`unknown` has a bit for each condition that is None."""
        was_judged = state.judged == self._mark
        if was_judged and not unknown and state.key not in self.streaks:
            return
        if self._observe(reading, unknown, was_judged):
            state.judged = self._mark

    def is_clear(self, state: KeyState) -> bool:
        return state.judged == self._mark and state.key not in self.streaks

    def unclear(self, names: Names) -> str:
        """Source that is true where a key's `state` is not `is_clear`."""
        return f"state.judged != {self._mark} or key in {names.of(self.streaks, 'streaks')}"

    def forget(self, key: str) -> None:
        time = self._outbox.time()
        self._end(key, time)
        if key == self._judged_key:
            self._judged_key = next(iter(self._judged_keys()), None)
            self._outbox.problems.changed(time)

    def expire(self, now: int) -> int:
        """Forget old complaints, though the rule keeps their keys. Says when to call again."""
        if now // self._sweep_ms > self._swept:
            self._swept = now // self._sweep_ms
            self._sweep(now - self._plan.rule.forget_after - self._sweep_ms, now)
        return (self._swept + 1) * self._sweep_ms

    def restored(self) -> None:
        self._judged_key = next(iter(self._judged_keys()), None)
        self._lost, self._never_judged, self._lookups = {}, {}, Counter()
        for key, streak in sorted(self.streaks.items(), key=lambda item: (item[1].since, item[0])):
            if streak.blind:
                self._count(key, streak)

    def blind_since(self, key: str) -> tuple[str, int] | None:
        """The condition that is None, and the time from which it has been."""
        streak = self.streaks.get(key)
        return (self._condition(streak).text, streak.since) if streak and streak.blind else None

    def problems(self) -> list[Problem]:
        if not self._lost:
            return []
        why, remedy = "", "mend what they send, give a default with coalesce(), or retire them"
        if lookups := " and ".join(sorted(+self._lookups)):
            why, remedy = f", for keys that the lookup {lookups} lacks", "add them to it"
            remedy += ", give it a `default`, or leave them out with `where`"
        return [self._problem(self._lost, why, remedy, at_once=True)]

    def claims(self) -> list[Problem]:
        if not self._never_judged:
            return []
        remedy = "check with `headwater tail` that the fields which it reads arrive"
        remedy += "; give one that is only sometimes sent a default with coalesce()"
        at_once = self._outbox.problems.in_order  # Otherwise a refutation may be on its way.
        return [
            self._problem(self._never_judged, ", for every key", remedy, at_once, self._setting)
        ]

    def refuted(self) -> list[Identity]:
        return [] if self._judged_key is None else [(RULE_BLIND, self._plan.name, self._setting)]

    def _judged_keys(self) -> Iterable[str]:
        return (key for key, state in self._states.items() if state.judged == self._mark)

    def _sweep(self, before: int, now: int) -> None:
        for key in sorted(key for key, streak in self.streaks.items() if streak.seen < before):
            self._end(key, now)

    def _observe(self, reading: Reading, unknown: int, judged_before: bool) -> bool:
        """Says whether the key has now been judged."""
        key, streak = reading.key, self.streaks.get(reading.key)
        judged = not unknown or (streak is not None and not streak.unknown & unknown)
        if judged:
            self._end(key, reading.time)
            if self._judged_key is None:
                self._judged_key = key
                self._outbox.problems.changed(reading.time)
        if unknown:
            self._lengthen(reading, unknown, judged or judged_before)
        return judged

    def _lengthen(self, reading: Reading, unknown: int, judged_before: bool) -> None:
        key, time = reading.key, reading.time
        arrived = self._outbox.time() if self._outbox.live else time
        streak = self.streaks.get(key) or BlindStreak(
            time, arrived, arrived, unknown, judged_before
        )
        # A clock that is stuck would never show ten minutes.
        lasted = time - streak.since if time > streak.since else arrived - streak.began
        is_due = not streak.blind and lasted >= BLIND_AFTER_MS
        is_news = streak.count < BLIND_READINGS or streak.unknown & ~unknown
        if not (is_due or is_news or arrived - streak.seen >= self._sweep_ms):
            return
        streak.count, streak.seen = min(streak.count + 1, BLIND_READINGS), arrived
        streak.unknown &= unknown
        self._store.put(key, streak)
        if not streak.blind and not streak.lookup:
            streak.lookup = missing_lookup(self._plan.inputs, self._condition(streak), reading)
        if is_due and streak.count == BLIND_READINGS:
            streak.blind = True
            self._count(key, streak)
            self._outbox.problems.changed(time)

    def _count(self, key: str, streak: BlindStreak) -> None:
        (self._lost if streak.judged_before or streak.lookup else self._never_judged)[key] = streak
        if streak.lookup:
            self._lookups[streak.lookup] += 1

    def _end(self, key: str, time: int) -> None:
        if (streak := self._store.pop(key)) and streak.blind:
            del (self._lost if key in self._lost else self._never_judged)[key]
            if streak.lookup:
                self._lookups[streak.lookup] -= 1
            self._outbox.problems.changed(time)

    def _condition(self, streak: BlindStreak) -> Expression:
        return self._conditions[streak.unknown.bit_length() - 1]

    def _problem(
        self, keys: dict[str, BlindStreak], why: str, remedy: str, at_once: bool, cause: str = ""
    ) -> Problem:
        name, first = self._plan.name, next(iter(keys.values()))
        return Problem(
            rule=RULE_BLIND,
            key=name,
            cause=cause,
            what=f"rule {name} cannot judge: `{self._condition(first).text}` stays None{why}",
            remedy=remedy,
            labels={"rule": name},
            count=len(keys),
            unit="key",
            examples=tuple(islice(keys, MAX_EXAMPLES)),
            values={"rule": name},
            since=first.since,
            at_once=at_once,
        )


class FilterBlindness(Blindness):
    """Finds the keys for which a rule's `where` or `by` stays None.

    The keys that those leave out have no state to be marked in.
    """

    def __init__(
        self,
        plan: RulePlan,
        setting: str,
        condition: Expression,
        rule_state: RuleState,
        outbox: RuleOutputs,
    ) -> None:
        super().__init__(plan, setting, [condition], rule_state, outbox)
        self._judged = rule_state.values(f"{setting} {self._mark} judged", _SEEN, lambda _: None)
        self.clear: set[str] = set()  # Keys of which a reading that can be judged is no news.

    def see(self, reading: Reading, is_none: bool) -> None:
        key, seen = reading.key, self._judged.by_key.get(reading.key)
        if not self._observe(reading, int(is_none), seen is not None):
            self.clear.discard(key)
            return
        self.clear.add(key)
        arrived = self._outbox.time() if self._outbox.live else reading.time
        if seen is None or arrived - seen >= self._sweep_ms:
            self._judged.put(key, arrived)

    def forget(self, key: str) -> None:
        self._judged.pop(key)
        self.clear.discard(key)
        super().forget(key)

    def _judged_keys(self) -> Collection[str]:
        return self._judged.by_key.keys()

    def _sweep(self, before: int, now: int) -> None:
        super()._sweep(before, now)
        self.clear.clear()
        for key in sorted(key for key, seen in self._judged.by_key.items() if seen < before):
            if key not in self.streaks:
                self.forget(key)
