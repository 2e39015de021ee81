"""A baseline as three pages, so that a commit writes little more than what has changed.

0   the step under way                 about 70 bytes, at each commit after a reading
1   the newest steps, and today        under 1 kB, once a step
2   the earlier days                   about 6 kB, once a day
"""

from array import array
from collections.abc import Mapping

from models.versioned import Codec
from rules.unusual.baseline import Baseline, OpenStep, Recent
from rules.unusual.rhythm import HOURS, Rhythm

_STEP: Codec[OpenStep] = Codec("baseline step", OpenStep)
_RECENT: Codec[tuple[Recent, bytes, bytes, bytes]] = Codec(
    "baseline day", tuple[Recent, bytes, bytes, bytes]
)
_PAST: Codec[tuple[list[int], bytes, bytes]] = Codec(
    "baseline past", tuple[list[int], bytes, bytes]
)


class StoredBaseline(Baseline):
    """A baseline that can list the pages that the next commit must write."""

    __slots__ = ("_is_stored",)

    def __init__(self, margin: float, pages: Mapping[int, bytes]) -> None:
        super().__init__(margin)
        self._is_stored = bool(pages)
        if pages:
            self.step = _STEP.decode(pages[0])
            self.recent, today, limits, hours_today = _RECENT.decode(pages[1])
            days, extremes, hours = _PAST.decode(pages[2])
            self.today, self.limits = array("d", today), array("d", limits)
            self.days, self.extremes = array("q", days), array("d", extremes)
            self.rhythm = Rhythm(hours + hours_today)
            self.unsaved_recent = self.unsaved_past = False
            self.set_band()

    def has_readings(self) -> bool:
        return self.step.last == self.step.last

    def clear(self) -> None:
        Baseline.__init__(self, self.recent.margin)

    def changes(self) -> list[tuple[int, bytes | None]]:
        was_stored, self._is_stored = self._is_stored, self.has_readings()
        if not self._is_stored:
            return [(page, None) for page in range(3) if was_stored]
        changes: list[tuple[int, bytes | None]] = [(0, _STEP.encode(self.step))]
        hours = self.rhythm.means
        if self.unsaved_recent:
            rows = self.today.tobytes(), self.limits.tobytes(), hours[HOURS:].tobytes()
            changes.append((1, _RECENT.encode((self.recent, *rows))))
        if self.unsaved_past:
            past = self.days.tolist(), self.extremes.tobytes(), hours[:HOURS].tobytes()
            changes.append((2, _PAST.encode(past)))
        self.unsaved_recent = self.unsaved_past = False
        return changes
