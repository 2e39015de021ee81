"""The edge's time, which never steps, and how far the wall clock has stepped away from it."""

import secrets
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from models.raw import EARLIEST_TIME

# Unlike CLOCK_MONOTONIC on Linux, this runs on through a suspend.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_SMALLEST_STEP_MS = 100
_SLOWEST_PACE = 0.99
_SMALL_LEAD_MS = 5_000


class Instant(Struct, array_like=True, gc=False):
    """A moment, by each clock that may outlast the process."""

    boot: str  # Names the run of the machine.
    uptime: int
    wall: int


class Clock:
    """The edge's steady clock, with its offset from the wall clock.

    A Pi boots with the wrong time and learns the right one later, so entries are stamped by this
    clock and moved onto the wall clock only when they are sent.
    """

    def __init__(self) -> None:
        self._origin = time.time_ns() - time.clock_gettime_ns(_STEADY)
        self._correction = 0
        self._boot = _boot_id()
        self._started = self.now()

    def now(self) -> int:
        return (self._origin + time.clock_gettime_ns(_STEADY)) // 1_000_000

    def correction(self) -> int:
        """What to add to any of this clock's times, to have it on the present wall clock."""
        before, wall, after = self.now(), time.time_ns() // 1_000_000, self.now()
        interrupted = after - before > 1
        if not interrupted and abs(wall - after - self._correction) >= _SMALLEST_STEP_MS:
            self._correction = wall - after
        return self._correction

    def instant(self, ms_ago: int = 0) -> Instant:
        uptime = time.clock_gettime_ns(_STEADY) // 1_000_000
        return Instant(self._boot, uptime - ms_ago, self.now() + self.correction() - ms_ago)

    def since(self, then: Instant, boots: Mapping[str, int]) -> tuple[int, bool]:
        """The milliseconds that have passed, and whether that is sure.

        Across a restart of the machine only the wall clock can say, and it may be wrong. But at
        least the rest of that boot has passed, which lasted until its uptime in `boots`.
        """
        now = self.instant()
        if then.boot == now.boot and then.uptime <= now.uptime:
            return now.uptime - then.uptime, True
        least = max(0, boots.get(then.boot, 0) - then.uptime) + self.now() - self._started
        is_possible = then.wall >= EARLIEST_TIME
        return max(least, now.wall - then.wall if is_possible else 0), False


def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    except OSError:  # Each start of the edge then counts as one of the machine.
        return secrets.token_hex(4)


class ForwardClock:
    """The wall clock, except that it never goes back, even across a restart.

    Rules take a reading from before the last one for late, and do not judge it. So where the wall
    clock steps back this one runs on, a little slowly, until the wall clock has caught up.
    """

    def __init__(self, clock: Clock, not_before: int) -> None:
        self.lead = 0  # Over the wall clock.
        self._clock = clock
        self._last, self._read_at = float(not_before), clock.now()

    @property
    def is_set(self) -> bool:
        """False where the wall clock is known to be wrong, or to have been."""
        return self.lead <= _SMALL_LEAD_MS and self.is_plausible

    @property
    def is_plausible(self) -> bool:
        """Whether the wall clock has been set at all."""
        return self._last - self.lead >= EARLIEST_TIME

    def at(self, now: int) -> int:
        """`now` is on the steady clock."""
        wall, passed = now + self._clock.correction(), now - self._read_at
        self._last, self._read_at = max(wall, self._last + passed * _SLOWEST_PACE), now
        self.lead = int(self._last) - wall
        return int(self._last)

    def step_back(self) -> None:
        self._last = self.lead = 0
