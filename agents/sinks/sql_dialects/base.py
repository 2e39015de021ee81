"""The statements of a `sql` sink that differ between databases, as most databases have them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

from agents.sinks.columns import SinkColumn
from clients.sql import Database, SqlError
from models.columns import Column
from models.outputs import stable_id
from models.times import to_datetimes

POSITIONS_TABLE = "headwater_positions"
OWN_INDEX = "headwater_upsert_"
MARKS = "headwater_own"  # A temporary table of the rows that `replay --replace` removes.
IDLE_S = 30  # A paused worker must not hold its locks for ever.


class DriverValues(NamedTuple):
    """One column's values as the driver takes them, and which Python types are among them."""

    values: Column
    kinds: set[type]


class FilledColumns(NamedTuple):
    """The columns that a sink fills, by their quoted names."""

    types: Mapping[str, str]  # In the order of the values.
    keys: Sequence[str]  # Those of `upsert`.
    time: str


Writer = Callable[[Sequence[DriverValues]], None]


def beside(target: str, name: str) -> str:
    """A table of our own, in the schema of a sink's table."""
    schema, dot, _ = target.partition(".")
    return f"{schema}.{name}" if dot else name


class SinkDialect:
    """One sink's table in one kind of database: its types, locks and statements."""

    types: ClassVar[Mapping[str, str]]  # The column for each type of field.
    # The fields that a column can hold. Any other would be refused, or changed: "007" to 7.
    holds: ClassVar[Mapping[str, Sequence[str]]]
    integers: ClassVar[Sequence[str]] = ()  # Those that are widened for a float.
    if_absent = " ON CONFLICT DO NOTHING"

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        self.table = database.quote_table(name)
        self.positions = database.quote_table(beside(name, POSITIONS_TABLE))
        self.bare_name = name.split(".", 1)[-1]

    # Locks.

    def limit_waits(self, lock_s: int) -> None:
        """How long this session waits for a lock."""
        raise NotImplementedError

    def end_when_paused(self) -> None:
        """Have the server end this session if it idles in a transaction."""

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """One session at a time makes and alters tables."""
        with self.database.transaction():
            yield

    @contextmanager
    def writing(self, log: str) -> Iterator[None]:
        """A transaction that `evict` can find."""
        with self.database.transaction():
            yield

    def evict(self, log: str) -> None:
        """End the transaction of a worker that was paused in the middle of a write to this log."""

    def check_constraints_now(self) -> None:
        """For a transaction that will not commit."""

    def try_to_share(self) -> bool:
        """The table's lock, to the end of the transaction. In SQLite that is the lock."""
        return True

    def take(self) -> None:
        """Wait for that lock, and have it alone."""

    def lock_position(self, row: Sequence[str], version: int) -> dict[str, Any]:
        """Gives the row of the positions, which it makes if need be."""
        marks = ", ".join(map(self.database.mark, (1, 2, 3)))
        return self.database.query(
            f"INSERT INTO {self.positions} VALUES ({marks}, {version}, -1, -1) "
            "ON CONFLICT (target, log, topic) "
            "DO UPDATE SET log = excluded.log RETURNING version, record, item",
            row,
        )[0]

    # Tables.

    def create_positions(self) -> None:
        self.database.execute(
            f"CREATE TABLE {self.positions} (target text, log text, topic text, "
            "version integer NOT NULL, record bigint NOT NULL, item bigint NOT NULL, "
            "PRIMARY KEY (target, log, topic))"
        )

    def create(self, table: str, fields: Mapping[str, str], key: Sequence[str] = ()) -> None:
        """`fields` has the type of each column's field, by its quoted name."""
        parts = [f"{name} {self.type_for(type_)}" for name, type_ in fields.items()]
        parts += [f"PRIMARY KEY ({', '.join(key)})"] * bool(key)
        self.database.execute(f"CREATE TABLE {table} ({', '.join(parts)})")

    def add_columns(self, fields: Mapping[str, str]) -> None:
        for name, type_ in fields.items():
            added = f"{name} {self.type_for(type_)}"
            self.database.execute(f"ALTER TABLE {self.table} ADD COLUMN {added}")

    def type_for(self, field_type: str) -> str:
        return self.types[field_type]

    def base_type(self, type_: str) -> str:
        """A column's type, as `holds` and `integers` know it."""
        return type_

    def stored_names(self, names: Sequence[str]) -> Sequence[str]:
        """What the columns of these fields are called."""
        return names

    def widen(self, name: str) -> None:
        """Make a column of integers one of floats."""
        raise NotImplementedError

    def required(self) -> set[str]:
        """The columns that an insert must fill."""
        raise NotImplementedError

    def unsafe(self) -> Iterable[str]:
        """Why rows and their position could not commit together."""
        return ()

    def exactly(self, name: str) -> str:
        """What to group a column by, so that no two of its values are taken for one."""
        return name

    def index_for(self, keys: Sequence[str]) -> str:
        return f"{OWN_INDEX}{stable_id(self.name, ', '.join(keys))}"

    def indexes(self) -> dict[str, str]:
        """The statement that drops each, by its name."""
        raise NotImplementedError

    def is_unique(self, keys: Sequence[str]) -> bool:
        """An upsert on columns that have no unique index cannot even be planned."""
        listed = ", ".join(keys)
        self.database.execute("SAVEPOINT probe")
        try:
            self.database.query(
                f"EXPLAIN INSERT INTO {self.table} ({listed}) SELECT {listed} FROM {self.table} "
                f"WHERE false ON CONFLICT ({listed}) DO NOTHING"
            )
        except SqlError:
            self.database.execute("ROLLBACK TO probe")
            return False
        return True

    def make_unique(self, filled: FilledColumns) -> None:
        index, keys = self.index_for(filled.keys), ", ".join(filled.keys)
        self.database.execute(f"CREATE UNIQUE INDEX {index} ON {self.table} ({keys})")

    # Rows.

    def times(self, times: Column) -> Column:
        """From epoch milliseconds."""
        return to_datetimes(times)

    def cells(self, column: SinkColumn, values: Column, kinds: set[type]) -> Column:
        """A field's values, as this database can hold them."""
        return values

    def writer(self, filled: FilledColumns) -> Writer:
        raise NotImplementedError

    def between_writes(self) -> None:
        """In one transaction."""

    def on_conflict(self, filled: FilledColumns) -> str:
        if not filled.keys:
            return ""
        changes = ", ".join(f"{name} = excluded.{name}" for name in filled.types)
        stored = f"{self.database.quote(self.bare_name)}.{filled.time}"
        return (
            f" ON CONFLICT ({', '.join(filled.keys)}) DO UPDATE SET {changes} "
            f"WHERE {stored} IS NULL OR {stored} <= excluded.{filled.time}"
        )

    # `replay --replace`.

    def create_marks(self, types: Mapping[str, str]) -> None:
        """With these two columns of the table, typed as they are there."""
        select = f"SELECT {', '.join(types)} FROM {self.table} WHERE false"
        self.database.execute(f"CREATE TEMPORARY TABLE {MARKS} AS {select}")

    def add_marks(self, rows: Iterable[Sequence[Any]]) -> None:
        self.database.insert(MARKS, rows, 2)

    def remove_marked(
        self, label: str, number: str, tests: Sequence[str], parameters: Sequence[Any]
    ) -> int:
        """Those that pass the tests, which name no table. It drops the marks."""
        tests = [f"({label}, {number}) IN (SELECT * FROM {MARKS})", *tests]
        # For an index or a partition of the user's.
        least, most = (f"(SELECT {end}({number}) FROM {MARKS})" for end in ("min", "max"))
        tests.append(f"{number} BETWEEN {least} AND {most}")
        self.database.execute(f"ANALYZE {MARKS}")
        delete = f"DELETE FROM {self.table} WHERE {' AND '.join(tests)}"
        removed = self.database.execute(delete, parameters)
        self.database.execute(f"DROP TABLE {MARKS}")
        return removed

    @property
    def lock_number(self) -> int:
        digest = hashlib.blake2b(self.name.rpartition(".")[2].encode(), digest_size=7).digest()
        return int.from_bytes(digest)


def shortened(names: Sequence[str], cut: Callable[[str, int], str], longest: int) -> list[str]:
    """Each as `cut` makes it. Those that would then be equal end in a hash."""
    short = [cut(name, longest) for name in names]
    counts = Counter(name.lower() for name in short)
    return [
        f"{cut(name, longest - 9)}_{stable_id(name)[:8]}"
        if plainly != name and counts[plainly.lower()] > 1
        else plainly
        for name, plainly in zip(names, short, strict=True)
    ]
