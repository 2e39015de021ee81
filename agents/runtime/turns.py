"""Long work on the event loop, cut up so that commits and web requests are not kept waiting."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from clients.activity import advance, loop_clock

_TURN_S = 0.01
# A request or a commit is a chain of small steps, each of which needs a pass of the loop.
_PASSES = 6
# After a turn that one slow call made this long, the others get time for whole round trips.
_LONG_TURN_S = 1.0
_RESTING_SHARE = 0.05
_LONGEST_REST_S = 1.0
_WAITING_SHARE = 0.25  # Of long turns' time, the most that is then spent waiting for commits.


class Commits:
    """The commits in flight. One that a slow call interrupted could outlast its transaction."""

    def __init__(self) -> None:
        self._count = 0
        self._may_wait_s = 0.0

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1

    def note_long_turn(self, seconds: float) -> None:
        self._may_wait_s = max(self._may_wait_s, _WAITING_SHARE * seconds)

    async def let_finish(self) -> None:
        """Before work that may be slow. It waits only if a turn has lately been long."""
        if not (self._count and self._may_wait_s > 0):
            return
        began = time.monotonic()
        until = began + min(self._may_wait_s, _LONGEST_REST_S)
        while self._count and time.monotonic() < until:
            await asyncio.sleep(0.005)
        self._may_wait_s -= time.monotonic() - began


commits = Commits()


class Turn:
    """A time slice for long work on the event loop, after which it yields to other work."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + _TURN_S

    async def give_way(self) -> None:
        """Let the others run, if this has had its time."""
        if time.monotonic() > self._ends:
            advance()
            if (held_s := loop_clock.held_s()) > _LONG_TURN_S:
                commits.note_long_turn(held_s)
                await asyncio.sleep(min(_LONGEST_REST_S, held_s * _RESTING_SHARE))
            for _ in range(_PASSES):
                await asyncio.sleep(0)
            await commits.let_finish()
            self._ends = time.monotonic() + _TURN_S
