"""The steps of a repartition, after any of which it can be killed and run again.

1. Store that it has begun. The workers pause, and their tasks are fenced.
2. Drain the stages whose state is by key, so that it is all as of one point. They run as a worker
   would run them, by the old count. A `notify` sink only notes what it owes.
3. Add the partitions. Edges may move to them at once, since no task is reading.
4. In one transaction: move the state, store the deployment, and end step 1.

Nothing before step 4 depends on how many partitions the topics have. So it also takes up a count
that somebody has changed in Kafka.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from agents.plugins import STAGE as _PLUGINS
from agents.plugins.app import PluginApp
from agents.runtime.draining import drain, fence
from agents.runtime.failures import describe
from agents.runtime.stage import Stage
from app.changes.deployments import read_history, read_identities
from app.changes.partitioning import read_partitioning
from app.output.terminal import counted
from app.project import Project, load_worker_project
from app.repartition.pausing import await_pause
from app.repartition.plugins import move_plugins
from app.repartition.route import RawTopic, move_route
from app.repartition.rules import move_rules
from app.repartition.sinks import move_pager, move_sink
from app.repartition.states import TaskState
from app.repartition.storing import RepartitionWriter
from app.worker.assembly import assemble
from app.worker.topics import with_partitions
from clients.activity import loop_clock
from clients.cancelling import cancel
from clients.kafka import OUTAGE, ensure_topics, existing_topics, grow_topics
from clients.kafka.layout import read_layout, stage_topics
from clients.kafka.reader import Reader, open_reader
from models.config import Config
from models.config.loader import Role, load_config
from models.config.sinks import NotifySink
from models.faults import UserError
from models.history import Deployment
from models.layout import Partitioning, Repartition
from models.status import HEALTH_STAGE
from models.times import now_ms
from models.topics import Topics

Say = Callable[[str], None]
_Moved = dict[str, tuple[list[TaskState], list[TaskState]]]  # By state topic: before, and after.


async def repartition(file: Path, count: int, tables_left: Collection[str], say: Say) -> None:
    config = load_config(file, Role.WORKER).config
    partitioning, existing = await read_partitioning(config), await existing_topics(config.kafka)
    if not (placed := _placed_by_key(config, existing)):
        raise UserError(
            f"Kafka has no topics of {config.name}; check `name`, or just set kafka.partitions"
        )
    old = partitioning.count or min(placed.values())
    if count < (least := max(old, *placed.values())):
        has = "the installation" if least == old else max(placed, key=placed.__getitem__)
        raise UserError(
            f"{has} has {least} partitions, and Kafka cannot take any away; give {least} or more"
        )
    if {old, *placed.values()} == {count} and not (await read_layout(config)).repartition:
        say(f"{config.name} has {counted(count, 'partition')} already.")
    else:
        if set(placed.values()) == {old}:  # Otherwise no worker could start.
            await _require_rule_state(config)
        project = load_worker_project(file, partial(with_partitions, count=old))
        app = assemble(project, file)
        await _Move(app, project, partitioning, count, tables_left, say).run()
    if config.kafka.partitions != count:
        say(f"Now set kafka.partitions to {count}. Workers and edges follow by themselves.")


async def _require_rule_state(config: Config) -> None:
    """Without it, the rules would be drained from the start of their history."""
    name = Topics(config).rule_state.name
    async with open_reader(config.kafka) as reader:
        found = (await reader.topics([name])).get(name)
    known = (await read_layout(config)).topics.get(name)
    if known and not (found and found.id == known.id):
        raise UserError(f"the topic {name} was deleted; let a worker put that right first")


def _placed_by_key(config: Config, existing: dict[str, int]) -> dict[str, int]:
    own = [topic.name for topic in Topics(config).own() if topic.exact_partitions]
    return {t: existing[t] for t in (*own, *stage_topics(config, existing)) if t in existing}


class _Move:
    """One run. Its `app` is a worker's, with the old count, and is never started."""

    def __init__(
        self,
        app: PluginApp,
        project: Project,
        partitioning: Partitioning,
        count: int,
        tables_left: Collection[str],
        say: Say,
    ) -> None:
        self._app, self._project, self._partitioning, self._say = app, project, partitioning, say
        self._config, self._topics = project.config, app.own_topics
        self._old, self._new = project.config.kafka.partitions, count
        self._tables = set(app.tables)
        if unknown := set(tables_left) - self._tables:
            raise UserError(f"the plugins have no table {min(unknown)!r}")
        self._tables_left = tables_left
        self._writer = RepartitionWriter(self._config)
        self._reader = Reader(self._config.kafka)

    async def run(self) -> None:
        running = await self._running_deployment()
        if self._app.plugin_stage:
            await self._app.plugin_stage.find_inputs()
        clock = asyncio.create_task(loop_clock.run())  # So that a slow plugin is no outage.
        try:
            plan = await self._begin()
            moved = await self._prepare(plan, running)
            await grow_topics(self._config.kafka, plan.topics, self._new)
            self._say(f"Gave {counted(len(plan.topics), 'topic')} {self._new} partitions.")
            await self._finish(plan, running, moved)
        except OUTAGE as error:
            raise UserError(f"{describe(error)}; run the command again") from None
        finally:
            await cancel([clock])
            await self._writer.close()
            await self._reader.close()
            await self._app.producer.on_stop()  # type: ignore[attr-defined]

    async def _running_deployment(self) -> Deployment | None:
        history, loaded = await read_history(self._project), self._project.loaded
        if history and history[-1].fingerprint not in (
            loaded.fingerprint,
            loaded.written_fingerprint,
        ):
            raise UserError(
                "the workers last ran another config, or other plugins or variables; repartition "
                "with theirs, and make the edit before or afterwards"
            )
        return history[-1] if history else None

    async def _begin(self) -> Repartition:
        config, topics, app = self._config, self._topics, self._app
        await ensure_topics(config.kafka, [topics.layout])
        await self._writer.open()
        earlier, existing = (
            (await read_layout(config)).repartition,
            await existing_topics(config.kafka),
        )
        # A plugin's tables serve several topics only while those place a key alike.
        sources = app.stages["route"].listeners
        read = app.stages[_PLUGINS].listeners if self._tables and _PLUGINS in app.stages else {}
        alike = [*(it.name for it in topics.feeds_named_by_us()), *(read.keys() - sources)]
        id_of = (await read_identities(config)).id_of
        growing = {
            *(topic.name for topic in app.wanted_topics.values() if topic.exact_partitions),
            *_placed_by_key(config, existing),
            *(topics.sink_state(id_of("sink", name)).name for name in config.worker_sinks),
            *(name for name in alike if existing.get(name, self._old) == self._old),
            *(earlier.topics if earlier else ()),
        }
        raw_counts = {self._old, *self._partitioning.counts, existing.get(topics.raw.name, 1)}
        raw_counts.update(earlier.raw_counts if earlier else ())
        plan = Repartition(
            self._old, self._new, secrets.token_hex(8), sorted(growing), sorted(raw_counts)
        )
        await self._writer.begin(plan)
        app.shared.confirm_layout, app.shared.is_draining = self._writer.confirm, True
        self._say(f"Moving {config.name} from {self._old} to {self._new} partitions.")
        return plan

    async def _prepare(self, plan: Repartition, running: Deployment | None) -> _Moved:
        """If it fails, and no topic has grown, the workers go on as they were."""
        try:
            await await_pause(self._reader, self._topics)
            self._say("No worker is working.")
            await self._make_missing_topics(plan)
            if running is None:
                return {}
            await self._drain_stages(plan)
            return await self._move_keys(plan)
        except Exception:
            with suppress(*OUTAGE, UserError):
                existing = await existing_topics(self._config.kafka)
                if set(_placed_by_key(self._config, existing).values()) == {self._old}:
                    await self._writer.end()
                    self._say("Nothing was moved, and the workers go on.")
            raise

    async def _make_missing_topics(self, plan: Repartition) -> None:
        """The stages then place keys by the old count, however many partitions there are."""
        app, topics = self._app, self._topics
        states = stage_topics(self._config, plan.topics)
        wanted = {n: topics.table(n.removeprefix(f"{self._config.name}.")) for n in states}
        destinations = app.shared.destinations
        await destinations.add(
            self._config.kafka,
            [it.with_any_count() for it in (app.wanted_topics | wanted).values()],
        )
        for name in destinations.keys() & plan.topics:
            partitions = min(self._old, destinations[name].partitions)
            destinations[name] = destinations[name]._replace(partitions=partitions)

    async def _drain_stages(self, plan: Repartition) -> None:
        app = self._app
        for step in app.before_standing_in:
            await step()
        for stage in app.stages.values():
            for step in stage.before_joining:
                await step()
        await asyncio.gather(
            *(fence(it, 1 if it.name == HEALTH_STAGE else self._old) for it in app.stages.values())
        )
        for stage in self._keyed_stages():
            counts = {name: app.shared.destinations[name].partitions for name in stage.listeners}
            if records := await drain(stage, counts):
                self._say(f"The {stage.name} stage read its last {counted(records, 'record')}.")

    def _keyed_stages(self) -> list[Stage]:
        """Each after those that feed it."""
        sinks = self._config.worker_sinks
        pagers = [f"sink-{name}" for name, it in sinks.items() if isinstance(it, NotifySink)]
        names = ["rules", *[_PLUGINS] * bool(self._tables), *pagers]
        return [self._app.stages[name] for name in names if name in self._app.stages]

    async def _move_keys(self, plan: Repartition) -> _Moved:
        moved: _Moved = {}
        for stage in self._app.stages.values():
            if stage.name in ("route", HEALTH_STAGE):
                continue
            before = await self._states_of(stage)
            if stage.name == "rules":
                after = move_rules(before, self._new, self._project.rules)
            elif stage.name == _PLUGINS:
                counts = {n: self._app.shared.destinations[n].partitions for n in stage.listeners}
                inputs = [(it, self._new if n in plan.topics else it) for n, it in counts.items()]
                tables = self._tables.difference(self._tables_left)
                after = move_plugins(before, self._new, tables, sorted(set(inputs), key=_growth))
            elif stage in self._keyed_stages():
                after = move_pager(before, self._new)
            else:
                after = move_sink(stage.name, before, self._new)
            moved[stage.state.name] = before, after
        return moved

    async def _states_of(self, stage: Stage) -> list[TaskState]:
        partitions = (await self._reader.partitions(stage.state.name))[: self._old]
        await self._reader.settle(partitions)
        return [TaskState.of(await self._reader.table_in([tp])) for tp in partitions]

    async def _finish(self, plan: Repartition, running: Deployment | None, moved: _Moved) -> None:
        route, raw = self._app.stages["route"], self._topics.raw.name
        async with open_reader(self._config.kafka) as reader:
            starts = await reader.starts(await reader.partitions(raw))
            state = (await reader.topics([raw]))[raw]
        by_number = {tp.partition: start for tp, start in starts.items()}
        before = await self._states_of(route)
        after = move_route(
            before, self._new, RawTopic(raw, state, by_number, plan.raw_counts, now_ms())
        )
        moved[route.state.name] = before, after
        written = await self._writer.finish(moved, self._deployments(running, moved))
        self._say(f"Moved the state, in {counted(written, 'record')}. The workers may go on.")

    def _deployments(self, running: Deployment | None, moved: _Moved) -> list[Deployment]:
        if running is None or self._new == self._old:
            return []
        drained, _ = moved[self._topics.rule_state.name]
        offsets = [offset for state in drained for offset in state.offsets.values()]
        offsets += [0] * (self._new - self._old)
        new = replace(
            running, time=now_ms(), number=running.number + 1, partitions=self._new, offsets=offsets
        )
        if running.number:
            return [new]
        # It is of format version 1, and was converted with whatever count the topics had.
        return [replace(running, partitions=self._old, offsets=running.offsets[: self._old]), new]


def _growth(counts: tuple[int, int]) -> int:
    """The topics that grow come first, as Headwater's own are among them."""
    return counts[0] - counts[1]
