"""How workers and `replay --replace` share a table.

The command changes the rows and stores its replacement in one transaction, under a lock that
workers share while they write. So each write comes wholly before it, or knows of it.
"""

import hashlib
from collections.abc import Iterable

from agents.sinks.events import Events
from agents.sinks.interface import Unavailable
from agents.sinks.replaced import Mark, Owner, Replacement, still_owed
from agents.sinks.replacement_log import ReplacementLog
from clients.sql import Database


class ReplacedTable:
    """The lock and the replacements of a sink's table. Call it in a transaction.

    Each replacement also has a row among the positions, and counts only while it does. So a
    table that goes back to a backup with its positions, or is emptied with them, is refilled whole.
    """

    def __init__(self, database: Database, target: str, positions: str, owner: Owner) -> None:
        self.log = ReplacementLog(database, target, owner)
        self._database, self._owner = database, owner
        self._positions = database.quote_table(positions)
        self._whose = target, f"replaced {owner.sink}"
        self._ours = f"target = {database.mark(1)} AND log = {database.mark(2)}"
        digest = hashlib.blake2b(target.rpartition(".")[2].encode(), digest_size=7).digest()
        self._lock = int.from_bytes(digest)
        self._ids: set[str] = set()
        self._replacements: list[Replacement] = []

    def share(self) -> None:
        """In SQLite, the transaction is the lock."""
        query = f"SELECT pg_try_advisory_xact_lock_shared({self._lock}) AS is_free"
        if not self._database.is_sqlite and not self._database.query(query)[0]["is_free"]:
            raise Unavailable("`replay --replace` is at work on the table")

    def take(self) -> None:
        if not self._database.is_sqlite:
            self._database.execute(f"SELECT pg_advisory_xact_lock({self._lock})")

    def still_owed(self, events: Events, partition: int) -> Events:
        query = f"SELECT topic FROM {self._positions} WHERE {self._ours}"
        if (ids := {row["topic"] for row in self._database.query(query, self._whose)}) != self._ids:
            self._replacements, self._ids = [it for it in self.log.read() if it.id in ids], ids
        return still_owed(events, partition, self._owner, self._replacements, self.log.is_awaited)

    def add(self, replacement: Replacement, unstored: Iterable[tuple[Mark, bool]]) -> None:
        self.log.add(replacement, unstored)
        marks = ", ".join(map(self._database.mark, (1, 2, 3)))
        insert = f"INSERT INTO {self._positions} VALUES ({marks}, 1, -1, -1)"
        self._database.execute(insert, (*self._whose, replacement.id))
