"""The web request that is being answered: how long it may wait, and how old its answer is."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from models.faults import UserError

BRIEF_S = 0.15
BUSY_SHARE, CALM_SHARE = 0.5, 0.3  # Of a core. Between the two, it stays as it was.
_SAMPLE_S = 0.5


class NotReady(UserError):
    """There is no answer that is known to be right. Ask again."""


class Loading(NotReady):
    """A view is not ready only because there is much to do first. All is well."""

    def __init__(self, doing: str, progress: float) -> None:
        super().__init__(f"still {doing} ({progress:.0%}); try again in a moment")
        self.progress = round(progress, 2)


class _Load:
    """Samples this process's use of the CPU, to tell whether it is busy."""

    def __init__(self) -> None:
        self._sample: tuple[float, float] | None = None
        self._busy = False

    def is_busy(self) -> bool:
        """Whether this process has lately had so much to do that the views must hold back."""
        now, used = time.monotonic(), time.process_time()
        if self._sample is None:
            self._sample = now, used
        elif (passed := now - self._sample[0]) >= _SAMPLE_S:
            share, self._sample = (used - self._sample[1]) / passed, (now, used)
            self._busy = share > (CALM_SHARE if self._busy else BUSY_SHARE)
        return self._busy


is_busy = _Load().is_busy


class ViewRequest:
    """One web request's allowance for waiting, and the age of the data in its answer."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.age_s = 0.0
        # On a busy worker every wait is long, and the answer would be overtaken at once.
        self._brief_s = 0.0 if is_busy() else BRIEF_S

    @property
    def spare_s(self) -> float:
        """How much longer it may wait for a better answer than the one at hand."""
        return max(0.0, self.began + self._brief_s - time.monotonic())

    def shows(self, as_of: float) -> None:
        """A part of the answer is complete only up to this time."""
        self.age_s = max(self.age_s, self.began - as_of)


_current: ContextVar[ViewRequest | None] = ContextVar("request", default=None)


@contextmanager
def answering() -> Iterator[ViewRequest]:
    token = _current.set(request := ViewRequest())
    try:
        yield request
    finally:
        _current.reset(token)


def current_request() -> ViewRequest | None:
    """None in a command, which would rather wait than get an old answer or be told to ask again."""
    return _current.get()
