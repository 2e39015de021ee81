"""A `sql` sink in PostgreSQL: advisory locks, and a binary copy through a temporary table."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from types import NoneType
from typing import Any, ClassVar

from agents.sinks.columns import SinkColumn
from agents.sinks.sql_dialects.base import (
    IDLE_S,
    MARKS,
    DriverValues,
    FilledColumns,
    SinkDialect,
    Writer,
    shortened,
)
from models.columns import Column, values_of

_SETUP_LOCK = int.from_bytes(b"headwatr")
# What can be copied into a column in binary, which costs a fifth of what text does.
_BINARY: dict[str, set[type]] = {
    "bigint": {int, NoneType},
    "double precision": {float, int, NoneType},
    "text": {str, NoneType},
    "boolean": {bool, NoneType},
    "timestamp with time zone": {datetime, NoneType},
    "bytea": {bytes, NoneType},
}
# Rows pass through a table of our own, as nobody can change its types under a binary copy.
_STAGE = "pg_temp.headwater_stage"
_LONGEST_NAME_BYTES = 63
_INDEXES = """
    SELECT relname AS name, oid::regclass::text AS path FROM pg_class
    WHERE oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = to_regclass($1))
"""
# In a table with a trigger, that may fill any column.
_REQUIRED = """
    SELECT attname AS name FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND attnotnull AND NOT atthasdef
    AND attidentity = '' AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal
    )
"""
_NUL_IN_JSON = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")


class PostgresDialect(SinkDialect):
    """A sink's table in PostgreSQL."""

    types: ClassVar[Mapping[str, str]] = {
        "int": "bigint",
        "float": "double precision",
        "str": "text",
        "bool": "boolean",
        "time": "timestamp with time zone",
        "bytes": "bytea",
        "any": "jsonb",
    }
    holds: ClassVar[Mapping[str, Sequence[str]]] = {
        "bigint": ("int",),
        "double precision": ("int", "float"),
        "boolean": ("bool",),
        "timestamp with time zone": ("time", "str"),
        "bytea": ("bytes",),
        "jsonb": ("int", "float", "str"),
    }
    integers = ("smallint", "integer", "bigint")  # They take no float at all: not even 60.0.

    def limit_waits(self, lock_s: int) -> None:
        self.database.execute(f"SET lock_timeout = '{lock_s}s'")

    def end_when_paused(self) -> None:
        self.database.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_S}s'")

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        with self.database.transaction():
            self.database.execute(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
            yield

    @contextmanager
    def writing(self, log: str) -> Iterator[None]:
        with self.database.transaction():
            naming = "SELECT set_config('application_name', $1, true)"
            self.database.execute(naming, [f"headwater {log}"])
            yield

    def evict(self, log: str) -> None:
        self.database.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = $1 AND usename = current_user",
            [f"headwater {log}"],
        )

    def check_constraints_now(self) -> None:
        self.database.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def try_to_share(self) -> bool:
        query = f"SELECT pg_try_advisory_xact_lock_shared({self.lock_number}) AS is_free"
        return bool(self.database.query(query)[0]["is_free"])

    def take(self) -> None:
        self.database.execute(f"SELECT pg_advisory_xact_lock({self.lock_number})")

    def stored_names(self, names: Sequence[str]) -> Sequence[str]:
        """Cut as PostgreSQL cuts them in a query."""

        def cut(name: str, size: int) -> str:
            return name.encode()[:size].decode(errors="ignore")

        return shortened(names, cut, _LONGEST_NAME_BYTES)

    def widen(self, name: str) -> None:
        self.database.execute(f"ALTER TABLE {self.table} ALTER {name} TYPE {self.types['float']}")

    def required(self) -> set[str]:
        return {row["name"] for row in self.database.query(_REQUIRED, [self.table])}

    def indexes(self) -> dict[str, str]:
        found = self.database.query(_INDEXES, [self.table])
        return {index["name"]: f"DROP INDEX {index['path']}" for index in found}

    def cells(self, column: SinkColumn, values: Column, kinds: set[type]) -> Column:
        return _without_nuls(values, is_json=column.type == "any") if str in kinds else values

    def writer(self, filled: FilledColumns) -> Writer:
        database, listed, types = self.database, ", ".join(filled.types), [*filled.types.values()]
        database.execute(
            f"CREATE TEMPORARY TABLE {_STAGE} ON COMMIT DELETE ROWS "
            f"AS SELECT {listed} FROM {self.table} WITH NO DATA"
        )
        # Workers that lock rows in the same order cannot deadlock.
        order = f" ORDER BY {', '.join(filled.keys)}" * bool(filled.keys)
        insert = f"INSERT INTO {self.table} ({listed}) SELECT * FROM {_STAGE}{order}"
        insert += self.on_conflict(filled)

        def write(columns: Sequence[DriverValues]) -> None:
            pairs = zip(columns, types, strict=True)
            fit = all(it.kinds <= _BINARY.get(type_, set()) for it, type_ in pairs)
            rows = zip(*(it.values for it in columns), strict=True)
            database.copy(_STAGE, rows, types if fit else None)
            database.execute(insert)

        return write

    def between_writes(self) -> None:
        self.database.execute(f"TRUNCATE {_STAGE}")

    def add_marks(self, rows: Iterable[Sequence[Any]]) -> None:
        self.database.copy(MARKS, rows, None)

    def remove_marked(
        self, label: str, number: str, tests: Sequence[str], parameters: Sequence[Any]
    ) -> int:
        # Misled by old statistics, it could compare every pair.
        self.database.execute("SET LOCAL enable_nestloop = off")
        removed = super().remove_marked(label, number, tests, parameters)
        self.database.execute("RESET enable_nestloop")
        return removed


def _without_nuls(values: Column, *, is_json: bool) -> Column:
    """PostgreSQL's text and jsonb cannot hold a NUL, so it becomes U+FFFD."""
    if ("\\u0000" if is_json else "\0") not in "".join(
        [v for v in values_of(values) if type(v) is str]
    ):
        return values
    if is_json:
        return [value and _NUL_IN_JSON.sub("\\1\ufffd", value) for value in values]
    return [v.replace("\0", "\ufffd") if type(v) is str else v for v in values]
