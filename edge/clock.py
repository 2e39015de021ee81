"""The edge's time, which never steps, and how far the wall clock has stepped away from it."""

import time

# Unlike CLOCK_MONOTONIC on Linux, this runs on through a suspend.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_SMALLEST_STEP_MS = 100


class Clock:
    """The edge's steady clock, with its offset from the wall clock.

    A Pi boots with the wrong time and learns the right one later, so entries are stamped by this
    clock and moved onto the wall clock only when they are sent.
    """

    def __init__(self) -> None:
        self._origin = time.time_ns() - time.clock_gettime_ns(_STEADY)
        self._correction = 0

    def now(self) -> int:
        return (self._origin + time.clock_gettime_ns(_STEADY)) // 1_000_000

    def correction(self) -> int:
        """What to add to any of this clock's times, to have it on the present wall clock."""
        before, wall, after = self.now(), time.time_ns() // 1_000_000, self.now()
        interrupted = after - before > 1
        if not interrupted and abs(wall - after - self._correction) >= _SMALLEST_STEP_MS:
            self._correction = wall - after
        return self._correction
