"""A `sql` sink in MySQL and MariaDB.

A change to a table commits by itself, so each is one statement, made under a named lock, and the
next session makes those that a killed one did not. The lock that `replay --replace` takes is a row
among the positions, since a named lock cannot be shared.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

from agents.sinks.sql_dialects.base import (
    IDLE_S,
    MARKS,
    POSITIONS_TABLE,
    DriverValues,
    FilledColumns,
    SinkDialect,
    Writer,
    beside,
    shortened,
)
from agents.sinks.sql_dialects.mysql_values import INTEGERS, TEXTS, literals
from clients.sql import SqlError, ValueRefused
from clients.sql.mysql import LONGEST_IDLE_S, base_type
from clients.sql.mysql_keys import ROW_ID, TABLE_OPTIONS, are_identical, index_parts, unique_key
from models.columns import Column, mapped
from models.outputs import stable_id
from models.shown import time_texts

_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^\x01-\uffff]|\s$")
_SETUP_WAIT_S = 10
_LOCK_IS_TAKEN = (1205, 3572)
_OUT_OF_RANGE = 1690
_CANNOT_KILL = (1094, 1095)  # It has just ended, or is another user's.


class MysqlDialect(SinkDialect):
    """A sink's table in MySQL or MariaDB, which keep times in UTC."""

    types: ClassVar[Mapping[str, str]] = {
        "int": "bigint",
        "float": "double",
        "str": "longtext",
        "bool": "boolean",
        "time": "datetime(6)",  # A TIMESTAMP ends in 2038.
        "bytes": "longblob",
        "any": "longtext",  # The JSON functions read it, and it has no limit on nesting.
    }
    holds: ClassVar[Mapping[str, Sequence[str]]] = {
        **dict.fromkeys((*INTEGERS, "bit"), ("int", "bool")),
        **dict.fromkeys(("double", "float", "decimal"), ("int", "float")),
        **dict.fromkeys(("datetime", "timestamp"), ("time",)),
        **dict.fromkeys(TEXTS, ("int", "float", "bool", "time", "str")),
        "longblob": ("bytes",),
        "json": ("int", "float", "str"),
    }
    integers = INTEGERS  # They would round a float.
    if_absent = " ON DUPLICATE KEY UPDATE target = target"

    def limit_waits(self, lock_s: int) -> None:
        limits = f"lock_wait_timeout = {lock_s}, innodb_lock_wait_timeout = {lock_s}"
        self.database.execute(f"SET SESSION {limits}")

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        with self._named_lock("setup", _SETUP_WAIT_S) as is_ours:
            if not is_ours:
                raise SqlError("another worker is still making or altering a table")
            yield
            if not self.database.query(self._lock_row):
                self._add_lock_row()

    @contextmanager
    def writing(self, log: str) -> Iterator[None]:
        # The name only lets us be found. The position's row is what keeps two writers apart.
        with self._named_lock(stable_id(self.name, log), 0), self.database.transaction():
            yield

    def evict(self, log: str) -> None:
        query = f"SELECT is_used_lock({_lock_name(stable_id(self.name, log))}) AS holder"
        if holder := self.database.query(query)[0]["holder"]:
            try:
                self.database.execute(f"KILL {holder}")
            except SqlError as error:
                if error.code not in _CANNOT_KILL:
                    raise

    def try_to_share(self) -> bool:
        shared = "LOCK IN SHARE MODE" if self.database.mysql.is_mariadb else "FOR SHARE"
        try:
            if not self.database.query(f"{self._lock_row} {shared} NOWAIT"):
                self._add_lock_row()  # The positions were emptied.
        except SqlError as error:
            if error.code in _LOCK_IS_TAKEN:
                return False
            raise
        return True

    def take(self) -> None:
        self._add_lock_row()

    def lock_position(self, row: Sequence[str], version: int) -> dict[str, Any]:
        self.database.insert(self.positions, [(*row, version, -1, -1)], 6, self.if_absent)
        this_row = "target = {} AND log = {} AND topic = {}".format(
            *map(self.database.mark, (1, 2, 3))
        )
        query = f"SELECT version, record, item FROM {self.positions} WHERE {this_row} FOR UPDATE"
        return self.database.query(query, row)[0]

    def create_positions(self) -> None:
        exact = self.database.mysql.exact_text
        names = ", ".join(f"{name} varchar(255) {exact}" for name in ("target", "log", "topic"))
        self.database.execute(
            f"CREATE TABLE {self.positions} ({names}, version integer NOT NULL, record bigint "
            f"NOT NULL, item bigint NOT NULL, PRIMARY KEY (target, log, topic)) {TABLE_OPTIONS}"
        )

    def create(self, table: str, fields: Mapping[str, str], key: Sequence[str] = ()) -> None:
        parts = [*(f"{name} {self.type_for(type_)}" for name, type_ in fields.items()), ROW_ID]
        if key:
            parts += unique_key("headwater_key", {name: self.types[fields[name]] for name in key})
        self.database.execute(f"CREATE TABLE {table} ({', '.join(parts)}) {TABLE_OPTIONS}")

    def type_for(self, field_type: str) -> str:
        type_ = self.types[field_type]
        return f"{type_} {self.database.mysql.exact_text}" if type_ in TEXTS else type_

    def base_type(self, type_: str) -> str:
        return base_type(type_)

    def stored_names(self, names: Sequence[str]) -> Sequence[str]:
        return shortened(
            names, lambda name, size: _NOT_IN_A_NAME.sub("_", name[:size]), _LONGEST_NAME
        )

    def widen(self, name: str) -> None:
        """MODIFY drops whatever it is not told again."""
        database = self.database
        old = next(it for it in self._described() if database.quote(it["field"]) == name)
        kept = " NOT NULL" * (old["null"] == "NO") + f" COMMENT {database.mark(1)}"
        kept += f" DEFAULT {database.mark(2)}" * (old["default"] is not None)
        modify = f"ALTER TABLE {self.table} MODIFY {name} {self.types['float']}{kept}"
        database.execute(modify, [old["comment"], old["default"]])

    def required(self) -> set[str]:
        if self._catalogued("triggers", "event_object_schema", "event_object_table", self.name):
            return set()  # A trigger may fill any column.
        return {
            it["field"]
            for it in self._described()
            if it["null"] == "NO" and it["default"] is None
            if not re.search("auto_increment|generated", it["extra"], re.IGNORECASE)
        }

    def unsafe(self) -> Iterator[str]:
        engines = "SELECT engine AS name FROM information_schema.engines WHERE transactions = 'YES'"
        safe = {row["name"] for row in self.database.query(engines)}
        for name in (self.name, beside(self.name, POSITIONS_TABLE)):
            for found in self._catalogued("tables", "table_schema", "table_name", name):
                if found["ENGINE"] and found["ENGINE"] not in safe:
                    yield (
                        f"{name} is a {found['ENGINE']} table, which has no transactions, so a "
                        "crash would repeat rows; run: "
                        f"ALTER TABLE {self.database.quote_table(name)} ENGINE = InnoDB"
                    )

    def exactly(self, name: str) -> str:
        return f"sha2({name}, 256)"

    def indexes(self) -> dict[str, str]:
        columns, drops = self.database.columns(self.name), {}
        for name in self._unique_indexes():
            quoted = self.database.quote(name)
            digest = f", DROP COLUMN {quoted}" * (name in columns)
            drops[name] = f"ALTER TABLE {self.table} DROP INDEX {quoted}{digest}"
        return drops

    def is_unique(self, keys: Sequence[str]) -> bool:
        indexes = self._unique_indexes()
        return self.index_for(keys) in indexes or set(keys) in indexes.values()

    def make_unique(self, filled: FilledColumns) -> None:
        parts = unique_key(self.index_for(filled.keys), {k: filled.types[k] for k in filled.keys})
        self.database.execute(f"ALTER TABLE {self.table} ADD {', ADD '.join(parts)}")

    def times(self, times: Column) -> Column:
        return mapped(lambda text: text.removesuffix("Z"), time_texts(times))

    def writer(self, filled: FilledColumns) -> Writer:
        database, names = self.database, list(filled.types)
        into, then = f"{self.table} ({', '.join(names)})", self.on_conflict(filled)

        def write(columns: Sequence[DriverValues]) -> None:
            texts = [
                literals(name, filled.types[name], cells, database.mysql.literal)
                for name, cells in zip(names, columns, strict=True)
            ]
            rows = list(zip(*texts, strict=True))
            if places := [names.index(key) for key in filled.keys]:
                # Workers that lock rows in the same order cannot deadlock.
                rows.sort(key=lambda row: [row[place] for place in places])
            try:
                database.insert_literals(into, rows, then)
            except ValueRefused as error:
                if error.code == _OUT_OF_RANGE and "exp(" in str(error):
                    raise ValueRefused(_merged(self.name, filled.keys)) from None
                raise

        return write

    def on_conflict(self, filled: FilledColumns) -> str:
        """Any unique index leads here, even one that ignores case, and not only that of `upsert`.

        So the row that was found must have the very same keys. If not, `exp` overflows, which is
        the one way for an expression to fail its statement. The time is set last, as each
        assignment sees those before it.
        """
        if not filled.keys:
            return ""
        time = filled.time
        is_newer = f"({time} IS NULL OR {time} <= VALUES({time}))"
        is_same = " AND ".join(are_identical(key, f"VALUES({key})") for key in filled.keys)
        tests = {name: is_newer for name in filled.types if name not in (time, *filled.keys)}
        tests[time] = f"exp(1000 * (1 - ({is_same}))) AND {is_newer}"
        changes = (f"{name} = IF({test}, VALUES({name}), {name})" for name, test in tests.items())
        return f" ON DUPLICATE KEY UPDATE {', '.join(changes)}"

    def create_marks(self, types: Mapping[str, str]) -> None:
        label, number = types
        index = index_parts({"headwater_label": types[label], "headwater_number": types[number]})
        self.database.execute(
            f"CREATE TEMPORARY TABLE {MARKS} ({ROW_ID}, KEY ({', '.join(index)})) {TABLE_OPTIONS} "
            f"SELECT {label} AS headwater_label, {number} AS headwater_number "
            f"FROM {self.table} WHERE false"
        )

    def remove_marked(
        self, label: str, number: str, tests: Sequence[str], parameters: Sequence[Any]
    ) -> int:
        """An ANALYZE, or a DROP that does not say TEMPORARY, would commit."""
        matches = [f"{label} = headwater_label", f"{number} = headwater_number"]
        matches += [are_identical(label, "headwater_label"), *tests]
        removed = self.database.execute(
            f"DELETE {self.table} FROM {self.table} JOIN {MARKS} ON {' AND '.join(matches)}",
            parameters,
        )
        self.database.execute(f"DROP TEMPORARY TABLE {MARKS}")
        return removed

    @contextmanager
    def _named_lock(self, name: str, wait_s: int) -> Iterator[bool]:
        """While we have it, the server ends this session if it idles."""
        database, lock = self.database, _lock_name(name)
        database.execute(f"SET SESSION wait_timeout = {IDLE_S}")
        try:
            yield bool(database.query(f"SELECT get_lock({lock}, {wait_s}) AS ours")[0]["ours"])
        finally:
            with suppress(SqlError):  # The connection is lost, and the lock with it.
                database.execute(
                    f"SET SESSION wait_timeout = {LONGEST_IDLE_S}, @freed = release_lock({lock})"
                )

    @property
    def _lock_row(self) -> str:
        this_row = f"target = '' AND log = 'lock' AND topic = '{self.lock_number}'"
        return f"SELECT 1 FROM {self.positions} WHERE {this_row}"

    def _add_lock_row(self) -> None:
        """This locks it, whether or not it was there."""
        row = ("", "lock", str(self.lock_number), 1, -1, -1)
        self.database.insert(self.positions, [row], len(row), self.if_absent)

    def _described(self) -> list[dict[str, Any]]:
        return self.database.mysql.describe(self.database.query, self.name)

    def _unique_indexes(self) -> dict[str, set[str]]:
        """The quoted columns of each."""
        found = defaultdict(set)
        for part in self.database.query(f"SHOW INDEX FROM {self.table} WHERE NOT Non_unique"):
            found[part["Key_name"]].add(self.database.quote(part["Column_name"] or ""))
        return found

    def _catalogued(self, view: str, schema: str, table: str, name: str) -> list[dict[str, Any]]:
        mark, (*schemas, bare_name) = self.database.mark, name.split(".", 1)
        return self.database.query(
            f"SELECT * FROM information_schema.{view} "
            f"WHERE {schema} = {mark(2) if schemas else 'database()'} AND {table} = {mark(1)}",
            [bare_name, *schemas],
        )


def _lock_name(name: str) -> str:
    """As SQL. Named locks are the whole server's, and have at most 64 characters."""
    return f"concat('headwater ', left(sha2(concat(database(), ' {name}'), 256), 40))"


def _merged(table: str, keys: Sequence[str]) -> str:
    return (
        f"a unique index of {table} takes this row for one with another {', '.join(keys)}; if "
        "they differ only in case, accents or end spaces, give the column a binary NO PAD collation"
    )
