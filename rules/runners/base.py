"""What every kind of rule shares: each key's clock, and what is late by it.

A key has two marks. `watermark` is the newest true stamp taken: it alone makes a reading late and a
window final. The clock runs on from `time` while the key's line listens, and what it closes or
fires is provisional, since a backlog may follow and start the clock again from further back.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from models.expressions import Expression, Names, indented
from models.outputs import Late
from models.readings import Reading
from models.times import HOUR_MS
from rules.alerts import Alerts, end_incident, is_firing
from rules.blindness import Blindness, FilterBlindness
from rules.lines import Lines, Wakeups
from rules.outbox import RuleOutputs
from rules.plan import RulePlan
from rules.problems import FAILED, TOO_MANY_HELD
from rules.runners.behaviour import Behaviour
from rules.runners.fronts import Fronts
from rules.runners.held import MAX_HELD, HeldReadings
from rules.runners.memory import Memory
from rules.runners.takes import WHOLE_READING, Inline
from rules.state import FOREVER, NEVER, KeyState, Line
from rules.tables import RuleState

REVISABLE_MS = HOUR_MS  # How long a merged key's windows accept revisions.
# Stamps that have been replaced for this long are a wrong clock, and no longer a stray stamp.
ADRIFT_AFTER_MS = 30_000
STUCK_AFTER_MS = 1_000  # Equal stamps that come within this are merely coarse.


class RunnerContext(NamedTuple):
    """What the runners of one engine share: listening time, and where outputs go."""

    lines: Lines
    outbox: RuleOutputs


class Runner(Behaviour):
    """Runs one rule for all its keys: it keeps their clocks, and tells which readings are late."""

    minds_line = False  # Whether a reading that comes by another line than the last needs care.

    def __init__(self, plan: RulePlan, rule_state: RuleState, shared: RunnerContext) -> None:
        self.plan = plan
        self.rule_state = rule_state
        self.states = rule_state.states
        self.lines, self.outbox = shared
        self.alerts = Alerts(plan, self.outbox)
        self.memory = Memory(plan)
        self._touched = rule_state.table.touched
        self.fronts = Fronts(self._touched)  # The engine may give it those of its fellows.
        self._held = HeldReadings(rule_state)
        self.wakeups = Wakeups()
        self.whole_from = NEVER  # It may have missed readings from before this time.
        # By key, a reading that it is yet to remember, as a way to read it and its row.
        self._unread: dict[str, tuple[KeyState, Callable[[int], Reading], int]] = {}
        self.remembers = self.memory.needed
        self._wait = plan.rule.wait
        self._forget_after = plan.forget_after
        self.is_always_careful = bool(self._wait or plan.where_looks_back)
        self.by = self._watch_filter("by", plan.by_expression)
        self._where = self._watch_filter("where", plan.where)
        self.watched: list[Blindness] = [each for each in (self.by, self._where) if each]

    def watch(self, *conditions: Expression | None) -> Blindness:
        """Look out for the keys for which these, which the rule judges, stay None."""
        given = [each for each in conditions if each]
        self.watched.append(Blindness(self.plan, "condition", given, self.rule_state, self.outbox))
        return self.watched[-1]

    def taking(self, names: Names) -> list[str]:
        """The rule's lines for a reading that has passed its `where`. See `takes.py`."""
        inline = self.inline(names) if self.memory.can_wait else Inline()
        otherwise = [*self.memory.remembering(), *inline.otherwise]
        if self.remembers:
            otherwise.insert(0, f"{names.of(self._unread, 'unread')}[key] = state, read, row")
        take = [
            f"if calm or (stamped and {names.of(self._moves_on)}(state, t, line, listened_ms)):",
            indented(self.memory.recalling()),
            f"    if {inline.matters}:",
            f"        {names.of(self._take_quickly)}(state, {WHOLE_READING})",
            *(["    else:", indented([indented(otherwise)])] if otherwise else ()),
            *self.inline_older(names),
            "else:",
            "    in_step = False",
            f"    {names.of(self._take_with_care)}(state, {WHOLE_READING}, line, listened_ms)",
        ]
        failing = [f"{names.of(self.fail)}(key, error)", "in_step = False"]
        return ["try:", indented(take), "except Exception as error:", indented(failing)]

    def watching_where(self, names: Names) -> list[str]:
        """Its lines for every reading, once the `verdict` of a `where` is known."""
        assert self._where
        return [
            f"if verdict is None or key not in {names.of(self._where.clear, 'clear')}:",
            f"    {names.of(self._where.see)}({WHOLE_READING}, verdict is None)",
        ]

    def watching_by(self, names: Names) -> list[str]:
        """Its lines for readings under their own keys, where those with no `by` come no further."""
        plan = self.plan
        assert self.by and plan.by_expression
        where = plan.where.source if plan.where and not plan.where_looks_back else "True"
        return [
            f"verdict = {plan.by_expression.source} in (None, '')",
            f"if (verdict or key not in {names.of(self.by.clear, 'clear')}) and {where}:",
            f"    {names.of(self.by.see)}({WHOLE_READING}, verdict)",
        ]

    def catch_up(self, key: str) -> None:
        """Do what the inline lines have put off for a key. It comes before any use of its state."""
        self.fronts.close(key)
        if unread := self._unread.pop(key, None):
            state, read, row = unread
            self.remember_later(state, read(row))

    def remember_later(self, state: KeyState, reading: Reading) -> None:
        self.memory.remember(state, reading)

    def release_blocks(self) -> None:
        """Read what it still needs of the blocks that it has taken."""
        for key in list(self._unread):
            self.catch_up(key)

    def before_saving(self) -> None:
        self.fronts.write_all()
        self.release_blocks()

    def beat(self, lines: list[Line], grace: int, lag: int) -> bool:
        """Says whether it woke any key.

        The last `lag` of listening does not count yet: other edges may have heard the keys.
        """
        woke = False
        if self.fronts.moved:
            self.fronts.write_all()
        if self._touched or self.rule_state.unscheduled:
            self._schedule_wakeups()
        for line in lines:
            now = self.listened(line, grace) - lag
            if keys := self.wakeups.take_due(line.number, now):
                self._wake_all(keys, now)
                woke = True
        return woke

    def finish(self, until: int) -> None:
        for key, state in sorted(self.states.items()):
            try:
                self.catch_up(key)
                self._release(state, FOREVER - 1)
                self.finish_key(state, max(until, state.time))
            except Exception as error:
                self.fail(key, error)
            state.quick_until, self._touched[key] = NEVER, None

    def retire(self, key: str, time: int) -> None:
        self.catch_up(key)
        if state := self.states.get(key):
            end_incident(state, time, "retired", self.outbox)
            self.rule_state.remove(key)
        for blindness in self.watched:
            blindness.forget(key)

    def fail(self, key: str, error: Exception) -> None:
        """A fault of ours must cost one key its state in one rule, and stop nothing."""
        if (old := self.states.get(key)) is None:
            raise error
        with suppress(Exception):
            self.catch_up(key)
        end_incident(old, old.time, "the rule failed", self.outbox)
        self.rule_state.remove(key)
        state = self.rule_state.add(key, old.line)
        state.time, state.listened_ms = max(old.time, 0), old.listened_ms
        self.alerts.trouble(state, FAILED, f"failed, and has started afresh: {error!r}")

    def is_merged(self, state: KeyState) -> bool:
        if self.plan.merged or state.time < (state.merged_until or NEVER):
            return True
        line = self.lines.by_number[state.line]
        return line.time < line.merged_until

    def report_late(self, state: KeyState, reading: Reading, newest: int) -> None:
        behind = newest - reading.time
        late = Late(rule=self.plan.name, key=state.key, time=reading.time, behind_ms=behind)
        self.outbox.outputs.append(late)
        if reading.feed in self.plan.feeds:
            self.outbox.problems.lateness.take(reading, newest)

    def is_superseded(self, state: KeyState, reading: Reading) -> bool:
        """Whether it is of the backlog of an edge that the device has left."""
        return not self.plan.merged and self.lines.superseded(state, reading)

    def describe(self, state: KeyState) -> dict[str, Any]:
        return {"held": self._held.count(state.key), "merged": self.is_merged(state)}

    def apply_older(self, state: KeyState, reading: Reading) -> bool:
        """False if it is late."""
        if not self.is_merged(state):
            return False
        if self.is_superseded(state, reading):
            return not self.plan.keeps_prev and self.apply_superseded(state, reading)
        self.apply(state, replace(reading, time=state.watermark))
        return True

    def listened(self, line: Line, grace: int) -> int:
        return line.listened - grace

    def due(self, state: KeyState) -> int:
        """The listening time at which to `wake` the key."""
        if (deadline := self._next_deadline(state)) < FOREVER:
            return state.listened_ms + deadline - state.time
        return FOREVER if is_firing(state) else state.listened_ms + self._forget_after

    def wake(self, state: KeyState, now: int) -> None:
        self._touched[state.key] = None
        self._run_on(state, state.time + now - state.listened_ms)
        if now - state.listened_ms >= self._forget_after:
            self._forget_if_spent(state)

    def note_edge(self, state: KeyState, time: int, line: int) -> None:
        if line == state.line or self.plan.merged or state.time == NEVER:
            return
        lines = self.lines.by_number
        if lines[line].edge != lines[state.line].edge:
            self._merge(state, time)

    def note_way(self, state: KeyState, reading: Reading, line: int) -> None:
        """An older reading through another relay is like one through another edge."""
        self.note_edge(state, reading.time, line)
        if (
            reading.time < state.time
            and not self.plan.merged
            and self.lines.overtaken(state, reading)
        ):
            self._merge(state, reading.time)

    def _merge(self, state: KeyState, time: int) -> None:
        state.merged_until = until = max(state.time, time) + REVISABLE_MS
        state.quick_until = min(state.quick_until, until)

    def receive(self, state: KeyState, reading: Reading, line: int, listened_ms: int) -> None:
        self.note_way(state, reading, line)
        if not reading.has_true_time:
            self._receive_replaced(state, reading, line, listened_ms)
            return
        recovered = state.adrift is not None and reading.time >= state.watermark
        if recovered:
            self.true_again(state, reading.time)
        if recovered or reading.time > state.time:
            state.time, state.line, state.listened_ms, state.adrift = (
                reading.time,
                line,
                listened_ms,
                None,
            )
            self._admit_or_hold(state, reading)
            return
        # A stamp that is no newer leaves the clock running, or a stuck one would stop every
        # deadline. But a deadline that this reading sets must be counted from its receipt.
        deadline = self._next_deadline(state)
        self._admit_or_hold(state, reading)
        ran_on = line != state.line or listened_ms - state.listened_ms >= STUCK_AFTER_MS
        if ran_on and self._next_deadline(state) < deadline:
            if self.lines.superseded(state, reading):  # Its edge's heartbeats are as old as it is.
                line, listened_ms = (
                    state.line,
                    max(state.listened_ms, self.lines.by_number[state.line].listened),
                )
            state.line, state.listened_ms = line, listened_ms

    def _schedule_wakeups(self) -> None:
        for key in self.rule_state.take_unscheduled():
            if (state := self.states.get(key)) and (due := self.due(state)) < FOREVER:
                self.wakeups.set(key, state.line, due)
            else:
                self.wakeups.cancel(key)

    def _wake_all(self, keys: list[str], now: int) -> None:
        for due, key in sorted((self.due(self.states[key]), key) for key in keys):
            if due > now:
                self.rule_state.unscheduled[key] = None
                continue
            try:
                self.catch_up(key)
                self.wake(self.states[key], now)
            except Exception as error:
                self.fail(key, error)

    def _admit_or_hold(self, state: KeyState, reading: Reading) -> None:
        if not self._wait and not self._held.count(state.key):
            self._admit(state, reading)
            return
        self._held.hold(self.memory.keep(reading))
        self._release(state, max(state.time - self._wait, state.watermark))
        if self._held.count(state.key) > MAX_HELD:
            self._admit(state, self._held.release(state.key))
            problem = f"holds over {MAX_HELD:,} readings for `wait`, and is letting them go early"
            self.alerts.trouble(state, TOO_MANY_HELD, problem)

    def _take_with_care(
        self, state: KeyState | None, reading: Reading, line: int, listened_ms: int
    ) -> None:
        self.catch_up(key := reading.key)
        if self._where and self.plan.where_looks_back:
            verdict = self.memory.sees(state, reading)
            self._where.see(reading, verdict is None)
            if not verdict and not self._wait:
                return
        if state and reading.time - state.time > self._forget_after and reading.has_true_time:
            self._run_on(state, reading.time)
            self._forget_if_spent(state)
        if (state := self.states.get(key)) is None:
            self.begin(state := self.rule_state.add(key, line), reading)
        self._touched[key] = None
        self.receive(state, reading, line, listened_ms)
        state.quick_until = self._no_care_until(state)

    def _no_care_until(self, state: KeyState) -> int:
        if self.is_always_careful:
            return NEVER
        if state.time != state.watermark or state.adrift is not None:
            return NEVER
        until = min(self.quick_until(state), state.time + self._forget_after)
        merged_until = state.merged_until or NEVER
        return min(until, merged_until) if merged_until > state.time else until

    def _moves_on(self, state: KeyState | None, time: int, line: int, listened_ms: int) -> bool:
        """Move the key's clock to a reading, if that is in order and reaches no deadline."""
        if state is None or time >= state.quick_until or time < state.time:
            return False
        if time > state.time:
            if line != state.line:
                if self.minds_line:
                    return False
                self.note_edge(state, time, line)
            state.time = state.watermark = time
            state.line, state.listened_ms = line, listened_ms
        elif line != state.line or listened_ms - state.listened_ms >= STUCK_AFTER_MS:
            return False
        self._touched[state.key] = None
        return True

    def _take_quickly(self, state: KeyState, reading: Reading) -> None:
        self.catch_up(state.key)
        reading = self.memory.recall(state, reading)
        self.memory.remember(state, reading)
        self.quick(state, reading)

    def _admit(self, state: KeyState, reading: Reading) -> None:
        if self.plan.looks_back:
            if not self.memory.sees(state, reading):
                return
            reading = self.memory.recall(state, reading)
        if reading.time >= state.watermark:
            self.advance(state, reading.time)
            state.watermark = reading.time
            self.memory.remember(state, reading)
            self.apply(state, reading)
        elif self.apply_older(state, reading):
            if not self.is_superseded(state, reading):
                self.memory.remember(state, reading)
        else:
            self.report_late(state, reading, state.watermark)

    def _receive_replaced(
        self, state: KeyState, reading: Reading, line: int, listened_ms: int
    ) -> None:
        """Its receipt may be hours ahead of a backlog around it, so a stray one moves no mark."""
        if state.adrift is None:
            state.adrift = reading.time
        had_true_stamp = state.watermark != NEVER or self._held.count(state.key)
        if not had_true_stamp or reading.time - state.adrift >= ADRIFT_AFTER_MS:
            if reading.time > state.time:
                state.time, state.line, state.listened_ms = reading.time, line, listened_ms
            clock = state.time
        else:
            listened = max(listened_ms - state.listened_ms, 0) if line == state.line else 0
            clock = max(min(reading.time, state.time + listened), state.watermark)
        self._run_on(state, clock)
        reading = self.memory.recall(
            state, replace(reading, time=max(reading.time, state.watermark))
        )
        self.memory.remember(state, reading)
        self.apply_replaced(state, reading, clock)

    def _release(self, state: KeyState, until: int) -> None:
        while self._held.earliest(state.key) <= until:
            self._admit(state, self._held.release(state.key))

    def _run_on(self, state: KeyState, clock: int) -> None:
        state.quick_until = NEVER
        self._release(state, clock - self._wait)
        self.idle(state, clock - self._wait)

    def _next_deadline(self, state: KeyState) -> int:
        return min(self.deadline(state), self._held.earliest(state.key)) + self._wait

    def _watch_filter(self, setting: str, filter_: Expression | None) -> FilterBlindness | None:
        if filter_ is None:
            return None
        return FilterBlindness(self.plan, setting, filter_, self.rule_state, self.outbox)

    def _forget_if_spent(self, state: KeyState) -> None:
        if self._next_deadline(state) >= FOREVER and not is_firing(state):
            self.rule_state.remove(state.key)
