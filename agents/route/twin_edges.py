"""Tells two edges that run with one id from one edge that has restarted. Pure.

Each start draws a new epoch, and an edge never goes back to an old one. So running epochs that
take turns are two processes. One turn proves nothing: it may be a last shipment that was held up.
"""

from dataclasses import dataclass, field

_TURNS = 3
_REMEMBERED_EPOCHS = 16
_QUIET_BEATS, _QUIET_MARGIN_MS = 3, 5_000


@dataclass(slots=True)
class EpochTurns:
    """The running epochs that one id has been heard with."""

    changed_at: int  # When the last turn was, or else when the watch began.
    since: int = 0
    count: int = 0
    epochs: list[int] = field(default_factory=list)  # The last heard comes last.
    origins: dict[int, str] = field(default_factory=dict)  # Of the last two to take turns.

    def came_from(self, epoch: int, origin: str) -> None:
        self.origins[epoch] = origin
        self.origins = {it: self.origins[it] for it in self.epochs[-2:] if it in self.origins}

    def take(self, epoch: int, time: int, heartbeat_ms: int) -> bool | None:
        """Whether there are two of them, or None while it is too early to say."""
        is_quiet = time - self.changed_at > _QUIET_BEATS * heartbeat_ms + _QUIET_MARGIN_MS
        if is_quiet:
            self.count = 0
        if epoch in self.epochs[:-1]:
            self.since = self.since if self.count else time
            self.count, self.changed_at, is_quiet = self.count + 1, time, False
        if self.epochs[-1:] != [epoch]:
            others = [each for each in self.epochs if each != epoch]
            self.epochs = [*others[-_REMEMBERED_EPOCHS:], epoch]
        if is_quiet:
            return False
        return True if self.count >= _TURNS else None
