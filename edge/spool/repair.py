"""Rebuilds a damaged spool from whatever in it is intact, and counts the rest as evicted."""

import os
import sqlite3
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from edge import log
from edge.spool.database import PAGE_BYTES, SpoolDatabase, beside
from edge.spool.lanes import HELD
from edge.spool.ledger import RECORD, Book, Epoch, Snapshot, count
from edge.spool.rows import HEAD, PART_BYTES, Damaged, SpoolRow, pack, read_sealed, unpack, unseal

_BLIND_PROBES = 100_000  # How far to look for rows past the last readable one, with no book.


def repair(path: Path, name: str, running: Epoch) -> None:
    """Nobody may have the spool open. `running` is the new epoch that starts after this."""
    for suffix in (".new", ".new-wal", ".new-shm"):
        beside(path, suffix).unlink(missing_ok=True)
    with (
        closing(sqlite3.connect(path)) as old,
        closing(SpoolDatabase(beside(path, ".new"), 2**20)) as new,
    ):
        with suppress(sqlite3.Error):
            old.execute("PRAGMA writable_schema = ON")  # Lets SQLite read a file that is cut short.
        with new.transaction():
            outcome = _Salvage(old, new, name, running).run()
        new.reuse_log()
    # The main file goes last: while it is there, a crash only repeats the repair.
    for suffix in ("-shm", "-wal", ""):
        with suppress(FileNotFoundError):
            beside(path, suffix).replace(beside(path, f".damaged{suffix}"))
    finish_repair(path)
    log.error("the spool was damaged: %s; what was left of it is in %s.damaged", outcome, path)


def finish_repair(path: Path) -> None:
    if not path.exists() and beside(path, ".new").exists():
        beside(path, ".new").replace(path)


def has_lost_commits(path: Path, was_used: bool) -> bool:
    """Finds the damage that SQLite takes for a new file, or for a commit that never finished.

    Ask before the spool is opened. The log's index outlives a crash, and says how long the log was.
    """
    with suppress(OSError, struct.error):
        if not path.stat().st_size:
            return was_used
        with beside(path, "-shm").open("rb") as index, beside(path, "-wal").open("rb") as wal:
            frames, salt = struct.unpack("=16xI12x8s", index.read(40))
            is_same_log = wal.read(32)[16:24] == salt
            committed: int = 32 + frames * (24 + PAGE_BYTES)
            return is_same_log and wal.seek(0, os.SEEK_END) < committed
    return False


class _Salvage:
    """Copies the intact rows and ledger records of a damaged spool into a new one."""

    def __init__(
        self, old: sqlite3.Connection, new: SpoolDatabase, name: str, running: Epoch
    ) -> None:
        self._old = old
        self._new = new
        self._running = running
        self._is_counted = True
        records = [
            RECORD.decode(value) for *_, value in self._intact("SELECT key, value FROM ledger")
        ]
        self._epochs = {each.number: each for each in records if isinstance(each, Epoch)}
        self._old_book = next((each for each in records if isinstance(each, Book)), None)
        self._is_counted &= self._old_book is not None
        book = self._old_book or Book(name)
        self._book = replace(
            book, last_row=0, offered_row=0, delivered_row=0, parcels=0, repairs=book.repairs + 1
        )
        self._snapshots = [each for each in records if isinstance(each, Snapshot)]

    def run(self) -> str:
        saved = self._copy_rows()
        lost = sum(self._settle(number, saved[number]) for number in {*self._epochs, *saved})
        self._copy_parcels()
        if not self._is_counted:
            self._epochs.setdefault(self._running.number, self._running).damaged += 1
        self._new.save(self._book)
        for epoch in self._epochs.values():
            self._new.save(epoch)
        for snapshot in self._snapshots:
            self._new.save(snapshot)
        cursors = self._intact("SELECT * FROM cursors")
        self._new.save_cursors({(source, key): value for source, key, value in cursors})
        kept = sum(messages.total() for messages in saved.values())
        return f"{kept} messages were saved, and {lost if self._is_counted else 'some'} lost"

    def _intact(self, query: str) -> Iterator[tuple[Any, ...]]:
        try:
            for *key, value in self._old.execute(query):
                try:
                    yield *key, unseal(value)
                except Damaged:
                    self._is_counted = False
        except sqlite3.DatabaseError:
            self._is_counted = False

    def _copy_rows(self) -> defaultdict[int, Counter[str]]:
        saved: defaultdict[int, Counter[str]] = defaultdict(Counter)
        previous = self._old_book.delivered_row if self._old_book else -1
        for number, row in self._old_rows():
            if row.head.continues and number != previous + 1:
                continue
            for piece in _intact_pieces(row):
                previous = number
                self._book.last_row += 1
                self._new.append(self._book.last_row, piece)
                saved[row.head.epoch].update(piece.head.messages)
                self._epoch(row.head.epoch).last_row = self._book.last_row
                if self._old_book and number <= self._old_book.offered_row:
                    self._book.offered_row = self._book.last_row
        return saved

    def _copy_parcels(self) -> None:
        """What is lost of them is counted by the workers, from their edges' ledgers."""
        book, old_book = self._book, self._old_book
        if old_book and not old_book.parcels:
            return
        query = "SELECT id, body FROM parcels WHERE id < ? ORDER BY id DESC LIMIT 1"
        number, misses = book.last_parcel + 1 if old_book else 2**62, 0
        while misses < _BLIND_PROBES:  # From the newest, as only that one's number is known.
            number -= 1
            try:
                if not (found := self._old.execute(query, (number + 1,)).fetchone()):
                    break
                number = min(number, found[0])
                held = read_sealed(HELD, found[1])
            except (sqlite3.DatabaseError, Damaged):
                misses += 1
                continue
            self._new.add_parcels([(number, held.parcel.edge, held.sender, found[1])])
            book.parcels, book.last_parcel = book.parcels + 1, max(book.last_parcel, number)
            misses = 0
        self._is_counted &= old_book is not None and book.parcels == old_book.parcels

    def _old_rows(self) -> Iterator[tuple[int, SpoolRow]]:
        """A scan would end at the first bad page, so each row is looked up by itself."""
        query = "SELECT id, head, body FROM queue WHERE id > ? ORDER BY id LIMIT 1"
        number = self._old_book.delivered_row if self._old_book else 0
        last = self._old_book.last_row if self._old_book else _BLIND_PROBES
        while number < last:
            try:
                found = self._old.execute(query, (number,)).fetchone()
                head = read_sealed(HEAD, found[1]) if found else None
            except (sqlite3.DatabaseError, Damaged):
                head = None
            if head is None or found[0] <= number:
                number += 1
                continue
            number = found[0]
            if not self._old_book:
                last = number + _BLIND_PROBES
            yield number, SpoolRow(head, found[2])

    def _epoch(self, number: int) -> Epoch:
        if number not in self._epochs:
            self._is_counted = False
            self._epochs[number] = Epoch(number, self._running.edge, self._running.tags)
        return self._epochs[number]

    def _settle(self, number: int, saved: Counter[str]) -> int:
        """Make the epoch's counts agree with the rows that are left, and return its loss."""
        epoch = self._epoch(number)
        epoch.last_row = min(epoch.last_row, self._book.last_row)
        spooled = Counter({source: counts.spooled for source, counts in epoch.counts.items()})
        count(epoch.counts, "evicted", lost := spooled - saved)
        count(epoch.counts, "received", saved - spooled)
        return lost.total()


def _intact_pieces(row: SpoolRow) -> Iterator[SpoolRow]:
    entries = unpack(row)
    if None not in entries:
        yield row
        return
    sequence = row.head.sequence
    for _, group in groupby(entries, lambda entry: entry is None):
        run = list(group)
        intact = [entry for entry in run if entry is not None]
        yield from pack(intact, row.head.epoch, sequence, PART_BYTES)
        sequence += len(run)
