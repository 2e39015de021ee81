"""The signals into which a key's values are turned. Each has its own learned limits."""

from array import array
from enum import IntEnum

from models.times import DAY_MS, HOUR_MS

STEP_MS = 900_000  # Readings are averaged over steps of this length. A rarer one is a step alone.
HOUR_STEPS, DAY_STEPS = HOUR_MS // STEP_MS, DAY_MS // STEP_MS
SHORT, LONG = 4, 16  # The steps in a mean: an hour and four hours, unless readings are rare.


class Signal(IntEnum):
    """One view of a key's recent values. The numbers are stored."""

    VALUE = 0  # The reading itself.
    JUMP = 1  # The reading, less the short mean before it.
    MEAN = 2  # The long mean.
    MOVE = 3  # The short mean, less the long mean.
    LEVEL = 4  # The mean of the middle half of the last day's hours.
    ROUGHNESS = 5  # The long mean of the distance from each reading to the next.
    # The rest are odd only when they are high.
    STILLNESS = 6  # For how many steps the value has not changed.
    DAILY = 7  # How far the last hours were from the same hours of the days before.
    WEEKLY = 8  # The same, for the weeks before.


VALUE, JUMP, MEAN, MOVE, LEVEL, ROUGHNESS, STILLNESS, DAILY, WEEKLY = Signal

# A row has a high for each signal, and from this column on, the lows of those that have one. Lows
# are negated, so that on both sides a greater number is further out.
LOWS = len(Signal)
COLUMNS = LOWS + STILLNESS


def row_of(number: float) -> "array[float]":
    return array("d", [number]) * COLUMNS
