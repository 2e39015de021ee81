"""The garbage collector's setting for commands that go through many readings."""

import gc

_THRESHOLDS = (50_000, 20, 100)  # As in a worker: readings die young, and have no cycles.


def collect_seldom() -> None:
    gc.set_threshold(*_THRESHOLDS)
