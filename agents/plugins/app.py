"""The Faust app as plugins see it: what they can define on it, and what is refused."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, wraps
from typing import Any, NoReturn

from faust.utils import cron
from mode import want_seconds

from agents.plugins import refusals
from agents.plugins.agent import PluginAgent
from agents.plugins.background import Background
from agents.plugins.channels import RepartitionTopic, TopicChannel
from agents.plugins.closing import WindowCloser
from agents.plugins.committed import CommittedTables, committed_rows
from agents.plugins.lanes import StageLanes
from agents.plugins.refusals import refuse_options
from agents.plugins.routing import RequestKey
from agents.plugins.sending import Send
from agents.plugins.stage import PluginStage
from agents.plugins.tables import PluginTable, SetTable
from agents.plugins.testing import AgentUnderTest, LocalTask
from agents.runtime.app import App
from agents.runtime.delivery import Agent, BatchTopic
from agents.runtime.task import Task, current_task
from models.config import Config
from models.faults import UserError
from models.topics import Large

_BUILT_IN_AGENTS = ("route", "rules", "built_in_alerts")
_AGENTS_OWN = {"name", "channel", "concurrency", "sink", "isolated_partitions", "use_reply_headers"}


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UserError(message)

    return refuse


class PluginApp(App):
    """A worker's app, with the topics, tables, agents and timers that plugins define."""

    def __init__(self, config: Config, fingerprint: str) -> None:
        super().__init__(
            config, fingerprint, Table=PluginTable, SetTable=SetTable, Topic=TopicChannel
        )
        self.plugin_stage: PluginStage | None = None
        self.lanes = StageLanes(self)
        # The topics by which an agent's `send` may reach a table whose windows close.
        self.windowed_inputs: set[str] = set()
        self.test_task: LocalTask | None = None
        self.first_settings = dict(vars(self.conf))
        self.named_topics: dict[str, TopicChannel] = {}
        self._background = Background(self)
        self._has_sent_worker_init = self._is_connected = False

    def plugin_agents(self) -> list[PluginAgent]:
        return [agent for agent in self.agents.values() if isinstance(agent, PluginAgent)]

    @cached_property
    def expiring_tables(self) -> list[PluginTable]:
        return [table for table in self.tables.values() if table.window and table.window.expires]

    @cached_property
    def committed(self) -> CommittedTables:
        return CommittedTables(self.shared.config)

    def closer_of(self, task: Task) -> WindowCloser:
        return task.closer() if isinstance(task, LocalTask) else task.local(self._new_closer, task)

    def connect_agents(self) -> None:
        agents, self._is_connected = self.plugin_agents(), True
        for channel in [*self.named_topics.values(), *(agent.channel for agent in agents)]:
            self.want_topic(channel)
        if agents:
            self.plugin_stage = PluginStage(self, agents)
        if self.expiring_tables:
            self.chores.append(self.lanes.keep_surveying)
        self.chores.append(self._background.follow_partitions)
        self.before_start.append(self.worker_init_post_autodiscover)
        self.flow_control.resume()  # Or a memory channel between two tasks would never deliver.
        super().connect_agents()

    def worker_init_post_autodiscover(self) -> None:
        """Faust's command line calls this too, and more than once."""
        if not self._has_sent_worker_init:
            self._has_sent_worker_init = True
            self.on_worker_init.send()

    def topic(self, *names: str, **options: Any) -> Any:
        """A topic that a plugin names is made at the start, if it is missing."""
        if options.get("replicas") == self.shared.config.kafka.replication:
            options.pop("replicas", None)
        refuse_options("app.topic", options, refusals.TOPIC_OPTIONS)
        if not options.get("acks", True):
            raise UserError(f"app.topic cannot take acks=False: {refusals.NOACK}")
        return self.note_topic(super().topic(*names, **options))

    def note_topic(self, channel: Any) -> Any:
        for name in channel.topics:
            if name not in self.named_topics or _settings(channel) or channel.partitions:
                self.named_topics[name] = channel
        return channel

    def want_topic(self, channel: Any) -> None:
        for name in channel.topics:
            named = self.named_topics.get(name, channel)
            topic = self.own_topics.public(name, named.partitions or self.default_partitions)
            if isinstance(channel, RepartitionTopic):  # Nobody else reads it.
                topic = replace(topic, large=Large.IN_PARTS)
            if name not in self.wanted_topics or named.partitions or _settings(named):
                topic = self.wanted_topics.setdefault(name, topic)
                if not topic.is_own:
                    settings = topic.settings | _settings(named)
                    count = named.partitions or topic.partitions
                    self.wanted_topics[name] = replace(topic, partitions=count, settings=settings)

    @property
    def default_partitions(self) -> int:
        """A table is partitioned as its agents' topics are, so its `partitions` is theirs."""
        asked = {table.partitions for table in self.tables.values()}
        own = {topic.name for topic in self.own_topics.own()}
        reads_ours = any(own.intersection(it.channel.topics) for it in self.plugin_agents())  # type: ignore[attr-defined]
        count = asked.pop() if len(asked) == 1 and not reads_ours else None
        return count or self.conf.topic_partitions

    async def declare(self, channel: TopicChannel) -> None:
        destinations = (
            task.destinations if (task := current_task.get()) else self.shared.destinations
        )
        if not all(name in destinations for name in channel.topics):
            await self._make_named_topics(channel)

    async def send_now(self, send: Send) -> Any:
        """Outside any transaction, so at least once."""
        self.shared.destinations.check_size(send.topic, send.key, send.value, send.headers)
        await self.producer.maybe_start()
        return await self.producer.send_and_wait(*send)  # type: ignore[arg-type]

    def Table(self, name: str, **options: Any) -> Any:
        return super().Table(name, **self._table_options("app.Table", options))

    def SetTable(self, name: str, **options: Any) -> Any:
        return super().SetTable(name, **self._table_options("app.SetTable", options))

    def table_route(self, table: Any, *args: Any, **where: Any) -> Any:
        return RequestKey(self, *args, **where).to_table

    def topic_route(self, topic: Any, *args: Any, **where: Any) -> Any:
        return partial(RequestKey(self, *args, **where).to_topic, topic)

    def timer(self, interval: Any, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        if want_seconds(interval) <= 0:
            raise UserError("a timer's interval must be above zero")
        return self._repeating(super().timer(interval, *args, **options))

    def crontab(self, cron_format: str, **options: Any) -> Any:  # type: ignore[override]
        cron.secs_for_next(cron_format, options.get("timezone"))  # Raises if it is no schedule.
        return self._repeating(super().crontab(cron_format, **options))

    def command(self, *options: Any, **more: Any) -> Any:
        define = super().command(*options, **more)

        def without_tables(function: Any) -> Any:
            @wraps(function)
            async def run(*args: Any, **kwargs: Any) -> Any:
                committed_rows.set(_refusal(refusals.TABLE_IN_COMMAND))
                return await function(*args, **kwargs)

            return define(run)

        return without_tables

    def test_agent(self, agent: PluginAgent, on_error: Any) -> AgentUnderTest:
        self.test_task = self.test_task or LocalTask(self)
        return AgentUnderTest(agent, self.test_task, on_error)

    def stream(self, channel: Any, *args: Any, **options: Any) -> NoReturn:
        raise UserError(refusals.OWN_STREAM)

    GlobalTable = SetGlobalTable = _refusal(refusals.GLOBAL_TABLE)
    config_from_object = _refusal(f"the app is set up already; {refusals.SETTINGS}")
    web_server = _refusal(refusals.OWN_SERVER)
    LiveCheck = _refusal(refusals.LIVE_CHECK)
    commit = _refusal(refusals.COMMIT)
    start_client = _refusal(refusals.ASK)

    def _new_agent(self, function: Any, **options: Any) -> Agent:
        name, channel = options["name"], options["channel"]
        if isinstance(channel, BatchTopic):
            return super()._new_agent(function, **options)
        if self._is_connected:
            raise UserError(refusals.TOO_LATE)
        refuse_options("app.agent", options, refusals.AGENT_OPTIONS)
        if name in _BUILT_IN_AGENTS or name.startswith("sink-"):
            raise UserError(f"a built-in agent is named {name!r}; rename yours, or give name=...")
        if not isinstance(channel, TopicChannel | str | None):
            raise UserError(refusals.MEMORY_CHANNEL)
        given = {key for key, value in options.items() if value is not None}
        if isinstance(channel, TopicChannel) and (unused := given - _AGENTS_OWN):
            raise UserError(
                f"app.agent cannot take {min(unused)} with a topic; give it to app.topic"
            )
        if options.get("sink") and inspect.iscoroutinefunction(function):
            raise UserError(f"the agent {name} has a sink, but yields nothing; yield the values")
        options.setdefault("use_reply_headers", True)
        agent = PluginAgent(function, app=self, help=function.__doc__, **options)
        self.note_topic(agent.channel)
        return agent

    def _new_closer(self, task: Task) -> WindowCloser:
        return WindowCloser(self, task, self.lanes.of(task))

    async def _make_named_topics(self, channel: TopicChannel) -> None:
        self.want_topic(channel)
        wanted = [self.wanted_topics[name] for name in channel.topics]
        await self.shared.destinations.add(self.shared.config.kafka, wanted)

    def _table_options(self, call: str, options: dict[str, Any]) -> dict[str, Any]:
        if str(options.get("store")).startswith("memory:"):
            del options["store"]
        refuse_options(call, options, refusals.TABLE_OPTIONS)
        return options

    def _repeating(self, define: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda function: define(self._background.guarded(function))

    def _task(self, fun: Any, on_leader: bool = False, traced: bool = False) -> Any:
        if self._is_connected:
            raise UserError(refusals.TOO_LATE)
        guarded = self._background.guarded(fun)

        @wraps(fun)
        async def start(*args: Any) -> Any:
            await self._background.wait_to_start(on_leader)
            return await guarded(*args)

        return super()._task(start)


def _settings(channel: Any) -> dict[str, str]:
    """Those with which a topic is made, if it is missing."""
    policies = [*["compact"] * bool(channel.compacting), *["delete"] * bool(channel.deleting)]
    settings = {"cleanup.policy": ",".join(policies)} if policies else {}
    if channel.retention:
        settings["retention.ms"] = str(int(want_seconds(channel.retention) * 1000))
    return settings | {name: str(value) for name, value in channel.config.items()}
