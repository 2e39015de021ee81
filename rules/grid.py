"""Where tumbling and hopping windows lie. A window is named by its end.

    panes     |  0  |  1  |  2  |  3  |      hopping: 3m, every: 1m
    windows   [-----------------)
                    [-----------------)

No window's edge cuts a pane, so a reading is added to one summary however many windows hold it.
"""

import math

from models.config.rules import Window


class Grid:
    """The arithmetic of one tumbling or hopping window: its size, its step and its pane."""

    def __init__(self, window: Window) -> None:
        self.size = window.tumbling or window.hopping or 1
        self.every = window.every or self.size
        self.pane = math.gcd(self.size, self.every)

    def first_end(self, time: int) -> int:
        """The first after this time."""
        return time - (time - self.size) % self.every + self.every

    def last_end(self, time: int) -> int:
        """Of the last window that holds this time."""
        return time - time % self.every + self.size
