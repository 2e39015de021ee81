"""Gives back the memory that keys and tasks leave behind."""

import asyncio
import gc

from agents.runtime.placement import placement

_EVERY_S = 60
_YOUNG_EVERY_S = 5  # A minute's young objects would hold the loop for a fifth of a second.


class Sweeper:
    """Runs the garbage collector on a timer, in full only after a task has ended.

    A worker collects garbage rarely, and by itself would hardly ever look at old objects.
    """

    def __init__(self) -> None:
        self._task_ended = False

    def note_ended_task(self) -> None:
        self._task_ended = True

    def sweep(self) -> None:
        placement.cache_clear()  # Keys that come and go would fill it.
        # A full collection walks all the state, so it waits until there is state to free.
        gc.collect(2 if self._task_ended else 1)
        self._task_ended = False

    async def run(self) -> None:
        while True:
            for _ in range(_EVERY_S // _YOUNG_EVERY_S):
                await asyncio.sleep(_YOUNG_EVERY_S)
                gc.collect(1)
            self.sweep()
