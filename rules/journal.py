"""The built-in alerts of engines that are given files or history, by the data's own time."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from models.outputs import Alert
from models.problems import Claimed, Held, Noted, Report, Reporter
from models.times import HOUR_MS
from rules.claims import Claims
from rules.health import Health

_TICK_MS = 60_000
_SETTLED_MS = 3 * HOUR_MS + _TICK_MS  # No event keeps an alert open for longer.


class _Entry(NamedTuple):
    """One problem report, at the data's time."""

    time: int
    report: Report
    shown: bool


class ProblemTimeline:
    """Turns the problems of an offline run into built-in alerts.

    Keys and partitions have clocks of their own, so the reports are gathered and then sorted.
    """

    def __init__(self, after_ms: int) -> None:
        self.reporter = Reporter()
        self.showing = True  # False while history is read only for its state.
        self.until = 0  # The end of the data.
        self._after_ms = after_ms
        self._entries: list[_Entry] = []
        self._newest: dict[str, int] = {}  # By scope, whose reports must keep their order.

    def record(self, time: int) -> None:
        for report in self.reporter.take():
            at = time
            if isinstance(report, Held | Claimed):
                is_empty = not report.problems and not getattr(report, "refuted", None)
                if is_empty and report.scope not in self._newest:
                    continue
                at = self._newest[report.scope] = max(time, self._newest.get(report.scope, time))
            self._entries.append(_Entry(at, report, self.showing))

    def alerts(self) -> Iterator[Alert]:
        health, claims = Health(self._after_ms), Claims()
        entries = sorted(self._entries, key=lambda entry: entry.time)
        moments = [(time, list(same)) for time, same in groupby(entries, lambda each: each.time)]
        ends = [*(time for time, _ in moments[1:]), self.until + 1]
        events_end = 0
        for (time, same), end in zip(moments, ends, strict=False):
            for entry in same:
                health.take(claims.weigh(entry.report), time)
                if isinstance(entry.report, Noted):
                    events_end = time + _SETTLED_MS
            for now in (time, *range(time + _TICK_MS, min(end, events_end), _TICK_MS)):
                health.tick(now, 0)
            if same[-1].shown:
                yield from health.alerts
            health.alerts.clear()
            health.updates.clear()
