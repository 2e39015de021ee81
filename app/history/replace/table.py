"""Replaces a stretch of a `sql` sink's table, in one transaction."""

import pickle
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import IO

from agents.sinks.events import Events
from agents.sinks.inputs import SinkInput
from agents.sinks.replaced import Replacement
from agents.sinks.sql import open_table
from agents.sinks.sql_dialects import sink_dialect
from agents.sinks.sql_replacing import ReplacedTable
from app.history.replace.target import LOCK_WAIT_S, Job, Tally
from clients.sql import Database, ValueRefused
from models.blocks import Block
from models.config.sinks import SqlSink
from models.faults import UserError
from models.ordered import OrderedBlocks
from models.packs import Pack
from models.table_values import to_cells

_BYTES_AT_ONCE = 2**20


@contextmanager
def open_sql_target(job: Job, sink: SqlSink) -> Iterator["TableTarget"]:
    Database(sink.url, create=True).close()  # A wrong address is told before the long part.
    with tempfile.TemporaryFile() as spool:
        yield TableTarget(job, sink, spool)


class TableTarget:
    """Holds the new records in a temporary file, so that workers wait only for the writing."""

    def __init__(self, job: Job, sink: SqlSink, spool: IO[bytes]) -> None:
        self._job, self._sink, self._spool = job, sink, spool
        self._name = job.plan.table
        self._columns = job.plan.columns(flat=True)

    async def add(self, events: Events) -> None:
        pickle.dump(list(events.blocks().column(Block.readings)), self._spool)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        with Database(self._sink.url, create=True) as database:
            self._database, name = database, self._name
            self._dialect = dialect = sink_dialect(database, name)
            self._replaced = ReplacedTable(dialect, self._job.plan.owner)
            dialect.limit_waits(LOCK_WAIT_S)
            try:
                with dialect.setting_up():
                    self._table = open_table(dialect, self._columns, self._sink.upsert)
                    self._replaced.log.create()
                with database.transaction():
                    self._replaced.take()
                    yield
            except ValueRefused as error:
                raise UserError(
                    f"{name} refused a record, so nothing was changed: {error}; mend the table, "
                    "or leave the record out with the sink's `where`"
                ) from None

    async def swap(self, replacement: Replacement, tally: Tally) -> None:
        job = self._job
        for marks in self._replaced.log.take_marks(job.stretch):
            job.marks.add("earlier", marks)
        for one in job.plan.inputs.each:
            if job.plan.owner.inputs[one.name] in job.stretch.inputs:
                tally.removed += self._remove(one)
        tally.left = self._count_others()
        job.check(tally)
        for pack in self._spooled():
            self._table.write(OrderedBlocks([pack]))
            self._dialect.between_writes()
        self._replaced.add(replacement, job.marks.unstored())

    def _spooled(self) -> Iterator[Pack]:
        spool, end = self._spool, self._spool.tell()
        spool.seek(0)
        while (start := spool.tell()) < end:
            readings = []
            while spool.tell() < min(end, start + _BYTES_AT_ONCE):
                readings += pickle.load(spool)
            yield Pack.of(readings)

    def _remove(self, one: SinkInput) -> int:
        """The marks go to a temporary table, whose columns are typed as the sink's are."""
        database = self._database
        label, number = self._fill(one)
        existing = {name.lower(): database.quote(name) for name in database.columns(self._name)}
        foreign = (existing.get(name.lower()) for name in self._job.foreign_columns)
        tests = [f"{name} IS NULL" for name in foreign if name]
        names = []
        if feed := self._feed_column(existing):
            inputs = self._job.plan.owner.inputs
            names = [name for name, id_ in inputs.items() if id_ == inputs[one.name]]
            marks = ", ".join(map(database.mark, range(1, len(names) + 1)))
            tests.append(f"({feed} IS NULL OR {feed} IN ({marks}))")
        return self._dialect.remove_marked(label, number, tests, names)

    def _fill(self, one: SinkInput) -> tuple[str, str]:
        """Gives the two columns that a mark is compared with."""
        dialect = self._dialect
        parts = ("key", "time") if one.kind == "readings" else (("id",), ("revision",))
        label, number = (
            next(it for it in self._columns if part in (it.envelope, it.path)) for part in parts
        )
        quoted = self._table.quoted[label.name], self._table.quoted[number.name]
        dialect.create_marks({name: self._table.types[name] for name in quoted})
        for marks in self._job.marks.of(self._job.plan.owner.inputs[one.name]):
            labels, numbers = zip(*marks, strict=True)
            cells = dialect.times(numbers) if number.envelope else to_cells(numbers, number.type)
            dialect.add_marks(zip(to_cells(labels, label.type), cells, strict=True))
        return quoted

    def _feed_column(self, existing: dict[str, str]) -> str | None:
        """Another sink, or this one before an edit, may have given the table one."""
        for column in self._columns:
            if column.envelope == "feed":
                return self._table.quoted[column.name]
        is_field = any(column.name.lower() == "feed" for column in self._columns)
        return None if is_field else existing.get("feed")

    def _count_others(self) -> int:
        database, counted = self._database, self._job.counted
        time = next(self._table.quoted[it.name] for it in self._columns if it.envelope == "time")
        query = (
            f"SELECT count(*) AS others FROM {database.quote_table(self._name)} "
            f"WHERE {time} >= {database.mark(1)} AND {time} < {database.mark(2)}"
        )
        ends = list(self._dialect.times([counted.start, counted.stop]))
        return int(database.query(query, ends)[0]["others"])
