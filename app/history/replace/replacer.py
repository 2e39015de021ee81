"""Replaces a stretch of a sink, whatever its workers are doing meanwhile.

1. Note where the sink's topics end, and mark what the workers had made of the stretch by then.
2. Make the stretch again from all of history, and set it aside.
3. Keep the workers from writing. What they have made of the stretch since step 1 may be in the
   sink or not, so whatever of that step 2 did not cover is set aside too.
4. In one step, remove the marked records, write those set aside, and store how much of Kafka
   that stands for. The workers pass over that much when they come to it.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import msgspec

from agents.sinks.events import Events
from agents.sinks.inputs import Inputs, SinkInput
from agents.sinks.interface import Event
from agents.sinks.plan import SinkPlan
from agents.sinks.replaced import Replacement, still_owed
from app.history.extents import Extent, NoHistory
from app.history.held import lacks_within
from app.history.ranges import Passage, Range
from app.history.replace.crossings import Crossings
from app.history.replace.marks import Origin
from app.history.replace.neighbours import Neighbour
from app.history.replace.retention import Retention, all_of, by_topic, last_written, message_ends
from app.history.replace.rewriting import NAMING_ID
from app.history.replace.stored import StoredEvents, between
from app.history.replace.target import Job, Tally, Target
from app.history.rerun import Rerun
from app.history.streams import outputs
from app.history.trials import Results, Trial
from app.output.progress import Progress
from app.project import Project
from feeds.memory.held_before import HeldBefore
from models.blocks import Block
from models.columns import Column
from models.config.sinks import FilesSink
from models.faults import UserError
from models.outputs import Dead, WindowRow, to_json
from models.readings import Reading
from models.times import format_time, parse_time
from models.topics import Topics
from rules.rebuilding.reach import lead_in


class Replacer:
    """Carries out one job."""

    def __init__(
        self,
        project: Project,
        job: Job,
        target: Target,
        neighbours: Sequence[SinkPlan],
        from_raw: bool,
        progress: Progress,
    ) -> None:
        self._project, self._config, self._topics = project, project.config, Topics(project.config)
        self._job, self._target, self._neighbours = job, target, neighbours
        self._from_raw, self._progress, self._tally = from_raw, progress, Tally()
        self._owner, self._times = job.plan.owner, range(job.stretch.start, job.stretch.end)
        chosen = [
            it for it in job.plan.inputs.each if self._owner.inputs[it.name] in job.stretch.inputs
        ]
        self._feeds = {one.name for one in chosen if one.kind == "readings"}
        self._rules = {one.name for one in chosen if one.kind == "rows"}
        self._decodes = from_raw and bool(self._feeds)
        self._stored = self._stored_of(chosen)
        self._held_before: list[HeldBefore] = []
        self._inputs = [self._topics.readings.name, self._topics.windows.name]
        self._is_raw = isinstance(job.plan.sink, FilesSink) and job.plan.sink.format == "raw"

    async def run(self) -> Tally:
        job, config = self._job, self._config
        (await Retention.read(config, self._from_raw)).check_start(job.stretch.start)
        # Before the replay finds its own ends, so that it has the causes of all that is in here.
        before = await all_of(config, self._inputs)
        with closing(Crossings(job.stretch)) as crossings:
            await self._mark_stored(before, crossings)
            decoded = await self._replay(crossings)
            await self._check_retention(before)
            await self._check_neighbours(before)
            if self._decodes:
                await self._mark_letters()
                await self._find_crossings(before, crossings)
            async with self._target.alone():
                await self._target.swap(await self._catch_up(before, decoded), self._tally)
            if warning := crossings.warning():
                self._progress.note(warning)
        return self._tally

    async def _mark_stored(self, before: Extent, crossings: Crossings) -> None:
        async with aclosing(self._stored_within(before)) as stored:
            async for _, events in stored:
                self._mark("stored", events)
                if events[0].output:
                    continue
                if self._decodes:
                    crossings.add((event.reading for event in events), are_new=False)
                else:
                    self._progress.count += 0 if self._rules else len(events)
                    await self._write(events)

    async def _replay(self, crossings: Crossings) -> Extent:
        """Gives the messages from which it made readings."""
        trial = Trial(self._project, self._rules, with_readings=self._decodes)
        rerun = Rerun([trial], Passage(Range(), self._from_raw), self._progress)
        if self._rules or self._decodes:
            async with aclosing(rerun.outcomes()) as outcomes:
                async for _, results in outcomes:
                    await self._take(results, crossings)
        self._job.marks.index()
        self._held_before = rerun.held_before
        return rerun.extent if self._decodes else Extent({}, {})

    async def _take(self, results: Results, crossings: Crossings) -> None:
        job, tally = self._job, self._tally
        tally.dead += sum(
            isinstance(it, Dead) and (it.received or 0) in self._times for it in results
        )
        readings = [it for it in results if isinstance(it, Reading) and it.feed in self._feeds]
        crossings.add(readings, are_new=True)
        inside = enumerate(it for it in readings if it.time in self._times)
        log = f"{job.id}-{tally.written}"  # So that no two that are written have the same id.
        await self._write(Events.of([Event(it, None, log, "", n, 0, 0) for n, it in inside]))
        # Through their JSON, so that their values are what a worker would have given the sink.
        rows = [
            SimpleNamespace(offset=0, timestamp=0, value=to_json(it))
            for it in results
            if isinstance(it, WindowRow) and job.stretch.reaches(it.start, it.end)
        ]
        await self._write(self._within(self._stored.reader.events(self._inputs[1], rows, log)))

    async def _check_retention(self, before: Extent) -> None:
        """Again, now that the windows' starts are known. Retention may have gone on, too."""
        times, retention = self._times, await Retention.read(self._config, self._from_raw)
        first, last = self._job.marks.span() or (times.start, times.stop)
        covered = range(min(first, times.start), max(last, times.stop))
        plans = self._project.rules.plans
        earlier = sum(lead_in(plans[name]) for name in self._config.rule_lineage(self._rules))
        covered = range(covered.start - earlier, covered.stop)
        retention.check_start(covered.start)
        if retention.message_starts:
            rules = self._project.config.rules
            read = {
                feed
                for name in self._config.rule_lineage(self._rules)
                for feed in rules[name].from_
            }
            feeds = (self._feeds | read) & self._config.feeds.keys()
            self._check_held(feeds, covered)
            stored = self._stored_of([SinkInput(feed, "readings", {}) for feed in feeds])
            async with aclosing(stored.readings(before, covered)) as runs:
                async for events in runs:
                    retention.check_messages(events)

    def _check_held(self, feeds: set[str], times: range) -> None:
        used = self._project.feeds.needed_for(feeds)
        if lacks := lacks_within((it for it in self._held_before if it.feed in used), times):
            time, feed, key, field = max(lacks)
            raise UserError(
                f"the feed {feed} held `{field}` for {key!r:.100} from a message that Kafka no "
                "longer has, and its stored readings do not show the value that it would now have, "
                f"so nothing was changed; start after {format_time(time)}, or leave out --from-raw"
            )

    async def _check_neighbours(self, before: Extent) -> None:
        for other in self._neighbours:
            neighbour = Neighbour(self._job.plan, other)
            stored = StoredEvents(self._config, other, self._progress)
            async with aclosing(stored.readings(before, self._times)) as runs:
                async for events in runs:
                    neighbour.check(stored.reader.wanted(events), self._job.marks)

    async def _mark_letters(self) -> None:
        dead = await all_of(self._config, [self._topics.dead.name])
        async with aclosing(outputs(self._config.kafka, dead, Progress(quiet=True))) as stored:
            async for some in stored:
                letters = (it.shown for it in some if {"edge", "received"} <= it.shown.keys())
                self._job.marks.add_letters(
                    _message(letter["edge"], parse_time(letter["received"])) for letter in letters
                )

    async def _find_crossings(self, before: Extent, crossings: Crossings) -> None:
        first, last = crossings.arrivals

        def may_have_crossed(block: Block) -> Column:
            each = zip(block.meta["ingested"], block.times, strict=True)
            return [first <= arrival <= last and time not in self._times for arrival, time in each]

        async with aclosing(self._stored.events(before, self._inputs[:1])) as stored:
            async for _, events in stored:
                crossings.add((it.reading for it in events.where(may_have_crossed)), are_new=False)

    async def _catch_up(self, before: Extent, decoded: Extent) -> Replacement:
        job, config = self._job, self._config
        now = await all_of(config, self._inputs)
        raw = {tp: end for tp, end in decoded.ends.items() if tp.topic == self._topics.raw.name}
        made = await last_written(config, now.ends | raw)
        messages = message_ends(config, decoded.ends)
        so_far = Replacement(job.id, job.stretch, made, by_topic(before.ends), messages)
        since = Extent(now.starts | before.ends, now.ends)
        async with aclosing(self._stored_within(since)) as stored:
            async for partition, events in stored:
                owed = still_owed(events, partition, self._owner, [so_far], job.marks.is_awaited)
                self._mark("stored", events)
                await self._write(owed, "stored")
        # The workers need not look twice at what is newer than all of its records.
        end = min(job.stretch.end, (job.marks.span() or (0, job.stretch.start))[1])
        stretch = msgspec.structs.replace(job.stretch, end=end)
        return Replacement(job.id, stretch, made, by_topic(now.ends), messages)

    async def _write(self, events: Events, origin: Origin = "written") -> None:
        if wanted := self._stored.reader.wanted(events):
            self._mark(origin, wanted)
            await self._target.add(wanted)
            self._tally.written += len(wanted)

    def _mark(self, origin: Origin, events: Events) -> None:
        # Alone in its place, the sink also owns what an earlier `where` let through.
        events = self._stored.reader.wanted(events) if self._neighbours else events
        marks = [mark for it in events if (mark := self._job.stretch.mark(it, self._owner))]
        messages = [
            None if it.output else _message(it.reading.meta.edge, it.reading.meta.received)
            for it in events
        ]
        self._job.marks.add(origin, marks, messages)
        if self._is_raw:
            each = zip(marks, events.ids(), strict=True)
            files = [mark._replace(label=id_[:NAMING_ID], number=0) for mark, id_ in each]
            self._job.marks.add(origin, files, [""] * len(files))

    def _stored_of(self, inputs: list[SinkInput]) -> StoredEvents:
        plan = self._job.plan
        narrowed = replace(plan, inputs=Inputs(inputs, plan.inputs.shape, plan.inputs.envelope))
        return StoredEvents(self._config, narrowed, self._progress)

    async def _stored_within(self, extent: Extent) -> AsyncGenerator[tuple[int, Events]]:
        """What the workers made of the stretch, with the partition of each run."""
        if self._is_raw:
            with suppress(NoHistory):
                await self._stored.learn_ids()
        async with aclosing(self._stored.events(extent, self._inputs)) as stored:
            async for partition, events in stored:
                if inside := self._within(events):
                    yield partition, inside

    def _within(self, events: Events) -> Events:
        if events and events[0].output:
            return Events.of([it for it in events if self._job.stretch.mark(it, self._owner)])
        return between(events, self._times)


def _message(edge: str, received: int) -> str:
    """A name that a message keeps when it is redriven."""
    return f"{received} {edge}"
