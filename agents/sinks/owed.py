"""The messages that some of a notify sink's targets have yet to get, while the others have. Pure.

Each such target has a queue of its own, which is stored with the task's offsets.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from agents.sinks.interface import Event, Refused, Unavailable
from agents.sinks.targets import TargetFailure, TargetResults
from clients.retries import back_off
from models.shares import Changes, PendingChanges
from models.versioned import Codec

OWED_TABLE = "owed"
MOST_MESSAGES = 100  # For one target. The oldest then become dead letters.
_FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 60.0
_LONGEST_RETRY_AFTER_S = 3600.0


class Owed(Struct):
    """One notification that one target missed, stored until it can be sent again."""

    target: str
    number: int
    events: list[Event]
    refused: bool = False

    @property
    def key(self) -> bytes:
        return f"{self.target}/{self.number}".encode()


OWED: Codec[Owed] = Codec("owed message", Owed)


@dataclass(slots=True)
class TargetQueue:
    """The notifications that one target has missed, with the back-off of its retries."""

    messages: list[Owed] = field(default_factory=list)
    failure: TargetFailure | None = None  # None until it has been tried since the task opened.
    failures: int = 0
    due_at: float = 0.0
    works: bool = False  # It has accepted a message since it refused the first of these.

    def next_message(self) -> Owed:
        """The oldest; or, every other time that one is refused, a later one to probe with."""
        untried = next((each for each in self.messages if not each.refused), None)
        return untried if untried and not self.works and self.failures % 2 else self.messages[0]

    def back_off(self, now: float) -> None:
        error = self.failure.error if self.failure else None
        asked_s = error.retry_after_s if isinstance(error, Unavailable) else 0
        self.failures += 1
        pause_s = back_off(self.failures, _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        self.due_at = now + max(pause_s, min(asked_s, _LONGEST_RETRY_AFTER_S))


class OwedMessages:
    """One task's table of missed notifications, as a queue for each target."""

    def __init__(self) -> None:
        self.targets: dict[str, TargetQueue] = {}
        self._pending = PendingChanges[bytes, Owed](bytes, OWED.encode)

    def restore(self, pieces: Mapping[bytes, bytes]) -> None:
        for owed in sorted(map(OWED.decode, pieces.values()), key=lambda owed: owed.number):
            self.targets.setdefault(owed.target, TargetQueue()).messages.append(owed)

    def rename(self, renamed: Callable[[Event], Event]) -> None:
        for owed in (each for queue in self.targets.values() for each in queue.messages):
            owed.events = list(map(renamed, owed.events))

    def changes(self) -> Changes:
        return self._pending.take()

    def add(self, events: Sequence[Event], outcome: TargetResults) -> None:
        """Queue the message for each target that it missed."""
        for target in sorted(outcome.skipped | outcome.failures.keys()):
            queue = self.targets.setdefault(target, TargetQueue())
            failure = outcome.failures.get(target)
            queue.failure = failure or queue.failure
            if queue.messages and all(event.reminder for event in events):
                continue
            number = queue.messages[-1].number + 1 if queue.messages else 0
            refused = failure is not None and isinstance(failure.error, Refused)
            queue.messages.append(owed := Owed(target, number, list(events), refused))
            self._pending.put(owed.key, owed)

    def remove(self, owed: Owed) -> None:
        queue = self.targets[owed.target]
        queue.messages.remove(owed)
        self._pending.delete(owed.key)
        if not queue.messages:
            del self.targets[owed.target]
