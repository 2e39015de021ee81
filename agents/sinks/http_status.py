"""What an HTTP status means for a delivery."""

from agents.sinks.interface import Refused, Unavailable
from clients.retries import retry_after_s

# These blame the content, rightly or not.
# Any other failure, such as 401 or 404, would meet every record alike.
_REFUSALS = (400, 409, 413, 422)


def raise_for(status: int, retry_after: str | None, answer: bytes) -> None:
    if status in _REFUSALS:
        raise Refused(f"the receiver answered {status} {answer.decode(errors='replace')}")
    if not 200 <= status < 300:
        raise Unavailable(f"the receiver answered {status}", retry_after_s(retry_after) or 0)
