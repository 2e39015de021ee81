"""One stretch of odd behaviour, from its first finding until it is over.

It ends when the key has been calm for long enough, or has settled: a new level is accepted after a
day, and anything else after two.
"""

from typing import Literal

from msgspec import Struct

from models.times import DAY_MS, HOUR_MS
from rules.unusual.findings import Finding
from rules.unusual.signals import LEVEL, STILLNESS

Ending = Literal["calm", "accepted", "overtaken"]

_CALM_MS = 2 * HOUR_MS
# The share of the tolerance by which a level must go further, to be still on the move.
_CREEP, _DRIFT_CREEP = 0.3, 0.1
# A spike overtakes an episode if it is so many times its largest jump. It overtakes a drift if it
# is outside the band by this share, even with the drift taken out.
_OVERTAKING, _SLACK = 2, 0.1


class Episode(Struct, array_like=True, gc=False):
    """An episode that is under way. Its durations leave out any gaps in the readings."""

    since: int
    finding: Finding  # The first.
    level_before: float | None
    jump: float  # The largest from the short mean to a reading, or the largest that is normal.
    band: tuple[float, float]  # That of any reading, when it began.
    is_odd: bool = True  # In this step.
    lasted_ms: int = 0
    calm_needed_ms: int = 0  # For it to be over.
    settled_ms: int = 0  # Since its level last went further.
    furthest: float = 0.0
    hours_off_rhythm: int = 0

    def is_overtaken_by(self, value: float, jump: float, level: float | None) -> bool:
        """Whether a spike is another matter, which a long and mild episode must not hide."""
        if self.finding.signal is LEVEL and level is not None:
            low, high = self.band
            drift = level - self.finding.expected
            slack = _SLACK * (high - low)
            return not low + min(drift, 0) - slack <= value <= high + max(drift, 0) + slack
        return self.lasted_ms > 2 * _CALM_MS and jump > _OVERTAKING * self.jump

    def note_hour_off_rhythm(self) -> None:
        """A missing rhythm looks normal whenever it would have passed through the level anyway."""
        self.hours_off_rhythm += 1
        self.calm_needed_ms = min(_CALM_MS * self.hours_off_rhythm, DAY_MS)

    def step(self, elapsed: int, level: float | None, tolerance: float) -> Ending | None:
        """A step has ended. A move of the day's `level` within `tolerance` is none."""
        was_odd, self.is_odd = self.is_odd, False
        is_drift = self.finding.signal is LEVEL
        self.lasted_ms += elapsed
        self.settled_ms += elapsed
        self.calm_needed_ms -= elapsed
        before = self.level_before
        distance = 0.0 if level is None or before is None else abs(level - before)
        if distance > self.furthest + tolerance * (_DRIFT_CREEP if is_drift else _CREEP):
            self.furthest, self.settled_ms = distance, 0
        if not was_odd:
            return "calm" if self.calm_needed_ms <= 0 else None
        self.calm_needed_ms = max(self.calm_needed_ms, DAY_MS // 2 if is_drift else _CALM_MS)
        stays_moved = tolerance < self.furthest < 2 * distance
        is_shift = stays_moved and self.finding.signal not in (LEVEL, STILLNESS)
        return "accepted" if self.settled_ms >= (DAY_MS if is_shift else 2 * DAY_MS) else None
