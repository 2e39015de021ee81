"""A Faust app that runs on our runtime."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import faust
import faust.app
from faust.web.drivers import aiohttp as faust_aiohttp

from agents.runtime.delivery import Agent, BatchTopic
from agents.runtime.failures import describe
from agents.runtime.stage import JOINING, Shared, Stage
from agents.runtime.tables import StateTable, Table
from agents.runtime.task import Task
from agents.runtime.transport import FaustTransport, Step
from agents.runtime.worker import WorkerProcess
from clients.kafka import OUTAGE
from clients.retries import Backoff, on_trouble
from models import topics
from models.config import Config
from models.faults import UserError
from models.shares import Share

log = logging.getLogger("headwater")

S = TypeVar("S", bound=Share)
STARTING = "starting"


class _Web(faust_aiohttp.Web):
    """Faust's web server, without its built-in pages and with a plain error for a taken port."""

    def _enabled_blueprints(self) -> list[Any]:
        """None of Faust's own, which show every table to anybody."""
        return []

    async def start_server(self) -> None:
        try:
            await super().start_server()
        except OSError as error:
            where = f"{self.app.conf.web_bind}:{self.app.conf.web_port}"
            raise UserError(
                f"the dashboard cannot listen on {where}: {os.strerror(error.errno or 0)}; "
                "give each worker on this machine its own web.listen"
            ) from None


class _Boot(faust.app.BootStrategy):
    """The services that a worker starts, in order."""

    def server(self) -> Iterable[Any]:
        # They stop in the reverse order, so tasks commit while their agents are still there.
        web = [self.app.web] if self.app.conf.web_enabled else []
        return [self.app.producer, *web, self.app.agents, self.app.consumer]


class App(faust.App):
    """A Faust app whose agents run in stages, and commit output, state and offsets together."""

    BootStrategy = _Boot

    def __init__(self, config: Config, fingerprint: str, **settings: Any) -> None:
        self.shared = Shared(config, fingerprint)
        self.own_topics = topics.Topics(config)
        self.stages: dict[str, Stage] = {}
        self.own_tables: dict[str, str] = {}  # What each table of the built-in stages holds.
        self.wanted_topics = {topic.name: topic for topic in self.own_topics.own()}
        # A worker's life, in order. A step before the work is tried until Kafka lets it succeed.
        self.before_start: list[Callable[[], None]] = []
        self.before_preparing: list[Step] = []
        self.preparations: list[Step] = [self._make_topics]  # Safe to try beside running workers.
        self.before_work: list[Step] = []
        self.before_standing_in: list[Step] = []  # In their place, after `keep_only`.
        # Run all the while. One that raises stops the worker.
        self.chores: list[Step] = [self.shared.sweeper.run]
        self.after_work: list[Step] = []
        self.preparing: str | None = STARTING  # What it is waiting for; None once prepared.
        self.has_topics = asyncio.Event()
        self.prepared = asyncio.Event()
        super().__init__(
            config.name,
            origin="app",
            broker=[f"kafka://{server.strip()}" for server in config.kafka.servers.split(",")],
            topic_partitions=config.kafka.partitions,
            web_bind=config.web.listen.host,
            web_host=config.web.listen.host,
            web_port=config.web.listen.port,
            Worker=WorkerProcess,
            **settings,
        )

    def stage(
        self,
        name: str,
        inputs: Sequence[str],
        *,
        start: Literal["earliest", "latest"] = "earliest",
        state: topics.Topic | None = None,
        quarantine: bool = False,
    ) -> BatchTopic:
        """A consumer group of its own, and the channel that gives an agent its batches."""
        state = state or self.own_topics.table(f"{name}-state")
        self.stages[name] = Stage(self.shared, name, state, start == "latest", quarantine)
        self.wanted_topics[state.name] = state
        channel = BatchTopic(self, topics=list(inputs))
        channel.stage = name
        return channel

    def state_table(self, name: str, open_share: Callable[[Task], S], help: str) -> StateTable[S]:
        self.own_tables[name] = help
        return StateTable(name, open_share)

    def own_table(self, name: str, help: str) -> Table:
        """A built-in stage's table of JSON values. `tables` holds only those of the plugins."""
        self.own_tables[name] = help
        return Table(self, name=name, help=help)

    def agent(self, channel: Any = None, **options: Any) -> Callable[[Any], Any]:
        def define(function: Any) -> Any:
            name = options.pop("name", None) or function.__name__
            # Faust would let it replace the other.
            if name in self.agents:
                raise UserError(f"two agents are named {name!r}; rename one")
            self.agents[name] = self._new_agent(function, name=name, channel=channel, **options)
            return self.agents[name]

        return define

    actor = agent

    def _new_agent(self, function: Any, **options: Any) -> Agent:
        return Agent(function, app=self, **options)

    def want(self, *names: str) -> None:
        for name in names:
            self.wanted_topics.setdefault(name, self.own_topics.public(name))

    async def make_topic(self, topic: topics.Topic, stage: Stage) -> None:
        """One that could not be named before the work began. The stage waits for it if it must."""
        self.wanted_topics[topic.name], backoff = topic, Backoff()
        while True:
            try:
                await self.shared.destinations.add(self.shared.config.kafka, [topic])
            except (*OUTAGE, UserError) as error:
                stage.report(error)
                await backoff.wait()
            else:
                stage.problem = JOINING
                return

    def connect_agents(self) -> None:
        """Call it once every agent is defined."""
        for agent in self.agents.values():
            channel: Any = agent.channel
            self.want(*channel.topics)
            for name in channel.topics:
                self.stages[channel.stage].listeners.setdefault(name, []).append(agent)

    def keep_only(self, stages: Mapping[str, int | None]) -> None:
        """Run these stages, each with its `since`, and no web server, timer or other step."""
        self.stages = {name: stage for name, stage in self.stages.items() if name in stages}
        for name, stage in self.stages.items():
            stage.since = stages[name]
        self.conf.web_enabled = False
        self.before_start, self.before_work, self.after_work = [], self.before_standing_in, []
        self.before_preparing, self.preparations = [], [self._make_topics]
        self._app_tasks.clear()
        self._extra_services.clear()

    def tasks(self) -> list[Task]:
        return [task for stage in self.stages.values() for task in stage.tasks()]

    async def prepare(self) -> None:
        backoff, listening = Backoff(), on_trouble.set(self._note_wait)
        for step in [*self.before_preparing, *self.preparations, *self.before_work]:
            while not await self._try(step):
                await backoff.wait()
            self.preparing = STARTING
        on_trouble.reset(listening)
        self.preparing = None
        self.prepared.set()

    def _note_wait(self, reason: str) -> None:
        self.preparing = self.preparing and reason

    async def _try(self, step: Callable[[], Awaitable[None]]) -> bool:
        try:
            await step()
        except OUTAGE as error:
            if describe(error) != self.preparing:
                log.warning("waiting: %s", describe(error))
            self.preparing = describe(error)
            return False
        return True

    async def _make_topics(self) -> None:
        await self.shared.destinations.add(self.shared.config.kafka, self.wanted_topics.values())
        self.has_topics.set()

    def is_leader(self) -> bool:
        return any(0 in stage.runners for stage in self.stages.values() if stage.name == "route")

    def _new_transport(self) -> FaustTransport:
        return FaustTransport(self.conf.broker, self)

    def _new_web(self) -> _Web:
        return _Web(self)

    def _create_directories(self) -> None:
        """Nothing is kept on a worker's disk."""
