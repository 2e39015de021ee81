"""How many items to take at once, where each may take microseconds or seconds."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_GROWTH = 4
_MOST = 65_536


class BatchSize:
    """A number of items that should take about so long, by how long the last ones took."""

    def __init__(self, seconds: float, least: int = 1) -> None:
        self._seconds, self._least = seconds, least
        self.items = least

    @contextmanager
    def timing(self, items: int) -> Iterator[None]:
        began = time.monotonic()
        yield
        took = max(time.monotonic() - began, 1e-6)
        fitting = int(items * self._seconds / took)
        if took > self._seconds:
            self.items = max(fitting, self._least)
        else:  # A few quick items say little of many.
            self.items = max(self.items, min(fitting, _GROWTH * items, _MOST))
