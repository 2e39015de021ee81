"""Tells work that is slow from work that has stopped, on a loop that user code may block."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

_BEAT_S = 0.25
_STALL_S = 1.0


class LoopClock:
    """A clock of the seconds for which the event loop was able to run.

    A stall counts as one, however long.
    """

    def __init__(self) -> None:
        self.beat_at: float | None = None  # It stays the same while the loop is blocked.
        self._lost_s = 0.0

    def held_s(self) -> float:
        """Roughly how long the loop has been kept from its other work."""
        beat_at = self.beat_at
        return time.monotonic() - beat_at if beat_at else 0.0

    def lost_s(self) -> float:
        return self._lost_s + max(0.0, self.held_s() - _STALL_S)

    def now(self) -> float:
        return time.monotonic() - self.lost_s()

    async def run(self) -> None:
        try:
            while True:
                self._lost_s, self.beat_at = self.lost_s(), time.monotonic()
                await asyncio.sleep(_BEAT_S)
        finally:
            self.beat_at = None


loop_clock = LoopClock()


@asynccontextmanager
async def patience(seconds: float) -> AsyncIterator[None]:
    """A timeout by the loop's clock, so that it blames no server for a stall of ours."""
    loop, ends = asyncio.get_running_loop(), loop_clock.now() + seconds

    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if (left := ends - loop_clock.now()) > 0:
            timer = loop.call_later(left, look)
        else:
            timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds, look)
        try:
            yield
        finally:
            timer.cancel()


class Activity:
    """The record of when a task last got something done."""

    def __init__(self) -> None:
        self._at = loop_clock.now()
        self._is_queuing = False

    def advance(self) -> None:
        self._at = loop_clock.now()

    def still_s(self) -> float:
        return 0.0 if self._is_queuing else loop_clock.now() - self._at

    @contextmanager
    def queuing(self) -> Iterator[None]:
        """A wait behind another task does not count. If that one is stuck, it is reported."""
        still_s, self._is_queuing = self.still_s(), True
        try:
            yield
        finally:
            self._at, self._is_queuing = loop_clock.now() - still_s, False


current_activity: ContextVar[Activity | None] = ContextVar("current_activity", default=None)


def advance() -> None:
    """Say, from within an agent, that its long batch is getting on."""
    if activity := current_activity.get():
        activity.advance()
