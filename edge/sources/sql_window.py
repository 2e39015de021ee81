"""Which of a table's rows have been sent. Pure.

"All rows up to the highest cursor value" would be wrong twice: more rows may come with that same
value, and a slow transaction may commit a lower one. So each scan starts at a floor some way back,
and the rows from there on are remembered one by one.

    cursor:  ... 7   8 | 9   9   _   11   12
                       floor     10 is not committed yet, and holds the floor back

The floor rises to a row once every transaction that was open when we first saw it has ended, and
`overlap` has passed, for writers that choose the value before they begin.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import msgpack

from models.times import parse_time

SCAN_ROWS = 10_000  # New rows in one scan.
OVERLAP_ROWS = 10_000  # `overlap` looks back no further,
MOST_ROWS = 200_000  # and an open transaction no further than this.
_LONGEST_ZONE_MS = 14 * 3_600_000


class _Scan(NamedTuple):
    time: int
    transactions: frozenset[str]  # Those that were open just after its snapshot.


class Window:
    """For each scan: `begin`, then `is_new` for each row in order, then `end`."""

    def __init__(self, cursors: Mapping[str, bytes], name: str, overlap_ms: int) -> None:
        self._prefix = f"sql/{name}/"
        self._overlap_ms = overlap_ms
        self._keys = [key for key in cursors if key.startswith(f"{self._prefix}seen/")]
        self._stale = [key for key in cursors if not key.startswith(self._prefix)]
        self._next_key = 1 + max((int(key.rpartition("/")[2]) for key in self._keys), default=0)
        self.floor: Any = msgpack.decode(cursors.get(f"{self._prefix}floor", b"\xc0"))
        # By mark, the scan that first saw the row, or None if that was before this start.
        self._seen: dict[int, _Scan | None] = {
            mark: None for key in self._keys for mark in msgpack.decode(cursors[key])
        }
        self.limit = len(self._seen) + SCAN_ROWS
        self.gave_up_waiting = False
        self._first: _Scan | None = None
        self._behind: set[int] = set()
        self._fresh: list[int] = []

    def begin(self, now: int, open_before: frozenset[str], open_after: frozenset[str]) -> None:
        """With the transactions that were open just before the scan's snapshot, and just after."""
        self._scan = _Scan(now, open_after)
        self._first = self._first or self._scan
        self._open = open_before
        self._rows: list[tuple[int, Any]] = []
        self._twins: Counter[int] = Counter()

    def is_new(self, identity: bytes, value: Any) -> bool:
        mark = int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest()) >> 1
        self._twins[mark] += 1
        mark += self._twins[mark]  # A table with no key can hold the same row twice.
        self._rows.append((mark, value))
        if mark in self._seen:
            return False
        self._seen[mark] = self._scan
        self._fresh.append(mark)
        return True

    def remember(self) -> dict[str, bytes | None]:
        """The cursor to store with the new rows since the last call."""
        marks, self._fresh = self._fresh, []
        return self._chunk(marks) if marks else {}

    @property
    def was_cut_short(self) -> bool:
        return len(self._rows) >= self.limit

    def end(self, wall_time: int) -> dict[str, bytes | None]:
        """Raise the floor, and return the cursors to store."""
        rows, floor = self._rows, self.floor
        unseen = self._seen.keys() - {mark for mark, _ in rows}
        gone = unseen & self._behind if self.was_cut_short else unseen
        for mark in gone:
            del self._seen[mark]
        settled = next((i for i in reversed(range(len(rows))) if self._settles(i, wall_time)), 0)
        if settled:
            self.floor = rows[settled][1]
        self._behind = {mark for mark, _ in rows[:settled]}
        ties = sum(value == self.floor for _, value in rows[:settled])
        self.limit = len(rows) - settled + 2 * ties + SCAN_ROWS
        self._rows, self._twins = [], Counter()
        cursors: dict[str, bytes | None] = dict.fromkeys(self._stale)
        self._stale = []
        if self.floor != floor:
            cursors[f"{self._prefix}floor"] = msgpack.encode(self.floor)
        if gone:
            cursors |= dict.fromkeys(self._keys)
            self._keys = []
            cursors |= self._chunk(list(self._seen))
        return cursors

    def _settles(self, index: int, wall_time: int) -> bool:
        """Can no row come any more with a lower value than this one's?"""
        mark, value = self._rows[index]
        scan, rows_after = self._seen[mark] or self._first, len(self._rows) - index
        assert scan
        if rows_after > MOST_ROWS:
            self.gave_up_waiting = True
            return True
        has_ended = scan is not self._scan and not scan.transactions & self._open
        has_aged = self._scan.time - scan.time >= self._overlap_ms or rows_after > OVERLAP_ROWS
        return has_ended and has_aged and not _is_in_the_future(value, wall_time)

    def _chunk(self, marks: list[int]) -> dict[str, bytes | None]:
        self._keys.append(f"{self._prefix}seen/{self._next_key}")
        self._next_key += 1
        return {self._keys[-1]: msgpack.encode(marks)}


def _is_in_the_future(value: Any, wall_time: int) -> bool:
    """One row dated next year must not hide all of this year's."""
    if isinstance(value, str) and value[4:5] == "-":
        with suppress(ValueError):
            is_local = not value.endswith("Z") and not any(sign in value[10:] for sign in "+-")
            return parse_time(value) > wall_time + is_local * _LONGEST_ZONE_MS
    return bool(value == "infinity")
