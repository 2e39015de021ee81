"""MySQL and MariaDB, through PyMySQL. A session rests on none of the server's defaults."""

import re
import socket
import ssl
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from math import isfinite
from pathlib import Path
from typing import Any

import msgspec

from clients.sql import engine
from clients.sql.engine import DriverAdapter, Query, SqlError, ValueRefused
from clients.tls import tls_context
from models.config.base import Tls
from models.config.mysql_url import MysqlUrl, parse_mysql_url
from models.faults import UserError

LONGEST_IDLE_S = 2_147_483  # The most that `wait_timeout` takes on every system.
NO_SUCH_TABLE = (1049, 1146)

# Without a strict mode, a value that does not fit is cut or zeroed, and stored.
_SESSION = (
    "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', "
    f"time_zone = '+00:00', sql_safe_updates = 0, wait_timeout = {LONGEST_IDLE_S}"
)
# A transaction then sees what was committed since it began, and locks no gaps between rows.
_ISOLATION = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
# Beside those that the driver knows: bad times, text, numbers, shapes and JSON, a trigger's
# SIGNAL, a value with no partition, and a CHECK in MySQL and in MariaDB.
_BAD_VALUE_CODES = {1292, 1300, 1367, 1690, 1416, 3140, 3157, 1644, 1526, 3819, 4025}
_MARK = re.compile(r"\0(\d+)\0")  # No name can hold a NUL.
_STATEMENT_CHARACTERS = 2**19
_PACKET_HEAD_BYTES = 64
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": engine.KEEPALIVE_IDLE_S,
    "TCP_KEEPINTVL": engine.KEEPALIVE_EVERY_S,
    "TCP_KEEPCNT": engine.KEEPALIVE_COUNT,
    "TCP_USER_TIMEOUT": engine.UNACKNOWLEDGED_MS,
}


class Mysql(DriverAdapter):
    """A connection to a MySQL or MariaDB server."""

    quote_mark = "`"
    is_mariadb = False
    _has_given_up = False
    _largest_statement = 1024 - _PACKET_HEAD_BYTES  # The least that any server allows.

    def open(self, create: bool) -> None:
        try:
            url = parse_mysql_url(self.url)
        except ValueError as error:
            raise SqlError(str(error)) from None
        self.connection = self.driver.connect(
            host=url.host,
            port=url.port,
            user=url.user,
            password=url.password.encode(),
            database=url.database,
            charset="utf8mb4",
            autocommit=True,
            conv=self._conversions(),
            program_name="headwater",
            defer_connect=True,
            ssl=_tls(url),
            ssl_disabled=url.ssl_mode == "disabled",
        )
        self._socket = _socket_to(url)
        # The driver would wait for ever for a server that accepts, and then says nothing.
        deadline = threading.Timer(engine.CONNECT_S, self._give_up)
        deadline.daemon = True
        deadline.start()
        try:
            self.connection.connect(self._socket.dup())
            self.execute(_SESSION, ())
            self.execute(_ISOLATION, ())
            facts = self.execute("SELECT version(), @@max_allowed_packet", ()).fetchone()
        except BaseException:
            self._socket.close()
            if self._has_given_up:
                raise SqlError(f"{url.host}, port {url.port}, gave no answer to a login") from None
            raise
        finally:
            deadline.cancel()
        self.is_mariadb = "mariadb" in facts[0].lower()
        self._largest_statement = facts[1] - _PACKET_HEAD_BYTES

    @property
    def exact_text(self) -> str:
        """The type of text that equals only itself. The usual ones ignore case and end spaces."""
        collation = "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"
        return f"CHARACTER SET utf8mb4 COLLATE {collation}"

    def close(self) -> None:
        with self._socket:
            self.connection.close()

    def interrupt(self) -> None:
        engine.shut_down(self._socket.fileno())

    def quote(self, name: str) -> str:
        return super().quote(name.replace("\0", "_"))

    def mark(self, number: int) -> str:
        return f"\0{number}\0"

    def execute(self, statement: str, parameters: Sequence[Any]) -> Any:
        return self._run(self.connection.cursor(), statement, parameters)

    def stream(self, statement: str, parameters: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        with self.connection.cursor(self.driver.cursors.SSCursor) as cursor:
            yield from self._run(cursor, statement, parameters).fetchall_unbuffered()

    def insert(self, into: str, rows: Iterable[Sequence[Any]], width: int, then: str) -> None:
        self.insert_literals(into, (map(self.literal, row) for row in rows), then)

    def insert_literals(self, into: str, rows: Iterable[Iterable[str]], then: str) -> None:
        """In as many statements as the server's `max_allowed_packet` calls for."""
        head, tail = f"INSERT INTO {into} VALUES (", f"){then}"
        # A character takes up to four bytes.
        room = min(_STATEMENT_CHARACTERS, self._largest_statement // 4 - len(head + tail))
        some: list[str] = []
        size = 0
        for row in map(",".join, rows):
            if (size := size + len(row) + 3) > room and some:
                self.execute(head + "),(".join(some) + tail, ())
                some, size = [], len(row) + 3
            some.append(row)
        if some:
            self.execute(head + "),(".join(some) + tail, ())

    def literal(self, value: Any) -> str:
        """A time is written in UTC."""
        if isinstance(value, float):
            if not isfinite(value):
                raise ValueRefused(f"MySQL has no number {value}")
            return repr(value)
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC)
        return str(self.connection.escape(value))

    def describe(self, query: Query, table: str) -> list[dict[str, Any]]:
        """All that the server says of each column. Empty for a table that does not exist."""
        try:
            found = query(f"SHOW FULL COLUMNS FROM {self.quote_table(table)}", ())
        except SqlError as error:
            if error.code in NO_SUCH_TABLE:
                return []
            raise
        return [{name.lower(): _as_text(value) for name, value in it.items()} for it in found]

    def columns(self, query: Query, table: str) -> dict[str, str]:
        return {column["field"]: column["type"] for column in self.describe(query, table)}

    def limit_statements(self, ms: int) -> Sequence[str]:
        limit = (
            f"max_statement_time = {ms / 1000}" if self.is_mariadb else f"max_execution_time = {ms}"
        )
        return [f"SET SESSION {limit}, sql_mode = DEFAULT"]  # As in the user's own client.

    def explain(self, error: Exception) -> tuple[str, int | None, bool]:
        text, _, blames_values = super().explain(error)
        match error.args:
            case [int(code), str(message)] if isinstance(error, self.driver.Error):
                text = message or "the connection is closed"
                return text, code, blames_values or code in _BAD_VALUE_CODES
        return text, None, blames_values

    def _run(self, cursor: Any, statement: str, parameters: Sequence[Any]) -> Any:
        if parameters:
            statement = _MARK.sub(lambda it: self.literal(parameters[int(it[1]) - 1]), statement)
        encoded = statement.encode()
        if len(encoded) > self._largest_statement:
            raise ValueRefused(  # The server would only hang up.
                f"the row takes {len(encoded):,} bytes, which is over the server's "
                "max_allowed_packet; raise that"
            )
        cursor.execute(encoded)
        return cursor

    def _give_up(self) -> None:
        self._has_given_up = True
        with suppress(OSError):
            self.interrupt()

    def _conversions(self) -> dict[Any, Any]:
        types = self.driver.constants.FIELD_TYPE
        return dict(self.driver.converters.conversions) | {
            types.TIMESTAMP: lambda text: _moment(text, "Z"),
            types.DATETIME: _moment,
            types.DATE: _moment,
            types.TIME: str,
            types.BIT: int.from_bytes,
            types.JSON: msgspec.json.decode,
        }


def base_type(type_: str) -> str:
    """`int(10) unsigned` is an `int`."""
    return re.split(r"[( ]", type_.lower(), maxsplit=1)[0]


def _as_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _moment(text: str, zone: str = "") -> date | str | None:
    """The zero date stands for none. One like 2026-02-00 stays text."""
    try:
        return datetime.fromisoformat(text + zone) if " " in text else date.fromisoformat(text)
    except ValueError:
        return None if text.startswith("0000-00-00") else text


def _socket_to(url: MysqlUrl) -> socket.socket:
    try:
        opened = socket.create_connection((url.host, url.port), engine.CONNECT_S)
    except OSError as error:
        reason = error.strerror or "no answer"
        raise SqlError(f"cannot connect to {url.host}, port {url.port}: {reason}") from None
    opened.settimeout(None)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        if option := getattr(socket, name, None):
            opened.setsockopt(socket.IPPROTO_TCP, option, value)
    return opened


def _tls(url: MysqlUrl) -> ssl.SSLContext | None:
    """With none, the driver encrypts if the server offers to."""
    if url.ssl_mode in ("disabled", "preferred"):
        return None
    ca, cert, key = (Path(it) if it else None for it in (url.ssl_ca, url.ssl_cert, url.ssl_key))
    try:
        context = tls_context(Tls.model_construct(ca=ca, cert=cert, key=key))
    except UserError as error:
        raise SqlError(str(error)) from None
    context.check_hostname = url.ssl_mode == "verify_identity"
    if url.ssl_mode == "required":
        context.verify_mode = ssl.CERT_NONE
    return context
