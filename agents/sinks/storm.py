"""Turns a storm of one rule's notifications into digests. Pure."""

from models.config.sinks import Digest

_MOST_GATHERED = 5_000  # Each waits in memory and in a table.
_LULLS_IN_A_PERIOD = 10


class Storm:
    """A rate limit on one rule's notifications. Those over it are gathered for a digest."""

    def __init__(self, digest: Digest) -> None:
        self._digest = digest
        self._period_ends = 0
        self._singles = 0
        self._gathered: set[str] = set()
        self._lull_ends = 0

    def allows_single(self, now: int) -> bool:
        """If so, it is counted. None overtakes those that wait for a digest."""
        if self._gathered:
            return False
        if now >= self._period_ends:
            self._period_ends, self._singles = now + self._digest.every, 0
        self._singles += 1
        return self._singles <= self._digest.over

    def gather(self, event_id: str, now: int) -> None:
        if event_id not in self._gathered:
            self._gathered.add(event_id)
            self._lull_ends = now + self._digest.every // _LULLS_IN_A_PERIOD

    def digest_is_due(self, now: int) -> bool:
        ends = min(self._period_ends, self._lull_ends)
        return bool(self._gathered) and (now >= ends or len(self._gathered) >= _MOST_GATHERED)

    def digested(self) -> None:
        self._gathered.clear()
