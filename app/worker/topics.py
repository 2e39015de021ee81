"""Keeps a worker in step with its topics: their partition count, and any that vanish.

Whatever changes, the worker restarts in place, and puts it right as it would at any start.
"""

import asyncio
import json
import logging
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial

from aiokafka import TopicPartition

from agents.health.stuck import stuck
from agents.runtime.app import App
from agents.runtime.losses import made_anew
from agents.runtime.stage import JOINING
from agents.runtime.worker import Restart
from app.changes.partitioning import read_partitioning
from app.worker.retention import apply_retention
from clients.kafka import OUTAGE, KafkaUnavailable, ensure_topics, existing_topics, grow_topics
from clients.kafka.layout import read_layout, stage_topics
from clients.kafka.metadata import TopicState
from clients.kafka.reader import Reader
from models.config.loader import LoadedConfig
from models.faults import UserError
from models.layout import (
    KNOWN_TOPIC,
    RAW_GROWTH,
    RAW_GROWTH_KEY,
    KnownTopic,
    Partitioning,
    RawGrowth,
    changed_count,
    topic_key,
)
from models.problems import DATA_LOST, REPORT, Noted, Problem
from models.times import now_ms
from models.topics import Topic

log = logging.getLogger("headwater")

# A worker that restarts in place sets these for itself.
FOLLOWED = "HEADWATER_PARTITIONS_FOLLOWED"  # The config's count, a colon, and the installation's.
_TOPIC_IDS = "HEADWATER_TOPIC_IDS"  # For when NAME.layout is among those that have gone.
_LOOK_S, _FIRST_LOOKS_S = 2, 0.3  # Stages make topics of their own as they start.


def with_partitions(loaded: LoadedConfig, count: int) -> LoadedConfig:
    kafka = loaded.config.kafka.model_copy(update={"partitions": count})
    return replace(loaded, config=loaded.config.model_copy(update={"kafka": kafka}))


def as_followed(loaded: LoadedConfig) -> LoadedConfig:
    """With the installation's count, if the config has yet to be edited after a repartition."""
    written, _, count = os.environ.get(FOLLOWED, "").partition(":")
    if written == str(loaded.config.kafka.partitions):
        return with_partitions(loaded, int(count))
    os.environ.pop(FOLLOWED, None)
    return loaded


def keep_topics(app: App) -> None:
    keeper = TopicKeeper(app)
    app.shared.confirm_layout = keeper.confirm
    app.before_preparing.append(keeper.admit)
    app.before_work += [keeper.remember, partial(_pin_tables, app)]
    app.before_standing_in.append(partial(_pin_tables, app))
    app.chores += [keeper.watch, partial(apply_retention, app)]


async def _pin_tables(app: App) -> None:
    first = next(iter((await read_partitioning(app.shared.config)).counts), None)
    destinations = app.shared.destinations
    for topic in app.own_topics.by_key_alone() if first else ():
        destinations[topic.name] = destinations[topic.name]._replace(partitions=first or 1)


class TopicKeeper:
    """Lets a worker work only with the installation's partition count, and with all its topics."""

    def __init__(self, app: App) -> None:
        self._app, self._config = app, app.shared.config
        self._reader = Reader(self._config.kafka)
        self._layout = TopicPartition(app.own_topics.layout.name, 0)
        self._confirmed_to: int | None = None  # The end of NAME.layout when it was last read.
        self._found: dict[str, TopicState] = {}
        self._ids_before: dict[str, str] = json.loads(os.environ.get(_TOPIC_IDS, "{}"))
        self._refusal: str | None = None

    async def admit(self) -> None:
        """Before anything else. It waits for a repartition to finish."""
        kafka, topics = self._config.kafka, self._app.own_topics
        layout = await read_layout(self._config)
        if layout.repartition:
            await ensure_topics(kafka, [topics.workers])
            self._app.has_topics.set()
            raise KafkaUnavailable(layout.repartition.notice)
        partitioning = await read_partitioning(self._config)
        self._follow(partitioning)
        known = {name: it.id for name, it in layout.topics.items()} | self._ids_before
        exact = {topic.name for topic in self._written() if topic.exact_partitions}
        exact.update(stage_topics(self._config, await existing_topics(kafka)))
        found = await self._reader.topics(exact)
        wrong = {name: it for name, it in found.items() if it.partitions != kafka.partitions}
        for name, (id_, count) in sorted(wrong.items()):
            # An edge with another count in its config may have made it, or a reader of the user's.
            is_unread = name == topics.raw.name and not partitioning.counts
            if count > kafka.partitions or not (is_unread or known.get(name, id_) != id_):
                if partitioning.counts:
                    raise UserError(changed_count(name, count, kafka.partitions))
                return  # It is refused as the topics are made.
        if raw := wrong.get(topics.raw.name):
            await ensure_topics(kafka, [topics.layout])
            growth = RAW_GROWTH.encode(RawGrowth(raw.id, raw.partitions, now_ms()))
            await self._send(self._layout.topic, RAW_GROWTH_KEY, growth)
        if wrong:
            await grow_topics(kafka, wrong, kafka.partitions)

    async def remember(self) -> None:
        """Once the topics are made. Any that has another id than before was lost."""
        layout = await read_layout(self._config)
        known, self._app.shared.raw_growth = layout.topics, layout.raw_growth
        found = await self._reader.topics(names := self._unwatched())
        if missing := names - found.keys():
            log.warning("the topic %s has gone again; restarting", min(missing))
            raise Restart
        before = {name: it.id for name, it in known.items()} | self._ids_before
        if lost := [name for name, it in found.items() if before.get(name, it.id) != it.id]:
            log.error("these topics had been deleted, and are made again: %s", ", ".join(lost))
            report = REPORT.encode(Noted(_loss(self._config.name, lost)))
            await self._send(self._app.own_topics.problems.name, None, report)
        for name, (id_, _) in found.items():
            if name not in known or known[name].id != id_:
                piece = KNOWN_TOPIC.encode(KnownTopic(id_, was_lost=name in known))
                await self._send(self._layout.topic, topic_key(name), piece)
        self._found |= found
        os.environ[_TOPIC_IDS] = json.dumps({name: it.id for name, it in self._found.items()})

    async def confirm(self) -> None:
        """Raises UserError if a repartition has begun since this worker started."""
        end = (await self._reader.ends([self._layout]))[self._layout]
        if end != self._confirmed_to and not self._refusal:
            if unfinished := (await read_layout(self._config)).repartition:
                self._refusal = unfinished.notice
            elif (await read_partitioning(self._config)).refusal(self._config.kafka.partitions):
                self._refusal = "the installation has been given more partitions"
            self._confirmed_to = end
        if self._refusal:
            raise UserError(self._refusal)

    async def watch(self) -> None:
        await self._app.prepared.wait()
        gone: set[str] = set()
        while True:
            is_starting = any(stage.problem == JOINING for stage in self._app.stages.values())
            await asyncio.sleep(_FIRST_LOOKS_S if is_starting else _LOOK_S)
            with suppress(*OUTAGE):  # The stages say what is wrong.
                if self._unwatched():
                    await self.remember()
                now = await self._reader.topics(self._found)
                before = gone
                gone = {n for n, it in self._found.items() if n not in now or now[n].id != it.id}
                if gone & before:  # Twice, since a broker that has just started knows of none.
                    log.error("the topic %s was deleted; restarting", min(gone))
                    for stage in self._app.stages.values():
                        if stage.state.name in gone:  # It is not given time to commit.
                            stage.problem = "its state is gone"
                    raise Restart
                if not gone:
                    await self._check_counts(now)

    async def _check_counts(self, now: dict[str, TopicState]) -> None:
        with suppress(UserError):
            await self.confirm()
        if self._refusal:
            log.info("pausing for `headwater repartition`")
            raise Restart
        count = self._config.kafka.partitions
        exact = (topic.name for topic in self._written() if topic.exact_partitions)
        if grown := [name for name in exact if name in now and now[name].partitions != count]:
            shared, largest = self._app.shared, max(grown, key=lambda name: now[name].partitions)
            shared.wrong_count = changed_count(largest, now[largest].partitions, count)
            what, remedy = f"cannot run: {shared.wrong_count}", "messages wait in Kafka meanwhile"
            shared.reporter.hold("counts", [stuck("route", shared.worker, what, remedy, now=True)])

    def _follow(self, partitioning: Partitioning) -> None:
        used = self._config.kafka.partitions
        written = os.environ.get(FOLLOWED, str(used)).partition(":")[0]
        if used in partitioning.counts[:-1]:
            os.environ[FOLLOWED] = f"{written}:{partitioning.count}"
            raise Restart
        if refusal := partitioning.refusal(used):
            raise UserError(f"kafka.partitions: {refusal}")
        if written != str(used):
            log.warning("the installation has %d partitions; set kafka.partitions to that", used)

    def _written(self) -> list[Topic]:
        """A user's topic that is only read is the user's to make again."""
        read = {name for stage in self._app.stages.values() for name in stage.listeners}
        wanted = self._app.wanted_topics.values()
        return [topic for topic in wanted if topic.is_own or topic.name not in read]

    def _unwatched(self) -> set[str]:
        """A sink's state topic is made only as its stage starts."""
        made = (it.name for it in self._written() if it.name in self._app.shared.destinations)
        return set(made) - self._found.keys()

    async def _send(self, topic: str, key: bytes | None, value: bytes) -> None:
        await self._app.producer.send_and_wait(topic, key, value, 0)  # type: ignore[call-arg]


def _loss(name: str, topics: list[str]) -> Problem:
    if len(topics) == 1:
        return made_anew(topics[0])
    return Problem(
        rule=DATA_LOST,
        key=name,
        cause="made anew",
        what="topics were deleted, with all that they held, and have been made again",
        remedy="history and state start afresh there; send again what is missing",
        count=len(topics),
        unit="topic",
        examples=tuple(topics),
    )
