"""Gives `latest` steps their rules' rows, where there is no worker to share them.

The input is read once more for each round of such rules, before it is read for its results. So a
reading finds every row in its last revision, however the input is cut into batches. The rows wait
on disk, since a sliding window has one for each reading.
"""

import pickle
import sqlite3
import weakref
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from app.history.versions import with_rules
from app.project import Project
from feeds.enrich.history import ANY_AGE
from feeds.enrich.references import References
from feeds.enrich.rows import step_value
from feeds.enrich.steps import EnrichStep
from models.outputs import WindowRow

_PAGE_ROWS = 32  # How many of a key's rows are read at once.
_MOST_PAGES = 10_000  # For each step.

_SCHEMA = """
PRAGMA temp_store = FILE;
PRAGMA cache_size = -32768;
PRAGMA journal_mode = OFF;
CREATE TABLE rows (
    key, end, session, start, "values", PRIMARY KEY (key, end, session)
) WITHOUT ROWID;
"""
_PAGE = f"""
SELECT end, start, "values" FROM rows
WHERE key = ?1 AND end >= coalesce((SELECT max(end) FROM rows WHERE key = ?1 AND end <= ?2), ?2)
ORDER BY end, start LIMIT {_PAGE_ROWS}
"""


class Scout:
    """One pass over the input, for the rows of some rules."""

    def __init__(self, project: Project, rules: set[str], references: References) -> None:
        self.rules = rules
        self.project = with_rules(project, project.feeds.config, rules)
        self.feeds = project.feeds.needed_for(self.project.rules.feeds_used)
        self._references = references
        self._stores = {name: _RowStore(self.project, name) for name in rules}

    def keep(self, outputs: Iterable[object]) -> None:
        for row in outputs:
            if type(row) is WindowRow and row.rule in self._stores:
                self._stores[row.rule].add(row)

    def finish(self) -> None:
        """From now on the steps find these rows, and the input can be read again."""
        for rule, store in self._stores.items():
            store.flush()
            for name, step in self._references.steps_of(rule).items():
                self._references.search_with(name, _RowSearch(store, step).find)
        self._references.forget_readings()


def scouts(project: Project, references: References, running: Collection[str]) -> Iterator[Scout]:
    """The passes that these feeds need, in order. Each is finished when the next is asked for."""
    needed, found = set(running), []
    for names in reversed(project.rounds):
        if wanted := names & project.feeds.needed_for(needed):
            found.append(Scout(project, wanted, references))
            needed |= found[-1].feeds
    for scout in reversed(found):
        yield scout
        scout.finish()


class _RowStore:
    """One rule's rows, in a file that SQLite deletes however we end."""

    def __init__(self, project: Project, rule: str) -> None:
        window = project.config.rules[rule].window
        self._has_sessions = bool(window and window.session)
        self._new: list[tuple[str, int, str, int, bytes]] = []
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        weakref.finalize(self, self._database.close)

    def add(self, row: WindowRow) -> None:
        session = row.id if self._has_sessions else ""
        if session and row.revision:  # Its earlier revisions may have ended sooner.
            self.flush()
            earlier = "DELETE FROM rows WHERE key = ? AND end > ? AND session = ?"
            self._database.execute(earlier, (row.key, row.start, session))
        self._new.append((row.key, row.end, session, row.start, pickle.dumps(row.values)))
        if len(self._new) >= 10_000:
            self.flush()

    def flush(self) -> None:
        self._database.executemany("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", self._new)
        self._new.clear()

    def page(self, key: str, time: int) -> list[tuple[int, int, bytes]]:
        """The key's newest row by then, if it has one, and the next few."""
        return self._database.execute(_PAGE, (key, time)).fetchall()


class _RowSearch:
    """One step's search of a store, with a page in hand for each key."""

    def __init__(self, store: _RowStore, step: EnrichStep) -> None:
        self._store, self._kept = store, step.kept
        self._max_age = step.config.max_age or ANY_AGE
        # By key: the times that the page answers for, its rows' ends, and its rows. A row becomes
        # the step's value when it is first found.
        self._pages: dict[str, tuple[int, int, list[int], list[Any]]] = {}

    def find(self, key: str, time: int) -> dict[str, Any] | None:
        page = self._pages.get(key)
        if page is None or not page[0] <= time < page[1]:
            page = self._turn_to(key, time)
        _, _, ends, rows = page
        at = bisect_right(ends, time) - 1
        if at < 0 or time - ends[at] > self._max_age:
            return None
        if type(rows[at]) is tuple:
            end, start, values = rows[at]
            rows[at] = step_value(self._kept, start, end, pickle.loads(values))
        found: dict[str, Any] = rows[at]
        return found

    def _turn_to(self, key: str, time: int) -> tuple[int, int, list[int], list[Any]]:
        if len(self._pages) >= _MOST_PAGES:
            self._pages.popitem()
        rows = self._store.page(key, time)
        ends = [row[0] for row in rows]
        since = ends[0] if ends and ends[0] <= time else -ANY_AGE
        self._pages[key] = since, ends[-1] if len(ends) == _PAGE_ROWS else ANY_AGE, ends, rows
        return self._pages[key]
