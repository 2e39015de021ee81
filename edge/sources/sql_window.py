"""Which of a table's rows have been sent. Pure.

"All rows up to the highest cursor value" would be wrong twice: more rows may come with that same
value, and a slow transaction may commit a lower one. So each scan starts at a floor some way back,
and the rows from there on are remembered one by one.

    cursor:  ... 7   8 | 9   9   _   11   12
                       floor     10 is not committed yet, and holds the floor back

The floor rises to a row once every transaction that was open when we first saw it has ended, and
`overlap` has passed, for writers that choose the value before they begin. The rows that it
has passed are counted, so that one that still turns up among them is known to be missed.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct, msgpack

from edge.sources.sql_restart import Ends
from models.times import HOUR_MS, parse_time

SCAN_ROWS = 10_000  # New rows in one scan.
OVERLAP_ROWS = 10_000  # `overlap` looks back no further,
MOST_ROWS = 200_000  # and an open transaction no further than this.
COUNTED_ROWS = 20_000  # At least so many rows behind the floor are counted again at each scan.
_REPLICA_OVERLAP_MS = HOUR_MS  # A replica knows nothing of a transaction that has yet to write.
_LONGEST_ZONE_MS = 14 * HOUR_MS
_LEAP = 1_000_000


class Writers(NamedTuple):
    """The transactions that are open at one moment."""

    ids: frozenset[str] = frozenset()
    replayed: range | None = None  # On a standby, the primary's are among these ids.
    are_elsewhere: bool = False  # Or the server does not show them.

    def have_ended_by(self, later: "Writers") -> bool:
        if self.replayed is not None and later.replayed is not None:
            return later.replayed.start >= self.replayed.stop
        return not self.ids & later.ids


class _Passed(Struct, array_like=True):
    """How many rows were sent from one cursor value up to the floor."""

    start: Any
    rows: int = 0


class _Scan(NamedTuple):
    """When one scan began, and which transactions could still add rows behind it."""

    time: int
    writers: Writers  # Those that were open just after its snapshot.


class CursorWindow:
    """Remembers which rows have been sent: all below a floor, and each one above it.

    For each scan: `begin`, then `is_new` for each row in order, then `end`.
    """

    def __init__(self, cursors: Mapping[str, bytes], name: str, overlap_ms: int) -> None:
        self._prefix = f"sql/{name}/"
        self._overlap_ms = overlap_ms
        self._keys = [key for key in cursors if key.startswith(f"{self._prefix}seen/")]
        self._stale = [
            key for key in cursors if key.startswith("sql/") and not key.startswith(self._prefix)
        ]
        self._next_key = 1 + max((int(key.rpartition("/")[2]) for key in self._keys), default=0)
        self.floor: Any = self._load(cursors, "floor", Any)
        self.ends: Ends | None = self._load(cursors, "ends", Ends | None)
        # The older count is checked, and the newer takes its place when it is long enough.
        self._passed: list[_Passed] = self._load(cursors, "passed", list[_Passed]) or [
            _Passed(self.floor)
        ]
        # By mark, the scan that first saw the row, or None if that was before this start.
        self._seen: dict[int, _Scan | None] = {
            mark: None for key in self._keys for mark in msgpack.decode(cursors[key])
        }
        self.limit = len(self._seen) + SCAN_ROWS
        self._gave_up_waiting = False
        self._first: _Scan | None = None
        self._behind: set[int] = set()
        self._fresh: list[int] = []

    def begin(self, now: int, open_before: Writers, open_after: Writers) -> None:
        """With the transactions that were open just before the scan's snapshot, and just after."""
        self._scan = _Scan(now, open_after)
        self._first = self._first or self._scan
        self._open = open_before
        self._rows: list[tuple[int, Any]] = []
        self._twins: Counter[int] = Counter()

    def is_new(self, identity: bytes, value: Any) -> bool:
        mark = _mark(identity)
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
        self._gave_up_waiting = False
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
            self._count_passed(settled - ties)
            cursors |= self._cursors(floor=self.floor, passed=self._passed)
        return cursors | self._all_marks() if gone else cursors

    @property
    def counted_from(self) -> Any:
        return self._passed[0].start

    def recount(self, rows: int) -> tuple[int, dict[str, bytes | None]]:
        """Given the rows now from `counted_from` to the floor: how many we missed, and cursors."""
        if not (missed := rows - self._passed[0].rows):
            return 0, {}
        self._passed[0].rows = rows
        for newer in self._passed[1:]:  # They may be among its rows, and must not count twice.
            newer.rows += max(0, missed)
        return max(0, missed), self._cursors(passed=self._passed)

    def keep_ends(self, ends: Ends | None) -> dict[str, bytes | None]:
        before, self.ends = self.ends, ends
        return {} if before == ends else self._cursors(ends=ends)

    def is_past(self, id_: int) -> bool:
        return (floor := _number(self.floor)) is not None and floor > id_

    def start_again(self) -> dict[str, bytes | None]:
        """Take every row for a new one."""
        return self._restart(None, [])

    def go_back_to(self, identity: bytes, value: Any) -> dict[str, bytes | None]:
        """Take every row after this one for a new one."""
        return self._restart(value, [_mark(identity) + 1])

    def _restart(self, floor: Any, marks: list[int]) -> dict[str, bytes | None]:
        self.floor, self._passed = floor, [_Passed(floor)]
        self._seen, self._behind = dict.fromkeys(marks), set()
        return self._cursors(floor=floor, passed=self._passed) | self._all_marks()

    def _count_passed(self, rows: int) -> None:
        for passed in self._passed:
            passed.rows += rows
        # The rows of a transaction that we have given up on will come among the oldest.
        if self._passed[-1].rows >= COUNTED_ROWS and not self._gave_up_waiting:
            self._passed = [self._passed[-1], _Passed(self.floor)]

    def _all_marks(self) -> dict[str, bytes | None]:
        replaced, self._keys = self._keys, []
        return dict.fromkeys(replaced) | self._chunk(list(self._seen))

    def _cursors(self, **values: Any) -> dict[str, bytes | None]:
        return {self._prefix + name: msgpack.encode(value) for name, value in values.items()}

    def _load(self, cursors: Mapping[str, bytes], name: str, kind: Any) -> Any:
        stored = cursors.get(self._prefix + name)
        return msgpack.decode(stored, type=kind) if stored else None

    def _settles(self, index: int, wall_time: int) -> bool:
        """Can no row come any more with a lower value than this one's?"""
        mark, value = self._rows[index]
        scan, rows_after = self._seen[mark] or self._first, len(self._rows) - index
        assert scan
        has_ended = scan is not self._scan and scan.writers.have_ended_by(self._open)
        if rows_after > MOST_ROWS:
            self._gave_up_waiting = scan is not self._scan and not has_ended
            return True
        if not has_ended or _is_in_the_future(value, wall_time):
            return False
        if rows_after > OVERLAP_ROWS:
            return True
        are_unseen = self._open.are_elsewhere or scan.writers.are_elsewhere
        overlap_ms = max(self._overlap_ms, _REPLICA_OVERLAP_MS * are_unseen)
        has_aged = self._scan.time - scan.time >= overlap_ms
        return has_aged and not _is_far_ahead(value, self._rows[0][1], wall_time)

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


def _is_far_ahead(value: Any, lowest: Any, wall_time: int) -> bool:
    """The same for a number, which may be an id, or a time in any unit from seconds down."""
    number, start = _number(value), _number(lowest)
    if number is None or start is None:
        return False
    nows = (wall_time * scale for scale in (1e-3, 1, 1e3, 1e6))
    return number > 2 * abs(start) + _LEAP or any(start <= now < number for now in nows)


def _number(value: Any) -> int | float | None:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(str(value))
    return None


def _mark(identity: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest()) >> 1
