"""DuckDB, with tables that are read only once a statement turns out to need them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from app.output.progress import Progress
from clients.parquet import ParquetWriter
from models.extras import require
from models.faults import UserError, suggest
from models.shapes import Shape
from models.table_values import is_untyped

_MISSING = re.compile(r'Catalog Error: Table with name (?:"(.*)"|(.*)) does not exist')
_ROWS_AT_ONCE = 256
_MOST_THREADS = 4  # Each needs its share of the memory limit.


@dataclass(frozen=True, slots=True)
class QueryTable:
    """A table that a query may name, and how to load it if one does."""

    about: str
    load: Callable[["QueryDatabase"], str]  # Gives the SELECT that the table stands for.
    shape: Shape | None = None  # If it is known without reading anything.


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


class QueryDatabase:
    """A temporary DuckDB database, which loads each table when a statement first needs it."""

    def __init__(self, folder: Path, memory: str, progress: Progress) -> None:
        self._duckdb = require("duckdb", "query")
        require("pyarrow", "query")
        self.progress = progress
        self._folder = folder
        self._numbers = count()
        self._loaded: set[str] = set()
        # DuckDB works here, since it would keep the main thread from noticing Ctrl-C.
        self._thread = ThreadPoolExecutor(1)
        settings = {
            "memory_limit": memory,
            "threads": min(_MOST_THREADS, os.cpu_count() or 1),
            "temp_directory": str(folder / "spill"),
            "python_enable_replacements": False,
            # All that we use is built in. Any other extension is looked for in an empty folder.
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "custom_extension_repository": str(folder / "extensions"),
        }
        with self.explaining():
            self.connection = self._duckdb.connect(config=settings)
            self.connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            self.connection.execute("SET lock_configuration = true")

    def run(
        self, sql: str, tables: Mapping[str, QueryTable], more: Callable[[str], QueryTable | None]
    ) -> list[tuple[str, str]]:
        """Gives the last statement's columns and types. `more` finds tables not listed."""
        with self.explaining():
            if not (statements := self.connection.extract_statements(sql)):
                raise UserError('the SQL is empty; try "FROM incidents", or --tables')
            if any(map(self._fetches_extensions, statements)):
                raise UserError("`query` installs and loads no DuckDB extension; leave that out")
            for statement in statements:
                while missing := self._missing_for(statement):
                    self._load(missing, tables, more)
        return [(name, str(type_)) for name, type_, *_ in self.connection.description or ()]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """The last statement's."""
        with self.explaining():
            while some := self._thread.submit(self.connection.fetchmany, _ROWS_AT_ONCE).result():
                yield from some

    def close(self) -> None:
        self.connection.interrupt()
        self._thread.shutdown()
        self.connection.close()

    def new_file(self, suffix: str) -> Path:
        return self._folder / f"{next(self._numbers)}{suffix}"

    @contextmanager
    def spool(self, shape: Shape) -> Iterator[tuple[ParquetWriter, str]]:
        """Somewhere on disk for columns, and the SELECT that gives them back."""
        file = self.new_file(".parquet")
        with ParquetWriter(str(file), shape) as writer:
            yield writer, f"SELECT {columns_with_json(shape)} FROM read_parquet({literal(file)})"
        if not writer.misfits.wider:
            self.note_misfits(writer.misfits.columns)

    def spooled(self, shape: Shape, fill: Callable[[ParquetWriter], object]) -> str:
        """As `spool`, for values that may be from before an edit to their fields' types."""
        while True:
            with self.spool(shape) as (writer, select):
                fill(writer)
            if not writer.misfits.wider:
                return select
            shape = shape | writer.misfits.wider

    def note_misfits(self, columns: Iterable[str]) -> None:
        for name in sorted(columns):
            self.progress.note(f"some values of {name!r} had another type then, and are NULL here")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except self._duckdb.OutOfMemoryException:
            raise UserError("the query needs more memory; raise it, as in --memory 4GB") from None
        except self._duckdb.Error as error:
            raise UserError(str(error).strip()) from None
        except OSError as error:
            if not error.errno or isinstance(error, ConnectionError | TimeoutError):
                raise
            where = error.filename or f"{self._folder} (TMPDIR chooses the place)"
            raise UserError(f"{where}: {error.strerror}") from None

    def _fetches_extensions(self, statement: Any) -> bool:
        try:
            kind = statement.type
        except ValueError:  # The Python client has no name for UPDATE EXTENSIONS.
            return "extensions" in statement.query.lower()
        if kind == self._duckdb.StatementType.EXPLAIN:  # EXPLAIN ANALYZE runs what follows.
            return bool(re.search(r"\binstall\b|\bupdate\s+extensions\b", statement.query, re.I))
        return bool(kind == self._duckdb.StatementType.LOAD)

    def _missing_for(self, statement: Any) -> str | None:
        """Run it, or else give the name of a table that it lacks."""
        try:
            self._thread.submit(self.connection.execute, statement).result()
        except self._duckdb.CatalogException as error:
            if not (found := _MISSING.match(str(error))):
                raise
            return found[1] or found[2]
        return None

    def _load(
        self, name: str, tables: Mapping[str, QueryTable], more: Callable[[str], QueryTable | None]
    ) -> None:
        by_name = {each.lower(): table for each, table in tables.items()}
        table = tables.get(name) or by_name.get(name.lower()) or more(name)
        if not table or name in self._loaded:
            remedy = suggest(name, tables) if tables else "give -c CONFIG, or files as NAME=FILE"
            raise UserError(f"there is no table {name!r}; {remedy}")
        self._loaded.add(name)
        self.connection.execute(f"CREATE VIEW {quoted(name)} AS {table.load(self)}")


def columns_with_json(shape: Shape) -> str:
    """Every column, with those of no fixed type, which are stored as text, as JSON."""
    loose = [quoted(name) for name, type_ in shape.items() if is_untyped(type_)]
    # What was stored while a field was a `str` is no JSON.
    casts = (f"if(json_valid({n}), {n}::JSON, to_json({n})) AS {n}" for n in loose)
    return f"* REPLACE ({', '.join(casts)})" if loose else "*"


@contextmanager
def open_database(memory: str, progress: Progress) -> Iterator[QueryDatabase]:
    with TemporaryDirectory(prefix="headwater-query-") as folder:
        database = QueryDatabase(Path(folder), memory, progress)
        try:
            yield database
        finally:
            database.close()
