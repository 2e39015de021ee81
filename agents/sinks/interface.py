"""What a sink implements, and what it is given. Batching and retrying are the courier's."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from models.outputs import Alert, WindowRow, public, stable_id, to_json
from models.readings import Reading


class Event(Struct, gc=False):
    """A reading, a window row or an alert, on its way to a sink."""

    reading: Reading  # For a row or an alert, its fields as `where` sees them.
    output: WindowRow | Alert | None
    # Where it lies. `log` names a partition of this Kafka, so a Kafka made anew has other logs.
    log: str
    topic: str
    offset: int
    index: int
    written: int  # When it was written there, by the wall clock.
    reminder: bool = False
    digested: bool = False  # It resolves an alert that was only ever sent within digests.

    @property
    def id(self) -> str:
        """The same each time that this event is offered, and no other event's."""
        match self.output:
            case Alert(id=incident, state=state):
                return f"{incident}-{state}"
            case WindowRow(id=window, revision=revision):
                return f"{window}-{revision}"
        return stable_id(self.log, self.offset, self.index)

    @property
    def key(self) -> str:
        return self.reading.key

    @property
    def time(self) -> int:
        return self.reading.time

    @property
    def data(self) -> dict[str, Any]:
        return self.reading.data

    def public(self) -> dict[str, Any]:
        """The object that commands print and the API returns."""
        return public(self.output or self.reading)

    def json(self) -> bytes:
        return to_json(self.output or self.reading)


class Refused(Exception):
    """Something in this batch will never be accepted, and none of the batch was stored.

    The batch is offered again in halves, and an event refused alone becomes a dead letter.
    """


class Unavailable(Exception):
    """Offer the same batch again later. Any other exception means this too."""

    def __init__(self, reason: str, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class Sink:
    """A worker makes one, and calls `write` with one batch at a time, each key's in order."""

    batch_size = 500
    skips_repeats = False  # True if it passes over whatever precedes the last event that it stored.

    async def write(self, events: Sequence[Event]) -> None:
        """Return once all are stored. A crash can repeat a batch, so write by `event.id`."""
        raise NotImplementedError

    async def close(self) -> None:
        """Release connections. Called once, when the worker stops."""
