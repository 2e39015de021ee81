"""Long work on the event loop, cut up so that heartbeats and web requests are not kept waiting."""

import asyncio
import time

_TURN_S = 0.01
# A request or a commit is a chain of small steps, each of which needs a pass of the loop.
_PASSES = 6


class Turn:
    def __init__(self) -> None:
        self._ends = time.monotonic() + _TURN_S

    async def give_way(self) -> None:
        """Let the others run, if this has had its time."""
        if time.monotonic() > self._ends:
            for _ in range(_PASSES):
                await asyncio.sleep(0)
            self._ends = time.monotonic() + _TURN_S
