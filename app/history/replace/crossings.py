"""Finds the readings whose stamps a mended feed moves into a stretch, or out of it."""

import sqlite3
from collections.abc import Iterable
from math import inf

from agents.sinks.replaced import Stretch
from app.output.terminal import counted
from models.readings import Reading
from models.times import format_time

# For each message, how many more of its readings are now inside, and how many more outside.
_CROSSED = """
    SELECT sum(min(abs(inside), abs(outside))), min(first), max(last) FROM (
        SELECT sum(sign * is_inside) AS inside, sum(sign * NOT is_inside) AS outside,
            min(time) AS first, max(time) AS last
        FROM readings GROUP BY feed, edge, offset, item
    ) WHERE inside * outside < 0
"""


class Crossings:
    """Compares each message's stored readings with its new ones, in a temporary database."""

    def __init__(self, stretch: Stretch) -> None:
        self._stretch = stretch
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE readings (feed, edge, offset, item, time, is_inside, sign)"
        )
        # When the first and the last message with a reading inside reached Kafka.
        self.arrivals = inf, -inf

    def close(self) -> None:
        self._database.close()

    def add(self, readings: Iterable[Reading], *, are_new: bool) -> None:
        """One outside counts only if it arrived among those inside that were added so far."""
        rows, (first, last) = [], self.arrivals
        for reading in readings:
            meta, time = reading.meta, reading.time
            if is_inside := self._stretch.reaches(time, time):
                first, last = min(first, meta.ingested), max(last, meta.ingested)
            if first <= meta.ingested <= last:
                place = reading.feed, meta.edge, meta.offset, meta.index
                rows.append((*place, time, is_inside, 1 if are_new else -1))
        self.arrivals = first, last
        self._database.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def warning(self) -> str | None:
        count, first, last = self._database.execute(_CROSSED).fetchone()
        if not count:
            return None
        start, end = min(first, self._stretch.start), max(last + 1, self._stretch.end)
        return (
            f"the new stamps move {counted(count, 'reading')} across an end of the stretch, so the "
            "sink has each at both its times or at neither; to mend that, run this again with "
            f"--from {format_time(start)} --to {format_time(end)}"
        )
