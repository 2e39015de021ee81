"""Both runs' alerts and their differences, kept in a temporary file so that any number fit."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from app.analysis.backtest.pairing import STILL_OPEN, ReplayedIncident, Side, pairs
from models.outputs import Alert, Dead, Output, public, stable_id
from models.problems import BUILT_IN_RULES, WRONG_CLOCK
from models.readings import Reading
from models.times import format_time

CHANGES = ("gained", "lost", "moved")

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA temp_store = FILE;
CREATE TABLE raised (side, rule, key, id, since, time, matched, wording, alert);
CREATE TABLE ended (side, id, time);
CREATE TABLE changes (change, rule, key, time, current, current_until, new, new_until);
"""
_INCIDENTS = f"""
SELECT rule, key, since, time,
    CASE WHEN matched THEN time ELSE coalesce(
        (SELECT min(e.time) FROM ended e WHERE e.side = r.side AND e.id = r.id), {STILL_OPEN}
    ) END,
    side, wording, rowid
FROM raised r WHERE side != {Side.BOTH} ORDER BY 1, 2, 3, 4, 5, id
"""
_DIFFS = """
SELECT change, (SELECT alert FROM raised WHERE rowid = current), current_until,
    (SELECT alert FROM raised WHERE rowid = new), new_until
FROM changes ORDER BY time, rule, key, rowid LIMIT ?
"""
_NOISIEST = f"""
SELECT key, sum(side != {Side.NEW}), sum(side != {Side.CURRENT}) FROM raised WHERE rule = ?
GROUP BY key ORDER BY 3 DESC, 2 DESC, key LIMIT ?
"""
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Alert).decode


class Noise(NamedTuple):
    """How much one key alerted under the current rules, and under the new."""

    key: str
    current: int
    new: int


class Comparison:
    """A store of two runs' alerts, which pairs them and counts the differences.

    `add` both runs' outputs, `settle`, and then ask.
    """

    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A file that SQLite deletes, however we end.
        self._db.executescript(_SCHEMA)
        self.counts: Counter[tuple[str, str]] = Counter()  # By rule, and by side or change.
        self.dead: Counter[Side] = Counter()

    def close(self) -> None:
        self._db.close()

    def add(self, side: Side, outputs: Iterable[Output | Reading], shared: set[str]) -> None:
        """The rules in `shared` are run once for both sides."""
        raised, ended = [], []
        for each in outputs:
            if type(each) is Dead:
                self.dead[side] += 1
            elif type(each) is not Alert or (each.rule == WRONG_CLOCK and side is Side.NEW):
                continue  # That is about the devices, and each side runs only some of the rules.
            elif each.state == "resolved":
                ended.append((side.value, each.id, each.time))
            else:
                raised.append(_row(Side.BOTH if _is_shared(each, shared) else side, each))
        if raised:
            self._db.executemany("INSERT INTO raised VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", raised)
        if ended:
            self._db.executemany("INSERT INTO ended VALUES (?, ?, ?)", ended)

    def settle(self) -> None:
        self._db.execute("CREATE INDEX ended_by_id ON ended (side, id, time)")
        self._db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self._changes())
        for rule, side, count in self._db.execute(
            "SELECT rule, side, count(*) FROM raised GROUP BY 1, 2"
        ):
            self.counts[rule, "current"] += count * (side != Side.NEW)
            self.counts[rule, "new"] += count * (side != Side.CURRENT)

    def total(self, *changes: str) -> int:
        return sum(count for (_, change), count in self.counts.items() if change in changes)

    def diffs(self, limit: int = -1) -> Iterator[dict[str, Any]]:
        """In order of time."""
        for change, current, current_until, new, new_until in self._db.execute(_DIFFS, [limit]):
            alert = _decode(new or current)
            diff = {"type": "diff", "change": change, "alert": public(alert)}
            diff["until"] = _until(new_until if new else current_until)
            if current and new:
                was = _decode(current)
                diff |= {"was": public(was), "was_until": _until(current_until)}
                diff["moved_ms"] = alert.time - was.time
            yield diff

    def noisiest(self, rule: str, limit: int) -> list[Noise]:
        return [Noise(*row) for row in self._db.execute(_NOISIEST, [rule, limit])]

    def period(self) -> tuple[int, int] | None:
        """From the first alert of either run to the last."""
        first, last = self._db.execute("SELECT min(time), max(time) FROM raised").fetchone()
        return None if first is None else (first, last)

    def histogram(self, start: int, step: int) -> Counter[tuple[str, str, int]]:
        """By rule, by side or change, and by step."""
        query = f"""
            SELECT rule, 'current', (time - :start) / :step, count(*) FROM raised
            WHERE side != {Side.NEW} GROUP BY 1, 3
            UNION ALL SELECT rule, 'new', (time - :start) / :step, count(*) FROM raised
            WHERE side != {Side.CURRENT} GROUP BY 1, 3
            UNION ALL SELECT rule, change, (time - :start) / :step, count(*) FROM changes
            GROUP BY 1, 2, 3
        """
        rows = self._db.execute(query, {"start": start, "step": step})
        return Counter({(rule, kind, place): count for rule, kind, place, count in rows})

    def _changes(self) -> Iterator[tuple[Any, ...]]:
        for pair in pairs(map(ReplayedIncident._make, self._db.execute(_INCIDENTS))):
            shown, change = pair.new or pair.current, pair.change
            assert shown
            self.counts[shown.rule, change] += 1
            if change in CHANGES:
                current, new = ((i.number, i.until) if i else (None, None) for i in pair)
                yield change, shown.rule, shown.key, shown.time, *current, *new


def _is_shared(alert: Alert, shared: set[str]) -> bool:
    if alert.rule in BUILT_IN_RULES:
        return alert.rule == WRONG_CLOCK or alert.values["rule"] in shared
    return alert.rule in shared


def _row(side: Side, alert: Alert) -> tuple[Any, ...]:
    head = side.value, alert.rule, alert.key, alert.id, alert.since, alert.time
    if side is Side.BOTH:
        return *head, None, None, None
    wording = stable_id(alert.severity, alert.message, alert.labels)
    return *head, alert.state == "matched", wording, _encode(alert)


def _until(time: int) -> str | None:
    return None if time == STILL_OPEN else format_time(time)
