"""Finds the lanes by which events reach each task, and asks Kafka how far they have delivered."""

import asyncio
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition

from agents.plugins import STAGE
from agents.plugins.clocks import Lane, Survey, UpstreamRead
from agents.plugins.events import RELAYED, origin_of
from agents.runtime.task import Task
from clients.kafka import OUTAGE
from clients.kafka.layout import GroupProgress
from clients.kafka.reader import Reader

_ROUTE = "route"
_LOOK_S = 1
_WANTED_S = 5


class StageLanes:
    """The lanes of the plugins' stage, and the latest survey of them."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._readings = app.own_topics.readings.name
        self._survey: Survey | None = None
        self._wanted_until = 0.0

    def of(self, task: Task) -> list[Lane]:
        """Agents that read the same topics directly share their lanes."""
        ways: dict[Hashable, list[Any]] = {}
        for agent in self._app.plugin_agents():
            way = tuple(agent.legs[0].topics) if len(agent.legs) == 1 else agent.name
            ways.setdefault(way, []).append(agent)
        return [lane for agents in ways.values() for lane in self._lanes(task, agents)]

    def of_sends(self, task: Task) -> Lane:
        """For what agents send to each other with `send`, whose way is not known beforehand."""
        topics = list(self._app.stages[STAGE].listeners)
        upstream = [
            *self._routing(topics),
            UpstreamRead(STAGE, topics),
            UpstreamRead(STAGE, topics),
        ]
        return Lane((), [*upstream, UpstreamRead(None, topics, _inputs(task, topics))])

    def survey(self) -> Survey | None:
        self._wanted_until = time.monotonic() + _WANTED_S
        return self._survey

    async def keep_surveying(self) -> None:
        config = self._app.shared.config
        reader, groups = Reader(config.kafka), GroupProgress(config)
        while True:
            await asyncio.sleep(_LOOK_S)
            if time.monotonic() < self._wanted_until:
                try:
                    self._survey = await self._look(reader, groups)
                except OUTAGE:  # The stages say what is wrong, and windows stay open meanwhile.
                    with suppress(*OUTAGE):
                        await groups.close()

    async def _look(self, reader: Reader, groups: GroupProgress) -> Survey:
        began, stages = time.monotonic(), self._app.stages
        names = [STAGE, *[_ROUTE] * (self._readings in stages[STAGE].listeners)]
        progress = {name: await groups.of(name) for name in names}
        ends: dict[str, dict[TopicPartition, int]]
        ends = {topic: {} for name in names for topic in stages[name].listeners}
        for tp, end in (await reader.log_ends(await reader.partitions(*ends))).items():
            ends[tp.topic][tp] = end
        return Survey(began, progress, ends)

    def _lanes(self, task: Task, agents: Sequence[Any]) -> Iterator[Lane]:
        legs = agents[0].legs
        *earlier, last = (leg.topics for leg in legs)
        routing = self._routing(legs[0].topics)
        for tp in _inputs(task, last):
            own, origins = (
                UpstreamRead(None, last, [tp]),
                [origin_of(it.name, *tp) for it in agents],
            )
            if not earlier:
                yield Lane(origins, [*routing, own], is_feed=bool(routing))
            elif routing or len(earlier) > 1:
                yield Lane(
                    (), [*routing, *(UpstreamRead(STAGE, topics) for topics in earlier), own]
                )
            else:
                for source in self._partitions(earlier[0]):
                    path = f"{origin_of(agents[0].name, *source)}{RELAYED}{origins[0]}"
                    yield Lane([path], [UpstreamRead(STAGE, earlier[0], [source]), own])

    def _routing(self, topics: Sequence[str]) -> list[UpstreamRead]:
        if self._readings not in topics:
            return []
        return [UpstreamRead(_ROUTE, list(self._app.stages[_ROUTE].listeners))]

    def _partitions(self, topics: Sequence[str]) -> list[TopicPartition]:
        counts = self._app.stages[STAGE].partition_counts
        return [TopicPartition(name, n) for name in topics for n in range(counts.get(name, 0))]


def _inputs(task: Task, topics: Sequence[str]) -> list[TopicPartition]:
    return sorted(tp for tp in task.positions if tp.topic in topics)
