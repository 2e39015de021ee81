"""Items in, rows and alerts out. The same items give the same outputs, however they are batched."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from models.compact import compact_type
from models.expressions.scope import Functions
from models.glances import Glances
from models.outputs import WindowRow
from models.problems import Reporter
from models.readings import PACK, Beat, Expect, Item, Meta, Reading, Retire
from models.shares import Changes
from models.topics import MAX_RECORD_BYTES
from rules.description import Description, describe
from rules.inputs import output_as_reading
from rules.journal import ProblemTimeline
from rules.lines import Lines
from rules.outbox import Forward, Output, RuleOutputs
from rules.oversize import within_limit
from rules.plan import RulePlan
from rules.problems import RuleProblems
from rules.restoring import restore
from rules.ruleset import RuleSet, copy_for
from rules.runners.base import Runner, RunnerContext
from rules.runners.common_path import Inlined, Take, fields_read, watching_by, write_take
from rules.runners.fixed import FixedRunner
from rules.runners.gateways import ViaRunner
from rules.runners.sessions import SessionRunner
from rules.runners.silence import SilenceRunner
from rules.runners.simple import ChangedRunner, PatternRunner, WhenRunner
from rules.runners.sliding import SlidingRunner
from rules.state import FOREVER, NEVER
from rules.tables import RuleGroup

__all__ = ["Engine", "Forward", "Output"]

_Input = str | tuple[str, str]  # A feed, or a feed and the group that its copies are for.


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
    ) -> None:
        """With `owns` it is one partition's, and without it the whole fleet's.

        Its problems are held under `scope`. A Reporter is told of those at each `changes`.
        """
        self._owns = owns
        self._max_piece_bytes = max_piece_bytes
        if isinstance(reporter, ProblemTimeline):
            self._problems = RuleProblems(reporter.reporter, scope, reporter.record)
        else:
            self._problems = RuleProblems(reporter or Reporter(), scope, None)
        plans = ruleset.plans.values()
        expecting = {plan.name: ruleset.sources_of(plan) for plan in plans if plan.rule.expect}
        self._outbox = RuleOutputs(listening == "beats", self._problems)
        self._lines = Lines(ruleset.schedules, expecting)
        self._tables: dict[str, RuleGroup] = {}
        self._runners: list[Runner] = []  # Each after those that feed it.
        self._stale: Changes = []
        self._next_sweep = NEVER
        self._by_rule: dict[str, Runner] = {}
        self._stored_for: dict[_Input, list[Inlined]] = {}  # Those that take it as it comes.
        # By feed or rule, and by what it makes: those for which copies are made here.
        self._copied_for: dict[tuple[str, type], dict[str, tuple[RulePlan, list[Take]]]] = {}
        self._watching_by: dict[tuple[str, type], list[Take]] = {}  # Likewise, for other rules.
        for plan in plans:
            self._add(plan)
        self._regrouped_feeds = {name for name, makes in self._copied_for if makes is Reading}
        self._takes = {Reading: self._write_takes(ruleset.functions)}
        self.unpack: Callable[[bytes], list[Item]] = PACK.decode  # As little as `take` needs.
        parts = [part for parts in self._stored_for.values() for part in parts]
        fields = sorted(fields_read(parts))
        selective = all(part.selective for part in parts) and not self._regrouped_feeds
        if self._outbox.live and selective and (data := compact_type(fields)):
            glances = Glances(data)
            self._takes[glances.type] = self._write_takes(ruleset.functions, fields)
            self.unpack = glances.unpack

    def take(self, items: Sequence[Item], lag_ms: int = 0) -> list[Output]:
        """`lag_ms` is how far these are ahead of other edges' items that are yet to come."""
        outbox, by_type, regrouped = self._outbox, self._takes, self._regrouped_feeds
        live, to_feed = outbox.live, outbox.to_feed
        edge = source = line = None
        self._feed_rules()
        item: Any
        for item in items:
            outbox.cause = item
            if (takes := by_type.get(type(item))) is None:
                self._take_notice(item, lag_ms)
                continue
            meta = item.meta
            if line is None or meta.edge != edge or meta.source != source:
                edge, source = meta.edge, meta.source
                line = self._lines.of(meta) if live else self._lines.get(edge, source)
            listened_ms = line.listened + meta.listened if live else 0
            if take := takes.get(item.feed if item.group is None else (item.feed, item.group)):
                take(item, line.number, listened_ms)
            if regrouped and item.group is None and item.feed in regrouped:
                self._copy(item, Reading, line.number, listened_ms)
            if to_feed:
                self._feed_rules()
        return self._taken()

    def finish(self, until: int) -> list[Output]:
        """Close every window and pass every pattern's deadline. The rest runs on to `until`."""
        outputs = self.take([])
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
        return describe(runner, runner.states[key]) if key in runner.states else None

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        """What an edit of the config has ended comes out of the next `take`."""
        self._stale = restore(pieces, self._tables, self._runners, self._lines, self._outbox)

    def changes(self) -> Changes:
        changes, self._stale = [*self._stale, *self._lines.changes()], []
        for table in self._tables.values():
            changes += table.changes()
        self._problems.report()
        return within_limit(changes, self._max_piece_bytes, self._problems.reporter)

    def _add(self, plan: RulePlan) -> None:
        table = self._tables.setdefault(plan.table, RuleGroup(plan.table))
        shared = RunnerContext(self._lines, self._outbox)
        runner = self._by_rule[plan.name] = _runner(plan)(plan, table.column(plan.column), shared)
        self._runners += [runner, runner.gateways] if isinstance(runner, ViaRunner) else [runner]
        part = runner.part_of_take()
        for each in plan.inputs:
            group = plan.group or ""
            if runner.by and each.makes is Reading:
                self._stored_for.setdefault(each.name, []).append(watching_by(plan, runner.by))
            elif runner.by:
                watch = write_take([watching_by(plan, runner.by)], plan.scope.functions)
                self._watching_by.setdefault((each.name, each.makes), []).append(watch)
            if each.makes is Reading and not group:
                self._stored_for.setdefault(each.name, []).append(part)
                continue
            if each.makes is not Reading:
                self._outbox.feeding_rules.add(each.name)
                group = _forwarded_as(plan, each.makes)
            if self._owns:
                self._stored_for.setdefault((each.name, group), []).append(part)
            if each.makes is not Reading or not self._owns:
                groups = self._copied_for.setdefault((each.name, each.makes), {})
                groups.setdefault(group, (plan, []))[1].append(
                    write_take([part], plan.scope.functions)
                )

    def _write_takes(
        self, functions: Functions, glanced: Sequence[str] | None = None
    ) -> dict[_Input, Take]:
        return {
            input_: write_take(parts, functions, glanced)
            for input_, parts in self._stored_for.items()
        }

    def _take_notice(self, item: Item, lag_ms: int) -> None:
        if isinstance(item, Beat):
            if self._outbox.live:
                self._beat(item, lag_ms)
            return
        for runner in self._runners:
            if isinstance(item, Retire) and (item.feed is None or item.feed in runner.plan.feeds):
                runner.retire(item.key, item.time)
            elif isinstance(item, Expect) and item.lookup == runner.plan.rule.expect:
                assert isinstance(runner, SilenceRunner)
                runner.expect(item, self._owns or (lambda _: True))
            self._feed_rules()

    def _beat(self, beat: Beat, lag_ms: int) -> None:
        if lines := self._lines.beat(beat):
            for runner in self._runners:
                runner.beat(lines, beat.interval, lag_ms)
                if self._outbox.to_feed:
                    self._feed_rules()
        self._expire(beat.time - lag_ms)

    def _expire(self, now: int) -> None:
        self._problems.expire(now)
        if now >= self._next_sweep:
            watched = (each for runner in self._runners for each in runner.watched)
            self._next_sweep = min((each.expire(now) for each in watched), default=FOREVER)

    def _feed_rules(self) -> None:
        waiting = self._outbox.to_feed
        for output, number in waiting:  # It grows as the rules that are fed make more.
            line, now = self._lines.by_number[number], self._outbox.now()
            known, cause = _time(output) if now is None else now, self._outbox.cause
            meta = Meta(line.edge, line.source, known, known)
            if isinstance(cause, Reading) and cause.meta.source == line.source:
                meta.listened = cause.meta.listened if self._outbox.live else 0
            listened_ms = line.listened + meta.listened
            reading = output_as_reading(output, meta)
            for watch in self._watching_by.get((output.rule, type(output)), ()):
                watch(reading, number, listened_ms)
            self._copy(reading, type(output), number, listened_ms)
        waiting.clear()

    def _copy(self, reading: Reading, makes: type, line: int, listened_ms: int) -> None:
        for group, (plan, takers) in self._copied_for.get((reading.feed, makes), {}).items():
            if (copy := copy_for(plan, reading)) is None:
                continue
            text = plan.partition_text(copy.key)
            if self._owns and not self._owns(text):
                self._outbox.outputs.append(Forward(text, replace(copy, group=group)))
                continue
            for take in takers:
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
    return {"when": WhenRunner, "changed": ChangedRunner, "pattern": PatternRunner}[plan.kind]


def _forwarded_as(plan: RulePlan, makes: type) -> str:
    """One rule may feed its rows to some rules and its alerts to others."""
    return f"{makes.__name__} {plan.group or ''}"


def _time(output: Output) -> int:
    if isinstance(output, Forward):
        return output.reading.time
    return output.end if isinstance(output, WindowRow) else output.time
