"""Finds the schemas that framed Avro messages name, before a batch is routed."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agents.route.registry import fetch_schema
from clients.kafka import OUTAGE, connected, new_producer
from clients.kafka.reader import open_reader
from clients.retries import Backoff, Trouble
from clients.schemas import read_schemas
from feeds.feedset import FeedSet
from feeds.formats import Undecodable
from feeds.formats.avro import fits
from feeds.formats.avro_framing import CONFLUENT, Frame
from feeds.formats.avro_ids import WriterSchemas, frames_in
from feeds.formats.avro_schema import parse_schema
from feeds.plans.matching import matcher
from feeds.router import Messages
from models.columns import values_of
from models.faults import UserError
from models.problems import STAGE_STUCK, Problem, Reporter
from models.topics import Topics

if TYPE_CHECKING:
    from agents.runtime.task import Task

_ASK_AGAIN_S = 5  # About an id that the registry did not know.
_MAX_IDS = 10_000
_BINDING = "schema-id"


class SchemaFinder:
    """Resolves the schema ids in Avro messages' headers to writer schemas.

    Which id a feed's `schema` file stands for is agreed in NAME.reference: the first one wins.
    Otherwise two partitions, or a worker and its successor, could each take it for another.
    """

    def __init__(
        self, feedset: FeedSet, reporter: Reporter | None = None, *, uses_kafka: bool = True
    ) -> None:
        """A worker, which has a `reporter`, waits through any outage. A command only reads."""
        self._config = config = feedset.config
        self._reporter, self._uses_kafka = reporter, uses_kafka
        self._feeds = {
            source: [
                (name, schemas, plan.config.match and matcher(plan.config.match, kind.type))
                for name in feedset.by_source[source]
                if (plan := feedset.plans[name]).decoder
                and (schemas := plan.decoder.format.writer_schemas)
            ]
            for source, kind in config.sources.items()
        }
        self._asked: dict[str, tuple[float, Any]] = {}  # By label: when, and the answer.
        self._loaded: set[str] = set()
        self._turn = asyncio.Lock()
        self._trouble = Trouble("waiting for a message's Avro schema", "it has the schema")

    @property
    def in_use(self) -> bool:
        return any(self._feeds.values())

    async def prepare(self, messages: Messages, task: "Task | None" = None) -> None:
        sources = sorted(self._feeds.keys() & values_of(messages.meta["source"]))
        for source, (feed, schemas, match) in [(s, f) for s in sources for f in self._feeds[s]]:
            asked: set[str] = set()
            for payload, meta in (each for each in messages if each[1].source == source):
                if self._uses_kafka and match and match(meta.topic) is None:
                    continue
                for frame in frames_in(payload):
                    is_bound = frame.label in asked and frame.label in schemas.bound
                    if not is_bound and not _is_settled(schemas, frame):
                        await self._persist(feed, schemas, frame, asked, task)

    async def _persist(
        self, feed: str, schemas: WriterSchemas, frame: Frame, asked: set[str], task: "Task | None"
    ) -> None:
        backoff, problem = Backoff(0.25, 5), None
        try:
            while True:
                try:
                    return await self._settle(feed, schemas, frame, asked)
                except OUTAGE as error:
                    cause = str(error) or type(error).__name__
                    problem = f"the feed {feed} needs the Avro schema with id {frame.id}: {cause}"
                if not task:
                    raise UserError(problem)
                self._trouble.set(problem)
                self._waits(task, problem)
                await backoff.wait()
        finally:
            if task and problem:
                self._trouble.clear()
                self._waits(task, None)

    def _waits(self, task: "Task", why: str | None) -> None:
        assert self._reporter
        task.problem = why
        problem = Problem(
            rule=STAGE_STUCK,
            key="route",
            cause="schema",
            what=f"the route stage waits, since {why}",
            remedy="its messages wait in Kafka; bring the registry back, or list the schema's file",
            labels={"stage": "route"},
            count=1,
            unit="task",
        )
        self._reporter.hold(f"schemas/{task.partition}", [problem] if why else [])

    async def _settle(
        self, feed: str, schemas: WriterSchemas, frame: Frame, asked: set[str]
    ) -> None:
        if frame.label not in asked:
            # The built-in registry, whose ids are fingerprints, has none that a file was bound to.
            could_know = self._config.registry.url or frame.label not in schemas.bound
            if frame.protocol == CONFLUENT and could_know and (answer := await self._answer(frame)):
                schemas.registered[frame.label] = answer
            asked.add(frame.label)
            if len(schemas.registered) > _MAX_IDS:
                for label in schemas.registered.keys() - asked:
                    if isinstance(schemas.registered[label], str):
                        del schemas.registered[label]
        if not self._uses_kafka or not (claim := schemas.claim(frame)):
            return
        async with self._turn:
            if feed not in self._loaded:
                await self._load_bindings(feed, schemas)
            if self._reporter and frame.label not in schemas.bound and _could_read(schemas, frame):
                kafka, key = self._config.kafka, f"{_BINDING}/{feed}/{frame.label}/{claim}"
                async with connected(new_producer(kafka), kafka) as producer:
                    topic = Topics(self._config).reference.name
                    await producer.send_and_wait(topic, b"\x01", key.encode(), 0)
                await self._load_bindings(feed, schemas)

    async def _load_bindings(self, feed: str, schemas: WriterSchemas) -> None:
        prefix, bound = f"{_BINDING}/{feed}/".encode(), dict[str, str]()
        async with open_reader(self._config.kafka) as reader:
            partitions = await reader.partitions(Topics(self._config).reference.name)
            starts, ends = await reader.starts(partitions), await reader.ends(partitions)
            async for _, records in reader.read(starts, ends):
                for key in (r.key for r in records if r.key and r.key.startswith(prefix)):
                    label, claim = key.removeprefix(prefix).decode().split("/")
                    if claim not in bound.values():
                        bound.setdefault(label, claim)
        schemas.bound = bound
        self._loaded.add(feed)

    async def _answer(self, frame: Frame) -> Any:
        """A schema, or why the registry has none; or None, where there is no registry to ask."""
        at, answer = self._asked.get(frame.label, (None, None))
        if at is None or (not isinstance(answer, dict) and time.monotonic() - at > _ASK_AGAIN_S):
            answer = await self._ask(frame.ids[0])
            if len(self._asked) >= _MAX_IDS:
                self._asked.clear()
            self._asked[frame.label] = time.monotonic(), answer
        return answer

    async def _ask(self, schema_id: int) -> Any:
        if self._config.registry.url:
            if (text := await fetch_schema(self._config.registry, schema_id)) is None:
                return "is not in the registry"
        else:
            known = await read_schemas(self._config) if self._uses_kafka else []
            if (text := next((each.text for each in known if each.id == schema_id), None)) is None:
                return None
        try:
            return parse_schema(text.encode())
        except ValueError as error:
            return f"is of no use as the registry has it: {str(error)[:200]}"


def _is_settled(schemas: WriterSchemas, frame: Frame) -> bool:
    return frame.id in schemas.listed or isinstance(schemas.registered.get(frame.label), dict)


def _could_read(schemas: WriterSchemas, frame: Frame) -> bool:
    with suppress(Undecodable):
        return fits(frame, schemas.find(frame))
    return False
