"""Runs a range of history through one or more sets of rules, reading it once."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import product

from msgspec import structs

from app.analysis.scouting import Scout, scouts
from app.changes.deployments import config_then, in_force
from app.changes.partitioning import read_partitioning
from app.history.births import recall_births
from app.history.extents import Extent, locate, offsets_text, preceding, within
from app.history.held import recall_held
from app.history.identified import identified
from app.history.ranges import Offsets, Passage
from app.history.raw import RawHistory, raw_topics
from app.history.streams import first_written, packs
from app.history.trials import RawTrial, Results, StoredTrial, Trial
from app.history.versions import definition
from app.output.progress import Progress
from clients.kafka import existing_topics
from feeds.enrich.references import References
from feeds.memory.held_before import HeldBefore
from feeds.plans.conforming import Conformer
from models.config import Config
from models.faults import ConfigError
from models.history import Deployment
from models.layout import Era
from models.times import format_time, now_ms
from models.topics import Topics
from rules.arrivals import Arrivals
from rules.rebuilding.placement import served_since

Outcome = tuple[int, Results]  # The trial's number, and what it made.

_UNSURE_WITHOUT_STATE = {
    "when": "incidents that began earlier",
    "window": "windows and incidents that began earlier",
    "pattern": "matches that began earlier, or overlap one that did",
    "changed": "each key's first change",
    "unusual": "all that rests on what was learned earlier",
    "silent_for": "keys that were last heard earlier",
}


class Rerun:
    """Runs some trials over one range of history.

    The first trial's config says where the history is.
    """

    def __init__(self, trials: Sequence[Trial], passage: Passage, progress: Progress) -> None:
        self._trials, self._passage, self._progress = trials, passage, progress
        self._config = trials[0].project.config
        self.extent = Extent({}, {})  # What it reads, once it has begun.
        self.held_before: list[HeldBefore] = []  # With `from_raw`, once it has begun.
        self._history: list[Deployment] = []

    async def outcomes(self) -> AsyncGenerator[Outcome]:
        config, passage = self._config, self._passage
        topics = raw_topics(config) if passage.from_raw else [Topics(config).readings.name]
        extent = self.extent = await locate(config, topics, passage.span, self._progress)
        if not extent.size:
            return
        projects, self._history = await identified(*(trial.project for trial in self._trials))
        self._trials = [
            replace(it, project=p) for it, p in zip(self._trials, projects, strict=True)
        ]
        warming = await self._warming(extent)
        run = self._from_raw if passage.from_raw else self._from_readings
        async with aclosing(run(warming, extent)) as outcomes:
            async for number, results in outcomes:
                if results:
                    yield number, results
        if passage.span.end is not None and len({tp.topic for tp in extent.ends}) == 1:
            self._progress.note(f"the range that follows is --from {offsets_text(extent.ends)}")

    async def _warming(self, extent: Extent) -> Extent:
        config, warm = self._config, self._passage.warm
        if warm == 0 or extent.is_from_the_first:
            warming = Extent(extent.starts, extent.starts)
        else:
            began = warm and await first_written(config.kafka, extent)
            since = max(0, began - warm) if warm and began else None
            warming = await preceding(config, extent, since)
        self._progress.expect(warming.size)
        if warming.size:
            self._progress.note("the rules first read earlier history, for its state; see --warm")
        if not warming.is_from_the_first:
            began = await first_written(config.kafka, Extent(warming.starts, extent.ends))
            self._progress.note(
                f"the rules start with no state at {format_time(began or now_ms())}, so these may "
                f"differ from the live run: {self._unsure()}"
            )
        return warming

    def _unsure(self) -> str:
        by_kind: dict[str, dict[str, None]] = {}
        for trial in self._trials:
            for name in sorted(trial.rules):
                by_kind.setdefault(trial.project.rules.plans[name].kind, {})[name] = None
        return "; ".join(
            f"{_UNSURE_WITHOUT_STATE[kind]} ({', '.join(names)})" for kind, names in by_kind.items()
        )

    async def _from_raw(self, warming: Extent, extent: Extent) -> AsyncGenerator[Outcome]:
        trials, whole = [], Extent(warming.starts, extent.ends)
        for given in self._trials:
            references, feeds = await given.references(), given.project.feeds
            held = await recall_held(self._config, feeds, self._history, whole, self._progress)
            self.held_before += held.values()
            read = given.compile(given.rules).feeds_used
            for scout in scouts(
                given.project, references, feeds.plans if given.with_readings else read
            ):
                await self._scout(scout, references, whole, held)
            trials.append(await RawTrial.load(given, references))
            trials[-1].keys.held_before = held
            await recall_births(trials[-1].births, self._config, feeds, whole, self._progress)
        self._note_todays_data()
        identities = self._trials[0].project.feeds.identities
        history, end = RawHistory(self._config, self._progress, identities), self._passage.span.end
        for part in (warming, extent):
            _show_problems(trials, part is extent)
            async with aclosing(history.entries(part)) as entries:
                async for entry in entries:
                    for number, trial in enumerate(trials):
                        results = await trial.take(entry)
                        yield number, results if part is extent else []
            for number, trial in enumerate(trials):
                results = await trial.take_gathered()
                yield number, results if part is extent else []
        if not isinstance(end, Offsets):
            now = now_ms()
            for beat in history.listened_until(min(end, now) if isinstance(end, int) else now):
                for number, trial in enumerate(trials):
                    yield number, await trial.take(beat)
        for number, trial in enumerate(trials):
            yield number, await trial.finish()
            yield number, self._trials[number].built_in_alerts(trial.journal)
        if lacks := sorted({(it.feed, name) for it in self.held_before for _, name in it.lacks}):
            self._progress.note(
                "some values were sent before the history that was read, and no stored reading "
                "shows them, so these are None and flagged `unheld` until they are next sent: "
                + ", ".join(map(".".join, lacks))
            )

    async def _scout(
        self, scout: Scout, references: References, whole: Extent, held: dict[str, HeldBefore]
    ) -> None:
        feeds, progress = scout.project.feeds, self._progress
        trial = await RawTrial.load(Trial(scout.project, scout.rules), references, scout.feeds)
        names = ", ".join(sorted(scout.rules))
        progress.note(f"the messages are first read for the rows that `latest` takes from {names}")
        progress.expect(whole.size)
        counted = progress.count
        trial.keys.held_before = held
        await recall_births(trial.births, self._config, feeds, whole, progress)
        history = RawHistory(self._config, progress, feeds.identities)
        async with aclosing(history.entries(whole)) as entries:
            async for entry in entries:
                scout.keep(await trial.take(entry))
        scout.keep([*await trial.finish(), *trial.open_rows()])
        progress.count = counted

    def _note_todays_data(self) -> None:
        """NAME.reference is compacted, so it does not have a lookup's earlier versions."""
        names: set[str] = set()
        for feeds in (trial.project.feeds for trial in self._trials):
            steps = ((feed, step) for feed, plan in feeds.plans.items() for step in plan.steps)
            names |= feeds.lookups_used | {f"{f}.{s.name}" for f, s in steps if s.config.http}
        if names:
            self._progress.note(
                "these lookups and web services answer as they do today, and not as they did when "
                f"the messages came: {', '.join(sorted(names))}"
            )

    async def _from_readings(self, warming: Extent, extent: Extent) -> AsyncGenerator[Outcome]:
        whole, eras = Extent(warming.starts, extent.ends), await self._eras()
        trials = await self._stored_trials(whole, [era.partitions for era in eras])
        regrouped_feeds = {feed for trial in trials for feed in trial.regrouped_feeds}
        arrivals = Arrivals(regrouped_feeds)
        for part, era in product((warming, extent), eras):
            _show_problems(trials, part is extent)
            if not (stretch := await within(self._config, part, era)).size:
                continue
            for number, trial in enumerate(trials):
                results = trial.repartition(era.partitions)
                yield number, results if part is extent else []
            async with aclosing(packs(self._config.kafka, stretch, self._progress)) as stream:
                async for pack in stream:
                    items = trials[0].conformed(pack.items, pack)
                    self._progress.count += sum(map(len, items.of_feeds(self._config.feeds).blocks))
                    arrived = (
                        arrivals.add(pack.partition, pack.written, items) if regrouped_feeds else []
                    )
                    for number, trial in enumerate(trials):
                        results = trial.take(pack, arrived)
                        yield number, results if part is extent else []
            arrived = arrivals.flush()
            for number, trial in enumerate(trials):
                results = trial.take_arrived(arrived)
                yield number, results if part is extent else []
        for number, trial in enumerate(trials):
            yield number, self._trials[number].built_in_alerts(trial.journal)

    async def _eras(self) -> list[Era]:
        count = (await existing_topics(self._config.kafka))[Topics(self._config).readings.name]
        return (await read_partitioning(self._config)).eras(count)

    async def _stored_trials(self, whole: Extent, counts: list[int]) -> list[StoredTrial]:
        deployments = await self._deployments_during(whole)
        # The trials follow a repartition themselves, which is more exact than regrouping.
        uncounted = [structs.replace(each, partitions=0) for each in deployments]
        ran = [self._config_of(each) for each in deployments] or [self._config]
        # A rule is regrouped in every trial or in none, so that this makes no difference of itself.
        regrouped = {
            name
            for trial in self._trials
            for name in trial.rules
            if served_since(trial.project.rules, name, uncounted)
        }
        self._note_changes(ran, regrouped)
        stored = [{rule.expect for rule in config.rules.values()} for config in ran]
        trials = []
        for trial in self._trials:
            lacking = {
                lookup
                for lookup in trial.compile(trial.rules).expected_lookups
                if not (whole.is_from_the_first and all(lookup in each for each in stored))
            }
            expected = await trial.expected_keys(lacking)
            project = trial.project
            conformer = Conformer(project.feeds, project.rules.identities, self._history)
            trials.append(StoredTrial(trial, regrouped, counts, expected, conformer))
        return trials

    async def _deployments_during(self, whole: Extent) -> list[Deployment]:
        end = self._passage.span.end
        began = await first_written(self._config.kafka, whole) if self._history[1:] else None
        return in_force(self._history, began or 0, end if isinstance(end, int) else None)

    def _config_of(self, deployment: Deployment) -> Config:
        try:
            return config_then(self._trials[0].project, deployment)
        except ConfigError:  # Nothing can be taken for granted of it.
            return self._config.model_copy(update={"rules": {}})

    def _note_changes(self, ran: Sequence[Config], regrouped: set[str]) -> None:
        edited = [
            name
            for name in sorted(self._trials[0].rules)
            if any(definition(then, name) != definition(self._config, name) for then in ran)
        ]
        if edited:
            self._progress.note(
                "for some of this history the workers ran other rules than this config's, so "
                f"these may differ from the live run: {', '.join(edited)}"
            )
        if regrouped:
            self._progress.note(
                "readings were not stored under these rules' keys, so they are regrouped in "
                f"their order of arrival: {', '.join(sorted(regrouped))}"
            )


def _show_problems(trials: Sequence[RawTrial | StoredTrial], showing: bool) -> None:
    for trial in trials:
        trial.journal.showing = showing
