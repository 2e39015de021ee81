"""The `sql` sink. It is exact because rows and their position commit in one transaction.

The position is read under a lock, and whatever lies at or before it is skipped. So it does not
matter who offers an event again: a restarted worker, a retry after a lost reply, or a worker
that woke from a pause to find its partition given away.
"""

import threading
from bisect import bisect_right
from collections.abc import Sequence

from pydantic import SecretStr

from agents.sinks.columns import Column
from agents.sinks.interface import Event, Refused, Sink
from agents.sinks.sql_table import Table
from clients.sql import Database, SqlError, ValueRefused
from clients.threads import in_own_thread

POSITIONS_TABLE = "headwater_positions"
POSITIONS_VERSION = 1
_SETUP_LOCK = int.from_bytes(b"headwatr")


class SqlWriter(Sink):
    batch_size = 20_000
    skips_repeats = True

    def __init__(
        self, url: SecretStr, table: str, columns: Sequence[Column], upsert: Sequence[str]
    ) -> None:
        self._url = url
        self._name = table
        self._columns = columns
        self._upsert = upsert
        self._open: tuple[Database, Table] | None = None
        self._logs_seen: set[str] = set()
        self._busy = threading.Lock()  # A cancelled write runs on in its thread.

    async def write(self, events: Sequence[Event]) -> None:
        await in_own_thread(self._write, events)

    async def close(self) -> None:
        if not self._busy.locked():
            self._disconnect()

    def _write(self, events: Sequence[Event]) -> None:
        with self._busy:
            try:
                self._store(events)
            except SqlError:
                self._disconnect()
                raise

    def _store(self, events: Sequence[Event]) -> None:
        database, table = self._open or self._connect()
        positions = _Positions(database, self._name, events[0])
        if events[0].log not in self._logs_seen:
            positions.evict_last_owner()
            self._logs_seen.add(events[0].log)
        try:
            with database.transaction():
                stored = positions.lock()
                fresh = events[bisect_right(events, stored, key=lambda e: (e.offset, e.index)) :]
                if fresh:
                    table.write([event.reading for event in fresh])
                    positions.move_to(fresh[-1])
        except ValueRefused as error:
            raise Refused(str(error)) from None

    def _connect(self) -> tuple[Database, Table]:
        database = Database(self._url, create=True)
        try:
            if not database.is_sqlite:
                # A paused worker must not hold its locks for ever, nor must we wait on them unseen.
                database.execute("SET idle_in_transaction_session_timeout = '30s'")
                database.execute("SET lock_timeout = '10s'")
            with database.transaction():
                if not database.is_sqlite:
                    database.execute(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
                _Positions.create(database, self._name)
                self._open = database, Table(database, self._name, self._columns, self._upsert)
        except BaseException:
            self._open = None
            database.close()
            raise
        return self._open

    def _disconnect(self) -> None:
        if self._open:
            self._open[0].close()
        self._open = None
        self._logs_seen.clear()


class _Positions:
    """How far one log's topic has been stored."""

    def __init__(self, database: Database, target: str, event: Event) -> None:
        self._database = database
        self._table = database.quote_table(self._beside(target))
        self._row = (target, event.log, event.topic)
        self._session = f"headwater {event.log}"
        self._marks = [database.mark(number) for number in range(1, 6)]
        self._this_row = "target = {} AND log = {} AND topic = {}".format(*self._marks)

    @staticmethod
    def _beside(target: str) -> str:
        schema, dot, _ = target.partition(".")
        return f"{schema}.{POSITIONS_TABLE}" if dot else POSITIONS_TABLE

    @classmethod
    def create(cls, database: Database, target: str) -> None:
        name = cls._beside(target)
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

    def lock(self) -> tuple[int, int]:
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
