"""How wrong an edge's clock is, judged by Kafka's stamps on its shipments.

A stamp is later than `sent` by the clock's error plus the time on the way, which a stalled link
can make long. So a clock is believed to be behind only by the lesser of two shipments' lags.
"""

TOLERANCE_MS = 5_000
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
