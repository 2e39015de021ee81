"""Where tumbling, hopping and calendar windows lie. A window is named by its end.

    panes     |  0  |  1  |  2  |  3  |      hopping: 3m, every: 1m
    windows   [-----------------)
                    [-----------------)

No window's edge cuts a pane, so a reading is added to one summary however many windows hold it.
"""

import math
from collections.abc import Iterable, Iterator


class Grid:
    """The arithmetic of windows whose bounds do not depend on the readings."""

    panes = 1  # In one window.
    pane_ms = 1000  # No pane is shorter.

    def pane_of(self, time: int) -> tuple[int, int]:
        """The start and the end of the pane that holds this time."""
        raise NotImplementedError

    def first_end(self, time: int) -> int:
        """The first after this time."""
        return self.pane_of(time)[1]

    def last_end(self, time: int) -> int:
        """Of the last window that holds this time."""
        return self.pane_of(time)[1]

    def start_of(self, end: int) -> int:
        return self.pane_of(end - 1)[0]

    def ends(self, after: int, until: int) -> Iterable[int]:
        """Those after one time, up to and including the other."""
        return self._ends(after, until) if after < until else ()

    def _ends(self, end: int, until: int) -> Iterator[int]:
        while (end := self.first_end(end)) <= until:
            yield end


class EvenGrid(Grid):
    """Tumbling or hopping windows, which have one size and are aligned to the epoch."""

    def __init__(self, size: int, every: int) -> None:
        self._size, self._every = size, every
        self.pane_ms = math.gcd(size, every)
        self.panes = size // self.pane_ms

    def pane_of(self, time: int) -> tuple[int, int]:
        return (start := time - time % self.pane_ms), start + self.pane_ms

    def first_end(self, time: int) -> int:
        return time - (time - self._size) % self._every + self._every

    def last_end(self, time: int) -> int:
        return time - time % self._every + self._size

    def start_of(self, end: int) -> int:
        return end - self._size

    def ends(self, after: int, until: int) -> Iterable[int]:
        return range(self.first_end(after), until + 1, self._every)
