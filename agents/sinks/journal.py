"""Deletes from NAME.journal the entries of incidents that Kafka no longer has."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from clients.kafka import OUTAGE, connected, new_producer
from clients.kafka.reader import open_reader
from models.config import Config
from models.journal import ENTRY, MUTES, Over, journal_record, subject_of
from models.shares import Changes
from models.times import now_ms
from models.topics import Topics
from models.versioned import UnreadableRecord

_FIRST_S, _EVERY_S = 600, 6 * 3600


async def keep_journal(config: Config, is_leader: Callable[[], bool]) -> None:
    await asyncio.sleep(_FIRST_S)
    while True:
        if is_leader():
            with suppress(*OUTAGE):
                await sweep(config, now_ms())
        await asyncio.sleep(_EVERY_S)


async def sweep(config: Config, now: int) -> None:
    topics = Topics(config)
    async with open_reader(config.kafka) as reader:
        # In this order, an incident that has an entry and is not open has ended.
        journal = await reader.table(topics.journal.name)
        still_open = {
            key.decode(errors="replace") for key in await reader.table(topics.open_alerts.name)
        }
    if changes := _swept(journal, still_open, now, config.kafka.retention):
        async with connected(new_producer(config.kafka), config.kafka) as producer:
            sends = [await producer.send(topics.journal.name, it, key, 0) for key, it in changes]
            await asyncio.gather(*sends)


def _swept(
    journal: Mapping[bytes, bytes], still_open: Collection[str], now: int, retention: int
) -> Changes:
    """An incident that has ended is marked, and its entries go a retention after that."""
    keys, changes = defaultdict(list), Changes()
    for key in journal:
        keys[subject_of(key)].append(key)
    for incident in keys.keys() - {MUTES, *still_open}:
        if (ended := _time_of_end(journal[keys[incident][-1]])) is None:
            changes.append(journal_record(Over(incident, now)))
        elif 0 <= retention < now - ended:
            changes += [(key, None) for key in keys[incident]]
    return changes


def _time_of_end(last: bytes) -> int | None:
    with suppress(UnreadableRecord):
        if isinstance(entry := ENTRY.decode(last), Over):
            return entry.time
    return None
