"""The views' SQLite file. It holds nothing that Kafka does not, so a doubtful one is deleted."""

import logging
import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from app.dashboard.store.errors import NoRoom, NotReady

log = logging.getLogger("headwater")

# A change of this text, a comment included, has every store rebuilt.
_SCHEMA = """
CREATE TABLE stamps (name TEXT PRIMARY KEY, stamp TEXT);
CREATE TABLE positions (topic TEXT, part INT, next INT, PRIMARY KEY (topic, part));
CREATE TABLE snapshots (topic TEXT PRIMARY KEY, value BLOB);
CREATE TABLE segments (
    topic TEXT, part INT, first INT, next INT, low INT, high INT, entries BLOB, hashes BLOB
);
CREATE UNIQUE INDEX segments_in_order ON segments (topic, part, first);
CREATE INDEX segments_by_time ON segments (topic, part, high, low, first, next);
CREATE TABLE retired (topic TEXT, key TEXT, feed TEXT, part INT, at INT, UNIQUE (key, feed, part));
CREATE TABLE alert_records (topic TEXT, part INT, at INT, id TEXT, written INT, json BLOB);
CREATE INDEX alert_records_in_order ON alert_records (part, at);
CREATE INDEX alert_records_by_id ON alert_records (id);
CREATE TABLE incidents (
    topic TEXT, id TEXT UNIQUE, rule TEXT, key TEXT, state TEXT, severity TEXT, time INT, fired INT,
    began INT, ended INT, rose INT, labels TEXT, spelt_labels TEXT, words TEXT
);
CREATE INDEX incidents_by_state ON incidents (state, severity, time);
CREATE INDEX incidents_by_time ON incidents (time, state);
CREATE INDEX incidents_by_firing ON incidents (fired, rule, severity);
CREATE INDEX incidents_by_key ON incidents (key);
CREATE TABLE dead (
    topic TEXT, id INTEGER PRIMARY KEY, part INT, at INT, cause TEXT, device TEXT, edge TEXT,
    hour INT, source TEXT, feed TEXT, pattern TEXT, first INT, last INT, count INT DEFAULT 0,
    redriven INT DEFAULT 0, letters BLOB DEFAULT x'90', UNIQUE (cause, device, edge, hour, part)
);
CREATE INDEX dead_in_order ON dead (part, at);
CREATE TABLE dead_ids (
    topic TEXT, part INT, at INT, id TEXT, counted_in INT, PRIMARY KEY (part, at)
) WITHOUT ROWID;
CREATE INDEX dead_ids_by_id ON dead_ids (id);
"""
_VERSION = zlib.crc32(_SCHEMA.encode()) >> 1
_TABLES = re.findall(r"CREATE TABLE (\w+) \(\s*topic ", _SCHEMA)
_SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8000000; PRAGMA cache_size = -32000;
BEGIN EXCLUSIVE; COMMIT;
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_ROOM = (
    sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY
)  # fmt: skip


def files_of(folder: Path, name: str) -> Iterator[Path]:
    """The names that an installation's stores take: one for each worker that runs at once."""
    return (folder / f"{name}.{number}.sqlite" for number in count())


class ViewDatabase:
    """One connection, used by one thread. With no file, SQLite keeps a temporary one."""

    def __init__(self, file: Path | None = None) -> None:
        self.file = file
        self.problem: str | None = None  # Why it has no file, if it should have.
        self.on_damage: Callable[[], None] = lambda: None
        self._connection = sqlite3.connect(file or "", timeout=0, isolation_level=None)
        try:
            self._connection.executescript(_SETTINGS)
            ((version,),) = self._connection.execute("PRAGMA user_version")
            if version not in (0, _VERSION):
                raise _OtherVersion
            if not version:
                made = f"BEGIN; {_SCHEMA} PRAGMA user_version = {_VERSION}; COMMIT;"
                self._connection.executescript(made)
        except Exception:
            self._connection.close()
            raise

    @classmethod
    def claim(cls, folder: Path, name: str, may_create: bool) -> "ViewDatabase | None":
        """The first file that no other worker holds. None if there is none, and may be none."""
        try:
            for file in files_of(folder, name):
                if not (may_create or file.exists()):
                    break
                if found := cls._unless_held(file):
                    return found
        except (OSError, sqlite3.Error) as error:
            temporary = cls()
            temporary.problem = (
                f"cannot keep the views in {folder} ({getattr(error, 'strerror', error)}), so they "
                "are read from Kafka anew at each start; set web.store to a folder that has room "
                "and that this user may write"
            )
            log.warning("%s", temporary.problem)
            return temporary
        return None

    @classmethod
    def _unless_held(cls, file: Path) -> "ViewDatabase | None":
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        _create(file)
        try:
            return cls(file)
        except (sqlite3.DatabaseError, _OtherVersion) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                return None
            _discard(file, error)
        _create(file)
        return cls(file)

    def run(self, statement: str, *values: Any) -> list[Any]:
        with self._watched():
            return self._connection.execute(statement, values).fetchall()

    def run_each(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._watched():
            self._connection.executemany(statement, rows)

    def define(self, name: str, function: Callable[..., Any]) -> None:
        """Let statements call this function."""
        self._connection.create_function(name, -1, function)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._watched(), self._connection:
            self._connection.execute("BEGIN")
            yield

    def forget(self, topic: str) -> None:
        for table in _TABLES:
            self.run(f"DELETE FROM {table} WHERE topic = ?", topic)

    def size(self) -> int:
        sizes = self.run("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        return int(sizes[0][0])

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code, where = getattr(error, "sqlite_errorcode", 0) & 0xFF, self.file or "TMPDIR"
            if code in _DAMAGE and self.file:
                _discard(self.file, error)
                self.on_damage()
                raise NotReady(f"{where} was damaged, and is being rebuilt from Kafka") from None
            if code in _NO_ROOM:
                remedy = "make room on that disk, or set web.store to a folder on another"
                raise NoRoom(f"cannot write the views to {where} ({error}); {remedy}") from None
            raise


class _OtherVersion(Exception):
    """A file was written by a release with another schema."""

    def __str__(self) -> str:
        return "it is from another release"


def _create(file: Path) -> None:
    """SQLite gives its other files the mode of this one."""
    os.close(os.open(file, os.O_RDWR | os.O_CREAT, 0o600))


def _discard(file: Path, why: Exception) -> None:
    log.warning("rebuilding %s from Kafka: %s", file, why)
    for each in (Path(f"{file}-wal"), file):
        each.unlink(missing_ok=True)
