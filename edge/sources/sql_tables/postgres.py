"""A `sql` source's table in PostgreSQL, which makes the JSON itself."""

from typing import Any

from edge.sources.sql_tables.base import PAGE_ROWS, SourceTable, SqlRow
from edge.sources.sql_window import Writers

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
_COLUMNS = """
    SELECT attname AS name, atttypid = 'bytea'::regtype AS is_binary, EXISTS (
        SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)
    ) AS pk, pg_relation_filenode(attrelid)::text AS storage,
    atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) AS is_integer
    FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
"""


class PostgresTable(SourceTable):
    """A table whose copy is a cursor that is held on the server. Cursor values are text."""

    def _inspect(self) -> None:
        database = self._database
        database.execute("SET lock_timeout = '10s'; SET TimeZone = 'UTC'; SET DateStyle = ISO")
        self._columns = database.query(_COLUMNS, [self._table])
        self._selected = f"{self._cursor}::text AS value, ({self._as_json()})::text AS json"
        self._has_ids = any(
            column["is_integer"]
            for column in self._columns
            if column["name"] == self._source.cursor
        )

    def next_page(self) -> list[SqlRow]:
        return self._rows(f"FETCH {PAGE_ROWS} FROM headwater_scan")

    def key_row(self, id_: int) -> SqlRow:
        return self._row(str(id_), b"")

    def _copy(self, query: str, given: list[Any]) -> tuple[Writers, Writers]:
        before = self._writers()
        self._database.execute(f"DECLARE headwater_scan CURSOR WITH HOLD FOR {query}", given)
        return before, self._writers()

    def _rows(self, query: str) -> list[SqlRow]:
        return [self._row(it["value"], it["json"].encode()) for it in self._database.query(query)]

    def _id_in(self, value: Any) -> int | None:
        return int(value)

    def _storage(self) -> str:
        return self._columns[0]["storage"] or ""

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
