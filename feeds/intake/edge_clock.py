"""How wrong an edge's clock is, judged by Kafka's stamps on its shipments.

A stamp is later than `sent` by the clock's error plus the time on the way, which a stalled link
can make long. So a clock is believed to be behind only by the lesser of two shipments' lags.

Relays add the time for which they held a shipment to its `sent`. They measure that by their
machines' uptime, so their own wall clocks matter only where a machine was restarted meanwhile.
"""

from collections.abc import Callable

from models.raw import EARLIEST_TIME, Shipment
from models.status import EpochLedger

TOLERANCE_MS = 5_000
_OVERLAP_MS = 30_000  # Epochs that seem to overlap by less have clocks that are good enough.
_LONGEST_TRIP_MS = 60_000


def clock_error(believed: int, lag: int, lag_before: int | None) -> int:
    """Milliseconds to add to the edge's times. It moves only in steps, which keeps their order."""
    if lag_before is not None:
        error = min(lag, lag_before)
    else:
        error = 0 if 0 < lag < _LONGEST_TRIP_MS else lag
    if abs(error) <= TOLERANCE_MS:
        return 0
    return believed if abs(error - believed) <= TOLERANCE_MS else error


def check_running_clock(
    ledger: EpochLedger, shipment: Shipment, ingested: int, last_true_time: Callable[[], int]
) -> bool:
    """Set the epoch's error, and say whether its times can be trusted once that is added."""
    lag = ingested - shipment.sent
    if shipment.via:
        _follow_step(ledger, shipment.stepped)
        if not shipment.is_timed:
            if ledger.lag is None:
                ledger.clock_error = _first_error(ledger, shipment, ingested, last_true_time())
            return ledger.lag is not None
    # Shipments that a relay sent together met the same delay, and so count as one.
    if not (shipment.via and ledger.lag is not None and ingested == ledger.seen):
        ledger.clock_error = clock_error(ledger.clock_error, lag, ledger.lag)
        ledger.lag = lag
    return abs(lag - ledger.clock_error) <= 2 * TOLERANCE_MS


def _follow_step(ledger: EpochLedger, stepped: int) -> None:
    """The edge says when its clock was set, for a relay's shipments cannot all be timed."""
    step, ledger.stepped = stepped - ledger.stepped, stepped
    if step and ledger.lag is not None:
        error = ledger.clock_error - step
        ledger.lag, ledger.clock_error = ledger.lag - step, error * (abs(error) > TOLERANCE_MS)


def _first_error(
    ledger: EpochLedger, shipment: Shipment, ingested: int, last_true_time: int
) -> int:
    """By one shipment. An edge's clock that may be right is believed before a relay's guess."""
    earliest = max(EARLIEST_TIME, last_true_time) - _OVERLAP_MS
    is_possible = earliest <= shipment.sent - shipment.held <= ingested + TOLERANCE_MS
    if is_possible and not shipment.is_timed:
        return 0
    return clock_error(ledger.clock_error, ingested - shipment.sent, None)


def place_past_epoch(
    ledger: EpochLedger, shipment: Shipment, ingested: int, last_true_time: int
) -> None:
    """Set the error of an epoch that is over, unless Kafka saw it running.

    It had the clock of today's, or else a true one, if that puts it between its neighbours.
    Otherwise its time is a guess: as late as it can have been. That keeps its entries' order and
    spacing, and makes nothing seem to have lasted longer than it did.
    """
    if ledger.lag is not None or ledger.guessed:
        return
    todays = _first_error(ledger, shipment, ingested, last_true_time)
    if shipment.began is None or shipment.leeway is None:
        ledger.clock_error = todays
        return
    least = max(EARLIEST_TIME, last_true_time) - shipment.began - _OVERLAP_MS
    most = shipment.leeway + todays
    if possible := [error for error in (todays, 0) if least <= error <= most + _OVERLAP_MS]:
        ledger.clock_error = possible[0]
    else:
        ledger.clock_error, ledger.guessed = most, True


def possible_time(time: int, ingested: int) -> int:
    """No entry was made after it reached Kafka, nor at the time of a clock that was never set."""
    return ingested if time < EARLIEST_TIME <= ingested else min(time, ingested)
