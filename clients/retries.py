"""Trying again: how long to wait, and what to log meanwhile."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz

log = logging.getLogger("headwater")

_MOST_LOGGED = 10  # Different problems, within one outage.

# For a caller that must say why it is kept waiting, by a part that does its own retrying.
on_trouble: ContextVar[Callable[[str], None] | None] = ContextVar("on_trouble", default=None)


class Trouble:
    """A part's present problem, logged when it starts and when it ends, and not at each retry."""

    def __init__(self, part: str, recovery: str, problem: str | None = None) -> None:
        self.problem = problem
        self._part = part
        self._recovery = recovery
        self._logged: set[str] = set()

    def set(self, problem: str) -> None:
        self.problem = problem
        if tell := on_trouble.get():
            tell(f"{self._part}: {problem}")
        if problem not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(problem)
            log.warning("%s: %s", self._part, problem)

    def clear(self) -> None:
        if self._logged:
            log.info("%s: %s", self._part, self._recovery)
        self._logged.clear()
        self.problem = None


def back_off(failures: int, first_s: float, longest_s: float) -> float:
    """Doubles with each failure, and is spread so that a fleet does not retry in step."""
    return min(longest_s, first_s * 2.0 ** min(failures - 1, 30)) * random.uniform(0.8, 1)


class Backoff:
    """Growing pauses, for a loop that has nothing to do between its tries but wait."""

    def __init__(self, first_s: float = 0.1, longest_s: float = 5) -> None:
        self.failures = 0
        self._range_s = first_s, longest_s

    def reset(self) -> None:
        self.failures = 0

    async def wait(self) -> None:
        self.failures += 1
        await asyncio.sleep(back_off(self.failures, *self._range_s))


def retry_after_s(header: str | None) -> float | None:
    """HTTP's Retry-After is seconds or a date. None if it is absent, or neither."""
    try:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time() if date else float(header or ""))
    except (ValueError, OverflowError):
        return None
