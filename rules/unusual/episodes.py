"""One stretch of odd behaviour, from its first finding until it is over."""

from typing import Literal

from msgspec import Struct

from models.times import DAY_MS, HOUR_MS
from rules.unusual.findings import Finding
from rules.unusual.signals import LEVEL, STILLNESS

Ending = Literal["calm", "accepted", "overtaken"]

_CALM_MS = 2 * HOUR_MS
_SETTLED_MS = DAY_MS
_SLOWLY_SETTLED_MS = 3 * DAY_MS  # A drift may pause for a day, and a stuck probe seldom mends.
_OVERTAKING = 2


class Episode(Struct, array_like=True, gc=False):
    """An episode that is under way. Its durations leave out any gaps in the readings."""

    since: int
    finding: Finding  # The first.
    level_before: float | None
    jump: float  # The largest from the long mean to a reading, or the largest that is normal.
    is_odd: bool = True  # In this step.
    lasted_ms: int = 0
    calm_ms: int = 0
    settled_ms: int = 0  # Since its level last went further.
    furthest: float = 0.0
    hours_off_rhythm: int = 0

    def is_overtaken_by(self, jump: float) -> bool:
        """Whether a spike is another matter, which a long and mild episode must not hide."""
        return self.lasted_ms > 2 * _CALM_MS and jump > _OVERTAKING * self.jump

    def step(self, elapsed: int, level: float | None, tolerance: float) -> Ending | None:
        """A step has ended. A move of the day's `level` within `tolerance` is none."""
        was_odd, self.is_odd = self.is_odd, False
        self.lasted_ms += elapsed
        self.calm_ms = 0 if was_odd else self.calm_ms + elapsed
        self.settled_ms += elapsed
        if level is not None and self.level_before is not None:
            distance = abs(level - self.level_before)
            if distance > self.furthest + tolerance:
                self.furthest, self.settled_ms = distance, 0
        # A missing rhythm looks normal whenever the rhythm would have passed through its level.
        if self.calm_ms >= min(_CALM_MS * max(self.hours_off_rhythm, 1), DAY_MS):
            return "calm"
        is_slow = self.finding.signal in (LEVEL, STILLNESS)
        if was_odd and self.settled_ms >= (_SLOWLY_SETTLED_MS if is_slow else _SETTLED_MS):
            return "accepted"
        return None
