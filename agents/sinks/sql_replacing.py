"""How workers and `replay --replace` share a table.

The command changes the rows and stores its replacement in one transaction, under a lock that
workers share while they write. So each write comes wholly before it, or knows of it.
"""

from collections.abc import Iterable

from agents.sinks.events import Events
from agents.sinks.interface import Unavailable
from agents.sinks.replaced import Mark, Owner, Replacement, still_owed
from agents.sinks.replacement_log import ReplacementLog
from agents.sinks.sql_dialects import SinkDialect


class ReplacedTable:
    """The lock and the replacements of a sink's table. Call it in a transaction.

    Each replacement also has a row among the positions, and counts only while it does. So a
    table that goes back to a backup with its positions, or is emptied with them, is refilled whole.
    """

    def __init__(self, dialect: SinkDialect, owner: Owner) -> None:
        database = dialect.database
        self.log = ReplacementLog(database, dialect.name, owner)
        self._dialect, self._database, self._owner = dialect, database, owner
        self._positions = dialect.positions
        self._whose = dialect.name, f"replaced {owner.sink}"
        self._ours = f"target = {database.mark(1)} AND log = {database.mark(2)}"
        self._ids: set[str] = set()
        self._replacements: list[Replacement] = []

    def share(self) -> None:
        if not self._dialect.try_to_share():
            raise Unavailable("`replay --replace` is at work on the table")

    def take(self) -> None:
        self._dialect.take()

    def still_owed(self, events: Events, partition: int) -> Events:
        query = f"SELECT topic FROM {self._positions} WHERE {self._ours}"
        if (ids := {row["topic"] for row in self._database.query(query, self._whose)}) != self._ids:
            self._replacements, self._ids = [it for it in self.log.read() if it.id in ids], ids
        return still_owed(events, partition, self._owner, self._replacements, self.log.is_awaited)

    def add(self, replacement: Replacement, unstored: Iterable[tuple[Mark, bool]]) -> None:
        self.log.add(replacement, unstored)
        self._database.insert(self._positions, [(*self._whose, replacement.id, 1, -1, -1)], 6)
