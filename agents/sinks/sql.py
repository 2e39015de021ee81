"""The `sql` sink. It is exact because rows and their position commit in one transaction.

The position is read under a lock, and whatever lies at or before it is skipped. So it does not
matter who offers an event again: a restarted worker, a retry after a lost reply, or a worker
that woke from a pause to find its partition given away.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from pydantic import SecretStr

from agents.sinks.columns import SinkColumn
from agents.sinks.events import Events
from agents.sinks.interface import AlreadyStored, Event, Position, Refused, Rewound, Sink
from agents.sinks.replaced import Owner
from agents.sinks.sql_dialects import SinkDialect, sink_dialect
from agents.sinks.sql_dialects.base import POSITIONS_TABLE, beside
from agents.sinks.sql_replacing import ReplacedTable
from agents.sinks.sql_table import SinkTable
from clients.sql import Database, SqlError, ValueRefused, is_sqlite
from clients.threads import in_own_thread, start_thread

T = TypeVar("T")

NOTHING_STORED: Position = (-1, -1)
POSITIONS_VERSION = 1
_LOCK_WAIT_S = 10  # We must not wait unseen for the locks of another.


class _Session:
    """One connection, used by one thread at a time, and given up after any failure."""

    def __init__(self) -> None:
        self.database: Database | None = None
        self.dialect: SinkDialect | None = None
        self.table: SinkTable | None = None
        self.logs_seen: set[str] = set()
        self.replaced: ReplacedTable | None = None

    def end(self) -> None:
        if self.database:
            self.database.interrupt()
            start_thread(self.database.close)


class _OnlyATrial(Exception):
    """Raised to roll back the transaction of a trial write."""


class SqlWriter(Sink):
    """Writes events as rows, in one database transaction with the position that they reach."""

    batch_size = 20_000
    takes_columns = True
    skips_repeats = True

    def __init__(
        self,
        url: SecretStr,
        table: str,
        columns: Sequence[SinkColumn],
        upsert: Sequence[str],
        owner: Owner,
    ) -> None:
        self.table = table
        # By log and topic, how far the database is known to have got. To find less is `Rewound`.
        self.reached: dict[tuple[str, str], Position] = {}
        self.partitions: dict[str, int] = {}  # By log.
        self._owner = owner
        self._url = url
        self._columns = columns
        self._upsert = upsert
        self._session = _Session()

    async def write(self, events: Sequence[Event]) -> None:
        place = events[0].log, events[0].topic
        reached = self.reached.get(place, NOTHING_STORED)
        found = await self._run(self._store, events, reached)
        self.reached[place] = max(found, events[-1].position)
        if found >= events[-1].position:
            raise AlreadyStored

    async def write_ahead(self, event: Event) -> bool:
        """The row is rolled back, since the position can only say that all before it is stored."""
        await self._run(self._try, event)
        return False

    async def position(self, log: str, topic: str) -> Position:
        """How far the database says that it has got. Asking changes nothing there."""
        return await self._run(self._read_position, log, topic)

    async def close(self) -> None:
        session, self._session = self._session, _Session()
        session.end()

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await in_own_thread(work, self._session, *arguments)
        except (SqlError, Rewound, asyncio.CancelledError):
            # A call that hangs keeps its thread and its connection, so the next has new ones.
            await self.close()
            raise

    def _store(self, session: _Session, events: Sequence[Event], reached: Position) -> Position:
        """Gives the position that it found."""
        dialect, table = self._prepare(session)
        log = events[0].log
        positions = _Positions(dialect, log, events[0].topic)
        if log not in session.logs_seen:
            dialect.evict(log)
            session.logs_seen.add(log)
        try:
            with dialect.writing(log):
                assert session.replaced is not None
                session.replaced.share()
                if (stored := positions.lock()) < reached:
                    raise Rewound(stored)
                if fresh := Events.of(events).after(stored):
                    partition = self.partitions.get(fresh[0].log, 0)
                    if owed := session.replaced.still_owed(fresh, partition):
                        table.write(owed.blocks())
                    positions.move_to(fresh[-1])
        except ValueRefused as error:
            raise Refused(str(error)) from None
        return stored

    def _try(self, session: _Session, event: Event) -> None:
        dialect, table = self._prepare(session)
        try:
            with dialect.writing(event.log):
                dialect.check_constraints_now()
                table.write(Events.of([event]).blocks())
                raise _OnlyATrial
        except _OnlyATrial:
            pass
        except ValueRefused as error:
            raise Refused(str(error)) from None

    def _read_position(self, session: _Session, log: str, topic: str) -> Position:
        if not is_sqlite(self._url):
            return _Positions(self._connect(session), log, topic).read()
        # An open connection would go on reading a file that a backup has replaced.
        with Database(self._url, create=True) as database:
            return _Positions(sink_dialect(database, self.table), log, topic).read()

    def _connect(self, session: _Session) -> SinkDialect:
        if session.dialect is None:
            session.database = Database(self._url, create=True)
            session.dialect = sink_dialect(session.database, self.table)
            session.dialect.end_when_paused()
            session.dialect.limit_waits(_LOCK_WAIT_S)
        return session.dialect

    def _prepare(self, session: _Session) -> tuple[SinkDialect, SinkTable]:
        dialect = self._connect(session)
        if session.table is None:
            with dialect.setting_up():
                session.table = open_table(dialect, self._columns, self._upsert)
            session.replaced = ReplacedTable(dialect, self._owner)
        return dialect, session.table


def open_table(
    dialect: SinkDialect, columns: Sequence[SinkColumn], upsert: Sequence[str]
) -> SinkTable:
    """Make what is missing of a sink's tables. Call it within `setting_up`."""
    if not dialect.database.columns(positions_beside(dialect.name)):
        dialect.create_positions()
    return SinkTable(dialect, columns, upsert)


def positions_beside(target: str) -> str:
    return beside(target, POSITIONS_TABLE)


class _Positions:
    """How far one log's topic has been stored."""

    def __init__(self, dialect: SinkDialect, log: str, topic: str) -> None:
        self._dialect, self._database = dialect, dialect.database
        self._table = dialect.positions
        self._row = (dialect.name, log, topic)
        self._marks = [self._database.mark(number) for number in range(1, 6)]
        self._this_row = "target = {} AND log = {} AND topic = {}".format(*self._marks)

    def read(self) -> Position:
        if not self._database.columns(positions_beside(self._row[0])):
            return NOTHING_STORED
        query = f"SELECT record, item FROM {self._table} WHERE {self._this_row}"
        rows = self._database.query(query, self._row)
        return (rows[0]["record"], rows[0]["item"]) if rows else NOTHING_STORED

    def lock(self) -> Position:
        row = self._dialect.lock_position(self._row, POSITIONS_VERSION)
        if row["version"] != POSITIONS_VERSION:
            raise SqlError(f"a later release wrote {POSITIONS_TABLE}; upgrade Headwater here")
        return row["record"], row["item"]

    def move_to(self, event: Event) -> None:
        record, item = self._marks[3:]
        self._database.execute(
            f"UPDATE {self._table} SET record = {record}, item = {item} WHERE {self._this_row}",
            (*self._row, event.offset, event.index),
        )
