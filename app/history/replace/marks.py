"""The marks of a stretch's records, in a temporary database so that memory does not grow."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from agents.sinks.replaced import Mark

_AT_ONCE = 10_000
_COLUMNS = "input, label, number, since, until"
_SAME = "label = ? AND number = ?"
_SCHEMA = f"""
    PRAGMA journal_mode = OFF;
    CREATE TABLE marks ({_COLUMNS}, origin, message);
    CREATE TABLE letters (message PRIMARY KEY) WITHOUT ROWID;
"""
# Of the written marks, those that Kafka lacks, and those of messages that may yet be redriven.
_UNSTORED = f"""
    SELECT {_COLUMNS}, max(message IS NULL OR message IN letters) AS awaited FROM marks AS new
    WHERE origin = 'written' AND (message IN letters OR NOT EXISTS (
        SELECT 1 FROM marks WHERE origin = 'stored'
        AND (label, number, input) = (new.label, new.number, new.input)
    ))
    GROUP BY label, number, input
"""

# What the workers made, what this replacement writes, and what an earlier one wrote.
Origin = Literal["stored", "written", "earlier"]


class Marks:
    """The records that are a sink's own in a stretch. No other is ever removed."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def add(
        self, origin: Origin, marks: Sequence[Mark], messages: Sequence[str | None] = ()
    ) -> None:
        """A written reading comes with a name for its message."""
        each = zip(marks, messages or [None] * len(marks), strict=True)
        rows = ((*mark, origin, message) for mark, message in each)
        self._database.executemany("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def add_letters(self, messages: Iterable[str]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO letters VALUES (?)", zip(messages))

    def index(self) -> None:
        """Call it before looking any up. It is quicker made at once than kept up."""
        self._database.execute("CREATE INDEX by_label ON marks (label, number, input, origin)")

    def span(self) -> tuple[int, int] | None:
        """The time that they cover."""
        span = self._database.execute("SELECT min(since), max(until) FROM marks").fetchone()
        return None if span[0] is None else span

    def has(self, input_: str | None, label: str, number: int) -> bool:
        """With no input, for a record that does not name its own, any will do."""
        found = self._database.execute(f"SELECT input FROM marks WHERE {_SAME}", (label, number))
        return any(input_ in (None, each) for (each,) in found)

    def is_awaited(self, mark: Mark) -> bool:
        """Whether it was written as a row, or from a message that is a dead letter."""
        query = (
            f"SELECT 1 FROM marks WHERE {_SAME} AND input = ? AND origin = 'written' "
            "AND (message IS NULL OR message IN letters)"
        )
        return bool(self._database.execute(query, (mark.label, mark.number, mark.input)).fetchone())

    def of(self, input_: str) -> Iterator[list[tuple[str, int]]]:
        """Each label and number, once."""
        query = "SELECT DISTINCT label, number FROM marks WHERE input = ?"
        found = self._database.execute(query, (input_,))
        while some := found.fetchmany(_AT_ONCE):
            yield some

    def unstored(self) -> Iterator[tuple[Mark, bool]]:
        """What a sink must remember, and whether the workers may yet make each."""
        for *mark, is_awaited in self._database.execute(_UNSTORED):
            yield Mark(*mark), bool(is_awaited)
