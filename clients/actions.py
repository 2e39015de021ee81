"""Writes and reads acknowledgements and mutes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

from clients.cancelling import cancel
from clients.kafka import connected, ensure_topics, new_producer
from clients.kafka.follower import Follower
from clients.kafka.reader import open_reader
from models.actions import ACTION, Action, Actions
from models.config import Config
from models.identities import Identities
from models.journal import Acted, Entry, Withdrawn, journal_record
from models.kafka_record import KafkaRecord
from models.times import now_ms
from models.topics import Topics
from models.versioned import UnreadableRecord

log = logging.getLogger(__name__)


async def write_actions(config: Config, actions: Iterable[Action]) -> int:
    """Returns once Kafka has them, with the offset just past the last."""
    return await _write(config, {action.id: action for action in actions})


async def withdraw_actions(
    config: Config, action_ids: Iterable[str], by: str = "", why: str = ""
) -> int:
    return await _write(config, dict.fromkeys(action_ids), by, why)


async def read_actions(config: Config, identities: Identities | None = None) -> Actions:
    actions = Actions((identities or Identities()).renamed["rule"])
    async with open_reader(config.kafka) as reader:
        for key, value in (await reader.table(Topics(config).actions.name)).items():
            apply_record(actions, key, value)
    return actions


@asynccontextmanager
async def follow_actions(
    config: Config, identities: Identities | None = None
) -> AsyncIterator[Actions]:
    """Gives them once all are read, and keeps them up to date, through outages too."""
    actions, caught_up = Actions((identities or Identities()).renamed["rule"]), asyncio.Event()

    def take(records: list[KafkaRecord]) -> None:
        for record in records:
            apply_record(actions, record.key, record.value)

    follower = Follower(config.kafka, Topics(config).actions, take)
    following = asyncio.create_task(follower.follow(caught_up.set))
    following.add_done_callback(lambda _: caught_up.set())
    try:
        await caught_up.wait()
        if following.done():
            following.result()
        yield actions
    finally:
        await cancel([following])


def apply_record(actions: Actions, key: bytes | None, value: bytes | None) -> None:
    try:
        action = None if value is None else ACTION.decode(value)
    except UnreadableRecord as error:
        log.warning("Skipped a record of the actions topic: %s", error)
    else:
        actions.apply(action.id if action else (key or b"").decode(errors="replace"), action)


async def _write(
    config: Config, changes: Mapping[str, Action | None], by: str = "", why: str = ""
) -> int:
    """The journal comes first, so that nothing is in force without being in it."""
    topics = Topics(config)
    await ensure_topics(config.kafka, [topics.actions, topics.journal])
    standing, entries = await read_actions(config), list[Entry]()
    for action_id, action in changes.items():
        if before := standing.get(action_id):
            entries.append(Acted(before))  # Release 0.1.0 left it out. A repeat changes nothing.
        if action:
            entries.append(Acted(action))
        elif before:
            entries.append(Withdrawn(action=before, time=now_ms(), by=by, why=why))
    records = [(id_.encode(), ACTION.encode(it) if it else None) for id_, it in changes.items()]
    async with connected(new_producer(config.kafka), config.kafka) as producer:

        async def send(topic: str, pairs: Iterable[tuple[bytes, bytes | None]]) -> int:
            sends = [await producer.send(topic, value, key, 0) for key, value in pairs]
            return max((sent.offset + 1 for sent in await asyncio.gather(*sends)), default=0)

        await send(topics.journal.name, map(journal_record, entries))
        return await send(topics.actions.name, records)
