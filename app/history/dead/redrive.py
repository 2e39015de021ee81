"""Hands dead letters back to the route stage or their sink, which takes each id once."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterable
from contextlib import aclosing
from dataclasses import dataclass, field

from app.history.dead.letters import Choice, Letter, Redriven, letters, sink_of
from app.history.dead.search import Search
from app.history.extents import Extent, locate
from app.history.ranges import Range
from app.history.streams import records
from app.output.progress import Progress
from clients.kafka import (
    OUTAGE,
    KafkaUnavailable,
    connected,
    ensure_topics,
    new_producer,
    partition_of,
)
from models.config import Config
from models.notices import Redrive, encode_notice
from models.outputs import Dead, stable_id
from models.topics import Topics

_LOOK_EVERY_S = 0.25
_SENDS_AT_ONCE = 1_000


@dataclass(slots=True)
class Outcome:
    """The tally of one redrive: which letters were sent, and why the others were not."""

    sent: set[str] = field(default_factory=set)  # Ids.
    messages: set[str] = field(default_factory=set)  # What their letters would share with new ones.
    earlier: int = 0  # Those that had been redriven before.
    obstacles: Counter[tuple[str, str]] = field(default_factory=Counter)  # By source and cause.
    queued: int = 0  # Of those sent, the ones that no worker has taken yet.
    dead_again: int = 0

    def is_to_send(self, letter: Letter) -> bool:
        if letter.redriven:
            self.earlier += 1
        elif letter.obstacle:
            self.obstacles[letter.dead.source, letter.obstacle] += 1
        elif letter.dead.id not in self.sent:
            self.sent.add(letter.dead.id)
            self.messages.add(_message_of(letter.dead))
            return True
        return False


async def rehearse(search: Search) -> Outcome:
    outcome = Outcome()
    async for letter in search.found():
        outcome.is_to_send(letter)
    return outcome


async def perform(search: Search, patience_s: float) -> Outcome:
    if search.choice.ids:  # A mistyped one stops it before anything is sent.
        await rehearse(search)
    outcome, before = Outcome(), await _whole_topic(search.config)
    await _send(search.config, search.found(), await _oldest(search.config, before), outcome)
    await _watch(search.config, before, search.redriven, outcome, patience_s)
    return outcome


async def _oldest(config: Config, extent: Extent) -> int:
    """When the oldest letter that Kafka still has was written."""
    async with aclosing(records(config.kafka, extent, Progress(quiet=True))) as chunks:
        times = [min(record.timestamp for record in chunk) async for _, chunk in chunks]
    return min(times, default=0)


async def _send(
    config: Config, chosen: AsyncIterable[Letter], oldest: int, outcome: Outcome
) -> None:
    """A letter always goes to the same task, which remembers that it has been there."""
    topics, sends = Topics(config), []
    raw = topics.raw.name
    await ensure_topics(config.kafka, [topics.redrives])
    async with connected(new_producer(config.kafka), config.kafka) as producer:
        try:
            partitions = len(await producer.partitions_for(raw))
            async for letter in chosen:
                if not outcome.is_to_send(letter):
                    continue
                notice = encode_notice(Redrive(letter.dead, letter.written, oldest))
                if sink := sink_of(letter.dead):
                    topic, key, partition = topics.redrives.name, sink.encode(), 0
                else:
                    key = (letter.dead.edge or "").encode()
                    topic, partition = raw, partition_of(key, partitions)
                sends.append(await producer.send(topic, notice, key, partition))
                if len(sends) == _SENDS_AT_ONCE:
                    await asyncio.gather(*sends)
                    sends = []
            await asyncio.gather(*sends)
        except OUTAGE as error:
            raise KafkaUnavailable(
                f"Kafka did not take all the letters ({error}); it is safe to redrive them again"
            ) from None
    outcome.queued = len(outcome.sent)


async def _watch(
    config: Config, before: Extent, redriven: Redriven, outcome: Outcome, patience_s: float
) -> None:
    """Until the workers have taken them all, or have taken none for that long."""
    deadline = time.monotonic() + patience_s
    while outcome.queued and time.monotonic() < deadline:
        await asyncio.sleep(_LOOK_EVERY_S)
        queued = len(outcome.sent.difference((await redriven.catch_up()).times))
        if queued < outcome.queued:
            outcome.queued, deadline = queued, time.monotonic() + patience_s
    if outcome.queued < len(outcome.sent):
        quiet = Progress(quiet=True)
        since = Extent(before.ends, (await _whole_topic(config)).ends)
        async with aclosing(letters(config, since, Choice(), redriven, quiet)) as new:
            async for letter in new:
                outcome.dead_again += _message_of(letter.dead) in outcome.messages


async def _whole_topic(config: Config) -> Extent:
    return await locate(config, [Topics(config).dead.name], Range(), Progress(quiet=True))


def _message_of(dead: Dead) -> str:
    return stable_id(dead.source, dead.edge, dead.received, dead.topic, dead.peer)
