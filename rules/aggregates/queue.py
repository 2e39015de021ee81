"""The contents of one key's `sliding` or `last` window, and how they are stored."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from rules.aggregates.calculation import Calculation
from rules.aggregates.running import Entry, Running, running_aggregates
from rules.aggregates.summaries import Held
from rules.pieces import stored_as

_PAGE_ENTRIES = 32
_PAGE = stored_as("window entries", dict[int, Entry])


class Queue:
    """One key's entries, oldest first, with the running aggregates over them.

    Entries are numbered without gaps and stored in pages, so a commit writes only the two ends.
    """

    __slots__ = ("_first", "_pages", "_saved", "end", "entries", "running")

    def __init__(self, stored: Mapping[int, bytes]) -> None:
        found = dict(
            sorted(each for page in stored.values() for each in _PAGE.decode(page).items())
        )
        self.entries: deque[Entry] = deque(found.values())
        self.running: list[Running[Any]] = []  # Empty until `start`.
        self.end: int | None = None  # Of the newest row.
        self._first = min(found, default=0)
        self._pages: Iterable[int] = list(stored)
        has_gaps = bool(found) and max(found) >= self._first + len(found)
        # The numbers of the entries that are stored as they are now.
        self._saved = range(0) if has_gaps else range(self._first, self._first + len(found))

    def __len__(self) -> int:
        return len(self.entries)

    def start(self, calculation: Calculation, held: Held | None) -> None:
        self.running = running_aggregates(calculation, held)
        for _ in range(len(self.entries)):
            self.append(self.entries.popleft())

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        for running in self.running:
            if entry[running.at] is not None:
                running.add(entry)

    def drop_oldest(self) -> None:
        entry = self.entries.popleft()
        self._first += 1
        for running in self.running:
            if entry[running.at] is not None:
                running.remove(entry)

    def replace(self, entries: Iterable[Entry]) -> None:
        """It must then be started again."""
        self.entries, self.running, self._saved = deque(entries), [], range(0)

    def clear(self) -> None:
        self.replace(())
        self.end = None

    def changes(self) -> list[tuple[int, bytes | None]]:
        saved, first, entries = self._saved, self._first, self.entries
        held = self._saved = range(first, first + len(entries))
        was, now = _pages_of(saved), _pages_of(held)
        changed = {*now[max(was.stop - 1 - now.start, 0) :], *now[:1]}
        changes: list[tuple[int, bytes | None]] = []
        for page in sorted(changed):
            if (numbers := _on_page(held, page)) != _on_page(saved, page):
                changes.append((page, _PAGE.encode({n: entries[n - first] for n in numbers})))
        gone, self._pages = [page for page in self._pages if page not in now], now
        return changes + [(page, None) for page in gone]


def _pages_of(numbers: range) -> range:
    if not numbers:
        return range(0)
    return range(numbers[0] // _PAGE_ENTRIES, numbers[-1] // _PAGE_ENTRIES + 1)


def _on_page(numbers: range, page: int) -> range:
    start = page * _PAGE_ENTRIES
    return range(max(numbers.start, start), min(numbers.stop, start + _PAGE_ENTRIES))
