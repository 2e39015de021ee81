"""Which zone local stamps are in, by how far they are from their times of receipt."""

from collections.abc import Sequence
from statistics import median_low
from zoneinfo import ZoneInfo

from models.times import HOUR_MS, to_datetime

CLOSE_MS = 5 * 60_000  # A clock that is set, and a message that is not delayed, are within this.
_STEP_MS = 15 * 60_000  # Every zone's offset is a multiple of this.
_USUAL_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Europe/Moscow", "Asia/Dubai"),
    *("Asia/Karachi", "Asia/Kolkata", "Asia/Dhaka", "Asia/Bangkok", "Asia/Shanghai", "Asia/Tokyo"),
    *("Australia/Adelaide", "Australia/Sydney", "Australia/Brisbane", "Pacific/Auckland"),
    *("America/Sao_Paulo", "America/New_York", "America/Chicago", "America/Denver"),
    *("America/Los_Angeles", "America/Halifax", "America/Anchorage", "Pacific/Honolulu"),
)

Leads = Sequence[tuple[int, int]]  # A receipt, and how far ahead of it the stamp is, read as UTC.


def zone_offset(leads: Leads) -> int | None:
    """The usual lead, if it could be a zone's offset."""
    usual = median_low(lead for _, lead in leads)
    offset = round(usual / _STEP_MS) * _STEP_MS
    return offset if abs(usual - offset) <= CLOSE_MS and abs(offset) <= 14 * HOUR_MS else None


def fits(zone: str, leads: Leads, share: float = 0.9) -> bool:
    """Whether nearly all the stamps are then close to their receipts."""
    rules = ZoneInfo(zone)

    def offset(at: int) -> float:
        ahead = to_datetime(at).astimezone(rules).utcoffset()
        return ahead.total_seconds() * 1000 if ahead else 0

    return sum(abs(lead - offset(at)) <= CLOSE_MS for at, lead in leads) >= share * len(leads)


def fitting_zone(leads: Leads) -> str | None:
    """One of the zones that fit. Others may too, and change their clocks on other days."""
    return next((zone for zone in _USUAL_ZONES if fits(zone, leads)), None)


def lead_text(lead: int) -> str:
    size = abs(lead) / 60_000
    amount, unit = (size, "minutes") if size < 55 else (size / 60, "hours")
    amount, unit = (size / 1440, "days") if size >= 2880 else (amount, unit)
    unit = unit.removesuffix("s") if round(amount, 1) == 1 else unit
    return f"{round(amount, 1):,g} {unit} {'ahead of' if lead > 0 else 'behind'}"
