"""What a sink implements, and what it is given. Batching and retrying are the RetryingWriter's."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from models.outputs import Alert, Dead, WindowRow, public, stable_id, to_json
from models.readings import Reading

Position = tuple[int, int]  # A record's offset, and an event's index within it.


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
    closing: bool = False  # It closes an incident at a pager, and tells nobody of anything.
    letter: Dead | None = None  # The dead letter from which it was redriven.
    rule_id: str | None = None  # Of an output's rule, if that is not its name.
    first_id: str | None = None  # The id that a redriven reading had before.
    to: str | None = None  # In a `notify` sink, the sealed address that it is bound to.
    copy: str = ""  # Tells apart the notices of one event for several addresses.

    @property
    def id(self) -> str:
        """The same each time that this event is offered, and no other event's."""
        match self.output:
            case Alert(id=incident, rose_from=str(), severity=severity):
                return f"{incident}-firing-{severity}"
            case Alert(id=incident, state=state):
                return f"{incident}-{state}"
            case WindowRow(id=window, revision=revision):
                return f"{window}-{revision}"
        return self.first_id or stable_id(self.log, self.offset, self.index)

    @property
    def position(self) -> Position:
        return self.offset, self.index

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
    """The receiver blames something in this batch, and none of the batch was stored.

    The batch is offered again in halves. An event that is refused alone becomes a dead letter
    once the sink has accepted a later one.
    """


class Unsendable(Refused):
    """The record cannot be put in the sink's format, so no later one need prove that."""


class NothingSent(Exception):
    """These events are done with, but the receiver was not asked, so it may not be working."""


class AlreadyStored(NothingSent):
    """The receiver answers that it has these events, which is no proof that it takes new ones."""


class Rewound(Exception):
    """The sink has lost what it had stored after this position."""

    def __init__(self, position: Position) -> None:
        self.position = position


class Unavailable(Exception):
    """The receiver cannot take the batch now, so offer the same one again later.

    Any other exception means this too.
    """

    def __init__(self, reason: str, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class Sink:
    """The base of every sink: a writer of events to a system outside Kafka.

    A worker makes one, and calls `write` with one batch at a time, each key's in order.
    """

    batch_size = 500
    takes_columns = False  # True if `write` is given `Events` as they are, and not a list.
    skips_repeats = False  # True if it passes over whatever precedes the last event that it stored.
    restarts_on_timeout = (
        False  # True if a write that hangs spoils it, so that it needs a new task.
    )

    async def write(self, events: Sequence[Event]) -> None:
        """Return once all are stored. A crash can repeat a batch, so write by `event.id`."""
        raise NotImplementedError

    async def write_ahead(self, event: Event) -> bool:
        """Probe with an event before its turn. True if it need not be written when that comes."""
        await self.write([event])
        return True

    async def close(self) -> None:
        """Release connections. Called once, when the worker stops."""
