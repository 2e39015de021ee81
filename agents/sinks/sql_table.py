"""A sink's table: made or widened to fit its columns, and written in bulk."""

from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from types import NoneType

from agents.sinks.columns import SinkColumn
from agents.sinks.sql_dialects import SinkDialect
from agents.sinks.sql_dialects.base import OWN_INDEX, DriverValues, FilledColumns
from clients.sql import SqlError, ValueRefused
from models.columns import Column, Rows, Selection
from models.ordered import OrderedBlocks
from models.shown import types_in


class SinkTable:
    """The database table of a `sql` sink, which takes readings by bulk insert or upsert."""

    def __init__(
        self, dialect: SinkDialect, columns: Sequence[SinkColumn], upsert: Sequence[str]
    ) -> None:
        self._dialect, self._database = dialect, dialect.database
        self._columns = columns
        self._keys = [column for column in columns if column.name in upsert]
        if reason := next(iter(dialect.unsafe()), None):
            raise SqlError(reason)
        self.quoted = self._fit()
        self.types = self._fit_types()
        time = next(self.quoted[column.name] for column in columns if column.envelope == "time")
        filled = FilledColumns(self.types, [self.quoted[name] for name in upsert], time)
        self._fit_indexes(filled)
        self._write = dialect.writer(filled)

    def write(self, blocks: OrderedBlocks) -> None:
        cells = [blocks.column(column.cells) for column in self._columns]
        if self._keys:
            cells = list(map(Selection(self._newest(blocks)), cells))
        self._write(list(map(self._cells, self._columns, cells)))

    def _cells(self, column: SinkColumn, values: Column) -> DriverValues:
        if column.envelope == "time":
            times = self._dialect.times(values)
            return DriverValues(times, {type(times[0])})
        # A reading stored before a config edit may hold another type, even a nested value.
        if dict in (kinds := types_in(values)) or list in kinds:
            raise ValueRefused(f"{column.name} holds a nested value, and not a {column.type}")
        return DriverValues(self._dialect.cells(column, values, kinds), kinds)

    def _newest(self, blocks: OrderedBlocks) -> Rows:
        """One row for each key, as one statement cannot change a row twice."""
        times, keys = list(blocks.column(attrgetter("times"))), []
        rows = sorted(range(len(times)), key=times.__getitem__)
        for column in self._keys:
            values, kinds = self._cells(column, Selection(rows)(blocks.column(column.cells)))
            if NoneType in kinds:
                raise ValueRefused(f"{column.name} has no value, and `upsert` needs one")
            keys.append(values)
        return list(dict(zip(zip(*keys, strict=True), rows, strict=True)).values())

    def _fit(self) -> dict[str, str]:
        """Create what is missing. Gives each column's quoted name, as the table spells it."""
        dialect, quote = self._dialect, self._database.quote
        existing = self._database.columns(dialect.name)
        stored = _spelt(dialect, self._columns, existing)
        missing = {
            quote(stored[column.name]): str(column.type)
            for column in self._columns
            if stored[column.name] not in existing
        }
        if existing:
            dialect.add_columns(missing)
        else:
            dialect.create(dialect.table, missing)
        return {field: quote(name) for field, name in stored.items()}

    def _fit_types(self) -> dict[str, str]:
        """Each column's type. After an edit to its field, it is widened or else holds all up."""
        dialect = self._dialect
        existing = self._database.columns(dialect.name)
        by_name = {self._database.quote(name): type_ for name, type_ in existing.items()}
        types = {}
        for column in self._columns:
            type_ = by_name[name := self.quoted[column.name]]
            if _is_widened(dialect, type_, column):
                dialect.widen(name)
                type_ = dialect.types["float"]
            elif not _holds(dialect, type_, column):
                raise SqlError(_cannot_hold(dialect.name, name, type_, column))
            types[name] = type_
        return types

    def _fit_indexes(self, filled: FilledColumns) -> None:
        """One that we made for an earlier `upsert` would refuse today's rows."""
        dialect = self._dialect
        for name, drop in dialect.indexes().items():
            if name.startswith(OWN_INDEX) and name != dialect.index_for(filled.keys):
                self._database.execute(drop)
        if filled.keys and not dialect.is_unique(filled.keys):
            try:
                dialect.make_unique(filled)
            except ValueRefused:
                raise SqlError(_not_unique(dialect.name, filled.keys)) from None


def obstacles(
    dialect: SinkDialect, columns: Sequence[SinkColumn], upsert: Sequence[str]
) -> Iterator[str]:
    """Why a table that exists could take no row of these columns. Nothing is changed."""
    database, table, quote = dialect.database, dialect.name, dialect.database.quote
    yield from dialect.unsafe()
    existing = database.columns(table)
    stored = _spelt(dialect, columns, existing)
    for column in columns:
        type_ = existing.get(name := stored[column.name])
        if type_ and not (_is_widened(dialect, type_, column) or _holds(dialect, type_, column)):
            yield _cannot_hold(table, quote(name), type_, column)
    for name in sorted(dialect.required().difference(stored.values())):
        yield (
            f"the column {quote(name)} of {table} is NOT NULL, and no field fills it; "
            "give it a default, or drop that constraint"
        )
    if upsert and all(stored[name] in existing for name in upsert):
        keys = [quote(stored[name]) for name in upsert]
        filled = " AND ".join(f"{name} IS NOT NULL" for name in keys)
        groups = f"{dialect.table} WHERE {filled} GROUP BY {', '.join(map(dialect.exactly, keys))}"
        if database.query(f"SELECT 1 FROM {groups} HAVING count(*) > 1 LIMIT 1"):
            yield _not_unique(table, keys)


def _spelt(
    dialect: SinkDialect, columns: Sequence[SinkColumn], existing: Collection[str]
) -> dict[str, str]:
    """Each column's name, as the table spells it or would."""
    spelling = {name.lower(): name for name in existing}
    names = [column.name for column in columns]
    return {
        field: name if name in existing else spelling.get(name.lower(), name)
        for field, name in zip(names, dialect.stored_names(names), strict=True)
    }


def _is_widened(dialect: SinkDialect, type_: str, column: SinkColumn) -> bool:
    return column.type == "float" and dialect.base_type(type_) in dialect.integers


def _holds(dialect: SinkDialect, type_: str, column: SinkColumn) -> bool:
    """What we cannot know beforehand is left to the database, which judges each value."""
    held = dialect.holds.get(dialect.base_type(type_))
    return bool(column.envelope) or column.type == "any" or not held or column.type in held


def _cannot_hold(table: str, name: str, type_: str, column: SinkColumn) -> str:
    return (
        f"the column {name} of {table} is {type_}, which cannot hold a {column.type} field; "
        "alter its type, or rename it so that a new one is added"
    )


def _not_unique(table: str, keys: Sequence[str]) -> str:
    return (
        f"{table} already has several rows for one value of {', '.join(keys)}, so `upsert` cannot "
        "use it; remove them, or name another table"
    )
