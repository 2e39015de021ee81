"""Keeps this worker's reference data the same as every other's, through NAME.reference.

The topic holds the readings of reference feeds, and a snapshot of each lookup. Any worker that sees
a lookup change writes a snapshot, and all of them use the last one written.
"""

import asyncio
import logging
from collections.abc import Collection, Iterable
from contextlib import aclosing
from typing import TypeVar

from aiokafka import ConsumerRecord, TopicPartition
from msgspec import Struct

from clients.kafka import OUTAGE, connected, ensure_topics, new_producer
from clients.lookups import load_lookup, watch_lookups
from clients.reader import Expired, open_reader
from clients.web_answers import WebAnswers
from feeds.enrich.lookups import LookupTable
from feeds.feedset import FeedSet
from feeds.references import References, has_true_time
from models.config import Config
from models.faults import UserError
from models.readings import READING, Reading
from models.topics import MAX_RECORD_BYTES, Topics
from models.versioned import Codec, UnreadableRecord

logger = logging.getLogger(__name__)

T = TypeVar("T")

HISTORY_VALUES = 1_000_000  # For each step; some 60 MB at most.
RETRY_S = 1
_LOOKUP, _READING, _UNUSED = b"lookup/", b"reading/", b"unused/"


class Snapshot(Struct, array_like=True):
    definition: str
    table: LookupTable


SNAPSHOT: Codec[Snapshot] = Codec("lookup", Snapshot)


class ReferenceData:
    def __init__(self, config: Config, feedset: FeedSet, lookup_names: Collection[str]) -> None:
        self.references = References(feedset, HISTORY_VALUES)
        self.problem: str | None = None  # Why `load` is still waiting.
        self._config = config
        self._definitions = {name: feedset.lookups[name].definition for name in lookup_names}
        self._in_use = bool(lookup_names or feedset.reference_feeds)
        self._topic = Topics(config).reference
        self._partition = TopicPartition(self._topic.name, 0)
        self._offset: int | None = None
        self._local_versions: dict[str, str] = {}
        self.prepare = WebAnswers(feedset, self.references).prepare

    async def load(self) -> None:
        """Returns once there is all that routing needs, however long that takes."""
        while self._in_use:
            try:
                await self._catch_up()
                for name in self._definitions:
                    await self._load_lookup(name)
                break
            except (*OUTAGE, UserError) as error:
                if self.problem != (problem := str(error) or type(error).__name__):
                    logger.warning("waiting for reference data: %s", problem)
                self.problem = problem
            await asyncio.sleep(RETRY_S)
        self.problem = None

    async def follow(self) -> None:
        if not self._in_use:
            await asyncio.Event().wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_topic())
            tasks.create_task(self._follow_lookups())

    def record(self, reading: Reading) -> tuple[bytes, bytes]:
        """One that cannot enrich has a key apart, so that compaction keeps the last that can."""
        key = f"{reading.feed}/{reading.key}".encode()
        return (_READING if has_true_time(reading) else _UNUSED) + key, READING.encode(reading)

    def lookup_keys(self, name: str) -> tuple[str, list[str]]:
        """Its version, and its keys."""
        table = self.references.lookups[name]
        return table.version, list(table.rows)

    async def _catch_up(self) -> None:
        await ensure_topics(self._config.kafka, [self._topic])
        await self._read(to_the_end=True)

    async def _load_lookup(self, name: str) -> None:
        if name in self._local_versions:
            return
        shared = self.references.lookups.get(name)
        try:
            table = await load_lookup(name, self._config.lookups[name])
        except UserError:
            if shared:
                return  # The watcher goes on trying, and logs why it fails.
            raise
        if not shared or shared.version != table.version:
            logger.info("sharing this worker's copy of the lookup %r", name)
            await self._publish(name, table)
        self.references.set_lookup(name, table)
        self._local_versions[name] = table.version

    async def _follow_topic(self) -> None:
        while True:
            try:
                await self._read(to_the_end=False)
            except (*OUTAGE, Expired) as error:
                logger.debug("reading reference data again: %s", error)
                await asyncio.sleep(RETRY_S)

    async def _follow_lookups(self) -> None:
        """A change is used here when it comes back from the topic, as it is everywhere else."""
        watched = watch_lookups(self._config, self._definitions, self._local_versions)
        async with aclosing(watched) as changes:
            async for name, table in changes:
                while not await self._try_to_publish(name, table):
                    await asyncio.sleep(RETRY_S)

    async def _try_to_publish(self, name: str, table: LookupTable) -> bool:
        try:
            await self._publish(name, table)
        except OUTAGE:
            return False
        except UserError as error:
            logger.warning("%s. The earlier data stays in use", error)
        return True

    async def _publish(self, name: str, table: LookupTable) -> None:
        value = SNAPSHOT.encode(Snapshot(self._definitions[name], table))
        if len(value) > MAX_RECORD_BYTES - 2**16:
            raise UserError(f"the lookup {name!r} is too large to share; keep fewer `fields`")
        kafka = self._config.kafka
        async with connected(new_producer(kafka), kafka) as producer:
            await producer.send_and_wait(self._topic.name, value, _LOOKUP + name.encode())

    async def _read(self, to_the_end: bool) -> None:
        partitions = [self._partition]
        async with open_reader(self._config.kafka, 100 if to_the_end else 500) as reader:
            if self._offset is None:
                self._offset = (await reader.starts(partitions))[self._partition]
            ends = await reader.ends(partitions) if to_the_end else None
            try:
                async for _, records in reader.read({self._partition: self._offset}, ends):
                    self._apply(records)
                    self._offset = records[-1].offset + 1
            except Expired:
                self._offset = None
                raise

    def _apply(self, records: Iterable[ConsumerRecord]) -> None:
        snapshots: dict[str, bytes] = {}
        for record in records:
            key = record.key or b""
            if key.startswith(_LOOKUP) and record.value:
                snapshots[key.removeprefix(_LOOKUP).decode(errors="replace")] = record.value
            elif key.startswith(_READING) and (reading := _decode(READING, record.value)):
                self.references.add(reading)
        for name in snapshots.keys() & self._definitions.keys():
            snapshot = _decode(SNAPSHOT, snapshots[name])
            # One made under another config may have other fields or types.
            if snapshot and snapshot.definition == self._definitions[name]:
                self.references.set_lookup(name, snapshot.table)


def _decode(codec: Codec[T], stored: bytes | None) -> T | None:
    try:
        return codec.decode(stored) if stored else None
    except UnreadableRecord as error:
        logger.warning("skipped a record of the reference topic: %s", error)
        return None
