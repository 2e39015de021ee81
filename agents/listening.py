"""Listening time on a Kafka partition: the time spent with nothing waiting in it. Pure."""

_LONGEST_LOOK_MS = 3_000  # Looks are a second apart, so a longer gap means that we were stalled.


class Listening:
    """Counts the time for which a consumer has been caught up with one partition."""

    def __init__(self) -> None:
        self.since_beat = 0
        self.unbroken = 0
        self._looked_at: int | None = None
        self._beat_number = 0

    def look(self, monotonic_ms: int, caught_up: bool) -> int:
        """Returns the listening time since the last look."""
        passed = None if self._looked_at is None else monotonic_ms - self._looked_at
        self._looked_at = monotonic_ms if caught_up else None
        if not caught_up or passed is None or passed > _LONGEST_LOOK_MS:
            self.unbroken = 0
            return 0
        self.since_beat += passed
        self.unbroken += passed
        return passed

    def take_beat(self, now: int, interval: int) -> int:
        """The time to report, or 0. All partitions report together, so one commit serves many."""
        if now // interval == self._beat_number:
            return 0
        self._beat_number = now // interval
        listened, self.since_beat = self.since_beat, 0
        return listened
