"""A `sql` source's table in MySQL or MariaDB. It needs SELECT, and does better with PROCESS."""

import pickle
import random
import struct
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from msgspec import DecodeError, json

from clients.sql import SqlError
from clients.sql.mysql import base_type
from edge.sources.sql_tables.base import PAGE_ROWS, SourceTable, SqlRow
from edge.sources.sql_window import Writers

_encode = json.Encoder(decimal_format="number").encode
_UTC = "+00:00"
# The cursor's exact value, where the driver would give it rounded, or as what cannot be stored.
_CURSOR_VALUES = {
    **dict.fromkeys(("date", "datetime", "decimal"), "CAST({} AS CHAR)"),
    "timestamp": f"concat({{}}, '{_UTC}')",
    "float": "{} + 0e0",
}
_NOT_ALLOWED = (1142, 1227)
_CACHE_S = 0.1  # InnoDB lists its transactions anew only when nobody has asked for so long.
_TRIES = 4
# A transaction goes by its start, since its id and its session may both change.
_TRANSACTIONS = """
    SELECT /* {0} */ CAST(trx_started AS CHAR) AS id,
        trx_mysql_thread_id = connection_id() AS is_ours, trx_query LIKE '%{0}%' AS is_fresh
    FROM information_schema.innodb_trx
"""
_IS_REPLICA = """
    SELECT @@read_only NOT IN ('0', 'OFF') OR EXISTS (
        SELECT 1 FROM information_schema.processlist
        WHERE user = 'system user' AND command <> 'Daemon'
    ) AS is_replica
"""


class MysqlTable(SourceTable):
    """A table whose copy is a temporary file here, since a reader may not make one there.

    Each query commits by itself, so none reads from an older snapshot.
    """

    def _inspect(self) -> None:
        database, cursor = self._database, self._source.cursor.lower()
        database.execute("SET SESSION lock_wait_timeout = 10")
        described = database.mysql.describe(database.query, self._source.table)
        if not described:
            raise SqlError("there is no such table")
        self._keys = [it["field"].lower() for it in described if it["key"] == "PRI"]
        types = {it["field"].lower(): base_type(it["type"]) for it in described}
        self._cursor_type = types.get(cursor, "")
        self._has_ids = self._cursor_type.endswith("int") and self._cursor_type != "point"
        self._names = [it["field"] for it in described if "INVISIBLE" not in it["extra"].upper()]
        self._columns = [{"name": name} for name in self._names]
        self._json_texts = self._find_json_texts()
        self._floats = [it for it in self._names if types[it.lower()] == "float"]
        value = _CURSOR_VALUES.get(self._cursor_type, "{}").format(self._cursor)
        # The server would send a FLOAT with six digits, so that 1234567 came as 1234570.
        cells = (f"t.{database.quote(it)}{' + 0e0' * (it in self._floats)}" for it in self._names)
        self._selected = ", ".join([value, *cells])
        self._pages: Iterator[list[SqlRow]] = iter(())

    @property
    def cursor_is_key(self) -> bool:
        return self._keys == [self._source.cursor.lower()]

    def next_page(self) -> list[SqlRow]:
        return next(self._pages, [])

    def _copy(self, query: str, given: list[Any]) -> tuple[Writers, Writers]:
        before = self._writers(tries=0)  # An older list can only hold the floor back.
        copy, pages = tempfile.TemporaryFile(), 0  # noqa: SIM115
        try:
            for rows in self._database.stream(query, given, PAGE_ROWS):
                pickle.dump(list(map(self._row_of, rows)), copy)
                pages += 1
            copy.seek(0)
        except OSError as error:
            raise SqlError(f"cannot write a temporary file: {error.strerror}") from None
        self._pages = _pages_in(copy, pages)
        return before, self._writers(_TRIES)

    def _rows(self, query: str) -> list[SqlRow]:
        pages = self._database.stream(query, (), PAGE_ROWS)
        return [self._row_of(row) for rows in pages for row in rows]

    def _row_of(self, values: tuple[Any, ...]) -> SqlRow:
        row = dict(zip(self._names, values[1:], strict=True))
        for name in self._floats:
            row[name] = row[name] and _shortest(row[name])
        for name in self._json_texts:
            with suppress(TypeError, DecodeError):
                row[name] = json.decode(row[name])
        return self._row(values[0], _encode(row))

    def _bound(self, mark: str, value: Any) -> tuple[str, Any]:
        if self._cursor_type == "decimal":  # As text, it would be compared as a float.
            return f"CAST({mark} AS DECIMAL(65, 30))", value
        return mark, str(value).removesuffix(_UTC) if self._cursor_type == "timestamp" else value

    def _find_json_texts(self) -> list[str]:
        """MariaDB's JSON is text with a check."""
        if not self._database.mysql.is_mariadb:
            return []
        made = str(self._if_allowed(f"SHOW CREATE TABLE {self._table}"))
        return [it for it in self._names if f"json_valid({self._database.quote(it)})" in made]

    def _storage(self) -> str:
        mark, (*schemas, name) = self._database.mark, self._source.table.split(".", 1)
        view = "innodb_sys_tables" if self._database.mysql.is_mariadb else "innodb_tables"
        path = f"concat({mark(2) if schemas else 'database()'}, '/', {mark(1)})"
        query = f"SELECT table_id FROM information_schema.{view} WHERE name = {path}"
        return str(self._if_allowed(query, name, *schemas) or "")

    def _writers(self, tries: int) -> Writers:
        """With `tries`, the list is known to be new by having this very query in it."""
        database = self._database
        is_replica = bool(database.query(_IS_REPLICA)[0]["is_replica"])
        for _ in range(tries or 1):
            time.sleep(_CACHE_S * random.uniform(1.05, 1.5) * bool(tries))
            database.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            database.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            found = self._if_allowed(_TRANSACTIONS.format(uuid.uuid4().hex))
            database.execute("COMMIT")
            if found is None:
                break
            if not tries or any(it["is_ours"] and it["is_fresh"] for it in found):
                ids = frozenset(it["id"] for it in found if not it["is_ours"])
                return Writers(ids, are_elsewhere=is_replica)
        return Writers(are_elsewhere=True)

    def _if_allowed(self, query: str, *given: str) -> list[dict[str, Any]] | None:
        try:
            return self._database.query(query, given)
        except SqlError as error:
            if error.code in _NOT_ALLOWED:
                return None
            raise


def _shortest(single: float) -> float:
    """The number with the fewest digits that single precision stores as this one."""
    for digits in (6, 7, 8):
        rounded = float(f"{single:.{digits}g}")
        with suppress(OverflowError):
            if struct.pack("<f", rounded) == struct.pack("<f", single):
                return rounded
    return float(f"{single:.9g}")


def _pages_in(file: IO[bytes], count: int) -> Iterator[list[SqlRow]]:
    with file:
        for _ in range(count):
            yield pickle.load(file)
