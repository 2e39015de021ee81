"""A `sql` source's table in SQLite."""

from typing import Any

from msgspec import json

from edge.sources.sql_tables.base import PAGE_ROWS, SourceTable, SqlRow
from edge.sources.sql_window import Writers

_COLUMNS = "SELECT name, type, pk FROM pragma_table_info(?1)"
_AUTOINCREMENT = """
    SELECT 1 FROM sqlite_master WHERE name = ?1 COLLATE NOCASE AND sql LIKE '%AUTOINCREMENT%'
"""


class SqliteTable(SourceTable):
    """A table whose copy is a temporary one."""

    _has_ids = True
    _read = 0

    def _inspect(self) -> None:
        name = self._source.table.rpartition(".")[2]
        self._columns = self._database.query(_COLUMNS, [name])
        self._selected = f"{self._cursor} AS headwater_cursor, t.*"
        key_types = [column["type"].upper() for column in self._columns if column["pk"]]
        # SQLite gives a new row the highest id plus one, even if a deleted row had that.
        self.reuses_ids = (
            self.cursor_is_key
            and (self._source.cursor == "rowid" or key_types == ["INTEGER"])
            and not self._database.query(_AUTOINCREMENT, [name])
        )

    @property
    def cursor_is_key(self) -> bool:
        return self._source.cursor == "rowid" or super().cursor_is_key

    def next_page(self) -> list[SqlRow]:
        rest = f"SELECT * FROM headwater_scan WHERE _rowid_ > {self._read}"
        rows = self._rows(f"{rest} LIMIT {PAGE_ROWS}")
        self._read += len(rows)
        return rows

    def _copy(self, query: str, given: list[Any]) -> tuple[Writers, Writers]:
        self._database.execute(f"CREATE TEMP TABLE headwater_scan AS {query}", given)
        return Writers(), Writers()

    def _rows(self, query: str) -> list[SqlRow]:
        found = self._database.query(query)
        return [self._row(row.pop("headwater_cursor"), json.encode(row)) for row in found]
