"""Packs in, rows and alerts out. The same items give the same outputs, however they are batched."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Literal
from weakref import WeakSet

from msgspec.structs import replace

from models.blocks import Block
from models.expressions import Names
from models.outputs import WindowRow
from models.packs import Pack
from models.problems import Reporter
from models.readings import Beat, Expect, Item, Meta, Reading, Retire
from models.shares import Changes
from models.topics import MAX_RECORD_BYTES
from rules import pieces
from rules.description import Description, describe
from rules.inputs import output_as_reading
from rules.journal import ProblemTimeline
from rules.lines import Lines
from rules.moving import KeyMover
from rules.outbox import Forward, Output, RuleOutputs
from rules.oversize import within_limit
from rules.plan import RulePlan
from rules.problems import RuleProblems
from rules.restoring import load, restore
from rules.ruleset import RuleSet, copy_for
from rules.runners.base import Runner, RunnerContext
from rules.runners.fixed import FixedRunner
from rules.runners.fronts import Fronts
from rules.runners.gateways import ViaRunner
from rules.runners.sessions import SessionRunner
from rules.runners.silence import SilenceRunner
from rules.runners.simple import ChangedRunner, PatternRunner, WhenRunner
from rules.runners.sliding import SlidingRunner
from rules.runners.takes import Loop, TakeOne, Taker, Team, take_one
from rules.runners.unusual import UnusualRunner
from rules.saved import Saved
from rules.state import FOREVER, NEVER, KeyState, Line
from rules.tables import RuleGroup

__all__ = ["Engine", "Forward", "Output"]

_TIDY_AFTER_ITEMS = 100_000
# A rule keeps a block for a key's unread reading, so many keys would keep all until a commit.
_MOST_KEPT_READINGS = 5_000
_COUNT_KEPT_AFTER_ITEMS = 1_000

_Input = tuple[str, str | None]  # A feed or rule, and the group that these copies are for.


class Engine:
    """Runs a set of rules over an ordered stream of readings, and holds their state by key."""

    def __init__(
        self,
        ruleset: RuleSet,
        *,
        owns: Callable[[str], bool] | None = None,
        listening: Literal["beats", "stamps"] = "beats",
        reporter: Reporter | ProblemTimeline | None = None,
        scope: str = "rules",
        max_piece_bytes: int = MAX_RECORD_BYTES,
        rows_of: Container[str] | None = None,
        paused: Collection[str] = (),
        whole_from: Mapping[str, int] | None = None,
    ) -> None:
        """With `owns` it is one partition's, and without it the whole fleet's.

        Its problems are held under `scope`. A Reporter is told of those at each `changes`.
        With `rows_of`, it gives out the window rows of only those rules.
        The `paused` rules do not run, and their stored state is kept as it is.
        `whole_from` says, by rule, from when it has had every reading.
        """
        self._ruleset, self._owns = ruleset, owns
        self._max_piece_bytes = max_piece_bytes
        if isinstance(reporter, ProblemTimeline):
            self._problems = RuleProblems(reporter.reporter, scope, reporter.record)
        else:
            self._problems = RuleProblems(reporter or Reporter(), scope, None)
        plans = ruleset.plans.values()
        expecting = {plan.id: ruleset.sources_of(plan) for plan in plans if plan.rule.expect}
        feeding = {each.name for plan in plans for each in plan.inputs if each.makes is not Reading}
        self._outbox = RuleOutputs(listening == "beats", self._problems, feeding, rows_of)
        self.lines = Lines(ruleset.schedules, expecting, ruleset.identities.renamed["source"])
        self._tables: dict[str, RuleGroup] = {}
        self._stale: dict[bytes, bytes | None] = {}  # Changes that no table knows of.
        self._untidy = 0  # Items taken since the last `changes`.
        self._kept: WeakSet[Block] = WeakSet()  # Those that rules took, while they are in memory.
        self._uncounted = 0  # Items taken since their readings were last counted.
        # By line, the earliest wakeup in any rule. None while some may be yet to be scheduled.
        self._first_due: dict[int, int] | None = None
        self._paused_ids = {ruleset.plans[name].id for name in paused}
        self.paused = Saved()
        self._by_rule: dict[str, Runner] = {}
        self._runners: list[Runner] = []  # Each after those that feed it.
        self._start(plan.name for plan in plans if plan.name not in paused)
        for name, time in (whole_from or {}).items():
            self._by_rule[name].whole_from = time

    def take(self, items: Pack | Iterable[Item], lag_ms: int = 0) -> list[Output]:
        """`lag_ms` is how far these are ahead of other edges' items that are yet to come."""
        pack = items if isinstance(items, Pack) else Pack.of(items)
        return list(chain.from_iterable(self.take_in_turns(pack, len(pack), lag_ms)))

    def take_in_turns(self, pack: Pack, readings: int, lag_ms: int = 0) -> Iterator[list[Output]]:
        """The same, with a pause after about so many readings at most."""
        if not self._owns:
            own = pack.of_feeds().blocks
            pack = Pack(own + [copy for copy, _ in self._ruleset.regroup(own)], pack.notices)
        self._feed_rules()
        self._limit_kept()
        self._untidy += (size := len(pack))
        self._uncounted += size
        for block, taken in pack.runs(self._rows_of, readings):
            if block is None:
                self._take_notice(taken, lag_ms)
            else:
                self._first_due = None
                self._loops[block.feed, block.group].take(taken, block.reading, block.record)
                yield self._taken()
        yield self._taken()

    def finish(self, until: int) -> list[Output]:
        """Close every window and pass every pattern's deadline. The rest runs on to `until`."""
        outputs, self._first_due = self.take([]), None
        for runner in self._runners:
            runner.finish(until)
            self._outbox.outputs.sort(key=_time)
            self._outbox.to_feed.sort(key=lambda pair: _time(pair[0]))
            self._feed_rules()
            outputs += self._taken()
        self._expire(until)
        return outputs

    def blind(self, rule: str, key: str) -> list[tuple[str, int]]:
        """The conditions of one rule that stay None for a key, and since when each has."""
        return [found for each in self._by_rule[rule].watched if (found := each.blind_since(key))]

    def describe(self, rule: str, key: str) -> Description | None:
        """A key's present state in one rule, or None if the rule knows nothing of it."""
        runner = self._by_rule[rule]
        runner.catch_up(key)
        return describe(runner, runner.states[key]) if key in runner.states else None

    def restore(self, stored: Mapping[bytes, bytes]) -> None:
        """What an edit of the config has ended comes out of the next `take`."""
        renamed = self._ruleset.identities.renamed
        inputs = renamed["rule"] | renamed["feed"]
        stale, self.paused = restore(
            stored, self._tables, self._runners, self._paused_ids, self.lines, self._outbox, inputs
        )
        self._stale = dict.fromkeys(stale)

    def changes(self) -> Changes:
        self._before_saving()
        changes, self._stale = [*self._stale.items(), *self.lines.changes()], {}
        for table in self._tables.values():
            changes += table.changes()
        self._problems.report()
        return within_limit(changes, self._max_piece_bytes, self._problems.reporter)

    def tidy(self, *, now: bool = False) -> Changes:
        """For an engine that is never stored, in place of `changes`. Call it after every pack.

        Now and then it lets go of the blocks and the forgotten keys that a commit would, and gives
        the changes to the pages.
        """
        if not now and self._untidy <= _TIDY_AFTER_ITEMS:
            return []
        self._before_saving()
        return [change for table in self._tables.values() for change in table.page_changes()]

    def runners_of(self, rule: str) -> list[Runner]:
        """Its runner, and with `via` its gateways'. Call `reconsider` after changing a state."""
        self._before_saving()
        runner = self._by_rule[rule]
        return [runner, runner.gateways] if isinstance(runner, ViaRunner) else [runner]

    def newest_rows(self, rule: str) -> list[WindowRow]:
        """Each key's, in a `sliding` or `last` window. A paused rule has none."""
        states = self.runners_of(rule)[0].states.values() if rule in self._by_rule else ()
        return [replace(row, rule=rule) for it in states if (row := it.windows and it.windows.row)]

    def states(self) -> list[KeyState]:
        return [state for runner in self._runners for state in runner.states.values()]

    def reconsider(self) -> None:
        """Work out afresh when each key is next due."""
        self._wire()
        for runner in self._runners:
            runner.rule_state.unscheduled |= dict.fromkeys(runner.states)
            for state in runner.states.values():
                state.quick_until = NEVER

    def load(self, saved: Saved) -> None:
        """Take keys over from an engine that has had the same heartbeats."""
        self._before_saving()
        mover, ids = KeyMover(saved.lines, self.lines), set()
        for state in saved.states:
            mover.move(state)
            ids.add(pieces.rule_id(state.rule))
        ids.update(pieces.page_owner(name)[0] for name in saved.pages)
        load(saved, [each for each in self._runners if each.plan.id in ids], self._outbox)
        self._first_due = None

    def resume(self, whole_from: Mapping[str, int], saved: Saved) -> None:
        """Run these paused rules from now on, with this state in place of what they had."""
        self._drop_paused({self._ruleset.plans[name].id for name in whole_from})
        self._stale |= saved.pages
        self._start(whole_from)
        self.load(saved)
        for name, time in whole_from.items():
            for runner in self.runners_of(name):
                runner.whole_from = time
                runner.rule_state.table.touched |= dict.fromkeys(runner.states)
        self._problems.changed(0)

    def store_paused(self, names: Iterable[str], saved: Saved) -> None:
        """Give paused rules a copy of this state in place of what they had. They stay paused."""
        plans = {plan.id: plan for plan in map(self._ruleset.plans.__getitem__, names)}
        self._drop_paused(plans.keys())
        self._stale |= saved.pages
        self.paused.pages |= saved.pages
        mover = KeyMover(saved.lines, self.lines)
        for state in pieces.KEY_STATES.decode(pieces.KEY_STATES.encode(saved.states)):
            mover.move(state)
            name = plans[pieces.rule_id(state.rule)].table
            if (table := self._tables.get(name)) is None:
                table = self._tables[name] = RuleGroup(name)
            table.rule_state(state.rule).states[state.key] = state
            table.touched[state.key] = None
            self.paused.states.append(state)

    def _drop_paused(self, ids: Container[str]) -> None:
        for table in self._tables.values():
            table.clear(lambda rule: pieces.rule_id(rule) in ids)
        self._stale |= dict.fromkeys(self.paused.of(ids).pages)
        self.paused = self.paused.only(lambda id_, _: id_ not in ids)

    def _limit_kept(self) -> None:
        if self._uncounted > _COUNT_KEPT_AFTER_ITEMS:
            self._uncounted = 0
            if sum(map(len, self._kept)) > _MOST_KEPT_READINGS:
                self._kept.clear()
                for runner in self._runners:
                    runner.release_blocks()

    def _before_saving(self) -> None:
        self._untidy = 0
        for runner in self._runners:
            runner.before_saving()

    def _start(self, names: Iterable[str]) -> None:
        shared = RunnerContext(self.lines, self._outbox)
        for plan in map(self._ruleset.plans.__getitem__, names):
            table = self._tables.setdefault(plan.table, RuleGroup(plan.table))
            rule_state = table.rule_state(plan.state_name)
            self._by_rule[plan.name] = _runner(plan)(plan, rule_state, shared)
        self._wire()

    def _wire(self) -> None:
        """Write the loops that give each input's readings to the rules that are running."""
        self._before_saving()
        self._runners = []
        self._next_sweep = NEVER
        self._first_due = None
        self._teams: dict[object, Team] = {}
        self._takers: dict[_Input, list[Taker]] = {}
        # By rule, and by what it makes: the rules that it feeds, in their groups.
        self._fed_by: dict[tuple[str, type], dict[str, tuple[RulePlan, list[TakeOne]]]] = {}
        self._watching_by: dict[tuple[str, type], list[TakeOne]] = {}
        for plan in self._ruleset.plans.values():
            # Other partitions need what is forwarded to a rule, even while it is paused here.
            for each in (each for each in plan.inputs if each.makes is not Reading):
                fed = self._fed_by.setdefault((each.name, each.makes), {})
                fed.setdefault(plan.forwarded_as(each.makes), (plan, []))
            if runner := self._by_rule.get(plan.name):
                self._add(plan, runner)
        functions = self._ruleset.functions
        self._loops = {
            input_: Loop([*takers, self._feeding], functions, self.lines, self._outbox)
            for input_, takers in self._takers.items()
        }

    def _add(self, plan: RulePlan, runner: Runner) -> None:
        self._runners += [runner, runner.gateways] if isinstance(runner, ViaRunner) else [runner]
        functions = self._ruleset.functions
        is_alone = runner.is_always_careful or plan.upstream
        hours = plan.taking_hours and plan.hours_name
        kind = plan.table, plan.rule.where, hours, plan.name if is_alone else None
        if is_new := kind not in self._teams:
            self._teams[kind] = Team(plan, Fronts(runner.rule_state.table.touched))
        team = self._teams[kind]
        team.add(runner)
        for each in plan.inputs:
            if each.makes is Reading:
                if runner.by:
                    self._takers.setdefault((each.name, None), []).append(runner.watching_by)
                if is_new:
                    self._takers.setdefault((each.name, plan.group), []).append(team.taking)
                continue
            made, group = (each.name, each.makes), plan.forwarded_as(each.makes)
            if runner.by:
                watch = take_one(runner.watching_by, functions)
                self._watching_by.setdefault(made, []).append(watch)
            if self._owns:
                self._takers.setdefault((each.name, group), []).append(team.taking)
            self._fed_by[made][group][1].append(take_one(team.taking, functions))

    def _feeding(self, names: Names) -> list[str]:
        """The end of every loop: what a reading has made goes on before the next is taken."""
        waiting, feed = names.of(self._outbox.to_feed, "to_feed"), names.of(self._feed_rules)
        return [f"if {waiting}: {feed}()"] if self._fed_by else []

    def _rows_of(self, block: Block) -> Iterator[Any] | None:
        if (loop := self._loops.get((block.feed, block.group))) is None:
            return None
        self._kept.add(block)
        return loop.rows(block)

    def _take_notice(self, item: Any, lag_ms: int) -> None:
        self._outbox.cause = item
        if isinstance(item, Beat):
            if self._outbox.live:
                self._beat(item, lag_ms)
            return
        self._first_due = None
        for runner in self._runners:
            if isinstance(item, Retire) and item.applies_to(runner.plan.feeds):
                runner.retire(item.key, item.time)
            elif isinstance(item, Expect) and item.lookup == runner.plan.rule.expect:
                assert isinstance(runner, SilenceRunner)
                runner.expect(item, self._owns or (lambda _: True))
            self._feed_rules()

    def _beat(self, beat: Beat, lag_ms: int) -> None:
        if (lines := self.lines.beat(beat)) and not all(map(self._is_quiet, lines)):
            self._first_due = {}
            for runner in self._runners:
                if runner.beat(lines, beat.interval, lag_ms):
                    self._first_due = None
                if self._outbox.to_feed:
                    self._feed_rules()
        self._expire(beat.time - lag_ms)

    def _is_quiet(self, line: Line) -> bool:
        """Whether no rule could have anything to do. An idle fleet's Beats then cost no more."""
        if (first_due := self._first_due) is None:
            return False
        if line.number not in first_due:
            first_due[line.number] = min(
                (each.wakeups.earliest(line.number) for each in self._runners), default=FOREVER
            )
        return line.listened < first_due[line.number]

    def _expire(self, now: int) -> None:
        self._problems.expire(now)
        if now >= self._next_sweep:
            watched = (each for runner in self._runners for each in runner.watched)
            self._next_sweep = min((each.expire(now) for each in watched), default=FOREVER)

    def _feed_rules(self) -> None:
        waiting = self._outbox.to_feed
        for output, number in waiting:  # It grows as the rules that are fed make more.
            line, now = self.lines.by_number[number], self._outbox.now()
            known, cause = _time(output) if now is None else now, self._outbox.cause
            meta = Meta(line.edge, line.source, known, known)
            if isinstance(cause, Reading) and cause.meta.source == line.source:
                meta.listened = cause.meta.listened if self._outbox.live else 0
            listened_ms = line.listened + meta.listened
            reading = output_as_reading(output, meta)
            for watch in self._watching_by.get((output.rule, type(output)), ()):
                watch(reading, number, listened_ms)
            self._feed(reading, type(output), number, listened_ms)
        waiting.clear()

    def _feed(self, reading: Reading, makes: type, line: int, listened_ms: int) -> None:
        for group, (plan, takes) in self._fed_by.get((reading.feed, makes), {}).items():
            if (copy := copy_for(plan, reading)) is None:
                continue
            text = plan.partition_text(copy.key)
            if self._owns and not self._owns(text):
                self._outbox.outputs.append(Forward(text, replace(copy, group=group)))
                continue
            for take in takes:
                take(copy, line, listened_ms)

    def _taken(self) -> list[Output]:
        outputs, self._outbox.outputs, self._outbox.cause = self._outbox.outputs, [], None
        return outputs


def _runner(plan: RulePlan) -> type[Runner]:
    if window := plan.rule.window:
        if window.session:
            return SessionRunner
        return SlidingRunner if window.sliding or window.last else FixedRunner
    if plan.kind == "silent_for":
        return ViaRunner if plan.via else SilenceRunner
    if plan.kind == "unusual":
        return UnusualRunner
    return {"when": WhenRunner, "changed": ChangedRunner, "pattern": PatternRunner}[plan.kind]


def _time(output: Output) -> int:
    if isinstance(output, Forward):
        return output.reading.time
    return output.end if isinstance(output, WindowRow) else output.time
