"""What the kinds of database have in common."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, Self
from urllib.parse import unquote

from pydantic import SecretStr

from clients.sql.engine import Dialect, DriverAdapter, SqlError, ValueRefused
from clients.sql.mysql import Mysql
from clients.sql.postgres import Postgres
from clients.sql.sqlite import Sqlite
from models.config.base import SQLITE_PREFIX
from models.config.mysql_url import MYSQL_PREFIXES
from models.extras import require, require_installed

_ADAPTERS: dict[Dialect, type[DriverAdapter]] = {
    "sqlite": Sqlite,
    "postgres": Postgres,
    "mysql": Mysql,
}
_DRIVERS = {"sqlite": "sqlite3", "postgres": "psycopg", "mysql": "pymysql"}
_PASSWORDS = re.compile(r"://[^:/]*:(.+)@|[?&]password=([^&]+)")


def dialect_of(url: SecretStr) -> Dialect:
    """It is also the name of the extra that has the driver."""
    if url.get_secret_value().startswith(MYSQL_PREFIXES):
        return "mysql"
    return "sqlite" if is_sqlite(url) else "postgres"


def is_sqlite(url: SecretStr) -> bool:
    return url.get_secret_value().startswith(SQLITE_PREFIX)


def driver(url: SecretStr) -> Any:
    """Raises UserError, naming the extra to install, when it is missing."""
    return require(_DRIVERS[dialect_of(url)], dialect_of(url))


def require_driver(url: SecretStr) -> None:
    """As `driver`, without the cost of importing it."""
    require_installed(_DRIVERS[dialect_of(url)], dialect_of(url))


class Database:
    """A blocking connection to a database, for one thread at a time.

    It commits each statement, except inside `transaction`.
    """

    def __init__(self, url: SecretStr, *, create: bool = False) -> None:
        """`create` makes a missing SQLite file, which to a reader is more likely a wrong path."""
        self.dialect = dialect_of(url)
        self._adapter = _ADAPTERS[self.dialect](driver(url), url.get_secret_value())
        self._in_use = threading.RLock()
        with self._explained():
            self._adapter.open(create)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def mysql(self) -> Mysql:
        """What only that dialect has."""
        assert isinstance(self._adapter, Mysql)
        return self._adapter

    def close(self) -> None:
        """Waits for a statement that another thread has abandoned: the driver would crash."""
        with self._in_use, suppress(self._adapter.driver.Error):
            self._adapter.close()

    def interrupt(self) -> None:
        """From any thread: end the statement that another is waiting for, and the connection."""
        if self._in_use.acquire(blocking=False):
            self._in_use.release()
            return
        with suppress(self._adapter.driver.Error, OSError):
            self._adapter.interrupt()

    def quote(self, name: str) -> str:
        return self._adapter.quote(name)

    def quote_table(self, name: str) -> str:
        """A table's name, which may start with its schema and a dot."""
        return self._adapter.quote_table(name)

    def mark(self, number: int) -> str:
        """The placeholder for a parameter, counting from 1. A percent sign is never special."""
        return self._adapter.mark(number)

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        """Gives the number of rows that it changed."""
        with self._explained():
            return int(self._adapter.execute(statement, parameters).rowcount)

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        with self._explained():
            cursor = self._adapter.execute(statement, parameters)
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def stream(
        self, statement: str, parameters: Sequence[Any], at_once: int
    ) -> Iterator[list[tuple[Any, ...]]]:
        """A query's rows, a few at a time. Run no other statement until it ends."""
        with self._explained():
            rows = iter(self._adapter.stream(statement, parameters))
            while some := list(islice(rows, at_once)):
                yield some

    def columns(self, table: str) -> dict[str, str]:
        """Each one's type, by name. Empty for a table that does not exist."""
        return self._adapter.columns(self.query, table)

    def insert(self, into: str, rows: Iterable[Sequence[Any]], width: int, then: str = "") -> None:
        """`into` is a table with any list of columns, and `then` what follows the values."""
        with self._explained():
            self._adapter.insert(into, rows, width, then)

    def insert_literals(self, into: str, rows: Iterable[Iterable[str]], then: str = "") -> None:
        """MySQL's bulk load, of values that are SQL already."""
        with self._explained():
            self.mysql.insert_literals(into, rows, then)

    def copy(self, table: str, rows: Iterable[Sequence[Any]], types: Sequence[str] | None) -> None:
        """PostgreSQL's bulk load. Given the columns' exact types, it is binary."""
        assert isinstance(self._adapter, Postgres)
        with self._explained():
            self._adapter.copy(table, rows, types)

    def limit_statements(self, ms: int) -> None:
        """Have a server end any query that takes longer."""
        for statement in self._adapter.limit_statements(ms):
            self.execute(statement)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """In MySQL, a statement that makes or alters a lasting table commits it."""
        self.execute(self._adapter.begin)
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(SqlError):
                self.execute("ROLLBACK")
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._in_use:
                yield
        except (self._adapter.driver.Error, OSError, OverflowError, UnicodeError) as error:
            text, code, blames_values = self._adapter.explain(error)
            explained = (ValueRefused if blames_values else SqlError)(self._without_password(text))
            explained.code = code
            raise explained from None

    def _without_password(self, text: str) -> str:
        for found in _PASSWORDS.finditer(self._adapter.url):
            password = found[1] or found[2]
            text = text.replace(password, "***").replace(unquote(password), "***")
        return " ".join(text.split())
