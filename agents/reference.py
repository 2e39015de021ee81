"""Keeps this worker's reference data the same as every other's, through NAME.reference.

The topic holds the readings of reference feeds, and a snapshot of each lookup. Any worker that sees
a lookup change writes a snapshot, and all of them use the last one written. A starting worker
writes one too, unless its file is a copy that has missed another worker's change.
"""

import asyncio
import logging
import socket
from collections.abc import Collection, Iterable
from contextlib import aclosing, suppress
from typing import TypeVar

from aiokafka import ConsumerRecord
from msgspec import Struct

from clients.follower import Follower
from clients.kafka import OUTAGE, connected, new_producer
from clients.lookups import load_lookup, watch_lookups
from clients.retries import Trouble
from clients.web_answers import WebAnswers
from feeds.enrich.lookups import LookupTable
from feeds.feedset import FeedSet
from feeds.references import References
from models.config import Config
from models.faults import UserError
from models.readings import READING, Reading
from models.times import now_ms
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
    origin: str = ""  # The worker and folder of its file, if it came from one.
    written: int = 0


SNAPSHOT: Codec[Snapshot] = Codec("lookup", Snapshot)


class ReferenceData:
    def __init__(self, config: Config, feedset: FeedSet, lookup_names: Collection[str]) -> None:
        self.references = References(feedset, HISTORY_VALUES)
        self._trouble = Trouble("reference data", "it has loaded")
        self._config = config
        self._definitions = {name: feedset.lookups[name].definition for name in lookup_names}
        self._in_use = bool(lookup_names or feedset.reference_feeds)
        self._topic = Topics(config).reference
        self._follower = Follower(config.kafka, self._topic, self._apply)
        self._shared: dict[str, Snapshot] = {}
        self._local_versions: dict[str, str] = {}
        self.prepare = WebAnswers(feedset, self.references).prepare

    @property
    def problem(self) -> str | None:
        """Why `load` is still waiting."""
        return self._trouble.problem

    async def load(self) -> None:
        """Returns once there is all that routing needs, however long that takes."""
        while self._in_use:
            try:
                await self._follower.catch_up()
                for name in self._definitions:
                    await self._load_lookup(name)
                break
            except (*OUTAGE, UserError) as error:
                self._trouble.set(str(error) or type(error).__name__)
            await asyncio.sleep(RETRY_S)
        self._trouble.clear()

    async def follow(self) -> None:
        if not self._in_use:
            await asyncio.Event().wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follower.follow())
            tasks.create_task(self._follow_lookups())

    def record(self, reading: Reading) -> tuple[bytes, bytes]:
        """One that cannot enrich has a key apart, so that compaction keeps the last that can."""
        key = f"{reading.feed}/{reading.key}".encode()
        return (_READING if reading.has_true_time else _UNUSED) + key, READING.encode(reading)

    def lookup_keys(self, name: str) -> tuple[str, list[str]]:
        """Its version, and its keys."""
        table = self.references.lookups[name]
        return table.version, list(table.rows)

    async def _load_lookup(self, name: str) -> None:
        if name in self._local_versions:
            return
        shared = self._shared.get(name)
        try:
            table = await load_lookup(name, self._config.lookups[name])
        except UserError:
            if shared:
                return  # The watcher goes on trying, and logs why it fails.
            raise
        if not shared or shared.table.version != table.version:
            await self._offer(name, table, shared)
        self._local_versions[name] = table.version

    async def _offer(self, name: str, table: LookupTable, shared: Snapshot | None) -> None:
        if shared and self._has_missed(name, shared):
            logger.warning(
                "the lookup %r comes from %s, as the file here differs and is older; "
                "to use this one, touch it and restart",
                name,
                shared.origin,
            )
            return
        logger.info("sharing this worker's copy of the lookup %r", name)
        await self._publish(name, table)
        self.references.set_lookup(name, table)

    def _has_missed(self, name: str, shared: Snapshot) -> bool:
        """By ctime, as a backup that is moved into place keeps its old mtime."""
        if (file := self._config.lookups[name].local_file) and shared.origin:
            with suppress(OSError):
                is_older = file.stat().st_ctime * 1000 < shared.written
                return is_older and shared.origin != self._origin(name)
        return False

    def _origin(self, name: str) -> str:
        """Not the file's name, so that a config may name an older file beside it."""
        file = self._config.lookups[name].local_file
        return (
            f"{self._config.worker.id or socket.gethostname()}:{file.absolute().parent}"
            if file
            else ""
        )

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
        value = SNAPSHOT.encode(
            Snapshot(self._definitions[name], table, self._origin(name), now_ms())
        )
        if len(value) > MAX_RECORD_BYTES - 2**16:
            raise UserError(f"the lookup {name!r} is too large to share; keep fewer `fields`")
        kafka = self._config.kafka
        async with connected(new_producer(kafka), kafka) as producer:
            await producer.send_and_wait(self._topic.name, value, _LOOKUP + name.encode())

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
                self._shared[name] = snapshot
                self.references.set_lookup(name, snapshot.table)


def _decode(codec: Codec[T], stored: bytes | None) -> T | None:
    try:
        return codec.decode(stored) if stored else None
    except UnreadableRecord as error:
        logger.warning("skipped a record of the reference topic: %s", error)
        return None
