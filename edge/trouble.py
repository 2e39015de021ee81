"""A part's present problem, logged when it starts and when it ends, and not at each retry."""

import logging
import random

log = logging.getLogger("headwater.edge")


class Trouble:
    def __init__(self, part: str, recovery: str, problem: str | None = None) -> None:
        self.problem = problem
        self._part = part
        self._recovery = recovery
        self._logged: set[str] = set()

    def set(self, problem: str) -> None:
        self.problem = problem
        if problem not in self._logged and len(self._logged) < 10:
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
