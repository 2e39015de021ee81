"""SQLite, through the standard library."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from clients.sql.engine import DriverAdapter, Query, SqlError
from models.config.base import SQLITE_PREFIX

_BUSY_S = 10


class Sqlite(DriverAdapter):
    """A connection to a SQLite file."""

    # SQLite takes a double-quoted name that it does not know for a string, and not an error.
    quote_mark = "`"
    begin = "BEGIN IMMEDIATE"

    def open(self, create: bool) -> None:
        file = Path(self.url.removeprefix(SQLITE_PREFIX)).absolute()
        if create:
            file.parent.mkdir(parents=True, exist_ok=True)
        elif not file.is_file():
            raise SqlError(f"there is no SQLite database at {file}; check the url")
        self.connection = self.driver.connect(
            file, timeout=_BUSY_S, isolation_level=None, check_same_thread=False
        )
        # SQLite stores any bytes as text, and one such cell must not fail every query.
        self.connection.text_factory = lambda text: text.decode(errors="replace")

    def interrupt(self) -> None:
        self.connection.interrupt()

    def mark(self, number: int) -> str:
        return f"?{number}"

    def stream(self, statement: str, parameters: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        rows: Iterable[tuple[Any, ...]] = self.execute(statement, parameters)
        return rows

    def columns(self, query: Query, table: str) -> dict[str, str]:
        found = query("SELECT name, type FROM pragma_table_info(?1)", [table.split(".", 1)[-1]])
        return {column["name"]: column["type"] for column in found}
