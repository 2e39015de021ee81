"""Engines that are given history in place of live input."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from agents.route.reference import HISTORY_VALUES
from agents.route.writer_schemas import SchemaFinder
from agents.runtime.placement import placement
from app.history.raw import Entry
from app.history.streams import PackRecord
from app.history.versions import with_rules
from app.project import Project
from clients.kafka import partition_of
from clients.lookups import load_lookup
from clients.web_answers import WebAnswers
from feeds.clocks.steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.enrich.references import References
from feeds.intake.shipments import Run
from feeds.memory.unique import Seen
from feeds.messages import MessageBuffer
from feeds.plans.conforming import Conformer
from feeds.router import Router
from models.columns import values_of
from models.outputs import Alert, Dead, Late, Output, WindowRow
from models.packs import Pack
from models.problems import BUILT_IN_RULES
from models.readings import Expect, Item, Reading
from models.shares import applied
from models.stored_packs import PACK
from rules.engine import Engine, Forward
from rules.journal import ProblemTimeline
from rules.ruleset import RuleSet
from rules.sequencer import Sequencer
from rules.splitting import split_state

Results = list[Output | Reading]

_SAVE_AFTER_ITEMS = 100_000
_GATHERED = 1000  # Messages and notices.


@dataclass(frozen=True, slots=True)
class Trial:
    """A config to run over history, and which of its rules' outputs are wanted."""

    project: Project
    rules: Collection[str]  # Those whose outputs are wanted.
    with_readings: bool = False
    with_rows: bool = True

    @property
    def rows_of(self) -> Collection[str]:
        return self.rules if self.with_rows else ()

    def compile(self, names: Collection[str]) -> RuleSet:
        return with_rules(self.project, self.project.config, names).rules

    def new_journal(self) -> ProblemTimeline:
        return ProblemTimeline(self.project.config.problems.after)

    def built_in_alerts(self, journal: ProblemTimeline) -> Results:
        return [alert for alert in journal.alerts() if self.wants(alert)]

    def wants(self, output: Alert | WindowRow | Late) -> bool:
        """Nothing from, or about, the rules that run only to feed others."""
        if isinstance(output, Alert) and output.rule in BUILT_IN_RULES:
            return "rule" not in output.values or output.values["rule"] in self.rules
        return output.rule in self.rules

    async def references(self) -> References:
        """With the lookups as they are now."""
        references = References(self.project.feeds, HISTORY_VALUES)
        for name in sorted(self.project.feeds.lookups_used):
            references.set_lookup(name, await load_lookup(name, self.project.config.lookups[name]))
        return references

    async def expected_keys(self, lookups: Collection[str]) -> dict[str, list[str]]:
        known = self.project.config.lookups
        return {name: list((await load_lookup(name, known[name])).rows) for name in lookups}


def partition_engine(
    rules: RuleSet,
    partition: int,
    partitions: int,
    journal: ProblemTimeline | None = None,
    rows_of: Collection[str] | None = None,
) -> Engine:
    return Engine(
        rules,
        owns=lambda text: partition_of(text.encode(), partitions) == partition,
        reporter=journal,
        scope=f"rules/{partition}",
        rows_of=rows_of,
    )


class _Judge:
    """An engine whose state is not in Kafka. `expected` is given to it before anything else."""

    def __init__(
        self,
        engine: Engine,
        journal: ProblemTimeline,
        wanted: Collection[str],
        expected: dict[str, list[str]],
    ) -> None:
        self._engine, self._wanted, self.expected = engine, wanted, expected
        self._journal = journal
        self._saved: dict[bytes, bytes] | None = None
        self._unsaved = 0

    def begin_with(self, pieces: dict[bytes, bytes], is_to_be_saved: bool) -> None:
        if pieces:
            self._engine.restore(pieces)
        self._saved = pieces if is_to_be_saved else None

    def saved(self) -> dict[bytes, bytes]:
        assert self._saved is not None
        self._unsaved = 0
        return applied(self._saved, self._engine.changes())

    def finish(self) -> Results:
        return self._wanted_of(self._engine.finish(self._journal.until))

    def take(self, items: Pack, lag_ms: int = 0) -> Results:
        if not items:
            return []
        if self.expected:
            first = next(iter(items))
            time = first.meta.received if isinstance(first, Reading) else first.time
            self._engine.take([Expect(name, time, keys) for name, keys in self.expected.items()])
            self.expected = {}
        outputs = self._engine.take(items, lag_ms)
        self._journal.until = max(self._journal.until, items.last_time())
        self._unsaved += len(items)
        if self._saved is None:
            self._engine.tidy()
        elif self._unsaved > _SAVE_AFTER_ITEMS:
            self.saved()
        return self._wanted_of(outputs)

    def _wanted_of(self, outputs: Iterable[Alert | WindowRow | Late | Forward]) -> Results:
        """What was forwarded at the time is stored in its partition already."""
        return [o for o in outputs if not isinstance(o, Forward) and o.rule in self._wanted]


class StoredTrial:
    """Runs a trial over stored readings.

    It has one engine for each partition, as in a worker, and one for the `regrouped` rules.
    """

    def __init__(
        self,
        trial: Trial,
        regrouped: Collection[str],
        counts: Sequence[int],
        expected: dict[str, list[str]],
        conformer: Conformer,
    ) -> None:
        """`counts` are those that the partitions have in turn."""
        self._conformer = conformer
        self._shown_feeds = trial.project.config.feeds if trial.with_readings else {}
        moved = {name for name in trial.rules if name in regrouped}
        placed = set(trial.rules) - moved
        placed_rules, moved_rules = trial.compile(placed), trial.compile(moved)
        self.regrouped_feeds = moved_rules.feeds_used
        journal = self.journal = trial.new_journal()
        fleet = Engine(moved_rules, reporter=journal, rows_of=trial.rows_of)
        self._fleet = _Judge(fleet, journal, moved, expected) if moved else None
        self._placed, self._placed_rules, self._rows_of = placed, placed_rules, trial.rows_of
        self._last_count = counts[-1]
        self._partitions: dict[int, tuple[Sequencer, _Judge]] = {}
        self._start_engines([{} for _ in range(counts[0])] if placed else [], expected)

    def repartition(self, count: int) -> Results:
        """As `headwater repartition` did, if there are fewer."""
        results: Results = []
        if 0 < len(self._partitions) < count:
            for number, (order, judge) in self._partitions.items():
                for stored, offset, lag_ms in order.release(everything=True):
                    items = self._conformer.pack(PACK.decode(stored), number, offset)
                    results += judge.take(items, lag_ms)
            judges = [judge for _, judge in self._partitions.values()]
            plans, before = self._placed_rules.plans.values(), [it.saved() for it in judges]
            split = split_state(plans, before, count, placement(count).__getitem__)
            self._start_engines(split, next((it.expected for it in judges if it.expected), {}))
        return results

    def _start_engines(
        self, saved: Sequence[dict[bytes, bytes]], expected: dict[str, list[str]]
    ) -> None:
        count, journal = len(saved), self.journal
        for number, pieces in enumerate(saved):
            engine = partition_engine(self._placed_rules, number, count, journal, self._rows_of)
            judge = _Judge(engine, journal, self._placed, expected)
            judge.begin_with(pieces, is_to_be_saved=count != self._last_count)
            self._partitions[number] = Sequencer(), judge

    def conformed(self, items: Pack, record: PackRecord, offset: int | None = None) -> Pack:
        return self._conformer.pack(
            items, record.partition, record.offset if offset is None else offset
        )

    def take(self, pack: PackRecord, arrived: Sequence[Item]) -> Results:
        results: Results = []
        own = self.conformed(pack.items, pack)
        if self._shown_feeds:
            results += own.readings(self._shown_feeds)
        if pack.partition in self._partitions:
            order, judge = self._partitions[pack.partition]
            for stored, offset, lag_ms in order.take(pack.key, pack.stored, pack.offset):
                items = (
                    own
                    if offset == pack.offset
                    else self.conformed(PACK.decode(stored), pack, offset)
                )
                results += judge.take(items, lag_ms)
        return results + self.take_arrived(arrived)

    def take_arrived(self, arrived: Sequence[Item]) -> Results:
        return self._fleet.take(Pack.of(arrived)) if self._fleet else []


class RawTrial:
    """Runs a trial over raw messages: feeds as well as rules, with the lookups as they are now."""

    def __init__(
        self,
        trial: Trial,
        references: References,
        expected: dict[str, list[str]],
        only: Collection[str] | None = None,
    ) -> None:
        feeds = trial.project.feeds
        self._shown_feeds = feeds.plans if trial.with_readings else {}
        clocks = ClockSteps(feeds, many_partitions=True)
        router = Router(feeds, references, only=only)
        self._engine, self._inbox = RouteEngine(router, Seen(), clocks), MessageBuffer()
        self._answers, self._schemas = WebAnswers(feeds, references), SchemaFinder(feeds)
        self._references, self.births = references, self._engine.seen.births
        self.keys = self._engine.seen.keys
        self._unread = {
            name
            for name, source in trial.project.config.sources.items()
            if source.type == "kafka" and not feeds.by_source.get(name)
        }
        self.journal = trial.new_journal()
        engine = Engine(trial.compile(trial.rules), reporter=self.journal, rows_of=trial.rows_of)
        self._judge = _Judge(engine, self.journal, trial.rules, expected)

    @classmethod
    async def load(
        cls, trial: Trial, references: References, only: Collection[str] | None = None
    ) -> Self:
        """With `only`, no other feed gives readings."""
        expected = await trial.expected_keys(trial.compile(trial.rules).expected_lookups)
        return cls(trial, references, expected, only)

    async def take(self, entry: Entry) -> Results:
        """Its results may come later, at the latest from `take_gathered`."""
        if isinstance(entry, Dead):
            return [*await self.take_gathered(), entry]
        if not isinstance(entry, Run):
            self._inbox.add_notice(entry)
        elif entry.source not in self._unread:
            self._inbox.add(entry.messages)
        return await self.take_gathered() if len(self._inbox) >= _GATHERED else []

    async def take_gathered(self) -> Results:
        messages, results = self._inbox.take(), Results()
        await self._schemas.prepare(messages)
        await self._answers.prepare(self._engine.router, messages, seen=self._engine.seen)
        for routed in self._engine.take(messages):
            results += [*routed.dead, *self._pass_on(routed.pack)]
        return results

    async def finish(self) -> Results:
        """What is still held at the end of the range."""
        return await self.take_gathered() + self._pass_on(self._engine.clocks.finish())

    def open_rows(self) -> Results:
        """After `finish`, the rows of the windows that have yet to be sent."""
        return self._judge.finish()

    def _pass_on(self, pack: Pack) -> Results:
        for block in (each for each in pack.blocks if any(values_of(each.meta["shifted_by"]))):
            for shifted in (each for each in block.readings() if each.meta.shifted_by):
                self._references.add(shifted)
        return [*pack.readings(self._shown_feeds), *self._judge.take(pack)]
