"""One connection to PostgreSQL or SQLite. Every call blocks, so make it in a thread."""

import os
import re
import socket
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from pydantic import SecretStr

from models.config.base import SQLITE_PREFIX
from models.extras import require
from models.faults import UserError

_BUSY_S = 10
# A server that vanishes without closing the connection is noticed within about half a minute.
_POSTGRES_DEFAULTS = {
    "application_name": "headwater",
    "client_encoding": "UTF8",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# A value too large for its index, a trigger's RAISE EXCEPTION, and two upserts of what the column
# takes for one key.
_BAD_VALUE_STATES = ("54000", "P0001", "21000")
_COPIED_COLUMN = re.compile(r"COPY \w+, line \d+, (column [^:\n]+)")
_PASSWORDS = re.compile(r"://[^:/]*:(.+)@|[?&]password=([^&]+)")


class SqlError(UserError):
    """The database is away, or cannot run the statement. The message holds no password."""


class ValueRefused(SqlError):
    """The database refused a value: the statement would have run with others."""


def is_sqlite(url: SecretStr) -> bool:
    return url.get_secret_value().startswith(SQLITE_PREFIX)


def driver(url: SecretStr) -> Any:
    """Raises UserError, naming the extra to install, when it is missing."""
    return sqlite3 if is_sqlite(url) else require("psycopg", "postgres")


class Database:
    """A blocking connection to PostgreSQL or SQLite, for one thread at a time.

    It commits each statement, except inside `transaction`.
    """

    def __init__(self, url: SecretStr, *, create: bool = False) -> None:
        """`create` makes a missing SQLite file, which to a reader is more likely a wrong path."""
        self.is_sqlite = is_sqlite(url)
        self._url = url.get_secret_value()
        self._driver = driver(url)
        self._in_use = threading.RLock()
        with self._explained():
            self._connection = self._open_sqlite(create) if self.is_sqlite else self._open_server()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for a statement that another thread has abandoned: the driver would crash."""
        with self._in_use, suppress(self._driver.Error):
            self._connection.close()

    def interrupt(self) -> None:
        """From any thread: end the statement that another is waiting for, and the connection."""
        with suppress(self._driver.Error, OSError):
            if self.is_sqlite:
                self._connection.interrupt()
            elif self._in_use.acquire(blocking=False):
                self._in_use.release()
            else:  # A server that is paused would not act on a request to cancel.
                with socket.socket(fileno=os.dup(self._connection.fileno())) as connection:
                    connection.shutdown(socket.SHUT_RDWR)

    def quote(self, name: str) -> str:
        # SQLite takes a double-quoted name that it does not know for a string, and not an error.
        mark = "`" if self.is_sqlite else '"'
        return mark + name.replace(mark, mark * 2) + mark

    def quote_table(self, name: str) -> str:
        """A table's name, which may start with its schema and a dot."""
        return ".".join(map(self.quote, name.split(".", 1)))

    def mark(self, number: int) -> str:
        """The placeholder for a parameter, counting from 1. A percent sign is never special."""
        return f"?{number}" if self.is_sqlite else f"${number}"

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        """Gives the number of rows that it changed."""
        with self._explained():
            return int(self._connection.execute(statement, parameters).rowcount)

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        with self._explained():
            cursor = self._connection.execute(statement, parameters)
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def stream(
        self, statement: str, parameters: Sequence[Any], at_once: int
    ) -> Iterator[list[tuple[Any, ...]]]:
        """A query's rows, a few at a time. Run no other statement until it ends."""
        with self._explained():
            cursor = self._connection.cursor()
            rows = (cursor.execute if self.is_sqlite else cursor.stream)(statement, parameters)
            while some := list(islice(rows, at_once)):
                yield some

    def columns(self, table: str) -> dict[str, str]:
        """Each one's type, by name. Empty for a table that does not exist."""
        if self.is_sqlite:
            name = table.split(".", 1)[-1]
            found = self.query("SELECT name, type FROM pragma_table_info(?1)", [name])
        else:
            found = self.query(
                "SELECT attname AS name, atttypid::regtype::text AS type FROM pg_attribute "
                "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped "
                "ORDER BY attnum",
                [self.quote_table(table)],
            )
        return {column["name"]: column["type"] for column in found}

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._explained():
            self._connection.cursor().executemany(statement, rows)

    def copy(self, table: str, rows: Iterable[Sequence[Any]], types: Sequence[str] | None) -> None:
        """PostgreSQL's bulk load. Given the columns' exact types, it is binary."""
        statement = f"COPY {table} FROM STDIN (FORMAT {'binary' if types else 'text'})"
        with self._explained(), self._connection.cursor().copy(statement) as load:
            if types:
                load.set_types(types)
            for row in rows:
                load.write_row(row)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(SqlError):
                self.execute("ROLLBACK")
            raise

    def _open_sqlite(self, create: bool) -> Any:
        file = Path(self._url.removeprefix(SQLITE_PREFIX)).absolute()
        if create:
            file.parent.mkdir(parents=True, exist_ok=True)
        elif not file.is_file():
            raise SqlError(f"there is no SQLite database at {file}; check the url")
        connection = sqlite3.connect(
            file, timeout=_BUSY_S, isolation_level=None, check_same_thread=False
        )
        # SQLite stores any bytes as text, and one such cell must not fail every query.
        connection.text_factory = lambda text: text.decode(errors="replace")
        return connection

    def _open_server(self) -> Any:
        try:
            given = self._driver.conninfo.conninfo_to_dict(self._url)
        except self._driver.ProgrammingError:
            given = None  # Its message would quote pieces of the password.
        if given is None or self._url.partition("?")[0].count("@") > 1:
            raise SqlError(
                "cannot read the database's url; write it like postgresql://user:password@host/db, "
                "with any @ / ? or % in the password percent-encoded"
            )
        return self._driver.connect(
            autocommit=True, cursor_factory=self._driver.RawCursor, **_POSTGRES_DEFAULTS | given
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._in_use:
                yield
        except (self._driver.Error, OSError, OverflowError, UnicodeError) as error:
            kind = ValueRefused if self._blames_values(error) else SqlError
            raise kind(self._without_password(error)) from None

    def _blames_values(self, error: Exception) -> bool:
        kinds = (self._driver.DataError, self._driver.IntegrityError, OverflowError, UnicodeError)
        return isinstance(error, kinds) or getattr(error, "sqlstate", None) in _BAD_VALUE_STATES

    def _without_password(self, error: Exception) -> str:
        primary = getattr(getattr(error, "diag", None), "message_primary", None)
        text = primary or str(error).partition("\n")[0] or type(error).__name__
        if place := _COPIED_COLUMN.search(str(error)):
            text = f"{place[1]}: {text}"
        for found in _PASSWORDS.finditer(self._url):
            password = found[1] or found[2]
            text = text.replace(password, "***").replace(unquote(password), "***")
        return " ".join(text.split())
