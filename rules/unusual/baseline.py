"""What one key's values are normally like, learned as they come, and whether they are odd now.

Each reading is held to a band at once. The rest is done less often, so a reading costs little:

    a reading   is summed into the step
    a step      gives the means, roughness and stillness       ends with the first reading after it
    an hour     gives the level and the rhythms
    a day       adds its extremes to the past, from which the limits are worked out afresh

During an episode the limits rest only on the days before it. Nothing here reads a clock, and all
that affects a result is stored.
"""

from array import array
from bisect import bisect_left
from math import inf, nan, sqrt

from msgspec import Struct, field

from models.times import DAY_MS, HOUR_MS
from rules.state import NEVER
from rules.unusual.episodes import Ending, Episode
from rules.unusual.findings import Finding
from rules.unusual.limits import DAYS, Limits
from rules.unusual.rhythm import HOURS, Rhythm
from rules.unusual.signals import (
    COLUMNS,
    DAILY,
    DAY_STEPS,
    HOUR_STEPS,
    JUMP,
    LEVEL,
    LONG,
    LOWS,
    MEAN,
    MOVE,
    ROUGHNESS,
    SHORT,
    STEP_MS,
    STILLNESS,
    VALUE,
    WEEKLY,
    Signal,
    row_of,
)

LEARNING_MS = 2 * DAY_MS
# How far back limits reach: their oldest day was compared with the two weeks before it.
REACH_MS = (DAYS + 15) * DAY_MS
LARGEST = 1e300  # Sums of greater values could overflow.

_HYSTERESIS = 0.25  # The share of each margin that is left during an episode.
_GAP = 2.5  # A wait of more than so many times the usual one between steps is a gap.
_GAP_LEARNS_MS = 6 * HOUR_MS  # The most that one wait counts towards `LEARNING_MS`.


class OpenStep(Struct, array_like=True, gc=False):
    """The readings of the step that is under way."""

    number: int = NEVER
    last: float = nan
    count: int = 0
    total: float = 0.0
    distance: float = 0.0  # The sum of those from each reading to the next.
    least: float = inf
    greatest: float = -inf
    resolution: float = inf  # The least change that the value has ever made.


class Recent(Struct, array_like=True, gc=False):
    """What changes when a step ends."""

    margin: float = 0.0  # That of the sensitivity for which the limits were worked out.
    learned_ms: int = 0
    pace: float = 1.0  # How many steps' time one usually takes.
    still_steps: int = 0
    still_ms: int = 0
    hour_count: int = 0
    hour_total: float = 0.0
    level: float | None = None
    tolerance: float = 0.0  # A move of the level that is within this is none.
    accepted: int = NEVER  # The day on which a lasting change was last taken as normal.
    episode: Episode | None = None
    ending: Ending = "calm"  # Of the last one.
    means: list[float] = field(default_factory=list)  # Of the newest steps, since any gap.
    distances: list[float] = field(default_factory=list)


class Baseline:
    """One key's learned normal. `take` gives it values in order of time."""

    __slots__ = (
        "days",
        "extremes",
        "high",
        "limits",
        "low",
        "recent",
        "rhythm",
        "step",
        "today",
        "unsaved_past",
        "unsaved_recent",
    )

    def __init__(self, margin: float) -> None:
        self.step, self.recent, self.rhythm = OpenStep(), Recent(margin), Rhythm()
        self.days, self.extremes = array("q"), array("d")  # Each day with readings has a row.
        self.today, self.limits = row_of(-inf), row_of(inf)
        self.low, self.high = -inf, inf  # The band for the next reading.
        self.unsaved_recent = self.unsaved_past = True

    def take(self, time: int, value: float) -> Episode | None:
        """Gives the episode that is under way once the value, within `LARGEST`, is taken."""
        step, number = self.step, time // STEP_MS
        if number != step.number and self._is_gap(number):
            self._bridge_gap(number, value)
        distance, step.last = abs(value - step.last), value
        if 0 < distance < step.resolution:
            step.resolution = distance
        step.count += 1
        step.total += value
        step.distance += distance
        if value < step.least:
            step.least = value
        if value > step.greatest:
            step.greatest = value
        if not self.low <= value <= self.high:
            self._find_spike(time, value)
        if number != step.number:
            self._end_step(time, number)
        return self.recent.episode

    def set_margin(self, margin: float) -> None:
        """Change the sensitivity. All that was learned stays."""
        self.recent.margin, self.unsaved_recent = margin, True
        self._set_limits()
        self.set_band()

    def set_band(self) -> None:
        limits, means = self.limits, self.recent.means
        self.low, self.high = -limits[LOWS + VALUE], limits[VALUE]
        if means:
            mean = _short_mean(means)
            self.low = max(self.low, mean - limits[LOWS + JUMP])
            self.high = min(self.high, mean + limits[JUMP])

    def finding(self, signal: Signal) -> Finding | None:
        """How a signal stands now, odd or not. None while it is not judged."""
        recent, high = self.recent, self.limits[signal]
        if high == inf:
            return None
        if signal >= DAILY:
            models = self.rhythm.daily() if signal is DAILY else self.rhythm.weekly()
            if (compared := self.rhythm.comparison(models, high)) is None:
                return None
            ago, mean, usual = compared
            return Finding(signal, mean, usual, usual - high, usual + high, (ago,))
        if signal is STILLNESS:
            return self._finding(signal, self.step.last, VALUE, detail=(recent.still_ms,))
        if signal is VALUE:
            return self._finding(signal, self.step.last, VALUE)
        if signal is LEVEL:
            return None if recent.level is None else self._finding(signal, recent.level, signal)
        if signal is JUMP and recent.means:
            return self._finding(signal, self.step.last, signal, around=_short_mean(recent.means))
        if len(recent.means) < LONG:
            return None
        mean = sum(recent.means) / LONG
        if signal is ROUGHNESS:
            roughness = sum(recent.distances) / LONG
            limit = high if roughness > high else -self.limits[LOWS + signal]
            return self._finding(signal, self.step.last, VALUE, detail=(roughness, limit))
        if signal is MEAN:
            return self._finding(signal, mean, signal)
        return self._finding(signal, _short_mean(recent.means), signal, around=mean)

    def _finding(
        self,
        signal: Signal,
        value: float,
        band: Signal,
        around: float = 0.0,
        detail: tuple[float, ...] = (),
    ) -> Finding:
        low, high = around - self.limits[LOWS + band], around + self.limits[band]
        expected = around if band in (JUMP, MOVE) else self.rhythm.usual(1)
        if band in (MEAN, LEVEL) or not low <= expected <= high:
            expected = (low + high) / 2
        return Finding(signal, value, expected, low, high, detail)

    def _is_gap(self, number: int) -> bool:
        return not 0 < number - self.step.number <= _GAP * self.recent.pace

    def _bridge_gap(self, number: int, value: float) -> None:
        """Means do not span a gap, since the value may have moved on in it as it always does."""
        step, recent = self.step, self.recent
        if step.count:
            self._note(VALUE, step.least, step.greatest)
        recent.means, recent.distances = [], []
        recent.hour_count, recent.hour_total = 0, 0.0
        if step.number == NEVER:
            step.number, step.last = number, value
        elif (hours := number // HOUR_STEPS - step.number // HOUR_STEPS) > 0:
            self.rhythm.add(nan, hours)
            if hours > HOURS:  # Nothing is left to compare with, so it learns again.
                recent.learned_ms, self.limits = 0, row_of(inf)
        self._pass_time(number)
        self.set_band()

    def _end_step(self, time: int, number: int) -> None:
        step, recent = self.step, self.recent
        means, elapsed = recent.means, (number - step.number) * STEP_MS
        self._note(VALUE, step.least, step.greatest)
        if means:
            before = _short_mean(means)
            self._note(JUMP, step.least - before, step.greatest - before)
            if episode := recent.episode:
                episode.jump = max(episode.jump, step.greatest - before, before - step.least)
        self._judge_means(time)
        if step.distance:
            recent.still_steps = recent.still_ms = 0
        else:
            recent.still_steps = min(recent.still_steps + 1, DAY_STEPS)
            recent.still_ms += elapsed
        self._judge_high(time, STILLNESS, recent.still_steps)
        recent.hour_count += step.count
        recent.hour_total += step.total
        if hours := number // HOUR_STEPS - step.number // HOUR_STEPS:
            self._end_hour(time, hours)
        self._pass_time(number)
        if recent.episode and (
            ending := recent.episode.step(elapsed, recent.level, recent.tolerance)
        ):
            recent.episode, recent.ending = None, ending
            if ending == "accepted":
                recent.accepted = number // DAY_STEPS
            self._set_limits()
        self.set_band()

    def _judge_means(self, time: int) -> None:
        step, means, distances = self.step, self.recent.means, self.recent.distances
        means.append(step.total / step.count)
        distances.append(step.distance / step.count)
        if len(means) >= LONG:
            del means[:-LONG], distances[:-LONG]
            mean = sum(means) / LONG
            self._judge(time, MEAN, mean)
            self._judge(time, MOVE, _short_mean(means) - mean)
            self._judge(time, ROUGHNESS, sum(distances) / LONG)

    def _end_hour(self, time: int, hours: int) -> None:
        recent, rhythm = self.recent, self.rhythm
        rhythm.add(recent.hour_total / recent.hour_count, hours)
        recent.hour_count, recent.hour_total = 0, 0.0
        is_off = False
        for signal, models in ((DAILY, rhythm.daily()), (WEEKLY, rhythm.weekly())):
            departure = rhythm.departure(models, min(self.today[signal], self.limits[signal]))
            if departure < inf and self._judge_high(time, signal, departure):
                finding = self.finding(signal)
                is_off = is_off or bool(finding and not finding.detail[0])
        if is_off and recent.episode:
            recent.episode.note_hour_off_rhythm()
        recent.level = rhythm.level() if recent.learned_ms >= DAY_MS else None
        if recent.level is not None:
            self._judge(time, LEVEL, recent.level)

    def _pass_time(self, number: int) -> None:
        """Begin another step."""
        step, recent = self.step, self.recent
        day, passed = step.number // DAY_STEPS, number - step.number
        step.number, step.count, step.total, step.distance = number, 0, 0.0, 0.0
        step.least, step.greatest, self.unsaved_recent = inf, -inf, True
        if passed > 0:
            recent.pace += (min(passed, (_GAP + 1) * recent.pace) - recent.pace) / 8
            if recent.learned_ms < LEARNING_MS:
                recent.learned_ms += min(passed * STEP_MS, _GAP_LEARNS_MS)
                self._set_limits()
        if number // DAY_STEPS != day:
            self.days.append(day)
            self.extremes += self.today
            del self.days[:-DAYS], self.extremes[: -DAYS * COLUMNS]
            self.today, self.unsaved_past = row_of(-inf), True
            self.rhythm.trim()
            self._set_limits()

    def _set_limits(self) -> None:
        recent, resolution = self.recent, self.step.resolution
        if recent.learned_ms < LEARNING_MS:
            return
        today = self.step.number // DAY_STEPS
        days, rows = [*self.days, today], self.extremes + self.today
        if recent.episode:
            del days[max(bisect_left(days, recent.episode.since // DAY_MS), 2) :]
            del rows[len(days) * COLUMNS :]
        # Rare readings set few records, which are the sooner broken.
        margin = recent.margin * sqrt(sqrt(min(recent.pace, HOUR_STEPS)))
        limits = Limits(
            days,
            rows,
            today=today,
            accepted=recent.accepted,
            resolution=min(resolution, 1.0) if resolution < inf else 0.0,
            margin=margin * (_HYSTERESIS if recent.episode else 1),
        )
        self.limits, recent.tolerance = limits.row(), recent.margin * limits.hourly_swing

    def _note(self, signal: Signal, least: float, greatest: float) -> None:
        today = self.today
        if greatest > today[signal]:
            today[signal] = greatest
        if -least > today[LOWS + signal]:
            today[LOWS + signal] = -least

    def _judge(self, time: int, signal: Signal, value: float) -> None:
        today, limits, low = self.today, self.limits, LOWS + signal
        if value > today[signal]:
            today[signal] = value
        if -value > today[low]:
            today[low] = -value
        if value > limits[signal] or -value > limits[low]:
            self._found(time, signal)

    def _judge_high(self, time: int, signal: Signal, value: float) -> bool:
        if value > self.today[signal]:
            self.today[signal] = value
        if is_odd := value > self.limits[signal]:
            self._found(time, signal)
        return is_odd

    def _find_spike(self, time: int, value: float) -> None:
        recent = self.recent
        is_extreme = not -self.limits[LOWS + VALUE] <= value <= self.limits[VALUE]
        if is_extreme and recent.episode and recent.means:
            jump = abs(value - _short_mean(recent.means))
            if recent.episode.is_overtaken_by(value, jump, recent.level):
                recent.episode, recent.ending = None, "overtaken"
        self._found(time, VALUE if is_extreme else JUMP)

    def _found(self, time: int, signal: Signal) -> None:
        recent = self.recent
        if recent.episode is None:
            finding = self.finding(signal)
            assert finding
            jump = max(self.limits[JUMP], self.limits[LOWS + JUMP])
            band = -self.limits[LOWS + VALUE], self.limits[VALUE]
            recent.episode = Episode(time, finding, recent.level, jump, band)
            self.unsaved_recent = True
            self._set_limits()
            self.set_band()
        elif not recent.episode.is_odd:
            recent.episode.is_odd = self.unsaved_recent = True


def _short_mean(means: list[float]) -> float:
    newest = means[-SHORT:]
    return sum(newest) / len(newest)
