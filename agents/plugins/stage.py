"""Sets up the plugins' stage: which topics it reads, and what an edit has left behind in it."""

from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from agents.plugins import STAGE
from agents.plugins.agent import PluginAgent
from agents.plugins.closing import AfterAgents
from agents.plugins.held import HeldEvents
from agents.plugins.losses import give_up, stranded_event, unread_topic
from agents.plugins.streams import REPARTITION_SUFFIX
from agents.runtime.failures import describe
from agents.runtime.stage import JOINING, Stage
from agents.runtime.task import Task
from clients.kafka.reader import Reader
from clients.retries import Backoff


class PluginStage:
    """The one stage of all the plugins' agents."""

    def __init__(self, app: Any, agents: Sequence[PluginAgent]) -> None:
        self._app, self._agents = app, agents
        app.stage(STAGE, [])
        self._stage: Stage = app.stages[STAGE]
        self._stage.keeps_order = True
        self._stage.before_joining.append(self._prepare)
        self._stage.after_restoring += [self._give_up_stranded, self._note_unread]

    async def find_inputs(self) -> None:
        """Adds the topics of `group_by` and `through`. Raises UserError if an agent cannot run."""
        app, listeners = self._app, self._stage.listeners
        for agent in self._agents:
            if not agent.legs:
                self._stage.problem = f"the agent {agent.name} has not begun to read its stream"
                await agent.find_legs()
        listeners.clear()
        for agent in self._agents:
            for channel in agent.legs:
                app.want_topic(channel)
                for topic in channel.topics:
                    listeners.setdefault(topic, []).append(agent)
        if app.expiring_tables:
            after_agents = AfterAgents(app)
            for some in listeners.values():
                some.append(after_agents)
            app.windowed_inputs = {name for it in self._agents for name in it.legs[0].topics}

    async def _prepare(self) -> None:
        backoff = Backoff()
        while not self._app.shared.is_draining:  # `repartition` has found them itself.
            try:
                await self.find_inputs()
                for name in self._stage.listeners:
                    await self._app.make_topic(self._app.wanted_topics[name], self._stage)
            except Exception as error:
                self._stage.problem = describe(error)
                await backoff.wait()
            else:
                self._stage.problem = JOINING
                return

    async def _give_up_stranded(self, task: Task, reader: Reader) -> None:
        held, reason = HeldEvents.of(task), "its agent was removed while take held it"
        reading = {it.name for it in self._agents if self._reads(it, task)}
        for agent in set(held.restored_agents()) - reading:
            for event in held.take_restored(agent):
                place = event.topic, event.partition, event.offset
                problem, payload = stranded_event(agent), event.value or b""
                give_up(task, self._app.own_topics, problem, reason, payload, *place)

    def _reads(self, agent: PluginAgent, task: Task) -> bool:
        counts = self._app.shared.destinations
        return any(task.partition < counts[t].partitions for it in agent.legs for t in it.topics)

    async def _note_unread(self, task: Task, reader: Reader) -> None:
        """Events on their way through a `group_by` stay in its topic if that is renamed."""
        left = [
            tp
            for tp in task.positions
            if tp.topic.endswith(REPARTITION_SUFFIX) and tp.topic not in self._stage.listeners
        ]
        existing = await reader.topics({tp.topic for tp in left})
        for tp in left:
            if tp.topic in existing:
                start = max(task.positions[tp], (await reader.starts([tp]))[tp])
                async with aclosing(reader.read({tp: start}, await reader.ends([tp]))) as chunks:
                    if await anext(chunks, None):
                        task.reporter.note(unread_topic(tp.topic))
