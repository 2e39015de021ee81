"""Sends each new row of a table as a JSON object. `sql_window` says which are new."""

import asyncio
import time
from typing import Any, NamedTuple

from msgspec import json

from clients.retries import Backoff, Trouble
from clients.sql import Database, SqlError, driver
from edge.line import Line
from edge.sources.sql_window import MOST_ROWS, Window
from models.config.sources import SqlSource
from models.times import now_ms

_PAGE_ROWS = 200
_OPEN_TRANSACTIONS = """
    SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND datname = current_database() AND pid <> pg_backend_pid()
"""
_POSTGRES_COLUMNS = """
    SELECT attname AS name, atttypid = 'bytea'::regtype AS is_binary, EXISTS (
        SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)
    ) AS pk
    FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
"""
_SQLITE_COLUMNS = "SELECT name, pk FROM pragma_table_info(?1)"


class _Row(NamedTuple):
    json: bytes
    value: Any  # Of the cursor column.
    identity: bytes


async def run(source: SqlSource, line: Line) -> None:
    driver(source.url)
    window = Window(line.cursors, f"{source.table}/{source.cursor}", source.overlap)
    waiting = Trouble(f"source {line.name}", "")
    backoff = Backoff(min(1, source.every / 1000), 30)
    while True:
        try:
            more = await _scan(source, line, window)
        except SqlError as error:
            line.down(f"cannot read {source.table}: {error}")
            await backoff.wait()
            continue
        backoff.reset()
        if window.gave_up_waiting:
            waiting.set(
                f"a transaction has stayed open while {MOST_ROWS:,} rows came; "
                "end it, for rows that it commits now may be missed"
            )
        if not more:
            await asyncio.sleep(source.every / 1000)


async def _scan(source: SqlSource, line: Line, window: Window) -> bool:
    """Returns whether there are more rows already."""
    database = await line.fetch(Database, source.url)
    try:
        table = _Table(database, source)
        before, after = await line.fetch(table.snapshot, window.floor, window.limit)
        line.up()
        window.begin(time.monotonic_ns() // 1_000_000, before, after)
        while rows := await line.fetch(table.next_page):
            for batch in line.batches(rows, lambda row: len(row.json)):
                if new := [row for row in batch if window.is_new(row.identity, row.value)]:
                    messages = [line.message(row.json, source.table) for row in new]
                    await line.put_in_turn(messages, window.remember())
    finally:
        await line.fetch(database.close)
    more = window.was_cut_short
    if cursors := window.end(now_ms()):
        line.put([], cursors)
    return more


class _Table:
    """Reads from a copy of the rows, so that a slow spool holds no lock in the user's database."""

    def __init__(self, database: Database, source: SqlSource) -> None:
        self._database = database
        self._source = source
        self._cursor_is_key = False
        self._read = 0

    def snapshot(self, floor: Any, limit: int) -> tuple[frozenset[str], frozenset[str]]:
        """Returns the transactions that were open just before it, and just after."""
        database, source = self._database, self._source
        table, cursor = database.quote_table(source.table), f"t.{database.quote(source.cursor)}"
        test = "IS NOT NULL" if floor is None else f">= {database.mark(1)}"
        rows = f"FROM {table} t WHERE {cursor} {test} ORDER BY {cursor} LIMIT {limit}"
        given = [] if floor is None else [floor]
        if database.is_sqlite:
            self._describe(_SQLITE_COLUMNS, source.table.rpartition(".")[2])
            query = f"SELECT {cursor} AS headwater_cursor, t.* {rows}"
            database.execute(f"CREATE TEMP TABLE headwater_scan AS {query}", given)
            return frozenset(), frozenset()
        database.execute("SET lock_timeout = '10s'; SET TimeZone = 'UTC'; SET DateStyle = ISO")
        as_json = self._as_json(self._describe(_POSTGRES_COLUMNS, table))
        before = self._open_transactions()
        query = f"SELECT {cursor}::text AS value, ({as_json})::text AS json {rows}"
        database.execute(f"DECLARE headwater_scan CURSOR WITH HOLD FOR {query}", given)
        return before, self._open_transactions()

    def next_page(self) -> list[_Row]:
        if not self._database.is_sqlite:
            found = self._database.query(f"FETCH {_PAGE_ROWS} FROM headwater_scan")
            return [self._row(row["value"], row["json"].encode()) for row in found]
        query = f"SELECT * FROM headwater_scan WHERE _rowid_ > {self._read} LIMIT {_PAGE_ROWS}"
        found = self._database.query(query)
        self._read += len(found)
        return [self._row(row.pop("headwater_cursor"), json.encode(row)) for row in found]

    def _row(self, value: Any, text: bytes) -> _Row:
        """With a key for a cursor, a row is new only once, however it is edited."""
        return _Row(text, value, repr(value).encode() if self._cursor_is_key else text)

    def _describe(self, query: str, table: str) -> list[dict[str, Any]]:
        columns = self._database.query(query, [table])
        key = [column["name"] for column in columns if column["pk"]]
        self._cursor_is_key = key == [self._source.cursor] or self._source.cursor == "rowid"
        return columns

    def _as_json(self, columns: list[dict[str, Any]]) -> str:
        """The server knows every type. Only bytes need our help, to come out as base64."""
        quote, pieces = self._database.quote, []
        for column in columns:
            value = f"t.{quote(column['name'])}"
            if column["is_binary"]:
                value = f"translate(encode({value}, 'base64'), chr(10), '')"
            pieces.append(f"{value} AS {quote(column['name'])}")
        return f"SELECT row_to_json(headwater_row) FROM (SELECT {', '.join(pieces)}) headwater_row"

    def _open_transactions(self) -> frozenset[str]:
        return frozenset(row["virtualxid"] for row in self._database.query(_OPEN_TRANSACTIONS))
