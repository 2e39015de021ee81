"""A sink's table: made or widened to fit its columns, and written in bulk."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from agents.sinks.columns import Column
from clients.sql import Database, SqlError, ValueRefused
from models.outputs import plain, stable_id
from models.readings import Reading

_TYPES = {  # In PostgreSQL and in SQLite, which keeps times as ISO 8601 text.
    "int": ("bigint", "INTEGER"),
    "float": ("double precision", "REAL"),
    "str": ("text", "TEXT"),
    "bool": ("boolean", "INTEGER"),
    "time": ("timestamptz", "TEXT"),
    "bytes": ("bytea", "BLOB"),
    "any": ("jsonb", "TEXT"),
}
# Unlike SQLite's, these take no float at all: not even 60.0.
_POSTGRES_INTEGERS = ("smallint", "integer", "bigint")
_STAGE = "pg_temp.headwater_stage"


class Table:
    def __init__(
        self, database: Database, name: str, columns: Sequence[Column], upsert: Sequence[str]
    ) -> None:
        self._database = database
        self._name = name
        self._table = database.quote_table(name)
        self._columns = columns
        self._quoted = self._fit()
        if not database.is_sqlite:
            self._widen()
        self._listed = ", ".join(self._quoted.values())
        self._keys = [[column.name for column in columns].index(key) for key in upsert]
        self._on_conflict = self._prepare_upsert(upsert) if upsert else ""

    def write(self, readings: Sequence[Reading]) -> None:
        values = (self._values(column, readings) for column in self._columns)
        rows = list(zip(*values, strict=True))
        if self._keys:
            rows = self._newest(rows, readings)
        insert = f"INSERT INTO {self._table} ({self._listed})"
        if self._database.is_sqlite:
            marks = ", ".join("?" * len(self._columns))
            self._database.execute_many(f"{insert} VALUES ({marks}) {self._on_conflict}", rows)
        elif self._keys:
            self._database.copy(f"{_STAGE} ({self._listed})", rows)
            self._database.execute(f"{insert} SELECT * FROM {_STAGE} {self._on_conflict}")
        else:
            self._database.copy(f"{self._table} ({self._listed})", rows)

    def _values(self, column: Column, readings: Sequence[Reading]) -> list[Any]:
        values = column.values(readings)
        # A reading stored before a config edit may hold another type, even a nested value.
        if dict in (kinds := set(map(type, values))) or list in kinds:
            raise ValueRefused(f"{column.name} holds a nested value, and not a {column.type}")
        if self._database.is_sqlite and datetime in kinds:
            return [plain(value) for value in values]
        return values

    def _newest(
        self, rows: Sequence[tuple[Any, ...]], readings: Sequence[Reading]
    ) -> list[tuple[Any, ...]]:
        """One row for each key, as one statement cannot change a row twice."""
        newest: dict[tuple[Any, ...], tuple[int, tuple[Any, ...]]] = {}
        for row, reading in zip(rows, readings, strict=True):
            key = tuple(row[at] for at in self._keys)
            if None in key:
                name = self._columns[self._keys[key.index(None)]].name
                raise ValueRefused(f"{name} has no value, and `upsert` needs one")
            if key not in newest or newest[key][0] <= reading.time:
                newest[key] = reading.time, row
        # Workers that lock rows in the same order cannot deadlock.
        return [newest[key][1] for key in sorted(newest, key=repr)]

    def _fit(self) -> dict[str, str]:
        """Create what is missing. Gives each column's quoted name, as the table spells it."""
        quote = self._database.quote
        existing = self._database.columns(self._name)
        spelling = {name.lower(): name for name in existing}
        missing = [
            f"{quote(column.name)} {_TYPES[str(column.type)][self._database.is_sqlite]}"
            for column in self._columns
            if column.name.lower() not in spelling
        ]
        if existing:
            for definition in missing:
                self._database.execute(f"ALTER TABLE {self._table} ADD COLUMN {definition}")
        else:
            self._database.execute(f"CREATE TABLE {self._table} ({', '.join(missing)})")
        return {
            name: quote(name if name in existing else spelling.get(name.lower(), name))
            for name in (column.name for column in self._columns)
        }

    def _widen(self) -> None:
        """For a field that was edited from `int` to `float`."""
        existing = self._database.columns(self._name)
        types = {self._database.quote(name): type_ for name, type_ in existing.items()}
        for name in (self._quoted[each.name] for each in self._columns if each.type == "float"):
            if types[name] in _POSTGRES_INTEGERS:
                self._database.execute(
                    f"ALTER TABLE {self._table} ALTER COLUMN {name} TYPE {_TYPES['float'][0]}"
                )

    def _prepare_upsert(self, upsert: Sequence[str]) -> str:
        keys = ", ".join(self._quoted[name] for name in upsert)
        time = next(self._quoted[c.name] for c in self._columns if c.envelope == "time")
        changes = ", ".join(f"{name} = excluded.{name}" for name in self._quoted.values())
        if not self._is_unique(keys):
            self._make_unique(keys)
        if not self._database.is_sqlite:
            self._database.execute(
                f"CREATE TEMPORARY TABLE {_STAGE} ON COMMIT DELETE ROWS "
                f"AS SELECT {self._listed} FROM {self._table} WITH NO DATA"
            )
        stored = f"{self._database.quote(self._name.split('.', 1)[-1])}.{time}"
        return (
            f"ON CONFLICT ({keys}) DO UPDATE SET {changes} "
            f"WHERE {stored} IS NULL OR {stored} <= excluded.{time}"
        )

    def _is_unique(self, keys: str) -> bool:
        """Both databases refuse to plan an upsert on columns that have no unique index."""
        self._database.execute("SAVEPOINT probe")
        try:
            self._database.query(
                f"EXPLAIN INSERT INTO {self._table} ({keys}) SELECT {keys} FROM {self._table} "
                f"WHERE false ON CONFLICT ({keys}) DO NOTHING"
            )
        except SqlError:
            self._database.execute("ROLLBACK TO probe")
            return False
        return True

    def _make_unique(self, keys: str) -> None:
        index = f"headwater_upsert_{stable_id(self._name, keys)}"
        try:
            self._database.execute(f"CREATE UNIQUE INDEX {index} ON {self._table} ({keys})")
        except ValueRefused:
            raise SqlError(
                f"{self._name} already has several rows for one value of {keys}, so `upsert` "
                "cannot use it; remove them, or name another table"
            ) from None
