"""Recognises a task that keeps starting again, in one worker or by ending its worker. Pure."""

from collections.abc import Mapping

from msgspec import Struct

from clients.kafka.reader import Offsets
from models.shares import Changes
from models.versioned import Codec

# A poison record costs two failures, and an outage or a rebalance one.
_MANY_FAILURES = 5
_SHORTEST_CALM_S = 15.0  # Longer than the pause between two tries.
_MANY_WORKERS = 3


class Failures:
    """A run of failures, which ends when there has been work and then calm."""

    def __init__(self, after_s: float) -> None:
        self.reason = ""
        self._after_s = after_s
        self._count = 0
        self._first = self._last = 0.0
        self._has_worked = True

    def note_failure(self, reason: str, now: float) -> None:
        if self._is_over(now):
            self._count, self._first = 0, now
        self._count += 1
        self.reason, self._last, self._has_worked = reason, now, False

    def note_work(self) -> None:
        self._has_worked = True

    def go_on(self, now: float, at_least_s: float = 0) -> bool:
        span_s = self._last - self._first
        lasting = self._count >= _MANY_FAILURES and span_s >= max(self._after_s, at_least_s)
        return lasting and not self._is_over(now)

    def _is_over(self, now: float) -> bool:
        calm = now - self._last > max(self._after_s, _SHORTEST_CALM_S)
        return not self._count or (self._has_worked and calm)


class Attempt(Struct):
    """The worker processes that have begun at one offset of an input."""

    topic: str
    partition: int
    offset: int
    since: int
    process: int  # When the last of them started.
    earlier: int = 0


_ATTEMPTS: Codec[list[Attempt]] = Codec("attempts", list[Attempt])


class Attempts:
    """Counts the processes that began at the same offset, to detect a crash loop.

    It is a task's share that is committed before the work, since a crash leaves no word after it.
    """

    def __init__(self) -> None:
        self._attempts: list[Attempt] = []
        self._changed = False

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        self._attempts = _ATTEMPTS.decode(pieces[b""]) if pieces else []

    def changes(self) -> Changes:
        changed, self._changed = self._changed, False
        stored = _ATTEMPTS.encode(self._attempts) if changed and self._attempts else None
        return [(b"", stored)] if changed else []

    def begin(self, waiting: Offsets, process: int, now: int) -> bool:
        """Take the positions of the inputs that have work. Returns whether that is news."""
        known = {(it.topic, it.partition, it.offset): it for it in self._attempts}
        attempts = []
        for (topic, partition), offset in sorted(waiting.items()):
            last = known.get((topic, partition, offset))
            since, earlier = (
                (last.since, last.earlier + (last.process != process)) if last else (now, 0)
            )
            attempts.append(Attempt(topic, partition, offset, since, process, earlier))
        self._changed, self._attempts = attempts != self._attempts, attempts
        return self._changed

    def fatal(self, after_ms: int, now: int) -> Attempt | None:
        """An offset that one worker after another has failed to get past."""
        many = (it for it in self._attempts if it.earlier >= _MANY_WORKERS)
        return next((it for it in many if now - it.since >= after_ms), None)
