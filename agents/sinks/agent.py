"""A stage and a Faust agent for each sink, so that a slow one holds nothing else back."""

import asyncio
from collections.abc import AsyncIterable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from functools import partial

from agents.runtime.app import App
from agents.runtime.task import Batch, Task, current_task
from agents.sinks import known_addresses
from agents.sinks.addresses import AddressLoader
from agents.sinks.causes import CauseReader
from agents.sinks.delivery import FileDelivery, SinkDelivery, SinkParts
from agents.sinks.escalation import Escalations
from agents.sinks.gauge import BacklogGauge
from agents.sinks.history import SideReader
from agents.sinks.intake import EventReader
from agents.sinks.interface import Sink
from agents.sinks.journal import keep_journal
from agents.sinks.notices import ESCALATIONS_TABLE
from agents.sinks.paging import Pagers, PagerTask
from agents.sinks.plan import SinkPlan, plan_sink
from agents.sinks.progress import PROGRESS_TABLE, SinkProgress
from agents.sinks.redrive import redrive_batches
from agents.sinks.refill import SqlDelivery
from agents.sinks.refreshing import RefreshingDelivery
from agents.sinks.retrying import RetryingWriter
from agents.sinks.secrets import Redactor
from agents.sinks.sql import SqlWriter
from agents.sinks.starting import START_TABLE, SinkStart
from clients.actions import follow_actions
from clients.kafka.reader import Reader
from clients.threads import in_own_thread
from models.actions import Actions
from models.config import Config
from models.config.sinks import AlertmanagerSink, FilesSink, NotifySink
from models.extensions import Extensions
from models.faults import ConfigError, Fault
from models.identities import Identities
from models.kafka_record import KafkaRecord
from models.shapes import Shape
from models.topics import sink_group
from rules.schedule import Timetable

# An attempt is given up a little after its hanging has raised `sink_failing`.
_LONGEST_WAIT_S = 60
_TIMEOUT_MARGIN_S = 15


def add_sinks(
    app: App, config: Config, shapes: Mapping[str, Shape], extensions: Extensions
) -> None:
    """The config must have passed `check_sinks`."""
    actions, history = _SharedActions(config), SideReader(config)
    causes = CauseReader(app.shared)
    app.after_work += [history.close, causes.close]
    app.chores.append(partial(keep_journal, config, app.is_leader))
    for name in config.worker_sinks:
        plan_with = partial(plan_sink, name, config, shapes, extensions)
        _SinkStage(app, config, plan_with, actions, history, causes).add()


class _SharedActions:
    """Acknowledgements and mutes, followed from the first need until the worker ends."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._following = AsyncExitStack()
        self._first_read = asyncio.Lock()
        self.actions: Actions | None = None

    async def follow(self, identities: Identities) -> None:
        async with self._first_read:
            if self.actions is None:
                following = follow_actions(self._config, identities)
                self.actions = await self._following.enter_async_context(following)


class _SinkStage:
    """Puts one sink together: its consumer group, its agent, its writer and its retries."""

    def __init__(
        self,
        app: App,
        config: Config,
        plan_with: Callable[[Identities | None], SinkPlan],
        actions: _SharedActions,
        history: SideReader,
        causes: CauseReader,
    ) -> None:
        self._app = app
        self._config = config
        self._plan_with = plan_with
        plan = self._plan = plan_with(None)
        self._actions = actions
        self._intake = EventReader(plan.inputs, app.own_topics, plan.where())
        self._name = f"sink-{plan.name}"
        retrier = RetryingWriter(
            plan.name,
            Redactor(plan.sink),
            app.shared.reporter,
            self._tasks,
            lambda: history.accepted_elsewhere(plan.name, app.shared.worker),
            min(config.problems.after / 1000, _LONGEST_WAIT_S) + _TIMEOUT_MARGIN_S,
            app.shared.accepted,
        )
        self._parts = SinkParts(self._intake, retrier, history, app.own_topics.redrives.name)
        self._sink = None if isinstance(plan.sink, FilesSink) else self._build()
        self._gauge = BacklogGauge(config.kafka, self._intake.topics, self._tasks, self._count)
        self._pagers: Pagers | None = None
        if isinstance(plan.sink, NotifySink):
            self._pagers = Pagers(plan, self._parts, causes, app.own_topics.journal.name)

    def add(self) -> None:
        app, name = self._app, self._name
        starts_now = all(self._plan.starts_now(one.kind) for one in self._plan.inputs.each)
        channel = app.stage(name, self._intake.topics, start="latest" if starts_now else "earliest")
        stage = app.stages[name]
        del app.wanted_topics[stage.state.name]  # Until its id is known.
        stage.may_wait = True
        stage.keeps_order = not isinstance(self._plan.sink, FilesSink)
        stage.before_joining.append(self._identify)
        if self._pagers and self._pagers.sink.to:
            book, reporter = self._pagers.addresses, app.shared.reporter
            loader = AddressLoader(self._config, self._plan.name, book, reporter)
            stage.before_joining.append(loader.start)
            app.after_work.append(loader.close)
        stage.after_restoring.append(self._begin)
        app.agent(channel, name=name)(self._run)
        app.chores.append(self._gauge.run)
        app.after_work.append(self._close)

    async def _identify(self) -> None:
        """Its group, state and table go by its id, which is sure only once the config is stored."""
        app, identities = self._app, self._app.shared.identities
        self._plan = self._plan_with(identities)
        self._intake.identify(self._plan.inputs, identities)
        if isinstance(self._sink, SqlWriter):
            self._sink = self._build()
        stage, id_ = app.stages[self._name], identities.id_of("sink", self._plan.name)
        stage.group, stage.state = sink_group(self._config, id_), app.own_topics.sink_state(id_)
        await app.make_topic(stage.state, stage)
        if self._pagers:
            file = known_addresses.FOLDER / f"{self._config.name}.{id_}.json"
            await in_own_thread(self._pagers.addresses.open, file)

    async def _begin(self, task: Task, reader: Reader) -> None:
        await self._start_of(task).begin(self._plan, self._app.shared, reader)

    def _start_of(self, task: Task) -> SinkStart:
        return task.share(START_TABLE, lambda _: SinkStart(task, self._intake))

    async def _run(self, stream: AsyncIterable[Batch]) -> None:
        async for batch in stream:
            # A task's first, empty batch comes before it counts as started, and must not block.
            if batch.records or batch.task in self._app.tasks() or self._app.shared.is_draining:
                if self._pagers:
                    await self._actions.follow(self._plan.identities)
                delivery = batch.task.local(self._open)
                self._gauge.note(batch, delivery)
                if isinstance(delivery, PagerTask) and self._app.shared.is_draining:
                    await delivery.note(batch)
                    continue
                await delivery.take(batch)
                if not batch.records and (batch.topic, batch.partition) == self._first_input:
                    await self._redrive(batch.task, delivery)

    @property
    def _first_input(self) -> tuple[str, int]:
        return self._intake.topics[0], 0

    async def _redrive(self, task: Task, delivery: SinkDelivery | PagerTask) -> None:
        history, topic = self._parts.history, self._parts.redrives_topic
        async with aclosing(redrive_batches(task, history, topic, self._parts.names)) as batches:
            async for batch in batches:
                await delivery.take(batch)

    def _count(self, task: Task, topic: str, record: KafkaRecord) -> int:
        events = self._start_of(task).admitted(self._intake.events(topic, [record], ""))
        return len(self._intake.wanted(events))

    def _tasks(self) -> list[Task]:
        runners = self._app.stages[self._name].runners.values()
        return [runner.task for runner in runners if runner.task]

    def _open(self) -> SinkDelivery | PagerTask:
        task, section = current_task.get(), self._plan.sink
        assert task is not None
        progress = task.share(PROGRESS_TABLE, self._new_progress)
        if isinstance(section, FilesSink):
            return FileDelivery(progress, self._parts, self._plan.folder(section))
        if self._pagers:
            return PagerTask(
                self._pagers, progress, task.share(ESCALATIONS_TABLE, self._new_escalations)
            )
        if isinstance(self._sink, SqlWriter):
            return SqlDelivery(progress, self._parts, self._sink)
        assert self._sink is not None
        if isinstance(section, AlertmanagerSink):
            config, every_ms = self._config, section.resend
            return RefreshingDelivery(progress, self._parts, self._sink, config, every_ms)
        return SinkDelivery(progress, self._parts, self._sink)

    def _new_progress(self, task: Task) -> SinkProgress:
        return SinkProgress(task, self._plan.name, self._app.own_topics, self._start_of(task))

    def _new_escalations(self, _: Task) -> Escalations:
        pagers, actions = self._pagers, self._actions.actions
        assert pagers and actions is not None
        during = pagers.sink.during
        schedule = Timetable(self._config.schedules[during]) if during else None
        return Escalations(
            pagers.sink,
            schedule.active if schedule else lambda _: True,
            actions,
            self._intake.takes,
            self._parts.retrier.is_probe,
            self._intake.renamed,
            pagers.addresses,
            pagers.causes.known,
        )

    def _build(self) -> Sink:
        try:
            return self._plan.build()
        except Exception as error:
            problem = Redactor(self._plan.sink)(f"{type(error).__name__}: {error}")
            raise ConfigError(Fault(("sinks", self._plan.name), problem)) from None

    async def _close(self) -> None:
        if self._sink:
            await self._sink.close()
