"""Keeps this worker's reference data the same as every other's, through NAME.reference.

The topic holds the readings of reference feeds, the rows of the rules that `latest` names, and a
snapshot of each lookup. Any worker that sees a lookup change writes a snapshot, and all of them use
the last one written. A starting worker writes one too, unless its file is a copy that has missed
another worker's change.
"""

import asyncio
import logging
import socket
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from clients.kafka import OUTAGE, connected, new_producer
from clients.kafka.follower import Follower
from clients.kafka.parts import Joined
from clients.lookups import check_not_emptied, load_lookup, lookup_problem, watch_lookups
from clients.retries import Trouble
from clients.web_answers import WebAnswers
from feeds.enrich.lookups import LookupTable, LookupUnusable
from feeds.enrich.references import References
from feeds.feedset import FeedSet
from models.config import Config
from models.faults import UserError
from models.kafka_record import KafkaRecord
from models.problems import Reporter
from models.readings import READING, Reading
from models.shared_rows import ROW_PREFIXES, SHARED_ROW, tag_and_key
from models.times import now_ms
from models.topics import MAX_RECORD_BYTES, Topics
from models.versioned import Codec, UnreadableRecord

logger = logging.getLogger(__name__)

T = TypeVar("T")

HISTORY_VALUES = 1_000_000  # For each step; some 60 MB at most.
RETRY_S = 1
_MEANWHILE = "until then, the earlier rows stay in force"
_LOOKUP, _READING, _UNUSED = b"lookup/", b"reading/", b"unused/"


class LookupSnapshot(Struct, array_like=True):
    """A lookup's whole content, as one record of NAME.reference."""

    definition: str
    table: LookupTable
    origin: str = ""  # The worker and folder of its file, if it came from one.
    written: int = 0


SNAPSHOT: Codec[LookupSnapshot] = Codec("lookup", LookupSnapshot)


class _TooLarge(UserError):
    """The lookup does not fit in a record."""


class ReferenceData:
    """Loads the lookups and reference feeds that enrichment needs, and keeps them current."""

    def __init__(
        self,
        config: Config,
        feedset: FeedSet,
        lookup_names: Collection[str],
        reporter: Reporter | None = None,
        row_tags: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """`row_tags` is asked only once the rules have their identities."""
        self._row_tags = row_tags
        self.reporter = reporter or Reporter()
        self.references = References(feedset, HISTORY_VALUES)
        self._trouble = Trouble("reference data", "it has loaded")
        self._config, self._feeds = config, feedset
        self._definitions = {name: feedset.lookups[name].definition for name in lookup_names}
        self._in_use = bool(lookup_names or feedset.reference_feeds or feedset.reference_rules)
        self._topic = Topics(config).reference
        self._follower = Follower(config.kafka, self._topic, self._apply)
        self._shared: dict[str, LookupSnapshot] = {}
        self._local_versions: dict[str, str] = {}
        self._ignored: dict[str, str] = {}  # The versions of our files that others overrule.
        self._part_keys: defaultdict[bytes, set[bytes]] = defaultdict(set)  # By snapshots' key.
        self.prepare = WebAnswers(feedset, self.references, self.reporter).prepare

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
        key = f"{self._feeds.identities.id_of('feed', reading.feed)}/{reading.key}".encode()
        return (_READING if reading.has_true_time else _UNUSED) + key, READING.encode(reading)

    def lookup_keys(self, name: str) -> tuple[str, list[str]]:
        """Its version, and its keys."""
        table = self.references.lookups[name]
        return table.version, list(table.rows)

    async def _load_lookup(self, name: str) -> None:
        if name in self._local_versions:
            return
        shared = self._shared.get(name)
        lookup = self._config.lookups[name]
        try:
            table = await load_lookup(name, lookup)
            check_not_emptied(name, lookup, table, shared.table if shared else None)
            if not shared or shared.table.version != table.version:
                await self._offer(name, table, shared)
        except (LookupUnusable, _TooLarge):
            if shared:
                return  # The watcher goes on trying, and reports why it fails.
            raise
        self._local_versions[name] = table.version

    async def _offer(self, name: str, table: LookupTable, shared: LookupSnapshot | None) -> None:
        if shared and self._has_missed(name, shared):
            self._report_sharing(
                name,
                "ignored",
                f"the lookup {name!r} comes from {shared.origin}, as the file at "
                f"{self._origin(name)} differs and is older",
                "copy the newer file over it; or, to use the older, touch it and restart",
            )
            self._ignored[name] = table.version
            return
        logger.info("sharing this worker's copy of the lookup %r", name)
        await self._publish(name, table)
        self.references.set_lookup(name, table)

    def _report_sharing(self, name: str, cause: str, what: str, remedy: str) -> None:
        """Only its size is sure to last: files differ for a while as they are rolled out."""
        problem = replace(lookup_problem(name, what, remedy, cause), at_once=cause == "too_large")
        if problem not in self.reporter.held():
            logger.warning("%s; %s", what, remedy)
        self.reporter.hold(f"sharing/{name}", [problem])

    def _end_sharing_problem(self, name: str) -> None:
        self._ignored.pop(name, None)
        self.reporter.hold(f"sharing/{name}", [])

    def _has_missed(self, name: str, shared: LookupSnapshot) -> bool:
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
        watched = watch_lookups(
            self._config,
            self._definitions,
            self._local_versions,
            self.references.lookups,
            self.reporter,
        )
        async with aclosing(watched) as changes:
            async for name, table in changes:
                while not await self._try_to_publish(name, table):
                    await asyncio.sleep(RETRY_S)

    async def _try_to_publish(self, name: str, table: LookupTable) -> bool:
        try:
            await self._publish(name, table)
        except _TooLarge as error:
            self._ignored.pop(name, None)
            self._report_sharing(name, "too_large", str(error), _MEANWHILE)
        except OUTAGE:
            return False
        except UserError as error:
            what = f"the lookup {name!r} has changed, and cannot be shared: {error}"
            self._report_sharing(name, "unshared", what, _MEANWHILE)
            return False
        else:
            self._end_sharing_problem(name)
        return True

    async def _publish(self, name: str, table: LookupTable) -> None:
        value = SNAPSHOT.encode(
            LookupSnapshot(self._definitions[name], table, self._origin(name), now_ms())
        )
        if len(value) > MAX_RECORD_BYTES - 2**16:
            raise _TooLarge(f"the lookup {name!r} is too large to share; keep fewer `fields`")
        kafka, key = self._config.kafka, _LOOKUP + name.encode()
        replaced = set(self._part_keys[key])
        async with connected(new_producer(kafka), kafka) as producer:
            await producer.send_and_wait(self._topic.name, value, key, 0)
            await producer.delete_parts(self._topic.name, 0, replaced)
        self._part_keys[key] -= replaced

    def _apply(self, records: Iterable[KafkaRecord]) -> None:
        snapshots: dict[str, bytes] = {}
        rules = {tag: rule for rule, tag in self._row_tags().items()}
        for record in records:
            key = record.key or b""
            if key.startswith(_LOOKUP) and record.value:
                snapshots[key.removeprefix(_LOOKUP).decode(errors="replace")] = record.value
                if isinstance(record, Joined):
                    self._part_keys[key].update(record.part_keys)
            elif key.startswith(_READING) and (reading := _decode(READING, record.value)):
                self.references.add(self._feeds.identities.reading(reading))
            elif key.startswith(ROW_PREFIXES):
                tag, row_key = tag_and_key(key)
                if tag in rules and record.value is None:
                    self.references.forget_rows(rules[tag], row_key)
                elif tag in rules and (row := _decode(SHARED_ROW, record.value)):
                    self.references.add_row(rules[tag], row_key, row)
        for name in snapshots.keys() & self._definitions.keys():
            snapshot = _decode(SNAPSHOT, snapshots[name])
            # One made under another config may have other fields or types.
            if snapshot and snapshot.definition == self._definitions[name]:
                self._shared[name] = snapshot
                self.references.set_lookup(name, snapshot.table)
                if self._ignored.get(name) == snapshot.table.version:
                    self._end_sharing_problem(name)


def _decode(codec: Codec[T], stored: bytes | None) -> T | None:
    try:
        return codec.decode(stored) if stored else None
    except UnreadableRecord as error:
        logger.warning("skipped a record of the reference topic: %s", error)
        return None
