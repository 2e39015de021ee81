"""Rules that judge readings one by one: `when`, `changed` and `pattern`."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from models.expressions import Names
from models.expressions.runtime import text
from models.readings import UNASKED, Reading
from rules.alerts import alarm_of, is_firing
from rules.patterns import Match, PartialMatches
from rules.plan import RulePlan
from rules.problems import TOO_MANY_MATCHES
from rules.runners.base import Runner, RunnerContext
from rules.runners.chunks import ChunkStore
from rules.runners.condition import Condition
from rules.runners.takes import Inline
from rules.state import FOREVER, Change, KeyState, in_context
from rules.tables import RuleState

_BACKLOG_ENDS_MS = 15_000  # The wait for more of a backlog, before its incident is overruled.


class WhenRunner(Runner):
    """Runs a rule that tests `when` on each reading, with no window."""

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        chunks = ChunkStore(rule_state, "tracked", self.alerts)
        self._blindness = self.watch(plan.when, plan.clear)
        self._condition = Condition(
            plan, self.alerts, chunks, self.memory.keep, self._blindness, self.lines
        )

    def inline(self, names: Names) -> Inline:
        return Inline(self._condition.matters(names))

    def apply(self, state: KeyState, reading: Reading) -> None:
        if _is_outdated(state) and not (is_firing(state) and self._can_judge(reading)):
            self._condition.overrule(state)
        self._condition.judge(state, reading)
        if state.alarm:
            state.alarm.by_backlog = state.alarm.outdated = False

    def apply_superseded(self, state: KeyState, reading: Reading) -> bool:
        """It may show an incident that was missed. It may not end what a newer reading shows.

        If `when` is false for the key's newest reading, the backlog is judged in its own time.
        """
        alarm = alarm_of(state)
        if alarm.since is None and not alarm.deferred:
            if not self._condition.when(reading):
                return True
            alarm.by_backlog, alarm.outdated = True, state.key not in self._blindness.streaks
        if alarm.outdated:
            self._condition.advance(state, reading.time)
            self._condition.judge(state, reading)
        elif alarm.by_backlog:
            self._condition.judge(state, replace(reading, time=state.watermark))
        return True

    def deadline(self, state: KeyState) -> int:
        if _is_outdated(state):
            return state.watermark + _BACKLOG_ENDS_MS if is_firing(state) else FOREVER
        return self._condition.deadline(state)

    def advance(self, state: KeyState, clock: int) -> None:
        if not _is_outdated(state):
            self._condition.advance(state, clock)
        elif self.deadline(state) <= clock:
            self._condition.overrule(state)

    def describe(self, state: KeyState) -> dict[str, Any]:
        is_void = _is_outdated(state) and not is_firing(state)
        shown = replace(state, alarm=None) if is_void else state
        return super().describe(state) | self._condition.describe(shown)

    def _can_judge(self, reading: Reading) -> bool:
        return self._condition.when(reading) is not None


def _is_outdated(state: KeyState) -> bool:
    return state.alarm is not None and state.alarm.outdated


class ChangedRunner(Runner):
    """Runs a `changed` rule, which alerts when a key's value changes.

    A change within the cooldown is told when that ends, unless it has been undone.
    """

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        self._value = plan.changed.function
        self._blindness = self.watch(plan.changed)
        behind = plan.changed_reads.values()
        self._unasked = frozenset(UNASKED + step for steps in behind for step in steps)
        self._reads_only_enrichments = bool(behind) and all(behind)

    def inline(self, names: Names) -> Inline:
        differs = f"state.change is None or {self.plan.changed.source} != state.change.value"
        return Inline(f"{differs} or key in {names.of(self._blindness.streaks, 'streaks')}")

    def apply_superseded(self, state: KeyState, reading: Reading) -> bool:
        """Taken now, it would show as a change back, and the next reading as another."""
        return state.change is not None and self._value(reading) in (None, state.change.value)

    def apply(self, state: KeyState, reading: Reading) -> None:
        value = self._value(reading)
        is_known = self._is_known(value, reading)
        self._blindness.observe(state, reading, int(not is_known))
        if not is_known:
            return
        if state.change is None:
            state.change = Change(value, value)
        elif value != state.change.value:
            state.change.value = value
            state.change.reading = None if value == state.change.told else self.memory.keep(reading)
            if self.alerts.earliest(state, reading.time) == reading.time:
                self.advance(state, reading.time + 1)

    def deadline(self, state: KeyState) -> int:
        if state.change is None or state.change.reading is None:
            return FOREVER
        return self.alerts.earliest(state, state.change.reading.time) + 1

    def advance(self, state: KeyState, clock: int) -> None:
        change = state.change
        if change and change.reading and (deadline := self.deadline(state)) <= clock:
            values = {"old": change.told, "new": change.value}
            reading = replace(in_context(change.reading, values), time=deadline - 1)
            old, new = (text(value)[:100] for value in values.values())
            default = f"{state.key}: {self.plan.rule.changed} changed from {old} to {new}"
            self.alerts.match(state, change.reading.time, reading, values, default)
            change.told, change.reading = change.value, None

    def _is_known(self, value: Any, reading: Reading) -> bool:
        """Being in no zone is a state. Having no position, or a field left out, is not."""
        if value is not None:
            return not (self._reads_only_enrichments and self._unasked.issubset(reading.flags))
        data = reading.data
        return self._unasked.isdisjoint(reading.flags) and all(
            name in data and data[name] is None if steps else _is_a_value(data.get(name))
            for name, steps in self.plan.changed_reads.items()
        )


def _is_a_value(value: Any) -> bool:
    """A nested one is not, since the part that was read may be missing from it."""
    return value is not None and not isinstance(value, dict)


class _Followed(dict[str, PartialMatches]):
    """By key, the partial matches that may refer to a block. Asking for one marks it as edited."""

    def __init__(self, edit: Callable[[str], PartialMatches]) -> None:
        self._edit = edit

    def __missing__(self, key: str) -> PartialMatches:
        progress = self[key] = self._edit(key)
        return progress


class PatternRunner(Runner):
    """Runs a `pattern` rule: it stores each key's partial matches, and alerts on a match."""

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        super().__init__(plan, rule_state, shared)
        self._pattern = plan.pattern
        self._store = rule_state.store("pattern", self._load, lambda progress: progress.log)
        self._progress = self._store.by_key
        self._followed = _Followed(self._store.edit)
        self._blindness = self.watch(*self._pattern.watched)

    def apply(self, state: KeyState, reading: Reading) -> None:
        pattern, begun = self._pattern, self._progress.get(reading.key)
        moves = (begun and begun.log) or pattern.may_start(reading)
        if moves or not self._blindness.is_clear(state):
            self._blindness.observe(state, reading, pattern.unknown(reading))
        if not moves:
            return
        progress = self._store.edit(reading.key)
        for match in pattern.step(progress, reading.time, reading.data, (reading,)):
            self._report(state, match)
        if progress.overflowed:
            progress.overflowed = False
            problem = "has too many partial matches, and has dropped the oldest"
            self.alerts.trouble(state, TOO_MANY_MATCHES, problem)

    # A step passes the deadlines before it, so no stamp needs more care than another.
    quick = apply

    def inline(self, names: Names) -> Inline:
        pattern, progress = self._pattern, names.of(self._progress, "progress")
        moves = f"{pattern.starts} or ((begun := {progress}.get(key)) is not None and begun.log)"
        followed = names.of(self._followed, "followed")
        follow = f"{names.of(pattern.follow)}({followed}[key], t, bits, (read_data, row))"
        follows = f"(bits := {pattern.known_verdicts}) >= 0 and {follow}"
        streaks = names.of(self._blindness.streaks, "streaks")
        return Inline(f"key in {streaks} or (({moves}) and not ({follows}))")

    def release_blocks(self) -> None:
        super().release_blocks()
        for progress in self._followed.values():
            progress.read_in()
        self._followed.clear()

    def quick_until(self, state: KeyState) -> int:
        return FOREVER

    def apply_replaced(self, state: KeyState, reading: Reading, clock: int) -> None:
        self.apply(state, replace(reading, time=clock))

    def true_again(self, state: KeyState, time: int) -> None:
        """A match begun by a replaced stamp, far ahead, would shut out every true one till then."""
        if progress := self._progress.get(state.key):
            horizon = time + (self.plan.rule.within or 0)
            if any(entry.clock >= horizon for entry in progress.log.values()):
                self._store.discard(state.key)

    def deadline(self, state: KeyState) -> int:
        if self._pattern.timed and (progress := self._progress.get(state.key)) and progress.log:
            deadline = self._pattern.deadline(progress)
            return FOREVER if deadline is None else deadline
        return FOREVER

    def idle(self, state: KeyState, clock: int) -> None:
        if self.deadline(state) <= clock:
            for match in self._pattern.advance(self._store.edit(state.key), clock):
                self._report(state, match)

    def finish_key(self, state: KeyState, until: int) -> None:
        self.idle(state, FOREVER - 1)

    def describe(self, state: KeyState) -> dict[str, Any]:
        progress = self._progress.get(state.key)
        waiting = self._pattern.waiting_for(progress) if progress else []
        return super().describe(state) | {"waiting": waiting}

    def _load(self, stored: Mapping[int, bytes]) -> PartialMatches:
        return self._pattern.restore(stored) if stored else PartialMatches()

    def _report(self, state: KeyState, match: Match) -> None:
        if self.alerts.earliest(state, match.time) > match.time:
            return
        reading = self.memory.last(state, match.time)
        reading.data = match.last
        reading.context |= {step: taken[-1] for step, taken in match.steps.items()}
        default = f"{state.key}: {self.plan.name} matched ({', then '.join(match.steps)})"
        self.alerts.match(state, match.since, reading, {}, default, match.steps)
