"""A window rule's rows, as a `latest` step sees them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

from feeds.enrich.history import Latest
from models.config import Config
from models.shapes import Shape
from models.shared_rows import SharedRow
from models.times import to_datetime


def row_shape(values: Shape) -> Shape:
    return {"start": "time", "end": "time", **values}


def untyped_row_shapes(config: Config) -> dict[str, Shape]:
    """Of the rules that `latest` names, from before those are compiled."""
    return {
        name: row_shape(dict.fromkeys(config.rules[name].compute or ["count"], "any"))
        for name in config.reference_rules
    }


def step_value(kept: Iterable[str], start: int, end: int, values: dict[str, Any]) -> dict[str, Any]:
    """What a step that keeps these fields adds to a reading."""
    whole = {"start": to_datetime(start), "end": to_datetime(end), **values}
    return {name: whole.get(name) for name in kept}


class LatestRows(Latest[tuple[str, dict[str, Any]]]):
    """The store of a step that names a rule, in a worker. An entry is a row's id and its value."""

    def add_row(self, key: str, row: SharedRow, kept: Iterable[str]) -> None:
        """It replaces its earlier revisions, even those of a session that ended sooner."""
        self.add(key, row.end, (row.id, step_value(kept, row.start, row.end, row.values)))
        timeline = self._history.timelines[key]
        within = range(
            bisect_right(timeline.times, row.start), bisect_left(timeline.times, row.end)
        )
        for at in reversed(within) if row.revision else ():
            if timeline.entries[at][0] == row.id:
                del timeline.times[at], timeline.entries[at]

    def find_value(self, key: str, time: int) -> dict[str, Any] | None:
        found = self.find(key, time)
        return found[1] if found else None

    def forget(self, key: str) -> None:
        self._history.timelines.pop(key, None)

    def newest_end(self, key: str) -> int | None:
        timeline = self._history.timelines.get(key)
        return timeline.times[-1] if timeline else None
