"""A sink's table: made or widened to fit its columns, and written in bulk."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from types import NoneType

from agents.sinks.columns import SinkColumn
from clients.sql import Database, SqlError, ValueRefused
from models.columns import Column, Rows, Selection, mapped, values_of
from models.ordered import OrderedBlocks
from models.outputs import plain, stable_id
from models.shown import time_texts, types_in
from models.times import to_datetimes

_TYPES = {  # In PostgreSQL and in SQLite, which keeps times as ISO 8601 text.
    "int": ("bigint", "INTEGER"),
    "float": ("double precision", "REAL"),
    "str": ("text", "TEXT"),
    "bool": ("boolean", "INTEGER"),
    "time": ("timestamp with time zone", "TEXT"),
    "bytes": ("bytea", "BLOB"),
    "any": ("jsonb", "TEXT"),
}
# The fields that a column of ours can hold. Any other would be refused, or changed: "007" to 7.
_HOLDS = {
    "bigint": ("int",),
    "double precision": ("int", "float"),
    "boolean": ("bool",),
    "timestamp with time zone": ("time", "str"),
    "bytea": ("bytes",),
    "jsonb": ("int", "float", "str"),
    **dict.fromkeys(("INTEGER", "REAL"), ("int", "float", "bool", "time", "bytes")),
}
# Unlike SQLite's, these take no float at all: not even 60.0.
_POSTGRES_INTEGERS = ("smallint", "integer", "bigint")
# What can be copied into a column in binary, which costs a fifth of what text does.
_BINARY = {
    "bigint": {int, NoneType},
    "double precision": {float, int, NoneType},
    "text": {str, NoneType},
    "boolean": {bool, NoneType},
    "timestamp with time zone": {datetime, NoneType},
    "bytea": {bytes, NoneType},
}
# Rows pass through a table of our own, as nobody can change its types under a binary copy.
_STAGE = "pg_temp.headwater_stage"
_LONGEST_POSTGRES_NAME = 63  # In bytes.
_OWN_INDEX = "headwater_upsert_"
_SQLITE_INDEXES = "SELECT name, name AS path FROM pragma_index_list(?1)"
_POSTGRES_INDEXES = """
    SELECT relname AS name, oid::regclass::text AS path FROM pg_class
    WHERE oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = to_regclass($1))
"""
# The columns that an insert must fill. One with a trigger may be filled by that.
_SQLITE_REQUIRED = """
    SELECT name FROM pragma_table_info(?1) WHERE "notnull" AND dflt_value IS NULL AND NOT pk
"""
_POSTGRES_REQUIRED = """
    SELECT attname AS name FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND attnotnull AND NOT atthasdef
    AND attidentity = '' AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal
    )
"""
_NUL_IN_JSON = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")


class SinkTable:
    """The database table of a `sql` sink, which takes readings by bulk insert or upsert."""

    def __init__(
        self, database: Database, name: str, columns: Sequence[SinkColumn], upsert: Sequence[str]
    ) -> None:
        self._database = database
        self._name = name
        self._table = database.quote_table(name)
        self._columns = columns
        self.quoted = self._fit()
        self._types = self._fit_types()
        self._listed = ", ".join(self.quoted.values())
        self._keys = [column for column in columns if column.name in upsert]
        self._insert = f"INSERT INTO {self._table} ({self._listed}) {self._rows_from(upsert)}"
        self._drop_former_indexes(upsert)
        if upsert:
            self._insert += self._prepare_upsert(upsert)

    def write(self, blocks: OrderedBlocks) -> None:
        cells = [blocks.column(column.cells) for column in self._columns]
        if self._keys:
            cells = list(map(Selection(self._newest(blocks)), cells))
        values, kinds = zip(*map(self._values, self._columns, cells), strict=True)
        rows = zip(*values, strict=True)
        if self._database.is_sqlite:
            self._database.execute_many(self._insert, rows)
            return
        fit = (it <= _BINARY.get(t, set()) for it, t in zip(kinds, self._types, strict=True))
        self._database.copy(_STAGE, rows, self._types if all(fit) else None)
        self._database.execute(self._insert)

    def clear_stage(self) -> None:
        """Between two writes in one transaction. A commit does it by itself."""
        if not self._database.is_sqlite:
            self._database.execute(f"TRUNCATE {_STAGE}")

    def _values(self, column: SinkColumn, values: Column) -> tuple[Column, set[type]]:
        if column.envelope == "time":
            is_text = self._database.is_sqlite
            return (time_texts(values), {str}) if is_text else (to_datetimes(values), {datetime})
        # A reading stored before a config edit may hold another type, even a nested value.
        if dict in (kinds := types_in(values)) or list in kinds:
            raise ValueRefused(f"{column.name} holds a nested value, and not a {column.type}")
        if self._database.is_sqlite and datetime in kinds:
            values = mapped(plain, values)
        elif not self._database.is_sqlite and str in kinds:
            values = _without_nuls(values, is_json=column.type == "any")
        return values, kinds

    def _newest(self, blocks: OrderedBlocks) -> Rows:
        """One row for each key, as one statement cannot change a row twice."""
        times, keys = list(blocks.column(attrgetter("times"))), []
        rows = sorted(range(len(times)), key=times.__getitem__)
        for column in self._keys:
            values, kinds = self._values(column, Selection(rows)(blocks.column(column.cells)))
            if NoneType in kinds:
                raise ValueRefused(f"{column.name} has no value, and `upsert` needs one")
            keys.append(values)
        return list(dict(zip(zip(*keys, strict=True), rows, strict=True)).values())

    def _fit(self) -> dict[str, str]:
        """Create what is missing. Gives each column's quoted name, as the table spells it."""
        quote = self._database.quote
        existing = self._database.columns(self._name)
        stored = _spelt(self._database, self._columns, existing)
        missing = [
            f"{quote(stored[column.name])} {_TYPES[str(column.type)][self._database.is_sqlite]}"
            for column in self._columns
            if stored[column.name] not in existing
        ]
        if existing:
            for definition in missing:
                self._database.execute(f"ALTER TABLE {self._table} ADD COLUMN {definition}")
        else:
            self._database.execute(f"CREATE TABLE {self._table} ({', '.join(missing)})")
        return {field: quote(name) for field, name in stored.items()}

    def _fit_types(self) -> list[str]:
        """Each column's type. After an edit to its field, it is widened or else holds all up."""
        existing = self._database.columns(self._name)
        by_name = {self._database.quote(name): type_ for name, type_ in existing.items()}
        types = []
        for column in self._columns:
            type_ = by_name[name := self.quoted[column.name]]
            if _is_widened(type_, column):
                type_ = _TYPES["float"][0]
                self._database.execute(f"ALTER TABLE {self._table} ALTER {name} TYPE {type_}")
            elif not _holds(type_, column):
                raise SqlError(_cannot_hold(self._name, name, type_, column))
            types.append(type_)
        return types

    def _rows_from(self, upsert: Sequence[str]) -> str:
        if self._database.is_sqlite:
            return f"VALUES ({', '.join('?' * len(self._columns))})"
        self._database.execute(
            f"CREATE TEMPORARY TABLE {_STAGE} ON COMMIT DELETE ROWS "
            f"AS SELECT {self._listed} FROM {self._table} WITH NO DATA"
        )
        # Workers that lock rows in the same order cannot deadlock.
        order = ", ".join(self.quoted[name] for name in upsert)
        return f"SELECT * FROM {_STAGE}" + (order and f" ORDER BY {order}")

    def _prepare_upsert(self, upsert: Sequence[str]) -> str:
        keys = ", ".join(self.quoted[name] for name in upsert)
        time = next(self.quoted[c.name] for c in self._columns if c.envelope == "time")
        changes = ", ".join(f"{name} = excluded.{name}" for name in self.quoted.values())
        if not self._is_unique(keys):
            self._make_unique(keys)
        stored = f"{self._database.quote(self._name.split('.', 1)[-1])}.{time}"
        return (
            f" ON CONFLICT ({keys}) DO UPDATE SET {changes} "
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
        index = self._index_for(keys)
        try:
            self._database.execute(f"CREATE UNIQUE INDEX {index} ON {self._table} ({keys})")
        except ValueRefused:
            raise SqlError(_not_unique(self._name, keys)) from None

    def _index_for(self, keys: str) -> str:
        return f"{_OWN_INDEX}{stable_id(self._name, keys)}"

    def _drop_former_indexes(self, upsert: Sequence[str]) -> None:
        """One that we made for an earlier `upsert` would refuse today's rows."""
        database = self._database
        wanted = self._index_for(", ".join(self.quoted[name] for name in upsert))
        if database.is_sqlite:
            found = database.query(_SQLITE_INDEXES, [self._name.split(".", 1)[-1]])
        else:
            found = database.query(_POSTGRES_INDEXES, [self._table])
        for index in found:
            if index["name"].startswith(_OWN_INDEX) and index["name"] != wanted:
                database.execute(f"DROP INDEX {index['path']}")


def obstacles(
    database: Database, table: str, columns: Sequence[SinkColumn], upsert: Sequence[str]
) -> Iterator[str]:
    """Why a table that exists could take no row of these columns. Nothing is changed."""
    existing, quote = database.columns(table), database.quote
    stored = _spelt(database, columns, existing)
    for column in columns:
        type_ = existing.get(name := stored[column.name])
        if type_ and not (_is_widened(type_, column) or _holds(type_, column)):
            yield _cannot_hold(table, quote(name), type_, column)
    if database.is_sqlite:
        required = database.query(_SQLITE_REQUIRED, [table.split(".", 1)[-1]])
    else:
        required = database.query(_POSTGRES_REQUIRED, [database.quote_table(table)])
    for name in sorted({row["name"] for row in required}.difference(stored.values())):
        yield (
            f"the column {quote(name)} of {table} is NOT NULL, and no field fills it; "
            "give it a default, or drop that constraint"
        )
    if upsert and all(stored[name] in existing for name in upsert):
        keys = ", ".join(quoted := [quote(stored[name]) for name in upsert])
        filled = " AND ".join(f"{name} IS NOT NULL" for name in quoted)
        rows = f"{database.quote_table(table)} WHERE {filled}"
        if database.query(f"SELECT 1 FROM {rows} GROUP BY {keys} HAVING count(*) > 1 LIMIT 1"):
            yield _not_unique(table, keys)


def _spelt(
    database: Database, columns: Sequence[SinkColumn], existing: Collection[str]
) -> dict[str, str]:
    """Each column's name, as the table spells it or would."""
    spelling = {name.lower(): name for name in existing}
    names = [column.name for column in columns]
    stored = zip(names, names if database.is_sqlite else _shortened(names), strict=True)
    return {
        field: name if name in existing else spelling.get(name.lower(), name)
        for field, name in stored
    }


def _is_widened(type_: str, column: SinkColumn) -> bool:
    return column.type == "float" and type_ in _POSTGRES_INTEGERS


def _cannot_hold(table: str, name: str, type_: str, column: SinkColumn) -> str:
    return (
        f"the column {name} of {table} is {type_}, which cannot hold a {column.type} field; "
        "alter its type, or rename it so that a new one is added"
    )


def _not_unique(table: str, keys: str) -> str:
    return (
        f"{table} already has several rows for one value of {keys}, so `upsert` cannot use it; "
        "remove them, or name another table"
    )


def _shortened(names: Sequence[str]) -> list[str]:
    """Cut as PostgreSQL cuts them in a query. Long ones that would be equal end in a hash."""

    def cut(name: str, size: int) -> str:
        return name.encode()[:size].decode(errors="ignore")

    short = [cut(name, _LONGEST_POSTGRES_NAME) for name in names]
    counts = Counter(name.lower() for name in short)
    return [
        f"{cut(name, _LONGEST_POSTGRES_NAME - 9)}_{stable_id(name)[:8]}"
        if plainly != name and counts[plainly.lower()] > 1
        else plainly
        for name, plainly in zip(names, short, strict=True)
    ]


def _without_nuls(values: Column, *, is_json: bool) -> Column:
    """PostgreSQL's text and jsonb cannot hold a NUL, so it becomes U+FFFD."""
    if ("\\u0000" if is_json else "\0") not in "".join(
        [v for v in values_of(values) if type(v) is str]
    ):
        return values
    if is_json:
        return [value and _NUL_IN_JSON.sub("\\1\ufffd", value) for value in values]
    return [v.replace("\0", "\ufffd") if type(v) is str else v for v in values]


def _holds(type_: str, column: SinkColumn) -> bool:
    """What we cannot know beforehand is left to the database, which judges each value."""
    unknown = column.envelope or column.type == "any" or type_ not in _HOLDS
    return bool(unknown) or column.type in _HOLDS[type_]
