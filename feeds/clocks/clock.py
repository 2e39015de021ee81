"""One key's clock as it is stored, and the tests of whether a message agrees with it."""

from msgspec import Struct, msgpack

from feeds.clocks.pace import SHORTEST_EVIDENCE_MS, pace_error
from models.readings import Meta
from models.times import HOUR_MS

SMALLEST_STEP_MS = 10_000
SHORTEST_HOLD_MS = 15_000
LONGEST_HOLD_MS = 6 * HOUR_MS
_AGREEMENT_MS = 30_000
_USUAL_LAG_MS = 2_000
_JITTER_MS = 5_000

Arrival = tuple[int, int, int]  # Tells a message from its neighbours.
ARRIVAL = ("received", "offset", "index")


class Step(Struct, array_like=True, gc=False):
    """A step back in a device's clock, with the offset that corrects its stamps."""

    offset: int
    lag: int  # How far the device's stamps were behind their receipt before it.
    first_stamp: int


class Suspects(Struct, array_like=True, gc=False):
    """A run of late messages, each known by its newest stamp."""

    first_stamp: int
    first_received: int
    least_lag: int
    edge: str
    source: str
    last: Arrival
    last_stamp: int
    patience: int  # For the next message.
    silent_at: int | None  # When a rule would take the key for silent, if nothing were let go.
    messages: int = 1
    keep_pace: bool = False
    listened: int = 0  # By their line's heartbeats, since the first was held.
    overflowed: bool = False


class Clock(Struct, array_like=True, omit_defaults=True, gc=False):
    """A key's newest time and its receipt, with those of the message before."""

    time: int
    received: int
    time_before: int
    received_before: int
    step: Step | None = None
    suspects: Suspects | None = None

    @property
    def pace(self) -> int:
        return self.received - self.received_before

    @property
    def usual_lag(self) -> int:
        """A device may always be a little behind. The lag of a backlog says nothing of that."""
        lag = self.received - self.time
        is_steady = pace_error(self.time - self.time_before, self.pace) <= 0 < self.pace
        return lag if lag <= _USUAL_LAG_MS or is_steady else 0


def heard_at(stored_clock: bytes) -> int:
    return msgpack.decode(stored_clock, type=Clock).received


def arrival_of(meta: Meta) -> Arrival:
    return meta.received, meta.offset, meta.index


def last_received(clock: Clock) -> int:
    return clock.suspects.last[0] if clock.suspects else clock.received


def offset_of(clock: Clock) -> int:
    return clock.step.offset if clock.step else 0


def advance(clock: Clock, time: int, received: int) -> None:
    if time > clock.time:
        if received != clock.received:
            clock.time_before, clock.received_before = clock.time, clock.received
        clock.time, clock.received = time, received


def agrees_again(step: Step, lag: int) -> bool:
    return lag <= max(step.lag, 0) + min(_AGREEMENT_MS, step.offset // 2)


def is_out_of_step(clock: Clock, received: int, stamp: int) -> bool:
    lag = received - stamp - offset_of(clock)
    return lag > SMALLEST_STEP_MS + max(clock.received - clock.time, 0)


def is_silent(suspects: Suspects, now: int) -> bool:
    return suspects.silent_at is not None and now >= suspects.silent_at


def patience_for(pace: int) -> int:
    """Long enough for one message to be lost."""
    return min(max(pace * 5 // 2, SHORTEST_HOLD_MS), LONGEST_HOLD_MS)


def continues(clock: Clock, meta: Meta, stamp: int) -> bool:
    """Add a message to the suspects, unless it is clearly not of the same clock."""
    suspects, received = clock.suspects, meta.received
    assert suspects
    stamped = stamp - suspects.first_stamp
    error = pace_error(stamped, received - suspects.first_received)
    in_whole_minutes = not stamp % 60_000 and not suspects.first_stamp % 60_000
    if stamp < suspects.last_stamp or error > (60_000 if in_whole_minutes else _JITTER_MS):
        return False
    if not clock.step and not is_out_of_step(clock, received, stamp):
        return False
    suspects.patience = max(suspects.patience, patience_for(received - suspects.last[0]))
    suspects.last, suspects.last_stamp = arrival_of(meta), stamp
    suspects.least_lag = min(suspects.least_lag, received - stamp)
    suspects.messages += 1
    suspects.keep_pace = error <= 0 and stamped >= SHORTEST_EVIDENCE_MS
    return True
