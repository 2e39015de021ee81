"""The spool's SQLite file: its tables, its commits and its room on the disk."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from edge.spool.ledger import RECORD, LedgerRow, key_of
from edge.spool.rows import HEAD, Damaged, RowHeader, SpoolRow, read_sealed, seal, unseal
from models.faults import UserError

FORMAT_VERSION = 2  # A spool stays of version 1 until it holds other edges' shipments.
PAGE_BYTES = 4096
_APPLICATION_ID = int.from_bytes(b"Hwtr")
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
CREATE TABLE ledger (key INTEGER PRIMARY KEY, value BLOB);
CREATE TABLE cursors (source TEXT, key TEXT, value BLOB, PRIMARY KEY (source, key)) WITHOUT ROWID;
CREATE TABLE queue (id INTEGER PRIMARY KEY, head BLOB, body BLOB);
COMMIT;
"""
_PARCELS_SCHEMA = (
    "CREATE TABLE parcels (id INTEGER PRIMARY KEY, edge TEXT, sender TEXT, body BLOB)",
    "CREATE INDEX lanes ON parcels (edge, id)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_NOT_THE_FILES_FAULT = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}

Cursors = Mapping[tuple[str, str], bytes | None]  # By source and key. None deletes one.


class Unwritable(Exception):
    """The disk is full or failing. Nothing was changed, and a later try may work."""


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unwritable(error.strerror) from None
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0)
        outside = code & 0xFF in _NOT_THE_FILES_FAULT and code != sqlite3.SQLITE_IOERR_READ
        raise (Unwritable if outside else Damaged)(str(error)) from None


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def size_on_disk(path: Path) -> int:
    size = 0
    for suffix in ("", "-wal", "-shm"):
        with suppress(OSError):
            size += beside(path, suffix).stat().st_size
    return size


def has_tables(connection: sqlite3.Connection, path: Path) -> bool:
    """Refuses a file that is not ours to touch."""
    if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        return False
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise UserError(f"{path} is another program's database; change edge.spool.path")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads {FORMAT_VERSION}; "
            "upgrade Headwater here"
        )
    return True


def read_ledger(connection: sqlite3.Connection) -> list[LedgerRow]:
    return [read_sealed(RECORD, row[0]) for row in connection.execute("SELECT value FROM ledger")]


def read_cursors(connection: sqlite3.Connection, source: str) -> list[bytes]:
    rows = connection.execute("SELECT value FROM cursors WHERE source = ?", (source,))
    return [unseal(row[0]) for row in rows]


class SpoolDatabase:
    """The SQL under the spool: rows, ledger and cursors in one file, synced at each commit."""

    def __init__(self, path: Path, log_bytes: int) -> None:
        # Closing any descriptor of the file drops SQLite's locks, so this outlives the connection.
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o640)
        self._sql = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
        try:
            is_new = not has_tables(self._sql, path)
            self._sql.executescript(f"""
                PRAGMA page_size = {PAGE_BYTES};
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = FULL;
                PRAGMA fullfsync = ON;
                PRAGMA secure_delete = OFF;
                PRAGMA temp_store = MEMORY;
                PRAGMA cache_size = -512;
                PRAGMA wal_autocheckpoint = {max(1, log_bytes // 2 // PAGE_BYTES)};
                PRAGMA journal_size_limit = {log_bytes};
            """)
            if is_new:
                self._sql.executescript(_SCHEMA)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._sql.close()
        os.close(self._file)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of it is synced to the disk, or none of it happened."""
        try:
            self._sql.execute("BEGIN IMMEDIATE")
            yield
            self.reserve(0)
            self._sql.execute("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._sql.rollback()
            raise

    def reserve(self, spare_bytes: int) -> None:
        """Claim the file's room before a commit needs it.

        A commit goes to the log, and reaches the file at a checkpoint. If that found the disk
        full, the log could never be reused, and nothing could be written, not even a deletion.
        """
        needed = self._pages("page_count")
        if spare_bytes:
            needed += max(0, spare_bytes - self._pages("freelist_count"))
        size = os.fstat(self._file).st_size
        if size < needed and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self._file, size, needed - size)

    def reuse_log(self) -> None:
        self._sql.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()

    def used_bytes(self) -> int:
        return self._pages("page_count") - self._pages("freelist_count")

    def shrink(self) -> None:
        """Give room back to the disk, when there is much to gain and little to copy."""
        used, free = self.used_bytes(), self._pages("freelist_count")
        if used < 8 * 2**20 and free > max(3 * used, 2**17):
            self._sql.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

    def append(self, number: int, row: SpoolRow) -> None:
        head = seal(HEAD.encode(row.head))
        self._sql.execute("INSERT INTO queue VALUES (?, ?, ?)", (number, head, row.body))

    def heads(self, after: int) -> Iterator[tuple[int, RowHeader, int]]:
        """Each row's number, head and size, oldest first."""
        query = "SELECT id, head, length(body) FROM queue WHERE id > ? ORDER BY id LIMIT 32"
        while found := self._sql.execute(query, (after,)).fetchall():
            for after, head, size in found:
                yield after, read_sealed(HEAD, head), size or 0

    def bodies(self, first: int, last: int) -> list[bytes]:
        query = "SELECT body FROM queue WHERE id BETWEEN ? AND ? ORDER BY id"
        return [row[0] for row in self._sql.execute(query, (first, last))]

    def delete(self, first: int, last: int) -> None:
        self._sql.execute("DELETE FROM queue WHERE id BETWEEN ? AND ?", (first, last))

    def add_parcels(self, rows: Iterable[tuple[int, str, str, bytes]]) -> None:
        """Each is a number, an edge, a sender and a body."""
        for statement in () if self._has_parcels() else _PARCELS_SCHEMA:
            self._sql.execute(statement)
        self._sql.executemany("INSERT INTO parcels VALUES (?, ?, ?, ?)", rows)

    def parcel_totals(self) -> list[tuple[str, str, int, int]]:
        """For each edge and sender, the number of parcels and their size."""
        query = "SELECT edge, sender, count(*), sum(length(body)) FROM parcels NOT INDEXED"
        return self._sql.execute(f"{query} GROUP BY 1, 2").fetchall() if self._has_parcels() else []

    def next_parcel(self, edge: str, after: int) -> tuple[int, bytes] | None:
        query = "SELECT id, body FROM parcels WHERE edge = ? AND id > ? ORDER BY id LIMIT 1"
        found: tuple[int, bytes] | None = self._sql.execute(query, (edge, after)).fetchone()
        return found

    def delete_parcel(self, number: int) -> bool:
        return self._sql.execute("DELETE FROM parcels WHERE id = ?", (number,)).rowcount > 0

    def _has_parcels(self) -> bool:
        return int(self._sql.execute("PRAGMA user_version").fetchone()[0]) > 1

    def ledger(self) -> list[LedgerRow]:
        return read_ledger(self._sql)

    def save(self, record: LedgerRow) -> None:
        value = seal(RECORD.encode(record))
        self._sql.execute("REPLACE INTO ledger VALUES (?, ?)", (key_of(record), value))

    def forget(self, record: LedgerRow) -> None:
        self._sql.execute("DELETE FROM ledger WHERE key = ?", (key_of(record),))

    def cursors(self) -> dict[str, dict[str, bytes]]:
        by_source: dict[str, dict[str, bytes]] = {}
        for source, key, value in self._sql.execute("SELECT * FROM cursors"):
            by_source.setdefault(source, {})[key] = unseal(value)
        return by_source

    def save_cursors(self, cursors: Cursors) -> None:
        if kept := [(*key, seal(value)) for key, value in cursors.items() if value is not None]:
            self._sql.executemany("REPLACE INTO cursors VALUES (?, ?, ?)", kept)
        if gone := [key for key, value in cursors.items() if value is None]:
            self._sql.executemany("DELETE FROM cursors WHERE source = ? AND key = ?", gone)

    def empty(self) -> None:
        for table in ("ledger", "cursors", "queue"):
            self._sql.execute(f"DELETE FROM {table}")

    def _pages(self, pragma: str) -> int:
        return int(self._sql.execute(f"PRAGMA {pragma}").fetchone()[0]) * PAGE_BYTES
