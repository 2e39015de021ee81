"""The route stage: raw messages in; readings, feed topics, dead letters and problems out."""

import time
from collections import defaultdict
from collections.abc import AsyncIterable
from dataclasses import dataclass, field
from functools import partial

from agents.listening import Listening
from agents.publish import send_dead
from agents.publish_readings import PackWriter
from agents.route.edge_problems import EdgeProblems
from agents.route.feed_topics import FeedTopics
from agents.route.reference import ReferenceData
from agents.route.slices import take_in_slices
from agents.route.strays import RawInput
from agents.route.watermarks import Watermarks
from agents.route.writer_schemas import SchemaFinder
from agents.runtime.app import App
from agents.runtime.task import Batch, Task
from agents.runtime.turns import Turn
from clients.threads import until_done
from feeds.clocks.steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.feedset import FeedSet
from feeds.fields.local_time import LastRows
from feeds.intake.parts import PartialMessages
from feeds.intake.route_status import RouteStatus
from feeds.intake.shipments import Run, refusal
from feeds.intake.source_names import SourceNames
from feeds.memory.births import BIRTHS_TABLE, Births
from feeds.memory.key_memory import KeyMemory
from feeds.memory.unique import Seen
from feeds.messages import MessageBuffer, Messages
from feeds.problems import FeedProblems
from feeds.router import ONLY_FEED, Router
from models.config.sources import KafkaSource
from models.notices import Notice, Redrive, RetireEdge, Skipped, decode_notice
from models.outputs import Dead
from models.packs import Pack
from models.raw import SHIPMENT, Shipment
from models.readings import Beat, Expect, Meta
from models.redriven import REDRIVEN_TABLE, RedrivenIds
from models.status import EdgeStatus
from models.times import now_ms
from models.versioned import UnreadableRecord
from rules.ruleset import RuleSet

_GATHERED = 1000  # Messages and notices, of any edges and sources, are routed together.
_HEARTBEATS_WAIT_S = 1.0
_IDLE_S = 1.0
_PLUGIN_TURN_S = 0.05  # Plugins may take any time over a reading, so a count of them will not do.


@dataclass(slots=True)
class _Work:
    """One batch's task, with its shares of the tables."""

    task: Task
    status: RouteStatus
    edges: EdgeProblems
    engine: RouteEngine
    problems: FeedProblems
    packs: PackWriter
    had_messages: bool = False
    turn: Turn = field(default_factory=Turn)
    inbox: MessageBuffer = field(default_factory=MessageBuffer)
    shipments: dict[int, Shipment] = field(default_factory=dict)  # By offset.
    epochs: dict[str, int] = field(default_factory=dict)  # Of each edge's last shipment.


class _Lines(defaultdict[tuple[str, int], Listening]):
    """The listening time of each input of one task, by topic and partition."""

    def __init__(self) -> None:
        super().__init__(Listening)


class Route:
    """The agent that decodes and enriches raw messages, and repartitions the readings by key."""

    feed_topics: FeedTopics  # Set once the schemas are registered.

    def __init__(self, app: App, feeds: FeedSet, rules: RuleSet, reference: ReferenceData) -> None:
        config = self._config = app.shared.config
        self._topics, self._shared = app.own_topics, app.shared
        self._feeds, self._rules, self._reference = feeds, rules, reference
        self._router = Router(
            feeds,
            reference.references,
            turn_s=_PLUGIN_TURN_S if config.plugins or feeds.has_models else 0,
        )
        self._heartbeat = config.edge.heartbeat
        self._kafka_sources: defaultdict[str, list[str]] = defaultdict(list)
        for name, source in config.sources.items():
            if isinstance(source, KafkaSource) and feeds.by_source.get(name):
                self._kafka_sources[source.topic].append(name)
        parts = app.state_table(
            "parts", lambda _: PartialMessages(), "Large messages that have begun."
        )
        self._status = app.state_table(
            "status",
            lambda task: RouteStatus(
                task.partition,
                parts.of(task),
                SourceNames(config.sources, feeds.identities),
                config.edge.backlog_wait,
            ),
            "Edges and ledger.",
        )
        self._edges = app.state_table(
            "health",
            lambda task: EdgeProblems(config, task.reporter, feeds.identities),
            "The edges' problems.",
        )
        last_rows = app.state_table("last_rows", lambda _: LastRows(), "Local times' order.")
        births = app.state_table(BIRTHS_TABLE, lambda _: Births(), "Sparkplug's sessions.")
        keys = app.state_table(
            "keys",
            lambda _: KeyMemory(feeds.key_memories, partial(app.shared.identities.id_of, "feed")),
            "What the feeds hold for each key.",
        )
        self._seen = app.state_table(
            "unique",
            lambda task: Seen(last_rows.of(task), births.of(task), keys.of(task)),
            "What `unique` has seen.",
        )
        self._clocks = app.state_table("clocks", lambda _: ClockSteps(feeds), "Devices' clocks.")
        self._problems = app.state_table(
            "streaks",
            lambda task: FeedProblems(feeds, task.reporter, f"feeds/{task.partition}"),
            "The senders that go on failing.",
        )
        self._schemas = SchemaFinder(feeds, app.shared.reporter)
        self._silent_after = config.edge.silent_after
        self._expected = app.own_table("expected", "The lookup versions sent to the rules.")
        self._reached = app.own_table("reached", "Where each Kafka partition's readings went.")
        self._any_partition_listens = bool(rules.expected_lookups) or any(
            name in config.rules for rule in config.rules.values() for name in rule.from_
        )
        self._redriven = app.state_table(
            REDRIVEN_TABLE, lambda _: RedrivenIds(), "The dead letters that were routed again."
        )
        inputs = [self._topics.raw.name, *self._kafka_sources]
        channel = app.stage("route", inputs, state=self._topics.route_state, quarantine=True)
        self._stage = app.stages["route"]
        self._stage.is_first = True
        # Each fetch costs the same, so a fleet that sends only heartbeats is fetched less often.
        self._last_message_at = 0.0
        self._stage.is_idle = lambda: time.monotonic() > self._last_message_at + _IDLE_S
        self._stage.input_kinds[self._topics.raw.name] = partial(RawInput, app.shared)

        # A task that waits for a web service or a model must hold no other back. Otherwise they
        # take turns, or together they would leave the rules a small share of the core.
        may_wait = reference.references.answers or self._schemas.in_use or feeds.has_models
        at_once = config.kafka.partitions if may_wait else 1

        @app.agent(channel, name="route", concurrency=at_once)
        async def route(batches: AsyncIterable[Batch]) -> None:
            """Decode, enrich and route messages."""
            async for batch in batches:
                await (take_in_slices(self._take, batch) if feeds.has_models else self._take(batch))

    def edges(self) -> list[EdgeStatus]:
        """Those whose messages this worker routes."""
        tasks = (runner.task for runner in self._stage.runners.values() if runner.task)
        return [edge for task in tasks for edge in self._status.of(task).edges.values()]

    async def _take(self, batch: Batch) -> None:
        task = batch.task
        problems, publish = self._problems.of(task), partial(self.feed_topics.send, task)
        seen, clocks = self._seen.of(task), self._clocks.of(task)
        engine = RouteEngine(self._router, seen, clocks, problems, publish)
        packs = PackWriter(task, self._topics, self._shared.pack_version)
        work = _Work(task, self._status.of(task), self._edges.of(task), engine, problems, packs)
        line = task.local(_Lines)[batch.topic, batch.partition]
        line.look(int(time.monotonic() * 1000), batch.caught_up)
        if batch.topic != self._topics.raw.name:
            await self._take_kafka(work, batch, line)
        elif batch.records:
            was_awaited = task.is_awaited
            await self._take_raw(work, batch)
            if not was_awaited and not work.had_messages:
                # A transaction for each heartbeat of a large fleet would be most of an idle worker.
                task.postpone_commit(min(self._heartbeat / 5_000, _HEARTBEATS_WAIT_S))
        else:
            self._keep_watch(work, line)
            self._watermarks(task).keep_time(packs, batch.caught_up, bool(work.status.edges))
        if work.had_messages:
            self._last_message_at = time.monotonic()
        problems.report(now_ms())

    async def _take_kafka(self, work: _Work, batch: Batch, line: Listening) -> None:
        edge, sources, now = f"kafka-{batch.partition}", self._kafka_sources[batch.topic], now_ms()
        for source in sources if batch.records else ():
            meta = Meta(edge, source, now, now, line.since_beat, batch.partition, topic=batch.topic)
            await self._route(work, Messages.from_kafka(batch.records, meta))
        passed = line.take_beat(now, self._heartbeat)
        beat = Beat(edge, now, self._heartbeat, dict.fromkeys(sources, passed))
        if passed:
            self._pass_on(work, Pack(work.engine.settle(Pack.of([beat]), now).blocks))
        listeners = self._listeners(f"{batch.topic}/{batch.partition}", work.packs.reached)
        if passed:
            work.packs.broadcast([beat], listeners)

    def _listeners(self, line: str, just_reached: set[int]) -> list[int] | None:
        """The partitions that need a line's beats. Sent to all, they would grow with the square."""
        if self._any_partition_listens:
            return None
        reached: list[int] = self._reached.get(line, [])
        if not just_reached.issubset(reached):
            reached = self._reached[line] = sorted(just_reached.union(reached))
        return reached

    async def _take_raw(self, work: _Work, batch: Batch) -> None:
        watermarks, last = self._watermarks(work.task), None
        for record in batch.records:
            if watermark := watermarks.reach(record.timestamp, last):
                work.inbox.add_notice(last := watermark)
            stored, key = record.value or b"", (record.key or b"").decode(errors="replace")
            at = record.timestamp
            meta = Meta(key, batch.topic, at, at, 0, batch.partition, record.offset)
            try:
                taken = decode_notice(stored) or SHIPMENT.decode(stored)
                if isinstance(taken, Shipment):
                    await self._take_shipment(work, taken, meta)
                else:
                    await self._take_notice(work, taken, meta)
            except UnreadableRecord as error:
                reason = (
                    f"{error}; only edges write here, so name your own topic in a `kafka` source"
                )
                await self._refuse(work, refusal(stored, meta, reason))
            if len(work.inbox) >= _GATHERED:
                await self._empty_inbox(work)
        await self._empty_inbox(work)

    async def _take_shipment(self, work: _Work, shipment: Shipment, where: Meta) -> None:
        status, inbox = work.status, work.inbox
        # A later epoch may close this one's ledger, which must first have its dead counted.
        if work.epochs.get(shipment.edge, shipment.epoch) != shipment.epoch:
            await self._empty_inbox(work)
        work.epochs[shipment.edge], work.shipments[where.offset] = shipment.epoch, shipment
        place = where.partition, where.offset, where.ingested
        for entry in status.open(shipment, *place, work.edges):
            if isinstance(entry, Run):
                inbox.add(entry.messages)
            elif isinstance(entry, Dead):
                await self._refuse(work, entry)
            else:
                inbox.add_notice(entry)

    async def _take_notice(self, work: _Work, notice: Notice, where: Meta) -> None:
        await self._empty_inbox(work)
        redriven = self._redriven.of(work.task)
        if isinstance(notice, RetireEdge):
            work.status.retire(where.edge)
            work.problems.retire_edge(where.edge)
            work.packs.broadcast([Beat(where.edge, where.ingested, self._heartbeat, {}, True)])
            work.task.reporter.retire_edge(where.edge)
        elif isinstance(notice, Skipped):
            work.task.reporter.note(notice.problem())
        elif isinstance(notice, Redrive) and redriven.take(notice, where.ingested):
            redriven.finish(notice.letter.id)
            letter = self._feeds.identities.output(notice.letter)
            await self._route(work, Messages.of([_as_message(letter, where)]), redriven=True)

    async def _empty_inbox(self, work: _Work) -> None:
        for meta in await self._route(work, work.inbox.take()) if work.inbox else ():
            work.status.intake.count_as_dead(work.shipments[meta.offset], meta.source)

    async def _route(self, work: _Work, messages: Messages, redriven: bool = False) -> list[Meta]:
        """Returns the envelopes of the messages that no feed could read."""
        task, refused = work.task, []
        work.had_messages |= bool(messages)
        await self._schemas.prepare(messages, task)
        await self._reference.prepare(self._router, messages, seen=work.engine.seen)
        for routed in work.engine.take(messages, now_ms(), redriven=redriven):
            self._pass_on(work, routed.pack)
            for letter in routed.dead:
                send_dead(task, self._topics, letter)
            work.status.count_readings(routed.counts)
            for feed, counts in routed.counts.items():
                task.count(f"readings/{feed}", counts.kept)
            refused += routed.refused
            await (until_done(routed.waiting) if routed.waiting else work.turn.give_way())
        return refused

    async def _refuse(self, work: _Work, letter: Dead) -> None:
        await self._empty_inbox(work)
        send_dead(work.task, self._topics, letter)
        work.problems.take_refusal(letter, now_ms())

    def _pass_on(self, work: _Work, pack: Pack) -> None:
        """Readings whose times are settled."""
        if shared := pack.readings(self._feeds.reference_feeds):
            records = map(self._reference.record, shared)
            work.task.send_all(self._topics.reference.name, 0, records)
        work.packs.send(pack, self._rules)

    def _watermarks(self, task: Task) -> Watermarks:
        return task.local(Watermarks, self._config, task.partition)

    def _keep_watch(self, work: _Work, line: Listening) -> None:
        now = now_ms()
        if line.unbroken:
            self._pass_on(work, work.engine.overdue(now, self._silent_after))
        work.edges.check_silence(work.status.edges, now, line.unbroken)
        for lookup in sorted(self._rules.expected_lookups) if work.task.partition == 0 else ():
            version, keys = self._reference.lookup_keys(lookup)
            # After each edit too, for a rule that has only now come to expect these.
            if self._expected.get(lookup) != (told := f"{version} {self._shared.fingerprint}"):
                self._expected[lookup] = told
                work.packs.broadcast([Expect(lookup, now, keys)])


def _as_message(letter: Dead, where: Meta) -> tuple[bytes, Meta]:
    only = {ONLY_FEED: letter.feed} if letter.feed else {}
    meta = Meta(
        letter.edge or where.edge,
        letter.source,
        letter.received or where.received,
        where.ingested,
        partition=where.partition,
        offset=where.offset,
        topic=letter.topic,
        peer=letter.peer,
        attributes=(letter.attributes or {}) | only or None,
        tags=letter.tags,
    )
    return letter.payload, meta
