"""What an HTTP status means for a delivery."""

import time
from email.utils import mktime_tz, parsedate_tz

from agents.sinks.interface import Refused, Unavailable

# These blame the content. Any other failure, such as 401 or 404, would meet every record alike.
_REFUSALS = (400, 409, 413, 422)


def raise_for(status: int, retry_after: str | None, answer: bytes) -> None:
    if status in _REFUSALS:
        raise Refused(f"the receiver answered {status} {answer.decode(errors='replace')}")
    if not 200 <= status < 300:
        raise Unavailable(f"the receiver answered {status}", _seconds(retry_after or "0"))


def _seconds(retry_after: str) -> float:
    try:
        return max(0.0, float(retry_after))
    except ValueError:
        date = parsedate_tz(retry_after)
        return mktime_tz(date) - time.time() if date else 0
