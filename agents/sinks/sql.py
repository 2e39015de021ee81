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
from agents.sinks.sql_replacing import ReplacedTable
from agents.sinks.sql_table import SinkTable
from clients.sql import Database, SqlError, ValueRefused, is_sqlite
from clients.threads import in_own_thread, start_thread

T = TypeVar("T")

NOTHING_STORED: Position = (-1, -1)
POSITIONS_TABLE = "headwater_positions"
POSITIONS_VERSION = 1
_SETUP_LOCK = int.from_bytes(b"headwatr")


class _Session:
    """One connection, used by one thread at a time, and given up after any failure."""

    def __init__(self) -> None:
        self.database: Database | None = None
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
        database, table = self._prepare(session)
        positions = _Positions(database, self.table, events[0].log, events[0].topic)
        if events[0].log not in session.logs_seen:
            positions.evict_last_owner()
            session.logs_seen.add(events[0].log)
        try:
            with database.transaction():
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
        database, table = self._prepare(session)
        try:
            with database.transaction():
                if not database.is_sqlite:
                    database.execute("SET CONSTRAINTS ALL IMMEDIATE")
                table.write(Events.of([event]).blocks())
                raise _OnlyATrial
        except _OnlyATrial:
            pass
        except ValueRefused as error:
            raise Refused(str(error)) from None

    def _read_position(self, session: _Session, log: str, topic: str) -> Position:
        if not is_sqlite(self._url):
            return _Positions(self._connect(session), self.table, log, topic).read()
        # An open connection would go on reading a file that a backup has replaced.
        with Database(self._url, create=True) as database:
            return _Positions(database, self.table, log, topic).read()

    def _connect(self, session: _Session) -> Database:
        if session.database is None:
            database = session.database = Database(self._url, create=True)
            if not database.is_sqlite:
                # A paused worker must not hold its locks for ever, nor must we wait on them unseen.
                database.execute("SET idle_in_transaction_session_timeout = '30s'")
                database.execute("SET lock_timeout = '10s'")
        return session.database

    def _prepare(self, session: _Session) -> tuple[Database, SinkTable]:
        database = self._connect(session)
        if session.table is None:
            with database.transaction():
                session.table = open_table(database, self.table, self._columns, self._upsert)
            positions = positions_beside(self.table)
            session.replaced = ReplacedTable(database, self.table, positions, self._owner)
        return database, session.table


def open_table(
    database: Database, name: str, columns: Sequence[SinkColumn], upsert: Sequence[str]
) -> SinkTable:
    """Make what is missing of a sink's tables. Call it in a transaction."""
    if not database.is_sqlite:
        database.execute(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
    _Positions.create(database, name)
    return SinkTable(database, name, columns, upsert)


def positions_beside(target: str) -> str:
    schema, dot, _ = target.partition(".")
    return f"{schema}.{POSITIONS_TABLE}" if dot else POSITIONS_TABLE


class _Positions:
    """How far one log's topic has been stored."""

    def __init__(self, database: Database, target: str, log: str, topic: str) -> None:
        self._database = database
        self._table = database.quote_table(positions_beside(target))
        self._row = (target, log, topic)
        self._session = f"headwater {log}"
        self._marks = [database.mark(number) for number in range(1, 6)]
        self._this_row = "target = {} AND log = {} AND topic = {}".format(*self._marks)

    @classmethod
    def create(cls, database: Database, target: str) -> None:
        name = positions_beside(target)
        if not database.columns(name):
            database.execute(
                f"CREATE TABLE {database.quote_table(name)} (target text, log text, topic text, "
                "version integer NOT NULL, record bigint NOT NULL, item bigint NOT NULL, "
                "PRIMARY KEY (target, log, topic))"
            )

    def evict_last_owner(self) -> None:
        """End the transaction of a worker that was paused in the middle of a write to this log."""
        if not self._database.is_sqlite:
            self._database.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE application_name = $1 AND usename = current_user",
                [self._session],
            )

    def read(self) -> Position:
        if not self._database.columns(positions_beside(self._row[0])):
            return NOTHING_STORED
        query = f"SELECT record, item FROM {self._table} WHERE {self._this_row}"
        rows = self._database.query(query, self._row)
        return (rows[0]["record"], rows[0]["item"]) if rows else NOTHING_STORED

    def lock(self) -> Position:
        if not self._database.is_sqlite:
            self._database.execute(
                "SELECT set_config('application_name', $1, true)", [self._session]
            )
        [row] = self._database.query(
            f"INSERT INTO {self._table} VALUES ({', '.join(self._marks[:3])}, "
            f"{POSITIONS_VERSION}, -1, -1) ON CONFLICT (target, log, topic) "
            "DO UPDATE SET log = excluded.log RETURNING version, record, item",
            self._row,
        )
        if row["version"] != POSITIONS_VERSION:
            raise SqlError(f"a later release wrote {POSITIONS_TABLE}; upgrade Headwater here")
        return row["record"], row["item"]

    def move_to(self, event: Event) -> None:
        record, item = self._marks[3:]
        self._database.execute(
            f"UPDATE {self._table} SET record = {record}, item = {item} WHERE {self._this_row}",
            (*self._row, event.offset, event.index),
        )
