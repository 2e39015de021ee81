"""A `sql` sink in SQLite, where a transaction locks the whole file."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import ClassVar

from agents.sinks.columns import SinkColumn
from agents.sinks.sql_dialects.base import DriverValues, FilledColumns, SinkDialect, Writer
from models.columns import Column, mapped
from models.outputs import plain
from models.shown import time_texts

_REQUIRED = """
    SELECT name FROM pragma_table_info(?1) WHERE "notnull" AND dflt_value IS NULL AND NOT pk
"""


class SqliteDialect(SinkDialect):
    """A sink's table in SQLite, which keeps times as ISO 8601 text."""

    types: ClassVar[Mapping[str, str]] = {
        "int": "INTEGER",
        "float": "REAL",
        "str": "TEXT",
        "bool": "INTEGER",
        "time": "TEXT",
        "bytes": "BLOB",
        "any": "TEXT",
    }
    holds: ClassVar[Mapping[str, Sequence[str]]] = dict.fromkeys(
        ("INTEGER", "REAL"), ("int", "float", "bool", "time", "bytes")
    )

    def limit_waits(self, lock_s: int) -> None:
        self.database.execute(f"PRAGMA busy_timeout = {lock_s * 1000}")

    def required(self) -> set[str]:
        return {row["name"] for row in self.database.query(_REQUIRED, [self.bare_name])}

    def indexes(self) -> dict[str, str]:
        found = self.database.query("SELECT name FROM pragma_index_list(?1)", [self.bare_name])
        return {it["name"]: f"DROP INDEX {self.database.quote(it['name'])}" for it in found}

    def times(self, times: Column) -> Column:
        return time_texts(times)

    def cells(self, column: SinkColumn, values: Column, kinds: set[type]) -> Column:
        return mapped(plain, values) if datetime in kinds else values

    def writer(self, filled: FilledColumns) -> Writer:
        into, then = f"{self.table} ({', '.join(filled.types)})", self.on_conflict(filled)

        def write(columns: Sequence[DriverValues]) -> None:
            rows = zip(*(it.values for it in columns), strict=True)
            self.database.insert(into, rows, len(columns), then)

        return write
