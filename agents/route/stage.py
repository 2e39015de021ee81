"""The route stage: raw messages in; readings, feed topics, dead letters and problems out."""

import time
from collections import defaultdict
from collections.abc import AsyncIterable
from dataclasses import dataclass, replace

from agents.listening import Listening
from agents.publish import Packs, send_dead
from agents.route.edge_problems import EdgeProblems
from agents.route.feed_topics import FeedTopics
from agents.route.reference import ReferenceData
from agents.route.status import RouteStatus, system_readings
from agents.route.watermarks import Watermarks
from agents.route.writer_schemas import SchemaFinder
from agents.runtime.app import App
from agents.runtime.task import Batch, Task
from agents.runtime.turns import Turn
from clients.kafka.records import KafkaRecord
from feeds.clock_steps import ClockSteps
from feeds.feedset import FeedSet
from feeds.intake import Parts, Run, refusal
from feeds.local_time import LastRows
from feeds.problems import FeedProblems
from feeds.router import ONLY_FEED, Messages, Router
from feeds.unique import Seen
from models.config.sources import KafkaSource
from models.notices import Notice, RetireEdge, Skipped, decode_notice
from models.outputs import Dead
from models.raw import SHIPMENT, Heartbeat, Shipment
from models.readings import Beat, Expect, Meta, Reading
from models.redriven import REDRIVEN_TABLE, RedrivenIds
from models.times import now_ms
from models.versioned import UnreadableRecord
from rules.ruleset import RuleSet

# So many readings stay in the processor's cache from decoding to packing, which saves a quarter.
_AT_ONCE = 128
_PLUGIN_TURN_S = 0.05  # Plugins may take any time over a reading, so a count of them will not do.


@dataclass(slots=True)
class _Work:
    """One batch's task, with its shares of the tables."""

    task: Task
    status: RouteStatus
    edges: EdgeProblems
    seen: Seen
    clocks: ClockSteps
    problems: FeedProblems
    packs: Packs
    turn: Turn


class _Lines(defaultdict[tuple[str, int], Listening]):
    """The listening time of each input of one task, by topic and partition."""

    def __init__(self) -> None:
        super().__init__(Listening)


class Route:
    """The agent that decodes and enriches raw messages, and repartitions the readings by key."""

    feed_topics: FeedTopics  # Set once the schemas are registered.

    def __init__(self, app: App, feeds: FeedSet, rules: RuleSet, reference: ReferenceData) -> None:
        config = self._config = app.shared.config
        self._topics = app.own_topics
        self._feeds, self._rules, self._reference = feeds, rules, reference
        self._router = Router(
            feeds,
            reference.references,
            compact=feeds.shapes.keys() - rules.regrouped_feeds,
            turn_s=_PLUGIN_TURN_S if config.plugins else 0,
        )
        self._heartbeat = config.edge.heartbeat
        self._kafka_sources: defaultdict[str, list[str]] = defaultdict(list)
        for name, source in config.sources.items():
            if isinstance(source, KafkaSource) and feeds.by_source.get(name):
                self._kafka_sources[source.topic].append(name)
        parts = app.state_table("parts", lambda _: Parts(), "Large messages that have begun.")
        self._status = app.state_table(
            "status", lambda task: RouteStatus(task.partition, parts.of(task)), "Edges and ledger."
        )
        self._edges = app.state_table(
            "health", lambda task: EdgeProblems(config, task.reporter), "The edges' problems."
        )
        last_rows = app.state_table("last_rows", lambda _: LastRows(), "Local times' order.")
        self._seen = app.state_table(
            "unique", lambda task: Seen(last_rows.of(task)), "What `unique` has seen."
        )
        self._clocks = app.state_table("clocks", lambda _: ClockSteps(feeds), "Devices' clocks.")
        self._problems = app.state_table(
            "streaks",
            lambda task: FeedProblems(feeds, task.reporter, f"feeds/{task.partition}"),
            "The senders that go on failing.",
        )
        self._schemas = SchemaFinder(feeds, app.shared.reporter)
        self._silent_after = config.edge.silent_after
        self._expected = app.Table("expected", help="The lookup versions sent to the rules.")
        self._reached = app.Table("reached", help="Where each Kafka partition's readings went.")
        self._any_partition_listens = bool(rules.expected_lookups) or any(
            name in config.rules for rule in config.rules.values() for name in rule.from_
        )
        self._redriven = app.state_table(
            REDRIVEN_TABLE, lambda _: RedrivenIds(), "The dead letters that were routed again."
        )
        inputs = [self._topics.raw.name, *self._kafka_sources]
        channel = app.stage("route", inputs, state=self._topics.route_state, quarantine=True)

        # A task that waits for a web service must hold no other back. Otherwise they take turns,
        # or together they would leave the rules a small share of the core, and far behind.
        may_wait = reference.references.answers or self._schemas.in_use
        at_once = config.kafka.partitions if may_wait else 1

        @app.agent(channel, name="route", concurrency=at_once)
        async def route(batches: AsyncIterable[Batch]) -> None:
            """Decode, enrich and route messages."""
            async for batch in batches:
                await self._take(batch)

    async def _take(self, batch: Batch) -> None:
        task = batch.task
        shares = self._status.of(task), self._edges.of(task), self._seen.of(task)
        of_feeds = self._clocks.of(task), self._problems.of(task)
        work = _Work(task, *shares, *of_feeds, Packs(task, self._topics), Turn())
        line = task.local(_Lines)[batch.topic, batch.partition]
        line.look(int(time.monotonic() * 1000), batch.caught_up)
        if batch.topic == self._topics.raw.name:
            watermarks = task.local(Watermarks, self._config, task.partition)
            for record in batch.records:
                watermarks.reach(work.packs, record.timestamp)
                await self._take_raw(work, batch, record)
            if not batch.records:
                self._keep_watch(work, line)
                watermarks.keep_time(work.packs, batch.caught_up, bool(work.status.edges))
        else:
            await self._take_kafka(work, batch, line)
        work.problems.report(now_ms())
        work.packs.send()

    async def _take_kafka(self, work: _Work, batch: Batch, line: Listening) -> None:
        edge, sources, now = f"kafka-{batch.partition}", self._kafka_sources[batch.topic], now_ms()
        for start in range(0, len(batch.records), _AT_ONCE):
            part = replace(batch, records=batch.records[start : start + _AT_ONCE])
            for source in sources:
                await self._route(work, source, _messages(part, edge, source, line.since_beat, now))
        passed = line.take_beat(now, self._heartbeat)
        beat = Beat(edge, now, self._heartbeat, dict.fromkeys(sources, passed))
        if passed:
            self._pass_on(work, work.clocks.beat(beat))
        work.packs.send()
        listeners = self._listeners(f"{batch.topic}/{batch.partition}", work.packs.reached)
        if passed:
            work.packs.broadcast(beat, listeners)

    def _listeners(self, line: str, just_reached: set[int]) -> list[int] | None:
        """The partitions that need a line's beats. Sent to all, they would grow with the square."""
        if self._any_partition_listens:
            return None
        reached: list[int] = self._reached.get(line, [])
        if not just_reached.issubset(reached):
            reached = self._reached[line] = sorted(just_reached.union(reached))
        return reached

    async def _take_raw(self, work: _Work, batch: Batch, record: KafkaRecord) -> None:
        stored, key = record.value or b"", (record.key or b"").decode(errors="replace")
        at = record.timestamp
        meta = Meta(key, batch.topic, at, at, 0, batch.partition, record.offset)
        try:
            if notice := decode_notice(stored):
                await self._take_notice(work, notice, meta)
            else:
                await self._take_shipment(work, SHIPMENT.decode(stored), meta)
        except UnreadableRecord as error:
            reason = f"{error}; only edges write here, so name your own topic in a `kafka` source"
            self._refuse(work, refusal(stored, meta, reason))

    async def _take_shipment(self, work: _Work, shipment: Shipment, where: Meta) -> None:
        status, intake = work.status, work.status.intake
        status.heard(shipment, where.ingested)
        for item in intake.open(shipment, where.partition, where.offset, where.ingested):
            if isinstance(item, Run):
                status.note_run(shipment.edge, item)
                intake.count(
                    shipment, item.source, *await self._route(work, item.source, item.messages)
                )
            elif isinstance(item, Heartbeat):
                before, beat = status.beat(shipment, item)
                work.edges.take_heartbeat(before, status.edges[shipment.edge], item)
                self._pass_on(work, work.clocks.beat(beat))
                work.packs.broadcast(beat)
                self._to_rules(work, list(system_readings(status.edges[shipment.edge])))
            else:
                intake.count(shipment, item.source, 0, 1)
                self._refuse(work, item)
        work.edges.take_shipment(shipment, status.edges[shipment.edge])
        if loss := intake.settle(shipment):
            work.edges.lost(loss, status.edges[shipment.edge], where.ingested)

    async def _take_notice(self, work: _Work, notice: Notice, where: Meta) -> None:
        if isinstance(notice, RetireEdge):
            work.status.retire(where.edge)
            work.problems.retire_edge(where.edge)
            work.packs.broadcast(Beat(where.edge, where.ingested, self._heartbeat, {}, True))
            work.task.reporter.retire_edge(where.edge)
        elif isinstance(notice, Skipped):
            work.task.reporter.note(notice.problem())
        elif (redriven := self._redriven.of(work.task)).take(notice, where.ingested):
            redriven.finish(notice.letter.id)
            messages = [_as_message(notice.letter, where)]
            await self._route(work, notice.letter.source, messages, redriven=True)

    async def _route(
        self, work: _Work, source: str, messages: Messages, redriven: bool = False
    ) -> tuple[int, int]:
        """Returns how many of the messages were taken, and how many are dead."""
        taken = dead = 0
        letters: list[Dead] = []
        await self._schemas.prepare(source, messages, work.task)
        await self._reference.prepare(self._router, source, messages)
        for routed in self._router.route(source, messages, work.seen):
            refused = self.feed_topics.send(work.task, routed.readings, routed.counts)
            work.problems.take_written(routed.readings, refused, now_ms())
            work.problems.take_fields(routed, messages, now_ms())
            self._pass_on(work, work.clocks.take(routed.readings))
            letters += routed.dead
            for letter in routed.dead:
                send_dead(work.task, self._topics, letter)
            work.status.count_readings(routed.counts)
            for feed, counts in routed.counts.items():
                work.task.count(f"readings/{feed}", counts.kept)
            taken, dead = taken + routed.taken, dead + routed.dead_messages
            await work.turn.give_way()
        if not redriven:
            work.problems.take_messages(messages, letters, now_ms())
        return taken, dead

    def _refuse(self, work: _Work, letter: Dead) -> None:
        send_dead(work.task, self._topics, letter)
        work.problems.take_refusal(letter, now_ms())

    def _pass_on(self, work: _Work, readings: list[Reading]) -> None:
        """Readings whose times are settled."""
        if readings:
            work.problems.take_readings(readings, now_ms())
            self._share_references(work.task, readings)
            self._to_rules(work, readings)

    def _to_rules(self, work: _Work, readings: list[Reading]) -> None:
        work.packs.add_readings(readings)
        for placed_by, copy in self._rules.regroup(readings):
            work.packs.add(placed_by, copy)
        work.packs.send(at_least=_AT_ONCE // 2)

    def _share_references(self, task: Task, readings: list[Reading]) -> None:
        if wanted := self._feeds.reference_feeds:
            records = [self._reference.record(each) for each in readings if each.feed in wanted]
            if records:
                task.send_all(self._topics.reference.name, 0, records)

    def _keep_watch(self, work: _Work, line: Listening) -> None:
        now = now_ms()
        if line.unbroken:
            self._pass_on(work, work.clocks.overdue(now, self._silent_after))
        work.edges.check_silence(work.status.edges, now, line.unbroken)
        for lookup in sorted(self._rules.expected_lookups) if work.task.partition == 0 else ():
            version, keys = self._reference.lookup_keys(lookup)
            if self._expected.get(lookup) != version:
                self._expected[lookup] = version
                work.packs.broadcast(Expect(lookup, now, keys))


def _messages(batch: Batch, edge: str, source: str, listened: int, now: int) -> Messages:
    """A `kafka` source's records. The key is the peer, and the headers are the attributes."""
    topic, partition, messages = batch.topic, batch.partition, []
    for record in batch.records:
        if (value := record.value) is None:
            continue
        at = stamp if (stamp := record.timestamp) and 0 < stamp < now else now
        peer = key.decode("utf-8", "replace") if (key := record.key) else None
        meta = Meta(edge, source, at, at, listened, partition, record.offset, 0, topic, peer)
        if headers := record.headers:
            meta.attributes = {n: (v or b"").decode("utf-8", "replace") for n, v in headers}
        messages.append((value, meta))
    return messages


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
