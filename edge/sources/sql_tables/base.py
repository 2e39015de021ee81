"""The queries of a `sql` source, for one scan of its table. Every method blocks."""

from typing import Any, NamedTuple
from zlib import crc32

from clients.sql import Database
from edge.sources.sql_restart import End, Ends
from edge.sources.sql_window import Writers
from models.config.sources import SqlSource

PAGE_ROWS = 200


class SqlRow(NamedTuple):
    """One row of the source's table as JSON, with its cursor value and its identity."""

    json: bytes
    value: Any  # Of the cursor column.
    identity: bytes


class SourceTable:
    """The table of a `sql` source, for the length of one scan.

    It reads from a copy of the rows, so that a slow spool holds no lock in the user's database.
    """

    reuses_ids = False
    _has_ids = False  # Whether the cursor's values may be ids.
    _columns: list[dict[str, Any]]  # Each with its `name`, and `pk` if it is in the primary key.
    _selected: str  # What `_rows` needs of the table `t`.

    def __init__(self, database: Database, source: SqlSource) -> None:
        self._database, self._source = database, source
        self._table = database.quote_table(source.table)
        self._cursor = f"t.{database.quote(source.cursor)}"
        self._inspect()

    @property
    def cursor_is_key(self) -> bool:
        return [column["name"] for column in self._columns if column["pk"]] == [self._source.cursor]

    def snapshot(self, floor: Any, limit: int) -> tuple[Writers, Writers]:
        """Returns the transactions that were open just before it, and just after."""
        test, given = self._between(floor, None)
        return self._copy(f"{self._select(test)} LIMIT {limit}", given)

    def next_page(self) -> list[SqlRow]:
        raise NotImplementedError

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
        return last and Ends(first, last, names, self._storage())

    def row_with(self, id_: int) -> End | None:
        return self._end(f"{self._select(f'{self._cursor} = {id_}')} LIMIT 1")

    def key_row(self, id_: int) -> SqlRow:
        """All that a scan knows a row by, where the cursor is the key."""
        return self._row(id_, b"")

    def _inspect(self) -> None:
        """Find the table's columns."""
        raise NotImplementedError

    def _copy(self, query: str, given: list[Any]) -> tuple[Writers, Writers]:
        raise NotImplementedError

    def _rows(self, query: str) -> list[SqlRow]:
        raise NotImplementedError

    def _storage(self) -> str:
        """What changes when the table is emptied or made anew."""
        return ""

    def _id_in(self, value: Any) -> int | None:
        return value if isinstance(value, int) else None

    def _bound(self, mark: str, value: Any) -> tuple[str, Any]:
        """A cursor value as SQL, and its parameter."""
        return mark, value

    def _end(self, query: str) -> End | None:
        for row in self._rows(query):
            if (id_ := self._id_in(row.value)) is not None:
                return End(id_, crc32(row.json))
        return None

    def _select(self, test: str) -> str:
        return f"SELECT {self._selected} FROM {self._table} t WHERE {test} ORDER BY {self._cursor}"

    def _between(self, start: Any, stop: Any) -> tuple[str, list[Any]]:
        """A condition and its parameters. None is no bound."""
        tests: list[str] = []
        given: list[Any] = []
        for sign, value in ((">=", start), ("<", stop)):
            if value is not None:
                bound, parameter = self._bound(self._database.mark(len(given) + 1), value)
                tests.append(f"{self._cursor} {sign} {bound}")
                given.append(parameter)
        return " AND ".join(tests) or f"{self._cursor} IS NOT NULL", given

    def _row(self, value: Any, text: bytes) -> SqlRow:
        """With a key for a cursor, a row is new only once, however it is edited."""
        return SqlRow(text, value, repr(value).encode() if self.cursor_is_key else text)
