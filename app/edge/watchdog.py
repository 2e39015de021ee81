"""Notices, from a thread of its own, that an edge hangs."""

import threading
from collections.abc import Callable

HUNG_S = 180  # Longer than a start and the longest trial together.


class HangDetector:
    """Calls `on_hang` once it has not been fed for `HUNG_S`.

    It counts its own steps, so the time for which the whole process was paused does not count.
    """

    def __init__(self, on_hang: Callable[[], None]) -> None:
        self._on_hang = on_hang
        self._unfed_s: int | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def feed(self) -> None:
        """It keeps watch from the first of these."""
        self._unfed_s = 0

    def _watch(self) -> None:
        pause = threading.Event()  # `time.sleep` fails under libfaketime, which tests use.
        while self._unfed_s is None or self._unfed_s < HUNG_S:
            pause.wait(1)
            if self._unfed_s is not None:
                self._unfed_s += 1
        self._on_hang()
