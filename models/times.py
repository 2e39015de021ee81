"""Instants are epoch milliseconds in code, UTC datetimes in a reading's data, ISO 8601 in JSON."""

import re
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from models.faults import closest

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_FRACTIONS = [f".{ms:03}Z" for ms in range(1000)]
_UNITS_MS = {"d": DAY_MS, "h": HOUR_MS, "m": 60_000, "s": 1_000, "ms": 1}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*")
DURATION_PATTERN = rf"^(?:{_DURATION_PART.pattern})+$"


def now_ms() -> int:
    """The wall clock, which no rule may read."""
    return time.time_ns() // 1_000_000


def to_datetime(ms: int) -> datetime:
    return _EPOCH + ms * _MILLISECOND


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_datetimes(times: Iterable[int]) -> list[datetime]:
    return [_EPOCH + ms * _MILLISECOND for ms in times]


def all_to_ms(moments: Sequence[datetime], assume_utc: bool = False) -> list[int]:
    """Raises TypeError for one with no zone, unless none has one and `assume_utc` is set."""
    epoch = _EPOCH.replace(tzinfo=None) if assume_utc and not moments[0].tzinfo else _EPOCH
    return [(moment - epoch) // _MILLISECOND for moment in moments]


def format_time(ms: int) -> str:
    return f"{_format_second(ms // 1000)}{_FRACTIONS[ms % 1000]}"


@lru_cache(maxsize=1024)
def _format_second(second: int) -> str:
    return to_datetime(second * 1000).isoformat()[:-6]


def parse_time(text: str) -> int:
    """Read ISO 8601, which is UTC unless it says otherwise."""
    moment = datetime.fromisoformat(text)
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def check_zone(name: str) -> str:
    """Raises ValueError, with the way out."""
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        close = closest(name, available_timezones())
        remedy = f"did you mean {close!r}?" if close else "write it like Europe/London"
        raise ValueError(f"{name!r} is not a time zone; {remedy}") from None
    return name


def parse_duration(text: str) -> int:
    if text == "0":
        return 0
    if not re.match(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration; write it like 250ms, 30s, 5m, 2h or 7d")
    return round(sum(float(n) * _UNITS_MS[unit] for n, unit in _DURATION_PART.findall(text)))


def format_duration(ms: int) -> str:
    """The largest unit that says it exactly."""
    unit, size = next((unit, size) for unit, size in _UNITS_MS.items() if ms % size == 0)
    return f"{ms // size}{unit}" if ms else "0s"
