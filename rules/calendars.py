"""Hours, days, weeks and months by a zone's clocks, and the calendar of a key that changes zone.

A day, week or month begins when the clocks first show its start or, if they skip that, a later
time. An hour also begins when they show its start for a second time.
"""

import bisect
import functools
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from models.config.rules import CALENDAR_MS, Window
from models.times import DAY_MS, to_datetime
from rules.grid import EvenGrid, Grid
from rules.schedule import showings
from rules.state import NEVER, Windows

_BLOCK_WINDOWS = 64  # About so many bounds are worked out at once.
_CYCLE_MS = 146_097 * DAY_MS  # After 400 years the dates and the weekdays repeat.
_DATED = range(-3 * _CYCLE_MS, 17 * _CYCLE_MS)  # Well within what a datetime can hold.


class Calendar(Grid):
    """The hours, days, weeks or months of one zone."""

    def __init__(self, unit: str, starts_minutes: int, zone: ZoneInfo) -> None:
        self._unit, self._zone = unit, zone
        self._starts = timedelta(minutes=starts_minutes)
        self._block_ms = _BLOCK_WINDOWS * CALENDAR_MS[unit]
        self._bounds = functools.lru_cache(maxsize=16)(self._bounds_around)

    def pane_of(self, time: int) -> tuple[int, int]:
        shift = 0
        if time not in _DATED:
            nearest = _DATED.start if time < 0 else _DATED.stop - _CYCLE_MS
            shift = (time - nearest) // _CYCLE_MS * _CYCLE_MS
        bounds = self._bounds((time - shift) // self._block_ms)
        at = bisect.bisect_right(bounds, time - shift)
        return bounds[at - 1] + shift, bounds[at] + shift

    def _bounds_around(self, block: int) -> list[int]:
        margin = 2 * DAY_MS + 2 * CALENDAR_MS[self._unit]  # Clocks have jumped by a whole day.
        first, last = block * self._block_ms - margin, (block + 1) * self._block_ms + margin
        times = 2 if self._unit == "hour" else 1
        starts = self._starts_between(*(to_datetime(t).replace(tzinfo=None) for t in (first, last)))
        return sorted({t for shown in starts for t in showings(shown, self._zone)[:times]})

    def _starts_between(self, first: datetime, last: datetime) -> Iterator[datetime]:
        """As the clocks show them."""
        shown = datetime(first.year, first.month, first.day) + self._starts
        step = timedelta(hours=1 if self._unit == "hour" else 24)
        while shown <= last:
            if {"week": shown.weekday() == 0, "month": shown.day == 1}.get(self._unit, True):
                yield shown
            shown += step


class MovedCalendar(Grid):
    """One calendar up to one of its bounds, and another from there on.

    The window between them runs to the other's next bound that leaves it over half a usual length.
    """

    def __init__(self, before: Grid, since: int, after: Grid, usual_ms: int) -> None:
        self._before, self._since, self._after = before, since, after
        self._settled = after.first_end(since + usual_ms // 2)

    def pane_of(self, time: int) -> tuple[int, int]:
        if time < self._since:
            return self._before.pane_of(time)
        return (self._since, self._settled) if time < self._settled else self._after.pane_of(time)


class Grids:
    """Gives each key's grid in one rule. They differ only where the zone is a template."""

    def __init__(self, window: Window) -> None:
        self._unit, self._starts = window.calendar or "", window.starts_minutes
        self._length = window.length
        self.usual: Grid = EvenGrid(window.length, window.every or window.length)
        if window.calendar:
            self.usual = self._calendar("UTC" if window.has_zone_template else window.zone or "UTC")

    def of(self, windows: Windows) -> Grid:
        return self._through(windows.zones) if windows.zones else self.usual

    def move(self, windows: Windows, zone: str, time: int) -> None:
        """Put a key in this zone, from the end of the windows that it has begun or sent."""
        if not windows.zones:
            windows.zones = [(NEVER, zone)]
            return
        newest = max(time, windows.closed - 1, *(pane.start for pane in windows.panes[-1:]))
        since = self.of(windows).first_end(newest)
        zones = [each for each in windows.zones if each[0] < since]
        # A zone is dropped once the next one's first window, which may be a long one, is final.
        while zones[1:] and zones[1][0] + 2 * self._length < windows.floor:
            zones[:2] = [(NEVER, zones[1][1])]
        windows.zones = zones if zones[-1][1] == zone else [*zones, (since, zone)]
        windows.next_end = min(windows.next_end, since + 1)

    def _through(self, zones: Sequence[tuple[int, str]]) -> Grid:
        grid: Grid = self._calendar(zones[0][1])
        for since, zone in zones[1:]:
            grid = MovedCalendar(grid, since, self._calendar(zone), self._length)
        return grid

    def _calendar(self, zone: str) -> Calendar:
        return _calendar(self._unit, self._starts, zone)


@functools.lru_cache(maxsize=1024)
def is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return False
    return True


@functools.lru_cache(maxsize=2048)
def _calendar(unit: str, starts_minutes: int, zone: str) -> Calendar:
    return Calendar(unit, starts_minutes, ZoneInfo(zone))
