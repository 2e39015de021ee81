"""What a sink knows of the alerts that inhibit others. Pure."""

from models.inhibition import Causes

LONGEST_DELAY_MS = 120_000  # For which a partition that is not being judged holds pages up.


class KnownCauses:
    """The causes, with the stretch of time for which they are known to be complete."""

    def __init__(self, causes: Causes) -> None:
        self.causes = causes
        self.since = 0
        self.as_of = 0  # It has every alert that was committed by then.
        self.judged = 0  # And those of every message that had reached Kafka by then.

    def knows(self, start: int, end: int) -> bool:
        """Whether it has all that could hold an alert of `start`, up to `end`."""
        is_judged = self.judged >= start or self.as_of >= end + LONGEST_DELAY_MS
        return self.as_of >= end and (is_judged or not self.causes.rules)
