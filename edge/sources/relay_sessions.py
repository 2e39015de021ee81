"""What a relay remembers of each sender's session: its order, and the time on the way. Pure."""

from collections import deque
from dataclasses import dataclass, field

from edge.relay_protocol import RelayBatch

_REMEMBERED = 20_000
_SAMPLES = 3


@dataclass(slots=True)
class RelaySession:
    """One run of numbered batches."""

    stored: int = 0  # The number of the last.
    # Our clock less the sender's, on the last batches that queued behind no other.
    offsets: deque[int] = field(default_factory=lambda: deque(maxlen=_SAMPLES))

    def is_next(self, batch: RelayBatch) -> bool:
        """Otherwise one before it has failed, and this must not overtake that."""
        return batch.number <= max(self.stored, batch.acknowledged) + 1

    def delay(self, batch: RelayBatch, now: int) -> int:
        """How much longer it was on its way than those that were not held up."""
        offset = now - batch.time
        if batch.number == batch.acknowledged + 1:
            self.offsets.append(offset)
        return offset - min(offset, min(self.offsets, default=offset))


class Sessions:
    """The most recent sessions. One that is forgotten only costs its sender another try."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[str, int], RelaySession] = {}

    def of(self, sender: str, batch: RelayBatch) -> RelaySession:
        key = sender, batch.session
        self._sessions[key] = session = self._sessions.pop(key, None) or RelaySession()
        if len(self._sessions) > _REMEMBERED:
            del self._sessions[next(iter(self._sessions))]
        return session
