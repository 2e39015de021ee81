"""Arrivals in; readings, rows and alerts out, by the engines that the workers run. Pure.

Where a worker has a heartbeat every few seconds, these engines have one several times a second, so
whatever falls due between two readings is found that much sooner.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from app.edge.alarms.memory import Newest, last_readings
from app.edge.alarms.problems import unknown_schema
from app.edge.alarms.tables import Tables
from app.project import Project
from edge.inbox import Arrival
from feeds.clocks.steps import ClockSteps
from feeds.engine import RouteEngine
from feeds.enrich.lookups import LookupTable
from feeds.enrich.references import References
from feeds.fields.local_time import LastRows
from feeds.memory.births import Births
from feeds.memory.key_memory import KeyMemory
from feeds.memory.unique import Seen
from feeds.messages import Message, MessageBuffer
from feeds.router import Router
from models.outputs import Alert, Dead, WindowRow
from models.packs import Pack
from models.problems import Problem, Reporter
from models.readings import Beat, Expect, Item, Meta, Reading, Retire
from models.shared_rows import SHARED_ROW, SharedRow
from models.shares import Changes, Share
from models.versioned import Codec
from rules.engine import Engine, Output

RULES, READINGS, ROWS, POSITION = "rules", "readings", "rows", "position"
TABLES = (RULES, READINGS, ROWS, POSITION, "unique", "keys", "births", "last_rows", "clocks")

GRACE_MS = 250  # For which a deadline waits for the readings from just before it.
_BEAT_MS = 100  # At the closest, among messages.
_REFERENCE_VALUES = 50_000  # For each `latest` or `nearest` step.


class Position(Struct):
    """The last heartbeat that the engines were given."""

    edge: str = ""
    run: int = 0
    time: int = 0
    listened: dict[str, int] = {}  # Since that run began.
    arrivals: int = 0
    whole_from: dict[str, int] = {}  # By id, for the rules that began after the others.

    @classmethod
    def stored(cls, tables: Tables) -> "Position":
        return _POSITION.decode(tables[POSITION][b""]) if tables[POSITION] else cls()

    def changes(self) -> Changes:
        return [(b"", _POSITION.encode(self))]


_POSITION: Codec[Position] = Codec("local position", Position)


@dataclass(slots=True)
class JudgedArrivals:
    """What came of some arrivals, for the sinks."""

    readings: list[Reading] = field(default_factory=list)
    outputs: list[Alert | WindowRow] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.readings or self.outputs)


def open_alerts(engine: Engine) -> list[Alert]:
    states = (*engine.states(), *engine.paused.states)
    return [state.alarm.open for state in states if state.alarm and state.alarm.open]


class Judge:
    """One edge's feeds and rules, with their state. It is for one thread at a time."""

    def __init__(
        self,
        project: Project,
        tables: Tables,
        lookups: Mapping[str, LookupTable],
        renamed: Mapping[str, str] = {},
    ) -> None:
        """The project must have its identities. The tables are only read.

        `renamed` has the sources' other names, such as those in a config that failed its trial.
        """
        config, feeds, rules = project.config, project.feeds, project.rules
        self.reporter = Reporter()
        self._edge, self._tags = config.edge.name, config.edge.tags or None
        self._feeds, self._rules, self._identities = feeds, rules, rules.identities
        self._renamed = {**rules.identities.renamed["source"], **renamed}
        self._position = position = Position.stored(tables)
        self._references = References(feeds, _REFERENCE_VALUES)
        self._routers = {
            checks: Router(feeds, self._references, check_clocks=checks) for checks in (True, False)
        }
        self._taken = {name for sink in config.sinks.values() for name in sink.from_}
        self._row_tags = rules.row_tags()
        began = ((it.name, position.whole_from.get(it.id)) for it in rules.plans.values())
        self.engine = Engine(
            rules,
            reporter=self.reporter,
            rows_of=self._taken | rules.shared,
            whole_from={name: time for name, time in began if time is not None},
        )
        keys = KeyMemory(feeds.key_memories, lambda name: self._identities.id_of("feed", name))
        self._seen, self._clocks = Seen(LastRows(), Births(), keys), ClockSteps(feeds)
        self._readings, self._rows = last_readings(), Newest(SHARED_ROW, lambda row: row.end)
        self._shares: dict[str, Share] = {
            RULES: self.engine,
            READINGS: self._readings,
            ROWS: self._rows,
            "unique": self._seen,
            "keys": keys,
            "births": self._seen.births,
            "last_rows": self._seen.last_rows,
            "clocks": self._clocks,
        }
        for table, share in self._shares.items():
            tables.restored(table, share)
        self._recall()
        self._notices: list[Item] = []
        if position.edge not in ("", self._edge):  # Nobody will listen under that id again.
            self._notices.append(Beat(position.edge, position.time, GRACE_MS, {}, True))
        position.edge = self._edge
        for name, rows in lookups.items():
            self.set_lookup(name, rows)

    def set_lookup(self, name: str, table: LookupTable) -> None:
        self._references.set_lookup(name, table)
        if name in self._rules.expected_lookups:
            self._notices.append(Expect(name, 0, list(table.rows)))

    def retire(self, order: Retire) -> None:
        self._notices.append(order)
        for feed, key, reading in list(self._readings):
            if key == order.key and order.applies_to([self._identities.reading(reading).feed]):
                self._readings.forget(feed, key)

    def take(self, arrivals: Sequence[Arrival]) -> JudgedArrivals:
        judged, inbox = JudgedArrivals(), MessageBuffer()
        for arrival in arrivals:
            self._add(arrival, inbox)
        if inbox:
            route = RouteEngine(self._routers[arrivals[-1].is_clock_set], self._seen, self._clocks)
            for routed in route.take(inbox.take()):
                for problem in (*routed.problems, *self._unknown_schemas(routed.dead)):
                    self.reporter.note(problem)
                self._remember(routed.pack)
                judged.readings += routed.pack.readings(self._taken)
                self._note(self.engine.take(routed.pack), judged)
            notices, self._notices = self._notices, []
            now = self._position.time
            self._note(self.engine.take(replace(each, time=now) for each in notices), judged)
        return judged

    def changes(self) -> dict[str, Changes]:
        changes = {table: list(share.changes()) for table, share in self._shares.items()}
        return changes | {POSITION: self._position.changes()}

    def _add(self, arrival: Arrival, inbox: MessageBuffer) -> None:
        position, renamed = self._position, self._renamed
        if (arrival.run, arrival.time) < (position.run, position.time) and not arrival.messages:
            return  # The last tick of a run, which later messages have overtaken.
        if arrival.run != position.run:
            position.run, position.listened = arrival.run, {}
        passed = {
            renamed.get(name, name): max(0, total - position.listened.get(name, 0))
            for name, total in arrival.listened.items()
        }
        if not arrival.messages or arrival.time - position.time >= _BEAT_MS:
            inbox.add_notice(Beat(self._edge, arrival.time, GRACE_MS, passed, True))
            position.time, position.listened, passed = arrival.time, arrival.listened, {}
        if arrival.messages:
            position.arrivals += 1
            source = renamed.get(name := arrival.messages[0].source, name)
            if source in self._feeds.by_source:
                inbox.add(self._messages(arrival, source, passed.get(source, 0)))

    def _messages(self, arrival: Arrival, source: str, listened: int) -> Iterable[Message]:
        for index, it in enumerate(arrival.messages):
            if not it.refused:
                at, offset = it.received + arrival.shift, self._position.arrivals
                yield it.payload, Meta(
                    self._edge, source, at, at, listened, 0, offset, index,
                    it.topic, it.peer, it.attributes, self._tags,
                )  # fmt: skip

    def _unknown_schemas(self, letters: Iterable[Dead]) -> Iterator[Problem]:
        """The workers report any other dead letter. These they can read, and so would not."""
        for letter in letters:
            for name in self._feeds.by_source.get(letter.source, ()):
                decoder = self._feeds.plans[name].decoder
                schemas = decoder and decoder.format.writer_schemas
                if schemas and not schemas.is_certain_of(letter.payload):
                    yield unknown_schema(name)

    def _note(self, outputs: list[Output], judged: JudgedArrivals) -> None:
        for it in outputs:
            if isinstance(it, Alert | WindowRow):
                judged.outputs.append(it)
            if isinstance(it, WindowRow) and it.rule in self._row_tags:
                row = SharedRow(it.id, it.revision, it.start, it.end, it.values)
                self._references.add_row(it.rule, it.key, row)
                self._rows.put(self._row_tags[it.rule], it.key, row)

    def _remember(self, pack: Pack) -> None:
        for block in pack.blocks:
            feed = self._identities.id_of("feed", block.feed)
            for key, row in dict(zip(block.keys, range(len(block)), strict=True)).items():
                self._readings.put(feed, key, block.reading(row))

    def _recall(self) -> None:
        """Give the `latest` and `nearest` steps what they had."""
        for _, _, reading in self._readings:
            self._references.add(self._identities.reading(reading))
        rules = {tag: rule for rule, tag in self._row_tags.items()}
        for tag, key, row in list(self._rows):
            if tag in rules:
                self._references.add_row(rules[tag], key, row)
            else:
                self._rows.forget(tag, key)
