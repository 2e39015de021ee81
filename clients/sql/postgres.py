"""PostgreSQL, through psycopg."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from clients.sql import engine
from clients.sql.engine import DriverAdapter, Query, SqlError

_DEFAULTS = {
    "application_name": "headwater",
    "client_encoding": "UTF8",
    "connect_timeout": engine.CONNECT_S,
    "keepalives_idle": engine.KEEPALIVE_IDLE_S,
    "keepalives_interval": engine.KEEPALIVE_EVERY_S,
    "keepalives_count": engine.KEEPALIVE_COUNT,
    "tcp_user_timeout": engine.UNACKNOWLEDGED_MS,
}
# A value too large for its index, a trigger's RAISE EXCEPTION, and two upserts of what the column
# takes for one key.
_BAD_VALUE_STATES = ("54000", "P0001", "21000")
_COPIED_COLUMN = re.compile(r"COPY \w+, line \d+, (column [^:\n]+)")
_COLUMNS = """
    SELECT attname AS name, atttypid::regtype::text AS type FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class Postgres(DriverAdapter):
    """A connection to a PostgreSQL server."""

    def open(self, create: bool) -> None:
        try:
            given = self.driver.conninfo.conninfo_to_dict(self.url)
        except self.driver.ProgrammingError:
            given = None  # Its message would quote pieces of the password.
        if given is None or self.url.partition("?")[0].count("@") > 1:
            raise SqlError(
                "cannot read the database's url; write it like postgresql://user:password@host/db, "
                "with any @ / ? or % in the password percent-encoded"
            )
        self.connection = self.driver.connect(
            autocommit=True, cursor_factory=self.driver.RawCursor, **_DEFAULTS | given
        )

    def interrupt(self) -> None:
        engine.shut_down(self.connection.fileno())

    def mark(self, number: int) -> str:
        return f"${number}"

    def stream(self, statement: str, parameters: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        rows: Iterable[tuple[Any, ...]] = self.connection.cursor().stream(statement, parameters)
        return rows

    def copy(self, table: str, rows: Iterable[Sequence[Any]], types: Sequence[str] | None) -> None:
        statement = f"COPY {table} FROM STDIN (FORMAT {'binary' if types else 'text'})"
        with self.connection.cursor().copy(statement) as load:
            if types:
                load.set_types(types)
            for row in rows:
                load.write_row(row)

    def columns(self, query: Query, table: str) -> dict[str, str]:
        return {it["name"]: it["type"] for it in query(_COLUMNS, [self.quote_table(table)])}

    def limit_statements(self, ms: int) -> Sequence[str]:
        return [f"SET statement_timeout = {ms}"]

    def explain(self, error: Exception) -> tuple[str, int | None, bool]:
        text, _, blames_values = super().explain(error)
        text = getattr(getattr(error, "diag", None), "message_primary", None) or text
        if place := _COPIED_COLUMN.search(str(error)):
            text = f"{place[1]}: {text}"
        return text, None, blames_values or getattr(error, "sqlstate", None) in _BAD_VALUE_STATES
