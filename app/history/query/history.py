"""The tables that come from Kafka."""

from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec

from agents.sinks.columns import ReadingColumns
from app.changes.edit import Edit
from app.cli.running import run
from app.history.dead.letters import Choice, Redriven, letters
from app.history.export.records import ENVELOPE_SHAPE, ExportFilter, envelopes_of, messages
from app.history.extents import Extent, locate
from app.history.query import shapes
from app.history.query.database import QueryDatabase, QueryTable
from app.history.query.incidents import IncidentRows
from app.history.ranges import Range
from app.history.raw import raw_topics
from app.history.streams import outputs, packs
from app.output.progress import Progress
from app.project import Project
from clients.actions import read_actions
from clients.kafka.reader import open_reader
from clients.parquet import Columns, ParquetWriter, transposed
from feeds.fields.widening import lenient
from models.blocks import Block
from models.faults import UserError
from models.identities import Identities
from models.ordered import OrderedBlocks
from models.shapes import Shape
from models.system_feed import SYSTEM
from models.topics import Topic, Topics

Batches = AsyncGenerator[Columns]
Read = Callable[[Progress], Batches]
MetaOf = Callable[[Block], Columns]
Shown = dict[str, Any]


class HistoryTables:
    """Makes query tables of a range of Kafka: feeds, rules, alerts and dead letters."""

    def __init__(self, project: Project, span: Range, with_meta: bool) -> None:
        self._project, self._config = project, project.config
        self._topics = Topics(project.config)
        self._span = span
        self._edit: Edit | None = None
        self._meta = ENVELOPE_SHAPE if with_meta else None

    def tables(self) -> dict[str, QueryTable]:
        """The config's own names come before ours."""
        project, topics = self._project, self._topics
        own = {rule: self._rule_table(rule) for rule in project.rules.plans}
        own |= {feed: self._feed_table(feed) for feed in project.feeds.shapes}
        incidents = IncidentRows(project.rules)
        late = partial(self._outputs, topics.late, shapes.LATE)
        alerts = partial(self._outputs, topics.alerts, shapes.ALERTS)
        windows = partial(self._outputs, topics.windows, shapes.WINDOWS)
        built_in = {
            "incidents": _table(
                "alerts, one row from firing to resolved",
                incidents.shape,
                partial(self._incident_alerts, incidents),
                incidents.select,
            ),
            "alerts": _table("every alert", shapes.ALERTS, alerts),
            "windows": _table("every window rule's rows", shapes.WINDOWS, windows, shapes.latest),
            "late": _table("late readings", shapes.LATE, late),
            "dead": _table("dead letters", shapes.DEAD, self._dead),
            "readings": self._all_readings(),
            "raw": _table("messages as they came", shapes.MESSAGES, self._messages),
        }
        return dict(sorted(own.items())) | {n: t for n, t in built_in.items() if n not in own}

    def _feed_table(self, feed: str) -> QueryTable:
        layout = ReadingColumns(self._project.feeds.shapes[feed], shapes.PARTS, self._meta)
        about = "Headwater's own health" if feed == SYSTEM else "a feed's readings"
        return _table(about, layout.shape, partial(self._readings, {feed}, layout.of))

    def _all_readings(self) -> QueryTable:
        layout = ReadingColumns({"data": "any"}, ("feed", *shapes.PARTS), self._meta)

        def columns(blocks: OrderedBlocks, meta_of: MetaOf) -> Columns:
            return layout.of(blocks, meta_of) | {"data": blocks.column(Block.records)}

        read = partial(self._readings, self._config.feeds, columns)
        return _table("every feed's readings", layout.shape, read)

    def _rule_table(self, rule: str) -> QueryTable:
        rules, topics = self._project.rules, self._topics
        if rule not in rules.windowed:
            shape: Shape = {**rules.alert_shapes[rule], "steps": "any"}
            return _table(
                "a rule's alerts", shape, partial(self._outputs, topics.alerts, shape, rule=rule)
            )
        if not rules.publishes_rows(rule):
            return QueryTable("not stored, as the rule has no `topic`", partial(_unstored, rule))
        shape = rules.shapes[rule] | {"partial": rules.shapes[rule].get("partial", "bool")}
        read = partial(self._outputs, topics.windows, shape, rule=rule, change=shapes.flat_row)
        return _table("a window rule's rows", shape, read, shapes.latest)

    async def _identities(self) -> Identities:
        self._edit = self._edit or await Edit.of(self._project)
        return self._edit.identities

    async def _extent(self, topic: Topic, progress: Progress) -> Extent:
        return await locate(self._config, [topic.name], self._span, progress)

    async def _readings(
        self,
        feeds: Collection[str],
        columns: Callable[[OrderedBlocks, MetaOf], Columns],
        progress: Progress,
    ) -> Batches:
        config, extent = self._config, await self._extent(self._topics.readings, progress)
        identities = await self._identities()
        async with aclosing(packs(config.kafka, extent, progress)) as stored:
            async for pack in stored:
                found = OrderedBlocks([identities.pack(pack.items).of_feeds(feeds)])
                progress.count += len(found)
                yield columns(found, lambda block: envelopes_of(block.meta, config))

    async def _outputs(
        self,
        topic: Topic,
        shape: Shape,
        progress: Progress,
        rule: str | None = None,
        change: Callable[[Shown], Shown] = lambda shown: shown,
    ) -> Batches:
        extent, typed = await self._extent(topic, progress), lenient(shape)
        identities = await self._identities()
        has_one_name = rule and identities.names_of("rule", rule) == [rule]
        holding = msgspec.json.encode(rule) if has_one_name else b""
        async with aclosing(outputs(self._config.kafka, extent, progress, holding=holding)) as each:
            async for batch in each:
                named = (identities.shown(it.shown) for it in batch)
                chosen = (shown for shown in named if rule in (None, shown.get("rule")))
                yield transposed([typed(change(shown)) for shown in chosen], shape)

    async def _incident_alerts(self, incidents: IncidentRows, progress: Progress) -> Batches:
        change = partial(incidents.row, await read_actions(self._config))
        shape = incidents.shape
        async with aclosing(
            self._outputs(self._topics.alerts, shape, progress, None, change)
        ) as it:
            async for batch in it:
                yield batch
        if self._span == Range():  # One may have been firing for longer than Kafka keeps alerts.
            async with open_reader(self._config.kafka) as reader:
                firing = await reader.table(self._topics.open_alerts.name)
            alerts = map(msgspec.json.decode, firing.values())
            rows = map(change, map((await self._identities()).shown, alerts))
            yield transposed(list(map(lenient(shape), rows)), shape)

    async def _dead(self, progress: Progress) -> Batches:
        config, typed = self._config, lenient(shapes.DEAD)
        extent, redriven = await self._extent(self._topics.dead, progress), Redriven(config)
        found = letters(config, extent, Choice(), await redriven.catch_up(), progress)
        async with aclosing(found):
            async for letter in found:
                row = typed(letter.shown() | {"partial": letter.dead.partial})
                yield transposed([row], shapes.DEAD)

    async def _messages(self, progress: Progress) -> Batches:
        config = self._config
        extent = await locate(config, raw_topics(config), self._span, progress)
        every = ExportFilter({}, identities=await self._identities())
        async with aclosing(messages(config, extent, every, progress)) as batches:
            async for batch in batches:
                yield envelopes_of(batch.meta, config) | {"payload": batch.payloads}


def _table(
    about: str,
    shape: Shape,
    read: Read,
    refine: Callable[[str], str] = str,
) -> QueryTable:
    async def fill(progress: Progress, writer: ParquetWriter) -> None:
        async with aclosing(read(progress)) as batches:
            async for batch in batches:
                writer.add(batch)

    def load(database: QueryDatabase) -> str:
        return refine(database.spooled(shape, lambda writer: run(fill(database.progress, writer))))

    return QueryTable(about, load, shape)


def _unstored(rule: str, database: QueryDatabase) -> str:
    raise UserError(
        f"{rule!r} makes a row for each reading, which is stored only if the rule has a `topic`; "
        "give it one, or use a SQL window over its feed"
    )
