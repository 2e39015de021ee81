"""The queries of a `sql` source, for one scan of its table. Every method blocks."""

from typing import Any, NamedTuple
from zlib import crc32

from msgspec import json

from clients.sql import Database
from edge.sources.sql_restart import End, Ends
from edge.sources.sql_window import Writers
from models.config.sources import SqlSource

_PAGE_ROWS = 200
_OPEN_TRANSACTIONS = """
    SELECT virtualxid AS id FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND datname = current_database() AND pid <> pg_backend_pid()
    UNION SELECT backend_xid::text FROM pg_stat_activity
    WHERE backend_xid IS NOT NULL AND datname = current_database()
    UNION SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()
"""
# A snapshot's xmax follows the last transaction that has ended. `age` adds those begun since.
_REPLICATION = """
    SELECT pg_is_in_recovery() AS is_standby, txid_snapshot_xmin(it) AS oldest,
        txid_snapshot_xmax(it) + age(mod(txid_snapshot_xmax(it), 4294967296)::text::xid) AS next,
        EXISTS (SELECT FROM pg_subscription_rel) AS is_subscriber
    FROM txid_current_snapshot() it
"""
_POSTGRES_COLUMNS = """
    SELECT attname AS name, atttypid = 'bytea'::regtype AS is_binary, EXISTS (
        SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)
    ) AS pk, pg_relation_filenode(attrelid)::text AS storage,
    atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) AS is_integer
    FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
"""
_SQLITE_COLUMNS = "SELECT name, type, pk FROM pragma_table_info(?1)"
_SQLITE_AUTOINCREMENT = """
    SELECT 1 FROM sqlite_master WHERE name = ?1 COLLATE NOCASE AND sql LIKE '%AUTOINCREMENT%'
"""


class SqlRow(NamedTuple):
    """One row of the source's table as JSON, with its cursor value and its identity."""

    json: bytes
    value: Any  # Of the cursor column.
    identity: bytes


class SourceTable:
    """The table of a `sql` source, for the length of one scan.

    It reads from a copy of the rows, so that a slow spool holds no lock in the user's database.
    """

    def __init__(self, database: Database, source: SqlSource) -> None:
        self._database = database
        self._table = database.quote_table(source.table)
        self._cursor = f"t.{database.quote(source.cursor)}"
        self._read = 0
        name = source.table.rpartition(".")[2]
        if database.is_sqlite:
            self._columns = database.query(_SQLITE_COLUMNS, [name])
            self._selected = f"{self._cursor} AS headwater_cursor, t.*"
        else:
            database.execute("SET lock_timeout = '10s'; SET TimeZone = 'UTC'; SET DateStyle = ISO")
            self._columns = database.query(_POSTGRES_COLUMNS, [self._table])
            self._selected = f"{self._cursor}::text AS value, ({self._as_json()})::text AS json"
        self._has_ids = database.is_sqlite or any(
            column["is_integer"] for column in self._columns if column["name"] == source.cursor
        )
        key = [column for column in self._columns if column["pk"]]
        is_rowid = source.cursor == "rowid"
        self.cursor_is_key = is_rowid or [column["name"] for column in key] == [source.cursor]
        # SQLite gives a new row the highest id plus one, even if a deleted row had that.
        self.reuses_ids = (
            database.is_sqlite
            and self.cursor_is_key
            and (is_rowid or key[0]["type"].upper() == "INTEGER")
            and not database.query(_SQLITE_AUTOINCREMENT, [name])
        )

    def snapshot(self, floor: Any, limit: int) -> tuple[Writers, Writers]:
        """Returns the transactions that were open just before it, and just after."""
        test, given = self._between(floor, None)
        query = f"{self._select(test)} LIMIT {limit}"
        if self._database.is_sqlite:
            self._database.execute(f"CREATE TEMP TABLE headwater_scan AS {query}", given)
            return Writers(), Writers()
        before = self._writers()
        self._database.execute(f"DECLARE headwater_scan CURSOR WITH HOLD FOR {query}", given)
        return before, self._writers()

    def next_page(self) -> list[SqlRow]:
        query = f"FETCH {_PAGE_ROWS} FROM headwater_scan"
        if self._database.is_sqlite:
            query = f"SELECT * FROM headwater_scan WHERE _rowid_ > {self._read} LIMIT {_PAGE_ROWS}"
        rows = self._rows(query)
        self._read += len(rows)
        return rows

    def count(self, start: Any, stop: Any) -> int:
        test, given = self._between(start, stop)
        query = f"SELECT count(*) AS found FROM {self._table} t WHERE {test}"
        return int(self._database.query(query, given)[0]["found"])

    def is_empty(self) -> bool:
        return not self._database.query(f"SELECT 1 FROM {self._table} LIMIT 1")

    def ends(self) -> Ends | None:
        """None for a table that is empty, or whose cursor is no id."""
        ordered = self._select(f"{self._cursor} IS NOT NULL")
        first = self._end(f"{ordered} LIMIT 1") if self._has_ids else None
        if not first or not (self.cursor_is_key or first.id == 1):
            return None
        last = self._end(f"{ordered} DESC LIMIT 1")
        names = [column["name"] for column in self._columns]
        return last and Ends(first, last, names, self._columns[0].get("storage") or "")

    def row_with(self, id_: int) -> End | None:
        return self._end(f"{self._select(f'{self._cursor} = {id_}')} LIMIT 1")

    def key_row(self, id_: int) -> SqlRow:
        """All that a scan knows a row by, where the cursor is the key."""
        return self._row(id_ if self._database.is_sqlite else str(id_), b"")

    def _end(self, query: str) -> End | None:
        for row in self._rows(query):
            if isinstance(row.value, int) or not self._database.is_sqlite:
                return End(int(row.value), crc32(row.json))
        return None

    def _select(self, test: str) -> str:
        return f"SELECT {self._selected} FROM {self._table} t WHERE {test} ORDER BY {self._cursor}"

    def _between(self, start: Any, stop: Any) -> tuple[str, list[Any]]:
        """A condition and its parameters. None is no bound."""
        bounds = {sign: value for sign, value in ((">=", start), ("<", stop)) if value is not None}
        tests = [f"{sign} {self._database.mark(n)}" for n, sign in enumerate(bounds, 1)]
        condition = " AND ".join(f"{self._cursor} {test}" for test in tests or ["IS NOT NULL"])
        return condition, list(bounds.values())

    def _rows(self, query: str) -> list[SqlRow]:
        found = self._database.query(query)
        if self._database.is_sqlite:
            return [self._row(row.pop("headwater_cursor"), json.encode(row)) for row in found]
        return [self._row(row["value"], row["json"].encode()) for row in found]

    def _row(self, value: Any, text: bytes) -> SqlRow:
        """With a key for a cursor, a row is new only once, however it is edited."""
        return SqlRow(text, value, repr(value).encode() if self.cursor_is_key else text)

    def _as_json(self) -> str:
        """The server knows every type. Only bytes need our help, to come out as base64."""
        quote, pieces = self._database.quote, []
        for column in self._columns:
            value = f"t.{quote(column['name'])}"
            if column["is_binary"]:
                value = f"translate(encode({value}, 'base64'), chr(10), '')"
            pieces.append(f"{value} AS {quote(column['name'])}")
        return f"SELECT row_to_json(headwater_row) FROM (SELECT {', '.join(pieces)}) headwater_row"

    def _writers(self) -> Writers:
        (server,) = self._database.query(_REPLICATION)
        if server["is_standby"]:
            return Writers(replayed=range(server["oldest"], server["next"]), are_elsewhere=True)
        ids = frozenset(row["id"] for row in self._database.query(_OPEN_TRANSACTIONS))
        return Writers(ids, are_elsewhere=server["is_subscriber"])
