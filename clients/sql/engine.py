"""What `Database` needs of each kind of database."""

import os
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from models.faults import UserError

Dialect = Literal["sqlite", "postgres", "mysql"]  # MariaDB speaks the last.
Query = Callable[[str, Sequence[Any]], list[dict[str, Any]]]

CONNECT_S = 10
# A server that vanishes without closing the connection is noticed within about half a minute.
KEEPALIVE_IDLE_S, KEEPALIVE_EVERY_S, KEEPALIVE_COUNT, UNACKNOWLEDGED_MS = 10, 5, 3, 30_000


class SqlError(UserError):
    """The database is away, or cannot run the statement. The message holds no password."""

    code: int | None = None  # MySQL's number for it.


class ValueRefused(SqlError):
    """The database refused a value: the statement would have run with others."""


class DriverAdapter:
    """A driver's connection to one kind of database. It raises the driver's own errors."""

    quote_mark = '"'
    begin = "BEGIN"
    connection: Any

    def __init__(self, driver: Any, url: str) -> None:
        self.driver, self.url = driver, url

    def open(self, create: bool) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self.connection.close()

    def interrupt(self) -> None:
        """From another thread: end the statement that is running."""
        raise NotImplementedError

    def quote(self, name: str) -> str:
        mark = self.quote_mark
        return mark + name.replace(mark, mark * 2) + mark

    def quote_table(self, name: str) -> str:
        return ".".join(map(self.quote, name.split(".", 1)))

    def mark(self, number: int) -> str:
        raise NotImplementedError

    def execute(self, statement: str, parameters: Sequence[Any]) -> Any:
        """Gives the cursor."""
        return self.connection.execute(statement, parameters)

    def stream(self, statement: str, parameters: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        raise NotImplementedError

    def insert(self, into: str, rows: Iterable[Sequence[Any]], width: int, then: str) -> None:
        marks = ", ".join(map(self.mark, range(1, width + 1)))
        self.connection.cursor().executemany(f"INSERT INTO {into} VALUES ({marks}){then}", rows)

    def columns(self, query: Query, table: str) -> dict[str, str]:
        raise NotImplementedError

    def limit_statements(self, ms: int) -> Sequence[str]:
        """The statements that prepare a session for a user's own query."""
        return ()

    def explain(self, error: Exception) -> tuple[str, int | None, bool]:
        """Its text, its number if it has one, and whether a value is to blame."""
        blamed = (self.driver.DataError, self.driver.IntegrityError, OverflowError, UnicodeError)
        text = str(error).partition("\n")[0] or type(error).__name__
        return text, None, isinstance(error, blamed)


def shut_down(descriptor: int) -> None:
    """Ends a statement by its socket: a server that is paused would not act on a request."""
    with socket.socket(fileno=os.dup(descriptor)) as connection:
        connection.shutdown(socket.SHUT_RDWR)
